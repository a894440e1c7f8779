"""Adds the checks of this package to a gate's, for a study and for recorded results."""

from dataclasses import replace

from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.blind_spots.carry_over import check_carry_over
from fairtrial.proof.blind_spots.side_effects import side_effects
from fairtrial.proof.blind_spots.unknown_usage import (
    check_timed_out_runs,
    check_unknown_usage,
    unclaimed_score_gaps,
)
from fairtrial.proof.blind_spots.weak_baseline import check_baseline_held_up, check_baseline_scores
from fairtrial.proof.blind_spots.weighting import large_groups_differ
from fairtrial.proof.claims import claims_of
from fairtrial.proof.gates import GateChecks
from fairtrial.proof.pairing import ScheduledRuns
from fairtrial.proof.table_builder import table_of

# Its verdicts were given without these checks, and must be derived again as they were.
_METHOD_WITHOUT_CHECKS = "betting/1"


def is_checked(proposal: Proposal) -> bool:
    """Whether the proposal's method is one whose passes are checked for blind spots."""
    return proposal.protocol.method != _METHOD_WITHOUT_CHECKS


def check_finding(terms: Terms, finding: Finding) -> list[Reason]:
    """The checks that need no schedule, and so suit recorded results too."""
    if not finding.earned_share:
        return []
    return [*check_baseline_scores(terms.goal, finding), *check_unknown_usage(terms, finding)]


def with_blind_spots(
    checks: GateChecks,
    proposal: Proposal,
    candidate: Candidate,
    finding: Finding,
    runs: ScheduledRuns,
) -> GateChecks:
    """`checks`, with all those of this package for one candidate of a proof."""
    if not finding.earned_share or not is_checked(proposal):
        return checks
    terms = proposal.terms(candidate)
    claims = claims_of(terms)
    is_first = candidate.id == proposal.candidates[0].id
    carry_over = check_carry_over(runs, claims, alpha=terms.goal.alpha, is_first_candidate=is_first)
    doubts = [
        *carry_over.doubts,
        *check_baseline_held_up(runs),
        *check_finding(terms, finding),
        *check_timed_out_runs(claims, runs),
    ]
    remarks = [*carry_over.remarks, *side_effects(terms.goal, runs), *unclaimed_score_gaps(finding)]
    if terms.grouped and proposal.protocol.unlabelled is None:
        remarks += large_groups_differ(claims, table_of(claims, runs.units_to_test()))
    return replace(
        checks,
        withhold_pass={**checks.withhold_pass, "blind spots": doubts},
        remarks={**checks.remarks, "blind spots": remarks},
    )
