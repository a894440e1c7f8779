"""One request's run under a rollout: which config it gets, and what is recorded of it.

A turn chooses its config when it is first used. That may need the store, and both plain and async
code must be able to wait for it. So the choice is written once, as a generator that yields each
future to wait for and is sent its result, or None if the store did not answer. `_decide` drives
the generator by blocking, and `__aenter__` by awaiting.

A turn starts out with the fallback, so giving up at any point serves the fallback.

Its id is all that `Rollout.report` needs, in any process:

    CANARY.USER        the user's first turn
    CANARY.USER.TURN   a later one
    CANARY.later       under `canary/1`, a later turn on the candidate, for a minimum quality
    unscored           any other turn
"""

import asyncio
import sys
import time
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel

from fairtrial.core.checks import number
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST, Outcome
from fairtrial.execution.unmetered import unaccounted_call
from fairtrial.metering.context import FRAME, Attempt, Frame
from fairtrial.metering.meter import Meter
from fairtrial.rollout import commands
from fairtrial.rollout.assignment import side_of, user_digest
from fairtrial.rollout.bets import Side
from fairtrial.rollout.events import IncidentKind, Ran
from fairtrial.rollout.link import StoreLink
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.routing import Routing, ServedConfig
from fairtrial.rollout.rules.users import is_scored, new_turn
from fairtrial.rollout.rules.windowed import WindowedTrial

ServedConfigT = TypeVar("ServedConfigT", bound=BaseModel)
TurnArm = Literal["candidate", "control", "share", "baseline", "fallback"]
StoreWaits = Generator[Future[Any], Any, None]

_UNSCORED = "unscored"


