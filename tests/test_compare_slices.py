"""`compare` on columns that describe the task: its slices, and its near-copies."""

import json

import numpy as np
import pandas as pd
import pytest
from recorded_runs import codes, compare, reason, text, two_systems
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app


def language(n):
    return {"language": "de" if n % 20 == 7 else ("en", "fr")[n % 2]}


def german_collapses(tasks=1000):
    """The candidate loses every other German task, which is 2.5 points overall."""
    return two_systems(tasks, language, lambda n: {**language(n), "quality": int(n % 40 != 7)})


def statuses(found):
    return {(effect.field, effect.value): effect.status for effect in found.finding.slices}


@pytest.mark.parametrize("planned", [None, 1000])
def test_harm_is_named_with_no_option_and_blocks_the_pass_in_a_named_column(planned):
    found = compare(german_collapses(), planned=planned)
    assert (found.verdict, len(found.notes)) == ("pass", 1)  # the one that names the quality
    assert "against old. Where language is de, quality is proven to fall" in text(found)
    assert 'slices=["language"] (--slice)' in text(found)
    assert statuses(found) == {
        ("language", "de"): "harmed",
        ("language", "en"): "within_margin",
        ("language", "fr"): "within_margin",
    }

    found = compare(german_collapses(), planned=planned, slices=["Language"])
    assert (found.verdict, found.reasons[0].code) == ("inconclusive", "slice_harmed")
    assert "because a slice is proven harmed" in text(found)


def test_the_flag_the_json_and_the_report(tmp_path):
    frame = pd.DataFrame(german_collapses())
    frame[:1000].to_csv(old := tmp_path / "old.csv", index=False)
    frame[1000:].rename(columns=str.title).to_json(new := tmp_path / "new.json", orient="records")
    command = ["compare", str(old), str(new), "--json", f"--report={tmp_path / 'report.md'}"]
    for flags, status in (([], 0), (["--slice", "language"], 3)):
        done = CliRunner().invoke(app, [*command, *flags])
        german = json.loads(done.stdout)["finding"]["slices"][0]
        assert (done.exit_code, german["units"], german["difference"]) == (status, 50, -0.5)
        assert "proven harmed" in (tmp_path / "report.md").read_text()


def test_a_slice_is_tested_on_each_claimed_score():
    rows = [row | {"quality": 1, "faithful": row["quality"]} for row in german_collapses()]
    found = compare(rows, slices="language", margins={"faithful": 0.05})
    assert "mean faithful is proven" in reason(found, "slice_harmed").message


def test_columns_that_hold_results_are_no_slices():
    def candidate(n):
        lost = n % 40 == 0
        return {"quality": int(not lost), "error": "timeout" * lost, "judged": lost, "size": "s"}

    rows = two_systems(1000, lambda n: {"error": "", "size": "l"}, candidate)
    found = compare(rows)
    assert found.finding.slices == ()
    assert found.notes[1:] == ("The rows: Columns that were not used: error, size, judged.",)
    with pytest.raises(ft.InputError, match="task '0' has both 'l' and 's'"):
        compare(rows, slices=["size"])


def test_a_column_that_differs_between_repetitions_is_no_slice():
    rows = [row | {"seed": seed} for row in two_systems(100) for seed in (1, 2)]
    assert compare(rows).finding.slices == ()
    with pytest.raises(ft.InputError, match="cannot be sliced by 'seed'"):
        compare(rows, slices=["seed"])


def test_a_failed_run_may_lack_the_field_and_a_named_one_may_be_in_one_system_only():
    rows = german_collapses()
    expected = statuses(compare(rows))
    rows[7] = {"system": "old", "task": 7}
    assert statuses(compare(rows)) == expected
    for row in rows[:1000]:
        row.pop("language", None)
    assert statuses(compare(rows)) == {}
    assert statuses(compare(rows, slices=["language"])) == expected


def test_tags_numbers_nested_fields_and_blanks():
    def fields(n):
        tags = ["a", "b"] if n % 2 else ["a"]
        return {"tags": tags, "level": n % 3 or None, "meta": {"urgent": n % 5 == 0}}

    rows = two_systems(300, fields)
    rows[301]["level"] = "1"
    units = {(one.field, one.value): one.units for one in compare(rows).finding.slices}
    assert units == {
        ("tags", "a"): 300,
        ("tags", "b"): 150,
        ("level", "(none)"): 100,
        ("level", "1"): 100,
        ("level", "2"): 100,
        ("meta.urgent", "false"): 240,
        ("meta.urgent", "true"): 60,
    }


