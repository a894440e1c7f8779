"""The chance that a canary passes: before it starts, and at the rates that it then meets.

Every figure is for a candidate that is as good as the baseline, with scores of 0 or 1 that are
independent. None of them decides anything.
"""

import math
from typing import NamedTuple

import numpy as np

from fairtrial.core.draws import generator, study_stream
from fairtrial.core.goal import Reason
from fairtrial.core.records.options import ASSUMED_ANSWER_RATE, FLOOR
from fairtrial.rollout import bets
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.rules.user_bets import CanaryClaim, claims_of, is_enough
from fairtrial.rollout.rules.users import User
from fairtrial.rollout.rules.windowed import WindowedTrial

_SIMULATED_CANARIES = 400
_SIMULATED_LOOKS = 200
_UNLIKELY = 0.5  # a chance below this gets a warning
_SIDES: tuple[Side, Side] = ("candidate", "control")


class CanaryOutlook(NamedTuple):
    chance: float | None  # None until enough users have come to tell
    warnings: tuple[Reason, ...]


class _Future(NamedTuple):
    """What is assumed of one claim's users who are still to be scored."""

    candidate_users: float
    mean: float
    missing: tuple[float, float] = (0.0, 0.0)  # the share of each side's scores
    log_wealth: tuple[float, ...] = (0.0, 0.0, 0.0)  # at the start
    candidate_users_so_far: float = 0


def chance(release: Release) -> float:
    """Estimates the chance of a pass, if users come in time and give the scores that they owe."""
    bounds = release.bounds
    if bounds.rules == "canary/1":
        return bets.chance(release)
    users = min(bounds.max_admissions, _affordable(bounds.max_spend_usd, release.cost_usd))
    users *= bounds.scored
    if bounds.voluntary:
        users *= ASSUMED_ANSWER_RATE
    return math.prod(
        _simulate(claim, _Future(users, claim.baseline_mean))
        for claim in claims_of(release).values()
    ) * _chance_of_no_failed_run(release, users, release.quality)


def outlook(canary: CanaryState, now: float) -> CanaryOutlook:
    """Goes on from the scores so far, with traffic, spend and reports at their rates so far."""
    trial = canary.trial
    if not isinstance(trial, WindowedTrial) or canary.stage != "running":
        return CanaryOutlook(None, ())
    objection = trial.objection_to_pass()
    warnings = [objection] if objection else []
    due = _users_due(trial, now)
    if len(due) < FLOOR:
        # With few users there are no rates to go by, unless it is traffic that is lacking.
        has_had_time = now - canary.started_at > (canary.ends_at - canary.started_at) / 20
        if not has_had_time:
            return CanaryOutlook(None, tuple(warnings))

    bounds = canary.bounds
    settled = sum(user.side == "candidate" for user in due)
    to_come = trial.owing["candidate"] - settled + bounds.scored * _admissions_left(canary, now)
    in_all = settled + to_come
    # The last two start afresh, to tell what reporting costs apart from how the scores have gone.
    from_here = as_reported = if_all_reported = 1.0
    missing_shares = {}
    for name, claim in trial.claims.items():
        bet = trial.pass_bet(name)
        if bet.is_proven(len(due)):
            continue
        mean = trial.centres[name]
        answer_rate, missing = 1.0, (0.0, 0.0)
        if bounds.voluntary:
            answer_rate = sum(user.answer(name) is not None for user in due) / max(len(due), 1)
        else:
            missing = (_missing_share(due, name, "candidate"), _missing_share(due, name, "control"))
            missing_shares[name] = missing
        log_wealth = tuple(bet.log_wealth(len(due)))
        rest = _Future(to_come * answer_rate, mean, missing, log_wealth, settled * answer_rate)
        from_here *= _simulate(claim, rest)
        as_reported *= _simulate(claim, _Future(in_all * answer_rate, mean, missing))
        if_all_reported *= _simulate(claim, _Future(in_all, mean))

    if from_here < _UNLIKELY and as_reported < if_all_reported / 2:
        warnings.append(_scores_missing(missing_shares, from_here))
    if from_here < _UNLIKELY and if_all_reported < _UNLIKELY:
        warnings.append(_too_few_users(in_all))
    from_here *= _chance_of_no_failed_run(canary.release, to_come, trial.centres["quality"])
    return CanaryOutlook(from_here, tuple(warnings))


