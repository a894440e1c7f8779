"""The rules `canary/2`: a drawn share of users owes a score, over their turns in a window.

A pass and a rollback rest on different data, because only a rollback is safe to get wrong.

- A pass uses the users who owe a score and whose window has closed. Each turn in the window owes
  one, and a missing one counts at its worst. With voluntary feedback nothing is owed: the claim is
  then about the users who answer, and is withheld while the sides answer at different rates.
- Harm uses every score that has come, from any user and any turn. The 0 of an exception enters
  only beside a reported score of the same user. Exceptions are known at once and scores may take
  days, so otherwise the candidate would be judged by its exceptions alone.
- Exceptions and limits are compared as the share of users who met one, scored or not.

`user_bets.py` has the tests.
"""

import math
from bisect import bisect_right
from operator import attrgetter

from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.rules.seam import QUALITY
from fairtrial.rollout.rules.user_bets import HarmBet, PassBet, RateBet, claims_of
from fairtrial.rollout.rules.users import FIRST_TURN, User, UserScores, is_scored

_MIN_TOLERANCE = 0.01  # of a rate, as a share of users
_PROOF_WEIGHT = 4  # in a centre, the proof's mean counts as this many controls
_CENTRE_MEMORY = 100  # controls
_DIFFERENT_RATES_Z = 1.645  # two-sided, at 10%


