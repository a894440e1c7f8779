"""Replays one recorded run: the agent and the scorer really run, and every step is a recording.

The invariant is that a replay pays for nothing and stores nothing. No step and no model call is
executed: each is answered from the entries that the recorded run used, and one that has no entry
ends the replay. Work outside every step cannot be answered, so a run that paid for any is not
replayed at all, and one that starts to pay is ended at once.

The result is a set of mismatches, each under the name of the *aspect* of the run that it is about:
one recorded request, the sequence of calls, or one field of the result.
"""

import math
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

from fairtrial.core.budget import exact
from fairtrial.core.kept_text import kept_text
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import COST, LATENCY, Run
from fairtrial.core.trace import Boundary, CallRecord, StepRecord, Usage
from fairtrial.engine.replay.answering import (
    CALLS,
    Mismatch,
    RecordedSteps,
    Replay,
    Script,
    StepEdit,
)
from fairtrial.engine.replay.recordings import Recording
from fairtrial.engine.setup import Setup
from fairtrial.execution.outages import Outages
from fairtrial.execution.runner import Job, JobResult, Runner
from fairtrial.metering.context import Attempt, AttemptRole
from fairtrial.metering.meter import Meter, SettledCall
from fairtrial.reads.inputs import Inputs
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.implementations import Implementations
from fairtrial.store import Store

_PAID = (COST, "model_calls", "tokens")
_ENDED_FROM_OUTSIDE = frozenset({"Overtime", "WorkerLost"})
_ROUNDING_USD = Decimal("1e-9")
_WHOLE_OUTPUT = "the whole output"
_GRACE_SECONDS = 1.0


class Player:
    """Replays recordings of one study, in the calling process."""

    def __init__(
        self, setup: Setup, store: Store, step_edits: Collection[StepEdit] | None, inputs: Inputs
    ) -> None:
        """`step_edits` are the edits to steps that count as harmless. None accepts any."""
        self.step_edits_met: set[StepEdit] = set()
        self.reads_met: set[tuple[str, str]] = set()  # keys and digests
        self._inputs = inputs
        self._setup = setup
        self._store = store
        self._step_edits = step_edits
        self._implementations = Implementations(setup.code.identity)
        self._scorer_pays = False

    def script(self, recording: Recording) -> Script | str:
        """What a replay of the recording needs, or why it cannot be replayed."""
        run = recording.run
        if not run.steps:
            return "the agent makes no metered call and has no step"
        if not _ENDED_FROM_OUTSIDE.isdisjoint(run.error_types):
            return "a run was ended before it finished"
        if "agent" in run.unmetered:
            return "the agent calls a model around the meter"
        agent_entries = self._entries(run.steps)
        if agent_entries is None:
            return "a step or a model call failed, or is not in the store"
        if _pays_outside_steps(run, agent_entries):
            return "the agent charges for work outside its steps"
        scorer_entries = self._entries(run.scorer_steps)
        scorer_usd = run.bill - _cost(run.steps) - _cost(run.scorer_steps)
        scored = scorer_entries is not None and scorer_usd <= _ROUNDING_USD
        scored = scored and "scorer" not in run.unmetered
        entries: dict[AttemptRole, list[StepEntry]]
        entries = {"agent": agent_entries, "scorer": scorer_entries or []}
        return Script(recording, entries, scored and not self._scorer_pays)

    def play(self, script: Script, *, lenient: bool, paced: bool, priced: bool) -> Replay:
        """Replay once.

        Args:
            script: What to replay.
            lenient: Answer a request that differs with the nearest recorded one's reply.
            paced: Have async steps take as long as they did, for an agent that races them.
            priced: Compare the cost of calls too, which moves with their price.
        """
        setup = self._setup
        run, config, task, _ = script.recording
        steps = RecordedSteps(script, self._implementations, self._accepts, lenient, paced)
        steps.inputs = self._inputs
        runner = _ReplayRunner(
            agent=setup.agent,
            score=setup.score if script.scored or setup.score is None else _no_score,
            stream=setup.stream,
            outages=Outages(setup.retry_on, retries=0),
            claimed=setup.goal.metrics,
            step_cache=steps,
            interceptor=setup.interceptor,
            seconds_allowed=setup.timeout,
        )
        limits = Limits(**run.limits) if run.limits else None
        keep_text = None if run.keep_text is None else sys.maxsize  # it is cut for the comparison
        job = Job(run.key, run.config, config, task, run.repetition, limits, keep_text=keep_text)
        attempts = 1 if setup.score is None else 2
        result = _within(attempts * setup.timeout + _GRACE_SECONDS, lambda: runner(job))
        replay = steps.replay
        if steps.scorer_charged and not replay.mismatches:
            # A scorer's charge leaves no record unless it is in dollars, so it may be an old one.
            self._scorer_pays = True
            replay.obstacle = "the scorer charges for work outside its steps"
        elif steps.ended:
            pass
        elif result is None or (result.run and "Overtime" in result.run.error_types):
            replay.out_of_time = True
            steps.ended = True  # which ends the abandoned thread at its next step
            replay.mismatches["the status"] = Mismatch("the status", run.status, "out of time")
        elif result.run is None:
            if not isinstance(result.fault, Exception):
                raise result.fault or KeyboardInterrupt
            replay.paid = True  # or it may have: a call around the meter is such a fault
            replay.mismatches["the status"] = Mismatch("the status", run.status, str(result.fault))
        elif result.run.unmetered:  # seen only once it was on its way
            replay.paid = True
            replay.mismatches[CALLS] = Mismatch(CALLS, "", "it calls a model around the meter")
        elif result.run.status == "missing":
            replay.obstacle = "the agent's own code met an outage"
        else:
            replay.finished = True
            self.reads_met.update(result.run.reads.items())
            replay.paid = result.spend > _ROUNDING_USD and result.run.bill > run.bill
            steps.note_unused()
            compared = _result_mismatches(run, result.run, script.scored, priced or replay.paid)
            replay.mismatches |= compared
        return replay

    def _accepts(self, edit: StepEdit) -> bool:
        if self._step_edits is None or edit in self._step_edits:
            self.step_edits_met.add(edit)
            return True
        return False

    def _entries(self, steps: Collection[StepRecord]) -> list[StepEntry] | None:
        outermost = [step for step in steps if step.depth == 0]
        if any(step.state not in ("ran", "reused") for step in outermost):
            return None
        stored = self._store.find(step.key for step in outermost)
        if any(step.key not in stored for step in outermost):
            return None
        return [StepEntry.from_json(stored[step.key][1]) for step in outermost]


