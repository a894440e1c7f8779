"""The reasons that betting/2 gives besides those of every method."""

from collections.abc import Iterator

import numpy as np

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim
from fairtrial.proof.table import PairedTable

_SHARP_FALL = 0.1  # of a mean from 0 to 1
_NEVER_SCORES = (COST, LATENCY, "tokens", "model_calls", "tool_calls")
_CLAIM_NAMES = {"guardrail": "guardrail on", "ceiling": "ceiling on", "lower": "saving in"}


def unprovable(terms: Terms, claim: Claim) -> Reason:
    """Says why no runs can prove a claim on a metric."""
    metric = claim.column
    subject = f"The {_CLAIM_NAMES[claim.kind]} {metric}"
    if claim.kind == "guardrail":
        subject += " (lower is better)"
    message = f"{subject} cannot be proven: {_why_unprovable(claim)}."
    if terms.skipped and not terms.guard_bounds:  # recorded results, whose user can give a bound
        remedy = f"The first tasks set the caps. Give a bound: the most {metric} that a run has."
    elif metric == COST:
        remedy = "Check that the agent reports its cost, or state the goal in another metric."
    else:
        score = f"no_{metric}"
        remedy = (
            f"Claim a score with a margin instead: report ft.Outcome(scores={{{score!r}: ...}}), "
            f"with 1 for a run that has no {metric} and 0 for one that has, and set "
            f"margins={{{score!r}: 0.05}} to the rise in their share that you can accept."
        )
    return Reason.of("claim_unprovable", message, remedy)


def _why_unprovable(claim: Claim) -> str:
    metric = claim.column
    if claim.kind == "ceiling" and not claim.baseline_bound:
        return "the ceiling is 0, and no mean is below 0"
    if claim.candidate_bound:
        return f"the baseline's {metric} was 0 in every run that set its cap, and nothing is lower"
    return (
        f"{metric} was 0 in every run that set the caps, so every later run would count as 0 too, "
        "and no results could refute the claim"
    )


def guardrails_like_scores(finding: Finding, table: PairedTable) -> Iterator[Reason]:
    """Asks about each guardrail from 0 to 1 that fell sharply, which for a score would be harm."""
    for metric in finding.guardrails:
        baseline_runs = table.baseline.metrics[metric]
        candidate_runs = table.candidate.metrics[metric]
        if metric in _NEVER_SCORES or (np.concatenate([baseline_runs, candidate_runs]) > 1).any():
            continue
        known = table.known_means(
            table.pair_totals(table.baseline, baseline_runs),
            table.pair_totals(table.candidate, candidate_runs),
        )
        weight = known.weight.sum()
        if not weight:
            continue
        baseline = known.baseline.sum() / weight
        candidate = known.candidate.sum() / weight
        if round(baseline - candidate, 9) >= _SHARP_FALL:
            yield Reason.of(
                "guardrail_may_be_a_score",
                f"{metric} lies from 0 to 1 and fell from {baseline:.3g} to {candidate:.3g}. "
                "A guardrail counts that as a gain, since lower is better. "
                f"Is {metric} really a score, for which higher is better?",
                f"If so, report it as ft.Outcome(scores={{{metric!r}: ...}}), and set "
                f"margins={{{metric!r}: 0.05}} in place of the guardrail.",
            )
