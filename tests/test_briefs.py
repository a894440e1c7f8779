"""What an expert that reads runs is shown: its parent, and that parent's runs."""

import dataclasses
import json
from collections import Counter

import pytest
from fake_model import KEY, WAYS, ask
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from simulated import Config, agent, study, tasks

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.engine.searching.calls import _said_in
from fairtrial.search import Call, Example, default_experts
from fairtrial.search.experts.fitting import fit, shortened
from fairtrial.search.experts.parents import ParetoParents
from fairtrial.store import Journal, Store
from fairtrial.store.history import History


class Reader:
    name = "reader"
    reads_runs = True

    def __init__(self, **attributes):
        vars(self).update(attributes)
        self.briefs = []

    def suggest(self, brief):
        self.briefs.append(brief)
        return []


def size(value):
    return len(json.dumps(value, ensure_ascii=False).encode())


def retrieval_task(n, passages=10):
    context = [
        [f"Title {i}", [f"Sentence {j} of passage {i}. " * 4 for j in range(5)]]
        for i in range(passages)
    ]
    return {"context": context, "question": f"Who built tower {n}?", "answer": f"Builder {n}"}


def example(n, quality=0.0, passages=10):
    task = retrieval_task(n, passages)
    call = Call("model call", {"messages": [json.dumps(task["context"])]}, "Nobody")
    return Example(str(n), task, "config", quality, "Nobody", "That is wrong.", (call,))


def test_examples_that_fit_are_whole_and_the_others_are_left_out():
    failures, successes = [example(n) for n in range(9)], [example(9, 1.0), example(10, 1.0)]
    assert fit(failures, successes, 10_000) == [*failures[:2], successes[0]]
    assert fit(failures, successes, 100_000) == [*failures, *successes]


@pytest.mark.parametrize("tokens", [500, 2000, 8000])
def test_an_example_over_the_budget_keeps_its_short_fields(tokens):
    long = [example(n, float(n == 2), passages=200) for n in range(3)]
    shown = fit(long[:2], long[2:], tokens)
    assert [short.quality for short in shown] == [0, 0, 1]
    assert (
        sum(size([e.task, e.output, e.feedback, *map(vars, e.calls)]) for e in shown) <= 4 * tokens
    )
    for short, whole in zip(shown, long, strict=True):
        assert short.task | {"context": None} == whole.task | {"context": None}
        assert (short.output, short.feedback) == (whole.output, whole.feedback)
        assert "left out" in str(short.task["context"])
    if tokens > 500:
        assert shown[0].calls[0].result == "Nobody"
        assert "Title 0" in str(shown[0].task) and "Title 199" in str(shown[0].task)


VALUES = st.recursive(
    st.integers(0, 9) | st.builds(str.__mul__, st.text(max_size=4), st.integers(0, 900)),
    lambda inner: (
        st.lists(inner, max_size=30)
        | st.dictionaries(st.text("abc", max_size=3), inner, max_size=4)
    ),
)


@settings(max_examples=25)
@given(VALUES, st.integers(1000, 4000))
def test_a_shortened_value_fits_its_room(value, room):
    short = shortened(value, room)
    assert short == value if size(value) <= room else size(short) <= room


def parents(results, costs=None, **goal):
    made = ParetoParents(Goal(**{"minimize": None, "margin": 0, "alpha": 0.05} | goal), "baseline")
    for config, scores in results.items():
        for task, score in enumerate(scores):
            made.see(config, str(task), int(score), (costs or {}).get(config))
    return made


def test_parents_are_best_on_different_tasks_and_drawn_by_how_many():
    results = {"baseline": "1100000", "broad": "1111000", "narrow": "0000110", "covered": "0110100"}
    made = parents(results | {"hardly tried": "111"})
    assert made.weights() == {"broad": 4, "narrow": 2}
    assert Counter(made.choose(n / 60 + 0.001) for n in range(60)) == {"broad": 40, "narrow": 20}
    assert parents({"baseline": "00000", "other": "00000"}).choose(0.5) == "baseline"


