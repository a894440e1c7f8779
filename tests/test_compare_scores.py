"""`compare` with further scores: which columns are read, claimed, shown or warned of."""

import csv
import json
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel
from recorded_runs import codes, compare, reason, text, two_systems
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.proof import methods


def with_score(column="faithful", old=0.9, new=0.9, tasks=200):
    return two_systems(tasks, lambda n: {column: old}, lambda n: {column: new})


def write_csv(file, rows, **dialect):
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return file


@pytest.mark.parametrize(
    "column", ["faithful", "Faithful", "score.faithful", "scores.faithful", "faithful_score"]
)
def test_a_score_with_a_margin_is_one_more_claim(column):
    halved = compare(with_score(column, new=0.45), margins={"faithful": 0.05})
    assert (halved.verdict, list(halved.finding.scores)) == ("fail", ["faithful"])
    assert text(halved).startswith("FAIL: new is proven worse than old on faithful.")
    assert halved.candidate.scores == {"faithful": pytest.approx(0.45)}

    kept = compare(with_score(column), margins={"faithful": 0.1})
    assert (kept.verdict, len(kept.notes)) == ("pass", 1)  # the one that names the quality
    assert "loses no more than 10 points of faithful against old" in text(kept)


@pytest.mark.parametrize("column", ["score.faithful", "score_faithful", "faithful score"])
def test_a_marked_score_is_shown_without_a_margin(column):
    found = compare(with_score(column, new=0.45))
    assert (found.verdict, found.finding.scores["faithful"].margin) == ("pass", None)
    assert "faithful 90.0% -> 45.0%" in text(found) and "not claimed" in text(found)
    assert reason(found, "unclaimed_score_fell").remedy in text(found)


@pytest.mark.slow
def test_a_fall_in_an_unmarked_column_is_a_warning():
    found = compare(with_score(new=0.45))
    assert (found.verdict, found.finding.scores) == ("pass", {})
    assert "'faithful' fell from 0.9 to 0.45" in text(found) and "--margins" in text(found)
    for old, new in ((0.9, 0.88), (0.45, 0.9), (900, 450)):
        assert "unused_column_fell" not in codes(compare(with_score(old=old, new=new)))
    for column in ("config.reranker", "Temperature", "error_rate"):
        assert "unused_column_fell" not in codes(compare(with_score(column, new=0.45)))


@pytest.mark.slow
def test_the_scores_of_a_studys_exported_runs_are_read_back(tmp_path):
    class Config(BaseModel):
        model: Literal["large", "small"] = "large"

    def agent(config, task):
        cost, faithful = (0.01, 0.9) if config.model == "large" else (0.001, 0.45)
        return ft.Outcome(quality=1, cost_usd=cost, scores={"faithful": faithful})

    tasks = [{"question": f"What is {n} times 3?"} for n in range(200)]
    study = ft.Study(
        agent, baseline=Config(), tasks=tasks, budget=ft.Budget(usd=10), store=tmp_path / "store"
    )
    study.run()
    file = study.report(tmp_path / "runs.csv")
    shown = ft.compare(file, baseline="baseline")
    assert shown.finding.scores["faithful"].difference == pytest.approx(-0.45)
    assert not {"near_copies", "unused_column_fell"} & {*codes(shown)}
    claimed = ft.compare(file, baseline="baseline", margins={"faithful": 0.05})
    assert claimed.finding.scores["faithful"].status == "refuted"


def test_a_logs_other_scorer_is_shown_or_claimed(tmp_path):
    files = []
    for model, faithful in (("old", 0.9), ("new", 0.45)):
        scores = {"match": {"value": "C"}, "faithful": {"value": faithful}}
        samples = [{"id": n, "epoch": 1, "input": f"q{n}", "scores": scores} for n in range(200)]
        log = {"version": 2, "eval": {"model": model, "task": "qa"}, "samples": samples}
        files.append(tmp_path / f"{model}.json")
        files[-1].write_text(json.dumps(log))
    shown = compare(files, columns={"quality": "match"})
    assert (shown.verdict, list(shown.finding.scores)) == ("pass", ["faithful"])
    assert compare(files, margins={"faithful": 0.05}).verdict == "fail"


@pytest.mark.parametrize("cell", [7, -1, "well argued", [1]])
def test_a_bad_score_is_refused_only_if_it_is_claimed(cell):
    rows = with_score("score.faithful")
    rows[3]["score.faithful"] = cell
    found = compare(rows)
    assert (found.verdict, found.finding.scores) == ("pass", {})
    assert "'score.faithful' is not shown" in found.notes[0]
    with pytest.raises(ft.InputError, match=r"row 4, column 'score\.faithful'"):
        compare(rows, margins={"faithful": 0.05})


@pytest.mark.parametrize("blank", [None, "", "n/a", float("nan")])
def test_a_candidate_cannot_hide_bad_answers_by_leaving_them_unscored(blank):
    rows = two_systems(
        200, lambda n: {"faithful": 1}, lambda n: {"faithful": 1 if n % 5 else blank}
    )
    found = compare(rows, margins={"faithful": 0.05})
    assert found.verdict == "inconclusive" and "score_unknown" in codes(found)
    assert found.finding.scores["faithful"].unmeasured.candidate == 40


