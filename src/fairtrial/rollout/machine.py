"""A canary's state machine. It does no I/O: events and the time come in as arguments.

    running --clear--> passed --adopt--> adopted --undo--> undone
       |                 |
       +----roll_back----+--> rolled_back
       +----lapse-----------> inconclusive

Many processes on many hosts share one canary, and no daemon watches it. They agree because the
work is split in two:

- `apply` folds a journal event into the state. It reads no clock, and only a `Moved` event
  changes the stage, so all who have read the same entries have the same stage.
- `due_move` says which move the state and the time call for. Whoever next holds the journal's
  lock records that move, so a deadline takes effect when anyone looks.

`MOVES` is the only source of transitions, and `apply` ignores a move that is not in it. Nothing
leads back to `running`, and only `passed` leads to `adopted`. Outcomes count at every stage,
because runs that were under way at a pass can still breach a limit or prove harm.

The order of the checks in `due_move` is a safety rule: a breach, proven harm and an expiry all
come before a pass. Reordering them, or changing the stage anywhere but in `apply`, could let a
canary pass that should have been rolled back.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Bets, Side
from fairtrial.rollout.events import Move

CanaryStage = Literal["running", "passed", "inconclusive", "rolled_back", "adopted", "undone"]

MOVES: dict[CanaryStage, dict[Move, CanaryStage]] = {
    "running": {"clear": "passed", "lapse": "inconclusive", "roll_back": "rolled_back"},
    "passed": {"adopt": "adopted", "roll_back": "rolled_back"},
    "adopted": {"undo": "undone"},
    "inconclusive": {},
    "rolled_back": {},
    "undone": {},
}

_MAX_CLOCK_SKEW_SECONDS = 60  # between hosts


class DueMove(NamedTuple):
    move: Move
    reason: Reason


class AdmittedUser(NamedTuple):
    side: Side
    position: int  # in the order of admission to that side, from 0


class CanaryState:
    """All that the journal says of one canary."""

    def __init__(self, started: events.Started) -> None:
        decision = started.approval.decision
        self.id = started.canary
        self.approval = started.approval
        self.trusted_keys = {*started.trusted, started.approval.key}
        self.release = decision.release
        self.bounds = decision.release.bounds

        self.started_at = started.at
        self.deadline = started.at + self.bounds.max_seconds
        self.expires_at = min(decision.valid_until, self.release.expires_at)
        self.ends_at = min(self.deadline, self.expires_at)
        self._latest_event_at = started.at

        self.stage: CanaryStage = "running"
        self.last_move: events.Moved | None = None
        self.runtimes: dict[str, dict[str, str]] = {}  # by scope

        self.users: dict[str, AdmittedUser] = {}  # by digest
        self.scores: dict[str, float] = {}  # of quality, by digest
        # By name and digest, whether they are claimed or not.
        self.further_scores: dict[str, dict[str, float]] = {}
        self.admitted: dict[Side, int] = {"candidate": 0, "control": 0}
        self.bets = Bets(self.release)  # on quality
        self.further_bets = {name: Bets(self.release, name) for name in self.release.margins}

        self.runs = 0
        self.unmeasured_runs = 0
        self.spend = Decimal(0)
        self._first_breach: Reason | None = None

    @property
    def missing_scores(self) -> int:
        """The number of users who lack a score, in the claim for which most do."""
        reported = [len(self.further_scores.get(name, ())) for name in self.further_bets]
        return len(self.users) - min([len(self.scores), *reported])

    def is_proven(self) -> bool:
        """Says whether every claim is proven to be within its margin."""
        return all(bets.proven().within_margin for bets in (self.bets, *self.further_bets.values()))

    def unreported(self, user: str, scores: Mapping[str, float]) -> dict[str, float]:
        """Returns those of the further `scores` that the user has no value for yet."""
        return {
            name: value
            for name, value in scores.items()
            if user not in self.further_scores.get(name, ())
        }

    def is_live(self, now: float) -> bool:
        """Says whether the candidate may be served at `now`, even if a due move is unrecorded."""
        earliest = self._latest_event_at - _MAX_CLOCK_SKEW_SECONDS
        return self.stage == "running" and earliest <= now < self.ends_at

    def has_room(self, side: Side) -> bool:
        """Says whether one more user can be admitted to `side`."""
        capacity = self.bounds.max_admissions
        if side == "control":
            capacity *= self.bounds.controls
        return self.stage == "running" and self.admitted[side] < capacity

    def apply(self, event: events.CanaryEvent) -> None:
        """Folds one event into the state. An event that is not allowed is ignored."""
        self._latest_event_at = max(self._latest_event_at, event.at)
        match event:
            case events.Admitted():
                self._admit(event.user, event.side)
            case events.Reported():
                if event.quality is not None:
                    self._score(event.user, event.quality)
                self._score_further(event.user, event.scores)
            case events.Ran():
                self._count_run(event)
            case events.Joined():
                self.runtimes.setdefault(event.scope, event.runtime)
            case events.Moved() if event.move in MOVES[self.stage]:
                self.stage = MOVES[self.stage][event.move]
                self.last_move = event

    def quality_fault(self, quality: float) -> str | None:
        """Describes the fault of a run that scored below the release's minimum."""
        if quality < self.release.least_quality:
            return f"had quality {quality:g}"
        return None

    def breach(self, run: events.Ran) -> Reason | None:
        """Returns the limit that this run, or the spend so far, has breached."""
        bounds = self.bounds
        for subject, value, limit in (
            ("The spend in dollars", float(self.spend), bounds.max_spend_usd),
            ("A run's cost in dollars", run.cost_usd or 0, bounds.max_cost_usd),
            ("A run's latency in ms", run.latency_ms or 0, bounds.max_latency_ms),
        ):
            if value > limit:
                return Reason.of("limit_breached", f"{subject} was {value:.4g}, above {limit:.4g}.")
        if run.quality is not None and self.quality_fault(run.quality):
            return self._low_quality(run.quality)
        if self.release.strict:
            if run.fault:
                return _strict_failure(run.fault)
            if run.cost_usd is None or run.latency_ms is None:
                return _strict_failure("was not measured")
        return None

    def due_move(self, now: float) -> DueMove | None:
        """Returns the move that the state and the time call for, if any."""
        if "roll_back" not in MOVES[self.stage]:
            return None
        if self._first_breach:
            return DueMove("roll_back", self._first_breach)
        harm = self._proven_harm()
        if harm:
            return DueMove("roll_back", harm)
        if self.stage == "passed":
            return None

        if now < self._latest_event_at - _MAX_CLOCK_SKEW_SECONDS:
            lag = self._latest_event_at - now
            reason = Reason.of(
                "clock_went_backwards", f"A clock is {lag:,.0f} s behind the record."
            )
            return DueMove("roll_back", reason)
        # If the deadline came before the expiry, the canary ended then, however late anyone looks.
        if self.expires_at <= min(now, self.deadline):
            if self.expires_at == self.release.expires_at:
                reason = Reason.of("evidence_expired", "The evidence has expired.")
            else:
                reason = Reason.of("approval_expired", "The approval has expired.")
            return DueMove("roll_back", reason)

        missing = self.missing_scores
        if now >= self.deadline:
            if missing > self.bounds.max_missing * len(self.users):
                return DueMove("roll_back", self._too_many_missing())
            return DueMove("lapse", self._not_proven())

        # Under strict, a score that is still to come could be the one failure that is too many.
        awaits_scores = self.release.strict and missing > 0
        if self.is_proven() and not awaits_scores:
            return DueMove("clear", self._all_proven())
        more_can_come = missing > 0 or self.has_room("candidate") or self.has_room("control")
        if not more_can_come:
            return DueMove("lapse", self._not_proven())
        return None

    def _proven_harm(self) -> Reason | None:
        if self.bets.proven().harm:
            return Reason.of("harm_proven", f"The loss is proven beyond {_margin(self.bets)}.")
        for name, bets in self.further_bets.items():
            if bets.proven().harm:
                message = f"The loss in {name!r} is proven beyond {_margin(bets)}."
                return Reason.of("harm_proven", message)
        return None

    def _claims(self) -> list[tuple[str, Bets]]:
        """Returns each claim's bets, with the subject of a sentence about it."""
        further = [(f"The score {name!r}", bets) for name, bets in self.further_bets.items()]
        return [("Quality", self.bets), *further]

    def _all_proven(self) -> Reason:
        sentences = [
            f"{subject} is proven to be within {_margin(bets)}." for subject, bets in self._claims()
        ]
        return Reason.of("quality_proven", " ".join(sentences))

    def _not_proven(self) -> Reason:
        # With every claim proven, the time ran out before a strict canary had all of its scores.
        open_claims = [
            (subject, bets) for subject, bets in self._claims() if not bets.proven().within_margin
        ]
        sentences = [
            f"{subject} was not proven to be within {_margin(bets)}."
            for subject, bets in open_claims or self._claims()
        ]
        return Reason.of("not_proven", " ".join(sentences))

    def _too_many_missing(self) -> Reason:
        users = len(self.users)
        sentences = []
        if len(self.scores) < users:
            sentences.append(f"{users - len(self.scores):,} of {users:,} outcomes never came.")
        for name in self.further_bets:
            missing = users - len(self.further_scores.get(name, ()))
            if missing:
                sentences.append(f"For {missing:,} of {users:,} users, {name!r} never came.")
        return Reason.of("too_many_missing", " ".join(sentences))

    def _low_quality(self, quality: float) -> Reason:
        if self.bounds.min_quality is None:
            return _strict_failure(f"had quality {quality:g}")
        minimum = f"the canary's min_quality of {self.release.least_quality:g}"
        return Reason.of("run_failed", f"A run had quality {quality:g}, below {minimum}.")

    def _admit(self, user: str, side: Side) -> None:
        if self.has_room(side) and user not in self.users:
            self.users[user] = AdmittedUser(side, position=self.admitted[side])
            self.admitted[side] += 1

    def _score(self, user: str, quality: float) -> None:
        if user not in self.users or user in self.scores:
            return
        side, position = self.users[user]
        self.scores[user] = quality
        self.bets.score(side, position, quality)
        if side == "candidate" and self._first_breach is None and self.quality_fault(quality):
            self._first_breach = self._low_quality(quality)

    def _score_further(self, user: str, scores: Mapping[str, float]) -> None:
        if user not in self.users:
            return
        side, position = self.users[user]
        for name, value in self.unreported(user, scores).items():
            self.further_scores.setdefault(name, {})[user] = value
            if name in self.further_bets:
                self.further_bets[name].score(side, position, value)

    def _count_run(self, run: events.Ran) -> None:
        self.runs += 1
        if run.cost_usd is None:
            # An unknown cost is not zero. It counts at the candidate's mean cost in the proof.
            self.unmeasured_runs += 1
            self.spend += exact(self.release.cost_usd)
        else:
            self.spend += exact(run.cost_usd)
        if self._first_breach is None:
            self._first_breach = self.breach(run)


def _margin(bets: Bets) -> str:
    return f"the margin of {bets.margin:g}"


def _strict_failure(fault: str) -> Reason:
    return Reason.of("run_failed", f"A run {fault}, and under strict one is enough.")