class _FreeMeter(Meter):
    """Refuses paid work. No step executes in a replay, so all that reaches it is outside them."""

    def __init__(self, limits: Limits | None, refuse: Callable[[Usage], NoReturn]) -> None:
        super().__init__(limits)
        self._refuse = refuse

    def reserve(self, boundary: Boundary, wanted: Usage) -> CallRecord:
        if boundary == "model":
            self._refuse(wanted)
        return super().reserve(boundary, wanted)

    def charge(self, usage: Usage, usage_id: str | None = None) -> tuple[SettledCall, str | None]:
        if any(usage.get(metric) for metric in _PAID):
            self._refuse(usage)
        return super().charge(usage, usage_id)


@dataclass(frozen=True)
class _ReplayRunner(Runner):
    """Its `timeout` is unset, since the time that steps once took is no part of a replay's."""

    seconds_allowed: float = math.inf

    def time_limit(self, job: Job, role: AttemptRole) -> float:
        return self.seconds_allowed

    def _new_attempt(self, result: JobResult, role: AttemptRole) -> Attempt:
        steps = self.step_cache
        assert isinstance(steps, RecordedSteps)
        attempt = super()._new_attempt(result, role)
        attempt.meter = _FreeMeter(attempt.meter.limits, lambda usage: steps.pays(role, usage))
        return attempt


def _within(seconds: float, work: Callable[[], JobResult]) -> JobResult | None:
    """The result of `work` on a thread of its own, as in a study, or None if it takes too long."""
    results: list[JobResult] = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(seconds if math.isfinite(seconds) else None)
    return results[0] if results else None


def _no_score(task: Any, output: Any) -> float:
    return 0.0


def _cost(steps: Collection[StepRecord]) -> Decimal:
    return sum((exact(step.cost_usd) for step in steps if step.depth == 0), Decimal(0))


def _pays_outside_steps(run: Run, entries: list[StepEntry]) -> bool:
    calls = [call for entry in entries for call in entry.calls]
    in_steps = {metric: sum(call.usage.get(metric, 0) for call in calls) for metric in _PAID}
    in_steps[COST] = float(_cost(run.steps))  # an entry may have had another price
    if any(run.metrics.get(metric, 0) > in_steps[metric] + 1e-9 for metric in _PAID):
        return True
    # A call whose usage is unknown is in no metric, but it is in the trace.
    traced = sum(record.boundary == "model" and record.phase == "after" for record in run.trace)
    return traced > sum(call.boundary == "model" for call in calls)


def _result_mismatches(
    recorded: Run, replayed: Run, scored: bool, priced: bool
) -> dict[str, Mismatch]:
    if recorded.retries:  # its metrics include those of the tries that met an outage
        replayed = replayed.model_copy(update={"metrics": recorded.metrics})
    whole_output = replayed.output
    if recorded.keep_text is not None:
        text, cut = kept_text(whole_output, recorded.keep_text)
        replayed = replayed.model_copy(update={"output": text, "output_cut": cut})
    before = _result_fields(recorded, scored=scored, priced=priced)
    after = _result_fields(replayed, scored=scored, priced=priced)
    mismatches = {
        aspect: Mismatch(aspect, before.get(aspect, "none"), after.get(aspect, "none"))
        for aspect in before | after
        if before.get(aspect) != after.get(aspect)
    }
    if recorded.output_cut and recorded.output_text_digest != replayed.output_text_digest:
        mismatches.setdefault(_WHOLE_OUTPUT, Mismatch(_WHOLE_OUTPUT, None, whole_output or ""))
    return mismatches


def _result_fields(run: Run, *, scored: bool, priced: bool) -> dict[str, str]:
    """What a replay must reproduce. An error counts by its class, since its text has a line."""
    fields: dict[str, str | None] = {"the output": run.output}
    if run.quality is None and run.is_output_cut:
        fields[_WHOLE_OUTPUT] = run.output_digest  # no score would show a change past the cut
    if scored:
        numbers = {"the quality": run.quality}
        numbers |= {f"the score {name}": score for name, score in run.scores.items()}
        for name, amount in run.metrics.items():
            if name != LATENCY and (priced or name not in _PAID):
                numbers[metric_aspect(name)] = amount
        fields["the status"] = " ".join([run.status, *run.error_types[:1]])
        fields |= {name: f"{value:.9g}" for name, value in numbers.items() if value is not None}
    return {name: text for name, text in fields.items() if text is not None}


def metric_aspect(metric: str) -> str:
    return f"the metric {metric}"
