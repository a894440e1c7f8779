"""SIGTERM and SIGHUP stop a study like Ctrl-C, and are otherwise the program's own."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulated import WORLD, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.search import Shortlist

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It has no such signals.")

COMMANDS = {
    "search": lambda made: made.search(budget=ft.Budget(runs=60)),
    "prove": lambda made: made.prove({"top_k": 4}),
    "check": lambda made: made.check(candidate={"top_k": 4}, budget=ft.Budget(runs=160)),
}


@pytest.fixture(autouse=True)
def default_handlers():
    """The tests may themselves run under nohup."""
    before = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def answering(config, task):
    WORLD.get().meet(config, task)
    return ft.Outcome(output=task["n"], cost_usd=0.001 * config.top_k)


def small_study(folder, act=watched_agent, **options):
    return study(folder, act, **{"tasks": tasks(80), "margin": 0.2, "replay": False} | options)


def baseline_only(folder, act=watched_agent, **options):
    return small_study(folder, act, tasks=tasks(6), held_out=0, experts=[Shortlist([])], **options)


def signal_at(world, call, *names):
    def hook(config, task):
        if len(world.calls) == call:
            for name in names:
                os.kill(os.getpid(), signal.Signals[name])
                time.sleep(0.05)

    world.hook = hook


@pytest.mark.parametrize(
    ("command", "name"), [("search", "SIGTERM"), ("prove", "SIGHUP"), ("check", "SIGTERM")]
)
def test_the_runs_in_flight_are_kept_though_the_signal_comes_twice(tmp_path, world, command, name):
    made = small_study(tmp_path, workers=1)
    signal_at(world, 15, name, name)
    with pytest.raises(SystemExit) as stopped:
        COMMANDS[command](made)
    assert stopped.value.code == 128 + signal.Signals[name] and len(world.calls) == 15
    assert signal.getsignal(signal.Signals[name]) == signal.SIG_DFL
    assert COMMANDS[command](made).spent.runs == len(world.calls) == len(set(world.calls))


def test_a_proof_on_unlabelled_inputs_keeps_its_runs_too(tmp_path, world):
    inputs = ft.Unlabelled([{"n": n} for n in range(1000, 1060)], labels=10)
    options = {"held_out": inputs, "score": lambda task, output: 1.0, "workers": 1}
    made = small_study(tmp_path, answering, **options)
    signal_at(world, 15, "SIGTERM")
    with pytest.raises(SystemExit):
        made.prove({"top_k": 4})
    assert made.prove({"top_k": 4}).spent.runs == len(world.calls) == len(set(world.calls)) > 15


def test_a_program_does_not_go_on_after_a_signal_that_came_in_the_last_run(tmp_path, world):
    signal_at(world, 6, "SIGTERM")
    with pytest.raises(SystemExit):
        baseline_only(tmp_path, workers=1).search()


def test_an_ignored_signal_and_a_programs_own_handler_are_left_alone(tmp_path, world):
    heard = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: heard.append("SIGTERM"))
    signal_at(world, 3, "SIGHUP", "SIGTERM")
    assert baseline_only(tmp_path, workers=1).search().spent.runs == 6
    assert heard == ["SIGTERM"] and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def test_a_study_runs_off_the_main_thread(tmp_path, world):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(baseline_only(tmp_path).search).result().spent.runs == 6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_agent_can_terminate_a_child_that_it_forks(tmp_path):
    def agent(config, task):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(5,))
        child.start()
        child.terminate()
        child.join()
        return ft.Outcome(quality=child.exitcode == -signal.SIGTERM, cost_usd=0.01)

    assert baseline_only(tmp_path, agent, workers=1).search().baseline.quality == 1


@pytest.mark.parametrize("with_the_study", [True, False])
def test_a_program_that_the_same_signal_ends_is_no_crash(tmp_path, world, with_the_study):
    def hook(config, task):
        if len(world.calls) == 3:
            targets = f"{os.getpid()} $$" if with_the_study else "$$"
            subprocess.run(["sh", "-c", f"kill -TERM {targets}"], check=True)

    world.hook = hook
    made = baseline_only(tmp_path, workers=1)
    if with_the_study:
        with pytest.raises(SystemExit):
            made.search()
    made.search()
    assert [*made.to_frame().status].count("crashed") == (not with_the_study)
