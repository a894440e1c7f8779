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

Who owes a score and what the scores prove is up to the canary's rules, in `rules/`.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Side
from fairtrial.rollout.events import Move
from fairtrial.rollout.rules import trial_of
from fairtrial.rollout.rules.seam import QUALITY, AdmittedUser
from fairtrial.rollout.rules.windowed import WindowedTrial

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

        self.trial = trial_of(self.release)
        self._margins = self.release.claimed_margins
        self._passed_on_proof = False

        self.runs = 0
        self.unmeasured_runs = 0
        self.spend = Decimal(0)
        self._first_breach: Reason | None = None
        self._has_failed_run = False

    @property
    def users(self) -> Mapping[str, AdmittedUser]:
        """The admitted users, by digest."""
        return self.trial.users

    @property
    def admitted(self) -> dict[Side, int]:
        return self.trial.admitted

    @property
    def missing_scores(self) -> int:
        """The number of users who lack a score, in the claim for which most do."""
        return max(self.trial.missing(name) for name in self._margins)

    def is_proven(self) -> bool:
        """Says whether the canary has passed, and its scores bore that out when it did."""
        return self._passed_on_proof

    def showed_harm(self) -> bool:
        """Says whether the candidate was shown to be worse, even after the canary had ended."""
        return self._has_failed_run or self._proven_harm() is not None

    def allows_another(self) -> bool:
        """Says whether a new approval may give the same proposal another canary."""
        return self.stage in ("inconclusive", "rolled_back") and not self.showed_harm()

    def is_live(self, now: float) -> bool:
        """Says whether the candidate may be served at `now`, even if a due move is unrecorded."""
        earliest = self._latest_event_at - _MAX_CLOCK_SKEW_SECONDS
        return self.stage == "running" and earliest <= now < self.ends_at

    def has_room(self, side: Side) -> bool:
        """Says whether one more user can be admitted to `side`."""
        return self.stage == "running" and self.trial.has_room(side)

    def apply(self, event: events.CanaryEvent) -> None:
        """Folds one event into the state. An event that is not allowed is ignored."""
        self._latest_event_at = max(self._latest_event_at, event.at)
        trial = self.trial
        match event:
            case events.Admitted() if event.user not in self.users and self.has_room(event.side):
                trial.admit(event)
            case events.Reported() if event.user in self.users:
                self._score(event)
            case events.Began() if event.user in self.users and isinstance(trial, WindowedTrial):
                trial.begin(event)
            case events.Incident() if event.user in self.users and isinstance(trial, WindowedTrial):
                trial.count_incident(event)
            case events.Ran():
                self._count_run(event)
            case events.Joined():
                self.runtimes.setdefault(event.scope, event.runtime)
            case events.Moved() if event.move in MOVES[self.stage]:
                self.stage = MOVES[self.stage][event.move]
                self.last_move = event
                if event.move == "clear":
                    self._passed_on_proof = self._earns_pass(event.at)

    def quality_fault(self, quality: float) -> str | None:
        """Describes the fault of a run that scored below the release's minimum."""
        if quality < self.release.least_quality:
            return f"had quality {quality:g}"
        return None

    def breach(self, run: events.Ran) -> Reason | None:
        """Returns the hard limit that this run, or the spend so far, has breached."""
        bounds = self.bounds
        for name, subject, value in (
            ("max_spend_usd", "The spend in dollars", float(self.spend)),
            ("max_cost_usd", "A run's cost in dollars", run.cost_usd or 0),
            ("max_latency_ms", "A run's latency in ms", run.latency_ms or 0),
        ):
            limit = getattr(bounds, name)
            if value > limit and name not in bounds.soft_limits:
                return Reason.of("limit_breached", f"{subject} was {value:.4g}, above {limit:.4g}.")
        return self._failure(run)

    def is_overrun(self, cost_usd: float | None, latency_ms: float | None) -> bool:
        """Says whether a run is above a soft limit."""
        bounds = self.bounds
        if (cost_usd or 0) > bounds.max_cost_usd and "max_cost_usd" in bounds.soft_limits:
            return True
        return (latency_ms or 0) > bounds.max_latency_ms and "max_latency_ms" in bounds.soft_limits

    def _failure(self, run: events.Ran) -> Reason | None:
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

        if now >= self.deadline:
            # Windows close with no traffic, so a pass may have fallen due with nobody looking.
            if self.bounds.window_seconds and self._earns_pass(now):
                return DueMove("clear", self._all_proven())
            allowed = self.bounds.max_missing * sum(self.trial.owing.values())
            if self.missing_scores > allowed and not self.bounds.voluntary:
                return DueMove("roll_back", self._too_many_missing())
            return DueMove("lapse", self._not_proven(now))

        if self._earns_pass(now):
            return DueMove("clear", self._all_proven())
        has_room = self.has_room("candidate") or self.has_room("control")
        if not (has_room or self.missing_scores or self.trial.is_waiting(now)):
            return DueMove("lapse", self._not_proven(now))
        return None

    def is_within_margin(self, name: str, now: float) -> bool:
        """Says whether the claim on that score is proven. No window closes after the end."""
        until = self.deadline
        if self.stage in ("inconclusive", "rolled_back") and self.last_move is not None:
            until = min(until, self.last_move.at)
        return self.trial.is_within_margin(name, min(now, until))

    def _earns_pass(self, now: float) -> bool:
        if not all(self.is_within_margin(name, now) for name in self._margins):
            return False
        # Under strict, a score that is still to come could be the one failure that is too many.
        awaits_scores = self.release.strict and self.missing_scores > 0
        return not awaits_scores and self.trial.objection_to_pass() is None

    def _proven_harm(self) -> Reason | None:
        for name, margin in self._margins.items():
            if self.trial.is_harmed(name):
                loss = "The loss" if name == QUALITY else f"The loss in {name!r}"
                return Reason.of(
                    "harm_proven", f"{loss} is proven beyond the margin of {margin:g}."
                )
        return self.trial.harm_in_runs()

    def _about_claims(self, names: Iterable[str], verb: str) -> str:
        """Says of each claim that it `verb` to be within its margin."""
        among = " among the users who answered" if self.bounds.voluntary else ""
        sentences = []
        for name in names:
            subject = "Quality" if name == QUALITY else f"The score {name!r}"
            margin = self._margins[name]
            sentences.append(f"{subject}{among} {verb} to be within the margin of {margin:g}.")
        return " ".join(sentences)

    def _all_proven(self) -> Reason:
        return Reason.of("quality_proven", self._about_claims(self._margins, "is proven"))

    def _not_proven(self, now: float) -> Reason:
        open_claims = [name for name in self._margins if not self.is_within_margin(name, now)]
        objection = self.trial.objection_to_pass()
        if objection and not open_claims:
            return Reason.of(objection.code, f"{objection.message} So the pass was withheld.")
        # With every claim proven, the time ran out before a strict canary had all of its scores.
        message = self._about_claims(open_claims or self._margins, "was not proven")
        return Reason.of("not_proven", message)

    def _too_many_missing(self) -> Reason:
        users = sum(self.trial.owing.values())
        sentences = []
        for name in self._margins:
            missing = self.trial.missing(name)
            if missing and name == QUALITY:
                sentences.append(f"{missing:,} of {users:,} outcomes never came.")
            elif missing:
                sentences.append(f"For {missing:,} of {users:,} users, {name!r} never came.")
        return Reason.of("too_many_missing", " ".join(sentences))

    def _low_quality(self, quality: float) -> Reason:
        if self.bounds.min_quality is None:
            return _strict_failure(f"had quality {quality:g}")
        minimum = f"the canary's min_quality of {self.release.least_quality:g}"
        return Reason.of("run_failed", f"A run had quality {quality:g}, below {minimum}.")

    def _score(self, event: events.Reported) -> None:
        is_new = self.trial.report(event)
        if not is_new or event.quality is None or self.users[event.user].side != "candidate":
            return
        if self.quality_fault(event.quality):
            self._has_failed_run = True
            self._first_breach = self._first_breach or self._low_quality(event.quality)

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
        # A run that was only unmeasured says nothing against the candidate.
        if run.fault and self._failure(run):
            self._has_failed_run = True


def _strict_failure(fault: str) -> Reason:
    return Reason.of("run_failed", f"A run {fault}, and under strict one is enough.")
