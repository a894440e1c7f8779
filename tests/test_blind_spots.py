"""Ordinary agents whose claims are true of the proof's runs, and mislead about production."""

from typing import Literal

import numpy as np
import pytest
from own_runner import CHEAPER, NOW, Case
from pydantic import BaseModel
from simulated import study

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.evidence import Evidence, assess
from fairtrial.proof.methods import DEFAULT_METHOD


class Choice(BaseModel):
    model: Literal["large", "small"] = "large"


class Caching(BaseModel):
    cache: bool = False


def run(store, agent, **options):
    defaults = {"baseline": Choice(), "budget": ft.Budget(runs=4000), "margin": 0.1}
    made = study(store, agent, **defaults | {"tasks": [{"n": n} for n in range(200)]} | options)
    result = made.run()
    assert made.verify().ok
    return result


def said(result):
    return {reason.code: reason.message for reason in result.reasons}


class Unlimited(Case):
    limits = None


def assessed(values, *, method=DEFAULT_METHOD, **options):
    """`values(run, earlier)` gives (quality, cost), knowing the earlier runs of the same task."""
    case = Unlimited(method=method, **options)
    by_task = {}
    for position, observation in enumerate(case.runs):
        earlier = by_task.setdefault(observation.task, [])
        quality, cost = values(observation, earlier)
        metrics = {} if cost is None else {"cost_usd": cost}
        case.runs[position] = observation.model_copy(
            update={"quality": quality, "metrics": metrics}
        )
        earlier.append(case.runs[position])
    return case.assess()


def price(run):
    return 0.004 if run.condition == "candidate" else 0.01


@pytest.mark.slow
def test_a_cache_that_only_repetitions_hit_is_no_saving(tmp_path):
    answers = {}

    def agent(config, task):
        ft.charge(cost_usd=0.001 if config.cache else 0)
        if not config.cache or task["n"] not in answers:
            ft.charge(cost_usd=0.01)
        if config.cache:
            answers[task["n"]] = 1.0
        return 1.0

    result = run(tmp_path, agent, baseline=Caching(), repetitions=3)
    assert (result.finding.verdict, result.verdict) == ("pass", "inconclusive")
    assert "0.011 for the candidate and 0.01 for the baseline" in said(result)["carry_over"]


def test_answers_copied_from_the_other_arm_prove_nothing_of_quality():
    def values(run, earlier):
        if earlier:
            return earlier[0].quality, 0.0
        is_hard = int(run.task[1:]) % 3 == 0
        return float(run.condition == "baseline" or not is_hard), price(run)

    assessment = assessed(values, tasks=200)
    assert (assessment.finding.verdict, assessment.verdict) == ("pass", "inconclusive")
    assert "mean quality is 0.6" in said(assessment)["carry_over"]


def test_a_memory_of_the_same_task_is_no_gain_in_quality():
    def values(run, earlier):
        remembers = run.condition == "candidate" and run.repetition > 0
        return float(remembers or int(run.task[1:]) % 2), 0.01

    better = Goal(minimize=None, margin=0, alpha=0.05)
    assessment = assessed(values, goal=better, margin=0, repetitions=3)
    assert (assessment.finding.verdict, assessment.verdict) == ("pass", "inconclusive")
    assert "carry_over" in said(assessment)


def test_a_ceiling_must_hold_with_a_cold_cache():
    under_ceiling = Goal(minimize=None, margin=0.05, alpha=0.05, ceiling=("cost_usd", 0.006))
    assessment = assessed(lambda run, earlier: (1, 0.002 if earlier else 0.007), goal=under_ceiling)
    assert (assessment.finding.verdict, assessment.verdict) == ("pass", "inconclusive")


def test_a_saving_that_survives_a_shared_cache_passes_with_its_true_figures():
    assessment = assessed(lambda run, earlier: (1, price(run) + (0 if earlier else 0.003)))
    assert assessment.verdict == "pass"
    assert "0.007 for the candidate and 0.013 for" in said(assessment)["first_runs_differ"]


