"""The verdict on a proposal: a pure function of it, its evidence and the time."""

import time

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment, Diagnostics
from fairtrial.core.records.evidence import Evidence, Part
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.proof import calibration, eligibility, gates
from fairtrial.proof.ablation import ablate
from fairtrial.proof.coverage import uncovered
from fairtrial.proof.pairing import Paired, pairs_of, whole_pairs
from fairtrial.proof.sequential import judge

_NAMED = 20  # anomalies of each kind


def assess(proposal: Proposal, evidence: Evidence, *, now: float | None = None) -> Assessment:
    """Recompute everything from the observations. `now` is in Unix seconds."""
    blank = Assessment(
        verdict="inconclusive",
        reasons=(),
        candidate=proposal.candidates[0].id,
        proposal=evidence.proposal,
        evidence=evidence.address,
        assessed_at=time.time() if now is None else now,
        expires_at=proposal.expires_at,
    )
    try:
        if problem := eligibility.malformed(proposal, evidence):
            raise InputError(problem)
        return _in_sequence(proposal, evidence, blank)
    except (ValueError, TypeError, ArithmeticError) as error:
        reason = Reason.of(
            "invalid_ablation_evidence",
            f"The evidence is not valid: {str(error).rstrip('.')}.",
            "Restore it from its source, or seal it again with its own proposal.",
        )
        return blank.model_copy(update={"reasons": (reason,)})


def _in_sequence(proposal: Proposal, evidence: Evidence, blank: Assessment) -> Assessment:
    """A wrong pass needs the first bad candidate to pass, so each may use all of alpha."""
    general = [
        *eligibility.of_proposal(proposal),
        *eligibility.of_evidence(proposal, evidence, blank.assessed_at),
    ]
    tested: list[Assessment] = []
    for candidate, part in zip(proposal.candidates, evidence.parts, strict=False):
        timed = proposal.is_timed or not tested
        paired = Paired(proposal, part.observations, evidence.added, timed=timed)
        tested.append(_of_one(proposal, candidate, part, paired, general, blank))
        if tested[-1].verdict != "pass":
            break
    chosen = next((each for each in reversed(tested) if each.verdict == "pass"), tested[0])
    shortlist = tuple((each.candidate, each.verdict) for each in tested)
    diagnostics = chosen.diagnostics.model_copy(update={"shortlist": shortlist})
    return chosen.model_copy(update={"diagnostics": diagnostics})


def _of_one(
    proposal: Proposal,
    candidate: Candidate,
    part: Part,
    paired: Paired,
    general: list[Reason],
    blank: Assessment,
) -> Assessment:
    limits, now = proposal.thresholds, blank.assessed_at
    units = [pairs_of(proposal, paired.runs, unit) for unit in paired.units]
    finding, ablation = judge(proposal.terms(candidate), units), tuple(ablate(paired))
    whole = [whole_pairs(unit) for unit in units]
    true = calibration.report(proposal, candidate, paired, now)
    notes = [*calibration.objections(proposal, candidate, part.calibration, true)]
    doubts = [
        *general,
        *eligibility.of_capability(proposal, candidate, part.capability, now),
        *eligibility.of_runs(proposal, candidate, paired),
        *gates.too_few(limits, sum(map(bool, whole)), sum(whole)),
        *gates.unmeasured(proposal, paired.held_out),
        *uncovered(paired.held_out),
    ]
    breaches, means = (
        [*gates.regressed(proposal, paired.all_twins())],
        [*gates.beyond(limits, ablation)],
    )
    if limits.strict:
        for each in notes:
            (means if each.code == "calibration_error_exceeded" else doubts).append(each)
        notes = []
    # A mean breaches its threshold for good only once all that was planned has been seen.
    (doubts if "missing" in paired.anomalies else breaches).extend(means)
    verdict = "fail" if breaches else finding.verdict
    if doubts and verdict == "pass":
        verdict = "inconclusive"
    order = (finding.reasons, doubts) if finding.verdict == "fail" else (doubts, finding.reasons)
    return blank.model_copy(
        update={
            "verdict": verdict,
            "reasons": (*breaches, *(r for each in order for r in each)),
            "candidate": candidate.id,
            "finding": finding,
            "diagnostics": Diagnostics(
                ablation=ablation,
                calibration=true.accuracy,
                anomalies={kind: tuple(s[:_NAMED]) for kind, s in paired.anomalies.items()},
                notes=tuple(notes),
            ),
        }
    )
