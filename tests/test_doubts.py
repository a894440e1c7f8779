"""A change to what runs read, where replay cannot see it, puts a verdict in doubt."""

import json
import os
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fairtrial.cli import app
from fairtrial.identity import identify
from fairtrial.reads import digests, hooks

STUDY = """
import os
from pathlib import Path
import pydantic, fairtrial as ft

class Config(pydantic.BaseModel):
    small: bool = False

@ft.step
def ask(prompt, small, task):
    ft.charge(cost_usd=0.001 if small else 0.01)
    return float("BROKEN" not in str({in_step}))

def agent(config, task):
    return ask({outside}, config.small, task)

study = ft.Study(agent, baseline=Config(), tasks=range(2), held_out=list(range(2, 22)),
                 margin=0.5, budget=ft.Budget(usd=50), {options})
"""
PROMPT = 'Path("prompt.txt").read_text()'
APPROVE = "approve --yes --scope all --reviewer reviewer --reference 1 --key key --make-key"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("prompt.txt").write_text("Be GOOD.")


def call(line):
    return json.loads(CliRunner().invoke(app, [*line.split(), "--json"]).stdout)


def passed(in_step='""', outside='""', options=""):
    Path("study.py").write_text(STUDY.format(in_step=in_step, outside=outside, options=options))
    result = call("run")
    assert (result["verdict"], result["stale"]) == ("pass", False)
    return result


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.slow
def test_a_file_read_in_a_step_is_in_doubt_until_it_is_restored():
    passed(PROMPT)
    edit("prompt.txt", "GOOD", "BROKEN")
    status = call("status")
    assert (status["verdict"], status["reasons"][0]["code"]) == ("inconclusive", "inputs_changed")
    assert [(doubt["name"], doubt["in_step"]) for doubt in status["doubts"]] == [
        ("prompt.txt", True)
    ]
    assert (status["safe_share"], status["canary_users"]) == (0, None)
    assert "the file prompt.txt" in call(APPROVE)["error"]
    edit("prompt.txt", "BROKEN", "GOOD")
    assert call("status")["verdict"] == "pass" and "signature" in call(APPROVE)


@pytest.mark.slow
def test_running_again_executes_the_steps_that_read_it():
    first = passed(PROMPT)
    edit("prompt.txt", "GOOD", "BROKEN")
    assert call("run")["verdict"] == "inconclusive"  # no unseen task is left
    again = call("search")
    assert again["verdict"] != "pass" and again["spent"]["usd"] > first["spent"]["usd"]
    assert (first["standings"][0]["quality"], again["standings"][0]["quality"]) == (1, 0)


def test_a_reviewer_signs_the_change_itself():
    passed(PROMPT)
    edit("prompt.txt", "GOOD", "FINE")
    signed = call(f"{APPROVE} --harmless")
    assert [change["name"] for change in signed["decision"]["harmless"]] == ["prompt.txt"]


@pytest.mark.slow
def test_an_approval_starts_no_canary_after_a_later_change():
    passed(PROMPT)
    call(APPROVE)
    edit("prompt.txt", "GOOD", "BROKEN")
    assert "change to the file prompt.txt" in call("canary start --trust key.pub")["error"]
    edit("prompt.txt", "BROKEN", "GOOD")
    assert call("canary start --trust key.pub")["stage"] == "running"


@pytest.mark.slow
def test_a_declaration_covers_no_later_change():
    first = passed(PROMPT)
    edit("prompt.txt", "GOOD", "FINE")
    assert call("harmless --reviewer reviewer --reason synonym")["verdict"] == "pass"
    assert call("run")["spent"] == first["spent"]
    edit("prompt.txt", "FINE", "BROKEN")
    assert call("status")["doubts"]


def test_replay_excuses_a_change_outside_every_step():
    first = passed(outside=f"{PROMPT}.strip()")
    edit("prompt.txt", ".", ".\n")
    assert call("status")["reasons"][0]["code"] == "inputs_unchecked"
    again = call("run")
    assert (again["verdict"], again["stale"], again["spent"]) == ("pass", False, first["spent"])


def test_a_date_that_is_edited_twice_is_an_edit_both_times():
    Path("prompt.txt").write_text("Refunds end on 2019-03-11.")
    passed(outside=PROMPT)
    for old, new in (("11", "12"), ("12", "13")):
        edit("prompt.txt", old, new)
        assert call("run")["replay"]["outcome"] == "changed"


