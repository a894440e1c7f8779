"""What `plan` expects of a proof, and how repetitions are chosen and advised."""

from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel
from simulated import WORLD, study, tasks

import fairtrial as ft
from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods import METHODS, default_method
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.prospects.candidate import suppose
from fairtrial.proof.prospects.sample import RunPair, Sample
from fairtrial.proof.prospects.simulation import SimulatedProofs
from fairtrial.proof.table import ArmRuns, PairedTable
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.plan import plan_view
from fairtrial.search import Shortlist

QUALITY_ALONE = Goal(minimize=None, margin=0.05, alpha=0.05)


class Size(BaseModel):
    model: Literal["large", "small"] = "large"


def tossing(noisy, open_tasks=0.3):
    """Two equal configs that toss a coin on some tasks: in each run, or once for the task."""

    def agent(config, task):
        WORLD.get().meet(config, task)
        small = config.model == "small"
        ft.charge(cost_usd=0.002 if small else 0.01)
        is_open, *coins = np.random.default_rng(task["n"]).random(3)
        coin = ft.draw(config.model) if noisy else coins[small]
        return float(is_open > open_tasks or coin < 0.5)

    return agent


def sized(store, agent, held_out=80, **options):
    everything = tasks(50 + held_out)
    defaults = {
        "baseline": Size(),
        "tasks": everything[:50],
        "held_out": everything[50:],
        "experts": [Shortlist([Size(model="small")])],
        "budget": ft.Budget(runs=900),
        "replay": False,
        "seed": 1,
    }
    return study(store, agent, **defaults | options)


def shown(plan):
    return " ".join(plan_view(plan).plain.split())


def reason(result, code):
    return next((reason for reason in result.reasons if reason.code == code), None)


def pair(task, repetition, baseline, candidate):
    slot = {"task": str(task), "repetition": repetition, "config": "", "began": 0, "ended": 0}
    return RunPair(
        Observation(condition="baseline", quality=baseline, **slot),
        Observation(condition="candidate", quality=candidate, **slot),
    )


def table_of(baseline, candidate, column):
    def arm(values):
        count = len(values)
        return ArmRuns(
            pair=np.arange(count),
            scores={"quality": values if column == "quality" else np.ones(count)},
            metrics={column: values},
            late=np.zeros(count, dtype=bool),
        )

    numbers = np.arange(len(baseline))
    return PairedTable(
        baseline=arm(baseline),
        candidate=arm(candidate),
        task_of_pair=numbers,
        unit_of_task=numbers,
        exact_sums=False,
    )


@pytest.mark.parametrize("method", [METHODS["betting/1"], METHODS["betting/2"]], ids=["1", "2"])
@pytest.mark.parametrize("kind", ["score", "lower", "ceiling", "guardrail"])
def test_simulated_proofs_are_decided_as_real_ones_are(method, kind):
    rng = np.random.default_rng(0)
    shape = (100, 40)
    goal = {
        "score": {},
        "lower": {"minimize": "cost_usd"},
        "ceiling": {"ceiling": ("cost_usd", 1.2)},
        "guardrail": {"guardrails": {"cost_usd": 0.15}},
    }[kind]
    terms = Terms(
        goal=QUALITY_ALONE.model_copy(update=goal),
        baseline_bound=4,
        candidate_bound=4,
        guard_bounds={"cost_usd": (4, 4)},
        largest_overruns={"cost_usd": 0.6},
        planned=100,
    )
    claim = claims_of(terms)[-1]
    if kind == "score":
        baseline, candidate = (rng.random((2, *shape)) < 0.95).astype(float)
    else:
        baseline = rng.lognormal(-0.1, 0.45, shape)
        ratios = np.linspace(0.7, 1.25, 40) * (0.87 if kind == "lower" else 1)
        candidate = baseline * ratios * rng.lognormal(0, 0.25, shape)

    real = []
    for first, second in zip(baseline.T, candidate.T, strict=True):
        test = method.start(terms, [claim])
        test.add(table_of(first, second, claim.column))
        real.append(test.verdict == "pass")
    reference = np.full(shape, 1.2) if kind == "ceiling" else baseline
    simulated = method.proves(terms, claim, SimulatedUnits(reference, candidate, True))
    assert 5 < sum(real) < 35
    assert (simulated != real).sum() <= 1


@pytest.mark.parametrize("noise", [0, 0.5, 1])
def test_noise_is_measured_without_bias_by_repeating_only_disagreements(noise):
    rng = np.random.default_rng(1)
    pairs = []
    for task in range(1500):
        scores = (rng.random((3, 2)) < 0.7).astype(float)
        if rng.random() >= noise:
            scores[:] = scores[0]
        repeated = 3 if scores[0, 0] != scores[0, 1] else 1
        pairs += [pair(task, number, *scores[number]) for number in range(repeated)]
    assert Sample(pairs).noise == pytest.approx(noise, abs=0.07)
    assert Sample([pair for pair in pairs if not pair.baseline.repetition]).noise is None


