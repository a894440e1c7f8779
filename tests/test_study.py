"""Whole studies through the front door."""

import asyncio
import random
import threading
import time
from collections import Counter

import pytest
from pydantic import BaseModel, Field, model_validator
from simulated import WORLD, Config, accuracy, agent, decided, price, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.search import Shortlist

MEDIUM = Config(model="medium", top_k=4)


@pytest.mark.slow
def test_it_finds_the_cheap_equal_config_and_proves_it(tmp_path, world):
    result = study(tmp_path, watched_agent).run()
    assert result.verdict == "pass"
    assert accuracy(result.candidate) == 0.8
    assert price(result.candidate) < 0.5 * price(Config())
    assert result.spent.runs == len(world.calls) == len(set(world.calls))
    assert 0 < result.spent.usd <= 15
    assert result.finding.stopped_early


@pytest.mark.slow
def test_search_never_sees_a_task_of_the_proof(tmp_path, world):
    made = study(tmp_path, watched_agent)
    found = made.search()
    searched = {n for _, n, _ in world.calls}
    world.calls.clear()
    assert made.prove().candidate == found.best
    assert searched.isdisjoint(n for _, n, _ in world.calls)
    assert len({config for config, _, _ in world.calls}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("budget", [ft.Budget(usd=6), ft.Budget(runs=700)])
def test_workers_and_delays_change_no_decision(tmp_path, world, budget):
    alone = study(tmp_path / "1", watched_agent, budget=budget).run()
    delays = random.Random(0)
    world.hook = lambda config, task: time.sleep(delays.random() ** 3 * 0.01)
    crowd = study(tmp_path / "8", watched_agent, budget=budget, workers=8).run()
    assert alone.summary.stopped == "budget"  # the last round is the one that could differ
    assert decided(crowd) == decided(alone)
    assert crowd.spent.usd <= (budget.usd or 99) and crowd.spent.runs <= (budget.runs or 9999)


@pytest.mark.slow
def test_an_async_agent_and_scorer_run_side_by_side(tmp_path):
    busy = Counter()

    async def act(config, task):
        busy["now"] += 1
        busy["most"] = max(busy["most"], busy["now"])
        await asyncio.sleep(0.001)
        busy["now"] -= 1
        return agent(config, task)

    async def score(task, output):
        return output

    result = study(tmp_path / "a", act, score=score, workers=4).run()
    assert result.decisions == study(tmp_path / "b").run().decisions
    assert 1 < busy["most"] <= 4


def test_it_runs_under_a_running_event_loop(tmp_path):
    async def act(config, task):
        return agent(config, task)

    async def notebook():
        return study(tmp_path, act).search(budget=ft.Budget(runs=50))

    assert asyncio.run(notebook()).spent.runs > 0


def test_crashes_stay_in_the_denominator(tmp_path):
    def act(config, task):
        ft.charge(cost_usd=price(config))
        place = (task["n"] + ft.repetition()) % 10
        if place == 0:
            raise RuntimeError("broken")
        return float(place != 1)

    options = {"tasks": tasks(10), "repetitions": 10, "held_out": 0}
    found = study(tmp_path, act, experts=[Shortlist([MEDIUM])], **options).search()
    assert found.spent.runs == 200  # for each config, 80 right, 10 wrong and 10 crashed
    assert found.baseline.quality == found.leaders[0].quality == pytest.approx(0.80)


@pytest.mark.slow
@pytest.mark.parametrize("outage", [ft.Retry("busy", after=0), ConnectionError("reset")])
def test_an_outage_changes_no_score(tmp_path, world, outage):
    options = {"retry_on": ConnectionError, "workers": 4}
    calm = study(tmp_path / "calm", watched_agent, **options).run()
    met = set()

    def once(config, task):
        if task["n"] % 20 == 0 and (key := (str(config), task["n"])) not in met:
            met.add(key)
            raise outage

    world.hook = once
    stormy = study(tmp_path / "stormy", watched_agent, **options).run()
    assert met
    retries = stormy.finding.retries
    assert retries.baseline == retries.candidate > 0
    assert stormy.decisions == calm.decisions
    assert stormy.finding == calm.finding.model_copy(update={"retries": retries})


@pytest.mark.slow
def test_missing_proof_runs_count_against_a_pass_and_are_retried(tmp_path, world):
    made = study(tmp_path, watched_agent, retries=0)
    made.search()

    def down(config, task):
        if task["n"] % 4 == 0:
            raise ft.Retry

    world.hook = down
    first = made.prove()
    assert first.verdict == "inconclusive"
    assert "missing_runs" in {reason.code for reason in first.reasons}
    world.__init__()
    assert made.prove().verdict == "pass"
    assert {n % 4 for _, n, _ in world.calls} == {0}


@pytest.mark.slow
def test_a_baseline_crash_is_no_credit_unless_declared(tmp_path):
    def act(config, task):
        quality = agent(config, task)
        if config == Config() and task["n"] % 4 == 0:
            raise OverflowError
        return quality

    excused = study(tmp_path / "a", act).run()
    assert excused.verdict == "inconclusive"
    assert "baseline_crashed" in {reason.code for reason in excused.reasons}
    assert study(tmp_path / "b", act, fail_on=ArithmeticError).run().verdict == "pass"


@pytest.mark.slow
def test_a_winner_that_only_suits_the_search_tasks_fails(tmp_path):
    def act(config, task):
        quality = agent(config, task)
        return 0.0 if config != Config() and task["n"] >= 1000 else quality

    result = study(tmp_path, act, held_out=[{"n": n} for n in range(1000, 1200)]).run()
    assert (result.verdict, result.reasons[0].code) == ("fail", "held_out_quality_ineligible")
    assert result.finding.units < 50


@pytest.mark.slow
def test_with_nothing_worth_proving_the_baseline_stays(tmp_path, world):
    made = study(
        tmp_path, watched_agent, baseline=MEDIUM, tasks=tasks(1000), budget=ft.Budget(usd=50)
    )
    result = made.run()
    assert (result.verdict, result.candidate) == ("inconclusive", None)
    assert [reason.code for reason in result.reasons] == ["nothing_to_prove"]
    assert made.search().best == MEDIUM
    assert result.summary.stopped == "done" and result.spent.usd < 7.5


@pytest.mark.slow
def test_better_quality_can_be_the_goal(tmp_path):
    result = study(tmp_path, baseline=Config(model="small"), maximize="quality").run()
    assert (result.verdict, accuracy(result.candidate)) == ("pass", 0.8)


@pytest.mark.slow
def test_groups_and_repetitions_are_averaged_inside_a_unit(tmp_path, world):
    grouped = [{"n": n, "user": n // 2} for n in range(600)]
    options = {"tasks": grouped, "group_by": "user", "repetitions": 2, "budget": ft.Budget(usd=30)}
    made = study(tmp_path, watched_agent, **options)
    made.search()
    searched = {n // 2 for _, n, _ in world.calls}
    world.calls.clear()
    result = made.prove()
    runs = Counter(n // 2 for _, n, _ in world.calls)
    assert result.verdict == "pass" and searched.isdisjoint(runs)
    assert sum(count == 8 for count in runs.values()) == result.finding.units


def test_a_forbidden_combination_never_reaches_the_agent(tmp_path, world):
    class Guarded(Config):
        @model_validator(mode="after")
        def allowed(self):
            if self.model == "medium" and self.top_k < 6:
                raise ValueError("too few passages")
            return self

    found = study(tmp_path, watched_agent, baseline=Guarded()).search()
    assert found.best.model == "medium" and found.summary.tried > 20
    assert all(Guarded.model_validate_json(config) for config, _, _ in world.calls)


def test_a_judges_bill_is_spend_and_not_cost(tmp_path):
    def score(task, output):
        ft.charge(cost_usd=1)
        return output

    found = study(tmp_path, score=score, budget=None).search(budget=ft.Budget(runs=40))
    assert found.baseline.metrics["cost_usd"] < 0.04
    assert found.spent.runs < found.spent.usd < 1.04 * found.spent.runs


def test_configs_meet_the_same_luck_and_repetitions_do_not(tmp_path):
    seen = []

    def act(config, task):
        seen.append((task["n"], ft.repetition(), ft.draw("a"), ft.draw_seed("b")))
        return agent(config, task)

    study(tmp_path, act, repetitions=2).search(budget=ft.Budget(runs=100))
    places = {(n, repetition) for n, repetition, _, _ in seen}
    assert len(seen) > len(places) == len(set(seen)) == len({draw for _, _, draw, _ in seen})


def test_seconds_end_a_search(tmp_path, world):
    world.hook = lambda config, task: time.sleep(0.02)
    found = study(tmp_path, watched_agent).search(budget=ft.Budget(seconds=0.3))
    assert found.summary.stopped == "time" and found.spent.runs <= 15


def test_a_charge_from_a_stray_thread_is_never_free(tmp_path):
    def act(config, task):
        def work():
            with pytest.raises(ft.InputError):
                ft.charge(cost_usd=1)

        (thread := threading.Thread(target=work)).start()
        thread.join()
        return 1.0

    with pytest.raises(ft.InputError, match="copy_context"):
        study(tmp_path, act).run()


def test_outside_a_study_charges_do_nothing():
    assert agent(Config(), {"n": 1}) in (0.0, 1.0)


def returning(value, **charges):
    def act(config, task):
        WORLD.get().meet(config, task)
        ft.charge(**charges)
        return value

    return act


def crashing(config, task):
    WORLD.get().meet(config, task)
    return task["absent"]


@pytest.mark.parametrize(
    ("act", "options", "words"),
    [
        (returning(float("nan"), cost_usd=0.01), {}, "The agent gave NaN as the quality"),
        (returning(7, cost_usd=0.01), {}, "quality is 7.*from 0 to 1"),
        (returning("text", cost_usd=0.01), {}, "holds no quality.*score="),
        (returning(1.0, cost_usd=-1), {}, "cost_usd is -1"),
        (returning(1.0), {}, r"minimizes 'cost_usd'.*ft.charge\(cost_usd="),
        (returning(1.0, cost_usd=0.01), {"minimize": "cost"}, "report only cost_usd, latency_ms"),
        (returning(1.0, tokens=3), {"minimize": "tokens"}, "budget is in dollars"),
        (returning(1.0, cost_usd=1), {}, r"pays for a proof on \d+ held-out.*usd="),
        (crashing, {}, r"agent crashed: KeyError: 'absent' \(test_study.py, line"),
        (watched_agent, {"score": lambda task, output: 1 / 0}, "scorer raised.*ZeroDivision"),
        (watched_agent, {"score": lambda task, output: None}, "scorer returned None"),
    ],
)
def test_a_broken_study_ends_within_its_first_runs(tmp_path, world, act, options, words):
    with pytest.raises(ft.FairtrialError, match=words):
        study(tmp_path, act, workers=4, **options).run()
    assert 1 <= len(world.calls) <= 10


class Fixed(BaseModel):
    prompt: str = "Answer."
    tokens: int = Field(5, ge=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tasks": []}, "tasks is empty"),
        ({"baseline": Fixed()}, "nothing to vary"),
        (
            {"tasks": tasks(50), "margin": 0.02},
            r"No proof could pass on \d+ .*at least \d+.*margin=0\.1",
        ),
        ({"budget": ft.Budget(runs=40)}, r"ft.Budget\(runs=\d+\)"),
        ({"budget": None}, "no budget"),
        ({"budget": 50}, "must be an ft.Budget"),
        ({"margin": 5}, "0.05 is five points"),
        ({"minimize": "quality"}, "maximize="),
        ({"minimize": "tokens", "maximize": "quality"}, "not a goal"),
        ({"score": lambda output: 1}, r"def score\(task, output\)"),
        ({"retry_on": "TimeoutError"}, "exception classes"),
        ({"workers": 0}, "workers is 0"),
    ],
)
def test_a_study_that_cannot_work_runs_nothing(tmp_path, world, options, words):
    with pytest.raises(ft.InputError, match=words):
        study(tmp_path, watched_agent, **options).run()
    assert not world.calls


@pytest.mark.slow
def test_the_remedies_of_a_refusal_are_accepted(tmp_path):
    few = study(tmp_path, tasks=tasks(60), margin=0.02)
    margin = float(few.plan().refusal.split("margin=")[1].split(". ")[0])
    assert study(tmp_path, tasks=tasks(60), margin=margin).plan().refusal is None
    poor = study(tmp_path, budget=ft.Budget(runs=40))
    runs = int(poor.plan().refusal.split("runs=")[1].split(")")[0])
    assert poor.with_options(budget=ft.Budget(runs=runs)).plan().refusal is None


@pytest.mark.slow
def test_a_plan_spends_nothing_and_learns_from_stored_runs(tmp_path, world):
    made = study(tmp_path / "store", watched_agent)
    before = made.plan()
    assert not world.calls and not (tmp_path / "store").exists()
    assert before.run_usd is None and before.power.units == 280 and before.power.chance < 0.9
    made.search()
    after = made.plan()
    assert after.run_usd == pytest.approx(price(Config()), rel=0.1)
    assert after.measured_tasks > 10 and after.power.chance > 0.9
