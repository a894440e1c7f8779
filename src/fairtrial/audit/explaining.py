"""One run's steps, and why each that ran could not be reused."""

from collections.abc import Iterator
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.text import stored_text
from fairtrial.core.trace import StepRecord
from fairtrial.engine.setup import Setup
from fairtrial.steps.entry import StepEntry
from fairtrial.store import Store
from fairtrial.store.history import History, SearchLog, recorded_runs

_NEAREST = 300  # earlier calls that are compared
_NOT_STORED = {
    "reused": None,
    "failed": "it raised an error, so it is not stored",
    "unstored": "it is not stored: a limit denied a call, or reuse was forbidden",
}


class ExplainedStep(Record):
    name: str
    role: str
    depth: int
    state: str
    seed: str
    cost_usd: float
    key: str
    why: str | None  # it ran


class Explanation(Record):
    """A search run. `task_number` counts from 1 in the order that search takes the tasks."""

    study: str
    run: Run
    config: dict[str, Any]
    baseline: dict[str, Any]
    task_number: int
    task: str | None  # None if it has since left the study
    stored_before: bool  # the whole run was reused, and its steps are as they went then
    steps: tuple[ExplainedStep, ...]


def explain(
    setup: Setup, store: Store, history: History, config: str | None, task: int, repetition: int
) -> Explanation:
    """A run of the latest search. With no `config`, the first on the task in which a step ran."""
    if (log := history.search) is None:
        raise InputError(f"The study {setup.name!r} has no runs to explain. Run it first.")
    task_id = log.begun.tasks[task - 1] if task <= len(log.begun.tasks) else ""
    runs = _runs_on(store, log, task_id, repetition)
    if config is not None:
        best = log.stopped and (log.stopped.best or log.stopped.baseline).id
        wanted = {"baseline": log.begun.problem.baseline_id, "best": best}.get(config, config)
        runs = [run for run in runs if wanted and run.config.startswith(wanted)]
    if not runs:
        raise InputError(
            f"The latest search has no run of {config or 'any config'!r} on task {task}, "
            f"repetition {repetition}. Name an earlier task, and 'baseline', 'best' or an id."
        )
    ran = (run for run in runs if any(s.state != "reused" for s in (*run.steps, *run.scorer_steps)))
    run = next(ran, runs[0])
    earlier = [
        other
        for each in history.searches.values()
        for other in _runs_on(store, each, task_id, repetition)
        if other.began < run.began
    ]
    contents = {each.id: each.content for each in setup.tasks.search}
    return Explanation(
        study=setup.name,
        run=run,
        config=log.configs[run.config],
        baseline=log.begun.problem.baseline,
        task_number=task,
        task=stored_text(contents.get(task_id)),
        stored_before=run.key not in log.executed,
        steps=tuple(_steps(store, run, earlier)),
    )


def _runs_on(store: Store, log: SearchLog, task: str, repetition: int) -> list[Run]:
    keys = (log.begun.subject.run_key("search", config, task, repetition) for config in log.configs)
    found = recorded_runs(store, [(key, log.results[key]) for key in keys if key in log.results])
    return list(found.values())


def _steps(store: Store, run: Run, earlier: list[Run]) -> Iterator[ExplainedStep]:
    # The same config's calls come last, and so win a tie.
    earlier = sorted(earlier, key=lambda other: (other.config == run.config, other.began))
    before = [step for other in earlier for step in (*other.steps, *other.scorer_steps)]
    for role, steps in (("agent", run.steps), ("scorer", run.scorer_steps)):
        for step in steps:
            yield ExplainedStep(
                role=role,
                why=_NOT_STORED[step.state] if step.state != "ran" else _why(store, step, before),
                **{name: value for name, value in step._asdict().items() if name != "own_usd"},
            )


def _why(store: Store, step: StepRecord, before: list[StepRecord]) -> str:
    keys = [*dict.fromkeys(each.key for each in reversed(before) if each.name == step.name)]
    entries = {
        key: StepEntry.from_json(value)
        for key, (_, value) in store.find([step.key, *keys[:_NEAREST]]).items()
    }
    others = [entries[key] for key in keys if key in entries and key != step.key]
    if step.key not in entries:
        return "its stored result is lost or damaged"
    if step.key in keys:
        return "its earlier call left no usable result"
    if not others:
        return "its first call on this task"
    code = store.find({entry.origin.implementation for entry in entries.values()})
    parts = {key: value["parts"] for key, (_, value) in code.items()}
    changes = min((_changes(other, entries[step.key], parts) for other in others), key=len)
    return "; ".join(changes) or "the run's draws or its earlier identical calls differ"


def _changes(old: StepEntry, new: StepEntry, parts: dict[str, dict[str, str]]) -> list[str]:
    was, now = (parts.get(each.origin.implementation, {}) for each in (old, new))
    changes = []
    for label in sorted(was.keys() | now.keys()):
        if label not in was or label not in now:
            changes.append(f"{label} was {'added' if label in now else 'removed'}")
        elif was[label] != now[label]:
            readable = label.startswith(("version", "package"))
            changes.append(f"{label} changed" + f" from {was[label]} to {now[label]}" * readable)
    changes += (
        f"argument {name} changed"
        for name, digest in new.arguments.items()
        if old.arguments.get(name) != digest
    )
    if old.origin.platform != new.origin.platform:
        changes.append(f"platform changed from {old.origin.platform} to {new.origin.platform}")
    if old.origin.randomness != new.origin.randomness and not changes:
        changes.append("another seed, or a further identical call in the run")
    return changes