def test_a_group_counts_for_more_only_if_its_tasks_differ():
    def chance(copies):
        rng = np.random.default_rng(2)
        scores = (rng.random((400, 2)) < 0.9).astype(float)
        pairs = [pair(n, 0, *scores[n // 4 if copies else n]) for n in range(400)]
        sample = Sample(pairs, 1, {str(n): str(n // 4) for n in range(400)})
        return SimulatedProofs(
            default_method(),
            Terms(goal=QUALITY_ALONE, planned=1),
            suppose(QUALITY_ALONE, sample, rng),
            study_stream(0),
            repetitions=1,
            unit_sizes=[4],
            fewest_units=20,
        ).chance(120)

    assert chance(copies=True) + 0.2 < chance(copies=False)


@pytest.mark.slow
def test_a_plan_counts_guardrails_and_ceilings_before_any_run(tmp_path):
    goal = {"maximize": "quality", "ceiling": {"cost_usd": 0.5}, "guardrails": {"latency_ms": 0.01}}
    power = sized(tmp_path, tossing(True), held_out=120, **goal).plan().power
    assert power.quality_chance > 0.6 and power.metric_chance > 0.8
    assert power.chance <= power.guardrail_chances["latency_ms"] < 0.25


def test_a_plan_gives_the_bound_and_the_share_to_expect_and_prices_repetitions(tmp_path):
    plan = sized(tmp_path, tossing(True)).plan()
    power = plan.power
    assert power.chance < 0.5 < power.share_chance and 0.05 < power.loss_bound < 0.15
    assert power.safe_share == pytest.approx(0.05 / power.loss_bound)
    once, *_, often = plan.repetition_options
    assert (once.runs, often.repetitions, often.runs) == (160, 5, 800)
    assert once.chance == power.chance < often.chance < often.chance_if_all_noise
    assert f"at most {100 * power.loss_bound:g} points" in shown(plan)
    assert f"{often.chance:.0%} with 5 (800 runs)" in shown(plan)


def test_under_strict_one_failure_in_search_lowers_the_chance(tmp_path):
    def billed(config, task):
        small = config.model == "small"
        with ft.model_call(max_cost_usd=1) as call:
            call.report(cost_usd=0.002 if small else 0.01, from_provider=True)
        return ft.Outcome(quality=float(task["n"] != 7), latency_ms=10 if small else 50)

    strict = sized(tmp_path, billed, thresholds="strict")
    assert strict.plan().power.chance > 0.9
    strict.search()
    # That is the chance that none of 80 tasks fails, if one in fifty does.
    assert strict.plan().power.strict_chance == pytest.approx(0.98**80, abs=0.06)


@pytest.mark.slow
def test_auto_repeats_a_noisy_agent_within_the_budget_as_planned(tmp_path, world):
    made = sized(tmp_path, tossing(noisy=True), repetitions="auto")
    made.search()
    assert {task for _, task, _ in world.calls} <= set(range(50))
    plan = made.plan()
    result = made.prove()
    protocol = made.evidence()[0].protocol
    assert plan.noise > 0.7 and plan.repetitions == protocol.repetitions > 2
    assert protocol.planned == plan.proof_units == 80
    assert plan.spent.runs + plan.proof_runs <= 900
    assert f"{protocol.repetitions} times" in reason(result, "repetitions_chosen").message

    # A larger budget does not reopen the choice, and nothing is paid for twice.
    again = made.with_options(budget=ft.Budget(runs=5000))
    assert again.run().summary.proposal == result.summary.proposal
    assert again.plan().repetitions == protocol.repetitions
    assert len(world.calls) == len(set(world.calls)) and made.verify().ok


@pytest.mark.slow
def test_auto_does_not_repeat_an_agent_without_noise(tmp_path):
    made = sized(tmp_path, tossing(noisy=False), repetitions="auto")
    made.search()
    plan = made.plan()
    assert plan.noise < 0.05 and plan.repetitions == 1
    assert "Repetitions would add little" in shown(plan)


def test_auto_measures_nothing_that_the_budget_could_not_use(tmp_path, world):
    made = sized(tmp_path, tossing(True), repetitions="auto", budget=ft.Budget(runs=330))
    assert made.run().finding
    assert {repetition for *_, repetition in world.calls} == {0}


@pytest.mark.slow
def test_auto_decides_the_same_with_workers_and_after_an_interruption(tmp_path, world):
    options = {"repetitions": "auto", "held_out": 70}
    calm = sized(tmp_path / "calm", tossing(True), **options).run()

    def interrupt(config, task):
        if ft.repetition() == 2:
            world.hook = lambda config, task: None
            raise KeyboardInterrupt

    world.hook = interrupt
    made = sized(tmp_path / "rough", tossing(True), workers=4, **options)
    with pytest.raises(KeyboardInterrupt):
        made.run()
    assert made.status().stage == "searched"
    rough = made.run()
    assert rough.finding == calm.finding
    assert reason(rough, "repetitions_chosen") == reason(calm, "repetitions_chosen")


@pytest.mark.slow
def test_an_outage_while_noise_is_measured_leaves_the_search_standing(tmp_path, world):
    def expire(config, task):
        if ft.repetition():
            raise PermissionError("The key has expired")

    world.hook = expire
    made = sized(tmp_path, tossing(True), repetitions="auto")
    assert made.search().best == Size(model="small")
    assert made.plan().noise is None and made.verify().ok


def test_repetitions_must_be_a_number_or_auto(tmp_path):
    with pytest.raises(ft.InputError, match='a whole number or "auto"'):
        sized(tmp_path, tossing(True), repetitions="Auto")


@pytest.mark.slow
def test_an_open_proof_advises_repetitions_only_for_noise_and_only_on_new_tasks(tmp_path, world):
    def proven(noisy):
        agent = tossing(noisy, open_tasks=0.8)
        made = sized(tmp_path / str(noisy), agent, held_out=70, repetitions=2, seed=7)
        return made.prove(Size(model="small"))

    steady, noisy = proven(False), proven(True)
    assert reason(steady, "more_units_needed") and not reason(steady, "repetitions_would_help")
    remedy = reason(noisy, "repetitions_would_help").remedy
    assert "The price is about $" in remedy and remedy in summary_report(noisy.summary).remedies

    # To follow it on the same tasks runs none that the first proof saw.
    world.calls.clear()
    again = sized(tmp_path / "True", tossing(True, 0.8), held_out=70, repetitions=6, seed=7)
    assert reason(again.prove(Size(model="small")), "held_out_reused")
    assert not world.calls
