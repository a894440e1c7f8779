"""One run of a search, or one task of a proof or a check under both arms.

A proof's task is found among those that the journal has as drawn, so an unseen one cannot be named,
even by its id. See `visibility`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from fairtrial.audit.paired_runs import (
    PairKeys,
    check_pairs,
    find_check,
    proof_pairs,
    runs_of_pairs,
)
from fairtrial.audit.step_misses import ExplainedStep, explained_steps
from fairtrial.audit.traces import TraceLine, traces_of
from fairtrial.audit.visibility import blind_tasks, drawn_tasks
from fairtrial.core.errors import InputError
from fairtrial.core.kept_text import kept_text
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.records.check import ArmName
from fairtrial.engine.setup import Setup
from fairtrial.store import Store
from fairtrial.store.history import CheckLog, History, PhaseLog, ProofLog, SearchLog, recorded_runs

PhaseName = Literal["search", "proof", "check"]

_ARMS: tuple[ArmName, ...] = ("baseline", "candidate")


class ExplainedArm(Record):
    """One arm's run on the task, which is None if it has none in this repetition."""

    name: ArmName
    config: dict[str, Any]
    run: Run | None
    trace: tuple[TraceLine, ...]
    steps: tuple[ExplainedStep, ...]
    qualities: tuple[float | None, ...]  # in each repetition


class Explanation(Record):
    """A run. `task_number` counts from 1 in the order that its phase takes the tasks.

    In a proof or a check, `arms` has both arms' runs, and `run` is one of them.
    """

    study: str
    run: Run
    config: dict[str, Any]
    baseline: dict[str, Any]
    task_number: int
    task: str | None  # None if it has since left the study, or the study keeps no text
    stored_before: bool  # the whole run was reused, and its steps are as they went then
    steps: tuple[ExplainedStep, ...]
    phase: PhaseName = "search"
    arms: tuple[ExplainedArm, ...] = ()


