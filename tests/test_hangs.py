"""A run that hangs ends neither the study nor its accounts, on threads as elsewhere."""

import asyncio
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
from fake_model import SMALL_CALL
from simulated import one_run, study, tasks

import fairtrial as ft
from fairtrial.core import loop
from fairtrial.engine.recorder import Recorder
from fairtrial.execution import abandoning, outages
from fairtrial.metering.context import attempts_under_way
from fairtrial.reads.program import Program
from fairtrial.report.sources.search_details import with_search_details
from fairtrial.report.sources.study import summary_report
from fairtrial.search import Shortlist
from fairtrial.store import Journal, Store
from fairtrial.store.history import History

# Held in an opaque object, so that it is no part of an agent's identity.
SCENE = ContextVar("scene", default=SimpleNamespace())  # noqa: B039


@pytest.fixture(autouse=True)
def scene(monkeypatch):
    """A hung run waits for `wake`."""
    monkeypatch.setattr(abandoning, "_GRACE_SECONDS", 0.1)
    scene = SCENE.get()
    vars(scene).update(wake=threading.Event(), log=[])
    yield scene
    scene.wake.set()


def hang():
    assert SCENE.get().wake.wait(60)


def hang_once():
    log = SCENE.get().log
    log.append("called")
    if len(log) == 1:
        hang()


def baseline_only(folder, act, **options):
    given = {"tasks": tasks(6), "held_out": 0, "experts": [Shortlist([])], "workers": 1}
    return study(folder, act, replay=False, **given | options)


def call_number():
    log = SCENE.get().log
    log.append("called")
    return len(log)


@pytest.mark.slow
def test_a_hung_run_is_a_crash_that_costs_at_least_its_reservation(tmp_path):
    def agent(config, task):
        if call_number() == 3:
            hang()
        return ft.Outcome(quality=1, cost_usd=0.01)

    made = baseline_only(tmp_path, agent, timeout=1)
    assert made.search().spent.usd == pytest.approx(0.06)
    runs = made.to_frame()
    [crash] = runs[runs.status != "completed"].itertuples()
    assert (crash.quality, crash.error) == (0, "Overtime: It was ended at its time limit of 1 s.")
    assert runs.cost_usd.isna().sum() == 1 and made.verify().ok
    assert not attempts_under_way()


@pytest.mark.slow
@pytest.mark.parametrize("reported_by", ["charge", "outcome", "mark"])
def test_what_an_abandoned_run_pays_later_is_spent_and_it_can_start_no_more(
    tmp_path, server, reported_by
):
    client = server.client()

    def pay_late():
        if reported_by == "mark":
            with ft.model_call(max_cost_usd=0.5) as call:
                hang()
                call.report(cost_usd=2)
        else:
            hang()
        if reported_by == "outcome":
            return ft.Outcome(quality=1, cost_usd=2)
        if reported_by == "charge":
            ft.charge(cost_usd=2)
        while True:
            with suppress(Exception):
                client.chat.completions.create(model="small", messages=[], max_tokens=10)

    def agent(config, task):
        scene, number = SCENE.get(), call_number()
        if number == 3:
            scene.thread = threading.current_thread()
            return pay_late()
        if number == 5:
            scene.wake.set()
            scene.thread.join(20)
        return ft.Outcome(quality=1, cost_usd=0.01)

    made = baseline_only(tmp_path, agent, timeout=1)
    assert made.search().spent.usd == made.status().spent.usd == pytest.approx(2.05)
    assert not SCENE.get().thread.is_alive() and not server.requests and made.verify().ok
    assert [*made.to_frame().status].count("completed") == 5
    with Store(tmp_path) as store:
        history, summary = History.read(Journal(store, made.name)), made.status()
        page = with_search_details(summary_report(summary), store, history.search, summary)
    assert page.subject.leaders[-1].usd == pytest.approx(2.05)


@pytest.mark.slow
def test_a_model_call_that_hangs_is_paid_for(tmp_path, server):
    client = server.client()

    def agent(config, task):
        client.chat.completions.create(model="small", messages=[], max_tokens=100)
        return 1.0

    one_run(tmp_path / "first", agent)  # a process's first metered call is slow
    server.fault = lambda body: hang() if call_number() == 3 else None
    limits = ft.Limits(max_model_calls=3)
    made = baseline_only(tmp_path, agent, timeout=1, limits=limits)
    assert made.search().spent.usd > 6 * SMALL_CALL  # the hung one at the most that it can cost
    assert [*made.to_frame().status].count("crashed") == 1


@ft.step(seed=ft.SeedSource.NONE)
def shared_step():
    hang_once()
    return 1.0


@pytest.mark.slow
def test_runs_that_wait_for_a_hung_step_take_it_over(tmp_path, scene):
    options = {"timeout": 1, "workers": 3, "minimize": "latency_ms", "budget": ft.Budget(runs=9)}
    made = baseline_only(tmp_path, lambda config, task: shared_step(), **options)
    made.search()
    assert ([*made.to_frame().status].count("crashed"), len(scene.log)) == (1, 2)


