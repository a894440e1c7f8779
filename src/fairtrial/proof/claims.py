"""The claims that a pass must prove, as a list in which each has a name.

Every claim has one form: the candidate's mean gain on one column of the paired table is above
`-slack`. A gain is the candidate's advantage, which is the score that it adds or the metric that
it saves. Code that tests or describes claims goes by their names and fields, never by their place
in the list. So a further claim of an existing kind is one more entry in `claims_of`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.records.terms import Terms

QUALITY = "quality"

ClaimKind = Literal["score", "lower", "ceiling", "guardrail"]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A statement about the mean of one column.

    Attributes:
        name: Unique in the list. Two claims may be about the same column.
        kind: A "score" is at most `slack` below the baseline's. A metric is "lower" than the
            baseline's, is under a "ceiling", or as a "guardrail" is under `factor` times the
            baseline's.
        column: The score or the metric that the claim is about.
        baseline_bound: The most that one run of the baseline counts for. A ceiling takes the
            baseline's place, so for that kind this is the ceiling.
        candidate_bound: The most that one run of the candidate counts for.
        factor: The multiple of the baseline's value that the candidate is compared with.
        slack: How far below zero the mean gain may be.
        skipped_units: How many of the first units set the bounds, and so cannot test the claim.
        overrun_cap: The most that a unit's overrun on a metric counts for towards a pass, if the
            method caps it. An overrun is a negative gain.
        is_judged: Whether it is a further score that a judge gives to differing outputs alone.
            As in quality, a tie then has a gain of 0 and no known value.
    """

    name: str
    kind: ClaimKind
    column: str
    baseline_bound: float
    candidate_bound: float
    factor: float = 1.0
    slack: float = 0.0
    skipped_units: int = 0
    overrun_cap: float | None = None
    is_judged: bool = False

    @property
    def is_score(self) -> bool:
        """Whether the column is a score, from 0 to 1. A metric has no natural upper bound."""
        return self.kind == "score"

    @property
    def higher_is_better(self) -> bool:
        """The claim's direction: a score is gained by having more, and a metric by having less."""
        return self.is_score

    @property
    def gain_range(self) -> tuple[float, float]:
        """The least and the greatest gain on one unit, with runs counted up to their bounds."""
        reference_bound = self.factor * self.baseline_bound
        if self.higher_is_better:
            return -reference_bound, self.candidate_bound
        return -self.candidate_bound, reference_bound


def claims_of(terms: Terms) -> list[Claim]:
    """Lists the claims of `terms` in the order of their display. Refuses terms that void a test."""
    metric_claims = [*_goal_metric_claims(terms), *_guardrail_claims(terms)]
    whole("The planned number of units", terms.planned, low=1)
    if not 0 < terms.goal.alpha < 1:
        raise InputError(
            f"alpha is {terms.goal.alpha!r}, but it is a chance of error. "
            "Set it above 0 and below 1, such as 0.05."
        )
    margin = number("margin", terms.goal.margin, high=1)
    return [score_claim(QUALITY, margin=margin), *_further_score_claims(terms), *metric_claims]


def score_claim(score: str, *, margin: float) -> Claim:
    """Claims that the candidate's mean `score` is no more than `margin` below the baseline's."""
    return Claim(
        name=score if score == QUALITY else f"score:{score}",
        kind="score",
        column=score,
        baseline_bound=1.0,
        candidate_bound=1.0,
        slack=margin,
    )


def metric_claim(
    kind: ClaimKind,
    metric: str,
    *,
    baseline_bound: float,
    candidate_bound: float,
    factor: float = 1.0,
    skipped_units: int = 0,
) -> Claim:
    """Claims that the candidate's mean `metric` is below what `kind` compares it with."""
    return Claim(
        name=f"{kind}:{metric}",
        kind=kind,
        column=metric,
        baseline_bound=baseline_bound,
        candidate_bound=candidate_bound,
        factor=factor,
        skipped_units=skipped_units,
    )


def _further_score_claims(terms: Terms) -> list[Claim]:
    if QUALITY in terms.goal.margins:
        raise InputError("margins names 'quality', but it is for further scores. Use margin=.")
    claims = []
    for score, margin in sorted(terms.goal.margins.items()):
        claim = score_claim(score, margin=number(f"margins[{score!r}]", margin, high=1))
        claims.append(replace(claim, is_judged=score in terms.judged_scores))
    return claims


def _goal_metric_claims(terms: Terms) -> list[Claim]:
    """The claim on the metric that is minimized or kept under a ceiling, if there is one."""
    metric = terms.goal.metric
    if metric is None:
        return []
    kind: ClaimKind = "lower"
    baseline_bound = terms.baseline_bound
    if terms.goal.ceiling:
        kind = "ceiling"
        _, baseline_bound = terms.goal.ceiling
    claim = metric_claim(
        kind,
        metric,
        baseline_bound=number(f"The baseline's bound on {metric}", baseline_bound),
        candidate_bound=number(f"The candidate's bound on {metric}", terms.candidate_bound),
        skipped_units=terms.skipped,
    )
    return [claim]


def _guardrail_claims(terms: Terms) -> list[Claim]:
    claims = []
    for metric, allowed_rise in sorted(terms.goal.guardrails.items()):
        baseline_bound, candidate_bound = terms.guard_bounds[metric]
        claim = metric_claim(
            "guardrail",
            metric,
            baseline_bound=baseline_bound,
            candidate_bound=candidate_bound,
            factor=1 + allowed_rise,
            skipped_units=terms.skipped,
        )
        claims.append(claim)
    return claims
