"""Real spend stays near the budget, whatever a config does. The agents keep their own ledger."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest
from runaway import BUDGET, paid_with
from simulated import Config, agent, decided, study, watched_agent

import fairtrial as ft
from fairtrial.metering.spend import SpendTracker
from fairtrial.search import Shortlist


def pay(ledger):
    with Path(ledger).open("a") as file:
        file.write("x")


def charging(ledger, turn):
    pay(ledger)
    ft.charge(cost_usd=0.01)


def catching(ledger, turn):
    with suppress(Exception):
        charging(ledger, turn)


def reporting(ledger, turn):
    with ft.model_call() as call:
        pay(ledger)
        call.report(cost_usd=0.01)


@ft.step
def returning(ledger, turn):
    pay(ledger)
    return ft.Outcome(cost_usd=0.01)


def in_a_task_group(ledger, turn):
    async def call():
        charging(ledger, turn)

    async def group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(call())

    asyncio.run(group())


def looping(call, ledger, config, task):
    for turn in range(300 if config.model == "small" else 1):
        call(ledger, turn + 1000 * (config.model == "small"))
    return 1.0


def loop_study(tmp_path, call, **options):
    act = partial(looping, call, str(tmp_path / "ledger"))
    experts = [Shortlist([Config(model="small")])]
    return study(tmp_path / "store", act, experts=experts, budget=None, **options)


@pytest.mark.parametrize(
    ("call", "executor"),
    [
        (charging, "threads"),
        (catching, "threads"),
        (reporting, "threads"),
        (returning, "threads"),
        (in_a_task_group, "threads"),
        pytest.param(charging, "processes", marks=pytest.mark.slow),
    ],
)
def test_a_looping_run_ends_one_charge_past_the_budget(tmp_path, call, executor):
    made = loop_study(tmp_path, call, executor=executor)
    found = made.search(budget=ft.Budget(usd=1))
    assert len((tmp_path / "ledger").read_text()) == 101
    assert found.spent.usd == pytest.approx(1.01) and found.summary.stopped == "spend"
    assert set(made.to_frame()["config.model"]) == {"large"}


def test_a_run_that_the_budget_ended_is_made_anew_once_there_is_more(tmp_path):
    made = loop_study(tmp_path, charging)
    made.search(budget=ft.Budget(usd=1))
    made.search(budget=ft.Budget(usd=6))
    runs = made.to_frame()
    looped = runs[runs["config.model"] == "small"]
    assert list(looped.status) == ["completed"] and list(looped.cost_usd) == [pytest.approx(3)]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("charges", [[0.01] * 3000, [0.45]], ids=["looping", "dear"])
def test_a_runaway_config_on_64_workers_stays_within_5_percent(charges, seed):
    assert 0.65 * BUDGET < paid_with(charges, workers=64, seed=seed) <= 1.05 * BUDGET


def test_the_estimates_of_other_runs_do_not_end_one_that_is_a_little_dearer():
    def goes_on_after(usd):
        spend = SpendTracker(Decimal(90))
        spend.cap = Decimal(100)
        assert spend.open("first", Decimal(5)) and spend.open("second", Decimal(5))
        fits = spend.raise_reservation("first", Decimal(usd), force=True)
        assert spend.used == 95 + usd
        return fits

    assert goes_on_after(6) and not goes_on_after(8)


def test_a_new_config_runs_alone_and_then_takes_the_workers(tmp_path, world):
    lock = threading.Lock()
    started, finished = Counter(), Counter()
    in_flight_by_bills = []

    def work(config, task):
        name = config.model_dump_json()
        with lock:
            started[name] += 1
            in_flight_by_bills.append((finished[name], started[name] - finished[name]))
        time.sleep(0.02)
        with lock:
            finished[name] += 1

    world.hook = work
    crowd = study(tmp_path / "64", watched_agent, workers=64, budget=ft.Budget(usd=6)).run()
    assert all(in_flight <= 2**bills for bills, in_flight in in_flight_by_bills)
    assert max(in_flight for _, in_flight in in_flight_by_bills) > 4
    world.hook = lambda config, task: None
    alone = study(tmp_path / "1", watched_agent, budget=ft.Budget(usd=6)).run()
    assert decided(crowd) == decided(alone)


def test_without_a_budget_in_dollars_nothing_is_held_back(tmp_path):
    together = threading.Barrier(4, timeout=30)

    def act(config, task):
        if not together.broken:
            with suppress(threading.BrokenBarrierError):
                together.wait()
                met.append(True)
                together.abort()
        return agent(config, task)

    met = []
    study(tmp_path, act, workers=4, budget=None).search(budget=ft.Budget(runs=20))
    assert met
