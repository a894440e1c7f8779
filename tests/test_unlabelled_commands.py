"""A study from search to approval through a sheet, and labelling in a real terminal."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner
from unlabelled_study import Config, build, read_sheet, right, write_sheet

from fairtrial.cli import app
from fairtrial.store import Journal, Store

pytestmark = pytest.mark.slow
ANSWERS = {(1, 0): "first", (0, 1): "second", (1, 1): "both", (0, 0): "neither"}


def test_from_search_to_approval_through_a_sheet(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("ticket_study.py"), tmp_path / "study.py")
    monkeypatch.chdir(tmp_path)

    def run(*commands):
        return [CliRunner().invoke(app, command.split()) for command in commands]

    ran, exported = run("run", "label --export pairs.csv")
    assert (ran.exit_code, exported.exit_code) == (3, 0), ran.output
    assert "100 pairs whose outputs differ await a label" in " ".join(ran.output.split())
    rows = read_sheet(tmp_path / "pairs.csv")
    for row in rows:
        queue = json.loads(row["input"])["text"].split()[-1]
        row["right"] = ANSWERS[row["first"] == queue, row["second"] == queue]
    write_sheet(tmp_path / "pairs.csv", rows)
    results = run(
        "label --import pairs.csv --reviewer you",
        "verify",
        "approve --yes --scope eu --reviewer you --reference PR-1 --key approver --make-key",
    )
    assert [result.exit_code for result in results] == [0, 0, 0], results[-1].output
    assert "PASS" in results[0].output


def test_labelling_in_a_terminal(tmp_path):
    build(tmp_path / "store").prove(Config(model="small"))
    (tmp_path / "study.py").write_text(
        f"from unlabelled_study import build\n\nstudy = build({str(tmp_path / 'store')!r})\n"
    )
    paths = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TERM": "xterm"}
    terminal, child_end = pty.openpty()
    command = [sys.executable, "-m", "fairtrial", "label", "--reviewer", "reviewer"]
    streams = {"stdin": child_end, "stdout": child_end, "stderr": child_end}
    process = subprocess.Popen(command, cwd=tmp_path, env=environment, **streams)
    os.close(child_end)

    def next_screen():
        screen = b""
        while b"q quit" not in screen:
            assert select.select([terminal], [], [], 180)[0], screen
            try:
                chunk = os.read(terminal, 4096)
            except OSError:  # Linux's way to say that the other end has closed
                chunk = b""
            if not chunk:
                break
            screen += chunk
        return screen.decode()

    def answers():
        with Store(tmp_path / "store") as store:
            events = [entry.event for entry in Journal(store, "doubling").read()]
        return [event["answer"] for event in events if event["kind"] == "labelled"]

    def reply(text):
        os.write(terminal, f"{text}\n".encode())
        return next_screen()

    try:
        screen = next_screen()
        assert "Pair 1 of 40" in screen and "\x1b[7m" in screen
        assert not re.search("baseline|candidate|large|small", screen)
        assert "Pair 2 of 40" in reply("s") and answers() == ["skip"]
        screen = reply("u")
        assert "Pair 1 of 40" in screen and answers() == ["skip", None]
        while "q quit" in screen:
            plain = re.sub(r"\x1b\[[\d;]*m", "", screen)
            number, first, second = re.search(
                r'"number": (\d+).*First\s+(\S+)\s+Second\s+(\S+)', plain, re.DOTALL
            ).groups()
            screen = reply(right({"number": number}, first, second))
        assert process.wait(180) == 0, screen
        assert "needs no more labels" in screen and "PASS" in screen
        assert len(answers()) < 2 + 40
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
