"""`compare` with and without `planned`: what keeps repeated looks within alpha."""

import json
import random

import pytest
from recorded_runs import compare, reason, text
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app


def runs(system, qualities, first=0, **more):
    return [
        {"system": system, "task": first + n, "quality": quality, **more}
        for n, quality in enumerate(qualities)
    ]


def against_perfect(qualities):
    return runs("old", [1] * len(qualities)) + runs("new", qualities)


def losing(share, count, seed):
    rng = random.Random(seed)
    return [int(rng.random() >= share) for _ in range(count)]


@pytest.mark.slow
def test_every_look_continues_the_same_bets_also_past_the_plan():
    rng = random.Random(1)
    rows = [
        {"system": system, "task": f"t{n}", "quality": quality}
        | {"cost_usd": price * rng.uniform(1, 1 + n / 100)}
        for n, lost in enumerate(losing(0.02, 300, seed=3))
        for system, quality, price in (("old", 1, 2), ("new", lost, 1))
    ]
    looks = [compare(rows[: 2 * n], planned=100, minimize="cost") for n in range(30, 301, 30)]
    for effect in ("quality", "metric"):
        evidence = [getattr(look.finding, effect).evidence for look in looks]
        assert evidence == sorted(evidence) and evidence[0] < evidence[-1] > 20
    assert len({reason(look, "bound_not_enforced").message for look in looks}) == 1
    assert {look.finding.planned for look in looks} == {100}


def test_only_the_order_of_the_baseline_counts():
    qualities = losing(0.03, 200, seed=0)
    old, new = runs("old", [1] * 200), runs("new", qualities)
    found = compare(old + new, planned=200).finding
    assert compare(new[::-1] + old, planned=200).finding == found
    assert compare(old[::-1] + new, planned=200).finding != found


@pytest.mark.parametrize("ahead", ["old", "new"])
def test_the_last_tasks_wait_for_the_other_system_and_earlier_ones_are_missing(ahead):
    rows = against_perfect([1] * 150)
    found = compare(rows + runs(ahead, [1] * 50, first=150), planned=200)
    assert (found.verdict, found.tasks, found.waiting, found.unpaired) == ("pass", 150, 50, 0)
    assert found.finding == compare(rows, planned=200).finding
    assert "'150'" in reason(found, "tasks_waiting").message

    gaps = [row for row in rows if row["system"] == ahead or row["task"] % 10 != 3]
    found = compare(gaps, planned=200)
    assert (found.tasks, found.waiting, found.finding.missing.total) == (150, 0, 15)


def test_systems_with_no_task_in_common_are_told_so():
    found = compare(runs("old", [1] * 30) + runs("new", [1] * 30, first=30), planned=60)
    assert found.reasons[0].code == "missing_held_out_comparison"


def test_a_last_group_that_is_unfinished_waits():
    rows = [row | {"user": row["task"] // 4} for row in against_perfect([1] * 402)]
    found = compare(rows, planned=100, group_by="user")
    assert (found.verdict, found.finding.units, found.waiting) == ("pass", 100, 2)
    assert "over 100 groups weighted equally" in text(found)
    assert "On 100 groups of 400 tasks in all" in text(found)


@pytest.mark.parametrize("added", ["repetitions", "members"])
def test_runs_appended_to_a_unit_are_no_second_chance(added):
    first = against_perfect([int(n % 20 != 10) for n in range(200)])
    rows = [row | {"user": row["task"]} for row in first]
    for batch in (1, 2, 3):
        start = 200 * batch if added == "members" else 0
        later = runs("old", [1] * 200, start) + runs("new", [1] * 200, start)
        rows += [row | {"user": row["task"] % 200} for row in later]
    found = compare(rows, planned=200, group_by="user")
    assert (found.finding.verdict, found.verdict) == ("pass", "inconclusive")
    assert found.reasons[0].code == "runs_added_later"
    assert "because a check withheld the pass" in text(found)
    together = sorted(rows, key=lambda row: (row["user"], row["task"]))
    assert compare(together, planned=200, group_by="user").verdict == "pass"


def test_a_clear_pass_stands_however_its_repetitions_are_laid_out():
    assert compare(against_perfect([1] * 100) * 3, planned=100).verdict == "pass"


@pytest.mark.parametrize(("best_first", "of_the_bets"), [(True, "pass"), (False, "fail")])
def test_a_file_sorted_by_result_decides_nothing(best_first, of_the_bets):
    qualities = sorted([0] * 19 + [1] * 381, reverse=best_first)
    found = compare(against_perfect(qualities), planned=400)
    assert (found.finding.verdict, found.verdict) == (of_the_bets, "inconclusive")
    assert found.reasons[0].code == "file_order_not_random"
    assert text(found).startswith("INCONCLUSIVE")


def test_a_sorted_file_still_passes_a_good_candidate():
    assert compare(against_perfect([1] * 396 + [0] * 4), planned=400).verdict == "pass"


def test_the_metric_is_not_tested_on_the_fifth_of_the_plan_that_sets_its_bound():
    rows = runs("old", [1] * 150, cost=9) + runs("new", [1] * 150, cost=1)
    found = compare(rows, planned=1000, minimize="cost")
    assert found.verdict == "inconclusive" and found.finding.metric.evidence == 1
    assert "first 200 of the 1,000" in reason(found, "bound_not_yet_set").message
    assert compare(rows, planned=1000, minimize="cost", bound=10).finding.metric.status == "proven"


def test_the_advice_is_to_append_only_under_a_plan():
    rows = against_perfect([1] * 30)
    once, planned = compare(rows), compare(rows, planned=100)
    assert "fresh tasks and compare those alone" in reason(once, "more_units_needed").remedy
    assert "This is one look" in text(once) and "Go on with" not in once.model_dump_json()
    assert reason(planned, "more_units_needed").remedy.startswith("Append new tasks")
    assert "any number of looks" in text(planned) and "one look" not in text(planned)


@pytest.mark.parametrize("planned", [0, 2.5, "many", True])
def test_a_plan_is_a_count(planned):
    with pytest.raises(ft.InputError, match=r"planned is .* whole number of at least 1"):
        compare(against_perfect([1] * 30), planned=planned)


def test_the_headline_gives_the_saving_without_caps():
    rows = runs("old", [1] * 200, cost=10) + runs("new", [1] * 200, cost=2)
    for row in rows[-10:]:
        row["cost"] = 82
    found = compare(rows, minimize="cost", bound=10)
    assert text(found).startswith(
        "PASS: new lowers cost by about 40%, "
        "and loses no more than 5 points of quality against old."
    )


def test_the_flag_and_the_json_of_the_first_release(tmp_path):
    (file := tmp_path / "runs.json").write_text(json.dumps(against_perfect([1] * 100)))
    done = CliRunner().invoke(
        app, ["compare", str(file), "--baseline=old", "--planned=120", "--json"]
    )
    found = json.loads(done.stdout)
    assert (done.exit_code, found["planned"], found["finding"]["planned"]) == (0, 120, 120)

    for match in (found, *found["matches"]):
        del match["waiting"]
    del found["planned"]
    (saved := tmp_path / "saved.json").write_text(json.dumps(found))
    assert CliRunner().invoke(app, ["report", str(saved)]).exit_code == 0
    assert "This is one look" in saved.with_suffix(".html").read_text()
