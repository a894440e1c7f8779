"""One contract for every executor. Agents note what they do in files, as they may be far away."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest
from simulated import Config, agent, decided, study, tasks

import fairtrial as ft
from fairtrial.search import Shortlist

RIVALS = [Shortlist([Config(top_k=4), Config(top_k=6)])]


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue("cluster") if request.param == "dask" else request.param


@pytest.fixture(params=["processes", "dask"])
def far(request):
    return request.getfixturevalue("cluster") if request.param == "dask" else request.param


def note(file, line):
    with Path(file).open("a") as stream:
        stream.write(f"{line}\n")


def searched(folder, act, executor, count=10, **options):
    """Each task names the file in which its runs are noted."""
    log = folder / "notes"
    log.touch()
    given = {"held_out": 0, "experts": RIVALS, "workers": 2, "budget": ft.Budget(runs=99)} | options
    made = study(
        folder,
        act,
        tasks=[{"n": n, "log": str(log)} for n in range(count)],
        executor=executor,
        **given,
    )
    found = made.search()
    assert made.verify().ok
    return found, made.to_frame(), log.read_text().split()


@ft.step(seed=ft.SeedSource.NONE)
def index(log):
    time.sleep(0.3)
    note(log, "index")
    ft.charge(cost_usd=1)
    return {"words": (1, 2)}


@ft.step
def answer(task):
    note(task["log"], task["n"])
    ft.charge(cost_usd=0.01)
    return 1.0


def stepping(config, task):
    print("an agent may print")
    found = index(task["log"]) == {"words": (1, 2)}
    return found * answer(task)


async def stepping_later(config, task):
    return await asyncio.to_thread(stepping, config, task)


@pytest.mark.slow
@pytest.mark.parametrize("act", [stepping, stepping_later])
def test_a_step_is_paid_for_once_across_all_workers(tmp_path, executor, act):
    found, runs, notes = searched(tmp_path, act, executor)
    assert set(Counter(notes).values()) == {1} and len(notes) == 11 < len(runs)
    assert found.spent.usd == 1.1 and set(runs.cost_usd) == {1.01} and set(runs.quality) == {1}

    def edited(config, task):
        return 0.5 * stepping(config, task)

    _, runs, notes_after_the_edit = searched(tmp_path, edited, "threads")
    assert set(runs.quality) == {0.5} and notes_after_the_edit == notes


def calling(config, task):
    for _ in range(config.top_k):
        with ft.model_call(max_cost_usd=0.02) as call:
            note(task["log"], "call")
            call.report(cost_usd=0.01)
    return 1.0


@pytest.mark.slow
def test_limits_and_the_budget_hold(tmp_path, executor):
    options = {"limits": ft.Limits(max_model_calls=5), "budget": ft.Budget(usd=1.3)}
    found, runs, notes = searched(tmp_path, calling, executor, **options)
    assert 1 < len(notes) / 100 == found.spent.usd <= 1.3
    assert set(runs[runs["config.top_k"] == 6].status) == {"stopped"}


def asking(url, config, task):
    import openai

    prices = {"small": ft.Price(input=1000, output=1000)}
    with ft.metered(openai.OpenAI(base_url=url, api_key="k"), prices=prices) as client:
        said = [{"role": "user", "content": str(task["n"])}]
        return bool(client.chat.completions.create(model="small", messages=said, max_tokens=9))


@pytest.mark.slow
def test_metered_calls_are_shared_and_an_outage_is_waited_out(tmp_path, executor, server):
    server.fault = lambda body: 429 if len(server.requests) == 2 else None
    found, runs, _ = searched(tmp_path, partial(asking, f"{server.url}/v1"), executor, count=4)
    assert len(server.requests) == 5 and set(runs.status) == {"completed"} and len(runs) > 4
    assert found.spent.usd == pytest.approx(runs[runs.system == "baseline"].cost_usd.sum())


@pytest.mark.slow
def test_wrong_input_in_a_run_stops_the_study(tmp_path, executor):
    with pytest.raises(ft.InputError, match="The quality is 2"):
        searched(tmp_path, lambda config, task: 2, executor)


def troubled(config, task):
    ft.charge(cost_usd=0.01)
    if config.top_k == 8 and task["n"] == 1:
        child = subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(99)"], start_new_session=True
        )
        note(task["log"], child.pid)
        time.sleep(99)
    if config.top_k == 8 and task["n"] == 2:
        note(task["log"], "dying")
        os.kill(os.getpid(), signal.SIGKILL)
    return 1.0


@pytest.mark.slow
def test_a_hang_is_ended_with_its_children_and_a_death_costs_only_its_run(tmp_path, far):
    found, runs, notes = searched(tmp_path, troubled, far, timeout=2)
    errors = sorted(runs[runs.status != "completed"].error)
    assert [each.partition(":")[0] for each in errors] == ["Overtime", "WorkerLost"]
    assert found.spent.usd == pytest.approx(0.01 * len(runs))
    child, dying = sorted(notes)
    assert dying == "dying"
    assert not psutil.pid_exists(int(child)) or psutil.Process(int(child)).status() == "zombie"
    assert searched(tmp_path, troubled, far, timeout=2, name="again")[2] == notes


@ft.step(seed=ft.SeedSource.NONE)
def fatal_once(log):
    if not Path(log).read_text():
        note(log, "dying")
        time.sleep(0.5)
        os._exit(1)
    return 1.0


@pytest.mark.slow
def test_a_lost_worker_can_be_declared_an_outage_and_frees_its_step(tmp_path, far):
    options = {"retry_on": ft.WorkerLost, "minimize": "latency_ms"}
    _, runs, _ = searched(tmp_path, lambda config, task: fatal_once(task["log"]), far, **options)
    assert set(runs.status) == {"completed"}


def signalling(config, task):
    """Its second run signals the study and its own process, as a service manager would."""
    note(task["log"], task["n"])
    if len(Path(task["log"]).read_text().split()) == 2:
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(task["study"], signal.SIGTERM)
        time.sleep(0.3)
    return agent(config, task)


@pytest.mark.slow
def test_sigterm_keeps_the_run_in_flight_on_a_worker_process(tmp_path, far):
    log = tmp_path / "notes"
    given = [{"n": n, "log": str(log), "study": os.getpid()} for n in range(4)]
    made = study(tmp_path, signalling, tasks=given, held_out=0, executor=far, workers=1)
    with pytest.raises(SystemExit):
        made.search()
    assert [*made.to_frame().status] == ["completed"] * len(log.read_text().split())


def killing_dask(config, task):
    if (config.top_k, task["n"]) == (8, 2):
        note(task["log"], "dying")
        os.kill(os.getppid(), signal.SIGKILL)  # the worker of this test's own cluster
        time.sleep(99)
    return agent(config, task)


@pytest.mark.slow
def test_dask_does_not_run_again_what_a_lost_worker_had(tmp_path, cluster):
    _, runs, notes = searched(tmp_path, killing_dask, cluster.scheduler.address, workers=1)
    assert notes == ["dying"] and [*runs.status].count("crashed") == 1
    cluster.wait_for_workers(2)


async def dawdling(config, task):
    await asyncio.sleep(99 * (task["n"] == 1))
    return agent(config, task)


def test_on_threads_an_async_run_is_cancelled_at_its_time_limit(tmp_path):
    _, runs, _ = searched(tmp_path, dawdling, "threads", timeout=0.5, experts=[Shortlist([])])
    assert [*runs.error.dropna()] == ["Overtime: It was ended at its time limit of 0.5 s."]
    assert runs[runs.status == "crashed"].latency_ms.isna().all()


@pytest.mark.slow
def test_code_that_cannot_reach_a_worker_as_it_is_gets_an_error(tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(ft.InputError, match="cannot be sent"):
        searched(tmp_path, lambda config, task: lock.locked(), "processes")
    import simulated

    monkeypatch.setattr(simulated, "accuracy", lambda config: 0.5)
    with pytest.raises(ft.InputError, match="other code or data"):
        searched(tmp_path, agent, "processes")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    result = study(tmp_path_factory.mktemp("alone")).run()
    assert result.verdict == "pass"
    return decided(result)


@pytest.mark.slow
def test_every_executor_decides_alike_on_either_database(alone, executor, place):
    workers = 8 if executor == "threads" else 2
    assert decided(study(place, executor=executor, workers=workers).run()) == alone


@pytest.mark.slow
@pytest.mark.parametrize("command", [["study.py"], ["-m", "fairtrial", "search", "--workers=2"]])
def test_a_script_and_a_study_file_both_run_on_processes(tmp_path, command):
    source = (Path(ft.__file__).parent / "cli/template.py.txt").read_text()
    edits = {
        "import fairtrial as ft": "import os\n\nimport fairtrial as ft",
        "def agent": "@ft.step\ndef agent",
        "    return root": "    open(f'ran-in-{os.getpid()}', 'w').close()\n    return root",
        "usd=10),": "runs=40), executor='processes', held_out=0,",
    }
    for old, new in edits.items():
        assert source.count(old) == 1, f"The template has changed around {old!r}."
        source = source.replace(old, new)
    (tmp_path / "study.py").write_text(f"{source}\nif __name__ == '__main__':\n    study.search()")

    with subprocess.Popen([sys.executable, *command], cwd=tmp_path) as study_process:
        assert study_process.wait() == 0
    agent_pids = {int(file.name.removeprefix("ran-in-")) for file in tmp_path.glob("ran-in-*")}
    assert agent_pids and study_process.pid not in agent_pids


@pytest.mark.slow
def test_one_slow_run_does_not_idle_the_others(tmp_path, world):
    from simulated import watched_agent

    others = threading.Semaphore(0)

    def hook(config, task):
        if len(world.calls) == 60:
            world.hook = lambda config, task: others.release()
            overlapped.append(all(others.acquire(timeout=20) for _ in range(20)))

    overlapped, world.hook = [], hook
    study(tmp_path, watched_agent, workers=4, lookahead=256, tasks=tasks(800)).search()
    assert overlapped == [True]


@pytest.mark.slow
def test_what_the_agent_reported_is_spent_though_the_scorer_kills_the_worker(tmp_path):
    def act(config, task):
        return ft.Outcome(cost_usd=1, output=task["n"])

    def score(task, output):
        return os._exit(1) if output == 1 else 1

    options = {"score": score, "experts": [Shortlist([])], "count": 3, "workers": 1}
    assert searched(tmp_path, act, "processes", **options)[0].spent.usd == 3


@ft.step(seed=ft.SeedSource.NONE)
def hanging_once(log):
    first = not Path(log).read_text()
    note(log, "begun")
    time.sleep(99 if first else 1)
    return 1.0


@pytest.mark.slow
def test_runs_that_wait_for_a_hung_step_are_not_ended_with_it(tmp_path):
    options = {"timeout": 4, "minimize": "latency_ms", "count": 4}
    _, runs, notes = searched(
        tmp_path, lambda _, task: hanging_once(task["log"]), "processes", **options
    )
    assert ([*runs.status].count("crashed"), notes) == (1, ["begun"] * 2)
