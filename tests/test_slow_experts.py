"""A costly expert is heard while runs go on, and its timing changes no decision."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from pydantic import Field
from simulated import Config, decided, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.search import Idea, default_experts
from fairtrial.store import Journal, Store
from fairtrial.store.history import History

PRICE = 0.02


class Thinker:
    """Its suggestions follow from all of its brief. `think` is called with each before it pays."""

    name = "thinker"
    costly = True

    def __init__(self, think=lambda brief: None, price=PRICE):
        self.think = think
        self.price = price
        self.paid = []

    def suggest(self, brief):
        with ft.model_call(max_cost_usd=self.price):
            self.think(brief)
            self.paid.append(brief.index)
        seen = sum(shown.task["n"] for shown in (*brief.examples, *brief.successes()))
        seen += sum(standing.tasks for standing in brief.history()) + int(brief.rng.integers(12))
        sizes = [(seen + step) % 12 + 1 for step in range(12)]
        parent = brief.parent
        changed = (parent.config.model_copy(update={"top_k": size}) for size in sizes)
        return brief.fresh(Idea(config, parent=parent.id) for config in changed)[:1]


class Wide(Config):
    passes: int = Field(1, ge=1, le=6)


def thinking(store, thinker, act=watched_agent, **options):
    options = {"experts": [*default_experts(), thinker], "lookahead": 8} | options
    return study(store, act, baseline=Wide(), **options)


def search(made, **budget):
    return made.search(budget=ft.Budget(**budget or {"runs": 350}))


def log_of(store):
    with Store(store) as opened:
        return History.read(Journal(opened, "s")).search


def advice_of(store):
    """Each round's count of runs, with what the thinker said in it."""
    rounds = log_of(store).rounds
    return [(decided.told, decided.offer.advice[-1]) for decided in rounds if decided.offer]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A search with one worker and a thinker that answers at once."""
    store = tmp_path_factory.mktemp("alone")
    found = search(thinking(store, thinker := Thinker()))
    assert len(thinker.paid) >= 3
    return found, thinker.paid, advice_of(store)


@pytest.mark.slow
def test_runs_go_on_while_an_expert_thinks_and_nothing_is_decided_otherwise(tmp_path, world, alone):
    found, paid, advice = alone
    runs_meanwhile = []

    def think(brief):
        before = len(world.calls)
        time.sleep(0.3)
        runs_meanwhile.append(len(world.calls) - before)

    made = thinking(tmp_path, thinker := Thinker(think), workers=4)
    slow = search(made)
    assert runs_meanwhile[0] == 0 and max(runs_meanwhile) > 0
    assert (decided(slow), thinker.paid, advice_of(tmp_path)) == (decided(found), paid, advice)
    assert slow.summary.experts["thinker"].cost_usd == pytest.approx(PRICE * len(paid))
    assert slow.summary.experts["thinker"].tried and made.verify().ok


def test_an_answer_is_due_after_a_count_of_runs(alone):
    _, paid, advice = alone
    assert not advice[0][1].held_over  # the first is in the cold start
    position = next(position for position, (_, said) in enumerate(advice) if said.briefed)
    asked_at = advice[position][0]
    for told, said in advice[position:]:
        assert said.held_over == (told < asked_at + 3 * 8)
        if not said.held_over:
            break
    answers_used = round(sum(said.cost_usd for _, said in advice) / PRICE)
    assert len(paid) - 1 <= answers_used <= len(paid)  # the budget can end before the last is due


def test_a_search_with_nothing_else_to_run_waits_for_the_answer(tmp_path):
    thinker = Thinker(lambda brief: time.sleep(0.02))
    made = thinking(tmp_path, thinker, experts=[thinker], lookahead=1000, tasks=tasks(40))
    found = made.search()
    answers = [said for _, said in advice_of(tmp_path) if not said.held_over]
    assert found.summary.stopped == "done" and len(answers) == len(thinker.paid) > 2
    assert made.verify().ok


@pytest.mark.parametrize("price", [0.15, 0.6])
def test_a_dear_expert_keeps_to_the_budget_at_any_worker_count(tmp_path, price):
    def searched(workers, seconds):
        thinker = Thinker(lambda brief: time.sleep(seconds), price)
        found = search(thinking(tmp_path / str(workers), thinker, workers=workers), usd=2)
        assert price * len(thinker.paid) < found.spent.usd <= 2
        assert found.summary.stopped == "budget"
        return decided(found), thinker.paid

    assert searched(1, 0) == searched(6, 0.1)


def test_an_expert_that_the_budget_cannot_pay_leaves_the_others_to_go_on(tmp_path):
    thinker = Thinker(price=50)
    found = search(thinking(tmp_path, thinker, workers=3), usd=1)
    assert found.summary.experts["thinker"].errors and found.summary.tried and not thinker.paid


def test_an_answer_that_came_before_an_interruption_is_not_paid_again(tmp_path, world, alone):
    found, paid, advice = alone
    thinker = Thinker()

    def stop_once_it_has_answered(config, task):
        if len(thinker.paid) == 2:
            raise ft.StudyError("Stopped.")
        time.sleep(0.001)

    world.hook = stop_once_it_has_answered
    with pytest.raises(ft.StudyError, match="Stopped"):
        search(thinking(tmp_path, thinker))
    assert advice_of(tmp_path)[-1][1].held_over and len(log_of(tmp_path).answers) == 2
    world.__init__()
    resumed = search(thinking(tmp_path, thinker, workers=3))
    assert (decided(resumed), thinker.paid, advice_of(tmp_path)) == (decided(found), paid, advice)


KILLED = """
import os, sys, time, test_slow_experts as tests
def think(brief):
    if len(thinker.paid) == 1:
        time.sleep(0.5)
        os.kill(os.getpid(), 9)
