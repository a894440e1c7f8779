"""`keep_text` changes what is stored and shown, and nothing that is decided."""

from contextvars import ContextVar
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.outcome import Run
from fairtrial.engine.unlabelled.ties import has_equal_text
from fairtrial.store import Store

OPENING = "a private answer " * 300  # longer than the first release kept
# Held in an opaque object, so that it is no part of the agent's identity.
ENDINGS = ContextVar("endings", default=[lambda config, task: "same"])  # noqa: B039


class Config(BaseModel):
    small: bool = False


@ft.step
def ask(number, small):
    ft.charge(cost_usd=0.001 if small else 0.01)
    return number


def agent(config, task):
    ask(task["number"], config.small)
    return OPENING + ENDINGS.get()[-1](config, task)


def score(task, output):
    return ft.Outcome(quality=1, feedback="private feedback")


def study(store, agent=agent, **options):
    tasks = [{"number": number} for number in range(40)]
    usual = {"tasks": tasks, "score": score, "margin": 0.2, "budget": ft.Budget(usd=9), "name": "s"}
    return ft.Study(agent, baseline=Config(), store=store, **usual | options)


def stored_runs(store):
    with Store(store) as opened:
        found = opened.fetch(result.address for result in opened.results())
    return [Run.model_validate(value) for value in found.values() if value["kind"] == "run"]


def codes(result):
    return {reason.code for reason in result.reasons}


@pytest.fixture
def ending():
    yield ENDINGS.get().append
    del ENDINGS.get()[1:]


def test_another_size_moves_no_address_and_runs_nothing_again(tmp_path):
    first = study(tmp_path).prove({"small": True})
    assert {run.output for run in stored_runs(tmp_path)} == {OPENING + "same"}
    again = study(tmp_path, keep_text=0)
    assert not again.status().stale
    result = again.prove()
    assert (result.verdict, result.summary.proposal) == ("pass", first.summary.proposal)
    assert result.spent.runs == first.spent.runs and again.verify().verdict == "pass"


@pytest.mark.parametrize("executor", ["threads", pytest.param("processes", marks=pytest.mark.slow)])
def test_with_none_the_store_and_the_reports_hold_no_text(tmp_path, executor):
    def crashing(config, task):
        if config.small and task["number"] % 20 == 0:
            raise ValueError("a private message")
        ft.charge(cost_usd=0.001 if config.small else 0.01)
        return "a private answer"

    tasks = [{"number": number, "note": "a private task"} for number in range(40)]
    made = study(tmp_path, crashing, tasks=tasks, margin=0.05, keep_text=0, executor=executor)
    made.prove({"small": True})
    check = made.check(candidate={"small": True}, deterministic=True)
    check.report(tmp_path / "check.html")
    for name in ("report.html", "report.md", "runs.csv"):
        made.report(tmp_path / name)

    errors = {run.error.split()[0] for run in stored_runs(tmp_path) if run.error}
    assert errors == {"ValueError"} and made.verify().ok
    assert "private" not in check.model_dump_json() + made.explain().model_dump_json()
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert b"private" not in file.read_bytes(), file


@pytest.mark.parametrize("size", [0, 50])
def test_outputs_are_compared_whole(tmp_path, ending, size):
    same = study(tmp_path / "same", keep_text=size)
    assert "outputs_identical" in codes(same.prove({"small": True}))
    first, second, *_ = stored_runs(tmp_path / "same")
    assert has_equal_text(first, second) and len(first.output or "") == size
    assert first.output_cut.length == len(OPENING) + 4

    ending(lambda config, task: f"{config.small} {task['number']}")
    differing = study(tmp_path / "differing", keep_text=size)
    result = differing.prove({"small": True})
    assert result.verdict == "pass" and "outputs_identical" not in codes(result)
    assert not has_equal_text(*stored_runs(tmp_path / "differing")[:2])
    for made, ties in ((same, True), (differing, False)):
        compared = ft.compare(made.report(tmp_path / "runs.csv"), baseline="baseline", ties=True)
        assert compared.finding.pairs.ties == ties * compared.tasks

    ending(lambda config, task: str(ft.repetition()))
    check = differing.check(candidate={"small": True}, deterministic=True)
    assert "not_deterministic" in codes(check)


@pytest.mark.parametrize("size", [0, 50, 20_000])
def test_replay_sees_a_change_past_the_cut_whatever_the_size_is_now(tmp_path, ending, size):
    study(tmp_path, keep_text=size).prove({"small": True})
    assert not study(tmp_path, keep_text=7).recheck().stale
    ending(lambda config, task: "edited")
    assert study(tmp_path, keep_text=7).recheck().stale


def test_the_date_in_an_output_that_was_not_kept_loses_no_proof(tmp_path, ending):
    ending(lambda config, task: "on 2001-02-03")
    study(tmp_path, keep_text=0).prove({"small": True})
    ending(lambda config, task: f"on {datetime.now(UTC):%Y-%m-%d}")
    summary = study(tmp_path, keep_text=0).recheck()
    assert not summary.stale and "the whole output" in summary.replay.unchecked


@pytest.mark.parametrize("size", [-1, True, 1.5, None, "all"])
def test_a_size_must_be_a_count(tmp_path, size):
    with pytest.raises(ft.InputError, match=r"keep_text is .* or 0 to keep none"):
        study(tmp_path, keep_text=size)
