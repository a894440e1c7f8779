"""betting/2 proves no claim that no data could refute, and asks whether a guardrail is a score."""

from typing import Literal

import numpy as np
import pytest
from golden_proofs import PROOFS, noisy_case
from paired_runs import BETTING_1, Reading, table_of
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof import methods
from fairtrial.proof.claims import claims_of

BETTING_2 = methods.method_named("betting/2")


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


class Leaky(Reading):
    """A run whose second value is the metric `leaks`."""

    @property
    def metrics(self):
        return {"leaks": self.cost}


def guarded(bounds, rise=0.1):
    goal = Goal(minimize=None, margin=0.05, alpha=0.05, guardrails={"leaks": rise})
    return Terms(goal=goal, guard_bounds={"leaks": bounds}, planned=100)


def bounded(baseline, candidate, *, ceiling=None, enforced=False):
    goal = Goal(minimize="leaks", margin=0.05, alpha=0.05)
    if ceiling is not None:
        goal = Goal(minimize=None, margin=0.05, alpha=0.05, ceiling=("leaks", ceiling))
    return Terms(
        goal=goal,
        baseline_bound=baseline,
        candidate_bound=candidate,
        candidate_enforced=enforced,
        planned=100,
    )


def judged(terms, baseline, candidate, method=BETTING_2):
    """The finding on 100 tasks of equal quality, on each of which the arms leak as given."""
    units = [[[(Leaky(1.0, baseline), Leaky(1.0, candidate))]]] * 100
    return method.judge(terms, claims_of(terms), table_of(terms, units))


def codes(result):
    return [reason.code for reason in result.reasons]


def study(store, metrics, **options):
    """A study whose small config is cheaper or better. `metrics` takes whether it is that one."""

    def agent(config, task):
        small = config.model == "small"
        quality = 0.5 if "maximize" in options and not small else 1.0
        return ft.Outcome(
            quality=quality, cost_usd=0.004 if small else 0.01, metrics=metrics(small)
        )

    budget = ft.Budget(runs=600)
    return ft.Study(
        agent, baseline=Config(), tasks=range(160), budget=budget, store=store, **options
    )


def test_a_guardrail_on_an_event_that_never_happened_is_proven_only_by_the_first_method():
    assert judged(guarded((0, 0)), 0, 0, BETTING_1).verdict == "pass"

    finding = judged(guarded((0, 0)), 0, 0)
    assert (finding.verdict, finding.guardrails["leaks"].status) == ("inconclusive", "open")
    assert codes(finding)[0] == "claim_unprovable"
    assert "margins={'no_leaks'" in finding.reasons[0].remedy
    assert finding.units_needed is None
    assert not {"more_units_needed", "pass_unlikely"} & set(codes(finding))


def test_a_guardrail_that_cannot_be_proven_can_still_be_refuted():
    assert codes(judged(guarded((0, 2)), 0, 0))[0] == "claim_unprovable"
    assert judged(guarded((0, 2)), 0, 1).verdict == "fail"


@pytest.mark.parametrize(
    "terms",
    [
        guarded((2, 0)),
        guarded((2, 0.5)),
        bounded(2, 0),
        bounded(2, 0.5, ceiling=1),
        bounded(2, 0.5, ceiling=1, enforced=True),
        bounded(2, 0, ceiling=0.1),
    ],
)
def test_a_low_cap_no_longer_proves_a_claim_that_the_runs_break(terms):
    assert judged(terms, 1, 5, BETTING_1).metrics[0].status == "proven"
    assert judged(terms, 1, 5).metrics[0].status == "refuted"


@pytest.mark.parametrize("terms", [guarded((2, 0)), bounded(2, 0), bounded(2, 0.5, ceiling=1)])
def test_a_true_claim_is_still_proven_under_its_raised_cap(terms):
    assert judged(terms, 1, 0).verdict == "pass"


@pytest.mark.slow
def test_whatever_the_bounds_a_claim_that_some_runs_prove_is_refuted_by_others():
    rng = np.random.default_rng(0)
    proven = 0
    for _ in range(30):
        baseline, candidate, ceiling = rng.choice([0, 0, 0.3, 1, 4], 3).tolist()
        for terms in (
            guarded((baseline, candidate)),
            bounded(baseline, candidate),
            bounded(baseline, candidate, ceiling=ceiling),
        ):
            capped = BETTING_2.capped(terms, claims_of(terms))
            assert BETTING_2.capped(terms, capped) == capped
            is_proven = judged(terms, baseline, 0).metrics[0].status == "proven"
            assert is_proven != bool(BETTING_2.obstacles(terms, claims_of(terms)))
            if is_proven:
                proven += 1
                assert judged(terms, 0, 100).verdict == "fail"
    assert 30 < proven < 90