@pytest.mark.parametrize("form", ["%A", "%Y-%m-%d"])
def test_an_edit_of_a_date_that_was_the_day_s_by_chance_is_not_excused(form):
    today = datetime.now(UTC)
    Path("prompt.txt").write_text(f"Closed on {today:{form}}.")
    passed(outside=PROMPT)
    Path("prompt.txt").write_text(f"Closed on {today + timedelta(days=3):{form}}.")
    assert call("run")["doubts"]


def test_what_is_unwatched_raises_no_doubt():
    passed(PROMPT, options='unwatched=["*.txt"]')
    edit("prompt.txt", "GOOD", "FINE")
    assert not call("status")["stale"]


@pytest.mark.parametrize("test", ["Path('new.txt').is_file()", "os.path.exists('new.txt')"])
def test_a_file_that_was_looked_for_in_vain_counts(test):
    passed(test)
    Path("new.txt").touch()
    assert [doubt["name"] for doubt in call("status")["doubts"]] == ["new.txt"]


def test_a_module_that_the_first_run_imports_counts_for_the_proof():
    Path("late_plugin.py").write_text('PROMPT = "Be GOOD."')
    passed("__import__('late_plugin').PROMPT")
    edit("late_plugin.py", "GOOD", "BROKEN")
    assert {doubt["name"] for doubt in call("status")["doubts"]} == {"late_plugin.py"}


def test_a_file_that_the_agent_has_made_unseen_is_its_own():
    passed("os.path.exists('index.bin') or os.link('prompt.txt', 'index.bin')")
    assert not call("status")["stale"]


@pytest.mark.parametrize("test", [os.path.exists, os.path.isfile, Path.exists, Path.is_file])
def test_noticing_that_moves_no_key_and_keeps_the_functions_picklable(test):
    def agent_with(function):
        return lambda config, task: function(task)

    assert hooks.original(test) is not test and pickle.loads(pickle.dumps(test)) is test
    assert identify(agent_with(test)).address == identify(agent_with(hooks.original(test))).address


def test_a_password_is_not_stored_and_may_be_rotated(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    monkeypatch.setenv("PROMPT_KEY", "support-v1")
    passed('[len(os.environ["DB_PASSWORD"]), os.environ["PROMPT_KEY"]]')
    stored = b"".join(file.read_bytes() for file in Path(".fairtrial").iterdir() if file.is_file())
    assert b"PROMPT_KEY" in stored
    assert not any(text in stored for text in (b"DB_PASSWORD", b"hunter2", b"support-v1"))
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    assert not call("status")["stale"]
    monkeypatch.setenv("PROMPT_KEY", "support-v2")
    assert [doubt["name"] for doubt in call("status")["doubts"]] == ["PROMPT_KEY"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "DB_PASSWORD={secret}\nMODEL={setting}"),
        ("agent.yaml", "password: {secret}\nmodel: {setting}"),
        ("agent.json", '{{"api_key": "{secret}", "model": "{setting}"}}'),
        ("tool.py", 'connect(password="{secret}", model="{setting}")'),
        ("notes.txt", "postgres://app:{secret}@db/{setting}"),
    ],
)
def test_a_digest_depends_on_settings_and_not_on_credentials(name, text):
    def digest(secret, setting):
        Path(name).write_text(text.format(secret=secret, setting=setting))
        return digests.file_digest(str(Path(name).resolve()))

    assert digest("hunter2", "small") == digest("swordfish", "small") != digest("hunter2", "large")


def test_stored_digests_do_not_move():
    Path("tool.py").write_text('def find(text: str):\n    """Find."""\n    return f"{text!r} x"\n')
    found = [digests.file_digest(str(Path(name).resolve())) for name in ("prompt.txt", "tool.py")]
    assert [*found, digests.variable_digest("PROMPT", "Be GOOD.")] == [
        "777cbd26ae0f8f97",
        "580ff9edb8db5805",
        "dab2b57126037186",
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark forks.")
@pytest.mark.exhaustive
def test_a_sample_of_the_published_edits():
    script = Path(__file__).parents[1] / "benchmarks" / "edits.py"
    names = ["on a thread", "a log line"]
    lines = subprocess.check_output([sys.executable, script, *names], text=True).splitlines()
    rows = [line.split(" | ", 1)[1] for line in lines if any(name in line for name in names)]
    assert rows[0] == "edit | doubt | doubt |"
    assert rows[1].startswith("replayed | replayed | edit")