class Turn(Generic[ServedConfigT]):
    """One run: its `config`, its `arm`, and the `id` by which to report it later.

    `scored` says whether a canary is owed its scores. An exception or a timeout gives 0.
    """

    # Whether reading `config` outside a `with` block is recorded as a run of unknown cost.
    _reading_is_a_run = True

    def __init__(self, link: StoreLink, fallback: ServedConfig, unit: str) -> None:
        self._link = link
        self._unit = unit

        self._decided = False
        self._arm: TurnArm = "fallback"
        self._served = fallback
        self._id = _UNSCORED
        self._config: ServedConfigT | None = None
        self._scored = False
        # These are set only if the user is in a canary.
        self._canary: CanaryState | None = None
        self._side: Side | None = None
        self._user = ""  # the digest
        self._turn_to_begin: str | None = None  # a later turn that owes a score once it runs

        self._run_recorded = False
        self._reported_cost: float | None = None
        self._attempt: Attempt | None = None  # set when the block is entered
        self._block_seconds: float | None = None  # set when the block has ended

    @property
    def config(self) -> ServedConfigT:
        """The config to run. It is this turn's own copy."""
        self._decide()
        if self._config is None:
            self._config = self._served.copy()
            if self._attempt is None and self._reading_is_a_run:
                self._begin()
                self._record_run(ended=True)
        return self._config

    @property
    def arm(self) -> TurnArm:
        """Which config is served, and why."""
        self._decide()
        return self._arm

    @property
    def id(self) -> str:
        """The id to give to `Rollout.report`."""
        self._decide()
        return self._id

    @property
    def scored(self) -> bool:
        """Whether a canary needs this turn's scores. If not, the cost of scoring can be saved."""
        self._decide()
        return self._scored

    def report(
        self,
        *,
        quality: float | Outcome | None,
        scores: Mapping[str, float] | None = None,
        cost_usd: float | None = None,
    ) -> bool:
        """Reports this turn's outcome, as `Rollout.report` does.

        `cost_usd`, or else the outcome's, is the run's total cost, for a run whose calls are not
        metered.
        """
        outcome = reported_outcome(quality, scores)
        self._decide()
        if cost_usd is None:
            cost_usd = outcome.reported().get(COST)
        if cost_usd is not None:
            self._reported_cost = number(COST, cost_usd)
            self._run_recorded = False
        # The run goes first: one that has breached a limit must not be the one that earns a pass.
        inside_block = self._attempt is not None and self._block_seconds is None
        self._record_run(ended=not inside_block)
        return report_turn(self._link, self._id, outcome)

    def __enter__(self) -> Self:
        self._decide()
        self._begin()
        self._attempt = Attempt(Meter(self._served.limits), interceptor=self._served.interceptor)
        self._frame = Frame(self._attempt)
        self._run_recorded = False
        self._context_token = FRAME.set(self._frame)
        self._entered_at = time.perf_counter()
        self._annotate_span()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(ValueError):  # a framework may leave it in another context than it entered
            FRAME.reset(self._context_token)
        self._block_seconds = time.perf_counter() - self._entered_at
        if self._served.interceptor is not None:
            self._frame.attempt.ended = True  # a thread that it started may live on, for others
        # A cancellation is how an async timeout arrives. A shutdown is not the config's fault.
        if kind is None or not issubclass(kind, Exception | asyncio.CancelledError):
            self._record_run(ended=True)
            return
        self._record_run(ended=True, fault=f"raised {kind.__name__}")
        if self._id != _UNSCORED:
            self._link.post(partial(commands.report_failure, self._id))

    async def __aenter__(self) -> Self:
        waits = self._choose_config()
        result = None
        while not self._decided:
            future = _resume(waits, result)
            if future is None:
                break
            try:
                await asyncio.wait([asyncio.wrap_future(future)], timeout=self._link.timeout)
            except asyncio.CancelledError:
                self._link.withdraw(future)
                raise
            result = self._link.wait(future, timeout=0)
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def _decide(self) -> None:
        if self._decided:
            return
        waits = self._choose_config()
        future = next(waits, None)
        while future is not None:
            result = self._link.wait(future, self._link.timeout)
            future = _resume(waits, result)

    def _choose_config(self) -> StoreWaits:
        """Sets the arm, the config and the id, and yields whatever must be waited for."""
        link = self._link
        if not link.down and time.monotonic() > link.fresh_until:
            yield link.send(None)
        # `down` is read first: the link clears it only after it has published a fresh routing.
        if not link.down and link.routing is not None:
            routing = link.routing
            canary = routing.canary
            side = None
            if canary is not None and self._unit and canary.is_live(link.clock()):
                side = side_of(canary, self._unit)
            if canary is not None and side is not None:
                yield from self._join_canary(routing, canary, side)
            else:
                self._serve(*routing.adopted_for(self._unit))
        self._decided = True

    def _join_canary(self, routing: Routing, canary: CanaryState, side: Side) -> StoreWaits:
        """Serves the user's side if the user is admitted or can be, or else the baseline."""
        user = user_digest(canary, self._unit)
        admitted = user in canary.users
        first_turn = False
        if not admitted and canary.has_room(side):
            future = self._link.send(partial(commands.admit, canary.id, user, side))
            admission: commands.AdmissionResult | None = yield future
            if admission is None:
                # This turn gets the fallback, so an admission would wait for its score in vain.
                self._link.withdraw(future)
                return
            admitted = admission.admitted
            first_turn = admission.first_turn

        if not admitted:
            self._serve("baseline", routing.baseline)
            return
        self._serve(side, _config_of(side, routing, canary))
        self._canary, self._side, self._user = canary, side, user

        trial = canary.trial
        if first_turn:
            self._id = f"{canary.id}.{user}"
            self._scored = is_scored(user, canary.bounds.scored)
        elif isinstance(trial, WindowedTrial):
            self._scored = trial.is_in_window(user, self._link.clock())
            turn = new_turn(in_window=self._scored)
            self._id = f"{canary.id}.{user}.{turn}"
            if self._scored:
                self._turn_to_begin = turn
        elif side == "candidate":
            self._id = f"{canary.id}.{commands.LATER_TURN}"

    def _begin(self) -> None:
        """Records that this turn owes a score, so that one which never comes is not overlooked."""
        turn, self._turn_to_begin = self._turn_to_begin, None
        if turn is not None and self._canary is not None:
            self._link.post(partial(commands.begin, self._canary.id, self._user, turn))

    def _serve(self, arm: TurnArm, config: ServedConfig) -> None:
        self._arm = arm
        self._served = config

    def _record_run(self, *, ended: bool, fault: str | None = None) -> None:
        """Records a run's incidents. Records a run of the candidate once it ends or breaches."""
        canary = self._canary
        if canary is None or self._run_recorded:
            return
        cost, latency_ms, fault = self._measure(fault)
        if fault:
            self._count_incident(canary, "failure")
        if canary.is_overrun(cost, latency_ms):
            self._count_incident(canary, "overrun")
        if self._side != "candidate":
            return

        now = self._link.clock()
        run = Ran(canary=canary.id, at=now, cost_usd=cost, latency_ms=latency_ms, fault=fault)
        breach = canary.breach(run)
        if not (ended or breach):
            return
        self._run_recorded = True
        command = partial(commands.record_run, self._user, run)
        if breach:
            # The wait is for the rollback, so that this process serves no further run.
            self._link.wait(self._link.send(command))
        else:
            self._link.post(command)

    def _count_incident(self, canary: CanaryState, what: IncidentKind) -> None:
        if isinstance(canary.trial, WindowedTrial):
            self._link.post(partial(commands.count_incident, canary.id, self._user, what))

    def _measure(self, fault: str | None) -> tuple[float | None, float | None, str | None]:
        """The run's cost, latency and fault so far. Outside a `with` block nothing is metered."""
        cost = self._reported_cost
        latency_ms = None
        if self._attempt is not None:
            seconds = self._block_seconds or time.perf_counter() - self._entered_at
            latency_ms = 1000 * seconds
            meter = self._attempt.meter
            is_known = COST not in meter.unknown and unaccounted_call(self._frame) is None
            if COST in meter.used and is_known:
                cost = max(float(meter.spend), cost or 0)
            if not fault and any(call.decision == "denied" for call in meter.trace):
                fault = "reached a limit"
        return cost, latency_ms, fault

    def _annotate_span(self) -> None:
        # OpenTelemetry is not a dependency. A service that traces has imported it already.
        tracing = sys.modules.get("opentelemetry.trace")
        if tracing is None:
            return
        span = tracing.get_current_span()
        if span.is_recording():
            span.set_attributes(
                {
                    "feature_flag.key": self._link.study,
                    "feature_flag.provider.name": "fairtrial",
                    "feature_flag.result.variant": self._arm,
                    "fairtrial.turn": self._id,
                }
            )


