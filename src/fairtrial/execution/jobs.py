"""What a runner is given, and what it hands back.

The agent's part of a run is plain data. If the scorer is down, that part is stored with the
agent's output as an `Answer`, and a later command scores it without calling the agent again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from fairtrial.core.errors import LimitReached, NoScore, Overtime
from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT, KeptText, kept_text
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import (
    COST,
    LostTries,
    Run,
)
from fairtrial.core.record import Record
from fairtrial.core.tasks import Task
from fairtrial.core.text import error_text, error_without_message, stored_text
from fairtrial.core.trace import Basis, CallRecord, StepRecord, UnmeteredCall
from fairtrial.execution.unmetered import charged_metrics, unaccounted_call
from fairtrial.metering.context import Frame, Scope
from fairtrial.metering.meter import Totals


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
    scores: tuple[str, ...]  # the further scores that it must give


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


@dataclass
class JobResult:
    """What came of a job. With no run, it was cut short: by `fault`, or by a request to stop."""

    job: Job
    spend: Decimal = Decimal(0)  # really paid, over all attempts
    reused: Totals = field(default_factory=dict)  # what stored steps added to its metrics
    run: Run | None = None
    fault: BaseException | None = None
    answer: Answer | None = None  # the agent's work, if it was kept for want of a score
