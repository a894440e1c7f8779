"""Tunes the model, the prompt and max_tokens of a router, on any OpenAI-compatible endpoint.

    ROUTING_MODELS=large,small OPENAI_BASE_URL=... fairtrial run examples/routing.py

examples/README.md describes the variables.
"""

import os
import re
from itertools import product
from typing import Literal

import openai
from pydantic import BaseModel, Field

import fairtrial as ft

if not os.environ.get("ROUTING_MODELS"):
    raise ft.InputError("Set ROUTING_MODELS to the models to try, the one in production first.")

CLIENTS = {}
for entry in os.environ["ROUTING_MODELS"].split(","):
    name, price, url = re.fullmatch(r"([^=@]+)(?:=([\d.]+))?(?:@(.+))?", entry.strip()).groups()
    client = openai.OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    prices = {name: ft.Price(input=float(price), output=float(price))} if price else {}
    CLIENTS[name] = ft.metered(client, prices=prices)  # the one line that a study needs

# Model-written phrases, combined into 384 messages whose topic is known by construction.
TOPICS = {
    "weather": "rain, snow, the forecast, a storm, the temperature, fog, wind, sunshine",
    "food": "a pasta recipe, baking bread, soup, pizza, a salad, cooking rice, cake, curry",
    "sports": "football, tennis, basketball, a marathon, golf, baseball, hockey, boxing",
    "music": "jazz, the guitar, a new song, the piano, a concert, an album, opera, drums",
}
OPENINGS = ("Tell me about", "I have a question about", "Help me with", "I want to learn about")
ENDINGS = (".", ", please.", " today.")
TASKS = [
    {"message": f"{opening} {subject}{ending}", "topic": topic}
    for topic, subjects in TOPICS.items()
    for subject, opening, ending in product(subjects.split(", "), OPENINGS, ENDINGS)
]
EXAMPLES = {
    "Will it be cloudy tomorrow?": "weather",
    "Who won the rugby match?": "sports",
    "How long do I boil an egg?": "food",
    "Who plays the violin in that band?": "music",
}
PROMPTS = {
    "terse": "Topic: weather, food, sports or music? One word.",
    "plain": "Classify the message as weather, food, sports or music. Reply with that one word.",
    "careful": "You route messages to the right team. Read the message carefully, and decide "
    "whether it is about weather, food, sports or music. Do not answer the message itself. Reply "
    "with the name of the topic, and nothing else.",
}


class Config(BaseModel):
    model: Literal[tuple(CLIENTS)] = next(iter(CLIENTS))
    prompt: Literal[tuple(PROMPTS)] = "careful"
    examples: int = Field(4, ge=0, le=4, description="How many worked examples the prompt shows")
    max_tokens: Literal[2, 4, 16] = 16


def agent(config, task):
    messages = [{"role": "system", "content": PROMPTS[config.prompt]}]
    for message, topic in list(EXAMPLES.items())[: config.examples]:
        messages += [{"role": "user", "content": message}, {"role": "assistant", "content": topic}]
    reply = CLIENTS[config.model].chat.completions.create(
        model=config.model,
        messages=[*messages, {"role": "user", "content": task["message"]}],
        max_tokens=config.max_tokens,
        temperature=0,
    )
    return reply.choices[0].message.content or ""


def score(task, output):
    named = re.search("|".join(TOPICS), output.lower())
    right = named is not None and named[0] == task["topic"]
    return ft.Outcome(quality=right, feedback=None if right else f"It is about {task['topic']}.")


study = ft.Study(
    agent,
    score=score,
    baseline=Config(),
    tasks=TASKS,
    minimize="cost_usd",
    margin=0.1,
    budget=ft.Budget(runs=1000),
    workers=2,
)
