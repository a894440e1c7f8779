"""A claim and its figures, in words."""

from collections.abc import Iterable

from fairtrial.report.model import ClaimResult
from fairtrial.report.words import amount, counted, metric_name, points, signed_amount

_STATUS = {"proven": "proven", "refuted": "refuted", "open": "not proven"}
_BASELINE_PREFIX = {"lower": "", "ceiling": "ceiling ", "guardrail": "allowed "}


def title(claim: ClaimResult) -> str:
    return metric_name(claim.name).capitalize()


def status(claim: ClaimResult) -> str:
    if not claim.claimed:
        return "not claimed"
    return _STATUS[claim.status]


def effect_with_status(claim: ClaimResult) -> str:
    """The whole claim on one line."""
    figures = _figures(claim)
    if figures is None:
        return _unmeasured(claim)
    return f"{figures}; {status(claim)}"


def caption(claim: ClaimResult) -> str:
    """The claim's figures, for a view that shows its status apart."""
    text = _figures(claim) or _unmeasured(claim)
    # The interval and the verdict come from different bets, so they can seem to disagree.
    crosses_threshold = claim.threshold is not None and claim.low < claim.threshold
    if claim.higher_is_better and claim.status == "proven" and crosses_threshold:
        text += ". The interval is wider than the test needs, so it may cross the line."
    return text


def threshold_name(claim: ClaimResult) -> str:
    if claim.kind in ("ceiling", "guardrail"):
        return claim.kind
    if claim.threshold:
        return "margin"
    return "no change"


def refuted_names(claims: Iterable[ClaimResult]) -> str:
    """What the candidate is proven worse on, such as "quality and cost"."""
    return " and ".join(metric_name(claim.name) for claim in claims if claim.status == "refuted")


def score_guarantees(claims: Iterable[ClaimResult]) -> list[str]:
    """What a pass proves of quality and of each claimed score, as phrases about the candidate."""
    phrases = []
    for claim in claims:
        if not claim.higher_is_better or claim.threshold is None:
            continue
        name = metric_name(claim.name)
        if claim.threshold:
            phrases.append(f"loses no more than {-100 * claim.threshold:g} points of {name}")
        else:
            phrases.append(f"has higher {name}")
    return phrases


def _unmeasured(claim: ClaimResult) -> str:
    return f"{metric_name(claim.name)}: no task has a result for both"


def _figures(claim: ClaimResult) -> str | None:
    """The two means, their difference and its interval, or None if nothing was measured."""
    if claim.change_only:
        interval = f"{100 * claim.level:.4g}% interval {points(claim.low)} to {points(claim.high)}"
        if claim.difference is None:
            return f"change in {claim.name}: {interval} points"
        return f"change in {claim.name}: {points(claim.difference)} points ({interval})"
    if claim.baseline is None or claim.candidate is None:
        return None
    difference = claim.difference or 0
    if claim.higher_is_better:
        means = f"{claim.baseline:.1%} -> {claim.candidate:.1%}"
        change = f"{points(difference)} points"
        interval = f"{points(claim.low)} to {points(claim.high)}"
    else:
        metric = claim.name
        baseline = _BASELINE_PREFIX[claim.kind] + amount(metric, claim.baseline)
        means = f"{baseline} -> {amount(metric, claim.candidate)} a run"
        if claim.runs_capped:
            means += f", with {counted(claim.runs_capped, 'run')} capped"
        change = signed_amount(metric, difference)
        interval = f"{signed_amount(metric, claim.low)} to {signed_amount(metric, claim.high)}"
    level = f"{100 * claim.level:.4g}%"
    name = metric_name(claim.name)
    if claim.kind == "guardrail":
        name += " (a guardrail: lower is better)"
    return f"{name} {means}: {change} ({level} interval {interval})"
