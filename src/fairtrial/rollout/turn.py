"""One request's run under a rollout."""

import asyncio
import sys
import time
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel

from fairtrial.core.checks import number
from fairtrial.core.outcome import COST, checked_quality
from fairtrial.metering.context import FRAME, Attempt, Frame
from fairtrial.metering.meter import Meter
from fairtrial.rollout import commands
from fairtrial.rollout.bets import Side
from fairtrial.rollout.commands import side_of, user_of
from fairtrial.rollout.events import Ran
from fairtrial.rollout.link import Link
from fairtrial.rollout.machine import Canary
from fairtrial.rollout.viewing import Served, View

ConfigT = TypeVar("ConfigT", bound=BaseModel)
Arm = Literal["candidate", "control", "baseline", "fallback"]
_UNSCORED = "unscored"


class Turn(Generic[ConfigT]):
    """One run: its `config`, its `arm`, and the `id` by which to report it later.

    A user's first turn in a canary gives that user's score. An exception or a timeout gives it 0.
    """

    _flagged = False

    def __init__(self, link: Link[View], fallback: Served, unit: str) -> None:
        self._link, self._served, self._unit = link, fallback, unit
        self._decided = self._counted = False
        self._config: ConfigT | None = None
        self._canary: Canary | None = None
        self._arm: Arm = "fallback"
        self._id = _UNSCORED
        self._cost: float | None = None
        self._attempt: Attempt | None = None
        self._seconds: float | None = None  # once the block has ended

    @property
    def config(self) -> ConfigT:
        self._decide()
        if self._config is None:
            self._config = self._served.copy()
            if self._attempt is None and not self._flagged:
                self._count(None, ended=True)  # outside a block, it is a run of unknown cost
        return self._config

    @property
    def arm(self) -> Arm:
        self._decide()
        return self._arm

    @property
    def id(self) -> str:
        self._decide()
        return self._id

    def report(self, *, quality: float, cost_usd: float | None = None) -> bool:
        """As `Rollout.report`. `cost_usd` is the run's total, if its calls are not metered."""
        score, id = checked_quality(quality), self.id
        if cost_usd is not None:
            self._cost, self._counted = number(COST, cost_usd), False
        # A run that has breached a limit must not be the one that earns a pass.
        self._count(None, ended=self._attempt is None or self._seconds is not None)
        return reported(self._link, id, score)

    def __enter__(self) -> Self:
        self._decide()
        self._attempt, self._counted = Attempt(Meter(self._served.limits)), False
        self._token, self._began = FRAME.set(Frame(self._attempt)), time.perf_counter()
        tracing = sys.modules.get("opentelemetry.trace")  # a service that traces has loaded it
        if tracing and (span := tracing.get_current_span()).is_recording():
            span.set_attributes(
                {
                    "feature_flag.key": self._link.study,
                    "feature_flag.provider.name": "fairtrial",
                    "feature_flag.result.variant": self._arm,
                    "fairtrial.turn": self._id,
                }
            )
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(ValueError):  # a framework may leave it in another context than it entered
            FRAME.reset(self._token)
        self._seconds = time.perf_counter() - self._began
        failed = kind is not None and issubclass(kind, Exception | asyncio.CancelledError)
        self._count(f"raised {kind.__name__}" if kind and failed else None, ended=True)
        if failed and self._id != _UNSCORED:
            canary, user = self._id.split(".")
            self._link.send(partial(commands.report, canary, user, 0.0))

    async def __aenter__(self) -> Self:
        steps, answer = self._steps(), None
        while not self._decided and (future := _step(steps, answer)):
            try:
                await asyncio.wait([asyncio.wrap_future(future)], timeout=self._link.timeout)
            except asyncio.CancelledError:
                self._link.withdraw(future)
                raise
            answer = self._link.wait(future, 0)
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def _decide(self) -> None:
        if not self._decided:
            steps, answer = self._steps(), None
            while future := _step(steps, answer):
                answer = self._link.wait(future, self._link.timeout)

    def _steps(self) -> Generator[Future[Any], Any, None]:
        """Decides what is served, and yields whatever must be waited for."""
        link = self._link
        if not link.down and time.monotonic() > link.fresh_until:
            yield link.send(None)
        if not link.down and (view := link.view) is not None:
            canary = view.canary
            if canary and canary.is_live(link.clock()) and (side := side_of(canary, self._unit)):
                yield from self._join(view, canary, side)
            else:
                self._arm, self._served = "baseline", view.usual
        self._decided = True

    def _join(self, view: View, canary: Canary, side: Side) -> Generator[Future[Any], Any, None]:
        user = user_of(canary, self._unit)
        known, first = user in canary.users, False
        if not known and canary.has_room(side):
            future = self._link.send(partial(commands.admit, canary.id, user, side))
            if (answer := (yield future)) is None:
                self._link.withdraw(future)
                return
            known, first = answer
        self._arm, self._served = side if known else "baseline", view.usual
        if self._arm == "candidate" and view.candidate:
            self._canary, self._served = canary, view.candidate
        if first or self._canary:
            self._id = f"{canary.id}.{user if first else commands.LATER}"

    def _count(self, fault: str | None, *, ended: bool) -> None:
        """Record a run of the candidate once: when it has ended, or has breached a limit."""
        if self._canary is None or self._counted:
            return
        cost, latency = self._cost, None
        if self._attempt is not None:
            meter, latency = (
                self._attempt.meter,
                1000 * (self._seconds or time.perf_counter() - self._began),
            )
            if COST in meter.used and COST not in meter.unknown:
                cost = max(float(meter.spend), cost or 0)
            if any(each.decision == "denied" for each in meter.trace):
                fault = fault or "reached a limit"
        at = self._link.clock()
        run = Ran(canary=self._canary.id, at=at, cost_usd=cost, latency_ms=latency, fault=fault)
        if (breach := self._canary.breach(run)) or ended:
            user = user_of(self._canary, self._unit)
            self._counted, future = True, self._link.send(partial(commands.ran, user, run))
            if breach:  # so that this process serves no further run
                self._link.wait(future)


class Flagged(Turn[ConfigT]):
    """A turn that is read as flags, where no limit is enforced. `first` names the scored turn."""

    _flagged = True

    def __init__(self, link: Link[View], fallback: Served, unit: str, *, first: bool) -> None:
        super().__init__(link, fallback, unit)
        self._first = first

    def _steps(self) -> Generator[Future[Any], Any, None]:
        fallback = self._served
        yield from super()._steps()
        if self._served.limits not in (None, fallback.limits):
            self._arm, self._served = "fallback", fallback

    def _join(self, view: View, canary: Canary, side: Side) -> Generator[Future[Any], Any, None]:
        user = user_of(canary, self._unit)
        if canary.release.candidate.limits or canary.release.strict:
            self._arm, self._served = "baseline", view.usual
        elif not self._first:
            yield from super()._join(view, canary, side)
        else:  # another process may have admitted the user; a score itself admits nobody
            self._id = f"{canary.id}.{user}"
            self._canary = canary if side == "candidate" else None


def reported(link: Link[View], id: str, quality: float) -> bool:
    canary, _, user = id.partition(".")
    if id == _UNSCORED:
        return True
    return bool(link.wait(link.send(partial(commands.report, canary, user, quality))))


def _step(steps: Generator[Future[Any], Any, None], answer: Any) -> Future[Any] | None:
    try:
        return steps.send(answer)
    except StopIteration:
        return None