@pytest.mark.parametrize(
    ("baseline", "candidate", "asked"), [(0.9, 0.45, True), (0.9, 0.88, False), (9, 0.45, False)]
)
def test_a_guardrail_from_0_to_1_that_fell_sharply_is_asked_about(baseline, candidate, asked):
    finding = judged(guarded((2 * baseline, 2 * candidate)), baseline, candidate)
    assert ("guardrail_may_be_a_score" in codes(finding)) == asked


@pytest.mark.parametrize("candidate", [0.5, 1.1, 2])
def test_a_guardrail_says_that_lower_is_better_however_it_stands(candidate):
    messages = [reason.message for reason in judged(guarded((2, 4)), 1, candidate).reasons]
    assert "lower is better" in next(message for message in messages if "leaks" in message)


@pytest.mark.parametrize("name", ["pass", "fail", "too many gaps", "better quality"])
def test_where_no_cap_is_raised_the_methods_measure_the_same(name):
    first, second = (
        noisy_case(**PROOFS[name], method=method).assess().finding
        for method in ("betting/1", "betting/2")
    )
    assert (first.verdict, first.missing) == (second.verdict, second.missing)
    for old, new in zip(
        [first.quality, *first.metrics], [second.quality, *second.metrics], strict=True
    ):
        assert (old.baseline, old.candidate) == (new.baseline, new.candidate)
        assert old.evidence_against == pytest.approx(new.evidence_against)


@pytest.mark.parametrize(
    "goal", [{"guardrails": {"leaks": 0}}, {"maximize": "quality", "ceiling": {"leaks": 0.01}}]
)
def test_a_study_spends_no_held_out_task_on_an_event_that_search_never_met(tmp_path, goal):
    rare = study(tmp_path, lambda small: {"leaks": 0}, **goal)
    rare.search()
    result = rare.run()
    assert (result.verdict, codes(result)) == ("inconclusive", ["claim_unprovable"])
    plan = rare.plan()
    assert plan.unseen_units >= plan.held_out_tasks
    assert not plan.under_proof


@pytest.mark.slow
def test_a_study_freezes_a_cap_above_its_ceiling_and_verifies(tmp_path):
    capped = study(tmp_path, lambda small: {}, maximize="quality", ceiling={"cost_usd": 0.02})
    capped.search()
    result = capped.run()
    proposal, _ = capped.evidence()
    assert (result.verdict, proposal.protocol.method) == ("pass", "betting/2")
    assert proposal.candidates[0].bounds["cost_usd"][1] == 0.04
    assert capped.verify().ok


@pytest.mark.slow
def test_a_verdict_of_the_first_method_stands_and_verifies_under_its_own_rules(
    tmp_path, monkeypatch
):
    earlier = study(tmp_path, lambda small: {"leaks": 0}, guardrails={"leaks": 0})
    with monkeypatch.context() as first_release:
        first_release.setattr(methods, "DEFAULT_METHOD", "betting/1")
        earlier.search()
        assert earlier.run().verdict == "pass"
    verification = earlier.verify()
    assert (verification.ok, verification.verdict) == (True, "pass")


@pytest.mark.slow
def test_the_question_about_a_guardrail_reaches_the_report(tmp_path):
    def metrics(small):
        return {"grounded": 0.4 if small else 0.9}

    mistaken = study(tmp_path / "store", metrics, guardrails={"grounded": 0.05})
    assert mistaken.run().verdict == "pass"
    assert "really a score" in mistaken.report(tmp_path / "report.md").read_text(encoding="utf-8")


def test_compare_proves_no_saving_by_a_cap_of_0():
    rows = [{"system": "old", "task": n, "quality": 1, "cost_usd": 0} for n in range(100)]
    rows += [{"system": "new", "task": n, "quality": 1, "cost_usd": 0} for n in range(100)]
    finding = ft.compare(rows, baseline="old", minimize="cost_usd").finding
    assert codes(finding)[0] == "claim_unprovable"
    assert "bound" in finding.reasons[0].remedy
