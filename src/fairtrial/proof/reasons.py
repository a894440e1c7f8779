"""Puts a finding into words: first what decided it, and then what it assumes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST
from fairtrial.core.records.finding import ByArm, Effect, Finding, MetricEffect, ScoreEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim, ClaimKind
from fairtrial.proof.table import KnownMeans

KEEP_BASELINE = "Keep the baseline."
OF_CLAIMS = ("_proven", "_ineligible", "_failed", "_regression")  # how the codes of claims end
OUTLOOK_CODES = ("more_units_needed", "pass_unlikely")


class _Codes(NamedTuple):
    """The reason codes of one kind of claim."""

    proven: str
    not_proven: str  # whether it is open or refuted


_QUALITY_CODES = _Codes("quality_proven", "held_out_quality_ineligible")
_CODES: dict[ClaimKind, _Codes] = {
    "score": _Codes("score_proven", "score_ineligible"),
    "lower": _Codes("metric_proven", "performance_threshold_failed"),
    "ceiling": _Codes("metric_proven", "performance_threshold_failed"),
    "guardrail": _Codes("guardrail_proven", "performance_threshold_failed"),
}
_STATUS_ORDER = ("refuted", "open", "proven")
_MANY_MORE = 5  # times the units seen so far
_CLEAR_FALL = 2  # standard errors by which an unclaimed score's loss must exceed the margin
_FEWEST_UNITS_FOR_A_FALL = 10
_USUAL_MARGIN = 0.05  # suggested for a score when the goal has no margin of its own


class TestedClaim(NamedTuple):
    """What a method found on one claim. The effect of a metric is a `MetricEffect`."""

    claim: Claim
    effect: Effect
    holds_uncapped: bool  # whether the means without the caps bear the claim out


class UnclaimedScore(NamedTuple):
    """A score that runs reported, and for which the goal has no margin."""

    name: str
    effect: ScoreEffect
    by_unit: KnownMeans


def reasons_for(
    terms: Terms,
    finding: Finding,
    results: Sequence[TestedClaim],
    unclaimed: Sequence[UnclaimedScore],
) -> tuple[Reason, ...]:
    """Gives every reason that applies to `finding`, the deciding ones first."""
    by_status = sorted(results, key=lambda result: _STATUS_ORDER.index(result.effect.status))
    reasons = [_claim_reason(terms, result.claim, result.effect) for result in by_status]
    if finding.verdict == "inconclusive":
        if all(result.effect.status == "proven" for result in results):
            reasons = [*_uncapped_reasons(results), *reasons]
        elif finding.units:
            reasons.append(_outlook(terms, finding))
    reasons += _fallen_scores(terms, unclaimed)
    reasons += _unknown_values(finding)
    reasons += _unenforced_bounds(terms, results)
    reasons += _caveats(terms, finding)
    return tuple(reasons)


def _claim_reason(terms: Terms, claim: Claim, effect: Effect) -> Reason:
    statement, opposite = _statements(claim)
    subject = f"The candidate's mean {claim.column} is"
    figures = _figures(effect)
    if claim.is_judged or (terms.labels is not None and claim.name == QUALITY):
        figures = _change_alone(effect)
    if claim.kind == "guardrail":
        figures += ". For a guardrail, lower is better"
    codes = _CODES[claim.kind]
    if claim.is_score and claim.column == QUALITY:
        codes = _QUALITY_CODES
    if effect.status == "proven":
        message = f"{subject} proven to be {statement}: {figures}."
        return Reason.of(codes.proven, message)

    code = codes.not_proven
    if effect.status == "open":
        return Reason.of(code, f"{subject} not proven to be {statement}: {figures}.")
    if claim.column == COST and not claim.is_score:
        code = "cost_regression"
    return Reason.of(code, f"{subject} proven to be {opposite}: {figures}.", KEEP_BASELINE)


def _statements(claim: Claim) -> tuple[str, str]:
    """What the claim says of the candidate's mean, and what a refutation says."""
    if claim.is_score:
        if not claim.slack:
            return "above the baseline's", "below the baseline's"
        beyond_margin = f"more than {claim.slack:g} below the baseline's"
        return f"no {beyond_margin}", beyond_margin
    reference = "the baseline's"
    if claim.kind == "ceiling":
        reference = "the ceiling"
    elif claim.kind == "guardrail":
        caps = f"runs capped at {claim.candidate_bound:.4g} and {claim.baseline_bound:.4g}"
        if claim.overrun_cap is not None:
            caps += f", and a task's overrun at {claim.overrun_cap:.4g}"
        reference = f"{claim.factor:g} times the baseline's ({caps})"
    return f"below {reference}", f"above {reference}"