def test_a_later_candidate_of_a_shortlist_finds_every_cache_warm():
    cases = [Unlimited(method=DEFAULT_METHOD, candidates=2, which=which) for which in (0, 1)]
    for which, case in enumerate(cases):
        for position, run in enumerate(case.runs):
            is_cold = position % 2 == 0 and (which == 0 or run.condition == "baseline")
            metrics = {"cost_usd": price(run) + 0.003 * is_cold}
            case.runs[position] = run.model_copy(update={"metrics": metrics})
    proposal = cases[0].proposal
    evidence = Evidence.sealed(proposal, [case.part() for case in cases], now=NOW)
    shortlist = assess(proposal, evidence, now=NOW).diagnostics.shortlist
    assert [verdict for _, verdict in shortlist] == ["pass", "inconclusive"]


@pytest.mark.slow
def test_a_cache_with_no_true_saving_rarely_passes():
    rng = np.random.default_rng(0)

    def values(run, earlier):
        is_hit = run.condition == "candidate" and run.repetition > 0
        return 1, 0.0 if is_hit else 0.004 * rng.lognormal(0, 0.3)

    assessments = [assessed(values, repetitions=2, resamples=200) for _ in range(40)]
    assert sum(assessment.finding.verdict == "pass" for assessment in assessments) >= 36
    # Two are expected at an alpha of 5%, and six is three standard errors more.
    assert sum(assessment.verdict == "pass" for assessment in assessments) <= 6


def test_a_released_verdict_keeps_its_own_rules():
    def values(run, earlier):
        return 1, 0.0 if earlier else price(run)

    assert "carry_over" not in said(assessed(values, method="betting/1", tasks=200))


@pytest.mark.slow
@pytest.mark.parametrize(("repetitions", "proofs"), [(1, 50), (3, 20)])
def test_noise_withholds_no_pass_as_carry_over(repetitions, proofs):
    rng = np.random.default_rng(0)

    def values(run, earlier):
        accuracy = 0.9 if run.condition == "candidate" else 0.7
        return float(rng.random() < accuracy), price(run) * rng.lognormal(-0.5, 0.7)

    assessments = [
        assessed(values, goal=CHEAPER, repetitions=repetitions, resamples=200)
        for _ in range(proofs)
    ]
    assert sum(assessment.verdict == "pass" for assessment in assessments) >= proofs / 2
    assert not any("carry_over" in said(assessment) for assessment in assessments)
    assert sum("first_runs_differ" in said(assessment) for assessment in assessments) <= 1


def test_an_escalation_of_unknown_cost_is_not_counted_as_a_cheap_run(tmp_path):
    def agent(config, task):
        if config.model == "large":
            return ft.Outcome(quality=1, cost_usd=0.01)
        return ft.Outcome(quality=1, cost_usd=None if task["n"] % 3 == 0 else 0.001)

    result = run(tmp_path, agent)
    assert (result.finding.verdict, result.verdict) == ("pass", "inconclusive")
    assert "against 0 of the baseline's" in said(result)["candidate_usage_unknown"]


def test_a_few_hangs_outweigh_many_quick_runs():
    faster = Goal(minimize="latency_ms", margin=0.05, alpha=0.05)
    case = Unlimited(method=DEFAULT_METHOD, goal=faster, tasks=200)
    assert case.assess().verdict == "pass"
    for position, run in enumerate(case.runs):
        if run.condition == "candidate" and run.task in ("t10", "t110"):
            hang = {"status": "crashed", "quality": 0, "metrics": {}, "ended": run.began + 60}
            case.runs[position] = run.model_copy(update=hang)
    assessment = case.assess()
    assert (assessment.finding.verdict, assessment.verdict) == ("pass", "inconclusive")
    assert "is 1,194, and the claim allows 1,000" in said(assessment)["uncapped_mean_not_lower"]


def test_the_baseline_keeps_its_private_attributes_in_the_proof(tmp_path):
    class Primed(Choice):
        _examples: int = 0

    def agent(config, task):
        cost = 0.01 if config.model == "large" else 0.001
        return ft.Outcome(quality=0.9 + config._examples / 100, cost_usd=cost)

    baseline = Primed()
    baseline._examples = 2
    quality = run(tmp_path, agent, baseline=baseline).finding.quality
    assert (quality.baseline, quality.candidate) == pytest.approx((0.92, 0.9))


def test_costs_that_both_arms_lose_alike_still_pass():
    rng = np.random.default_rng(0)
    assessment = assessed(
        lambda run, _: (1, None if rng.random() < 0.05 else price(run)), tasks=200
    )
    assert assessment.verdict == "pass"
    assert assessment.finding.metric.unmeasured.candidate > 6