class WindowedTrial:
    """A `CanaryTrial` under `canary/2`."""

    def __init__(self, release: Release) -> None:
        self._release = release
        self._bounds = release.bounds
        self.claims = claims_of(release)

        self.users: dict[str, User] = {}
        self.admitted: dict[Side, int] = {"candidate": 0, "control": 0}
        self.owing: dict[Side, int] = {"candidate": 0, "control": 0}
        # By claim: the controls' recent mean, and the users who have answered in their window.
        self.centres = {name: claim.baseline_mean for name, claim in self.claims.items()}
        self._centre_weights = dict.fromkeys(self.claims, _PROOF_WEIGHT)
        self.answered: dict[str, dict[Side, int]] = {
            name: {"candidate": 0, "control": 0} for name in self.claims
        }
        # By claim, over all turns: the sum of the users' means, and the number of those users.
        self._totals: dict[str, dict[Side, float]] = {
            name: {"candidate": 0.0, "control": 0.0} for name in self.claims
        }
        self._counts: dict[str, dict[Side, int]] = {
            name: {"candidate": 0, "control": 0} for name in self.claims
        }
        self._harm_bets = {name: HarmBet() for name in self.claims}
        self.rates: dict[events.IncidentKind, RateBet] = {
            "failure": RateBet(tolerance=max(self._bounds.margin, _MIN_TOLERANCE)),
            "overrun": RateBet(tolerance=_MIN_TOLERANCE),
        }

        # The rest follows from `users`, and is brought up to date when it is needed.
        self.owing_users: list[User] = []  # in order of admission
        self._changed: set[int] = set()  # indices into that
        self._incomplete: dict[str, set[int]] = {name: set() for name in self.claims}
        self._pass_bets = {name: PassBet(claim) for name, claim in self.claims.items()}
        self._users_with_scores = 0  # no later owing user has any

    def has_room(self, side: Side) -> bool:
        # Both sides close together, so that all controls are of the candidate's time.
        return self.admitted["candidate"] < self._bounds.max_admissions

    def admit(self, event: events.Admitted) -> None:
        user = User(event.side, admitted_at=event.at, index=None, centres={})
        if is_scored(event.user, self._bounds.scored):
            if self.owing_users:  # clocks differ, and windows must close in order
                user.admitted_at = max(event.at, self.owing_users[-1].admitted_at)
            user.index = len(self.owing_users)
            user.centres = dict(self.centres)
            user.owed_turns[FIRST_TURN] = []
            self.owing_users.append(user)
            self.owing[event.side] += 1
            self._changed.add(user.index)
        self.users[event.user] = user
        self.admitted[event.side] += 1

    def begin(self, event: events.Began) -> None:
        """Notes a turn that owes a score."""
        user = self.users[event.user]
        if user.index is not None and user.owes(event.turn):
            user.owed_turns.setdefault(event.turn, [])
            self._changed.add(user.index)

    def report(self, event: events.Reported) -> bool:
        user = self.users[event.user]
        known = user.reported(event.turn)
        new_scores = {name: v for name, v in event.all_scores().items() if name not in known}
        for name, value in new_scores.items():
            had_answered = user.answer(name) is not None
            tally = user.tallies.get(name)
            before = tally.mean if tally and tally.answered else None
            tally = user.add(event.turn, name, value, raised=event.raised)
            if name in self.claims and tally.answered:
                self._bet_on_harm(name, user.side, tally, before)
                self._totals[name][user.side] += tally.mean - (before or 0.0)
                if before is None:
                    self._counts[name][user.side] += 1
                if tally.window_answered and not had_answered:
                    self.answered[name][user.side] += 1
        if user.report_delay is None and not event.raised:
            user.report_delay = max(event.at - user.admitted_at, 0.0)
        if user.index is not None and user.owes(event.turn):
            self._changed.add(user.index)
        return QUALITY in new_scores

    def count_incident(self, event: events.Incident) -> None:
        user = self.users[event.user]
        if event.what not in user.incidents:
            user.incidents.append(event.what)
            self.rates[event.what].add(self._release, user.side, self.admitted["candidate"])

    def is_in_window(self, user: str, now: float) -> bool:
        """Says whether a later turn of an admitted user that begins at `now` owes a score."""
        index = self.users[user].index
        if index is None or not self._bounds.window_seconds:
            return False
        return index >= self._closed_windows(now)

    def _closed_windows(self, now: float) -> int:
        """How many owing users' windows have closed. No score or side bears on that."""
        by_time = self.admitted_by(now - self._bounds.window_seconds)
        later_users = self._bounds.window_users
        if later_users is None:
            return by_time
        if not self.has_room("candidate"):  # no later user will come
            return len(self.owing_users)
        return max(by_time, len(self.owing_users) - later_users)

    def admitted_by(self, time: float) -> int:
        """The number of owing users who had been admitted at `time`."""
        return bisect_right(self.owing_users, time, key=attrgetter("admitted_at"))

    def pass_bet(self, name: str) -> PassBet:
        self._enter_changes()
        return self._pass_bets[name]

    def is_within_margin(self, name: str, now: float) -> bool:
        bet = self.pass_bet(name)
        return bet.is_proven(min(self._closed_windows(now), self._users_with_scores))

    def is_harmed(self, name: str) -> bool:
        return self._harm_bets[name].proven

    def harm_in_runs(self) -> Reason | None:
        if self.rates["failure"].proven:
            return Reason.of("harm_proven", self._failures())
        if self.rates["overrun"].proven:
            limits = " or ".join(self._bounds.soft_limits)
            shares = self._shares(self.rates["overrun"].affected, self.admitted)
            return Reason.of("limit_breached", f"A run was above {limits} for {shares}.")
        return None

    def objection_to_pass(self) -> Reason | None:
        # Without this, exceptions outside the scored turns could be outrun by a quick pass.
        failures = self.rates["failure"]
        candidate, control = _rates(failures.affected, self.admitted)
        if candidate - control > failures.tolerance:
            return Reason.of("more_failures", self._failures(), "A pass is withheld meanwhile.")
        # Nor may it outrun poor scores on the turns after the windows.
        for name, claim in self.claims.items():
            counts = self._counts[name]
            may_pass = self.pass_bet(name).is_proven(self._users_with_scores)
            if not may_pass or not all(counts.values()):
                continue
            means = {side: self._totals[name][side] / counts[side] for side in counts}
            if means["control"] - means["candidate"] > max(claim.margin, _MIN_TOLERANCE):
                return Reason.of(
                    "scores_lower",
                    f"Over all turns, mean {name} is {means['candidate']:.3g} on the candidate "
                    f"and {means['control']:.3g} on the controls.",
                    "A pass is withheld meanwhile.",
                )
        if not self._bounds.voluntary:
            return None
        for name, answered in self.answered.items():
            if _are_different(answered, self.owing):
                return Reason.of(
                    "answer_rates_differ",
                    f"Feedback on {name} came from {self._shares(answered, self.owing)}.",
                    "Those who answer may differ between the sides, so a pass is withheld.",
                )
        return None

    def is_waiting(self, now: float) -> bool:
        return self._closed_windows(now) < len(self.owing_users)

    def missing(self, name: str) -> int:
        if name not in self.claims:
            return sum(self._lacks(user, name) for user in self.owing_users)
        self._enter_changes()
        return len(self._incomplete[name])

    def names(self) -> set[str]:
        return {name for user in self.users.values() for name in user.tallies} - {QUALITY}

    def values(self, name: str, side: Side) -> list[float]:
        values = []
        for user in self.users.values():
            tally = user.tallies.get(name)
            if user.side != side or tally is None:
                continue
            # Of those who owe nothing, the users who met an exception would be a biased sample.
            if tally.answered or (user.index is not None and not self._bounds.voluntary):
                values.append(tally.mean)
        return values

    def _bet_on_harm(self, name: str, side: Side, tally: UserScores, before: float | None) -> None:
        if tally.harm_centre is None:
            tally.harm_centre = self.centres[name]
            if side == "control":
                weight = self._centre_weights[name] = min(
                    self._centre_weights[name] + 1, _CENTRE_MEMORY
                )
                self.centres[name] += (tally.mean - self.centres[name]) / weight
        claim = self.claims[name]
        self._harm_bets[name].revise(
            claim, side, tally.harm_centre, before=before, after=tally.mean
        )

    def _enter_changes(self) -> None:
        for index in self._changed:
            user = self.owing_users[index]
            if user.tallies:
                self._users_with_scores = max(self._users_with_scores, index + 1)
            for name, claim in self.claims.items():
                if self._lacks(user, name):
                    self._incomplete[name].add(index)
                else:
                    self._incomplete[name].discard(index)
                score = user.answer(name) if self._bounds.voluntary else user.worst_score(name)
                if score is None:
                    factors = [0.0] * len(claim.stakes)
                else:
                    factors = claim.pass_factors(user.side, score, user.centres[name])
                is_candidate = score is not None and user.side == "candidate"
                self._pass_bets[name].enter(index, factors, is_candidate=is_candidate)
        self._changed.clear()

    def _lacks(self, user: User, name: str) -> bool:
        if self._bounds.voluntary:
            return user.answer(name) is None
        return user.missing_turns(name) > 0

    def _failures(self) -> str:
        shares = self._shares(self.rates["failure"].affected, self.admitted)
        return f"A run raised or reached a limit for {shares}."

    @staticmethod
    def _shares(some: dict[Side, int], among: dict[Side, int]) -> str:
        return (
            f"{some['candidate']:,} of {among['candidate']:,} candidate users, "
            f"against {some['control']:,} of {among['control']:,} controls"
        )


def _rates(some: dict[Side, int], among: dict[Side, int]) -> tuple[float, float]:
    return (
        some["candidate"] / max(among["candidate"], 1),
        some["control"] / max(among["control"], 1),
    )


def _are_different(some: dict[Side, int], among: dict[Side, int]) -> bool:
    """The two-proportion z-test. It can only withhold a pass, so it need not be sequential."""
    if not all(among.values()):
        return False
    candidate, control = _rates(some, among)
    pooled = sum(some.values()) / sum(among.values())
    variance = pooled * (1 - pooled) * (1 / among["candidate"] + 1 / among["control"])
    return abs(candidate - control) > _DIFFERENT_RATES_Z * math.sqrt(variance)
