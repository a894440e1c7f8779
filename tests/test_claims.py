"""The list of named claims, and the gate that turns their test into a verdict."""

import numpy as np
import pytest

from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import claims_of, score_claim
from fairtrial.proof.gates import GateChecks, decide
from fairtrial.proof.methods import default_method
from fairtrial.proof.table import ArmRuns, PairedTable

UNITS = 200
TERMS = Terms(
    goal=Goal(minimize="cost_usd", margin=0.05, alpha=0.05, guardrails={"cost_usd": 0.1}),
    baseline_bound=2,
    candidate_bound=1,
    guard_bounds={"cost_usd": (3, 2)},
    planned=UNITS,
)
BREACH, DOUBT, REMARK, FOUND = (Reason.of(code, "") for code in ("b", "d", "r", "f"))


def table(faithful=1.0):
    def arm(cost, faithful):
        return ArmRuns(
            pair=np.arange(UNITS),
            scores={"quality": np.ones(UNITS), "faithful": np.full(UNITS, faithful)},
            metrics={"cost_usd": np.full(UNITS, cost)},
            late=np.zeros(UNITS, dtype=bool),
        )

    return PairedTable(
        baseline=arm(cost=1.0, faithful=1.0),
        candidate=arm(cost=0.5, faithful=faithful),
        task_of_pair=np.arange(UNITS),
        unit_of_task=np.arange(UNITS),
        exact_sums=True,
    )


def test_two_claims_on_one_column_have_their_own_names_and_ranges():
    ranges = {claim.name: claim.gain_range for claim in claims_of(TERMS)}
    assert ranges == {
        "quality": (-1, 1),
        "lower:cost_usd": (-1, 2),
        "guardrail:cost_usd": (-2, 1.1 * 3),
    }


def test_the_order_of_the_claims_changes_only_the_order_of_the_reasons():
    claims = claims_of(TERMS)
    forwards = default_method().judge(TERMS, claims, table())
    backwards = default_method().judge(TERMS, claims[::-1], table())
    assert forwards.verdict == "pass"
    assert set(forwards.reasons) == set(backwards.reasons)
    assert forwards.model_dump(exclude={"reasons"}) == backwards.model_dump(exclude={"reasons"})


@pytest.mark.parametrize(
    ("faithful", "verdict"), [(1.0, "pass"), (0.9, "inconclusive"), (0.5, "fail")]
)
def test_a_claim_on_a_further_score_is_one_more_entry(faithful, verdict):
    claims = [*claims_of(TERMS), score_claim("faithful", margin=0.1)]
    finding = default_method().judge(TERMS, claims, table(faithful))
    assert (finding.verdict, finding.quality.status) == (verdict, "proven")
    assert sum("mean faithful" in reason.message for reason in finding.reasons) == 1


@pytest.mark.parametrize("tested", ["pass", "fail", "inconclusive"])
def test_no_check_creates_a_pass_or_lifts_a_fail(tested):
    met = GateChecks(force_fail={"a": []}, withhold_pass={"b": []}, remarks={"c": [REMARK]})
    assert decide(tested, met).verdict == tested
    assert decide(tested, GateChecks(force_fail={"a": [BREACH]})).verdict == "fail"
    doubted = decide(tested, GateChecks(withhold_pass={"b": [DOUBT]})).verdict
    assert doubted == ("fail" if tested == "fail" else "inconclusive")


def test_what_decided_leads_the_reasons():
    checks = GateChecks(
        force_fail={"a": [BREACH]}, withhold_pass={"b": [DOUBT]}, remarks={"c": [REMARK]}
    )

    def reasons(tested, **options):
        return decide(tested, checks, finding_reasons=[FOUND], **options).reasons

    assert reasons("pass") == (BREACH, DOUBT, REMARK, FOUND)
    assert reasons("fail") == (BREACH, FOUND, DOUBT, REMARK)
    assert reasons("fail", refutation_first=False) == reasons("pass")