def test_slices_count_groups_and_say_which_were_too_small():
    rows = two_systems(400, lambda n: {"user": n // 4, "plan": "free" if n > 11 else "paid"})
    found = compare(rows, group_by="user", slices=["plan"])
    assert [effect.units for effect in found.finding.slices] == [97, 3]
    assert "plan=paid (3 groups)" in reason(found, "slices_too_small").message


@pytest.mark.parametrize(
    ("column", "problem"),
    [("lang", "no such column.*'language'"), ("task", "too many"), ("empty", "Fill it in")],
)
def test_a_column_that_gives_no_slices_is_refused(column, problem):
    with pytest.raises(ft.InputError, match=problem):
        compare([row | {"empty": None} for row in german_collapses(200)], slices=[column])


def asked(copies, column="question"):
    """Writes each question under `copies` ids, in two spellings."""
    spellings = ("What is {} times 3?", "what is  {} times 3")
    return lambda n: {column: spellings[n % 2].format(n // copies)}


@pytest.mark.parametrize("column", ["question", "Input", "text", "frage"])
@pytest.mark.parametrize("planned", [None, 150])
def test_a_pass_that_rests_on_copies_is_withheld(column, planned):
    found = compare(two_systems(150, asked(5, column)), planned=planned)
    assert (found.finding.verdict, found.verdict) == ("pass", "inconclusive")
    copies = found.reasons[0]
    assert copies.code == "near_copies" and f"group_by={column!r}" in copies.remedy
    assert "150 tasks form 30 sets" in copies.message


def test_a_fail_and_a_harmed_slice_that_rest_on_copies_are_withheld_too():
    def question(n):
        return {"question": f"q{n // 15}", "topic": "tax" if n < 30 else "other"}

    rows = two_systems(150, question, lambda n: {**question(n), "quality": int(n >= 30)})
    found = compare(rows)
    assert (found.finding.verdict, found.verdict) == ("fail", "inconclusive")
    assert statuses(found)["topic", "tax"] == "too_small"


@pytest.mark.parametrize(("tasks", "copies"), [(100, 20), (150, 15), (1200, 100)])
def test_many_copies_of_few_questions_are_found(tasks, copies):
    found = compare(two_systems(tasks, lambda n: {**asked(copies)(n), "uuid": f"u{n}"}))
    assert (found.verdict, codes(found)[0]) == ("inconclusive", "near_copies")


def test_a_pass_that_holds_with_the_copies_joined_stands_and_reports_them():
    found = compare(two_systems(400, asked(2)))
    assert found.verdict == "pass" and reason(found, "near_copies").remedy in text(found)


def test_the_remedy_works_and_other_groups_do_not_hide_the_copies():
    rows = two_systems(500, lambda n: {"question": f"q{n // 5}", "batch": n % 251})
    grouped = compare(rows, group_by="question")
    assert (grouped.verdict, grouped.finding.units) == ("pass", 100)
    assert "near_copies" not in codes(grouped) + codes(compare(rows, group_by="task"))
    assert "in different groups" in reason(compare(rows, group_by="batch"), "near_copies").message


def test_copies_are_found_in_one_systems_column_and_among_questions_that_are_the_ids():
    assert "near_copies" in codes(compare(two_systems(150, lambda n: {}, asked(5, "prompt"))))
    rows = two_systems(100, asked(2))
    for row in rows:
        del row["task"]
    assert "100 tasks form 50 sets" in reason(compare(rows), "near_copies").message


@pytest.mark.parametrize(
    "fields",
    [
        lambda n: {"language": f"l{n % 12}", "topic": f"t{n % 5}"},
        lambda n: {"prompt": f"You are a careful assistant, version {n % 2}."},
        lambda n: {"question": "What is my balance?", "account": n},
        lambda n: {"question": f"What is {n} times 3?", "context": f"A text on times {n // 5}."},
        lambda n: {"question": f"What is {n} times 3?" if n < 30 else None},
        lambda n: {"expected": f"The answer is number {n % 15}."},
    ],
)
def test_tasks_that_only_have_something_in_common_are_no_copies(fields):
    found = compare(two_systems(120, fields))
    assert found.verdict == "pass" and "near_copies" not in codes(found)


def test_rows_in_any_order_give_the_same_slices_and_copies():
    rows = [row | asked(3)(row["task"]) for row in german_collapses(300)]
    assert compare(rows) == compare(list(np.random.default_rng(0).permutation(rows)))
