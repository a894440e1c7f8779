"""Combines what the meter counted with what the agent and the scorer report, into a `Run`.

The agent's part of a run is plain data. If the scorer is down, that part is stored with the
agent's output as an `Answer`, and a later command scores it without calling the agent again.
"""

import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from fairtrial.core.budget import exact
from fairtrial.core.errors import LimitReached, NoScore, Overtime
from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT, KeptText, kept_text
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import (
    COST,
    LATENCY,
    TRACED,
    LostTries,
    Outcome,
    Run,
    RunStatus,
    known_scores,
)
from fairtrial.core.record import Record
from fairtrial.core.tasks import Task
from fairtrial.core.text import error_text, error_without_message, stored_text
from fairtrial.core.trace import Basis, CallRecord, StepRecord, UnmeteredCall
from fairtrial.execution.outages import recorded_types
from fairtrial.execution.unmetered import charged_metrics, unaccounted_call
from fairtrial.metering.context import Frame, Scope
from fairtrial.metering.meter import Meter


class AgentPart(Record):
    """What the agent's last try used and reported, and what its earlier tries add to that."""

    began: float
    seconds: float
    metered: dict[str, Decimal]  # the meter's totals
    metrics: dict[str, float]  # those that are known, with reported totals in their place
    cost: Decimal  # with the reservations of calls whose cost is unknown
    cost_bases: tuple[Basis, ...]
    scores: dict[str, float] = {}  # noqa: RUF012
    trace: tuple[CallRecord, ...]
    steps: tuple[StepRecord, ...]
    lost: LostTries
    unmetered: UnmeteredCall | None = None  # a call whose cost it has not reported
    self_reported: tuple[str, ...] = ()  # the metrics that it charged or returned
    reads: dict[str, str] = {}  # noqa: RUF012

    @classmethod
    def of(cls, last_try: Frame, lost: LostTries, began: float) -> Self:
        meter = last_try.attempt.meter
        unmetered = unaccounted_call(last_try)
        charged = charged_metrics(last_try)
        unknown = set(meter.unknown)
        if unmetered is not None:
            unknown |= {COST, "tokens"} - charged
        # If one call's usage is unknown, the sum of the others is not the run's.
        known = {name: total for name, total in meter.used.items() if name not in unknown}
        return cls(
            began=began,
            seconds=last_try.attempt.seconds,
            metered=dict(meter.used),
            metrics={name: float(total) for name, total in known.items()},
            cost=meter.used.get(COST, Decimal(0)),
            cost_bases=tuple(sorted(meter.bases)),
            scores={},
            trace=tuple(meter.trace),
            steps=tuple(last_try.steps),
            lost=lost,
            unmetered=unmetered,
            self_reported=tuple(sorted(charged)),
            reads=last_try.reads,
        )


class Answer(Record):
    """An agent's finished work that still lacks its score. `output` is as a step's is stored."""

    kind: Literal["answer"] = "answer"
    key: str
    output: str
    agent: AgentPart

    @staticmethod
    def key_for(run_key: str) -> str:
        return f"{run_key}/answer"


class PairToJudge(NamedTuple):
    """Two whole outputs, in the order in which `judge` is to see them."""

    judge: Callable[..., Any]
    first: str
    second: str


class Job(NamedTuple):
    """A run that is wanted. `key` is the address of all that determines it.

    `lost`, `answer` and `failures_to_retry` are what is left of an earlier effort at it, which an
    outage ended. With `to_judge`, it is a run of the judge and not of the agent.
    """

    key: str
    config_id: str
    config: BaseModel
    task: Task
    repetition: int
    limits: Limits | None = None
    scope: Scope | None = None
    lost: LostTries | None = None
    answer: Answer | None = None
    failures_to_retry: frozenset[str] = frozenset()  # keys of steps
    to_judge: PairToJudge | None = None
    keep_text: int | None = DEFAULT_KEEP_TEXT  # None replays a run that has no `keep_text`
    is_shown_to_experts: bool = False  # then a small `keep_text` does not apply to it

    @property
    def pair(self) -> tuple[str, int] | None:
        """What it shares with the other arms' runs that it is compared with. None in a search."""
        return None if self.scope is None else (self.task.id, self.repetition)

    def kept(self, value: object) -> KeptText:
        """What its run keeps of an output or of feedback."""
        if self.keep_text is None:
            return KeptText(stored_text(value))
        return kept_text(value, self.keep_text)

    def kept_error(self, error: BaseException | None) -> str | None:
        if error is None:
            return None
        if self.keep_text == 0 and not isinstance(error, LimitReached | NoScore | Overtime):
            return error_without_message(error)
        return error_text(error)


