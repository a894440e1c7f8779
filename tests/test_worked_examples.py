"""The expert that picks few-shot examples from search's good runs."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, create_model
from simulated import decided, study

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.core.space import Space
from fairtrial.search import Brief, Example, Standing, WorkedExamples
from fairtrial.search.experts.panel import hear

GOAL = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)


class Shot(BaseModel):
    answer: str
    question: str
    note: str = ""


class Message(BaseModel):
    role: str
    content: str


def config_with(annotation, default):
    return create_model("Config", shots=(annotation, default), top_k=(int, 8))()


def run(n, quality=1.0, **changes):
    task = {"question": f"q{n}", "context": f"c{n}", "gold": f"GOLD{n}", "customer": "PRIVATE"}
    parts = {"task": task, "output": f"a{n}", "feedback": f"GOLD{n} was expected"} | changes
    return Example(task_id=f"t{n}", config="any", quality=quality, **parts)


def advice_of(expert, baseline, runs, *, parent=None, seed=0):
    space = Space(baseline)
    expert.check(space)
    standings = [
        Standing(space.id(space.dump(config)), config, 10, 0.5, {}, 0.0)
        for config in (baseline, parent or baseline)
    ]
    rng = np.random.default_rng(seed)
    tried = {standings[1].id}
    brief = Brief(space, GOAL, 12, standings, tried, rng, parent=standings[1], successes=runs.copy)
    return hear(expert, brief)


def values(*given, **options):
    advice = advice_of(*given, **options)
    assert not advice.error and not advice.invalid
    return [offered.changes["shots"] for offered in advice.offered]


TEXT = "Input: q1\nOutput: a1"


@pytest.mark.parametrize(
    ("annotation", "default", "value"),
    [
        (str, "", f"Worked examples:\n\n{TEXT}"),
        (str | None, None, f"Worked examples:\n\n{TEXT}"),
        (str, "Be brief.", f"Be brief.\n\nWorked examples:\n\n{TEXT}"),
        (list[str], [], [TEXT]),
        (list, [], [TEXT]),
        (Sequence[str] | None, None, [TEXT]),
        (tuple[str, ...], (), [TEXT]),
        (list[tuple[str, str]], [], [["q1", "a1"]]),
        (list[dict[str, Any]], [], [{"input": "q1", "output": "a1"}]),
        (list[Shot], [], [{"question": "q1", "answer": "a1", "note": ""}]),
        (list[dict], [{"query": "q", "label": "a"}], [{"query": "q1", "label": "a1"}]),
    ],
)
def test_each_kind_of_field_gets_the_input_and_the_output_alone(annotation, default, value):
    expert = WorkedExamples("shots", max_examples=1)
    assert values(expert, config_with(annotation, default), [run(1)]) == [value]


def test_only_good_and_whole_runs_are_shown():
    runs = [run(1), run(2, 0.85), run(3, 0.7), run(4, output=None), run(5, output="It beg…")]
    sets = values(WorkedExamples("shots"), config_with(list[str], []), runs)
    assert {item for items in sets for item in items} == {TEXT, "Input: q2\nOutput: a2"}
    silent = advice_of(WorkedExamples("shots"), config_with(list[str], []), [run(4, output=None)])
    assert "no run has an output" in silent.error


def test_the_user_chooses_what_is_shown():
    baseline = config_with(list[str], [])
    named = WorkedExamples("shots", inputs=["context", "question"])
    assert values(named, baseline, [run(1)]) == [["Input: context: c1\nquestion: q1\nOutput: a1"]]

    def render(example):
        return None if example.task_id == "t2" else Message(role="x", content=example.task["gold"])

    rendered = WorkedExamples("shots", render=render)
    assert values(rendered, config_with(list[Message], []), [run(1, output=None), run(2)]) == [
        [{"role": "x", "content": "GOLD1"}]
    ]
    assert "takes text" in advice_of(rendered, config_with(str, ""), [run(1)]).error


def test_a_text_keeps_its_parents_instructions_and_some_of_its_examples():
    baseline = config_with(str, "Be brief.")
    parent = type(baseline)(shots=f"Be kind.\n\nWorked examples:\n\n{TEXT}", top_k=3)
    runs = [run(n) for n in range(200)]
    advice = advice_of(WorkedExamples("shots", max_examples=3), baseline, runs, parent=parent)
    texts = [offered.changes["shots"] for offered in advice.offered]
    assert all(text.startswith("Be kind.\n\nWorked examples:\n\nInput") for text in texts)
    assert {text.count("Worked examples") for text in texts} == {1}
    assert {text.count("Input:") for text in texts} == {1, 2, 3}
    assert 2 <= sum(TEXT in text for text in texts) < len(texts)
    assert {(each.parent, each.changes["top_k"]) for each in advice.offered} == {
        (Space.id(parent.model_dump()), 3)
    }


def test_the_sets_follow_from_the_keyed_draws_and_not_from_the_order_of_runs():
    expert, baseline = WorkedExamples("shots"), config_with(list[str], [])
    runs = [run(n) for n in range(20)]
    sets = values(expert, baseline, runs)
    assert sets == values(expert, baseline, runs[::-1]) != values(expert, baseline, runs, seed=1)
    assert len(sets) == 12 and all(len(set(items)) == len(items) for items in sets)


def agent(config, task):
    """It knows the house style only from an example."""
    right = task["n"] % 3 == 0 or any("Output: Dear" in shot for shot in config.shots)
    return ft.Outcome(quality=right, output="Dear customer" if right else "Hey")


def tickets(numbers):
    return [{"n": n, "question": f"ticket {n}.", "gold": "GOLD"} for n in numbers]


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (Literal["a", "b"], "a", "neither free text nor a list"),
        (set[str], set(), "neither free text nor a list"),
        (tuple[str, str], ("a", "b"), "neither free text nor a list"),
        (list[int], [], "cannot tell where"),
        (list[Message], [], "cannot tell where"),
        (list[dict], [{"role": "user", "content": "Hi"}], "cannot tell where"),
        (list[str], Field([], frozen=True), "frozen"),
        (list[str], Field([], exclude=True), "excluded"),
        (str, "Q: {question}\nA:", "a template with {question}"),
        (str, "Q: {{ task.question }}", "a template"),
    ],
)
def test_an_unusable_field_is_refused(tmp_path, annotation, default, message):
    baseline, experts = config_with(annotation, default), [WorkedExamples("shots")]
    with pytest.raises(ft.InputError, match=message):
        study(tmp_path, agent, baseline=baseline, tasks=tickets(range(9)), experts=experts)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((), {"tasks": [{"body": n, "gold": 1} for n in range(9)]}, "fields are body, gold"),
        ((), {"tasks": [(f"q{n}", "gold") for n in range(9)]}, "no named fields"),
        (["question", "contxt"], {}, "all of question, contxt"),
    ],
)
def test_unusable_tasks_are_refused(tmp_path, inputs, options, message):
    options = {"baseline": config_with(list[str], []), "tasks": tickets(range(9))} | options
    with pytest.raises(ft.InputError, match=message):
        study(tmp_path, agent, experts=[WorkedExamples("shots", inputs=inputs)], **options)


class Config(BaseModel):
    shots: list[str] = []


@pytest.mark.slow
def test_a_study_proves_examples_from_search_tasks_at_any_worker_count(tmp_path):
    def result_with(workers):
        return study(
            tmp_path / str(workers),
            agent,
            baseline=Config(),
            tasks=tickets(range(30)),
            held_out=tickets(range(9000, 9050)),
            maximize="quality",
            experts=[WorkedExamples("shots")],
            budget=ft.Budget(runs=350),
            workers=workers,
        ).run()

    result = result_with(1)
    shown = json.dumps(result.candidate.shots)
    assert result.verdict == "pass" and "Input: ticket" in shown
    assert "GOLD" not in shown and "ticket 90" not in shown
    assert decided(result_with(4)) == decided(result)
