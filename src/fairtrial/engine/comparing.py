"""Pairs two systems' runs by task, and has them judged."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.draws import keyed_uniform, study_stream
from fairtrial.core.errors import InputError
from fairtrial.core.goal import LOSSES_SHOWN, Goal, Loss, Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.comparison import Match, System
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.options import FLOOR
from fairtrial.core.records.terms import Terms
from fairtrial.core.text import stored_text
from fairtrial.proof.recorded import Recorded, rows_of
from fairtrial.proof.sequential import judge_rows
from fairtrial.proof.units import BASELINE, CANDIDATE, KNOWN
from fairtrial.readers.results import Runs

_BOUNDING_SHARE, _BOUND = 0.2, 2


class Arm:
    """A system's runs in an order that is the same for any order of the rows."""

    def __init__(self, runs: Runs) -> None:
        self.tasks = sorted(dict.fromkeys(runs.labels["task"].tolist()))
        task = _places(runs.labels["task"].tolist(), self.tasks)
        order = np.lexsort([*(runs.values[name] for name in sorted(runs.values)), task])
        self.task, self.counts = task[order], np.bincount(task)
        self.labels = {name: column[order] for name, column in runs.labels.items()}
        self.values = {name: column[order] for name, column in runs.values.items()}
        self.by_task = {name: self._means(column) for name, column in self.values.items()}
        means = {n: float(np.nanmean(v)) for n, v in self.by_task.items() if not np.isnan(v).all()}
        self.system = System(
            name=runs.name,
            tasks=len(self.tasks),
            runs=len(task),
            empty_cells=int(np.isnan(self.values["quality"]).sum()),
            quality=means.pop("quality", None),
            **{name: means.get(name) for name in (COST, LATENCY, "tokens")},
            metrics=dict(sorted(means.items())),
        )

    def recorded(self, at: Ints, count: int, metric: str | None) -> Recorded:
        """On `count` tasks. One with fewer runs than is usual for the system has missing ones."""
        lacking = np.full(count, np.bincount(self.counts).argmax())
        lacking[at] -= self.counts
        absent = np.repeat(np.arange(count), lacking.clip(0))
        unknown = np.full(len(self.task), np.nan)
        columns = (self.values.get(name or "", unknown) for name in ("quality", metric))
        padded = (np.append(each, np.full(len(absent), np.nan)) for each in columns)
        return Recorded(np.append(at[self.task], absent), *padded)

    def output(self, task: str, *, best: bool) -> str | None:
        if "output" not in self.labels:
            return None
        rows = np.flatnonzero(self.labels["task"] == task)
        quality, outputs = (
            np.nan_to_num(self.values["quality"][rows], nan=0.5),
            self.labels["output"][rows],
        )
        texts = [(q, stored_text(each) or "") for q, each in zip(quality, outputs, strict=True)]
        return (max if best else min)(texts)[1]

    def _means(self, column: Floats) -> Floats:
        known = np.bincount(self.task, ~np.isnan(column))
        return np.asarray(
            np.bincount(self.task, np.nan_to_num(column)) / np.where(known, known, np.nan)
        )


