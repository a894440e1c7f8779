"""The studies in store.sqlite.gz, which release 0.2.0 wrote. No file here may ever change.

Each study holds something that 0.1 could not write. Every outcome is a keyed draw, so a run gives
the same result on any machine. Each study has tasks of its own, because a store never proves on a
task that any of its studies has seen.
"""

import json
from contextvars import ContextVar
from typing import Literal

import httpx2
from pydantic import BaseModel, Field

import fairtrial as ft
from fairtrial.search import default_experts

# What was really executed. A list that the code appends to is no part of its identity.
AGENT_CALLS = []
EXPERT_CALLS = []
MODEL_CALLS = []

# write.py adds a hook here to interrupt a study. A context variable's content moves no agent's key.
HOOKS = ContextVar("hooks", default=[])  # noqa: B039

PRICE_USD = {"small": 0.001, "medium": 0.003, "large": 0.01}
ACCURACY = {"small": 0.45, "medium": 0.85, "large": 0.85}


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    top_k: int = Field(4, ge=1, le=6)


MEDIUM, SMALL = Config(model="medium"), Config(model="small")


def count_run(config, task):
    for hook in HOOKS.get():
        hook()
    AGENT_CALLS.append(f"{config.model_dump_json()} {task['id']} {ft.repetition()}")


def simulate(config, task):
    """Charges for one run, and says whether its answer is right."""
    count_run(config, task)
    ft.charge(cost_usd=round(PRICE_USD[config.model] * (0.5 + config.top_k / 8), 6))
    return ft.draw("difficulty") < ACCURACY[config.model] - 0.2 * max(3 - config.top_k, 0)


def plain_agent(config, task):
    is_right = simulate(config, task)
    return ft.Outcome(quality=is_right, output=f"Answer {is_right:d}", feedback="Simulated.")


def citing_agent(config, task):
    return ft.Outcome(quality=simulate(config, task), scores={"cited": ft.draw("source") < 0.9})


def wording_agent(config, task):
    """The medium model words a third of its answers otherwise. They are as right."""
    simulate(config, task)
    reworded = config.model == "medium" and ft.draw("wording") < 1 / 3
    output = f"It is {2 * task['number']}" + "." * reworded
    return ft.Outcome(output=output, scores={"cited": ft.draw("source") < 0.9})


def label_of(row):
    """The right label for a row of the sheet of pairs."""
    answer = str(2 * json.loads(row["input"])["number"])
    assert answer in row["first"] and answer in row["second"]
    return "both"


def provider(request):
    """Answers a chat completion in this process. No socket is opened."""
    body = json.loads(request.content)
    question = body["messages"][0]["content"]
    MODEL_CALLS.append(f"{body['model']} {question}")
    message = {"role": "assistant", "content": question.upper()}
    reply = {
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }
    return httpx2.Response(200, json=reply)


def calling_agent(config, task):
    count_run(config, task)
    messages = [{"role": "user", "content": task["id"]}]
    with httpx2.Client(transport=httpx2.MockTransport(provider), trust_env=False) as client:
        response = client.post(
            "http://127.0.0.1/v1/chat/completions",
            headers={"authorization": "Bearer placeholder"},
            json={"model": config.model, "messages": messages, "max_tokens": 12},
        )
    return response.json()["choices"][0]["message"]["content"]


def is_upper_case(task, output):
    return output == task["id"].upper()


class Adviser:
    """A costly expert, whose suggestions depend on the runs that it is shown."""

    name = "adviser"
    costly = True

    def suggest(self, brief):
        with ft.model_call(max_cost_usd=0.002) as call:
            EXPERT_CALLS.append(brief.index)
            call.report(cost_usd=0.001)
        shown = sum(example.task["number"] for example in brief.examples)
        return [{"model": "medium", "top_k": (shown + brief.index + n) % 6 + 1} for n in (0, 3)]


def tasks(name, count):
    return [
        {
            "id": f"{name}-{number}",
            "topic": name,
            "number": number,
            "language": "en" if number % 3 else "de",
        }
        for number in range(count)
    ]


def study(name, agent, count, **options):
    defaults = {
        "baseline": Config(),
        "tasks": tasks(name, count) or None,
        "margin": 0.2,
        "thresholds": ft.Thresholds(evidence_days=3650),
        "budget": ft.Budget(usd=20),
    }
    return ft.Study(agent, name=name, **defaults | options)


searched = study("searched", plain_agent, 70)
half_searched = study(
    "half_searched", plain_agent, 70, experts=[*default_experts(), Adviser()], lookahead=4
)
named = study("named", citing_agent, 50, margins={"cited": 0.15}, slices=["language"])
metered = study(
    "metered",
    calling_agent,
    30,
    score=is_upper_case,
    metered=True,
    prices={
        "small": ft.Price(input=1, output=4),
        "medium": ft.Price(input=3, output=12),
        "large": ft.Price(input=10, output=40),
    },
)
checked = study("checked", plain_agent, 12, margin=0.1)
unlabelled = study(
    "unlabelled",
    wording_agent,
    0,
    held_out=ft.Unlabelled(tasks("unlabelled", 70), labels=20),
    margins={"cited": 0.2},
    slices=["language"],
)
shared = study("shared", plain_agent, 30, margin=0.05)
in_canary = study(
    "in_canary", plain_agent, 40, canary=ft.Canary(share=0.5, scored=0.8, window_users=10)
)
adopted = study("adopted", plain_agent, 40, canary=ft.Canary(share=0.5, window_seconds=0))
