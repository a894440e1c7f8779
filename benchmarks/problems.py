"""Search problems replayed from recorded runs, so that the true worth of every config is known."""

import copy
import csv
import os
from collections import Counter, defaultdict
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
MULTIPLE_CHOICE = ("mcq-votes", "mcq-opus")  # these play no part in tuning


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
    columns = ("quality", "cost")  # the attributes that are systems by tasks

    def on_tasks(self, tasks):
        """The same problem on these of its tasks, which may repeat."""
        sample = copy.copy(self)
        sample.tasks = len(tasks)
        for column in self.columns:
            setattr(sample, column, getattr(self, column)[:, tasks])
        return sample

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

    columns = ("quality", "cost", "amount")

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


class Listed(Problem):
    """A config is a row of a table, and those that were not recorded are forbidden."""

    def __init__(self, fields, systems, quality, cost, baseline):
        self.quality, self.cost, self.tasks = quality, cost, cost.shape[1]
        self.row = {system: row for row, system in enumerate(systems)}
        values = (tuple(sorted(set(column))) for column in zip(*systems, strict=True))
        self.choices = dict(zip(fields, values, strict=True))
        self.baseline = dict(zip(fields, baseline, strict=True))

    def _row_of(self, config):
        return self.row.get(tuple(config[field] for field in self.choices))

    def allows(self, config):
        return self._row_of(config) is not None

    def outcomes(self, config):
        row = self._row_of(config)
        return None if row is None else (self.quality[row], self.cost[row])


def hotpot(*baseline):
    """A planner and a solver."""
    systems, quality, cost = recorded("agentopt_hotpotqa", "quality", "cost_usd")
    pairs = [tuple(part.partition("=")[2] for part in name.split(" + ")) for name in systems]
    return Listed(("planner", "solver"), pairs, quality, cost, baseline)


def multiple_choice(*baseline):
    """A model, a prompt, a temperature, and the number of sampled answers that vote.

    Each question has ten recorded answers, and makes two tasks of five each. An answer that was
    not recorded abstains, at its system's mean cost.
    """
    runs = defaultdict(lambda: defaultdict(list))
    with (DATA / "mcq_grid.csv").open(newline="") as stream:
        for run in csv.DictReader(stream):
            runs[run["system"]][run["task"], int(run["repetition"]) // 5].append(run)
    with (DATA / "mcq_grid_configs.csv").open(newline="") as stream:
        settings = list(csv.DictReader(stream))

    systems, quality, cost = [], [], []
    for setting in settings:
        by_task = [five for _, five in sorted(runs[setting["system"]].items())]
        costs = np.array([[float(run["cost_usd"] or "nan") for run in five] for five in by_task])
        costs = np.nan_to_num(costs, nan=np.nanmean(costs))
        for votes in (1, 3, 5):
            temperature = float(setting["temperature"])
            systems.append((setting["model"], setting["prompt"], temperature, votes))
            quality.append([majority_quality(five[:votes]) for five in by_task])
            cost.append(costs[:, :votes].sum(axis=1))
    fields = ("model", "prompt", "temperature", "votes")
    return Listed(fields, systems, np.array(quality), np.array(cost), baseline)


def majority_quality(runs):
    """The quality of the commonest answer. A tie goes to the earliest."""
    votes = Counter(run["answer"] for run in runs if run["answer"])
    if not votes:
        return 0.0
    ((winner, _),) = votes.most_common(1)
    return next(float(run["quality"] or 0) for run in runs if run["answer"] == winner)


@cache
def problem(name):
    swe = ("swebench_verified_bash_only", "model_calls", CALLS)
    openhands = ("openhands_swebench", "cost_usd", DOLLARS)
    return {
        "swe-sonnet": lambda: Cascade(*swe, "v1.0.0_claude-sonnet-4-20250514"),
        "swe-opus": lambda: Cascade(*swe, "claude-opus-4-5"),
        "openhands": lambda: Cascade(*openhands, "openhands/claude-opus-4-6"),
        "hotpot": lambda: hotpot("Kimi K2.5", "Claude Opus 4.6"),
        "mcq-votes": lambda: multiple_choice("gpt-4", "chain_of_thought", 0.7, 5),
        "mcq-opus": lambda: multiple_choice("claude-3-opus-20240229", "chain_of_thought", 0.0, 1),
    }[name]()