def _figures(effect: Effect) -> str:
    if effect.candidate is None or effect.baseline is None or effect.difference is None:
        return "no pair of runs has both values"
    means = f"{_number(effect.candidate)} against {_number(effect.baseline)}"
    change = _number(effect.difference, sign="+")
    interval = f"{_number(effect.low, sign='+')} to {_number(effect.high, sign='+')}"
    return f"{means}, a change of {change} ({100 * effect.level:.4g}% interval {interval})"


def _change_alone(effect: Effect) -> str:
    ends = f"{_number(effect.low, sign='+')} to {_number(effect.high, sign='+')}"
    interval = f"{100 * effect.level:.4g}% interval {ends}"
    if effect.difference is None:
        return f"the change has the {interval}"
    return f"a change of {_number(effect.difference, sign='+')} ({interval})"


def _uncapped_reasons(results: Sequence[TestedClaim]) -> Iterator[Reason]:
    for _, effect, holds_uncapped in results:
        if isinstance(effect, MetricEffect) and not holds_uncapped:
            yield Reason.of(
                "uncapped_mean_not_lower",
                f"Without the caps, the candidate's mean {effect.name} is not clearly low enough"
                f"{_uncapped_means(effect)}, once any unknown value is counted against it.",
                "Enforce a limit on the candidate's runs, or keep the baseline.",
            )


def _outlook(terms: Terms, finding: Finding) -> Reason:
    """Says whether more units are likely to turn an inconclusive finding into a pass."""
    noun = unit_noun(terms)
    seen = f"{finding.units:,} {noun}"
    if finding.units != 1:
        seen += "s"
    if finding.units_needed is None:
        return Reason.of(
            "pass_unlikely",
            f"On {seen} the results point away from a pass, so more may not help.",
            "Keep the baseline, or search for another candidate.",
        )
    remedy = (
        f"Go on with new {noun}s: roughly {finding.units_needed:,} more, if they are like these."
    )
    if finding.units_needed > _MANY_MORE * finding.units:
        remedy += " That is many: a safer candidate may be quicker to prove."
    message = f"On {seen} the results point towards a pass, but do not prove it."
    return Reason.of("more_units_needed", message, remedy)


def _fallen_scores(terms: Terms, unclaimed: Sequence[UnclaimedScore]) -> Iterator[Reason]:
    margin = terms.goal.margin
    suggested = margin or _USUAL_MARGIN
    for score in unclaimed:
        if not _clearly_fell(score.by_unit, margin):
            continue
        amount = f" by more than {margin:g}" if margin else ""
        yield Reason.of(
            "unclaimed_score_fell",
            f"The candidate's mean {score.name} fell{amount}: {_figures(score.effect)}. "
            "It has no margin, so the verdict does not cover it.",
            f"If {score.name} matters, set margins={{{score.name!r}: {suggested:g}}}.",
        )


def _clearly_fell(by_unit: KnownMeans, margin: float) -> bool:
    """Whether the known pairs lose more than `margin`, by the normal approximation.

    That has no guarantee, which a warning does not need. The interval that is shown has one, but
    after an early stop it is so wide that it would let a fall of three margins go unremarked.
    """
    known = by_unit.weight > 0
    if known.sum() < _FEWEST_UNITS_FOR_A_FALL:
        return False
    losses = (by_unit.baseline - by_unit.candidate)[known] / by_unit.weight[known]
    standard_error = losses.std(ddof=1) / math.sqrt(len(losses))
    # Rounding keeps the error of averaging from counting as a loss.
    return bool(round(losses.mean() - _CLEAR_FALL * standard_error, 9) > margin)


