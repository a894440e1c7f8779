"""The verdict on a proposal, as a pure function of the proposal, its evidence and the time.

Everything is derived again from the observations, by the method that the proposal names. Nothing
that was worked out while the proof ran is trusted, so anyone who holds the evidence gets the same
assessment. Evidence that cannot be read gives an inconclusive assessment, and never an exception
or a pass.
"""

import time
from collections.abc import Sequence

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment, Diagnostics
from fairtrial.core.records.evidence import Evidence, Part
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.proof import calibration, eligibility, thresholds
from fairtrial.proof.ablation import ablate
from fairtrial.proof.blind_spots.checks import with_blind_spots
from fairtrial.proof.claims import claims_of
from fairtrial.proof.coverage import check_coverage
from fairtrial.proof.first_units import with_caps
from fairtrial.proof.gates import GateChecks, decide, with_checked_share
from fairtrial.proof.methods import method_named
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.pairing import ScheduledRuns
from fairtrial.proof.retries import (
    ObservedUnit,
    RetryCounts,
    check_first_tries,
    check_retried_saving,
    check_retries,
    remark_on_retries,
)
from fairtrial.proof.slice_assessment import assess_slices
from fairtrial.proof.slice_reasons import SliceReasons
from fairtrial.proof.table_builder import UnitPairs, count_complete_pairs, table_of
from fairtrial.proof.unlabelled import baseline_outputs, check_outputs_vary, with_pair_counts

_ANOMALIES_SHOWN = 20  # of each kind


def assess(proposal: Proposal, evidence: Evidence, *, now: float | None = None) -> Assessment:
    """Recompute everything from the observations. `now` is in Unix seconds."""
    if now is None:
        now = time.time()
    try:
        method = method_named(proposal.protocol.method)
    except InputError:
        return _unassessed(proposal, evidence, now, eligibility.unknown_method(proposal))
    try:
        eligibility.require_well_formed(proposal, evidence)
        return _assess_shortlist(proposal, evidence, method, now)
    except (ValueError, TypeError, ArithmeticError) as error:
        reason = Reason.of(
            "invalid_ablation_evidence",
            f"The evidence is not valid: {str(error).rstrip('.')}.",
            "Restore it from its source, or seal it again with its own proposal.",
        )
        return _unassessed(proposal, evidence, now, reason)


def _unassessed(proposal: Proposal, evidence: Evidence, now: float, reason: Reason) -> Assessment:
    return Assessment(
        verdict="inconclusive",
        reasons=(reason,),
        candidate=proposal.candidates[0].id,
        proposal=evidence.proposal,
        evidence=evidence.address,
        assessed_at=now,
        expires_at=proposal.expires_at,
    )


def _assess_shortlist(
    proposal: Proposal, evidence: Evidence, method: Method, now: float
) -> Assessment:
    """Tests the candidates in their fixed sequence, up to the first that does not pass.

    A wrong pass needs the first bad candidate to pass, so each may use all of alpha.
    """
    assessor = _CandidateAssessor(proposal, evidence, method, now)
    assessments: list[Assessment] = []
    for candidate, part in zip(proposal.candidates, evidence.parts, strict=False):
        assessment = assessor.assess(candidate, part, is_first=not assessments)
        assessments.append(assessment)
        if assessment.verdict != "pass":
            break
    passes = [assessment for assessment in assessments if assessment.verdict == "pass"]
    chosen = passes[-1] if passes else assessments[0]
    shortlist = tuple((assessment.candidate, assessment.verdict) for assessment in assessments)
    diagnostics = chosen.diagnostics.model_copy(update={"shortlist": shortlist})
    return chosen.model_copy(update={"diagnostics": diagnostics})


