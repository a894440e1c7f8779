"""Ordinary files of results on which a pass would mislead."""

import numpy as np
import pytest

import fairtrial as ft


def rows(cells, tasks=300):
    """`cells(system, task)` gives the further columns of each of the task's runs."""
    return [
        {"system": system, "task": task, **run}
        for system in ("old", "new")
        for task in range(tasks)
        for run in cells(system, task)
    ]


def outcome(results, **options):
    comparison = ft.compare(results, baseline="old", **options)
    return comparison.verdict, {reason.code: reason.message for reason in comparison.reasons}


def passes_with_reruns(seed):
    """The candidate is 10 points worse, and each of its failures is run once more."""
    rng = np.random.default_rng(seed)

    def cells(system, task):
        accuracy = 0.8 if system == "old" else 0.7
        scores = [rng.random() < accuracy]
        if system == "new" and not scores[0]:
            scores.append(rng.random() < accuracy)
        return [{"score": int(score)} for score in scores]

    comparison = ft.compare(rows(cells), baseline="old")
    return comparison.finding.verdict == "pass", comparison.verdict == "pass"


@pytest.mark.slow
def test_failures_that_were_run_again_do_not_lift_a_candidate():
    bets_won, passed = np.sum([passes_with_reruns(seed) for seed in range(40)], axis=0)
    assert bets_won >= 8
    assert passed <= 1


def test_extra_runs_that_have_nothing_to_do_with_results_still_pass():
    rng = np.random.default_rng(0)

    def cells(system, task):
        runs = 2 if task % 3 == 0 else 1
        return [{"score": int(rng.random() < 0.97 and task % 5 > 0)} for _ in range(runs)]

    assert outcome(rows(cells))[0] == "pass"


def test_crashed_runs_that_wrote_no_row_count_as_missing():
    def cells(system, task):
        runs = 10 if system == "old" or task % 4 == 0 else 9
        return [{"score": int(task % 10 > 0)}] * runs

    verdict, reasons = outcome(rows(cells))
    assert verdict == "inconclusive"
    assert "10 runs on only 75 of 300" in reasons["uneven_repetitions"]


def test_a_candidate_may_have_fewer_repetitions_throughout():
    assert (
        outcome(rows(lambda system, _: [{"score": 1}] * (5 if system == "old" else 2)))[0] == "pass"
    )


def test_empty_costs_of_the_candidate_alone_are_no_saving():
    def cells(system, task):
        cost = 0.01 if system == "old" else 0.001 if task % 2 else None
        return [{"score": 1, "cost": cost}]

    verdict, reasons = outcome(rows(cells), minimize="cost")
    assert verdict == "inconclusive"
    assert "150 of the candidate's runs" in reasons["candidate_usage_unknown"]


@pytest.mark.parametrize("solved", [0, 6])
def test_a_baseline_within_the_margin_of_nothing_gives_no_pass(solved):
    results = rows(lambda system, task: [{"score": int(system == "old" and task < solved)}])
    verdict, reasons = outcome(results)
    assert verdict == "inconclusive"
    assert "baseline_quality_too_low" in reasons


def test_a_candidate_may_be_proven_better_than_a_baseline_that_scores_nothing():
    results = rows(lambda system, task: [{"score": int(system == "new" and task % 2)}])
    assert outcome(results)[0] == outcome(results, margin=0)[0] == "pass"


def test_a_loss_in_the_large_groups_is_named():
    def cells(system, task):
        is_large = task >= 150
        score = 0.5 if system == "new" and is_large else 1
        return [{"score": score, "customer": "large" if is_large else f"small {task}"}]

    verdict, reasons = outcome(rows(cells), group_by="customer")
    assert verdict == "pass"
    assert "0.75 against 1" in reasons["large_groups_worse"]


@pytest.mark.parametrize(("column", "is_noted"), [("temperature", True), ("repetition", False)])
def test_rows_that_are_only_presumed_to_be_repetitions_get_a_note(column, is_noted):
    results = rows(lambda system, task: [{"score": 1, column: value} for value in (0, 1)])
    notes = ft.compare(results, baseline="old").notes
    assert sum("averaged as repetitions" in note for note in notes) == is_noted


def test_costs_in_two_currencies_are_refused(tmp_path):
    (tmp_path / "old.csv").write_text("id,score,cost_usd\n1,1,0.01")
    (tmp_path / "new.csv").write_text("id,score,cost_eur\n1,1,0.0092")
    with pytest.raises(ft.InputError, match="same measure"):
        ft.compare([tmp_path / "old.csv", tmp_path / "new.csv"], minimize="cost")


def test_the_lowest_grade_throughout_is_not_read_as_full_marks(tmp_path):
    for name, grade in (("old", 4), ("new", 1)):
        lines = [f"{task},{grade}" for task in range(100)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,score", *lines]))
    with pytest.raises(ft.InputError, match=r"new\.csv.*out of 5"):
        ft.compare([tmp_path / "old.csv", tmp_path / "new.csv"], scale=5)
