"""The command, as a user runs it."""

import json
import os
import pty
import subprocess
import sys

import pytest

HEAD = f"""
import sys
sys.path.insert(0, {os.path.dirname(__file__)!r})
import fairtrial as ft, simulated
"""  # noqa: PTH120


@pytest.fixture
def fairtrial(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "fairtrial", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.mark.slow
def test_init_writes_a_study_that_passes_as_it_stands(fairtrial, tmp_path):
    fairtrial("init", "mine")
    assert "% to prove a candidate" in fairtrial("plan", "mine/study.py").stdout
    done = fairtrial("run", "mine/study.py", "--workers", "2")
    assert done.stderr == ""  # no progress in a pipe
    for words in ("Plan for study", "PASS", "iterations: 30 ->", "interval", "How sure", "Next"):
        assert words in done.stdout
    assert (tmp_path / "mine/.fairtrial").is_dir()
    assert json.loads(fairtrial("status", "mine", "--json").stdout)["verdict"] == "pass"
    assert "File exists" in fairtrial("init", "mine", status=2).stderr


@pytest.mark.slow
def test_json_is_all_that_standard_output_holds(fairtrial, tmp_path):
    (tmp_path / "loud.py").write_text(
        HEAD + "import os\nprint('loading')\n"
        "def agent(config, task):\n"
        "    print('noise'); os.write(1, b'raw noise')\n"
        "    return simulated.agent(config, task)\n"
        "mine = simulated.study('unused', agent)\n"
    )
    options = ("loud:mine", "--json", "--store", "here")
    assert (
        "no finished search" in json.loads(fairtrial("prove", *options, status=2).stdout)["error"]
    )
    found = json.loads(fairtrial("search", *options).stdout)
    proven = json.loads(fairtrial("prove", *options).stdout)
    assert json.loads(fairtrial("run", *options).stdout) == proven
    assert (proven["verdict"], proven["candidate"]) == ("pass", found["best"])
    assert proven["decisions"] == found["decisions"] and proven["reasons"][0]["code"]
    assert proven["spent"]["runs"] > found["spent"]["runs"] and (tmp_path / "here").is_dir()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (
            "study = simulated.study(HERE, baseline=simulated.Config(model='small', top_k=1))",
            3,
            "Why",
        ),
        (
            "act = lambda c, t: simulated.agent(c, t) * (t['n'] >= 0 or c == simulated.Config())\n"
            "study = simulated.study(HERE, act, held_out=[{'n': -n} for n in range(1, 99)])",
            1,
            "FAIL",
        ),
        ("study = simulated.study(HERE, lambda c, t: 1 / 0)", 4, "ZeroDivisionError"),
        ("study = simulated.study(HERE, tasks=simulated.tasks(30))", 2, "No proof could pass"),
        ("raise SystemExit(1)", 2, 'study.py", line'),
        ("x = 1", 2, "holds no study"),
        ("a, b = simulated.study(HERE), simulated.study(HERE)", 2, "study.py:a or study.py:b"),
    ],
)
@pytest.mark.slow
def test_the_exit_status_says_what_happened(fairtrial, tmp_path, body, status, words):
    (tmp_path / "study.py").write_text(f"{HEAD}HERE = {str(tmp_path)!r}\n{body}\n")
    done = fairtrial("run", "study.py", status=status)
    assert words in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_users_text_is_not_obeyed_by_the_terminal(fairtrial, tmp_path):
    (tmp_path / "study.py").write_text(
        HEAD + "def agent(config, task):\n    raise ValueError('\\x1b[2J[bold]x[/oops]')\n"
        f"study = simulated.study({str(tmp_path)!r}, agent)\n"
    )
    assert "\\x1b[2J[bold]x[/oops]" in fairtrial("run", status=4).stderr


@pytest.mark.slow
def test_a_terminal_shows_spend_the_leader_and_time_left(tmp_path):
    (tmp_path / "study.py").write_text(
        HEAD + "import time\n"
        "def agent(config, task):\n    time.sleep(0.002)\n"
        "    return simulated.agent(config, task)\n"
        f"study = simulated.study({str(tmp_path)!r}, agent)\n"
    )
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fairtrial", "search"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # the end of a terminal's output
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert all(words in shown for words in (b"spent $", b"leader of", b" left"))


def test_help_loads_no_heavy_library():
    code = "import sys, fairtrial.cli; print({'numpy', 'pydantic', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_prove_takes_a_named_candidate(fairtrial, tmp_path):
    (tmp_path / "study.py").write_text(HEAD + "study = simulated.study('store')\n")
    assert "modle is not a field" in fairtrial("prove", "--set", "modle=small", status=2).stderr
    (tmp_path / "winner.json").write_text('{"model": "medium"}')
    done = fairtrial("prove", "--candidate", "winner.json", "--set", "top_k=4", "--json")
    assert json.loads(done.stdout)["candidate"] == {"model": "medium", "top_k": 4}
    assert "with no search" in fairtrial("status").stdout