def test_a_parent_must_be_able_to_meet_the_goal():
    results = {"baseline": "11111", "dear": "11111", "cheaper": "11110", "cheapest": "11000"}
    costs = {"baseline": 10, "dear": 12, "cheaper": 8, "cheapest": 1}
    assert parents(results, costs, minimize="cost_usd").weights() == {"cheaper": 2, "cheapest": 2}
    assert parents(results, costs, ceiling=("cost_usd", 9)).weights() == {"cheaper": 4}
    assert parents(results, dict.fromkeys(costs, 1), minimize="cost_usd").choose(0.5) == "baseline"


def wordy(config, task):
    quality = agent(config, task)
    output = {"config": config.model_dump(), "text": "x" * 600, "n": task["n"]}
    return ft.Outcome(quality=quality, output=output, feedback=f"{'y' * 25_000} on {task['n']}")


def searched(store, reader, act=wordy, **options):
    options = {"budget": ft.Budget(runs=250), "experts": [*default_experts(), reader]} | options
    made = study(store, act, held_out=[{"n": n} for n in range(9000, 9100)], **options)
    return made.search(budget=options["budget"])


@pytest.mark.slow
def test_a_brief_has_the_runs_of_its_parent_on_search_tasks(tmp_path):
    def act(config, task):
        return dataclasses.replace(wordy(config, task), feedback=f"on {task['n']}")

    searched(tmp_path, reader := Reader(), act, budget=ft.Budget(runs=900))
    assert len({brief.parent.id for brief in reader.briefs}) > 2
    for brief in reader.briefs:
        qualities = [shown.quality for shown in brief.examples]
        assert qualities == sorted(qualities) and 1 in qualities
        assert len(brief.failures) == qualities.count(0)
        for shown in brief.examples:
            assert shown.config == brief.parent.id and shown.feedback == f"on {shown.task['n']}"
            assert shown.output["config"] == brief.parent.config.model_dump()
        best = {shown.task_id: shown for shown in brief.successes()}
        assert all(best[shown.task_id].quality >= shown.quality for shown in brief.examples)
        assert max(shown.task["n"] for shown in best.values()) < 9000
    first, *_, last = reader.briefs
    assert len(first.successes()) == 10 < len(last.successes())
    assert last.parent.metrics["cost_usd"] < last.standings[0].metrics["cost_usd"]


def test_keep_text_changes_no_brief(tmp_path):
    def shown(keep_text):
        reader = Reader(example_tokens=20_000)
        options = {"keep_text": keep_text, "budget": ft.Budget(runs=40)}
        found = searched(tmp_path / str(keep_text), reader, **options)
        return found.summary.decisions, [brief.examples for brief in reader.briefs]

    usual = shown(20_000)
    assert usual[1][0][0].output["text"] == "x" * 600
    assert shown(50) == shown(100_000) == usual
    with pytest.warns(UserWarning, match="search's runs keep their outputs"):
        assert shown(0) == usual


def test_an_expert_that_reads_no_runs_leaves_keep_text_in_force(tmp_path):
    reader = Reader(costly=True, reads_runs=False)
    searched(tmp_path, reader, keep_text=0, budget=ft.Budget(runs=40))
    assert reader.briefs and not any(brief.examples or brief.failures for brief in reader.briefs)
    assert b"x" * 600 not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_the_budget_of_examples_is_checked(tmp_path):
    with pytest.raises(ft.InputError, match="example_tokens of the expert 'reader'"):
        study(tmp_path, experts=[Reader(example_tokens="many")])


class Passage(BaseModel):
    title: str


@ft.step
def retrieve(n, k):
    return [(Passage(title=f"passage {n}"), 0.5)]


