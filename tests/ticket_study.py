"""A study with 60 labelled tickets to search on, and 5,000 logged ones for its proof."""

import random
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

QUEUES = ["billing", "delivery", "returns"]


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


def agent(config, task):
    """Stands in for a model, which sends one ticket in ten to a wrong queue."""
    ft.charge(cost_usd=0.004 if config.model == "large" else 0.001)
    draws = random.Random(config.model + task["text"])
    if draws.random() < 0.15:
        return draws.choice(QUEUES)
    return task["text"].split()[-1]


def ticket(number):
    return {"text": f"Order {number}: a question about {QUEUES[number % 3]}"}


study = ft.Study(
    agent,
    score=lambda task, output: output == task["queue"],
    baseline=Config(),
    tasks=[ticket(number) | {"queue": QUEUES[number % 3]} for number in range(60)],
    held_out=ft.Unlabelled([ticket(number) for number in range(60, 5060)]),
    budget=ft.Budget(usd=20),
)
