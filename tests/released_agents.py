"""Agents that refer to fairtrial's own objects, written against the first release.

`vectors/identities.json` holds the address that the release gave to each. To add a case, run
`addresses` under that release, whose `identify` is in `fairtrial.running.identity`.
"""

import importlib
from typing import Literal

import anthropic
import httpx
import openai
from pydantic import BaseModel

import fairtrial as ft
from fairtrial import demo, search
from fairtrial.forest import QuantileForest
from fairtrial.rollout import Desk

# No request is made: the clients are only looked at.
SERVICE = {"base_url": "http://127.0.0.1:9/v1", "api_key": "placeholder"}
PRICES = {"small": ft.Price(input=1, output=2)}

PUBLIC = {
    "fairtrial": """Budget Canary Comparison FairtrialError Found InputError LimitReached Limits Log
        ModelExpert OptunaExpert Outcome Plan Price Reason Result Retry Rollout SeedSource Spent
        StoreError Study StudyError Summary Thresholds WorkerLost charge compare draw draw_seed
        iteration keyed_uniform metered model_call repetition retrying step stream tool""",
    "fairtrial.search": """Allocation Brief Crossover Expert Failure ForestExpert Idea Mutation
        Shortlist SpaceFilling Standing Suggestion allocate default_experts""",
    "fairtrial.forest": "QuantileForest",
    "fairtrial.evidence": """Proposal Protocol Goal Arm Candidate Forecast Unit Slot Observation
        CallRecord Capability Calibration Look Part Evidence Assessment assess calibrate
        check_capability""",
    "fairtrial.rollout": "Desk Status Turn make_key",
    "fairtrial.integrations.openfeature": "Provider",
}


class Config(BaseModel):
    model: Literal["small", "large"] = "small"


def answer(config, task):
    return ft.Outcome(quality=ft.draw("quality"))


class OwnMutation(search.Mutation):
    name = "own mutation"


class Busy(ft.Retry):
    pass


def agent_that_uses(value):
    def agent(config, task):
        return value

    return agent


def decorated(decorator):
    """A new function for each case, since a decorator may write on the one that it is given."""

    def look_up(query):
        return query.lower()

    return decorator(look_up)


def decorated_async(decorator):
    async def look_up(query):
        return query.lower()

    return decorator(look_up)


def objects(store, rollout):
    """What a user's module may hold in a constant."""
    study = ft.Study(
        answer,
        baseline=Config(),
        tasks=list(range(40)),
        budget=ft.Budget(runs=100),
        name="pinned",
    ).with_options(store=store)
    keyed_step = ft.step(seed=ft.SeedSource.KEYED, version="2", ignore=["query"])
    return {
        "a step": decorated(ft.step),
        "an async step": decorated_async(ft.step),
        "a step with options": decorated(keyed_step),
        "a tool": decorated(ft.tool),
        "an async tool": decorated_async(ft.tool()),
        "a tool that is a step": ft.tool(decorated(ft.step)),
        "a marked model call": decorated(ft.model_call(max_cost_usd=0.01)),
        "a mark": ft.model_call(max_tokens=100),
        "a metered OpenAI client": ft.metered(openai.OpenAI(**SERVICE)),
        "a metered client with prices": ft.metered(openai.AsyncOpenAI(**SERVICE), prices=PRICES),
        "a metered Anthropic client": ft.metered(anthropic.Anthropic(**SERVICE)),
        "a metered HTTP client": ft.metered(httpx.Client(base_url=SERVICE["base_url"])),
        "a metered client's method": ft.metered(openai.OpenAI(**SERVICE)).chat.completions.create,
        "prices": PRICES,
        "limits": ft.Limits(max_model_calls=3, max_cost_usd=0.5),
        "a budget": ft.Budget(usd=5),
        "an outcome": ft.Outcome(quality=0, output="refused"),
        "a canary": ft.Canary(),
        "thresholds": ft.Thresholds(),
        "a reason": ft.Reason.of("code", "message"),
        "a seed source": ft.SeedSource.KEYED,
        "an error": ft.Retry("busy", after=1),
        "a subclass of an error": Busy,
        "a study": study,
        "a study's method": study.run,
        "a rollout": rollout,
        "a rollout's method": rollout.assign,
        "a desk": Desk(store, study="pinned"),
        "the default experts": search.default_experts(),
        "a shortlist": search.Shortlist([{"model": "large"}]),
        "a subclass of an expert": OwnMutation(),
        "a model expert": ft.ModelExpert(openai.OpenAI(**SERVICE), "small", prices=PRICES),
        "an Optuna expert": ft.OptunaExpert(),
        "a forest": QuantileForest(),
    }


def addresses(identify, store):
    """The address of each case, by its name."""
    agents = {"the demo's agent": demo.agent, "the demo's scorer": demo.score}
    for module_name, names in PUBLIC.items():
        module = importlib.import_module(module_name)
        agents[module_name] = agent_that_uses(module)
        for name in names.split():
            agents[f"{module_name}.{name}"] = agent_that_uses(getattr(module, name))
    rollout = ft.Rollout(store, study="pinned", scope="test", fallback=Config(), trust=[])
    try:
        for name, value in objects(store, rollout).items():
            agents[name] = agent_that_uses(value)
        return {name: identify(agent).address for name, agent in agents.items()}
    finally:
        rollout.close()
