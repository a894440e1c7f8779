"""`ft.Command`, with small Python programs as the agents. `test_frameworks` has one in Node.js."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from fake_model import KEY, PRICES, SMALL_CALL
from scripted_provider import Provider, Reply
from simulated import Config, one_run, study, tasks

import fairtrial as ft
from fairtrial.execution.code import import_file
from fairtrial.identity import identify
from fairtrial.search import Shortlist

PRELUDE = """
import json, os, sys, time
request = json.load(sys.stdin)
config, task = request["config"], request["task"]

def ask(text="Hi", base_url=None):
    from urllib.request import Request, urlopen
    body = {"model": "small", "messages": [{"role": "user", "content": text}], "max_tokens": 12}
    url = (base_url or os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode())) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""
LEAVES_A_CHILD = """
import subprocess
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
with open("pids.log", "a") as file:
    print(os.getpid(), child.pid, file=file)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, server):
    """The working folder, with every base URL on loopback."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return folder


def program(code, *arguments):
    Path("agent.py").write_text(PRELUDE + code)
    return ft.Command([sys.executable, "-S", "agent.py", *arguments])


def said(task, output):
    return float(output == "hello there")


def crash(store, command, **options):
    """The message of a study whose baseline never completes."""
    with pytest.raises(ft.StudyError) as raised:
        one_run(store, command, **options)
    return str(raised.value)


def assert_ended(pids_file):
    pids = [int(pid) for pid in pids_file.read_text().split()]
    assert len(pids) >= 2
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_it_reads_the_config_and_the_task_and_prints_its_output():
    command = program("print(json.dumps(request))")
    task = {"text": "Grüße, 世界\n" * 30_000}  # more than a pipe holds
    assert command(Config(top_k=3), task) == {
        "config": {"model": "large", "top_k": 3},
        "task": task,
    }


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=pytest.mark.slow)])
def test_its_calls_are_priced_and_reused(tmp_path, server, executor):
    options = {"prices": PRICES, "minimize": "cost_usd", "executor": executor}
    run, spend = one_run(tmp_path, program("print(float(ask() == 'hello there'))"), **options)
    assert (run.quality, run.metrics["model_calls"], run.unmetered) == (1, 1, ())
    assert run.metrics["cost_usd"] == spend == pytest.approx(SMALL_CALL)
    edited = program("print(float(ask() == 'goodbye'))")
    again, spend = one_run(tmp_path, edited, name="again", **options)
    assert (again.quality, again.metrics["cost_usd"], spend) == (0, run.metrics["cost_usd"], 0)
    assert len(server.requests) == 1


def test_an_outage_starts_it_again_and_a_limit_stops_it(tmp_path, server):
    server.fault = lambda body: 429 if len(server.requests) == 2 else None
    command = program("ask('One'); print(json.dumps(ask('Two')))")
    run, spend = one_run(tmp_path, command, score=said, prices=PRICES)
    assert (run.quality, run.retries, len(server.requests)) == (1, 1, 3)
    assert spend == pytest.approx(2 * SMALL_CALL)
    limits = ft.Limits(max_model_calls=1)
    run, _ = one_run(tmp_path / "limited", command, prices=PRICES, baseline_limits=limits)
    assert (run.status, len(server.requests)) == ("stopped", 4)


def test_a_program_that_loops_and_ignores_errors_is_ended_by_the_budget(tmp_path, server):
    command = program("while True:\n    try: ask()\n    except Exception: pass")
    made = study(tmp_path, command, prices=PRICES, budget=ft.Budget(usd=0.005), workers=4)
    with suppress(ft.StudyError):
        made.search()
    assert made.status().spent.usd == pytest.approx(len(server.requests) * SMALL_CALL)
    assert 0 < len(server.requests) * SMALL_CALL <= 0.005


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("print(1); sys.exit(3)", "exited with status 3"),
        ("sys.stderr.flush(); os.kill(os.getpid(), 9)", "was ended by signal 9"),
        ("print('Loading'); print(1)", "not one JSON value"),
        ("pass", "not one JSON value"),
        ("sys.stdout.buffer.write(b'\\xff')", "not one JSON value"),
    ],
)
def test_a_crash_shows_the_end_of_standard_error(tmp_path, code, problem):
    noise = "print('x' * 99_999, os.environ['OPENAI_API_KEY'], 'the last words', file=sys.stderr)\n"
    message = crash(tmp_path, program(noise + code))
    assert problem in message and "the last words" in message and KEY not in message


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=pytest.mark.slow)])
def test_a_timeout_ends_it_with_its_children(tmp_path, project, executor):
    command = program(LEAVES_A_CHILD + "time.sleep(60)")
    assert "Overtime" in crash(tmp_path, command, timeout=2, executor=executor, retries=0)
    assert_ended(project / "pids.log")


