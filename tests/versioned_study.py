"""A study with a version and a file, whose code each Python from 3.11 on describes differently.

vectors/release_on_3.*.sqlite.xz are the stores that `study(folder).run()` left under the first
release, on those versions of Python. Editing the code below makes them stale.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

EXECUTED = Counter()


class Named(BaseModel):
    def label(self):
        return "config"


class Config(Named):
    model: Literal["large", "small"] = "large"

    def label(self):
        return super().label() + self.model


class Reply(BaseModel):
    verdict: Literal["right", "wrong"]


@dataclass
class Question:
    number: int


@ft.step(seed=ft.SeedSource.NONE)
def prepare(task):
    EXECUTED.update(["prepare"])
    return Question(task)


@ft.step
def ask(config, question):
    EXECUTED.update(["ask"])
    ft.charge(cost_usd=0.01 if config.model == "large" else 0.002)
    return Reply(verdict="right")


def agent(config, task):
    return float(ask(config, prepare(task)).verdict == "right")


def edited_agent(config, task):
    reply = ask(config, prepare(task))
    return 1.0 if reply.verdict == "right" else 0.0


def study(folder, agent=agent, prompt="Answer.", **changes):
    (folder / "prompt.txt").write_text(prompt)
    options = {"version": "1", "files": [folder / "prompt.txt"], "name": "versioned"} | changes
    return ft.Study(
        agent,
        baseline=Config(),
        tasks=range(60),
        margin=0.3,
        budget=ft.Budget(usd=50),
        store=folder / "store",
        workers=1,
        **options,
    )
