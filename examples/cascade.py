"""Would a capped attempt, with a fallback, be cheaper than the system in production?

Replays a table of recorded runs, so its dollars are the table's and nothing is really paid:

    CASCADE_TABLE=runs.csv CASCADE_BASELINE=big fairtrial run examples/cascade.py

examples/README.md describes the table and the other CASCADE_ variables.
"""

import math
import os
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, model_validator

import fairtrial as ft
from fairtrial.readers import read_tasks

USUAL_CAPS = {"cost_usd": "0.05,0.1,0.2,0.35,0.5,1,2,4", "model_calls": "5,10,15,20,30,40,60,90"}
BUDGET_PASSES = 10  # of the baseline over every task


class Recorded(NamedTuple):
    quality: float
    cost_usd: float
    amount: float  # of whatever the caps measure


def setting(name, meaning, default=None):
    if value := os.environ.get(name, "").strip() or default:
        return value
    raise ft.InputError(f"The environment variable {name} is not set. Set it to {meaning}.")


def number(text, where, high=math.inf):
    try:
        if 0 <= (value := float(text)) <= high and math.isfinite(value):
            return value
    except (TypeError, ValueError):
        pass
    allowed = "of 0 or more" if high == math.inf else f"from 0 to {high}"
    raise ft.InputError(f"{where} is {text!r}, but it must be a number {allowed}.")


def read_runs(path, cap_column):
    """Every run by (task, system, repetition). One with an empty cell is unknown, so None."""
    rows = read_tasks(path, base=Path.cwd())
    columns = {"quality": 1, "cost_usd": math.inf, cap_column: math.inf}
    if absent := [name for name in ("system", "task", *columns) if name not in rows[0]]:
        raise ft.InputError(
            f"{path} has no column {absent[0]!r}, only {', '.join(rows[0])}. "
            "Add it, or correct CASCADE_TABLE or CASCADE_CAP_COLUMN."
        )
    runs = {}
    for row in rows:
        key = task, system, repetition = row["task"], row["system"], row.get("repetition") or "0"
        run = f"{system!r} on {task!r}, repetition {repetition}"
        if key in runs:
            raise ft.InputError(f"{path} has two runs of {run}. Give each its own repetition.")
        known = {
            name: number(row[name], f"In {path}, the {name} of {run},", high)
            for name, high in columns.items()
            if row[name] != ""
        }
        complete = len(known) == len(columns)
        runs[key] = (
            Recorded(known["quality"], known["cost_usd"], known[cap_column]) if complete else None
        )
    return runs


TABLE = Path(setting("CASCADE_TABLE", "the path of a CSV file of recorded runs")).expanduser()
if not TABLE.is_file():
    raise ft.InputError(f"CASCADE_TABLE is {str(TABLE)!r}, which is not a file. Correct the path.")
CAP_COLUMN = setting("CASCADE_CAP_COLUMN", "the column that caps measure", "cost_usd")
RUNS = read_runs(TABLE, CAP_COLUMN)
SYSTEMS = tuple(sorted({system for _, system, _ in RUNS}))
REPETITIONS = sorted({repetition for _, _, repetition in RUNS})

BASELINE = setting("CASCADE_BASELINE", f"the system in production, one of {', '.join(SYSTEMS)}")
if BASELINE not in SYSTEMS:
    raise ft.InputError(
        f"CASCADE_BASELINE is {BASELINE!r}, which {TABLE} has no runs of. "
        f"Set it to one of {', '.join(SYSTEMS)}."
    )

TASKS = [
    task
    for task in sorted({task for task, _, _ in RUNS})
    if all(RUNS.get((task, system, each)) for system in SYSTEMS for each in REPETITIONS)
]
if not TASKS:
    needed = ", ".join(dict.fromkeys(["quality", "cost_usd", CAP_COLUMN]))
    raise ft.InputError(
        f"No task in {TABLE} has all of {needed} for every system and repetition. Fill in the "
        "empty cells, remove the systems that have gaps, or set another CASCADE_CAP_COLUMN."
    )

caps = setting("CASCADE_CAPS", f"caps on {CAP_COLUMN}, such as 10,20", USUAL_CAPS.get(CAP_COLUMN))
CAPS = tuple(sorted({number(cap, "A cap in CASCADE_CAPS") for cap in caps.split(",")}))


class Config(BaseModel):
    first: Literal[SYSTEMS] = BASELINE
    cap: Literal[CAPS] | None = None
    fallback: Literal[SYSTEMS] | None = None

    @model_validator(mode="after")
    def fallback_can_help(self):
        if self.fallback is not None and self.cap is None:
            raise ValueError("without a cap, the fallback never runs")
        if self.fallback == self.first:
            raise ValueError("falling back on the first system only repeats its run")
        return self


@ft.step
def leg(task, system, start, stop):
    """Go on with an attempt from one cap to the next. Its quality if it ends there, else None."""
    run = RUNS[task, system, REPETITIONS[ft.repetition()]]
    ends = stop is None or run.amount <= stop
    reached = run.amount if ends else stop
    ft.charge(cost_usd=run.cost_usd * ((reached - start) / run.amount if run.amount else 1))
    return run.quality if ends else None


def attempt(task, system, cap=None):
    """A chain of legs, so that what one config paid for on a task is free to the rest."""
    for start, stop in zip((0, *CAPS), (*CAPS, None), strict=True):
        if (quality := leg(task, system, start, stop)) is not None or stop == cap:
            break
    return quality


def agent(config, task):
    quality = attempt(task, config.first, config.cap)
    if quality is None:
        quality = 0.0 if config.fallback is None else attempt(task, config.fallback)
    return ft.Outcome(quality=quality)


one_pass = sum(RUNS[task, BASELINE, each].cost_usd for task in TASKS for each in REPETITIONS)
budget = setting("CASCADE_BUDGET", "dollars", f"{BUDGET_PASSES * one_pass:.3g}")
seed = setting("CASCADE_SEED", "a whole number", "0")
if not seed.isdecimal():
    raise ft.InputError(f"CASCADE_SEED is {seed!r}, but it must be a whole number, such as 1.")

study = ft.Study(
    agent,
    baseline=Config(),
    tasks=TASKS,
    minimize="cost_usd",
    margin=0.05,
    budget=ft.Budget(usd=number(budget, "CASCADE_BUDGET")),
    name=f"cascade-{TABLE.stem}",
    repetitions=len(REPETITIONS),
    seed=int(seed),
)
