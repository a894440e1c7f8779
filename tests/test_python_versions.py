"""Keys are the same under every Python, and the first release's stores keep theirs.

Run this file under each supported version: every one must give the same pinned addresses.
"""

import functools
import json
import lzma
import subprocess
import sys
from pathlib import Path

import pytest
import python_constructs
from versioned_study import EXECUTED, edited_agent, study

from fairtrial.identity import identify
from fairtrial.identity.dialect import DIALECTS

VECTORS = Path(__file__).parent / "vectors"
RELEASED = json.loads((VECTORS / "dialects.json").read_text())


def test_this_python_gives_the_addresses_of_3_11():
    assert python_constructs.addresses(identify) == RELEASED["3.11"]


@pytest.mark.parametrize("dialect", DIALECTS, ids=str)
def test_this_python_writes_each_dialect_as_the_release_did(dialect):
    current = python_constructs.addresses(functools.partial(identify, dialect=dialect))
    moved = {name for name, old in RELEASED[f"3.{dialect.minor}"].items() if current[name] != old}
    # The release missed these writes on 3.13, which only 3.13 itself can repeat.
    if dialect.minor == 13 and sys.version_info.minor != 13:
        moved -= {"writes_in_a_comprehension", "writes_in_a_generator"}
    assert moved == set()


@pytest.fixture(params=["3.11", "3.13"])
def released(request, tmp_path):
    """A folder with the store that the release wrote under that version of Python."""
    packed = (VECTORS / f"release_on_{request.param}.sqlite.xz").read_bytes()
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "store.sqlite").write_bytes(lzma.decompress(packed))
    EXECUTED.clear()
    return tmp_path


def test_a_released_store_keeps_its_proof(released):
    before = study(released).status()
    assert (before.verdict, before.stale) == ("pass", False)
    result = study(released).run()
    assert (result.verdict, result.spent.usd) == ("pass", before.spent.usd)
    assert not study(released).status().stale
    assert not EXECUTED


@pytest.mark.slow
def test_a_released_store_keeps_its_steps_until_the_version_changes(released):
    study(released).search()
    # Another timeout makes every run anew, so each step is looked up.
    study(released, agent=edited_agent, timeout=100).search()
    assert not EXECUTED

    study(released, version="2").search()
    asked = EXECUTED["ask"]
    assert asked > 0
    assert EXECUTED["prepare"] == 0

    # By now the journal has a search under version 2, which must not pass for the release's.
    study(released, version="2").search()
    study(released, version="2", timeout=100).search()
    assert EXECUTED["ask"] == asked
    study(released, version="3").search()
    assert EXECUTED["ask"] == 2 * asked


def test_a_changed_file_is_noticed_in_the_first_command_on_a_released_store(released):
    study(released, prompt="Answer briefly.").search()
    assert EXECUTED.keys() == {"ask"}


def test_a_proof_shows_that_the_version_is_unchanged_although_the_agent_is_edited(released):
    study(released, agent=edited_agent, files=(), timeout=100).search()
    assert not EXECUTED


def test_a_study_under_a_new_name_shares_the_released_work(released):
    study(released, name="renamed").search()
    study(released, name="renamed", timeout=100).search()
    assert not EXECUTED


STOPPING_STUDY = """
import os, signal
from pydantic import BaseModel
import fairtrial as ft

class Config(BaseModel):
    small: bool = False

@ft.step
def ask(config, task):
    with open("search.log" if task < 60 else "proof.log", "a") as calls:
        calls.write(f"{config.small:d} {task:05} {ft.repetition()}\\n")
        if calls.tell() == 150:
            os.kill(os.getpid(), signal.SIGTERM)
    ft.charge(cost_usd=0.002 if config.small else 0.01)
    return 1.0

def agent(config, task):
    return ask(config, task)

study = ft.Study(agent, baseline=Config(), tasks=range(60), held_out=range(60, 120), margin=0.2,
                 budget=ft.Budget(usd=50))
"""


@pytest.mark.slow
def test_one_store_is_resumed_on_this_python_and_the_newest_in_turn(tmp_path, newest_python):
    (tmp_path / "study.py").write_text(STOPPING_STUDY)

    def command(python, name):
        line = [python, "-m", "fairtrial", name, "--json"]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)

    assert command(sys.executable, "run")[0] == 4
    assert command(newest_python, "run")[0] == 4
    assert command(newest_python, "status")[1]["stage"] == "proving"
    status, result = command(sys.executable, "run")
    calls = [line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()]
    assert (status, result["verdict"]) == (0, "pass")
    assert result["spent"]["runs"] == len(calls) == len(set(calls))
    assert command(newest_python, "verify")[0] == 0
