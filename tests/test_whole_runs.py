"""All of an agent's work counts in its run, however it hands back its answer."""

import time

import pytest
from simulated import one_run, study, tasks

import fairtrial as ft
from fairtrial.search import Shortlist


def words():
    ft.charge(cost_usd=0.05)
    yield from ("y", "es")


async def words_async():
    for word in words():
        yield word


def read(task, output):
    return "".join(output) == "yes"


async def read_async(task, output):
    return read(task, [word async for word in output])


async def async_agent(config, task):
    return words()


async def ask():
    return "".join(words())


async def read_awaited(task, output):
    return await output == "yes"


@pytest.mark.parametrize(
    ("agent", "score"),
    [
        (lambda config, task: words(), read),
        (lambda config, task: ft.Outcome(output=words()), read),
        (async_agent, read),
        (lambda config, task: words_async(), read_async),
        (lambda config, task: ft.Outcome(output=ask()), read_awaited),
    ],
)
def test_a_streamed_answer_is_the_agents_cost_and_not_the_scorers(tmp_path, agent, score):
    run, spent = one_run(tmp_path, agent, score=score)
    assert (run.quality, run.metrics["cost_usd"], spent) == (1, 0.05, 0.05)


def test_a_scorer_that_is_tried_again_gets_the_whole_stream(tmp_path):
    readings = []

    def score(task, output):
        readings.append("".join(output))
        if len(readings) == 1:
            raise ft.Retry("The judge is busy.", after=0)
        return 1.0

    one_run(tmp_path, lambda config, task: words(), score=score)
    assert readings == ["yes", "yes"]


def with_a_paid_tool(total):
    def agent(config, task):
        ft.charge(cost_usd=0.02049)
        return ft.Outcome(quality=1, cost_usd=total)

    return agent


IN_DOLLARS = {"minimize": "cost_usd"}


def test_a_total_that_leaves_out_the_agents_own_charges_is_refused(tmp_path):
    with pytest.raises(ft.InputError, match=r"cost_usd=0\.004, but it had charged 0\.02049"):
        one_run(tmp_path, with_a_paid_tool(0.004), **IN_DOLLARS)


def test_a_rounded_total_is_accepted(tmp_path):
    run, _ = one_run(tmp_path, with_a_paid_tool(0.02), **IN_DOLLARS)
    assert run.metrics["cost_usd"] == 0.02


@pytest.mark.slow
def test_a_sync_answer_that_comes_after_the_timeout_is_a_crash(tmp_path):
    def agent(config, task):
        time.sleep(1.1 if task["n"] == 3 else 0)
        return ft.Outcome(quality=1, cost_usd=0.01)

    made = study(tmp_path, agent, tasks=tasks(10), held_out=0, experts=[Shortlist([])], timeout=1)
    assert made.search().spent.usd == pytest.approx(0.1)
    runs = made.to_frame()
    assert [*runs.error.dropna()] == ["Overtime: It was ended at its time limit of 1 s."]
    assert runs.quality.sum() == 9