@pytest.mark.slow
def test_a_second_ctrl_c_ends_it_with_its_children(project):
    program(LEAVES_A_CHILD + "time.sleep(200)")
    Path("study.py").write_text(
        f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\n"
        "import fairtrial as ft, simulated\n"
        "study = simulated.study('store', ft.Command([sys.executable, '-S', 'agent.py']))\n"
    )
    pids_file = project / "pids.log"
    with subprocess.Popen([sys.executable, "-m", "fairtrial", "search", "study.py"]) as searching:
        while not (pids_file.exists() and pids_file.read_text()):
            assert searching.poll() is None
            time.sleep(0.05)
        for _ in range(2):
            searching.send_signal(signal.SIGINT)
            time.sleep(1)
        searching.wait(60)
    assert_ended(pids_file)


@pytest.mark.slow
def test_a_replay_pays_for_nothing_and_notices_an_edited_prompt(tmp_path, server):
    def search():
        options = {"held_out": 0, "experts": [Shortlist([])], "prices": PRICES, "score": said}
        return study(tmp_path, command, tasks=tasks(1), **options).search().summary

    Path("prompt.txt").write_text("One")
    command = program("print(json.dumps(ask(open('prompt.txt').read())))")
    search()
    assert (search().replay.outcome, len(server.requests)) == ("same", 1)
    Path("prompt.txt").write_text("Another")
    search()
    assert [body["messages"][0]["content"] for body in server.requests] == ["One", "Another"]


def test_a_child_neither_delays_nor_outlives_its_program(tmp_path, project):
    run, _ = one_run(tmp_path, program(LEAVES_A_CHILD + "print(1)"), timeout=30)
    assert run.quality == 1
    assert_ended(project / "pids.log")


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT"])
def test_a_call_around_the_proxy_stops_a_study_of_cost(tmp_path, server, monkeypatch, variable):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv(variable, server.url)
    server.answer = lambda body: time.sleep(1) or "hello there"
    command = program(f"print(json.dumps(ask(base_url='{server.url}/v1')))")
    with pytest.raises(ft.InputError, match=r"around the meter.*agent\.py.*OPENAI_BASE_URL"):
        one_run(tmp_path, command, score=said, minimize="cost_usd")


def test_named_files_and_arguments_are_its_identity_and_its_place_is_not(project, monkeypatch):
    def identity(*arguments):
        return identify(ft.Command([sys.executable, *arguments])).address

    for name in ("agent.py", "prompt.txt", "notes.txt"):
        Path(name).write_text("1")
    first = identity("agent.py", "--prompt=prompt.txt")
    assert identity("agent.py", "--prompt=prompt.txt", "--fast") != first

    monkeypatch.chdir(shutil.copytree(project, project.parent / "moved"))
    Path("notes.txt").write_text("2")
    assert identity("agent.py", "--prompt=prompt.txt") == first
    assert identity(Path("agent.py").absolute(), "--prompt=prompt.txt") == first
    seen = {first}
    for name in ("agent.py", "prompt.txt"):
        Path(name).write_text("2")
        seen.add(identity("agent.py", "--prompt=prompt.txt"))
    assert len(seen) == 3


def test_runs_are_not_reused_once_a_file_that_it_imports_is_edited(tmp_path):
    def quality():
        options = {"held_out": 0, "experts": [Shortlist([])], "minimize": "latency_ms"}
        made = study(tmp_path, command, tasks=tasks(1), budget=ft.Budget(runs=9), **options)
        return made.search().summary.standings[0].quality

    Path("helper.py").write_text("QUALITY = 0.25")
    command = program("import helper\nprint(helper.QUALITY)")
    assert quality() == 0.25
    Path("helper.py").write_text("QUALITY = 0.625")
    assert quality() == 0.625


def test_a_python_agent_can_call_it(tmp_path):
    command = program("print(json.dumps({'text': ask()}))")

    def agent(config, task):
        return ft.Outcome(quality=said(task, command(config, task)["text"]))

    before = identify(agent).address
    run, spend = one_run(tmp_path, agent, prices=PRICES)
    assert (run.quality, spend) == (1, pytest.approx(SMALL_CALL))
    Path("agent.py").write_text("print(1)")
    assert identify(agent).address != before


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("node agent.mjs", "takes a list"),
        ([], "takes a list"),
        (["node", 3], "takes a list"),
        (["node agent.mjs"], "item of its own"),
        (["./absent"], "no executable file"),
    ],
)
def test_a_wrong_command_line_is_refused(arguments, remedy):
    with pytest.raises(ft.InputError, match=remedy):
        ft.Command(arguments)


def test_the_manuals_agent_behind_http(tmp_path):
    page = (Path(__file__).parents[1] / "docs/agents.md").read_text()
    section = page.partition("## A service behind HTTP")[2]
    code = re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE)[0]
    replies = Reply({}, status=503), Reply({"output": "hello there", "cost_usd": 0.02})
    with Provider(*replies) as service:
        Path("service_agent.py").write_text(code.replace("http://127.0.0.1:8000", service.url))
        agent = import_file("service_agent", Path("service_agent.py")).agent
        run, spend = one_run(tmp_path, agent, score=said, metered=True)
    assert (run.quality, run.retries, spend) == (1, 1, 0.02)
