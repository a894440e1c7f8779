"""The gate: the one place where the test of the claims and all other checks become a verdict.

A method says only what the runs show about the claims. Whether those runs may be believed, and
whether they meet the user's thresholds, is for checks to say. A check has a name, and gives the
reasons that it found; with none it is met.

The invariant is that no check can create a pass. A check can withhold one or force a fail, so
adding a check never raises the chance of a wrong pass above the method's alpha. `assess`, the live
proof and `compare` all call `decide`, and none of them works out a verdict in any other way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.proposal import Proposal
from fairtrial.proof.claims import claims_of
from fairtrial.proof.coverage import check_coverage
from fairtrial.proof.methods import method_named
from fairtrial.proof.thresholds import check_metrics_measured

NamedChecks = Mapping[str, Sequence[Reason]]


@dataclass(frozen=True, kw_only=True)
class GateChecks:
    """The reasons that each check found, by what follows from them.

    Attributes:
        force_fail: A threshold was breached for good, whatever the claims show.
        withhold_pass: The evidence is in doubt. A pass becomes inconclusive, and a fail stands.
        remarks: The reader should know this, but it does not bear on the verdict.
    """

    force_fail: NamedChecks = field(default_factory=dict)
    withhold_pass: NamedChecks = field(default_factory=dict)
    remarks: NamedChecks = field(default_factory=dict)


class Ruling(NamedTuple):
    """A final verdict with all its reasons, in the order in which they are shown."""

    verdict: Verdict
    reasons: tuple[Reason, ...]


def decide(
    tested: Verdict,
    checks: GateChecks,
    *,
    finding_reasons: Sequence[Reason] = (),
    refutation_first: bool = True,
) -> Ruling:
    """Combines `tested`, which is a method's verdict on the claims, with the checks.

    Breaches lead the reasons, followed by doubts, remarks and the reasons of the method's finding.
    With `refutation_first`, a finding that fails comes before the doubts, since it is what decided.
    """
    breaches = _reasons_of(checks.force_fail)
    doubts = _reasons_of(checks.withhold_pass)
    remarks = _reasons_of(checks.remarks)

    verdict = tested
    if breaches:
        verdict = "fail"
    elif doubts and tested == "pass":
        verdict = "inconclusive"

    if tested == "fail" and refutation_first:
        return Ruling(verdict, (*breaches, *finding_reasons, *doubts, *remarks))
    return Ruling(verdict, (*breaches, *doubts, *remarks, *finding_reasons))


def with_checked_share(finding: Finding, checks: GateChecks) -> Finding:
    """The finding, without its safe share if any check would keep it from a pass."""
    if decide("pass", checks).verdict == "pass":
        return finding
    return finding.model_copy(update={"safe_share": 0.0})


def unfit_for_proof(proposal: Proposal, search_runs: Sequence[Observation]) -> list[Reason]:
    """Finds what would keep the first candidate from a pass, whatever the held-out tasks show."""
    terms = proposal.terms(proposal.candidates[0])
    return [
        *check_coverage(search_runs),
        *check_metrics_measured(proposal, search_runs),
        *method_named(proposal.protocol.method).obstacles(terms, claims_of(terms)),
    ]


def _reasons_of(checks: NamedChecks) -> list[Reason]:
    return [reason for reasons in checks.values() for reason in reasons]
