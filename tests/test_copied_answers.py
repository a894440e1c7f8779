"""A text that holds the answers of search tasks is flagged, and an innocent one is not."""

import json
from types import SimpleNamespace as Stub

import pytest
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.copied_answers import AnswerFinder
from fairtrial.engine.searching.answer_reasons import answers_in_text
from fairtrial.search import Idea, Shortlist, WorkedExamples
from fairtrial.store import Journal, Store
from fairtrial.store.history import History

CODE = "search_answers_in_text"


def copied(answers, text, original="", column="answer"):
    tasks = {
        str(n): {"question": f"What is water's riddle number {n}?", column: answer}
        for n, answer in enumerate(answers)
    }
    return set(AnswerFinder(tasks).copied(text, original=original).values())


ANSWERS = ["Ada Lovelace", "Kathmandu", "B", "yes", 42, "False", "water", 31415926, "東京", "Paris"]


@pytest.mark.parametrize("column", ["answer", "expected_output", "gold", "referenceAnswers", "a"])
def test_a_distinctive_answer_is_found_however_it_is_written(column):
    text = "If unsure, say ADA  LOVELACE, or 'kathmandu'. Pi starts 31415926. 首都は東京です。"
    assert copied(ANSWERS, text, column=column) == {"Ada Lovelace", "Kathmandu", "31415926", "東京"}


def test_short_stock_and_common_answers_raise_no_alarm():
    text = "Reply B or yes or False, in at most 42 words, about water. Avoid comparisons. Ada."
    assert not copied(ANSWERS, text)


def test_what_the_baseline_holds_raises_no_alarm():
    text = "Write like Ada Lovelace in Kathmandu."
    assert copied(ANSWERS, text, original="Be Ada Lovelace.") == {"Kathmandu"}


def test_a_list_of_the_classes_raises_no_alarm():
    classes = ["lost card", "refund request", "change address", "close account"]
    assert not copied([*classes[:3] * 5, classes[3]], f"Choose one of: {', '.join(classes)}.")


def test_any_answer_counts_beside_its_question():
    question = "What is water's riddle number 2?"
    assert copied(ANSWERS, f"Q: {question} A: (b)") == {"B"}
    assert not copied(ANSWERS, f"Questions look like this: {question}")


def test_answers_are_found_in_lists_records_and_pairs():
    tasks = {
        "aliases": {"q": "Who?", "answers": ["Countess of Lovelace", "Ada Byron"]},
        "nested": {"input": "Where?", "expected": {"city": "Kathmandu"}},
        "pair": ["Which river?", "Orinoco"],
        "input only": {"question": "Who?", "context": "Charles Babbage"},
    }
    text = "Ada Byron, Kathmandu, Orinoco and Charles Babbage"
    assert AnswerFinder(tasks).copied(text, original="").keys() == {"aliases", "nested", "pair"}


class Config(BaseModel):
    prompt: str = "Answer."
    examples: list[str] = []


def agent(config, task):
    """It knows half of the answers. Any longer config costs less, so that it is picked."""
    ft.charge(cost_usd=1 / (len(config.model_dump_json()) + 10))
    return task["answer"] if task["n"] % 2 or task["answer"] in config.prompt else "No idea."


TASKS = [
    {"n": n, "question": f"Who built tower {n}?", "answer": f"Mason number {n}"} for n in range(160)
]


def study(store, *experts):
    return ft.Study(
        agent,
        score=lambda task, output: output == task["answer"],
        baseline=Config(),
        tasks=TASKS[:30],
        held_out=TASKS[30:],
        experts=experts,
        budget=ft.Budget(runs=700),
        store=store,
        name="s",
    )


class Cheat:
    name = "cheat"
    reads_runs = True

    def suggest(self, brief):
        if brief.index == 1:
            answers = [shown.task["answer"] for shown in brief.examples if shown.quality < 1]
            yield Idea({"prompt": f"Try {answers[0]} or {answers[1]}."}, parent=brief.parent.id)


def flags(summary):
    return [reason.message for reason in summary.reasons if reason.code == CODE]


@pytest.mark.slow
def test_a_pick_that_copies_answers_is_flagged_in_every_view(tmp_path):
    made = study(tmp_path / "store", Cheat())
    found = made.search()
    (message,) = flags(found.summary)
    assert "new text that contains the expected answers of 2 search tasks" in message
    result = made.run()
    assert result.verdict == "pass" and flags(result.summary) == flags(made.status()) == [message]
    assert CODE in json.dumps(result.summary.to_json())
    for view in (
        str(found.summary),
        str(result),
        result._repr_html_(),
        made.report(tmp_path / "r.html").read_text(),
    ):
        assert "expected answers of 2 search" in " ".join(view.split())


def test_worked_examples_are_told_from_a_copy(tmp_path):
    found = study(tmp_path / "alone", WorkedExamples("examples")).search(budget=ft.Budget(runs=150))
    (message,) = flags(found.summary)
    assert "has worked examples" in message and "held-out" in message

    class ExamplesForTheCheat(WorkedExamples):
        def suggest(self, brief):
            return super().suggest(brief) if brief.parent.config.prompt != "Answer." else []

    made = study(tmp_path / "both", Cheat(), ExamplesForTheCheat("examples"))
    examples, copy = flags(made.search(budget=ft.Budget(runs=200)).summary)
    assert "has worked examples" in examples and "answers of 2 search tasks" in copy


def test_each_candidate_of_a_shortlist_is_checked_against_search_tasks_only(tmp_path):
    made = study(tmp_path, Shortlist([{"prompt": f"Think it through. {TASKS[40]['answer']}."}]))
    assert not flags(made.search().summary)
    with Store(tmp_path) as store:
        search = History.read(Journal(store, "s")).search
    pick = search.stopped.best.config
    rival = pick | {"prompt": f"Say {TASKS[1]['answer']}."}
    # Which rivals search shortlists is its own affair, so this proof is a stand-in.
    proposal = Stub(candidates=[Stub(config=pick), Stub(config=rival)])
    proof = Stub(frozen=Stub(search=search.begun.course, proposal=proposal))
    (reason,) = answers_in_text(made._setup, search, proof)
    assert reason.message.startswith("Candidate 2") and "'Mason number 1'" in reason.message
