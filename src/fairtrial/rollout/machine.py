"""A canary's state. Pure: events and the time go in, and the move that is due comes out."""

from decimal import Decimal
from typing import Literal

from fairtrial.core.budget import exact
from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Bets, Side
from fairtrial.rollout.events import Move

Stage = Literal["running", "passed", "inconclusive", "rolled_back", "adopted", "undone"]

MOVES: dict[Stage, dict[Move, Stage]] = {
    "running": {"clear": "passed", "lapse": "inconclusive", "roll_back": "rolled_back"},
    "passed": {"adopt": "adopted", "roll_back": "rolled_back"},
    "adopted": {"undo": "undone"},
    "inconclusive": {},
    "rolled_back": {},
    "undone": {},
}
SKEW = 60  # seconds between hosts' clocks


class Canary:
    """Events that its stage does not allow change nothing. Outcomes count at any stage."""

    def __init__(self, started: events.Started) -> None:
        self.id, self.approval = started.canary, started.approval
        self.trusted = {*started.trusted, started.approval.key}
        decision = started.approval.decision
        self.release, self.bounds = decision.release, decision.release.bounds
        self.started_at = self.latest = started.at
        self.deadline = started.at + self.bounds.max_seconds
        self.expiry = min(decision.valid_until, self.release.expires_at)
        self.stage: Stage = "running"
        self.last: events.Moved | None = None
        self.runtimes: dict[str, dict[str, str]] = {}
        self.users: dict[str, tuple[Side, int]] = {}
        self.scores: dict[str, float] = {}
        self.admitted: dict[Side, int] = {"candidate": 0, "control": 0}
        self.spend, self.runs, self.unmeasured = Decimal(0), 0, 0
        self.bets = Bets(self.release)
        self._breach: Reason | None = None

    @property
    def missing(self) -> int:
        return len(self.users) - len(self.scores)

    def is_live(self, now: float) -> bool:
        return self.stage == "running" and self.latest - SKEW <= now < min(
            self.deadline, self.expiry
        )

    def has_room(self, side: Side) -> bool:
        each = 1 if side == "candidate" else self.bounds.controls
        return self.stage == "running" and self.admitted[side] < each * self.bounds.max_admissions

    def apply(self, event: events.OfCanary) -> None:
        self.latest = max(self.latest, event.at)
        match event:
            case events.Admitted(user=user, side=side):
                if self.has_room(side) and user not in self.users:
                    self.users[user] = side, self.admitted[side]
                    self.admitted[side] += 1
            case events.Reported(user=user, quality=quality):
                if user in self.users and user not in self.scores:
                    self.scores[user] = quality
                    self.bets.score(*self.users[user], quality)
                    if self.users[user][0] == "candidate" and (fault := self.fault(quality)):
                        self._breach = self._breach or _strictly(fault)
            case events.Ran():
                self.runs, self.unmeasured = (
                    self.runs + 1,
                    self.unmeasured + (event.cost_usd is None),
                )
                self.spend += exact(
                    self.release.cost_usd if event.cost_usd is None else event.cost_usd
                )
                self._breach = self._breach or self.breach(event)
            case events.Joined():
                self.runtimes.setdefault(event.scope, event.runtime)
            case events.Moved() if event.move in MOVES[self.stage]:
                self.stage, self.last = MOVES[self.stage][event.move], event

    def fault(self, quality: float) -> str | None:
        least = self.release.min_quality
        return f"had quality {quality:g}" if least is not None and quality < least else None

    def breach(self, run: events.Ran) -> Reason | None:
        """The limit that this run, or the spend so far, has breached."""
        bounds = self.bounds
        for name, value, most in (
            ("The spend in dollars", float(self.spend), bounds.max_spend_usd),
            ("A run's cost in dollars", run.cost_usd or 0, bounds.max_cost_usd),
            ("A run's latency in ms", run.latency_ms or 0, bounds.max_latency_ms),
        ):
            if value > most:
                return Reason.of("limit_breached", f"{name} was {value:.4g}, above {most:.4g}.")
        unmeasured = "was not measured" if None in (run.cost_usd, run.latency_ms) else None
        fault = run.fault or unmeasured
        return _strictly(fault) if fault and self.release.strict else None

    def due(self, now: float) -> tuple[Move, Reason] | None:
        """The move that the record and the time call for. A rollback comes before a pass."""
        # Runs that were under way at a pass, and late outcomes, can still undo it.
        if "roll_back" not in MOVES[self.stage]:
            return None
        if self._breach:
            return "roll_back", self._breach
        within, harm = self.bets.won()
        margin = f"the margin of {self.bounds.margin:g}"
        if harm:
            return "roll_back", Reason.of("harm_proven", f"The loss is proven beyond {margin}.")
        if self.stage == "passed":
            return None
        if now < self.latest - SKEW:
            back = f"A clock is {self.latest - now:,.0f} s behind the record."
            return "roll_back", Reason.of("clock_went_backwards", back)
        if self.expiry <= min(now, self.deadline):
            what = "evidence" if self.expiry == self.release.expires_at else "approval"
            return "roll_back", Reason.of(f"{what}_expired", f"The {what} has expired.")
        unproven = Reason.of("not_proven", f"Quality was not proven to be within {margin}.")
        if now >= self.deadline:
            if self.missing > self.bounds.max_missing * len(self.users):
                lost = f"{self.missing:,} of {len(self.users):,} outcomes never came."
                return "roll_back", Reason.of("too_many_missing", lost)
            return "lapse", unproven
        if within and not (self.release.strict and self.missing):
            return "clear", Reason.of("quality_proven", f"Quality is proven to be within {margin}.")
        if not (self.missing or self.has_room("candidate") or self.has_room("control")):
            return "lapse", unproven
        return None


def _strictly(fault: str) -> Reason:
    return Reason.of("run_failed", f"A run {fault}, and under strict one is enough.")
