"""A simulated agent whose true quality and cost are known, for tests of whole studies."""

from contextvars import ContextVar
from typing import Literal

from pydantic import BaseModel, Field

import fairtrial as ft
from fairtrial.core.outcome import Run
from fairtrial.search import Shortlist
from fairtrial.store import Journal, Store


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    top_k: int = Field(8, ge=1, le=12)


def accuracy(config):
    """The medium model with four passages or more is as good as the baseline."""
    return (0.5 if config.model == "small" else 0.8) - 0.1 * max(4 - config.top_k, 0)


def price(config):
    return {"small": 0.001, "medium": 0.004, "large": 0.01}[config.model] * (1 + config.top_k / 8)


def agent(config, task):
    ft.charge(cost_usd=round(price(config) * (0.5 + ft.draw("length")), 6))
    return float(ft.draw("difficulty") < accuracy(config))


def tasks(count=400):
    return [{"n": n} for n in range(count)]


def study(store, agent=agent, **options):
    defaults = {"baseline": Config(), "tasks": tasks(), "budget": ft.Budget(usd=15), "name": "s"}
    return ft.Study(agent, store=store, **defaults | options)


class World:
    """Everything outside an agent's code: a log of its calls, and what befalls each one."""

    def __init__(self):
        self.calls = []
        self.hook = lambda config, task: None

    def meet(self, config, task):
        self.calls.append((config.model_dump_json(), task["n"], ft.repetition()))
        self.hook(config, task)


# Held in an opaque object, so that it is no part of an agent's identity.
WORLD = ContextVar("world", default=World())  # noqa: B039


def watched_agent(config, task):
    WORLD.get().meet(config, task)
    return agent(config, task)


def decided(result):
    """All that a study decided. Measured latency is left out, since it never repeats."""
    summary = result.summary
    standings = [(each.id, each.tasks, each.quality, each.worth) for each in summary.standings]
    return summary.decisions, summary.candidate, summary.finding, standings


def run_again(store, act, name="again", **options):
    """`one_run` of an edited agent that makes the same calls, so that only those can be reused."""

    executed = []

    def edited(config, task):
        executed.append(name)
        return act(config, task)

    result = one_run(store, edited, name=name, replay=False, **options)
    assert executed
    return result


def one_run(store, act, **options):
    """The record of the baseline's run on one task, and the study's real spend."""
    options = {
        "tasks": tasks(1),
        "held_out": 0,
        "experts": [Shortlist([])],
        "minimize": "latency_ms",
    } | options
    made = study(store, act, **{"budget": ft.Budget(runs=9)} | options)
    try:
        made.search()
    except ft.StudyError as error:
        if "A limit stopped it" not in str(error):
            raise
    with Store(store) as opened:
        events = [entry.event for entry in Journal(opened, made.name).read()]
        address = next(each["results"][0][1] for each in events if each.get("results"))
        return Run.model_validate(opened.fetch([address])[address]), made.status().spent.usd
