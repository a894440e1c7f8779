"""What a proof shows whatever its verdict: the bound on the loss, and the safe share of traffic.

A bound is rounded up and a share down, so that the words never claim more than was proven.
"""

import math
from collections.abc import Iterator

from fairtrial.core.goal import Goal
from fairtrial.report import words
from fairtrial.report.model import ClaimResult, FurtherSpend, ProofResult
from fairtrial.report.wording.facts import Fact, FactKind

_DIGITS = 6  # beyond these, a product of floats holds only rounding error


def open_finding(proof: ProofResult, goal: Goal, candidate: str) -> str | None:
    """What an undecided proof does show of `candidate`, or None if it has no bound to give."""
    bound = proof.loss_bound
    if bound is None or bound >= 1:
        return None
    shown = [*_proven_saving(proof), loss_phrase(bound)]
    sentences = [f"{candidate} {words.listed(shown)}."]

    quality, *others = (claim for claim in proof.claims if claim.claimed)
    open_names = [_open_name(claim) for claim in others if claim.status != "proven"]
    if quality.status != "proven":
        sentences.append(_missed_goal(proof, goal))
    elif goal.margin:
        sentences.append(f"That is within your margin of {100 * goal.margin:g}.")
    if open_names:
        sentences.append(f"Not proven: {words.listed(open_names)}.")
    return " ".join(sentences)


def bound_facts(proof: ProofResult, goal: Goal) -> Iterator[Fact]:
    """The bound with its confidence, and what it means for the users in a safe share."""
    bound = proof.loss_bound
    if bound is None or bound >= 1:
        return
    text = f"With {100 * (1 - goal.alpha):g}% confidence, the candidate {loss_phrase(bound)}."
    if _has_partial_share(proof):
        text += " Users who get it may lose all of that: the margin holds over all traffic."
    yield Fact(FactKind.BOUND, text)


def share_step(proof: ProofResult) -> list[str]:
    """The way forward that needs no further runs, if the proof earned one."""
    if not _has_partial_share(proof):
        return []
    share = share_percent(proof.safe_share)
    step = f"Serve it to a random {share} of traffic, which needs no more runs"
    for claim in proof.claims:
        if claim.kind == "lower" and claim.uncapped_saving is not None:
            overall = claim.uncapped_saving * proof.safe_share
            step += f" and lowers {words.metric_name(claim.name)} by about {overall:.0%} overall"
    return [f"{step}."]


def rollout_steps(proof: ProofResult, canary_users: int | None) -> list[str]:
    """The ways forward of a study that earned a share, with their commands."""
    if not _has_partial_share(proof):
        return []
    (serve,) = share_step(proof)
    share = math.floor(100 * proof.safe_share) / 100
    canary = "To reach all users, approve it and run `fairtrial canary start --trust KEY.pub`."
    # A named candidate has no search runs, so its canary is sized only when it is approved.
    if canary_users is not None:
        canary += f" That takes up to {words.counted(canary_users, 'user')}."
    return [f"{serve} Run `fairtrial approve`, then `fairtrial adopt --share {share:g}`.", canary]


def priced(remedy: str, price: FurtherSpend) -> str:
    """The advice to go on with more tasks, with what they would cost."""
    runs = words.counted(price.runs, "run")
    if price.usd:
        return f"{remedy} The price is about {words.dollars(price.usd)}, for {runs}."
    return f"{remedy} The price is about {runs}."


def _has_partial_share(proof: ProofResult) -> bool:
    return 0 < proof.safe_share < 1


def _proven_saving(proof: ProofResult) -> Iterator[str]:
    for claim in proof.claims:
        if claim.kind != "lower" or claim.status != "proven":
            continue
        saving = claim.uncapped_saving
        if saving is not None and saving > 0:
            yield f"lowers {words.metric_name(claim.name)} by about {saving:.0%}"


def loss_phrase(bound: float) -> str:
    points = math.ceil(round(1000 * bound, _DIGITS)) / 10
    if points > 0:
        return f"loses at most {points:g} points of quality"
    if points < 0:
        return f"gains at least {-points:g} points of quality"
    return "loses no quality"


def share_percent(share: float) -> str:
    return f"{math.floor(round(100 * share, _DIGITS))}%"


def _missed_goal(proof: ProofResult, goal: Goal) -> str:
    if not goal.margin:
        return "A pass needs higher quality."
    missed = f"That misses your margin of {100 * goal.margin:g}"
    if _has_partial_share(proof):
        share = share_percent(proof.safe_share)
        return f"{missed}; serving it to {share} of traffic keeps within it."
    return f"{missed}."


def _open_name(claim: ClaimResult) -> str:
    name = words.metric_name(claim.name)
    if claim.kind == "lower":
        return f"lower {name}"
    if claim.kind == "score":
        return f"the margin on {name}"
    return f"the {claim.kind} on {name}"
