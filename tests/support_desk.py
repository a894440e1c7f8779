"""A simulated support agent with prompts, steps, feedback and slices, for tests of reports.

Its true quality and cost are known: `model` and `top_k` move both, and `tone` moves neither.
"""

import random
from typing import Literal

from pydantic import BaseModel, Field

import fairtrial as ft

RULES = [
    f"{number}. When a customer asks about {topic}, look up the order before you answer."
    for number, topic in enumerate(
        ("refunds", "delivery", "invoices", "returns", "warranty", "accounts", "gifts", "stock"), 1
    )
]
PROMPT = "\n".join(["You are the support agent of an online shop.", *RULES, "Be brief."])
ADDED_RULE = "Never promise a refund above $50 without a manager."
LONGER_PROMPT = PROMPT.replace("\n5.", f"\n{ADDED_RULE}\n5.").replace("brief", "brief and kind")


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    top_k: int = Field(8, ge=1, le=12)
    tone: Literal["plain", "warm", "formal"] = "plain"
    prompt: str = PROMPT


def tasks(count=300, text=""):
    draws = random.Random(0)
    words = [
        "order",
        "parcel",
        "invoice",
        "refund",
        "kettle",
        "lamp",
        "late",
        "broken",
        "wrong",
        "colour",
        "size",
        "gift",
        "twice",
    ]
    return [
        {
            "question": f"{text}About order {1000 + n}: {' '.join(draws.choices(words, k=9))}?",
            "language": "de" if n % 5 == 0 else "en",
            "days": 3 + n % 25,
        }
        for n in range(count)
    ]


def accuracy(config):
    return (0.5 if config.model == "small" else 0.82) - 0.1 * max(4 - config.top_k, 0)


@ft.step(seed=ft.SeedSource.NONE)
def retrieve(question, top_k):
    ft.charge(cost_usd=0.0004 * top_k)
    return top_k


@ft.step
def write(question, passages, model, prompt):
    price = {"small": 0.001, "medium": 0.004, "large": 0.01}[model]
    with ft.model_call() as call:
        call.report(cost_usd=price * (1 + passages / 8), tokens=300 + 90 * passages)
    return model


def agent(config, task):
    passages = retrieve(task["question"], config.top_k)
    write(task["question"], passages, config.model, config.prompt)
    slips = ft.draw("slip", config.model, config.prompt) < 0.04
    is_right = ft.draw("difficulty") < accuracy(config) and not slips
    days = task["days"] if is_right else 30
    closing = "We are sorry for the trouble." if config.model == "large" else "Sorry about that."
    return (
        f"Thank you for writing. You asked: {task['question']}\n\n"
        f"You can send it back within {days} days, and we pay for the label. {closing}"
    )


def score(task, output):
    if f"within {task['days']} days" in output:
        return ft.Outcome(quality=1, scores={"polite": float("sorry" in output.lower())})
    feedback = f"The policy gives {task['days']} days, and the answer says otherwise."
    return ft.Outcome(quality=0, scores={"polite": 1}, feedback=feedback)


def study(store, agent=agent, **options):
    usual = {"tasks": tasks(), "budget": ft.Budget(usd=30), "name": "support", "margin": 0.08}
    return ft.Study(agent, score=score, baseline=Config(), store=store, **usual | options)
