"""Interruptions, changes and repeats: nothing is paid for twice, and nothing stale is reused."""

import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from simulated import WORLD, Config, agent, decided, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.search import Shortlist

KILLED = """
import os, sys, simulated
world = simulated.WORLD.get()
world.hook = lambda *_: len(world.calls) >= int(sys.argv[2]) and os.kill(os.getpid(), 9)
simulated.study(sys.argv[1], simulated.watched_agent, workers=3).run()
"""


@pytest.mark.slow
def test_a_study_killed_and_resumed_equals_one_left_alone(tmp_path, world):
    alone = study(tmp_path / "alone", watched_agent).run()
    searched = study(tmp_path / "part", watched_agent).search().spent.runs
    killed = study(tmp_path / "killed", watched_agent, workers=3)
    stages = []
    for after in (4, searched // 2, searched // 2 + 40):
        command = [sys.executable, "-c", KILLED, str(tmp_path / "killed"), str(after)]
        assert subprocess.run(command, cwd=Path(__file__).parent).returncode == -signal.SIGKILL
        stages.append(killed.status().stage)
    resumed = killed.run()
    assert stages == ["searching", "searching", "proving"]
    assert decided(resumed) == decided(alone)
    # The runs in flight at each kill may have been paid for, so they count.
    assert alone.spent.runs < resumed.spent.runs <= alone.spent.runs + 3 * 3 + 32


@pytest.mark.slow
def test_ctrl_c_keeps_every_run_that_was_started(tmp_path, world):
    alone = study(tmp_path / "alone", watched_agent).run()
    world.__init__()
    world.hook = lambda *_: len(world.calls) == 100 and os.kill(os.getpid(), signal.SIGINT)
    made = study(tmp_path / "stopped", watched_agent)
    with pytest.raises(KeyboardInterrupt):
        made.run()
    assert made.status().spent.runs == len(world.calls) < 110
    assert decided(made.run()) == decided(alone)
    assert len(world.calls) == len(set(world.calls))


@pytest.mark.slow
def test_running_again_runs_nothing(tmp_path, world):
    first = study(tmp_path, watched_agent).run()
    world.calls.clear()
    again = study(tmp_path, watched_agent, tasks=tasks()[::-1], workers=2).run()
    assert not world.calls and again.summary == first.summary


def test_another_name_reuses_the_runs_and_pays_nothing(tmp_path, world):
    first = study(tmp_path, watched_agent).search()
    world.calls.clear()
    second = study(tmp_path, watched_agent, name="other").search()
    assert not world.calls and second.spent.usd == 0
    assert second.decisions == first.decisions


@pytest.mark.slow
def test_raising_the_budget_continues_the_search(tmp_path, world):
    made = study(tmp_path, watched_agent)
    small = made.search(budget=ft.Budget(runs=100))
    assert made.search(budget=ft.Budget(runs=100)).spent.runs == small.spent.runs <= 100
    large = made.search(budget=ft.Budget(runs=300))
    assert 220 < large.spent.runs == len(set(world.calls)) == len(world.calls) <= 300
    assert made.run().decisions == large.decisions


def test_a_changed_agent_is_never_served_an_old_result(tmp_path):
    def agent_of(bonus):
        return lambda config, task: min(agent(config, task) + bonus, 1)

    part = ft.Budget(runs=30)
    assert study(tmp_path, agent_of(0), name="a").search(budget=part).baseline.quality < 1
    assert study(tmp_path, agent_of(1), name="b").search(budget=part).baseline.quality == 1
    assert study(tmp_path, agent_of(1), name="a").status().stale
    assert not study(tmp_path, agent_of(0), name="a").status().stale


def test_a_changed_task_is_run_again(tmp_path, world):
    part = ft.Budget(runs=10)
    study(tmp_path, watched_agent, tasks=tasks(5), held_out=0).search(budget=part)
    world.calls.clear()
    edited = [{"n": 0, "hint": "new"}, *tasks(5)[1:]]
    study(tmp_path, watched_agent, tasks=edited, held_out=0, name="b").search(budget=part)
    assert [n for config, n, _ in world.calls if config == Config().model_dump_json()] == [0]


@pytest.mark.slow
def test_a_pass_does_not_carry_over_to_changed_code_and_its_tasks_are_spent(tmp_path, world):
    assert study(tmp_path, watched_agent, tasks=tasks(120)).run().verdict == "pass"
    world.calls.clear()
    result = study(tmp_path, watched_agent, tasks=tasks(120), version="2").run()
    assert (result.verdict, result.candidate) == ("inconclusive", None)
    assert [reason.code for reason in result.reasons] == ["held_out_reused"]
    assert not world.calls


@pytest.mark.slow
def test_a_searched_task_is_never_held_out(tmp_path, world):
    study(tmp_path, watched_agent, held_out=0).search()
    searched = {n for _, n, _ in world.calls}
    fresh = [{"n": n} for n in range(1000, 1100)]
    made = study(tmp_path, watched_agent, tasks=fresh, held_out=tasks(600), name="b", seed=3)
    made.search()
    world.calls.clear()
    assert made.prove().verdict == "pass"
    assert searched.isdisjoint(n for _, n, _ in world.calls)


def noisy(config, task):
    WORLD.get().meet(config, task)
    quality = agent(config, task)
    differs = task["n"] >= 1000 and ft.draw("swap") < 0.4
    return float(ft.draw("again", config.model) < 0.8) if differs else quality


@pytest.mark.slow
def test_an_inconclusive_proof_goes_on_with_new_tasks_and_the_same_candidate(tmp_path, world):
    options = {
        "budget": ft.Budget(usd=60),
        "experts": [Shortlist([Config(model="medium", top_k=4)])],
    }
    first = study(tmp_path, noisy, held_out=tasks(1070)[1000:], **options).run()
    assert first.verdict == "inconclusive" and first.finding.units > 50
    second = study(tmp_path, noisy, held_out=tasks(2500)[1000:], **options).run()
    assert second.verdict == "pass" and second.summary.proposal == first.summary.proposal
    assert len(world.calls) == len(set(world.calls))


@pytest.mark.slow
@pytest.mark.parametrize("error", [ft.Retry("down"), PermissionError("the key has expired")])
@pytest.mark.parametrize("at", [150, -60])
def test_a_long_failure_stops_the_study_and_leaves_no_mark(tmp_path, world, error, at):
    alone = study(tmp_path / "alone", watched_agent, retries=0).run()
    begins = at % len(world.calls)
    world.__init__()

    def failing(config, task):
        if len(world.calls) > begins:
            raise error

    world.hook = failing
    made = study(tmp_path / "hit", watched_agent, retries=0)
    with pytest.raises(ft.StudyError, match=str(error)):
        made.run()
    world.__init__()
    resumed = made.run()
    assert (resumed.decisions, resumed.verdict) == (alone.decisions, "pass")
    assert not resumed.finding.missing.total


def test_a_second_command_is_told_who_holds_the_study(tmp_path, world):
    made, told = study(tmp_path, watched_agent), []

    def intrude(config, task):
        if len(world.calls) == 20:
            with pytest.raises(ft.StoreError) as caught:
                made.run()
            told.extend([str(caught.value), made.status().stage])

    world.hook = intrude
    made.search(budget=ft.Budget(runs=30))
    assert f"process {os.getpid()}" in told[0] and told[1] == "searching"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE fairtrial_journal SET body = replace(body, 'large', 'small') WHERE number = 1",
        "DELETE FROM fairtrial_journal WHERE number = 3",
        "UPDATE fairtrial_results SET body = replace(body, '\"quality\":0.0', '\"quality\":1.0')",
        "UPDATE fairtrial_meta SET value = '99'",
    ],
)
def test_a_damaged_store_is_refused(tmp_path, damage):
    study(tmp_path).search(budget=ft.Budget(runs=50))
    with sqlite3.connect(tmp_path / "store.sqlite") as db:
        assert db.execute(damage).rowcount
    with pytest.raises(ft.StoreError, match=r"damaged|format 99"):
        study(tmp_path).search(budget=ft.Budget(runs=100))


