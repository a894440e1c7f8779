"""Steps that hold, take and return fairtrial's own values, written against the first release.

`vectors/steps.json` holds what `stored_steps` gave under that release.
"""

import dataclasses
import json
import sqlite3
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft
from fairtrial.search import Shortlist


class Config(BaseModel):
    model: Literal["small", "large"] = "large"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cited(ft.Outcome):
    source: str = ""


class OwnCanary(ft.Canary):
    team: str = "search"


VALUES = [
    ft.Outcome(quality=1, metrics={"pages": 2}),
    Cited(quality=0.5, source="manual"),
    ft.Canary(share=0.2),
    OwnCanary(),
    ft.Thresholds(strict=True),
    ft.Limits(max_tokens=5),
    ft.Budget(usd=1),
]


@ft.step(seed=ft.SeedSource.NONE)
def echo(value):
    assert type(value) in map(type, VALUES)
    return value


def agent(config, task):
    return float(all(echo(value) == value for value in VALUES))


def stored_steps(store):
    """The stored result of each step of one run, by its key."""
    options = {"held_out": 0, "minimize": "latency_ms", "experts": [Shortlist([])]}
    study = ft.Study(
        agent, baseline=Config(), tasks=[0], budget=ft.Budget(runs=9), store=store, **options
    )
    assert study.search().baseline.quality == 1
    with sqlite3.connect(Path(store) / "store.sqlite") as database:
        rows = database.execute("SELECT body FROM fairtrial_results").fetchall()
    results = [json.loads(body) for (body,) in rows]
    steps = {result["key"]: result["value"] for result in results if result["kind"] == "step"}
    # A release may move one of its classes, which is then found by its name.
    return {key: without_module(text) for key, text in sorted(steps.items())}


def without_module(text):
    ((_, (kind, (_module, *class_name), *state)),) = json.loads(text).items()
    return json.dumps([kind, class_name, *state])
