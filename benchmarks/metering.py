"""What metering adds to a model call, against the same SDK call unmetered in the same run.

uv run python benchmarks/metering.py

The SDK talks to an in-process transport, so that no network time hides the difference.
"""

import itertools
import statistics
import tempfile
import time

import httpx2
import openai
from pydantic import BaseModel, Field

import fairtrial as ft

CALLS = 100
REPLY = {
    "id": "1",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "word " * 100}}],
}
COUNTS = itertools.count(500)  # no two replies cost the same


def reply(request):
    usage = {"prompt_tokens": next(COUNTS), "completion_tokens": 100}
    return httpx2.Response(200, json=REPLY | {"usage": usage})


transport = httpx2.MockTransport(reply)
plain = openai.OpenAI(
    base_url="http://127.0.0.1:9/v1", api_key="none", http_client=httpx2.Client(transport=transport)
)
CLIENTS = {
    "unmetered": (plain, "mine"),
    "metered, own price": (ft.metered(plain, prices={"mine": ft.Price(input=1, output=4)}), "mine"),
    "metered, listed price": (ft.metered(plain), "gpt-4o"),
}
TIMES = {name: [] for name in CLIENTS}


class Config(BaseModel):
    n: int = Field(0, ge=0, le=14)


def agent(config, task):
    for call in range(CALLS):
        for name, (client, model) in CLIENTS.items():
            messages = [{"role": "user", "content": f"{config.n} {call} " + "word " * 400}]
            began = time.perf_counter()
            client.chat.completions.create(model=model, messages=messages, max_tokens=200)
            TIMES[name].append(time.perf_counter() - began)
    return 1.0


with tempfile.TemporaryDirectory() as folder:
    limits = ft.Limits(max_cost_usd=100, max_tokens=10**9)
    study = ft.Study(agent, baseline=Config(), tasks=[0], held_out=0, limits=limits, store=folder)
    assert study.search(budget=ft.Budget(usd=1000)).summary.reuse.steps == 0

medians = {name: statistics.median(times) * 1000 for name, times in TIMES.items()}
print("| client | ms a call | added | ratio |\n|---|---|---|---|")
for name, ms in medians.items():
    print(
        f"| {name} | {ms:.2f} | {ms - medians['unmetered']:.2f} | {ms / medians['unmetered']:.2f} |"
    )
