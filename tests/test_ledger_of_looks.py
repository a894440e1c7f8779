"""Seen tasks stay spent whatever columns they gain or lose, and copies count once in a proof."""

import hashlib
import random
import sqlite3
from contextlib import closing
from typing import Literal

import pytest
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.task_index import TaskIndex
from fairtrial.core.tasks import split_tasks, task_id
from fairtrial.engine.held_out import units_left
from fairtrial.engine.proving import concluding, freezing
from fairtrial.engine.searching import budget
from fairtrial.store.location import database_file

PASSAGE = "The tenant may end the lease with three months' notice. " * 20


def question(n):
    return f"What does clause {n} of the contract allow?"


def row(n):
    return {"id": n, "q": question(n), "label": "ab"[n % 2]}


def index_of(task, numbers=range(200)):
    return TaskIndex(split_tasks(["other"], held_out=list(map(task, numbers)), group_by=None), None)


def recognized(before, after, numbers=range(200)):
    """How many of the tasks `after` are known by the fingerprints of those `before`."""
    earlier = index_of(before)
    known = [earlier.fingerprint(task_id(before(n))) for n in range(200)]
    return len(index_of(after, numbers).ids_matching(known))


# Edits to `row` that can be undone without knowing what the rows were.
GUESSABLE = {
    "a tag": lambda n: row(n) | {"category": "general"},
    "a column of any name": lambda n: row(n) | {"zone": n % 7},
    "a language": lambda n: row(n) | {"language": "en"},
    "a long column": lambda n: row(n) | {"hint": f"{PASSAGE} {n}"},
    "several columns": lambda n: row(n) | {"uuid": f"u{n}", "tags": ["x"], "a": 1, "b": n, "c": ""},
    "corrected labels": lambda n: row(n) | {"label": "ab"[n % 3 == 0]},
    "a renamed question": lambda n: {"id": n, "Frage": question(n), "label": "ab"[n % 2]},
    "numbers as text": lambda n: row(n) | {"id": str(n)},
}
EDITS = GUESSABLE | {
    "new ids": lambda n: row(n) | {"id": n + 1},
    "lost columns": lambda n: {"q": question(n)},
    "plain text": question,
    "nested": lambda n: {"vars": {"question": question(n)}, "metadata": {"row": n}},
    "spacing and case": lambda n: row(n) | {"q": f" {question(n).upper()}\n"},
    "all at once": lambda n: {"key": f"k{n}", "prompt": question(n), "y": n % 3, "day": "Monday"},
}


@pytest.mark.parametrize("edited", EDITS.values(), ids=EDITS)
def test_an_edited_task_is_known_by_its_fingerprint_and_a_new_one_is_not(edited):
    assert recognized(row, edited) == recognized(edited, row) == 200
    assert recognized(row, edited, range(150, 350)) == 50


@pytest.mark.parametrize("edited", GUESSABLE.values(), ids=GUESSABLE)
def test_an_edited_task_is_known_by_its_old_id_alone(edited):
    old_ids = {task_id(row(n)) for n in range(200)}
    found = index_of(edited, range(150, 350)).ids_formerly(old_ids)
    assert found == {task_id(edited(n)) for n in range(150, 200)}


def test_the_stored_form_of_a_fingerprint_stays_as_it_is():
    def task(n):
        return {"id": n + 0.5, "q": f" Which  CLAUSE is {n}?", "meta": {"tags": ["A", None, 1]}}

    texts = {"id": "7.5", "q": "which clause is 7", "meta.tags": '["a","","1"]'}
    assert index_of(task).fingerprint(task_id(task(7)))._asdict() == {
        "hashes": {name: hashlib.sha256(texts[name].encode()).hexdigest()[:16] for name in texts},
        "identifying": ["q"],
        "essential": ["q"],
        "is_prose": True,
    }


