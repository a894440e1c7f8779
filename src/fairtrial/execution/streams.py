"""Reads a generator that an agent returns to its end, while the agent's attempt is under way.

A generator does its work when it is read, and a coroutine when it is awaited. Left to the scorer,
that work's cost would count as the judge's and its time not at all, so a config could move any
expense out of its own metrics.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, replace
from typing import Any, Literal

from fairtrial.core.outcome import Outcome


@dataclass(frozen=True)
class Streamed:
    """All that a generator gave, or the one result of a coroutine."""

    items: list[Any]
    source: Literal["generator", "async generator", "coroutine"]


def read_to_end(value: Any) -> Any:
    """What an agent returned, with `Streamed` in place of a generator. It may need awaiting."""
    output = _output_of(value)
    if inspect.isawaitable(value) or inspect.isasyncgen(output) or inspect.iscoroutine(output):
        return _read_to_end_async(value)
    if inspect.isgenerator(output):
        return _with_output(value, Streamed(list(output), "generator"))
    return value


def for_scorer(output: Any) -> Any:
    """The output as the agent gave it. A stream starts anew, since a scorer may be tried again."""
    if not isinstance(output, Streamed):
        return output
    if output.source == "coroutine":
        return asyncio.sleep(0, result=output.items[0])
    if output.source == "async generator":
        return _replay_async(output.items)
    return (item for item in output.items)


async def _read_to_end_async(value: Any) -> Any:
    if isinstance(value, Awaitable):
        value = await value
    output = _output_of(value)
    if inspect.isasyncgen(output):
        return _with_output(value, Streamed([item async for item in output], "async generator"))
    if inspect.iscoroutine(output):
        return _with_output(value, Streamed([await output], "coroutine"))
    if inspect.isgenerator(output):
        return await asyncio.to_thread(read_to_end, value)  # every async agent shares this loop
    return value


async def _replay_async(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _output_of(value: Any) -> Any:
    return value.output if isinstance(value, Outcome) else value


def _with_output(value: Any, output: Streamed) -> Any:
    return replace(value, output=output) if isinstance(value, Outcome) else output
