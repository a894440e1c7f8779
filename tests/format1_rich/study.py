"""The studies in store.sqlite.gz, which the first release wrote. No file here may ever change.

Every outcome is a keyed draw, so a run gives the same result on any machine. Each study has tasks
of its own, because a store never proves on a task that any of its studies has seen.
"""

from contextvars import ContextVar
from typing import Literal

from pydantic import BaseModel, Field

import fairtrial as ft
from fairtrial.search import Shortlist

# What was really executed. A list that the code appends to is no part of its identity.
AGENT_CALLS = []
STEP_CALLS = []

# write.py adds a hook here to interrupt a study. A context variable's content moves no agent's key.
HOOKS = ContextVar("hooks", default=[])  # noqa: B039

PRICE_USD = {"small": 0.001, "medium": 0.003, "large": 0.01}
ACCURACY = {"small": 0.45, "medium": 0.85, "large": 0.85}
LASTING = ft.Thresholds(evidence_days=3650)


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    top_k: int = Field(8, ge=1, le=12)
    temperature: float = Field(0.5, ge=0, le=1)
    rerank: bool = True


class Passages(BaseModel):
    count: int
    titles: list[str]


class Refusal(Exception):
    """The model declines a task."""


def count_run(config, task):
    for hook in HOOKS.get():
        hook()
    AGENT_CALLS.append(f"{config.model_dump_json()} {task['id']} {ft.repetition()}")


def is_right(model, passages, temperature=0.5):
    """Models mostly agree on which tasks are hard, but each has some luck of its own."""
    accuracy = ACCURACY[model] - 0.12 * max(4 - passages, 0) - 0.2 * max(temperature - 0.6, 0)
    return ft.draw("difficulty") + (ft.draw(model) - 0.5) / 5 < accuracy


@ft.step(seed=ft.SeedSource.NONE, version="index-1")
def retrieve(topic: int, top_k: int) -> Passages:
    STEP_CALLS.append(f"retrieve {topic} {top_k}")
    ft.charge(cost_usd=top_k / 20_000, tool_calls=1)
    return Passages(count=top_k, titles=[f"page {topic}"])


@ft.step
def answer(task_id: str, model: str, passages: Passages) -> ft.Outcome:
    STEP_CALLS.append(f"answer {task_id} {model} {passages.count} {ft.repetition()}")
    with ft.model_call(max_cost_usd=2 * PRICE_USD[model], max_tokens=2000) as call:
        cost_usd = round(PRICE_USD[model] * (0.75 + ft.draw("length") / 2), 6)
        call.report(cost_usd=cost_usd, tokens=100 + 50 * passages.count)
    quality = float(is_right(model, passages.count))
    return ft.Outcome(quality=quality, output=passages.titles[0], feedback="Simulated.")


def stepped_agent(config, task):
    count_run(config, task)
    return answer(task["id"], config.model, retrieve(task["topic"], config.top_k))


def simulate(config):
    """Charges for one run, and says whether its answer is right."""
    size = 0.5 + config.top_k / 16 + (0.2 if config.rerank else 0)
    cost_usd = round(PRICE_USD[config.model] * size * (0.75 + ft.draw("length") / 2), 6)
    ft.charge(cost_usd=cost_usd, tokens=100 + 50 * config.top_k)
    return is_right(config.model, config.top_k, config.temperature)


def plain_agent(config, task):
    count_run(config, task)
    return float(simulate(config))


def overfitted_agent(config, task):
    """Only the baseline's model copes with the held-out tasks, and it refuses a few of them."""
    count_run(config, task)
    quality = float(simulate(config))
    if task["held_out"] and config.model == "large" and ft.draw("refusal") < 0.15:
        raise Refusal("The model declined.")
    if task["held_out"] and config.model != "large" and ft.draw("confusion") < 0.8:
        raise ValueError("The reply is not JSON.")
    return quality