class RunBuilder:
    """One job's run in the making. Set `scorer` to the root frame of the scorer's last try."""

    def __init__(self, job: Job, agent: AgentPart) -> None:
        self.job = job
        self.agent = agent
        self.scorer: Frame | None = None
        self.warnings: list[str] = []

    def add_reported(self, outcome: Outcome) -> Decimal:
        """Take an outcome's scores; and its metrics, which are totals, in place of the meter's.

        Returns the dollars that it reports beyond those that were counted already.
        """
        agent = self.agent
        reported = outcome.reported()
        uncharged = exact(reported.get(COST, 0.0)) - agent.cost
        further_spend = max(uncharged, Decimal(0))
        cost_bases = agent.cost_bases
        if COST in reported and (uncharged != 0 or COST not in agent.metrics):
            cost_bases = ("user_reported",)
        changes = {
            "cost": agent.cost + further_spend,
            "cost_bases": cost_bases,
            "metrics": agent.metrics | reported,
            "unmetered": None if COST in reported else agent.unmetered,
            "self_reported": tuple(sorted({*agent.self_reported, *reported})),
            # The scorer comes last, and so has the last word.
            "scores": known_scores({**agent.scores, **outcome.scores}),
        }
        self.agent = agent.model_copy(update=changes)
        return further_spend

    def build(
        self,
        status: RunStatus,
        *,
        error: BaseException | None = None,
        quality: float | None = None,
        output: object = None,
        feedback: object = None,
        to_resume: LostTries | None = None,
    ) -> Run:
        """The run. If every try of the agent met an outage, `to_resume` is their sum."""
        job = self.job
        agent = self.agent
        of_last_try = dict(agent.metrics)
        of_last_try.setdefault(LATENCY, round(1000 * agent.seconds, 3))
        metrics = _with_lost_tries(of_last_try, agent.lost)
        if status == "missing":
            metrics = {}
        elif status == "crashed" and isinstance(error, Overtime):
            # What it had used so far would make it look cheap.
            metrics = {name: value for name, value in metrics.items() if name.endswith("_calls")}

        charged = agent.cost + exact(agent.lost.usage.get(COST, 0.0))
        scorer_steps = []
        unmetered = ["agent"] if agent.unmetered else []
        if self.scorer is not None:
            charged += self.scorer.attempt.meter.used.get(COST, 0)
            scorer_steps = self.scorer.steps
            if unaccounted_call(self.scorer):
                unmetered.append("scorer")
        trace = self._trace()
        kept_output = job.kept(output)
        kept_feedback = job.kept(feedback)
        return Run(
            key=job.key,
            config=job.config_id,
            task=job.task.id,
            repetition=job.repetition,
            began=agent.began,
            ended=time.time(),
            status=status,
            quality=quality,
            scores=agent.scores if status == "completed" else {},
            output=kept_output.text,
            feedback=kept_feedback.text,
            keep_text=job.keep_text,
            output_cut=kept_output.cut,
            feedback_cut=kept_feedback.cut,
            error=job.kept_error(error),
            error_types=() if error is None else recorded_types(error),
            metrics=metrics,
            charged_usd=float(charged),
            cost_basis=agent.cost_bases,
            limits=job.limits.to_json() if job.limits else None,
            trace=trace,
            steps=agent.steps,
            scorer_steps=tuple(scorer_steps),
            retries=agent.lost.count,
            to_resume=to_resume,
            unmetered=tuple(unmetered),
            warnings=tuple(self.warnings),
            reads=self.scorer.reads | agent.reads if self.scorer else agent.reads,
        )

    def _trace(self) -> tuple[CallRecord, ...]:
        """The last try's calls. Under limits, further records make them add up to the metrics."""
        agent = self.agent
        if not self.job.limits:
            return agent.trace
        meter = Meter.restored(self.job.limits, agent.metered, agent.trace)
        meter.trace_reported(_traced(agent.metrics))
        # Each lost try was held to the limits by a meter of its own.
        meter.trace_usage(_traced(agent.lost.usage))
        return tuple(meter.trace)


def _traced(usage: dict[str, float]) -> dict[str, float]:
    return {name: usage[name] for name in TRACED if name in usage}


def _with_lost_tries(of_last_try: dict[str, float], lost: LostTries) -> dict[str, float]:
    """The run's totals. A metric that is unknown in any try is unknown, but a count starts at 0."""
    metrics = dict(of_last_try)
    for name, amount in lost.usage.items():
        if name in metrics or name.endswith("_calls"):
            metrics[name] = float(exact(metrics.get(name, 0.0)) + exact(amount))
    return {name: total for name, total in metrics.items() if name not in lost.unknown}