SAME = {
    "a changed column of any name": lambda n, v: {"q": question(n), "stamp": f"{v}-{n}"},
    "the same, with a few repeats": lambda n, v: {"q": question(n), "stamp": v if n < 195 else 0},
    "a rewritten review": lambda n, v: {"q": question(n), "review": f"This is take {v} of {n}."},
    "a patched system prompt": lambda n, v: {"body": question(n), "system": f"{PASSAGE}{v}"},
    "ids to look up": lambda n, v: {"id": n, "note": f"checked on day {v} by team {n}"},
    "seeds that gain a column": lambda n, v: {"seed": n} | ({"zone": n % 3} if v else {}),
    "renamed numbers": lambda n, v: {f"a{'x' * v}": n // 15, f"b{'x' * v}": 100 + n % 15},
}
DIFFERENT = {
    "new questions under old ids": lambda n, v: {"id": n, "q": question(n + 200 * v)},
    "new questions on old passages": lambda n, v: {
        "context": f"{PASSAGE}{n}",
        "q": question(n + 200 * v),
    },
    "old questions on a new document": lambda n, v: {"document": f"{PASSAGE}{v}", "q": question(n)},
    "one template, other numbers": lambda n, v: {"q": PASSAGE, "amount": n + 200 * v},
    "other templates, the same numbers": lambda n, v: {"q": question(v), "amount": n},
    "a few templates": lambda n, v: {"q": question(n % 40), "amount": n + 200 * v},
    "other ids to look up": lambda n, v: {"id": n + 200 * v, "category": "ab"[n % 2]},
    "another agent's ids": lambda n, v: row(n) if v else {"id": n},
    "other environments": lambda n, v: {"seed": n, "env": f"maze-{v}"},
    "the way back": lambda n, v: dict(zip(("from", "to")[:: 1 - 2 * v], (n, n + 500), strict=True)),
}


@pytest.mark.parametrize(("name", "task"), (SAME | DIFFERENT).items(), ids=SAME | DIFFERENT)
def test_two_versions_of_a_task_are_one_task_only_if_a_minor_column_changed(name, task):
    first, second = (lambda n: task(n, 0)), (lambda n: task(n, 1))
    expected = 200 if name in SAME else 0
    assert recognized(first, second) == recognized(second, first) == expected


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


def agent(config, task):
    is_small = config.model == "small"
    lost = is_small and "hard" in task["q"]
    return ft.Outcome(quality=float(not lost), cost_usd=0.004 if is_small else 0.01)


def study(store, tasks, **options):
    options = {"budget": ft.Budget(runs=5000), "name": "first"} | options
    return ft.Study(agent, baseline=Config(), tasks=tasks, store=store, **options)


def split_study(store, task, **options):
    rows = [task(n) for n in range(100)]
    return study(store, rows[:30], held_out=rows[30:], **options)


def reasons_of(result):
    return {reason.code: reason for reason in result.reasons}


def forget_fingerprints(store):
    """Leave the store as the first release would have written it."""
    with closing(sqlite3.connect(database_file(store))) as database, database:
        sql = """DELETE FROM fairtrial_results WHERE body LIKE '%"kind":"fingerprint"%'"""
        assert database.execute(sql).rowcount


@pytest.mark.slow
@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_a_new_column_does_not_make_revealed_tasks_unseen(tmp_path, has_fingerprints):
    first = split_study(tmp_path, row).run()
    assert first.verdict == "pass"
    if not has_fingerprints:
        forget_fingerprints(tmp_path)
    result = split_study(tmp_path, EDITS["a tag"]).run()
    assert (result.verdict, result.spent.runs) == ("inconclusive", first.spent.runs)
    assert "with other columns" in reasons_of(result)["held_out_reused"].message

    fresh = split_study(tmp_path, lambda n: row(n + 100) | {"id": n}, name="third")
    assert fresh.run().verdict == "pass"
    fresh.verify()


def test_searched_tasks_stay_spent_when_an_edit_moves_them_across_the_split(tmp_path):
    searched = [row(n) for n in range(10)]
    study(tmp_path, searched, held_out=[row(n) for n in range(10, 100)]).search()
    edited = [EDITS["all at once"](n) for n in range(100)]
    assert study(tmp_path, edited[90:], held_out=edited[:90]).plan().unseen_units == 80


@pytest.mark.slow
def test_running_on_an_old_store_adds_the_fingerprints_that_it_lacks(tmp_path):
    split_study(tmp_path, row).run()
    forget_fingerprints(tmp_path)
    unseen = split_study(tmp_path, row, name="second").plan().unseen_units
    edited = split_study(tmp_path, EDITS["lost columns"], name="second")
    assert unseen < edited.plan().unseen_units == 70
    split_study(tmp_path, row).run()
    assert edited.plan().unseen_units == unseen


def copied(questions, copies=5):
    return [{"id": copies * n + k, "q": question(n)} for n in questions for k in range(copies)]


@pytest.mark.slow
def test_a_proof_uses_one_copy_of_each_question_and_none_of_a_search_task(tmp_path):
    search = [{"id": -1, "q": question(n)} for n in range(30)]
    copies = study(tmp_path, search, held_out=copied(range(20, 100)))
    plan = copies.plan()
    assert (plan.held_out_tasks, plan.unseen_units) == (400, 70)
    assert "group_by" in plan.near_copies.remedy
    assert "410 tasks are near-copies, and would be 80" in str(plan)

    result = copies.run()
    assert result.verdict == "pass"
    assert reasons_of(result)["near_copies"] == plan.near_copies
    questions = {task_id(task): task["q"] for task in copied(range(100))}
    listed = [
        questions[task] for unit in copies.evidence()[0].protocol.held_out for task in unit.tasks
    ]
    assert sorted(listed) == sorted(map(question, range(30, 100)))
    copies.verify()


@pytest.mark.slow
def test_copies_on_both_sides_stop_a_study_before_it_spends_and_group_by_mends_it(tmp_path):
    # Under strict thresholds, search may run its whole side, as it does among many configs.
    result = study(tmp_path, copied(range(160)), thresholds="strict").run()
    assert (result.verdict, result.spent.runs) == ("inconclusive", 0)
    assert reasons_of(result).keys() == {"held_out_reused", "near_copies"}

    result = study(tmp_path, copied(range(160)), group_by="q").run()
    assert result.verdict == "pass"
    assert "near_copies" not in reasons_of(result)


def test_with_no_search_a_proof_takes_one_of_each_set_of_copies_from_either_side(tmp_path):
    copies = study(tmp_path, copied(range(60)))
    copies.prove({"model": "small"})
    assert len(copies.evidence()[0].protocol.held_out) == 60


@pytest.mark.slow
def test_grouping_by_the_id_says_that_the_tasks_differ(tmp_path):
    plan = study(tmp_path, copied(range(60)), group_by="id").plan()
    assert plan.unseen_units == plan.held_out_tasks
    assert "count separately" in plan.near_copies.message


def test_groups_that_share_a_greeting_stay_apart_and_copied_groups_count_once(tmp_path):
    def turns(numbers, prefix):
        texts = lambda n: ("Hello there", question(2 * n), question(2 * n + 1))  # noqa: E731
        return [{"session_id": f"{prefix}{n}", "q": text} for n in numbers for text in texts(n)]

    held_out = turns(range(10, 80), "a") + turns(range(5, 40), "b")
    grouped = study(tmp_path, turns(range(10), "a"), held_out=held_out, group_by="session_id")
    assert grouped.plan().unseen_units == 70


@pytest.mark.slow
def test_a_proof_that_goes_on_does_not_take_copies_of_its_own_tasks(tmp_path):
    search = copied(range(100, 130), copies=1)
    held_out = [*copied(range(62), copies=1), *({"q": f"A hard one, {n}"} for n in range(2))]
    first = study(tmp_path, search, held_out=held_out).run()
    assert (first.verdict, first.finding.units) == ("inconclusive", 64)
    added = [{"id": 1000 + n, "q": question(n % 65)} for n in range(195)]
    assert study(tmp_path, search, held_out=held_out + added).run().finding.units == 67


def test_a_verdict_that_counted_copies_separately_stands_with_a_warning(tmp_path, monkeypatch):
    copies = study(tmp_path, copied(range(60)))
    with monkeypatch.context() as patch:  # as the first release chose the units
        for module in (budget, concluding, freezing):
            patch.setattr(
                module, "unseen_units", lambda setup, _, **__: units_left(setup, setup.tasks.search)
            )
        first = copies.run()
    again = copies.run()
    assert (again.verdict, again.finding) == ("pass", first.finding)
    assert "overstates the evidence" in reasons_of(again)["near_copies"].message


@pytest.mark.slow
@pytest.mark.exhaustive
def test_five_copies_of_each_task_do_not_raise_false_passes_at_the_margin(tmp_path):
    passes = 0
    for seed in range(40):
        rng = random.Random(seed)
        texts = [question(n) + (" hard" if rng.random() < 0.05 else "") for n in range(60)]
        held_out = [{"id": n, "q": texts[n // 5]} for n in range(300)]
        search = copied(range(100, 120), copies=1)
        result = study(tmp_path / str(seed), search, held_out=held_out, seed=seed).run()
        assert result.finding.units <= 60
        passes += result.verdict == "pass"
    assert passes <= 6  # 2 at the limit, plus 3 standard errors