thinker = tests.Thinker(think)
tests.search(tests.thinking(sys.argv[1], thinker, workers=3))
"""


@pytest.mark.slow
def test_an_expert_that_a_kill_cut_short_gets_the_same_brief_again(tmp_path, alone):
    found, paid, advice = alone
    command = [sys.executable, "-c", KILLED, str(tmp_path)]
    assert subprocess.run(command, cwd=Path(__file__).parent).returncode == -signal.SIGKILL
    made = thinking(tmp_path, thinker := Thinker())
    resumed = search(made)
    assert (decided(resumed), advice_of(tmp_path)) == (decided(found), advice)
    assert thinker.paid == paid[1:] and made.verify().ok
    # The call that was under way may have been paid for, so it counts.
    assert resumed.spent.usd >= found.spent.usd + PRICE - 1e-9


@pytest.mark.parametrize("answers_before", [0, 1])
def test_ctrl_c_does_not_wait_for_an_expert_that_hangs(
    tmp_path, monkeypatch, alone, answers_before
):
    monkeypatch.setattr("fairtrial.engine.searching.hearings._STOP_GRACE_SECONDS", 0.05)
    found, _, advice = alone
    released = threading.Event()

    def hang(brief):
        if len(hanging.paid) == answers_before:
            os.kill(os.getpid(), signal.SIGINT)
            released.wait(60)

    with pytest.raises(KeyboardInterrupt):
        search(thinking(tmp_path, hanging := Thinker(hang)))
    assert len(hanging.paid) == answers_before
    released.set()
    resumed = search(thinking(tmp_path, Thinker()))
    assert (decided(resumed), advice_of(tmp_path)) == (decided(found), advice)
    assert resumed.spent.usd == pytest.approx(found.spent.usd + PRICE)


@pytest.mark.slow
def test_a_budget_of_seconds_ends_the_wait_for_an_expert(tmp_path):
    released = threading.Event()
    made = thinking(tmp_path, thinker := Thinker(lambda brief: released.wait(60)))
    assert search(made, seconds=1).summary.stopped == "time" and not thinker.paid
    released.set()
    assert made.verify().ok


def test_a_fault_of_the_experts_own_stops_the_study(tmp_path):
    def refuse(brief):
        if brief.index > 1:
            raise ft.InputError("No such field.")

    with pytest.raises(ft.InputError, match="No such field"):
        search(thinking(tmp_path, Thinker(refuse)))
