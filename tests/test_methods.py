"""A method's name selects its code, and each method decides as it did when it was pinned."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from golden_proofs import COMPARISONS, PROOFS, comparison, finding_named, noisy_case
from own_runner import CHEAPER, Case
from second_method import SecondMethod

import fairtrial as ft
from fairtrial.proof import methods
from fairtrial.proof.live import LiveProof

RELEASED = json.loads((Path(__file__).parent / "vectors" / "betting_1.json").read_text())
PINNED = json.loads((Path(__file__).parent / "vectors" / "betting_2.json").read_text())
BETTING_1 = methods.method_named("betting/1")
# The chance that a task is lost, the share of fractional scores after the first ten, and the plan.
PASS_OR_FAIL = {
    "exact, at the end of the plan": (0.012, 0, 120),
    "exact, on a run with no loss": (0, 0, 300),
    "exact, with later fractions": (0.02, 0.05, 120),
    "exact, and past the plan": (0.08, 0, 60),
    "in rounds of a long plan": (0.04, 0, 20_000),
}


@pytest.fixture
def second_method(monkeypatch):
    monkeypatch.setitem(methods.METHODS, SecondMethod.name, SecondMethod())
    return methods.method_named("test/2")


def flattened(value, path=""):
    if not isinstance(value, dict):
        return {path: value}
    leaves = {}
    for key, child in value.items():
        leaves |= flattened(child, f"{path}/{key}")
    return leaves


def betting_2_finding(name):
    if name in PROOFS:
        finding = noisy_case(**PROOFS[name], method="betting/2").assess().finding
    elif name in COMPARISONS:
        finding = comparison(**COMPARISONS[name]).finding
    else:
        lost, fractions, planned = PASS_OR_FAIL[name]
        rng, rows = random.Random(3), []
        for task in range(1500 if planned > 1500 else 120):
            draw, cost = rng.random(), 0.2 + rng.random() ** 2
            new = 0.7 if task >= 10 and rng.random() < fractions else float(draw >= lost)
            rows.append({"system": "old", "task": task, "quality": int(draw < 0.95), "cost": cost})
            cost *= 0.4 + 0.8 * rng.random()
            rows.append({"system": "new", "task": task, "quality": new, "cost": cost})
        finding = ft.compare(rows, baseline="old", minimize="cost", planned=planned).finding
    figures = {"verdict", "units_needed", "loss_bound", "safe_share"}
    of_effects = {"status", "low", "high", "evidence", "evidence_against"}
    return {
        path: value
        for path, value in flattened(finding.to_json()).items()
        if path.rpartition("/")[2] in figures | of_effects
    }


def units_until_decided(case):
    proof = LiveProof(case.proposal, case.candidate)
    runs = {run.slot: run for run in case.runs}
    for unit in case.proposal.protocol.held_out:
        proof.add(unit, runs)
        if proof.decided:
            return proof.units
    return None


@pytest.mark.parametrize("name", [*PROOFS, *COMPARISONS])
def test_betting_1_finds_what_the_first_release_found(name, monkeypatch):
    monkeypatch.setattr(methods, "DEFAULT_METHOD", "betting/1")  # which `compare` takes
    # The tolerance allows only for another platform's logarithm.
    released = {
        path: pytest.approx(value, rel=1e-9, abs=0) if isinstance(value, float) else value
        for path, value in flattened(RELEASED["findings"][name]).items()
    }
    assert flattened(finding_named(name)) == released


@pytest.mark.parametrize("name", [*PROOFS, *COMPARISONS, *PASS_OR_FAIL])
def test_betting_2_finds_what_was_pinned(name, monkeypatch):
    monkeypatch.setattr(methods, "DEFAULT_METHOD", "betting/2")
    pinned = {
        path: pytest.approx(value, rel=1e-8, abs=0) if isinstance(value, float) else value
        for path, value in PINNED[name].items()
    }
    assert betting_2_finding(name) == pinned


def test_betting_1_has_the_power_of_the_first_release():
    for margin, units in RELEASED["fewest_units"].items():
        assert BETTING_1.fewest_units(CHEAPER.model_copy(update={"margin": float(margin)})) == units
    for units, margin in RELEASED["smallest_margin"].items():
        assert BETTING_1.smallest_margin(int(units), 0.05) == margin


def test_betting_1_bounds_a_run_by_its_limit_or_at_twice_the_largest():
    assert BETTING_1.bound(largest=3, limit=None) == 6
    assert BETTING_1.bound(largest=3, limit=10) == 10
    assert BETTING_1.bound(largest=3, limit=0) == 0


def test_betting_1_requires_slack_for_noise_and_for_growth():
    slack = BETTING_1.required_slack(np.array([0, 0.1]), alpha=0.05, units=100, worst_loss=1)
    assert slack == pytest.approx([0.9 * np.log(20) / 100, 1.2 * 1.6448536 * 0.1])


def test_every_method_is_listed_under_its_own_name():
    assert [method.name for method in methods.METHODS.values()] == list(methods.METHODS)


def test_the_name_in_the_proposal_selects_the_method(second_method):
    # Lower stakes need more units than these 80 to prove the same runs.
    assert BETTING_1.fewest_units(CHEAPER) <= 80 < second_method.fewest_units(CHEAPER)
    assert Case(method="betting/1").assess().verdict == "pass"
    assert Case(method="test/2").assess().verdict == "inconclusive"
    assert Case(method="test/2", tasks=120).assess().verdict == "pass"

    first, second = (Case(method=name, tasks=120) for name in ("betting/1", "test/2"))
    assert units_until_decided(first) < units_until_decided(second)


def test_a_new_default_serves_compare_and_leaves_earlier_proposals_alone(
    second_method, monkeypatch
):
    earlier, before = noisy_case().assess(), comparison(minimize="cost_usd")
    monkeypatch.setattr(methods, "DEFAULT_METHOD", second_method.name)
    assert noisy_case().assess().finding == earlier.finding

    after = comparison(minimize="cost_usd")
    assert after.finding.quality.evidence != before.finding.quality.evidence
    # The interval lies in a range that the bounds set, and takes no stakes from the method.
    assert after.finding.metric.low < before.finding.metric.low


def test_an_unknown_method_is_inconclusive_and_never_a_pass():
    case = Case(method="betting/99")
    assessment = case.assess()
    (reason,) = assessment.reasons
    assert (assessment.verdict, assessment.finding) == ("inconclusive", None)
    assert reason.code == "unknown_method"
    assert "'betting/99'" in reason.message
    assert "Upgrade" in reason.remedy
    with pytest.raises(ft.InputError, match="betting/99"):
        LiveProof(case.proposal, case.candidate)


@pytest.mark.parametrize("name", ["pass", "fail", "past the plan", "groups of repeated tasks"])
def test_a_live_proof_stops_at_the_first_unit_on_which_assess_decides(name):
    case = noisy_case(**PROOFS[name])
    units, protocol, runs = units_until_decided(case), case.proposal.protocol, case.runs

    def verdict_on(count):
        case.runs = runs[: protocol.runs(protocol.held_out[:count])]
        return case.assess().verdict

    assert verdict_on(units - 1) == "inconclusive" != verdict_on(units)


def test_a_live_proof_under_strict_runs_the_whole_plan_unless_a_pair_regresses():
    case = Case(strict=True, tasks=120)
    assert units_until_decided(Case(tasks=120)) < units_until_decided(case) == 120
    for place, run in enumerate(case.runs):
        if (run.task, run.condition) == ("t6", "candidate"):
            case.runs[place] = run.model_copy(update={"quality": 0.99})
    assert units_until_decided(case) == 7
