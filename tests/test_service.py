"""The example service, from study to adoption, under worker processes on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from fairtrial.cli import app
from fairtrial.rollout import Desk
from fairtrial.rollout.shares import share_draw

pytestmark = pytest.mark.slow

SIGNING = ("--key", "approver", "--reviewer", "reviewer", "--reference", "R-1")


def fairtrial(folder, *arguments, status=0, typed=""):
    command = [sys.executable, "-m", "fairtrial", *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout[done.stdout.index("{") :]), done.stderr


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    shutil.copytree(Path(__file__).parents[1] / "examples/service", folder, dirs_exist_ok=True)
    assert fairtrial(folder, "run")[0]["verdict"] == "pass"
    assert "--yes or --no" in fairtrial(folder, "approve", *SIGNING, status=2)[0]["error"]
    signed, shown = fairtrial(folder, "approve", *SIGNING, typed="yes\neu, us\nyes\n")
    assert signed["decision"]["scopes"] == ["eu", "us"] and "same_letters: 0 ->" in shown
    assert fairtrial(folder, "canary", "start", "--trust", "approver.pub")[0]["chance"] > 0.5
    return folder


@pytest.fixture
def folder(started, tmp_path):
    return shutil.copytree(started, tmp_path / "service")


@contextmanager
def workers(folder, count, *, await_store=True):
    """Each has a port of its own, so that a test can tell what each one serves."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    for each in sockets:
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    command = [sys.executable, "-m", "uvicorn", "app:app", "--log-level", "error", "--fd"]
    processes = [
        subprocess.Popen([*command, str(each.fileno())], cwd=folder, pass_fds=[each.fileno()])
        for each in sockets
    ]
    urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    clients = [httpx.Client(base_url=url, timeout=60, trust_env=False) for url in urls]
    for each in sockets:
        each.close()
    try:
        for client in clients:
            while ask(client, "first")["arm"] == "fallback" and await_store:
                time.sleep(0.1)
        yield clients
    finally:
        for process, client in zip(processes, clients, strict=True):
            client.close()
            process.terminate()
            process.wait()


def ask(client, user):
    return client.get("/correct", params={"user": user, "typed": "medan"}).json()


def tell(client, turn, quality):
    return client.post("/feedback", params={"turn": turn, "quality": quality}).json()["kept"]