def match(old: Arm, new: Arm, goal: Goal, bound: float | None) -> Match:
    tasks = old.tasks if old.tasks == new.tasks else sorted({*old.tasks, *new.tasks})
    places = [_places(arm.tasks, tasks) for arm in (old, new)]
    arms = [
        arm.recorded(at, len(tasks), goal.minimize)
        for arm, at in zip((old, new), places, strict=True)
    ]
    unit, grouped = _units(old, new, tasks), "group" in old.labels
    units = int(unit.max()) + 1
    skipped = max(round(units * _BOUNDING_SHARE), 1) if goal.minimize and bound is None else 0
    bounds = [bound or _bound(arm, unit[arm.task] < skipped) for arm in arms]
    terms = Terms(
        goal=goal,
        baseline_bound=bounds[0],
        candidate_bound=bounds[1],
        planned=units,
        grouped=grouped,
        skipped=skipped,
    )
    rows = rows_of(terms, arms[0], arms[1], unit)
    finding = judge_rows(terms, rows)
    unpaired = 2 * len(tasks) - len(old.tasks) - len(new.tasks)
    doubts = [*_doubts(finding, rows, goal)]
    if goal.minimize and bound is None:
        doubts += _unbounded(goal.minimize, arms, [unit[arm.task] < skipped for arm in arms])
    quality = np.full((2, len(tasks)), np.nan)
    for side, arm in enumerate((old, new)):
        quality[side, places[side]] = arm.by_task["quality"]
    change = np.nan_to_num(quality[1] - quality[0]).round(9)
    return Match(
        verdict="inconclusive" if doubts and finding.verdict == "pass" else finding.verdict,
        reasons=(*doubts, *_unpaired(old, new, unpaired), *finding.reasons),
        tasks=len(tasks),
        unpaired=unpaired,
        candidate=new.system,
        finding=finding,
        worse=int((change < 0).sum()),
        better=int((change > 0).sum()),
        losses=tuple(
            Loss(
                task=tasks[place],
                baseline=quality[0, place],
                candidate=quality[1, place],
                baseline_output=old.output(tasks[place], best=True),
                candidate_output=new.output(tasks[place], best=False),
            )
            for place in np.argsort(change, kind="stable")[:LOSSES_SHOWN]
            if change[place] < 0
        ),
    )


def _places(names: list[str], among: list[str]) -> Ints:
    if names == among:
        return np.arange(len(among))
    place = dict(zip(among, range(len(among)), strict=True))
    return np.fromiter(map(place.__getitem__, names), dtype=np.intp, count=len(names))


def _units(old: Arm, new: Arm, tasks: list[str]) -> Ints:
    """Each task's unit, numbered in keyed order."""
    labels = tasks
    if "group" in old.labels:
        groups: dict[str, str] = {}
        for arm in (old, new):
            for task, group in zip(arm.labels["task"], arm.labels["group"], strict=True):
                if groups.setdefault(task, group) != group:
                    raise InputError(
                        f"Task {task!r} is in {groups[task]!r} and {group!r}. Give it one group."
                    )
        labels = [groups[task] for task in tasks]
    names = tasks if labels is tasks else sorted({*labels})
    safe = [
        name if name.isascii() else name.encode(errors="backslashreplace").decode()
        for name in names
    ]
    draws = keyed_uniform(stream=study_stream(0), columns=["compare", np.array(safe, dtype=object)])
    return np.argsort(np.argsort(draws, kind="stable"))[_places(labels, names)]


def _bound(arm: Recorded, among: Any) -> float:
    return _BOUND * float(np.nanmax(arm.metric[among], initial=0))


def _unbounded(metric: str, arms: list[Recorded], among: list[Any]) -> Iterator[Reason]:
    if any(np.isnan(arm.metric[own]).all() for arm, own in zip(arms, among, strict=True)):
        code = {COST: "cost_evidence_missing", LATENCY: "latency_evidence_missing"}.get(metric)
        yield Reason.of(
            code or "performance_threshold_failed",
            f"A system has no {metric} on the fifth of the tasks that sets its bound.",
            f"Record {metric} for every run, or give a bound.",
        )


def _doubts(finding: Finding, rows: Floats, goal: Goal) -> Iterator[Reason]:
    if (whole := int((rows[:, KNOWN] > 0).sum())) < FLOOR:
        code = "held_out_sample_too_small" if whole else "missing_held_out_comparison"
        message = (
            f"Both systems have a result on {whole} tasks or groups, and a pass needs {FLOOR}."
        )
        yield Reason.of(code, message, "Run both on more of the same tasks, under the same ids.")
    elif (
        finding.verdict == "pass"
        and (rows[:, CANDIDATE] - rows[:, BASELINE]).sum() < -goal.margin * whole
    ):
        message = "The bets won on the way, but over all tasks the loss is beyond the margin."
        yield Reason.of("held_out_quality_ineligible", message, "Keep the baseline.")


def _unpaired(old: Arm, new: Arm, count: int) -> Iterator[Reason]:
    if count:
        example = min({*old.tasks} ^ {*new.tasks})
        yield Reason.of(
            "unpaired_tasks",
            f"{count:,} tasks, such as {example!r:.80}, have runs of only one of the two systems. "
            "The other's count as missing.",
            "Run both on the same tasks.",
        )
