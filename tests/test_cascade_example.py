import os
import runpy
from pathlib import Path

import pytest
from pydantic import ValidationError

import fairtrial as ft

EXAMPLE = Path(__file__).parents[1] / "examples" / "cascade.py"
HEADER = "system,task,repetition,quality,cost_usd,model_calls\n"
SMALL = HEADER + "big,a,0,1,2,10\nsmall,a,0,0.5,0.4,20\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Runs a copy of the example, so that its store is in the test's folder."""
    for name in [name for name in os.environ if name.startswith("CASCADE_")]:
        monkeypatch.delenv(name)

    def load(text=SMALL, **settings):
        (tmp_path / "runs.csv").write_text(text)
        for name, value in ({"table": tmp_path / "runs.csv", "baseline": "big"} | settings).items():
            monkeypatch.setenv(f"CASCADE_{name.upper()}", str(value))
        (tmp_path / "cascade.py").write_text(EXAMPLE.read_text())
        return runpy.run_path(str(tmp_path / "cascade.py"))

    return load


@pytest.fixture
def replay(monkeypatch):
    def replay(example, **config):
        costs = []
        monkeypatch.setattr(ft, "charge", lambda cost_usd: costs.append(cost_usd))
        outcome = example["agent"](example["Config"](**config), example["TASKS"][0])
        return outcome.quality, pytest.approx(sum(costs))

    return replay


def test_a_capped_run_pays_in_proportion_and_the_fallback_decides(load, replay):
    example = load(cap_column="model_calls")
    assert replay(example) == (1, 2)
    assert replay(example, first="small", cap=20, fallback="big") == (0.5, 0.4)
    assert replay(example, first="small", cap=5, fallback="big") == (1, 0.1 + 2)
    assert replay(example, first="small", cap=5) == (0, 0.1)


def test_each_repetition_replays_its_own_run(load, replay, monkeypatch):
    example = load(SMALL + "big,a,1,0,3,10\nsmall,a,1,1,0.4,20\n")
    assert replay(example) == (1, 2)
    monkeypatch.setattr(ft, "repetition", lambda: 1)
    assert replay(example) == (0, 3)


def test_only_tasks_complete_for_every_system_are_used(load):
    gaps = "big,no-row,0,1,2,\nbig,no-cost,0,1,,\nsmall,no-cost,0,1,1,\n"
    example = load(SMALL + gaps + "big,007,0,1,2,\nsmall,007,0,0,0,\n")
    assert example["TASKS"] == ["007", "a"]


@pytest.mark.parametrize("config", [{"fallback": "small"}, {"cap": 1, "fallback": "big"}])
def test_a_senseless_cascade_is_forbidden(load, config):
    with pytest.raises(ValidationError, match=r"never runs|only repeats"):
        load()["Config"](**config)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (SMALL, {"table": ""}, "CASCADE_TABLE is not set"),
        (SMALL, {"table": "absent.csv"}, "CASCADE_TABLE is 'absent.csv'"),
        (SMALL, {"baseline": ""}, "CASCADE_BASELINE is not set.* one of big, small"),
        (SMALL, {"baseline": "huge"}, "'huge'.* one of big, small"),
        (SMALL, {"cap_column": "steps"}, "no column 'steps'"),
        (SMALL, {"cap_column": "quality"}, "CASCADE_CAPS is not set"),
        (SMALL, {"caps": "1,two"}, "CASCADE_CAPS is 'two'"),
        (SMALL, {"budget": "$5"}, r"CASCADE_BUDGET is '\$5'"),
        (SMALL, {"seed": "1.5"}, "CASCADE_SEED is '1.5'"),
        (SMALL + "big,a,0,1,2,10\n", {}, "two runs of 'big' on 'a'"),
        (SMALL + "big,b,0,7,2,10\n", {}, "quality of 'big' on 'b'.* from 0 to 1"),
        (HEADER + "big,a,0,1,,10\n", {}, "No task .* has all of quality, cost_usd"),
    ],
)
def test_a_wrong_setting_or_table_is_explained(load, text, settings, message):
    with pytest.raises(ft.InputError, match=message):
        load(text, **settings)


@pytest.mark.slow
def test_a_planted_cascade_is_found_and_proven(load):
    # The small system solves easy tasks for little, and runs up a bill on those that it fails.
    rows = [f"big,t{n},0,1,1,\nsmall,t{n},0,{'1,0.04' if n % 4 else '0,3'},\n" for n in range(400)]
    result = load(HEADER + "".join(rows), caps="0.05,0.5,4")["study"].run()
    assert result.verdict == "pass"
    found = result.candidate
    assert (found.first, found.cap, found.fallback) == ("small", 0.05, "big")


def test_recorded_runs_load(load, shared):
    data = shared / "data"
    example = load(table=data / "openhands_swebench.csv", baseline="openhands/claude-opus-4-6")
    assert (len(example["SYSTEMS"]), len(example["TASKS"])) == (36, 353)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_search_on_recorded_runs_keeps_to_its_budget(load, shared):
    table = shared / "data" / "openhands_swebench.csv"
    study = load(table=table, baseline="openhands/claude-opus-4-6")["study"]
    assert 100 < study.search(budget=ft.Budget(usd=200)).spent.usd < 220
