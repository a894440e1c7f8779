"""Each reason, from a passing proposal with one thing changed."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_runner import FROZEN, LIMITS, NOW, Case

import fairtrial as ft
from fairtrial.evidence import (
    Evidence,
    Forecast,
    Goal,
    Look,
    Proposal,
    Unit,
    assess,
    calibrate,
    check_capability,
)
from fairtrial.metering.meter import Meter

DAY = 86_400
PROTOCOL = Case().proposal.protocol


def blocking(found):
    """The codes of the reasons, without those that only say what was proven or assumed."""
    remarks = ("_proven", "bound_not_enforced", "stopped_early", "missing_runs", "metric_unknown")
    return {each.code for each in found.reasons if not each.code.endswith(remarks)}


def edited(record, **changes):
    return record.model_copy(update=changes)


def run(condition, /, place=0, **changes):
    """Changes one run of a condition, or with `place=None` all of them."""

    def change(case):
        own = [i for i, each in enumerate(case.runs) if each.condition == condition]
        for i in own if place is None else [own[place]]:
            was = case.runs[i]
            case.runs[i] = edited(
                was, **{n: v(getattr(was, n)) if callable(v) else v for n, v in changes.items()}
            )

    return change


def metrics(condition, place=None, **changes):
    def changed(was):
        return {name: value for name, value in (was | changes).items() if value is not None}

    return run(condition, place, metrics=changed)


def trace(**changes):
    return run("candidate", trace=lambda was: (was[0], was[1]._replace(**changes)))


def later(name, **changes):
    """Changes the capability or the calibration."""
    return lambda case: case.later.update({name: lambda was: edited(was, **changes)})


def cohort(**changes):
    def change(was):
        return edited(was, cohort=edited(was.cohort, **changes))

    return lambda case: case.later.update(calibration=change)


def forecasts(count=80, latency=-400):
    return [
        Forecast(f"t{n}", metric, change, change - 1, change + 1)
        for n in range(count)
        for metric, change in (("latency_ms", latency), ("cost_usd", -0.006))
    ]


def swap(case):
    case.runs[0], case.runs[1] = case.runs[1], case.runs[0]


def share_a_trace(case):
    first, second = (i for i, each in enumerate(case.runs[:4]) if each.condition == "candidate")
    case.runs[second] = edited(case.runs[second], trace=case.runs[first].trace)


@pytest.mark.parametrize("strict", [False, True])
def test_good_evidence_passes_and_authorises_nothing(strict):
    found = Case(strict=strict).assess()
    assert (found.verdict, blocking(found)) == ("pass", set())
    assert found.to_json()["enforcement_authorized"] is False


EITHER = [
    ("evidence_expired_or_future", {}, lambda case: setattr(case, "sealed_at", NOW + 60)),
    ("future_observations", {}, run("baseline", ended=NOW + 60)),
    ("synthetic_evidence", {"synthetic": True}, None),
    ("held_out_reused", {"search_tasks": ["t3"]}, None),
    ("held_out_reused", {}, lambda case: case.looks.append(Look("t3", "revealed", FROZEN - 1))),
    ("held_out_reused", {}, lambda case: case.looks.append(Look("t3", "searched", FROZEN + 1))),
    ("uncertainty_settings_insufficient", {"confidence": 0.9}, None),
    ("uncertainty_settings_insufficient", {"resamples": 199}, None),
    ("capability_evidence_ineligible", {}, later("capability", passed=False)),
    ("capability_evidence_ineligible", {}, later("capability", checks=0)),
    ("capability_evidence_ineligible", {}, later("capability", checked_at=NOW - 31 * DAY)),
    ("capability_evidence_ineligible", {}, later("capability", version="other")),
    ("capability_evidence_ineligible", {}, later("capability", limits="other")),
    ("capability_evidence_ineligible", {}, lambda c: c.later.update(capability=lambda _: None)),
    ("policy_configuration_mismatch", {}, run("candidate", config="other")),
    ("policy_configuration_mismatch", {}, run("candidate", limits=None)),
    ("quality_threshold_mismatch", {"margin": 0.1}, None),
    ("invalid_ablation_evidence", {}, run("baseline", ended=FROZEN)),
    ("invalid_ablation_evidence", {}, metrics("baseline", 0, cost_usd=-1)),
    ("invalid_ablation_evidence", {}, lambda case: case.added.append(Unit("t3", ("t3",)))),
    ("incomplete_or_mismatched_observations", {}, lambda case: case.runs.append(case.runs[-1])),
    ("incomplete_or_mismatched_observations", {}, swap),
    ("incomplete_or_mismatched_observations", {}, run("baseline", -1, repetition=1)),
    ("incomplete_or_mismatched_observations", {}, run("baseline", -1, began=FROZEN - 0.001)),
    ("held_out_sample_too_small", {"thresholds": {"min_tasks": 81}}, None),
    ("cost_evidence_missing", {}, run("baseline", None, cost_basis=("calculated",))),
    ("decision_coverage_incomplete", {}, run("candidate", trace=None)),
    ("decision_coverage_incomplete", {}, run("candidate", trace=lambda was: was[1:])),
    ("decision_coverage_incomplete", {}, run("candidate", capture_errors=("lost",))),
    ("decision_coverage_incomplete", {}, metrics("candidate", 0, model_calls=2)),
    ("decision_coverage_incomplete", {}, metrics("candidate", 0, cost_usd=0.003)),
    ("decision_coverage_incomplete", {}, trace(time=FROZEN + 500)),
    ("decision_coverage_incomplete", {}, trace(mode="off")),
    ("decision_coverage_incomplete", {}, share_a_trace),
    ("decision_coverage_incomplete", {}, trace(decision="denied")),
    (
        "decision_coverage_incomplete",
        {},
        run("candidate", trace=lambda was: (was[0]._replace(usage={"cost_usd": 5}), was[1])),
    ),
    ("cost_evidence_missing", {}, trace(basis="unknown")),
    ("incomplete_or_mismatched_observations", {}, run("baseline", None, began=NOW - 9, ended=NOW)),
]
STRICT = [
    ("quality_threshold_mismatch", {"min_quality": 0.9}, None),
    ("incomplete_or_mismatched_observations", {"shadow": False}, None),
    ("incomplete_or_mismatched_observations", {}, lambda case: case.runs.pop()),
    ("held_out_sample_too_small", {"thresholds": {"min_pairs": 81}}, None),
    ("incomplete_or_mismatched_observations", {}, run("shadow", status="crashed")),
    ("latency_evidence_missing", {}, metrics("candidate", 0, latency_ms=None)),
    ("cost_evidence_missing", {}, metrics("baseline", -1, cost_usd=None)),
    ("cost_evidence_missing", {"basis": "calculated"}, None),
    ("invalid_or_missing_calibration", {}, lambda c: c.later.update(calibration=lambda _: None)),
    ("invalid_or_missing_calibration", {}, later("calibration", accuracy={})),
    ("calibration_inventory_incomplete", {}, later("calibration", inventory=())),
    ("calibration_expired_or_future", {}, later("calibration", expires_at=NOW - 1)),
    ("calibration_expired_or_future", {}, later("calibration", made_at=NOW + 60)),
    ("calibration_context_mismatch", {}, cohort(workload="other")),
    ("calibration_cost_basis_mismatch", {}, cohort(cost_basis=("calculated",))),
    ("calibration_evidence_missing_or_small", {"forecasts": forecasts(19)}, None),
]
BREACHES = [
    ("held_out_quality_ineligible", {}, run("candidate", -1, quality=0.99)),
    ("held_out_quality_ineligible", {}, run("baseline", -1, quality=0.9)),
    ("performance_threshold_failed", {"thresholds": {"max_latency_change_ms": -401}}, None),
    ("shadow_overhead_exceeded", {}, metrics("shadow", latency_ms=1011)),
    ("cost_regression", {"thresholds": {"max_cost_change_usd": -0.007}}, None),
    ("calibration_error_exceeded", {"forecasts": forecasts(latency=-299)}, None),
]


@pytest.mark.parametrize(
    ("strict", "verdict", "code", "options", "change"),
    [
        *((False, "inconclusive", *each) for each in EITHER),
        *((True, "inconclusive", *each) for each in STRICT),
        *((True, "fail", *each) for each in BREACHES),
    ],
)
def test_one_change_gives_its_reason_alone(strict, verdict, code, options, change):
    case = Case(strict=strict, **options)
    if change:
        change(case)
    found = case.assess()
    assert (found.verdict, blocking(found)) == (verdict, {code})
    assert found.reasons[0].remedy


def test_evidence_lasts_thirty_days_from_the_freeze():
    case = Case()
    assert case.assess(FROZEN + 30 * DAY).verdict == "pass"
    assert blocking(case.assess(FROZEN + 30 * DAY + 1)) == {"evidence_expired_or_future"}


def test_no_comparison_and_the_default_thresholds_own_reasons():
    alone = Case()
    alone.runs = [each for each in alone.runs if each.condition == "baseline"]
    assert "missing_held_out_comparison" in blocking(alone.assess())
    worse = Case()
    run("candidate", None, status="crashed")(worse)  # whatever quality it claims
    assert (worse.assess().verdict, blocking(worse.assess())) == (
        "fail",
        {"held_out_quality_ineligible"},
    )
    dearer = Case()
    metrics("baseline", cost_usd=0.001)(dearer)
    assert (dearer.assess().verdict, dearer.assess().reasons[0].code) == ("fail", "cost_regression")


def test_by_default_calibration_is_reported_and_does_not_gate():
    found = Case(forecasts=forecasts(latency=0)).assess()
    assert found.verdict == "pass"
    assert [each.code for each in found.diagnostics.notes] == ["calibration_error_exceeded"]
    latency = found.diagnostics.calibration["latency_ms"]
    assert (latency.tasks, latency.error, latency.coverage) == (80, 400, 0)


def test_dropping_the_candidates_losses_does_not_help_it():
    case = Case()
    lost = {f"t{n}" for n in range(0, 80, 4)}
    case.runs = [each for each in case.runs if each.task not in lost]
    found = case.assess()
    assert found.verdict == "inconclusive" and len(found.diagnostics.anomalies["missing"]) == 20


def test_the_floor_and_the_ranges_cannot_be_passed():
    for wrong in ({"min_tasks": 19}, {"evidence_days": math.inf}, {"min_quality": 0.5}, {"x": 1}):
        with pytest.raises(ft.InputError, match="Thresholds"):
            ft.Thresholds(**wrong)
    with pytest.raises(ft.InputError, match="at most 5,000,000"):
        Case(tasks=1000, repetitions=10_000)


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path, value


@pytest.mark.slow
def test_editing_any_stored_field_is_caught():
    case = Case(strict=True)
    text = json.dumps([case.proposal.to_json(), case.evidence().to_json()])

    def verdict(proposal, evidence):
        return assess(Proposal(**proposal), Evidence(**evidence), now=NOW).verdict

    assert verdict(*json.loads(text)) == "pass"
    paths, read = [*leaves(json.loads(text))], 0
    for (*parents, last), value in paths:
        place = stored = json.loads(text)
        for key in parents:
            place = place[key]
        other = {bool: not value, str: f"{value}x", type(None): 1, list: ["x"], dict: {"x": 1}}
        place[last] = other[type(value)] if type(value) in other else value + 1
        try:
            assert verdict(*stored) == "inconclusive", (parents, last)
            read += 1
        except ft.InputError:
            pass
    assert read > len(paths) / 2 > 60


def test_the_shortlist_promotes_the_last_that_passed_and_stops_at_the_first_that_did_not():
    def promoted(*qualities):
        cases = [Case(candidates=3, which=n) for n in range(3)]
        for case, quality in zip(cases, qualities, strict=True):
            run("candidate", None, quality=quality)(case)
        proposal = cases[0].proposal
        evidence = Evidence.sealed(proposal, [each.part() for each in cases], now=NOW)
        found = assess(proposal, evidence, now=NOW)
        return found.verdict, proposal.candidate(found.candidate).config["n"]

    assert promoted(1, 1, 1) == ("pass", 2)
    assert promoted(1, 0, 1) == ("pass", 0)
    assert promoted(0, 1, 1) == ("fail", 0)


def test_the_ablation_weights_tasks_equally_in_each_cache_condition():
    case = Case(strict=True, repetitions=2, cache_conditions=("cold", "warm"))
    for place, each in enumerate(case.runs):
        if (each.condition, each.cache, each.task) == ("candidate", "cold", "t0"):
            slow = {"latency_ms": 8600} if each.repetition else {}
            case.runs[place] = edited(each, metrics=slow)
    table = {(c.condition, c.cache): c for c in case.assess().diagnostics.ablation}
    cold = table["candidate", "cold"].changes["latency_ms"]
    assert (cold.change, cold.tasks, cold.pairs) == (-300, 80, 159) and cold.low < -300 < cold.high
    assert table["candidate", "warm"].changes["latency_ms"].high == -400
    assert table["shadow", None].changes["latency_ms"].change == 2
    assert table["candidate", None].planned_pairs == 320


@given(st.integers(0, 2**32))
def test_the_schedule_has_each_run_once_and_no_condition_leads(seed):
    protocol = edited(PROTOCOL, seed=seed, repetitions=5)
    slots = protocol.schedule()
    assert len({*slots}) == len(slots) == 800
    assert 140 < sum(each.condition == "baseline" for each in slots[::2]) < 260
    assert protocol.schedule(protocol.held_out[3:4]) == slots[30:40]


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("cap", [0, 1, 5000])
def test_the_capability_check_exercises_every_limit(mode, cap):
    names = "model_calls tool_calls iterations retries tokens cost_usd seconds".split()  # noqa: SIM905
    found = check_capability(ft.Limits(mode=mode, **{f"max_{n}": cap for n in names}), version="v")
    assert found.passed and found.checks == (15 if cap else 8)


def test_the_capability_check_notices_limits_that_do_not_hold(monkeypatch):
    monkeypatch.setattr(Meter, "_exceeded_limit", lambda *_: None)
    assert not check_capability(LIMITS, version="v").passed


def test_a_calibration_has_an_address_of_its_own():
    case = Case()
    made = (
        calibrate(case.proposal, case.candidate, case.runs, now=now) for now in (NOW, NOW, FROZEN)
    )
    first, second, third = (each.address for each in made)
    assert first == second != third


def test_a_guardrail_needs_its_uncapped_mean_too():
    goal = Goal(minimize="cost_usd", margin=0.05, alpha=0.05, guardrails={"latency_ms": 0.1})
    case = Case(goal=goal)
    assert case.assess().verdict == "pass"
    metrics("candidate", 0, latency_ms=1e6)(case)
    assert {"uncapped_mean_not_lower", "bound_exceeded"} <= blocking(case.assess())
    assert np.isclose(case.assess().finding.guardrails["latency_ms"].uncapped_candidate, 13_092.5)


def test_runs_after_the_bets_have_won_still_count_and_a_tighter_gate_applies():
    case = Case(tasks=200)
    for place in range(80, 200):
        run("candidate", place, quality=0)(case)
    assert case.assess().verdict == "fail"
    gated = Case(min_quality=0.95)
    run("baseline", quality=0.3)(gated)
    assert (gated.assess().verdict, Case(margin=0.001).assess().verdict) == ("fail", "inconclusive")