def codes(result):
    return [reason.code for reason in result.reasons]


@pytest.mark.slow
def test_a_scorer_that_never_scores_earns_no_pass(tmp_path):
    result = study(tmp_path, score=lambda task, output: float(str(output) == 1)).run()
    assert (result.verdict, codes(result)) == ("inconclusive", ["baseline_quality_too_low"])


@pytest.mark.slow
def test_a_verdict_says_when_its_tasks_have_changed(tmp_path):
    held = tasks(1300)[1000:]
    assert study(tmp_path, held_out=held).run().verdict == "pass"
    more = study(tmp_path, held_out=tasks(2000)[1000:]).run()
    assert (more.verdict, more.summary.stale, codes(more)[-1]) == ("pass", True, "tasks_changed")
    edited = study(tmp_path, held_out=[task | {"v": 2} for task in held]).run()
    assert edited.summary.proposal != more.summary.proposal and "earlier_verdict" in codes(edited)
    assert study(tmp_path, held_out=held).run().summary.proposal == more.summary.proposal


@pytest.mark.slow
def test_searching_again_hides_no_verdict_and_a_new_space_makes_it_stale(tmp_path):
    held = tasks(1300)[1000:]
    study(tmp_path, held_out=held).run()
    assert study(tmp_path, held_out=held, tasks=tasks(410)).search().summary.verdict == "pass"

    class Narrow(Config):
        model: Literal["small", "large"] = "large"

    assert study(tmp_path, held_out=held, tasks=tasks(410), baseline=Narrow()).status().stale


@pytest.mark.slow
def test_one_bad_group_or_one_unreachable_model_stalls_nothing(tmp_path, world):
    def failing(config, task):
        if config.model == "small":
            raise ft.Retry
        if task["n"] >= 1000 and task["n"] % 100 == 7:
            raise ValueError

    world.hook = failing
    held = [{"n": n, "g": n % 100} for n in range(1000, 2500)]
    options = {"tasks": [{"n": n, "g": -n - 1} for n in range(99)], "held_out": held, "retries": 0}
    options |= {"group_by": "g", "repetitions": 2, "budget": ft.Budget(usd=200), "margin": 0.2}
    made = study(tmp_path, watched_agent, **options)
    assert made.run().verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("error", [ft.Retry("503"), ConnectionError("reset")])
def test_a_config_that_never_ran_is_reported_and_tried_again(tmp_path, world, error):
    def failing(config, task):
        if config != Config():
            raise error

    world.hook = failing
    options = {"experts": [Shortlist([Config(model="medium")])], "retries": 0}
    study(tmp_path, watched_agent, **options).search()
    first = study(tmp_path, watched_agent, **options).run()
    assert (
        "1 completed no run" in first.reasons[0].message and str(error) in first.reasons[0].message
    )
    world.__init__()
    assert (
        study(tmp_path, watched_agent, retry_on=ConnectionError, **options).run().verdict == "pass"
    )


@pytest.mark.slow
def test_a_second_search_divides_what_the_first_left(tmp_path):
    first = study(tmp_path, budget=ft.Budget(usd=8)).search()
    second = study(tmp_path, budget=ft.Budget(usd=8), version="2").run()
    assert second.summary.tried > 3 and first.spent.usd < second.spent.usd <= 8
