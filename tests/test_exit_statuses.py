"""Nothing but a command's own result exits with 0 or 1."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fairtrial.cli import app

STUDY = """
import atexit, os, sys, time
from concurrent.futures import ThreadPoolExecutor
from os import _exit
import pydantic, fairtrial as ft

class Config(pydantic.BaseModel):
    small: bool = False

def agent(config, task):
    if task == 3 and not config.small:
        {in_a_run}
    return ft.Outcome(quality=1, cost_usd=0.01)

{on_loading}
study = ft.Study(agent, baseline=Config(), tasks=range(10), held_out=0, timeout=2,
                 budget=ft.Budget(usd=5), replay=False)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def write_study(in_a_run="pass", on_loading=""):
    Path("exiting.py").write_text(STUDY.format(in_a_run=in_a_run, on_loading=on_loading))


def in_a_process(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, "-m", "fairtrial", *arguments]
    return subprocess.run(command, text=True, timeout=100, **streams)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ({"on_loading": "sys.exit(0)"}, 2),
        ({"on_loading": "raise BaseException"}, 4),
        ({"in_a_run": "raise BaseException"}, 4),
        ({"in_a_run": "raise GeneratorExit"}, 4),
        ({"in_a_run": "raise BaseExceptionGroup('', [SystemExit(0)])"}, 4),
    ],
)
def test_an_exception_of_any_class_is_reported(code, status):
    write_study(**code)
    done = CliRunner().invoke(app, ["search", "exiting.py", "--json"])
    assert done.exit_code == status and "error" in json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
@pytest.mark.parametrize(
    "code",
    [
        {"in_a_run": "os.waitpid(os.fork() or os._exit(0), 0); _exit(0)"},
        {"on_loading": "os._exit(1)"},
    ],
)
def test_os_exit_stops_the_study_and_still_ends_a_forked_child(code):
    write_study(**code)
    done = in_a_process("search", "exiting.py", "--json")
    assert done.returncode == 4 and "called os._exit(" in json.loads(done.stdout)["error"]


@pytest.mark.slow
def test_the_guard_on_os_exit_moves_no_address():
    write_study(in_a_run="task or _exit(0)", on_loading="atexit.register(os._exit, 1)")
    assert in_a_process("search", "exiting.py").returncode == 0
    code = "import atexit, exiting; atexit._clear(); print(exiting.study.status().stale)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
def test_the_command_exits_although_a_runs_own_pool_hangs():
    write_study(
        in_a_run="ThreadPoolExecutor().submit(time.sleep, 600).result()",
        on_loading="atexit.register(print, 'cleaned up')",
    )
    done = in_a_process("search", "exiting.py")
    assert done.returncode == 0 and done.stdout.endswith("cleaned up\n")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
def test_output_that_nobody_reads_is_dropped_and_output_that_is_lost_is_an_error():
    write_study(in_a_run="print('working', flush=True)")
    reader, writer = os.pipe()
    os.close(reader)
    assert in_a_process("search", "exiting.py", stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    done = CliRunner().invoke(app, ["status", "exiting.py", "--json"])
    assert json.loads(done.stdout)["standings"][0]["quality"] == 1
    with Path("/dev/full").open("w") as full:
        assert in_a_process("init", "--json", stdout=full).returncode not in (0, 1)