class Explainer:
    """`config` is "baseline", "best" or the start of an id. A task is a number or an id's start."""

    def __init__(
        self, setup: Setup, store: Store, history: History, *, config: str | None, repetition: int
    ) -> None:
        self._setup = setup
        self._store = store
        self._history = history
        self._config = config
        self._repetition = repetition

    def explain(self, task: int | str, phase: PhaseName | None) -> Explanation:
        """With no `phase`, a number is of the first that has run, and an id of one with it."""
        history = self._history
        logs: dict[PhaseName, SearchLog | ProofLog | CheckLog | None] = {
            "search": history.search,
            "proof": history.proof,
            "check": find_check(self._store, self._setup.name),
        }
        if isinstance(task, str):  # a report gives ids only for tasks under both arms
            logs["search"] = logs.pop("search")
        wanted = {name: log for name, log in logs.items() if log and phase in (None, name)}
        if not wanted:
            raise InputError(
                f"The study {self._setup.name!r} has no {phase or 'runs'} to explain. Run it first."
            )
        for name, log in wanted.items():
            tasks = _tasks_of(log)
            if (number := _number_of(task, tasks, name)) is None:
                continue
            if isinstance(log, SearchLog):
                return self._in_search(log, number)
            if isinstance(log, ProofLog):
                return self._in_proof(log, tasks[number - 1], number)
            return self._in_check(log, tasks[number - 1], number)
        raise InputError(
            f"No task that the latest {' or '.join(wanted)} has run has an id that starts with "
            f"{task!r}. Give an id from the report, or a number from 1. A held-out task that is "
            "still unseen is never shown."
        )

    def _in_search(self, search: SearchLog, number: int) -> Explanation:
        """With no config, the first run on the task in which a step ran."""
        store, task = self._store, search.begun.tasks[number - 1]
        runs = _runs_on_task(store, search, task, self._repetition)
        if self._config is not None:
            id_prefix = _config_id_prefix(search, self._config)
            runs = [run for run in runs if id_prefix and run.config.startswith(id_prefix)]
        if not runs:
            raise self._no_run("search", number, "'baseline', 'best' or an id")
        run = next(filter(_executed_a_step, runs), runs[0])
        earlier_runs = [
            other
            for any_search in self._history.searches.values()
            for other in _runs_on_task(store, any_search, task, self._repetition)
            if other.began < run.began
        ]
        return Explanation(
            study=self._setup.name,
            run=run,
            config=search.configs[run.config],
            baseline=search.begun.problem.baseline,
            task_number=number,
            task=self._text_of(task),
            stored_before=run.key not in search.executed,
            steps=tuple(explained_steps(store, run, earlier_runs)),
        )

    def _in_proof(self, proof: ProofLog, task: str, number: int) -> Explanation:
        if task in blind_tasks(self._store, proof):
            raise InputError(
                f"The runs on input {number} are not shown, since labels must be blind and its "
                "pair has none yet, or may get another. Finish the proof and its labels first."
            )
        proposal, concluded = proof.frozen.proposal, proof.concluded
        candidate = proposal.candidates[0]
        if concluded is not None and concluded.assessment is not None:
            candidate = proposal.candidate(concluded.assessment.candidate)
        for listed in proposal.candidates:
            if self._config and listed.id.startswith(self._config):
                candidate = listed
        configs = {"baseline": proposal.baseline.config, "candidate": candidate.config}
        pairs = proof_pairs(proof, candidate, task)
        return self._under_both_arms("proof", proof, pairs, configs, number)

    def _in_check(self, check: CheckLog, task: str, number: int) -> Explanation:
        configs = {"baseline": check.begun.baseline, "candidate": check.begun.candidate}
        return self._under_both_arms("check", check, check_pairs(check, task), configs, number)

    def _under_both_arms(
        self,
        phase: PhaseName,
        log: PhaseLog,
        pairs: Sequence[PairKeys],
        configs: Mapping[str, dict[str, Any]],
        number: int,
    ) -> Explanation:
        runs = runs_of_pairs(self._store, log, pairs)
        keys = pairs[self._repetition] if self._repetition < len(pairs) else PairKeys("", "")
        pair = [runs[key] for key in keys if key in runs]
        traces = traces_of(self._store, pair)
        arms = []
        for side, name in enumerate(_ARMS):
            run = runs.get(keys[side])
            earlier_runs = [other for other in pair if run and other.began < run.began]
            repeated = (runs.get(of_repetition[side]) for of_repetition in pairs)
            arm = ExplainedArm(
                name=name,
                config=configs[name],
                run=run,
                trace=tuple(traces.get(keys[side], ())),
                steps=tuple(explained_steps(self._store, run, earlier_runs)) if run else (),
                qualities=tuple(other.quality if other else None for other in repeated),
            )
            arms.append(arm)

        named = [(arm, arm.run) for arm in arms if arm.run and self._names(arm, arm.run)]
        if not named:
            raise self._no_run(phase, number, "'baseline' or 'best'")
        arm, run = next((entry for entry in named if _executed_a_step(entry[1])), named[0])
        return Explanation(
            study=self._setup.name,
            run=run,
            config=arm.config,
            baseline=configs["baseline"],
            task_number=number,
            task=self._text_of(run.task),
            stored_before=run.key not in log.executed,
            steps=arm.steps,
            phase=phase,
            arms=tuple(arms),
        )

    def _names(self, arm: ExplainedArm, run: Run) -> bool:
        config = "candidate" if self._config == "best" else self._config
        return config in (None, arm.name) or run.config.startswith(config or "")

    def _text_of(self, task_id: str) -> str | None:
        tasks = self._setup.tasks
        contents = (task.content for task in (*tasks.search, *tasks.held_out) if task.id == task_id)
        return kept_text(next(contents, None), self._setup.keep_text).text

    def _no_run(self, phase: PhaseName, number: int, configs: str) -> InputError:
        return InputError(
            f"The latest {phase} has no run of {self._config or 'any config'!r} on task {number}, "
            f"repetition {self._repetition}. Name an earlier task or repetition, and {configs}."
        )


def _tasks_of(log: SearchLog | ProofLog | CheckLog) -> Sequence[str]:
    if isinstance(log, SearchLog):
        return log.begun.tasks
    if isinstance(log, ProofLog):
        return drawn_tasks(log)
    return log.begun.terms.tasks


def _number_of(task: int | str, tasks: Sequence[str], phase: PhaseName) -> int | None:
    """None if no task has the id. A number beyond the last task is an error."""
    if isinstance(task, int):
        if task > len(tasks):
            raise InputError(
                f"The latest {phase} has no run on task {task}: it has taken {len(tasks):,} tasks. "
                "Name an earlier task."
            )
        return task
    numbers = [number for number, other in enumerate(tasks, start=1) if other.startswith(task)]
    if len(numbers) > 1:
        raise InputError(f"{len(numbers):,} tasks have an id that starts with {task!r}. Give more.")
    return numbers[0] if numbers else None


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