class _CandidateAssessor:
    """Assesses the candidates of one proposal, each on its own part of the evidence."""

    def __init__(self, proposal: Proposal, evidence: Evidence, method: Method, now: float) -> None:
        self._proposal = proposal
        self._evidence = evidence
        self._method = method
        self._now = now
        self._shared_checks = {
            "proposal": eligibility.check_proposal(proposal),
            "evidence": eligibility.check_evidence(proposal, evidence, now),
        }

    def assess(self, candidate: Candidate, part: Part, *, is_first: bool) -> Assessment:
        proposal = self._proposal
        runs = ScheduledRuns(
            proposal,
            part.observations,
            self._evidence.added,
            # Unless times are compared, later candidates share the first one's baseline runs.
            check_start_times=is_first or proposal.is_timed,
        )
        candidate = with_caps(proposal, candidate, runs.by_slot)
        units = runs.units_to_test()
        finding, slice_reasons = self._test_claims(candidate, runs, units)
        retries = RetryCounts()
        for unit in runs.units:
            retries.add(proposal.protocol, unit, runs.by_slot)
        finding = finding.model_copy(update={"retries": retries.by_arm})
        ablation = ablate(runs)

        recomputed = calibration.calibration_of(proposal, candidate, runs, self._now)
        calibration_reasons = calibration.check_calibration(
            proposal, candidate, submitted=part.calibration, recomputed=recomputed
        )
        notes: list[Reason] = []
        if not proposal.thresholds.strict:
            notes = calibration_reasons
            calibration_reasons = []

        checks = self._checks(
            candidate,
            part,
            runs,
            complete_pairs=[count_complete_pairs(unit) for unit in units],
            mean_changes=thresholds.check_mean_changes(proposal.thresholds, ablation),
            calibration_reasons=calibration_reasons,
            slices=slice_reasons,
            retries=retries,
            retry_doubts=self._retry_doubts(candidate, finding, retries, units),
        )
        checks = with_blind_spots(checks, proposal, candidate, finding, runs)
        ruling = decide(finding.verdict, checks, finding_reasons=finding.reasons)
        anomalies = {
            kind: tuple(slots[:_ANOMALIES_SHOWN]) for kind, slots in runs.anomalies.items()
        }
        return Assessment(
            verdict=ruling.verdict,
            reasons=(*ruling.reasons, *thresholds.loosened_figures(proposal.thresholds)),
            candidate=candidate.id,
            finding=with_checked_share(finding, checks),
            diagnostics=Diagnostics(
                ablation=ablation,
                calibration=recomputed.accuracy,
                anomalies=anomalies,
                notes=tuple(notes),
            ),
            proposal=self._evidence.proposal,
            evidence=self._evidence.address,
            assessed_at=self._now,
            expires_at=proposal.expires_at,
        )

    def _test_claims(
        self, candidate: Candidate, runs: ScheduledRuns, units: Sequence[UnitPairs]
    ) -> tuple[Finding, SliceReasons]:
        terms = self._proposal.terms(candidate)
        claims = claims_of(terms)
        table = table_of(claims, units)
        finding = self._method.judge(terms, claims, table)
        finding = with_pair_counts(finding, self._proposal, runs.held_out)
        return assess_slices(finding, self._proposal, terms, runs, table)

    def _retry_doubts(
        self,
        candidate: Candidate,
        finding: Finding,
        retries: RetryCounts,
        units: Sequence[ObservedUnit],
    ) -> list[Reason]:
        goal, declared = self._proposal.goal, self._evidence.production_retries
        doubts = check_retries(retries, goal, production_retries=declared)
        if finding.earned_share and not declared:
            terms = self._proposal.terms(candidate)
            doubts += check_first_tries(retries, self._method, terms, units, finding.earned_share)
        return doubts + check_retried_saving(retries, goal, finding.metric, units)

    def _checks(
        self,
        candidate: Candidate,
        part: Part,
        runs: ScheduledRuns,
        *,
        complete_pairs: Sequence[int],
        mean_changes: list[Reason],
        calibration_reasons: list[Reason],
        slices: SliceReasons,
        retries: RetryCounts,
        retry_doubts: list[Reason],
    ) -> GateChecks:
        """Gathers the checks in the order of their reasons. `complete_pairs` is by unit."""
        proposal = self._proposal
        forecast_errors = []
        calibration_faults = []
        for reason in calibration_reasons:
            if reason.code == calibration.ERROR_EXCEEDED:
                forecast_errors.append(reason)
            else:
                calibration_faults.append(reason)

        declared = self._evidence.production_retries
        force_fail = {"every pair": thresholds.check_every_pair(proposal, runs.held_out_pairs())}
        withhold_pass = {
            **self._shared_checks,
            "slices": slices.withhold_pass,
            "retries": retry_doubts,
            "capability": eligibility.check_capability_report(
                proposal, candidate, part.capability, self._now
            ),
            "configs": eligibility.check_configs(proposal, candidate, runs),
            "schedule": eligibility.check_schedule(proposal, runs),
            "sample size": thresholds.check_sample_size(
                proposal.thresholds,
                units=sum(1 for count in complete_pairs if count),
                pairs=sum(complete_pairs),
            ),
            "metrics measured": thresholds.check_metrics_measured(proposal, runs.held_out),
            "coverage": check_coverage(runs.held_out),
            "outputs vary": check_outputs_vary(proposal, baseline_outputs(runs.held_out)),
            "calibration": calibration_faults,
        }
        # A mean breaches its threshold for good only once all that was planned has been seen.
        checks_of_means = {"mean changes": mean_changes, "forecast errors": forecast_errors}
        if "missing" in runs.anomalies:
            withhold_pass |= checks_of_means
        else:
            force_fail |= checks_of_means
        remarks = {
            "slices": slices.remarks,
            "retries": remark_on_retries(retries, proposal.goal, production_retries=declared),
        }
        return GateChecks(force_fail=force_fail, withhold_pass=withhold_pass, remarks=remarks)