def _unknown_values(finding: Finding) -> Iterator[Reason]:
    side = "for" if finding.verdict == "fail" else "against"
    treatment = f"Each was counted as far {side} the candidate as it could be."
    undecided = finding.verdict == "inconclusive"
    if finding.missing.total:
        yield Reason.of(
            "missing_runs",
            f"Runs are missing: {_by_arm(finding.missing)}. {treatment}",
            "Run them again: a few missing runs cost much power." if undecided else "",
        )
    for name, score in finding.scores.items():
        if score.margin is not None and score.unmeasured.total:
            yield Reason.of(
                "score_unknown",
                f"Runs have no {name}: {_by_arm(score.unmeasured)}. {treatment}",
                f"Report {name} for every run, and give both arms the same value on a task to "
                "which it does not apply."
                if undecided
                else "",
            )
    for metric in finding.metrics:
        if metric.unmeasured.total:
            yield Reason.of(
                "metric_unknown",
                f"Runs have no {metric.name}: {_by_arm(metric.unmeasured)}. {treatment}",
                f"Report {metric.name} for every run." if undecided else "",
            )


def _unenforced_bounds(terms: Terms, results: Sequence[TestedClaim]) -> Iterator[Reason]:
    """Names the caps on the goal's metric that no limit enforces. A guardrail states its own."""
    for claim, effect, _ in results:
        if not isinstance(effect, MetricEffect) or claim.kind == "guardrail":
            continue
        baseline_is_limited = terms.baseline_enforced and not effect.excesses.baseline
        candidate_is_limited = terms.candidate_enforced and not effect.excesses.candidate
        caps = []
        if claim.kind != "ceiling" and not baseline_is_limited:
            caps.append(f"each baseline run capped at {_number(claim.baseline_bound)}")
        if not candidate_is_limited:
            caps.append(f"each candidate run capped at {_number(claim.candidate_bound)}")
        if not caps:
            continue
        overruns = ""
        if claim.overrun_cap is not None:
            overruns = (
                f"On one {unit_noun(terms)} the candidate counts as at most "
                f"{_number(claim.overrun_cap)} above the baseline. "
            )
        remedy = ""
        if not terms.candidate_enforced:
            remedy = "To lift that caveat, set limits= and cap each call."
        yield Reason.of(
            "bound_not_enforced",
            f"The claim is about mean {claim.column} with {' and '.join(caps)}. {overruns}"
            "No limit enforces that, so rare runs far above it could change the true mean.",
            remedy,
        )


def _caveats(terms: Terms, finding: Finding) -> Iterator[Reason]:
    for metric in finding.metrics:
        if metric.excesses.total:
            yield Reason.of(
                "bound_exceeded",
                f"Runs went above their bound on {metric.name} and were capped: "
                f"{_by_arm(metric.excesses)}{_uncapped_means(metric)}.",
            )
    if terms.grouped:
        yield Reason.of(
            "groups_weighted_equally",
            "The claims weight each group equally, however many tasks it has.",
        )
    if finding.stopped_early:
        bias = "optimistic" if finding.verdict == "pass" else "pessimistic"
        yield Reason.of(
            "stopped_early",
            f"The proof stopped once decided, after {finding.units:,} of {finding.planned:,} "
            f"{unit_noun(terms)}s, so its estimates are {bias}. "
            "The verdict and the intervals allow for that.",
        )


def unit_noun(terms: Terms) -> str:
    return "group" if terms.grouped else "task"


def _uncapped_means(effect: MetricEffect) -> str:
    if effect.uncapped_candidate is None:
        return ""
    return f" (uncapped, {effect.uncapped_candidate:.4g} against {effect.uncapped_baseline:.4g})"


def _by_arm(runs: ByArm) -> str:
    return f"{runs.candidate:,} of the candidate's and {runs.baseline:,} of the baseline's"


def _number(value: float, *, sign: str = "") -> str:
    """Three significant digits, or a whole number where those would need an exponent."""
    if abs(value) >= 1000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3g}"