def test_a_killed_worker_breaks_no_promise(folder):
    desk, served, kept = Desk(folder / ".fairtrial", study="spelling"), {}, set()
    with workers(folder, 3) as clients:
        victim = ask(clients[0], "first")["worker"]

        def visit(user):
            if user == 400:
                os.kill(victim, signal.SIGKILL)
            with suppress(httpx.TransportError):
                served[user] = reply = ask(clients[user % 3], user)
                # Few are reported, so that the canary reaches its cap undecided.
                scored = user % 4 == 0 and reply["arm"] in ("candidate", "control")
                if scored and tell(clients[user // 4 % 3], reply["turn"], 1):
                    kept.add(user)

        with ThreadPoolExecutor(6) as pool:
            [*pool.map(visit, range(2700))]
        status = desk.status()
        admitted = [user for user, reply in served.items() if reply["arm"] == "candidate"]
        assert 380 < len(admitted) <= status.candidate.admitted == 400
        assert 200 < len(kept) <= status.candidate.reported + status.control.reported
        assert not any(tell(clients[1], served[user]["turn"], 0) for user in kept)
        assert {ask(client, admitted[0])["arm"] for client in clients[1:]} == {"candidate"}
        desk.stop()
        time.sleep(1)
        assert "candidate" not in {ask(client, admitted[0])["arm"] for client in clients[1:]}
    stopped, _ = fairtrial(
        folder, "canary", "status", "spelling", "--store", ".fairtrial", status=1
    )
    assert stopped["reason"]["code"] == "stopped"


@pytest.mark.exhaustive
def test_from_a_canary_to_the_next_studys_baseline(folder):
    with workers(folder, 1) as (client,):
        for user in range(900):
            if (reply := ask(client, user))["arm"] == "baseline":
                break
            tell(client, reply["turn"], float(reply["word"] == "median"))
    passed, _ = fairtrial(folder, "canary", "status")
    assert passed["stage"] == "passed"
    assert fairtrial(folder, "adopt", "--yes", *SIGNING)[0]["stage"] == "adopted"
    assert fairtrial(folder, "search")[0]["baseline"] == passed["release"]["candidate"]["config"]
    assert fairtrial(folder, "adopt", "--undo")[0]["stage"] == "undone"
    assert fairtrial(folder, "run")[0]["baseline"] == passed["release"]["baseline"]["config"]
    assert fairtrial(folder, "verify")[0]["ok"]


@pytest.mark.timeout(600)
def test_from_an_inconclusive_study_to_everyone_through_a_restart(tmp_path, postgres, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[1] / "examples/service", tmp_path / "service")
    store = postgres.database()
    monkeypatch.setenv("SPELLING_STORE", store)
    monkeypatch.setenv("SPELLING_MARGIN", "0.012")
    monkeypatch.chdir(folder)

    def command(line, *more):
        done = CliRunner().invoke(app, [*line.split(), *more, "spelling", "--store", store])
        assert done.exit_code == 0, done.output
        return " ".join(done.output.split())

    result, _ = fairtrial(folder, "run", status=3)
    assert result["verdict"] == "inconclusive" and 0.3 < result["safe_share"] < 1
    assert "did not pass" in command("approve --yes --make-key --scope eu", *SIGNING)
    assert "30% of users" in command("adopt --yes --share 0.3 --write adopted.json", *SIGNING)
    desk, users = Desk(store, study="spelling"), range(45)
    signed = {user for user in users if share_draw(result["proposal"], str(user)) < 0.3}

    def on_candidate(clients):
        replies = {user: ask(clients[user % len(clients)], user) for user in users}
        return {user for user, reply in replies.items() if reply["config"] == result["candidate"]}

    def until(holds, clients):
        deadline = time.monotonic() + 60
        while not all(holds(ask(client, "")["arm"]) for client in clients):
            assert time.monotonic() < deadline
            time.sleep(0.1)

    @contextmanager
    def outage(clients):
        postgres.control("stop")
        try:
            until(lambda arm: arm == "fallback", clients)
            yield
        finally:
            postgres.control("start")
        until(lambda arm: arm != "fallback", clients)

    with workers(folder, 3) as clients:
        assert on_candidate(clients) == signed
        with outage(clients):
            assert on_candidate(clients) == signed

        command("canary start --trust approver.pub")
        time.sleep(1)
        served = {}

        def visit(user):
            served[user] = reply = ask(clients[user % 3], user)
            if reply["arm"] in ("candidate", "control"):
                tell(clients[(user + 1) % 3], reply["turn"], float(reply["word"] == "median"))
            return reply["arm"]

        with ThreadPoolExecutor(9) as pool:
            for first in range(0, 2000, 100):
                if first == 200:
                    with outage(clients):
                        assert not on_candidate(clients)
                if "baseline" in list(pool.map(visit, range(first, first + 100))):
                    break  # every user is in the canary until it ends
        assert desk.status().stage == "passed"
        exposed = [reply for reply in served.values() if reply["config"] == result["candidate"]]
        assert len(exposed) < 0.33 * len(served) and "control" not in {r["arm"] for r in exposed}
        time.sleep(1)
        assert on_candidate(clients) == signed  # a pass widens nothing

        command("adopt --yes --write adopted.json", *SIGNING)
        time.sleep(1)
        assert on_candidate(clients) == set(users)
        with outage(clients), workers(folder, 1, await_store=False) as started_in_the_outage:
            assert on_candidate([*clients, *started_in_the_outage]) == set(users)
