"""Code and constants that some version of Python represents in a way of its own.

vectors/dialects.json holds the address that the first release gave to each under Python 3.11 to
3.14, from `addresses`. That release's `identify` is in `fairtrial.running.identity`.
"""

import asyncio
import dataclasses
import enum
import math
import os
import pathlib
import re
import threading
import typing
from typing import Annotated, Literal, NamedTuple, Optional, TypedDict

from pydantic import BaseModel, Field

ROWS = [{"uses": 0}]
COUNTS = {"kept": 1}


class Reply(BaseModel):
    verdict: Literal["yes", "no"]
    scores: list[Annotated[int, Field(ge=0)]] = []
    parent: Optional["Reply"] = None
    file: pathlib.Path | None = None


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Passage:
    text: str
    lock: object = dataclasses.field(default_factory=threading.Lock)


class Hit(NamedTuple):
    rank: int = 0


class Row(TypedDict):
    name: str


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()


class Tool:
    def run(self):
        return 1


class Search(Tool):
    def run(self):
        return super().run()


def imports_in_its_body():
    import json
    from os import path

    return json, path


def writes_in_a_comprehension():
    return [row.update(uses=1) for row in ROWS]


def writes_in_a_generator():
    return any(row.pop("uses") for row in ROWS)


def writes_under_common_constants():
    COUNTS[None] = COUNTS[""] = COUNTS[-1] = True
    return COUNTS


def formats(value):
    return f"{value!r:>{3}} and {value=} {{}}", ROWS[1:]


def agent_that_uses(value):
    def agent(config, task):
        return value

    return agent


VALUES = {
    value.__name__: value
    for value in (
        *(Reply, Passage, Hit, Row, Access, Search, imports_in_its_body, formats),
        *(writes_in_a_comprehension, writes_in_a_generator, writes_under_common_constants),
        *(math.comb, math.factorial, math.gcd, math.isqrt, math.lcm, math.perm),
        *(asyncio.all_tasks, asyncio.current_task, pathlib.Path.cwd, pathlib.Path.home),
    )
} | {
    "Literal": Literal,
    "Annotated": Annotated,
    "Union": typing.Union,
    "a forward reference": typing.ForwardRef("Reply"),
    "a path": pathlib.Path("data/prompt.txt"),
    "flags": Access.READ | Access.WRITE,
    "a lock": threading.Lock(),
    "Lock": threading.Lock,
    "re.error": re.error,
    "re.match": re.match,
    "a pattern's method": re.compile("a").match,
    "islink": os.path.islink,
    "lexists": os.path.lexists,
    "normpath": os.path.normpath,
}


def addresses(identify):
    return {name: identify(agent_that_uses(value)).address[:16] for name, value in VALUES.items()}
