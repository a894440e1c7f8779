"""Search problems replayed from recorded runs, so that the true worth of every config is known."""

import csv
import os
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import create_model, model_validator
from scipy.special import ndtr

DATA = Path(os.environ.get("FAIRTRIAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
MARGIN, PROOF_TASKS, MOST_RUNS = 0.05, 500, 60_000
CALLS, DOLLARS = (5, 10, 15, 20, 30, 40, 60, 90), (0.05, 0.1, 0.2, 0.35, 0.5, 1.0, 2.0, 4.0)
CASCADES = ("swe-sonnet", "swe-opus", "openhands")


@cache
def recorded(file, *columns):
    """The systems, and each column as systems by tasks, on the tasks that every system has."""
    with (DATA / f"{file}.csv").open(newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["repetition"] == "0"]
    systems, tasks = (
        {n: i for i, n in enumerate(sorted({r[k] for r in rows}))} for k in ("system", "task")
    )
    table = np.full((len(columns), len(systems), len(tasks)), np.nan)
    for row in rows:
        table[:, systems[row["system"]], tasks[row["task"]]] = [
            float(row[c] or "nan") for c in columns
        ]
    return tuple(systems), *table[:, :, ~np.isnan(table).any(axis=(0, 1))]


class Problem:
    """A config is a dict with one of `choices` for each field."""

    choices: dict
    baseline: dict
    tasks: int

    def outcomes(self, config):
        """Quality and cost on every task; None for a forbidden config."""
        raise NotImplementedError

    def payer(self, shared):
        """A fresh `pay(config, tasks)`, which gives the spend on each of those tasks."""
        return lambda config, tasks: self.outcomes(config)[1][tasks]

    @property
    def one_pass(self):
        return self.outcomes(self.baseline)[1].sum()

    def worth(self, config):
        (quality, cost), (old, _) = self.outcomes(config), self.outcomes(self.baseline)
        d = quality - old
        chance = ndtr((d.mean() + MARGIN) / max(d.std(), 0.1) * PROOF_TASKS**0.5 - 1.645)
        return max(0, 1 - cost.sum() / self.one_pass) * chance

    def configs(self):
        found = [{}]
        for name, values in self.choices.items():
            found = [config | {name: value} for config in found for value in values]
        return [config for config in found if self.outcomes(config) is not None]

    @cache  # noqa: B019 (problems live as long as the process)
    def best_worth(self):
        return max(map(self.worth, self.configs()))

    def score(self, config):
        return self.worth(config) / self.best_worth()

    def model(self):
        """The space as a pydantic class, with the baseline as its defaults."""

        def allowed(config):
            if not self.allows(dict(config)):
                raise ValueError("forbidden")
            return config

        fields = {
            name: (Literal[values], self.baseline[name]) for name, values in self.choices.items()
        }
        checks = {"allowed": model_validator(mode="after")(allowed)}
        return create_model("Config", __validators__=checks, **fields)

    def allows(self, config):
        return True


class Cascade(Problem):
    """A first system under a cap, then a fallback. A capped run pays in proportion."""

    def __init__(self, file, measure, caps, baseline):
        systems, self.quality, self.cost, self.amount = recorded(
            file, "quality", "cost_usd", measure
        )
        self.row, self.tasks = {name: row for row, name in enumerate(systems)}, self.cost.shape[1]
        self.choices = {"first": systems, "cap": (*caps, None), "fallback": (*systems, None)}
        (first,) = (name for name in systems if baseline in name)
        self.baseline = {"first": first, "cap": None, "fallback": None}

    def _parts(self, config, tasks=slice(None)):
        """The first system's row, the share of its run that is made, and where that is all."""
        first, cap = self.row[config["first"]], config["cap"] or np.inf
        amount = self.amount[first, tasks]
        return first, np.minimum(cap / np.maximum(amount, 1e-12), 1), amount <= cap

    def outcomes(self, config):
        first, share, within = self._parts(config)
        quality, cost = within * self.quality[first], share * self.cost[first]
        if (second := self.row.get(config["fallback"])) is None:
            return quality, cost
        return quality + ~within * self.quality[second], cost + ~within * self.cost[second]

    def payer(self, shared):
        paid = np.zeros_like(self.cost)  # the share of each system's run on each task

        def pay(config, tasks):
            first, share, within = self._parts(config, tasks)
            spend = 0
            for row, needed in ((first, share), (self.row.get(config["fallback"]), 1.0 * ~within)):
                if row is not None:
                    spend = spend + np.maximum(needed - paid[row, tasks], 0) * self.cost[row, tasks]
                    paid[row, tasks] = np.maximum(paid[row, tasks], needed)
            return spend

        return pay if shared else super().payer(shared)


class Pairs(Problem):
    """A planner and a solver. Pairs that were not recorded are forbidden."""

    def __init__(self, planner, solver):
        systems, self.quality, self.cost = recorded("agentopt_hotpotqa", "quality", "cost_usd")
        pairs = [tuple(part.partition("=")[2] for part in name.split(" + ")) for name in systems]
        self.row, self.tasks = {pair: row for row, pair in enumerate(pairs)}, self.cost.shape[1]
        names = [tuple(sorted(set(side))) for side in zip(*pairs, strict=True)]
        self.choices = {"planner": names[0], "solver": names[1]}
        self.baseline = {"planner": planner, "solver": solver}

    def allows(self, config):
        return (config["planner"], config["solver"]) in self.row

    def outcomes(self, config):
        row = self.row.get((config["planner"], config["solver"]))
        return None if row is None else (self.quality[row], self.cost[row])


@cache
def problem(name):
    swe = ("swebench_verified_bash_only", "model_calls", CALLS)
    openhands = ("openhands_swebench", "cost_usd", DOLLARS)
    return {
        "swe-sonnet": lambda: Cascade(*swe, "v1.0.0_claude-sonnet-4-20250514"),
        "swe-opus": lambda: Cascade(*swe, "claude-opus-4-5"),
        "openhands": lambda: Cascade(*openhands, "openhands/claude-opus-4-6"),
        "hotpot": lambda: Pairs("Kimi K2.5", "Claude Opus 4.6"),
    }[name]()