@pytest.mark.slow
def test_a_hang_is_tried_again_where_timeouts_are_outages(tmp_path):
    def agent(config, task):
        ft.charge(cost_usd=0.01)
        hang_once()
        return 1.0

    made = baseline_only(tmp_path, agent, timeout=1, retry_on=TimeoutError)
    assert made.search().spent.usd == pytest.approx(0.07)
    runs = made.to_frame()
    assert set(runs.status) == {"completed"} and runs.cost_usd.sum() == pytest.approx(0.07)


@pytest.mark.slow
def test_a_hung_scorer_leaves_its_run_unscored(tmp_path):
    def score(task, output):
        hang_once()
        return 1.0

    made = baseline_only(tmp_path, lambda *_: ft.Outcome(cost_usd=0.01), score=score, timeout=1)
    made.search()
    assert sorted(made.to_frame().status) == ["completed"] * 5 + ["unscored"]


def test_the_agent_and_its_scorer_share_one_thread_for_all_of_a_workers_runs(tmp_path, scene):
    def note_thread(*_):
        SCENE.get().log.append(threading.current_thread())
        return ft.Outcome(quality=1, cost_usd=0.01)

    baseline_only(tmp_path, note_thread, score=note_thread, timeout=30).search()
    [thread] = set(scene.log)
    thread.join(5)
    assert len(scene.log) == 12 and not thread.is_alive()


def hanging_while_flagged(config, task):
    ft.charge(cost_usd=0.001 * config.top_k)
    folder = task["folder"]
    with (folder / "calls").open("a") as calls:
        calls.write(".")
    while (folder / "calls").stat().st_size == 4 and (folder / "flag").exists():
        (folder / "hanging").touch()
        time.sleep(0.05)
    return 1.0


@pytest.fixture
def flagged(tmp_path, monkeypatch):
    """Tasks whose fourth run hangs while a flag is there. The study's clock then jumps by 200 s."""
    (tmp_path / "flag").touch()
    seconds = Recorder.seconds.fget
    jumping = property(lambda self: seconds(self) + 200 * (tmp_path / "hanging").exists())
    monkeypatch.setattr(Recorder, "seconds", jumping)
    yield [{"n": n, "folder": tmp_path} for n in range(120)]
    (tmp_path / "flag").unlink(missing_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_budget_in_seconds_ends_the_wait_and_blames_no_config(tmp_path, flagged, executor):
    options = {"tasks": flagged[:6], "executor": executor}
    made = baseline_only(tmp_path / "store", hanging_while_flagged, **options)
    stopped = made.search(budget=ft.Budget(seconds=100))
    (tmp_path / "flag").unlink()
    assert stopped.summary.stopped == "time"
    assert (stopped.spent.runs, stopped.spent.usd) == (4, pytest.approx(4 * 0.008))
    assert made.search().spent.runs == 7
    assert [*made.to_frame().status] == ["completed"] * 6 and made.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("asked_to_wait", [True, False])
def test_a_budget_in_seconds_ends_a_back_off(tmp_path, monkeypatch, asked_to_wait):
    def agent(config, task):
        call_number()
        raise ft.Retry(after=30) if asked_to_wait else ConnectionError

    monkeypatch.setattr(abandoning, "_LEAST_OVERRUN_SECONDS", 0.1)
    monkeypatch.setattr(outages, "_FIRST_WAIT", 30)
    made = baseline_only(tmp_path, agent, retry_on=ConnectionError)
    stopped = made.search(budget=ft.Budget(seconds=1))
    assert (stopped.summary.stopped, SCENE.get().log) == ("time", ["called"])
    assert stopped.spent.seconds < 30


def test_a_proof_whose_seconds_end_in_a_hang_is_inconclusive(tmp_path, flagged):
    options = {"tasks": flagged, "margin": 0.2, "budget": ft.Budget(seconds=100), "workers": 1}
    made = study(tmp_path / "store", hanging_while_flagged, replay=False, **options)
    result = made.prove({"top_k": 4})
    assert (result.verdict, result.spent.runs) == ("inconclusive", 4) and made.verify().ok


def test_async_code_that_blocks_the_loop_stops_the_study(tmp_path, monkeypatch):
    async def agent(config, task):
        await asyncio.sleep(0)
        hang()

    monkeypatch.setattr(loop, "_BLOCKED_AFTER_SECONDS", 0.2)
    with pytest.raises(ft.StudyError, match="blocking call"):
        baseline_only(tmp_path, agent, timeout=0.2).search()


@pytest.mark.slow
def test_the_time_to_parse_a_large_project_is_not_the_first_runs(tmp_path, monkeypatch):
    parse = Program.__init__

    def slow_parse(*arguments):
        time.sleep(0.7)
        parse(*arguments)

    monkeypatch.setattr(Program, "__init__", slow_parse)
    run, _ = one_run(tmp_path, lambda config, task: 1.0, timeout=0.5)
    assert run.status == "completed" and run.metrics["latency_ms"] < 500