@pytest.mark.parametrize(("harmed", "verdict"), [({"large"}, "inconclusive"), (set(), "pass")])
def test_an_outage_that_the_agent_hides_is_no_win_over_the_baseline(tmp_path, harmed, verdict):
    def agent(config, task):
        ft.charge(cost_usd=0.01 if config.model == "large" else 0.001)
        if task["n"] >= 100 and (config.model in harmed or not harmed):
            return float(task["n"] % 4 == 0)
        return float(task["n"] % 10 > 0)

    tasks = [{"n": n} for n in range(200)]
    result = run(tmp_path, agent, tasks=tasks[:100], held_out=tasks[100:])
    assert (result.finding.verdict, result.verdict) == ("pass", verdict)
    assert ("baseline_fell_since_search" in said(result)) == bool(harmed)


def test_a_saving_that_comes_from_crashes_says_so(tmp_path):
    def agent(config, task):
        is_hard = task["n"] % 2 == 0
        ft.charge(cost_usd=0)
        if config.model == "small" and is_hard:
            raise ValueError("The context is too long.")
        ft.charge(cost_usd=0.01 if config.model == "large" else 0.011)
        return float(not is_hard)

    result = run(tmp_path, agent)
    assert result.verdict == "pass"
    message = said(result)["candidate_runs_failed"]
    assert "ValueError" in message
    assert "0.011 against 0.01" in message


def test_a_saving_that_comes_from_a_limit_says_so(tmp_path):
    def agent(config, task):
        try:
            for _ in range(10):
                with ft.iteration():
                    ft.charge(cost_usd=0.001 if config.model == "large" else 0.002)
        except ft.LimitReached:
            pass
        return 1.0

    result = run(tmp_path, agent, limits=ft.Limits(max_iterations=2))
    assert result.verdict == "pass"
    assert "max_iterations" in said(result)["limits_shaped_runs"]


def test_a_faster_candidate_that_costs_more_says_so(tmp_path):
    def agent(config, task):
        latency, cost = (900, 0.01) if config.model == "large" else (500, 0.08)
        return ft.Outcome(quality=1, latency_ms=latency, cost_usd=cost)

    result = run(tmp_path, agent, minimize="latency_ms")
    assert result.verdict == "pass"
    assert "cost_usd rose from 0.01 to 0.08" in said(result)["unclaimed_metric_rose"]


@pytest.mark.parametrize(("cost", "is_named"), [(0.004, True), (0.008, False)])
def test_a_saving_that_needs_free_retries_says_so(cost, is_named):
    case = Unlimited(method=DEFAULT_METHOD, tasks=200)
    for position, run in enumerate(case.runs):
        if run.condition == "candidate" and int(run.task[1:]) % 2:
            case.runs[position] = run.model_copy(
                update={"retries": 4, "metrics": {"cost_usd": cost}}
            )
    assert ("retries_look_free" in said(case.assess())) == is_named


def test_a_score_that_skips_the_candidates_empty_answers_says_so():
    case = Unlimited(method=DEFAULT_METHOD)
    for position, run in enumerate(case.runs):
        if run.condition == "baseline" or int(run.task[1:]) % 4:
            case.runs[position] = run.model_copy(update={"scores": {"faithful": 1.0}})
    assessment = case.assess()
    assert assessment.verdict == "pass"
    assert (
        "20 of the candidate's runs have no faithful" in said(assessment)["unclaimed_score_unknown"]
    )


@pytest.mark.parametrize("reaches_model", [False, True])
def test_a_config_that_never_changes_an_answer_says_so(tmp_path, reaches_model):
    def agent(config, task):
        ft.charge(cost_usd=0.01 if config.model == "large" else 0.001)
        model = config.model if reaches_model else "large"
        return f"The {model} model's answer to {task['n']}."

    tasks = [{"n": n} for n in range(100)]
    result = run(tmp_path, agent, score=lambda task, output: 1, tasks=tasks)
    assert result.verdict == "pass"
    assert ("outputs_identical" in said(result)) != reaches_model


def test_a_plain_saving_has_none_of_these_reasons():
    assessment = assessed(lambda run, _: (1, price(run)))
    assert said(assessment).keys() == {"quality_proven", "metric_proven", "bound_not_enforced"}
