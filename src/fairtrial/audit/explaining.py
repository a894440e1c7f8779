"""One run's steps, and why each that ran could not be reused.

A step's key is a hash, so a miss does not say what differed. Its stored entry keeps the parts that
were hashed: the code, each argument, the platform and the randomness. A miss is explained by
comparing those with earlier calls of the same step on the same task, and reporting how the most
similar call differs. Only search runs are explained, so no held-out task is ever revealed.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.kept_text import kept_text
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.trace import StepRecord
from fairtrial.engine.setup import Setup
from fairtrial.engine.unlabelled.agreement import hidden_tasks
from fairtrial.steps.entry import StepEntry
from fairtrial.store import Store
from fairtrial.store.history import History, ProofLog, SearchLog, recorded_runs

_MOST_CALLS_COMPARED = 300
_WHY_NOT_STORED = {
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
    why: str | None  # why it ran; None if it was reused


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
    search = history.search
    if search is None and history.proof is not None:
        return _explain_in_proof(setup, store, history.proof, config, task, repetition)
    if search is None:
        raise InputError(f"The study {setup.name!r} has no runs to explain. Run it first.")

    runs: list[Run] = []
    if task <= len(search.begun.tasks):
        runs = _runs_on_task(store, search, search.begun.tasks[task - 1], repetition)
    if config is not None:
        id_prefix = _config_id_prefix(search, config)
        runs = [run for run in runs if id_prefix and run.config.startswith(id_prefix)]
    if not runs:
        raise InputError(
            f"The latest search has no run of {config or 'any config'!r} on task {task}, "
            f"repetition {repetition}. Name an earlier task, and 'baseline', 'best' or an id."
        )
    run = next(filter(_executed_a_step, runs), runs[0])

    task_id = search.begun.tasks[task - 1]
    earlier_runs = [
        other
        for any_search in history.searches.values()
        for other in _runs_on_task(store, any_search, task_id, repetition)
        if other.began < run.began
    ]
    contents = {search_task.id: search_task.content for search_task in setup.tasks.search}
    return Explanation(
        study=setup.name,
        run=run,
        config=search.configs[run.config],
        baseline=search.begun.problem.baseline,
        task_number=task,
        task=kept_text(contents.get(task_id), setup.keep_text).text,
        stored_before=run.key not in search.executed,
        steps=tuple(_explained_steps(store, run, earlier_runs)),
    )


def _explain_in_proof(
    setup: Setup, store: Store, proof: ProofLog, config: str | None, task: int, repetition: int
) -> Explanation:
    """The same for a proof that followed no search, whose tasks count in the order drawn."""
    proposal = proof.frozen.proposal
    (candidate,) = proposal.candidates
    task_ids = [task_id for drawn in proof.drawn for task_id in drawn.tasks][task - 1 : task]
    if not hidden_tasks(store, proof).isdisjoint(task_ids):
        raise InputError(
            f"The runs on input {task} are not shown, since labels must be blind and its pair may "
            "yet get one. Finish the proof and its labels first."
        )
    keys = [
        proof.frozen.run_key(candidate, condition, task_id, repetition)
        for task_id in task_ids
        for condition in ("baseline", "candidate")
    ]
    results = [(key, proof.results[key]) for key in keys if key in proof.results]
    pair = list(recorded_runs(store, results).values())
    id_prefix = {"baseline": proposal.baseline.id, "best": candidate.id}.get(config or "", config)
    runs = [run for run in pair if run.config.startswith(id_prefix or "")]
    if not runs:
        raise InputError(
            f"The latest proof has no run of {config or 'any config'!r} on task {task}, "
            f"repetition {repetition}. Name an earlier task, and 'baseline' or 'best'."
        )
    run = next(filter(_executed_a_step, runs), runs[0])
    current = setup.proof_tasks(both_sides=True).get(run.task)
    earlier_runs = [other for other in pair if other.began < run.began]
    return Explanation(
        study=setup.name,
        run=run,
        config=candidate.config if run.config == candidate.id else proposal.baseline.config,
        baseline=proposal.baseline.config,
        task_number=task,
        task=kept_text(current.content if current else None, setup.keep_text).text,
        stored_before=run.key not in proof.executed,
        steps=tuple(_explained_steps(store, run, earlier_runs)),
    )


def _config_id_prefix(search: SearchLog, config: str) -> str | None:
    """The start of the id that `config` names. Until a search stops, "best" names none."""
    if config == "baseline":
        return search.begun.problem.baseline_id
    if config != "best":
        return config
    if search.stopped is None:
        return None
    return (search.stopped.best or search.stopped.baseline).id


def _runs_on_task(store: Store, search: SearchLog, task_id: str, repetition: int) -> list[Run]:
    results = []
    for config_id in search.configs:
        key = search.begun.subject.run_key("search", config_id, task_id, repetition)
        if key in search.results:
            results.append((key, search.results[key]))
    return list(recorded_runs(store, results).values())


def _executed_a_step(run: Run) -> bool:
    return any(step.state != "reused" for step in (*run.steps, *run.scorer_steps))


def _explained_steps(store: Store, run: Run, earlier_runs: list[Run]) -> Iterator[ExplainedStep]:
    # The latest call is compared first. The same config's calls are put last, so they win a tie.
    ordered = sorted(earlier_runs, key=lambda other: (other.config == run.config, other.began))
    earlier_calls = [step for other in ordered for step in (*other.steps, *other.scorer_steps)]
    for role, steps in (("agent", run.steps), ("scorer", run.scorer_steps)):
        for step in steps:
            yield ExplainedStep(
                name=step.name,
                role=role,
                depth=step.depth,
                state=step.state,
                seed=step.seed,
                cost_usd=step.cost_usd,
                key=step.key,
                why=_why_it_ran(store, step, earlier_calls),
            )


def _why_it_ran(store: Store, step: StepRecord, earlier_calls: list[StepRecord]) -> str | None:
    if step.state == "reused":
        return None
    if step.state != "ran":
        return _WHY_NOT_STORED[step.state]

    same_step = (call.key for call in reversed(earlier_calls) if call.name == step.name)
    earlier_keys = list(dict.fromkeys(same_step))
    stored = store.find([step.key, *earlier_keys[:_MOST_CALLS_COMPARED]])
    entries = {key: StepEntry.from_json(value) for key, (_, value) in stored.items()}
    if step.key not in entries:
        return "its stored result is lost or damaged"
    if step.key in earlier_keys:
        return "its earlier call left no usable result"
    earlier_entries = [entries[key] for key in earlier_keys if key in entries]
    if not earlier_entries:
        return "its first call on this task"

    implementations = store.find({entry.origin.implementation for entry in entries.values()})
    code_parts = {address: value["parts"] for address, (_, value) in implementations.items()}
    differences = [_differences(old, entries[step.key], code_parts) for old in earlier_entries]
    fewest = min(differences, key=len)
    return "; ".join(fewest) or "the run's draws or its earlier identical calls differ"


def _differences(
    old: StepEntry, new: StepEntry, code_parts: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """What gives two calls different keys. `code_parts` is by an implementation's address."""
    old_parts = code_parts.get(old.origin.implementation, {})
    new_parts = code_parts.get(new.origin.implementation, {})
    differences = list(_code_differences(old_parts, new_parts))
    for name, digest in new.arguments.items():
        if old.arguments.get(name) != digest:
            differences.append(f"argument {name} changed")
    if old.origin.platform != new.origin.platform:
        differences.append(f"platform changed from {old.origin.platform} to {new.origin.platform}")
    if old.origin.randomness != new.origin.randomness and not differences:
        differences.append("another seed, or a further identical call in the run")
    return differences


def _code_differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for label in sorted(old.keys() | new.keys()):
        if label not in old:
            yield f"{label} was added"
        elif label not in new:
            yield f"{label} was removed"
        elif old[label] == new[label]:
            continue
        elif label.startswith(("version", "package")):
            yield f"{label} changed from {old[label]} to {new[label]}"
        else:
            yield f"{label} changed"  # the other parts are digests, which tell a reader nothing