def _users_due(trial: WindowedTrial, now: float) -> list[User]:
    """The owing users who have had as long to report as nearly all reports have taken."""
    delays = [user.report_delay for user in trial.owing_users if user.report_delay is not None]
    usual_delay = float(np.quantile(delays, 0.99)) if delays else 0.0
    return trial.owing_users[: trial.admitted_by(now - usual_delay)]


def _missing_share(users: list[User], name: str, side: Side) -> float:
    shares = [
        user.missing_turns(name) / len(user.owed_turns) for user in users if user.side == side
    ]
    return sum(shares) / max(len(shares), 1)


def _admissions_left(canary: CanaryState, now: float) -> float:
    """The candidate users who will still come, and whose window will close in time."""
    bounds = canary.bounds
    admitted = canary.admitted["candidate"]
    # All users tell the rate, and not only the candidate's few.
    per_second = len(canary.users) / (1 + bounds.controls) / max(now - canary.started_at, 1e-3)
    in_time = per_second * max(canary.ends_at - bounds.window_seconds - now, 0)
    spend = float(canary.spend)
    affordable = _affordable(bounds.max_spend_usd - spend, spend / max(admitted, 1))
    return max(min(bounds.max_admissions - admitted, in_time, affordable), 0)


def _affordable(usd: float, usd_for_each: float) -> float:
    return usd / usd_for_each if usd_for_each else math.inf


def _chance_of_no_failed_run(release: Release, users: float, mean: float) -> float:
    """Under a minimum quality, one score of 0 rolls the canary back."""
    return float(mean**users) if release.strict or release.least_quality else 1.0


def _simulate(claim: CanaryClaim, future: _Future) -> float:
    """The share of simulated canaries that prove one claim. Users are drawn many at a time."""
    users = int(future.candidate_users * (1 + claim.controls))
    if not users:
        return 0.0
    candidate_share = 1 / (1 + claim.controls)
    # A missing score is a 0 for the candidate, and a 1 for a control.
    candidate_mean = future.mean * (1 - future.missing[0])
    control_mean = 1 - (1 - future.mean) * (1 - future.missing[1])
    probabilities = [
        candidate_share * (1 - candidate_mean),
        candidate_share * candidate_mean,
        (1 - candidate_share) * (1 - control_mean),
        (1 - candidate_share) * control_mean,
    ]
    factors = [claim.pass_factors(side, score, future.mean) for side in _SIDES for score in (0, 1)]
    batches = np.diff(np.linspace(0, users, _SIMULATED_LOOKS + 1).astype(int))
    rng = generator(study_stream(0), "canary")
    shape = (_SIMULATED_CANARIES, _SIMULATED_LOOKS)
    counts = rng.multinomial(batches, np.clip(probabilities, 0, 1), shape).cumsum(axis=1)
    proves = is_enough(counts @ factors + future.log_wealth, claim.pass_threshold)
    proves &= future.candidate_users_so_far + counts[..., :2].sum(axis=-1) >= FLOOR
    return float(proves.any(axis=1).mean())


def _scores_missing(shares: dict[str, tuple[float, float]], chance_now: float) -> Reason:
    effect = "a pass is unlikely" if chance_now >= 0.05 else "a pass is all but impossible"
    if not shares:
        return Reason.of(
            "scores_missing",
            f"So few users answer that {effect}.",
            "Ask more of them for feedback.",
        )
    name = max(shares, key=lambda name: sum(shares[name]))
    candidate, control = shares[name]
    return Reason.of(
        "scores_missing",
        f"{candidate:.0%} of the candidate's scores of {name} have not come, and {control:.0%} of "
        f"the controls'. Each counts against the candidate, so unless they come, {effect}.",
        "Report every turn whose `scored` is true. A new proof may set its canary to owe fewer, "
        "with Canary(scored=), a shorter window_seconds or voluntary=True.",
    )


def _too_few_users(users: float) -> Reason:
    return Reason.of(
        "too_few_users",
        f"At the present traffic and spend, about {users:,.0f} candidate users will have been "
        "scored by the end, which makes a pass unlikely.",
        "A canary needs a larger share, more time or higher limits to get more.",
    )