async def flaky_agent(config, task):
    """A few tasks always meet an outage, before anything is paid."""
    if task["number"] in (5, 1003, 1020, 1041) and config.model == "medium":
        raise ft.Retry("The provider is overloaded.")
    count_run(config, task)
    return "right" if simulate(config) else "wrong"


def judge(task, output):
    ft.charge(cost_usd=0.0001)
    return 0.95 if output == "right" else 0.1


def timed_agent(config, task):
    """Always right, and reports a billed cost and a latency of its own."""
    count_run(config, task)
    with ft.model_call(max_cost_usd=0.02, max_tokens=800) as call:
        call.report(cost_usd=PRICE_USD[config.model], tokens=500, from_provider=True)
    latency_ms = round(50_000 * PRICE_USD[config.model] + 20 * ft.draw("queue"), 3)
    return ft.Outcome(quality=1.0, latency_ms=latency_ms)


def tasks(name, numbers, *, held_out):
    return [
        {
            "id": f"{name}-{number}",
            "number": number,
            "topic": number % 5,
            "customer": f"{name}-{number // 2}",
            "held_out": held_out,
        }
        for number in numbers
    ]


def study(name, agent, search_count, held_out_count, **options):
    defaults = {
        "baseline": Config(),
        "tasks": tasks(name, range(search_count), held_out=False),
        "held_out": tasks(name, range(1000, 1000 + held_out_count), held_out=True),
        "margin": 0.15,
        "experts": [Shortlist([{"model": "medium"}, {"model": "small"}])],
        "thresholds": LASTING,
        "budget": ft.Budget(usd=20),
    }
    return ft.Study(agent, name=name, **defaults | options)


def with_outages(held_out_count):
    return study(
        "inconclusive",
        flaky_agent,
        30,
        held_out_count,
        score=judge,
        margin=0.08,
        retries=0,
        timeout=600,
    )


passed = study(
    "passed",
    stepped_agent,
    12,
    120,
    experts=[Shortlist([{"model": "medium", "top_k": top_k} for top_k in (8, 6, 4)])],
    shortlist=3,
    group_by="customer",
    repetitions=2,
    guardrails={"tokens": 0.5},
    limits=ft.Limits(max_cost_usd=0.03, max_tool_calls=2),
    baseline_limits=ft.Limits(max_model_calls=3),
    version={"model": "2026-01", "provider": "simulated"},
    cache_condition="warm",
    seed=3,
)
failed = study("failed", overfitted_agent, 20, 80, fail_on=Refusal, alpha=0.1)
maximized = study(
    "maximized",
    plain_agent,
    30,
    120,
    baseline=Config(model="small"),
    experts=[Shortlist([{"model": "medium"}, {"model": "large"}])],
    maximize="quality",
    margin=0.05,
    ceiling={"cost_usd": 0.008},
    version="2",
)
strict = study(
    "strict",
    timed_agent,
    24,
    44,
    minimize="latency_ms",
    limits=ft.Limits(max_tokens=1000),
    thresholds=ft.Thresholds(strict=True, evidence_days=3650),
)
inconclusive = with_outages(50)
inconclusive_with_more_tasks = with_outages(300)
half_searched = study(
    "half_searched", plain_agent, 60, 150, experts=None, margin=0.1, budget=ft.Budget(runs=1500)
)
half_proven = study("half_proven", stepped_agent, 20, 100, margin=0.12)
in_canary = study(
    "in_canary",
    plain_agent,
    20,
    100,
    limits=ft.Limits(max_cost_usd=0.02),
    canary=ft.Canary(share=0.25, controls=2, margin=0.1, max_admissions=400),
    version="7",
)
adopted = study(
    "adopted",
    plain_agent,
    20,
    100,
    thresholds=ft.Thresholds(shadow=True, evidence_days=3650),
    limits=ft.Limits(max_tokens=1000),
    canary=ft.Canary(share=0.5),
)