@pytest.mark.parametrize(("kind", "api", "stream"), WAYS[:4] + WAYS[8:10])
def test_calls_are_shown_as_plain_values(tmp_path, server, kind, api, stream):
    client = server.client(kind)

    def act(config, task):
        retrieve(task["n"], k=config.top_k)
        return ask(client, api, "small", stream=stream)

    options = {"score": lambda task, output: 0.5, "tasks": tasks(1), "budget": ft.Budget(runs=5)}
    searched(tmp_path, reader := Reader(), act, **options)
    step, model = reader.briefs[0].examples[0].calls
    assert step == Call("retrieve", {"n": 0, "k": 8}, [[{"title": "passage 0"}, 0.5]])
    assert "Say hello." in json.dumps(model.request) and model.result == "hello there"


def test_a_tool_call_is_part_of_what_a_model_said():
    function = {"name": "look_up", "arguments": '{"q": 1}'}
    chat = {"choices": [{"message": {"content": "Wait.", "tool_calls": [{"function": function}]}}]}
    blocks = [{"text": "Wait."}, {"type": "tool_use", "name": "look_up", "input": {"q": 1}}]
    for reply in (chat, {"content": blocks}):
        assert _said_in(json.dumps(reply)) == 'Wait.\n[tool look_up] {"q": 1}'


def test_no_credential_is_shown(tmp_path, server, monkeypatch):
    server.client()
    monkeypatch.setenv("SHOP_TOKEN", "placeholder-from-the-environment")
    secrets = [KEY, "sk-placeholder0123456789", "placeholder-from-the-environment"]
    text = "\n".join(["first line", *secrets])

    def act(config, task):
        retrieve(text, k=1)
        return ft.Outcome(quality=0.5, cost_usd=0.1, output={"text": text}, feedback=text)

    options = {"tasks": [{"n": 0, "text": text}], "budget": ft.Budget(runs=5)}
    searched(tmp_path, reader := Reader(), act, **options)
    (brief, *_) = reader.briefs
    shown = repr([brief.examples, brief.failures, brief.successes()])
    assert "first line" in shown and not any(secret in shown for secret in secrets)


class Prompted(Config):
    prompt: str = "Answer."


def test_a_model_expert_sees_question_and_answer_and_improves_the_parent(tmp_path, server):
    def act(config, task):
        return ft.Outcome(quality=agent(config, task), output="Nobody")

    replies = iter([{"model": "medium", "top_k": 5}])
    server.answer = lambda body: json.dumps({"configs": [next(replies, {"prompt": "Be exact."})]})
    expert = ft.ModelExpert(server.client(), "small", example_tokens=900)
    long_tasks = [retrieval_task(n) for n in range(60)]
    made = study(tmp_path, act, baseline=Prompted(), tasks=long_tasks, experts=[expert])
    found = made.search(budget=ft.Budget(runs=200))

    prompt = server.requests[0]["messages"][1]["content"]
    shown = [json.loads(line[2:]) for line in prompt.split("\n") if line.startswith('- {"task"')]
    assert {run["quality"] for run in shown} == {0, 1} and size(shown) < 4 * 900
    for run in shown:
        assert run["task"]["answer"].split()[1] in run["task"]["question"]
    configs = [standing.config for standing in found.summary.standings]
    assert {"model": "medium", "top_k": 5, "prompt": "Be exact."} in configs
    first, second, *_ = (advice.offered[0] for advice in answers(tmp_path) if advice.offered)
    assert second.parent == first.id


def test_a_prompt_that_was_too_long_is_followed_by_a_shorter_one(tmp_path, server):
    def refusal(body):
        return (400, "error", "Over the maximum context length.") if size(body) > 16_000 else None

    server.fault = refusal
    server.answer = lambda body: json.dumps({"configs": [{"model": "medium"}]})
    options = {"tasks": [retrieval_task(n) for n in range(30)]}
    made = study(tmp_path, experts=[ft.ModelExpert(server.client(), "small")], **options)
    found = made.search(budget=ft.Budget(runs=40))
    assert (found.summary.experts["small"].errors, found.summary.tried) == (1, 1)


def answers(store):
    with Store(store) as opened:
        return list(History.read(Journal(opened, "s")).search.answers.values())
