"""One call's hold on the run's limits and on the study's budget."""

from collections.abc import Iterable
from typing import NoReturn

from fairtrial.core.budget import exact
from fairtrial.core.errors import LimitReached
from fairtrial.core.outcome import COST
from fairtrial.core.trace import Basis, Boundary, Usage
from fairtrial.metering.context import Frame
from fairtrial.metering.spend import BudgetGone, NoRoom


class CallReservation:
    """Reserves a call's maximum usage against the run's limits and the study's budget.

    Make one before the call, and `settle` it exactly once afterwards. If the call must not be
    made, the constructor raises and nothing stays reserved.
    """

    def __init__(self, frame: Frame, boundary: Boundary, wanted: Usage) -> None:
        self._frame = frame
        attempt = frame.attempt
        attempt.end_if_abandoned()
        if attempt.fault is not None:  # the agent caught it, and must not go on spending
            raise attempt.fault
        if boundary == "model":
            check_may_pay(frame)
            if attempt.has_passed_budget and not wanted.get(COST):  # nothing else would deny it
                end_for_budget(frame)
        self._before = attempt.meter.reserve(boundary, wanted)
        if self._before.decision == "denied":
            frame.mark_limit_reached()
            raise LimitReached(self._before.limit or "")
        if wanted.get(COST) and not attempt.reserve_budget():
            self.settle(dict.fromkeys(wanted, 0.0), dispatched=False)
            attempt.fail(NoRoom(exact(wanted[COST])))

    def settle(
        self,
        usage: Usage,
        *,
        basis: Basis | None = None,
        usage_id: str | None = None,
        unknown: Iterable[str] = (),
        dispatched: bool = True,
        answered: bool = True,
    ) -> None:
        """Say what the call used. A metric that is `unknown` keeps its reservation.

        A call that was not `answered` leaves the cost of its own run unknown. It has no basis,
        since an unknown basis would put in doubt how the study measures every other cost.
        """
        unknown = tuple(unknown)
        reserved = self._before.usage
        usage = usage | {metric: reserved[metric] for metric in unknown if metric in reserved}
        if COST in unknown:
            basis = "unknown" if answered else None
        attempt = self._frame.attempt
        call = attempt.meter.settle(
            self._before,
            usage,
            basis=basis,
            usage_id=usage_id,
            unknown=unknown,
            dispatched=dispatched,
        )
        self._frame.calls.append(call)
        if usage.get(COST) and not attempt.reserve_budget(force=True):
            attempt.has_passed_budget = True


def end_for_budget(frame: Frame) -> NoReturn:
    """End a run that has used up the budget. It has no result, and may start over."""
    attempt = frame.attempt
    if attempt.fault is None:
        attempt.fault = NoRoom(attempt.meter.spend)
    raise BudgetGone


def check_may_pay(frame: Frame) -> None:
    """Fail a run that pays for something outside every step, where the study forbids that."""
    if frame.parent is None and frame.attempt.step_cache is not None:
        frame.attempt.step_cache.check_unstored_work(frame.attempt)
