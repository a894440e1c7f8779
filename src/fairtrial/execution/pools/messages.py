"""The protocol between a study and one of its worker processes.

A worker runs the same `Runner` as a thread would, but the step cache, the budget and the backoff
exist once, in the study. The worker reaches them through the messages below, so that a step is
paid for once and the budget holds however many processes there are.

    study                                worker
    the packed `WorkerSpec`       ->
                                  <-     WorkerReady, or LoadFailed
    RunJob                        ->
                                  <-     AttemptBegan
                                  <-     ClaimStep, AwaitStep, PutStep, ReleaseStep,
                                         RaiseReservation, AwaitTurn, KeepAnswer, in any number
                                  <-     AttemptEnded, and then perhaps further attempts
                                  <-     JobEnded, after which it waits for the next RunJob

The worker sends each message in an `Envelope`. If that has a request number, the sending thread
blocks until the study returns a `RequestAnswer` with the same number. Several threads of one run
may be waiting at once, so answers can come in any order.

A worker can die at any moment. The invariant is that the study then knows enough to clean up:
whether the user's code had begun, which steps were claimed, and the most that may have been paid.
So the worker waits for the study's answer before it begins an attempt, executes a step or makes a
priced call. Sending any of those three without waiting would break that.

Messages are pickled. Both ends run the same release, which `WorkerSpec` checks, and no message is
ever stored.
"""

from decimal import Decimal
from typing import Literal, NamedTuple

from fairtrial.core.errors import FairtrialError
from fairtrial.core.outcome import Run
from fairtrial.execution.jobs import Answer
from fairtrial.execution.rate_limits import TurnedAway
from fairtrial.metering.context import AttemptRole
from fairtrial.metering.meter import Totals
from fairtrial.steps.entry import StepEntry

# From the study to the worker.


class RunJob(NamedTuple):
    """Execute a job. It is pickled apart, so that one which cannot be loaded is reported."""

    pickled_job: bytes
    budget_cap: Decimal


class StopRetrying(NamedTuple):
    """The study was asked to stop. Finish the attempt under way, but wait out no outage."""


class RequestAnswer(NamedTuple):
    """Answers the request with this number. A `value` that is an exception is raised there."""

    request_number: int
    value: object


# From the worker to the study.


class WorkerReady(NamedTuple):
    """The worker has loaded the study's code, and found its identity to be the study's."""


class LoadFailed(NamedTuple):
    """The worker could not load the study's code, or a job."""

    error: FairtrialError


class AttemptBegan(NamedTuple):
    """A request. Once it is answered, the time limit runs and a death counts against the run."""

    role: AttemptRole


class AttemptEnded(NamedTuple):
    """The time limit stops running."""


class ClaimStep(NamedTuple):
    """A request, which is answered with a `ClaimAnswer`."""

    key: str


ClaimAnswer = StepEntry | Literal["granted", "held_by_another"]


class AwaitStep(NamedTuple):
    """A request, which is answered once whoever holds the claim on the key has released it."""

    key: str


class PutStep(NamedTuple):
    """Add an entry to the step cache."""

    entry: StepEntry
    identity_parts: dict[str, str]


class ReleaseStep(NamedTuple):
    """Give up a claim."""

    key: str


class RaiseReservation(NamedTuple):
    """Hold `total` of the budget for the job. Unless forced, a request for whether it fits."""

    total: Decimal
    force: bool


class AwaitTurn(NamedTuple):
    """A service has turned the run away. The answer comes once it may try again."""

    refusal: TurnedAway


class KeepAnswer(NamedTuple):
    """The agent's work. It is to be stored at once, or else only if this worker is lost."""

    answer: Answer
    store: bool


class JobEnded(NamedTuple):
    """The fields of the job's `JobResult`."""

    spend: Decimal
    reused: Totals
    run: Run | None
    fault: BaseException | None


WorkerMessage = (
    WorkerReady
    | LoadFailed
    | AttemptBegan
    | AttemptEnded
    | ClaimStep
    | AwaitStep
    | PutStep
    | ReleaseStep
    | RaiseReservation
    | AwaitTurn
    | KeepAnswer
    | JobEnded
)


class Envelope(NamedTuple):
    """A worker's message, with a number if the worker waits for an answer."""

    message: WorkerMessage
    request_number: int | None