def test_a_file_that_lacks_a_claimed_score_has_it_unknown(tmp_path):
    rows = two_systems(200, lambda n: {"faithful": 1}, lambda n: {})
    files = [write_csv(tmp_path / "a.csv", rows[:200]), write_csv(tmp_path / "b.csv", rows[200:])]
    found = compare(files, margins={"faithful": 0.05})
    assert (found.verdict, found.finding.scores["faithful"].candidate) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"margins": {"faithfull": 0.05}}, "no such column.*'faithful'"),
        ({"margins": {"faithful": 5}}, "0.05 is five points"),
        ({"margins": {"quality": 0.05}}, "Use margin="),
        ({"margins": {"Quality": 0.05}}, "no other column .* could be the quality"),
        ({"margins": {"faithful": 0.05}, "minimize": "faithful"}, "further scores only"),
        ({"margins": {"faithful": 0.05}, "columns": {"quality": "faithful"}}, "is the quality"),
    ],
)
def test_wrong_margins_are_explained(options, problem):
    with pytest.raises(ft.InputError, match=problem):
        compare(with_score(), **options)


def test_a_margin_settles_which_of_two_columns_is_the_quality():
    rows = [
        {"system": row["system"], "task": row["task"], "score": 1, "accuracy": 0.5}
        for row in two_systems(200)
    ]
    found = compare(rows, margins={"accuracy": 0.05})
    assert (found.candidate.quality, found.candidate.scores) == (1, {"accuracy": 0.5})


def test_the_scale_is_applied_only_to_a_score_that_is_on_it(tmp_path):
    def rows(old, new):
        return [row | {"quality": 90} for row in with_score(old=old, new=new)]

    options = {"margins": {"faithful": 0.05}, "scale": 100}
    for old, new in ((90, 45), (0.9, 0.45), ("90%", "45%")):
        found = compare(rows(old, new), **options)
        assert found.finding.scores["faithful"].difference == pytest.approx(-0.45)
    with pytest.raises(ft.InputError, match="5 is not from 0 to 1"):
        compare(rows(5, 2), **options)

    both = rows(90, 1)
    files = [write_csv(tmp_path / "a.csv", both[:200]), write_csv(tmp_path / "b.csv", both[200:])]
    with pytest.raises(ft.InputError, match=r"out of 100 in .*a\.csv, and out of 1 in"):
        compare(files, **options)


@pytest.mark.parametrize("scale", [1, 100])
def test_a_rounding_error_is_clipped_and_nan_is_missing(scale):
    rows = [row | {"quality": scale} for row in with_score(old=1, new=1 + 1e-7)]
    rows[0]["quality"] = scale * (1 + 1e-7)
    rows[1]["quality"] = rows[201]["quality"] = -1e-9
    rows[2]["quality"] = float("nan")
    found = compare(rows, margins={"faithful": 0.05}, scale=scale)
    assert (found.verdict, found.finding.missing.total) == ("pass", 1)
    assert (found.baseline.quality, found.candidate.scores) == (198 / 199, {"faithful": 1})
    rows[0]["quality"] = scale * 1.001
    with pytest.raises(ft.InputError, match="not from 0 to 1"):
        compare(rows, scale=scale)


def test_the_flag_with_decimal_commas(tmp_path):
    file = write_csv(tmp_path / "runs.csv", with_score(old="0,9", new="0,45"), delimiter=";")

    def run(*flags):
        return CliRunner().invoke(app, ["compare", str(file), "--baseline=old", "--json", *flags])

    done = run("--margins", "faithful=0.05")
    assert (done.exit_code, json.loads(done.stdout)["goal"]["margins"]) == (1, {"faithful": 0.05})
    assert run("--margins", "faithful=0.6").exit_code == 0
    for wrong in (["faithful"], ["0.05"], ["faithful=much"], ["faithful=0.1", "faithful=0.6"]):
        done = run(*(f"--margins={value}" for value in wrong))
        assert done.exit_code == 2 and "faithful=0.05" in done.output


def test_the_default_method_decides_and_is_named(monkeypatch):
    class Renamed(type(methods.default_method())):
        name = "renamed/1"

        def judge(self, *arguments):
            return super().judge(*arguments).model_copy(update={"verdict": "inconclusive"})

    assert compare(two_systems(200)).method == methods.DEFAULT_METHOD
    monkeypatch.setitem(methods.METHODS, "renamed/1", Renamed())
    monkeypatch.setattr(methods, "DEFAULT_METHOD", "renamed/1")
    found = compare(two_systems(200))
    assert (found.method, found.verdict) == ("renamed/1", "inconclusive")


@pytest.mark.slow
def test_a_saving_that_the_tasks_which_set_the_bound_undo_is_no_pass():
    rows = two_systems(200, lambda n: {"cost": 10}, lambda n: {"cost": 2})
    for task in range(0, 200, 20):
        spiked = [*rows[: 200 + task], rows[200 + task] | {"cost": 2000}, *rows[201 + task :]]
        assert compare(spiked, minimize="cost").verdict != "pass"
        assert compare(spiked, minimize="cost", planned=200).verdict != "pass"


def test_rows_in_any_order_give_the_same_scores():
    rng = np.random.default_rng(0)
    rows = [row | {"score.faithful": rng.random()} for row in two_systems(50) * 3]
    assert compare(rows) == compare(list(rng.permutation(rows)))
