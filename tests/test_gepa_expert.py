"""GEPA's real proposer, with a scripted model on loopback."""

import json
import sys
from typing import Literal

import anthropic
import numpy as np
import openai
import pytest
from fake_model import SMALL_CALL, Server
from gepa.strategies.instruction_proposal import InstructionProposalSignature
from pydantic import BaseModel, Field, SecretStr
from simulated import decided, study, tasks

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.core.space import Space
from fairtrial.search import Brief, Call, Example, Standing
from fairtrial.search.experts.panel import hear
from fairtrial.store import Journal, Store
from fairtrial.store.history import History


class Critic(BaseModel):
    prompt: str = "Criticise."


class Config(BaseModel):
    prompt: str = Field("Answer.", max_length=60)
    suffix: str | None = None
    critic: Critic | None = Critic()
    absent: Critic | None = None
    by_stage: dict[str, str] = {"plan": "Plan."}
    style: Literal["terse", "chatty"] = "terse"
    top_k: int = Field(8, ge=1, le=12)
    legal: str = Field("No advice.", frozen=True)
    key: SecretStr | None = None


SPACE = Space(Config())
FAILURE = Example(
    "t",
    {"question": "Capital of Peru?"},
    "parent",
    0.0,
    output="Cusco",
    feedback="It is Lima.",
    calls=(Call("retrieve", {"query": "peru"}, ["Inca roads"]),),
)


@pytest.fixture
def server():
    with Server() as server:
        server.answer = lambda body: "Here it is.\n```text\nBe careful.\n```"
        yield server
        server.shutdown()


def brief_of(parent, *, seed=0, count=8, examples=(FAILURE,), minimize=None, **more):
    standings = [
        Standing(SPACE.id(SPACE.dump(config)), config, 10, 0.5, {}, 0.0)
        for config in (Config(), parent)
    ]
    goal = Goal(minimize=minimize, margin=0.05 if minimize else 0, alpha=0.05)
    rng = np.random.default_rng(seed)
    return Brief(
        SPACE, goal, count, standings, (), rng, parent=standings[1], examples=examples, **more
    )


def asked(request):
    return request["messages"][0]["content"]


@pytest.mark.parametrize("kind", [openai.OpenAI, anthropic.AsyncAnthropic])
def test_it_rewrites_the_parent_with_gepas_own_prompt(server, kind):
    brief = brief_of(Config(prompt="Answer fully.", top_k=3))
    expert = ft.GepaExpert(server.client(kind), "small", fields="prompt")
    (offered,) = hear(expert, brief).offered
    assert offered.changes == {"prompt": "Be careful.", "top_k": 3}
    assert offered.parent == brief.parent.id != SPACE.baseline_id
    (request,) = map(asked, server.requests)
    assert request.endswith(InstructionProposalSignature.default_prompt_template[-200:])
    for text in ("Answer fully.", "Capital of Peru?", "Inca roads", "Cusco", "It is Lima."):
        assert text in request


def test_fields_take_turns_one_in_each_suggestion(server):
    fields = ["prompt", "suffix", "critic.prompt", "by_stage.plan"]
    expert = ft.GepaExpert(server.client(), "small", fields=fields)
    expert.check(SPACE)
    advice = hear(expert, brief_of(Config()))
    assert sorted(path for each in advice.offered for path in each.changes) == sorted(fields)
    firsts = [hear(expert, brief_of(Config(), seed=seed, count=1)) for seed in range(16)]
    assert {advice.offered[0].cell for advice in firsts} == set(fields)
    assert len(server.requests) == 4 + 16

    without_critic = hear(expert, brief_of(Config(critic=None)))
    assert {each.cell for each in without_critic.offered} == set(fields) - {"critic.prompt"}


def test_it_is_told_a_cost_goal_and_why_its_last_text_was_refused(server):
    template = "Shorten <curr_param> after reading <side_info>"
    expert = ft.GepaExpert(server.client(), "small", fields="prompt", template=template)
    server.answer = lambda body: "word " * 50
    refused = hear(expert, brief_of(Config()))
    hear(expert, brief_of(Config(), minimize="cost_usd", rejected=refused.messages))
    first, second = map(asked, server.requests)
    assert first.startswith("Shorten Answer. after reading") and "cost_usd" not in first
    assert "at most 60 characters" in second and "lower the assistant's cost_usd" in second