class FlagTurn(Turn[ServedConfigT]):
    """A turn for a feature-flag client, which has no block in which to enforce limits.

    One run reads many flags, so a read is not a run. The client reports by user, with no turn's
    id: `for_report` makes a turn that stands for one of that user's.
    """

    _reading_is_a_run = False

    def __init__(
        self, link: StoreLink, fallback: ServedConfig, unit: str, *, for_report: bool
    ) -> None:
        super().__init__(link, fallback, unit)
        self._for_report = for_report

    def _choose_config(self) -> StoreWaits:
        fallback = self._served
        yield from super()._choose_config()
        # A config that was proven under limits of its own must not be served without them.
        if self._served.limits not in (None, fallback.limits):
            self._serve("fallback", fallback)

    def _join_canary(self, routing: Routing, canary: CanaryState, side: Side) -> StoreWaits:
        if canary.release.candidate.limits or canary.release.strict:
            self._serve("baseline", routing.baseline)
        elif self._for_report:
            # A score admits nobody. Another process may have admitted the user, so the store,
            # and not this process's view of it, decides whether the score counts.
            self._canary, self._side, self._user = canary, side, user_digest(canary, self._unit)
            self._id = f"{canary.id}.{self._user}.{commands.ANY_TURN}"
        else:
            yield from super()._join_canary(routing, canary, side)


def _config_of(side: Side, routing: Routing, canary: CanaryState) -> ServedConfig:
    candidate = routing.candidate
    if candidate is None:
        return routing.baseline
    if side == "candidate":
        return candidate
    # Costs are compared between the sides, so controls are metered as the candidate is.
    if candidate.interceptor and not routing.baseline.interceptor and canary.bounds.soft_limits:
        return routing.baseline._replace(interceptor=candidate.interceptor)
    return routing.baseline


def reported_outcome(
    quality: float | Outcome | None, scores: Mapping[str, float] | None
) -> Outcome:
    """Checks the arguments of a report, which gives either an outcome or its parts."""
    if not isinstance(quality, Outcome):
        outcome = Outcome(quality=quality, scores={} if scores is None else scores)
    elif scores is None:
        outcome = quality
    else:
        raise InputError("The report has an Outcome and also scores=. Put them in the Outcome.")
    if outcome.quality is None and not outcome.scores:
        raise InputError("The report has no score. Give a quality from 0 to 1, or further scores.")
    return outcome


def report_turn(link: StoreLink, turn_id: str, outcome: Outcome) -> bool:
    """Reports a turn's scores. Returns True once they are durable, or if they are not needed."""
    scores = commands.TurnScores.of(outcome)
    if turn_id == _UNSCORED or (scores.quality is None and not scores.further):
        return True
    return bool(link.wait(link.send(partial(commands.report, turn_id, scores))))


def _resume(waits: StoreWaits, result: Any) -> Future[Any] | None:
    """Sends `waits` its last future's result. Returns the next future, or None at the end."""
    try:
        return waits.send(result)
    except StopIteration:
        return None