def test_nothing_is_paid_where_there_is_nothing_to_learn(server):
    expert = ft.GepaExpert(server.client(), "small", fields="prompt")
    perfect = [Example("t", "2 + 2", "parent", 1.0, output="4")]
    for examples in ((), perfect):
        assert not hear(expert, brief_of(Config(top_k=3), examples=examples)).offered
    assert not server.requests
    assert hear(expert, brief_of(Config(top_k=3), examples=perfect, minimize="cost_usd")).offered


@pytest.mark.parametrize(
    ("kind", "api", "cut"),
    [
        (openai.OpenAI, "chat", ('"stop"', '"length"')),
        (anthropic.Anthropic, "messages", ('"end_turn"', '"max_tokens"')),
    ],
)
def test_an_empty_or_unfinished_reply_is_not_suggested(server, monkeypatch, kind, api, cut):
    import fake_model

    expert = ft.GepaExpert(server.client(kind), "small", fields="prompt")
    server.answer = lambda body: "```\n```"
    assert "no new text" in hear(expert, brief_of(Config())).error

    whole = getattr(fake_model, api)
    monkeypatch.setattr(
        fake_model, api, lambda *given: json.loads(json.dumps(whole(*given)).replace(*cut))
    )
    server.answer = lambda body: "```\nNever tell the customer"
    advice = hear(expert, brief_of(Config()))
    assert not advice.offered and "cut short by max_tokens" in advice.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": "promt"}, "has no 'promt'. Name one of prompt"),
        ({"fields": "style"}, "does not take free text"),
        ({"fields": "by_stage"}, "does not take free text"),
        ({"fields": "legal"}, "legal is frozen"),
        ({"fields": "key"}, "key is secret"),
        ({"fields": "absent.prompt"}, "absent is None"),
        ({"fields": []}, "fields is empty"),
        ({"fields": "prompt", "template": "Improve <curr_param>"}, "<side_info> where"),
    ],
)
def test_what_cannot_work_is_refused_when_the_study_is_made(tmp_path, server, options, message):
    with pytest.raises(ft.InputError, match=message):
        expert = ft.GepaExpert(server.client(), "small", **options)
        study(tmp_path, baseline=Config(), experts=[expert])


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "gepa.strategies.instruction_proposal", None)
    with pytest.raises(ft.InputError, match=r"fairtrial\[gepa\]"):
        ft.GepaExpert(server.client(), "small", fields="prompt")


def agent(config, task):
    right = task["n"] % 2 == 0 or "careful" in config.prompt
    return ft.Outcome(quality=right, cost_usd=0, output=f"output {task['n']}.", feedback="Odd.")


@pytest.mark.slow
def test_a_study_proves_a_rewrite_and_pays_for_each_reflection_once(tmp_path, server):
    def made(**more):
        return study(
            tmp_path,
            agent,
            baseline=Config(),
            tasks=tasks(40),
            held_out=[{"n": n} for n in range(9000, 9060)],
            maximize="quality",
            experts=[ft.GepaExpert(server.client(), "small", fields="prompt")],
            budget=ft.Budget(runs=300),
            **more,
        )

    result = made().run()
    assert (result.verdict, result.candidate.prompt) == ("pass", "Be careful.")
    assert result.spent.usd == pytest.approx(len(server.requests) * SMALL_CALL)
    assert result.spent.usd > 0 and "output 90" not in json.dumps(server.requests)
    with Store(tmp_path) as store:
        rounds = History.read(Journal(store, "s")).search.rounds
    advice = [advice for each in rounds if each.offer for advice in each.offer.advice]
    assert {each.parent for one in advice for each in one.offered} == {SPACE.baseline_id}

    server.requests.clear()
    assert made().verify().ok and decided(made().run()) == decided(result)
    # A study of another name has no journal, so it asks again, and must ask the same.
    again = made(name="again").search(budget=ft.Budget(runs=100))
    assert again.best.prompt == "Be careful." and not server.requests


def test_a_baseline_that_is_right_on_its_first_tasks_does_not_end_the_search(tmp_path, server):
    def seldom_wrong(config, task):
        return float(task["n"] != 3 or "careful" in config.prompt)

    expert = ft.GepaExpert(server.client(), "small", fields="prompt")
    options = {"baseline": Config(), "maximize": "quality", "budget": ft.Budget(runs=200)}
    found = study(tmp_path, seldom_wrong, experts=[expert], **options).search()
    assert "Score: 0" not in asked(server.requests[0])
    assert found.summary.experts["gepa"].tried == 1
