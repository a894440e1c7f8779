"""What metering adds to a model call, against the same SDK call unmetered in the same run.

uv run python benchmarks/metering.py

The in-process rows talk to an in-process transport, so that no network time hides the difference.
The proxy's row talks to a loopback server, as does the unmetered call that it is set against.
CPU time is the whole process's, and so includes the proxy's threads.
"""

import itertools
import json
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import openai
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.proxy import ProxyRoute
from fairtrial.metering.context import current
from fairtrial.search import Shortlist

CALLS = 100
ROUNDS = 5
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "word " * 100}}
NUMBERS = itertools.count(500)  # no two requests are alike, and no two replies cost the same
WALL, CPU = defaultdict(list), defaultdict(list)


def reply():
    usage = {"prompt_tokens": next(NUMBERS), "completion_tokens": 100}
    return {"id": "1", "choices": [CHOICE], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps(reply()).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self.wfile.write(head % len(body) + body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{server.server_port}/v1"
transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply()))
in_process = openai.OpenAI(
    base_url=URL, api_key="none", http_client=httpx2.Client(transport=transport)
)
wrapped = ft.metered(in_process)
on_loopback = openai.OpenAI(base_url=URL, api_key="none")


def measure(name, client, model="gpt-4o"):
    cpu_began = time.process_time()
    for _ in range(CALLS):
        messages = [{"role": "user", "content": f"{next(NUMBERS)} " + "word " * 400}]
        began = time.perf_counter()
        client.chat.completions.create(model=model, messages=messages, max_tokens=200)
        WALL[name].append(time.perf_counter() - began)
    CPU[name].append((time.process_time() - cpu_began) / CALLS)


class Config(BaseModel):
    other: bool = False


def agent(config, task):
    measure("`metered=True`, own price", in_process, "mine")
    measure("`metered=True`, listed price", in_process)
    measure("`ft.metered`, listed price", wrapped)
    with ProxyRoute(current(), Prices(None), {"OPENAI_BASE_URL": URL}) as route:
        client = on_loopback.copy(base_url=route.base_urls["OPENAI_BASE_URL"])
        measure("through the proxy, listed price", client)
    return 1.0


for _ in range(ROUNDS):
    measure("unmetered", in_process)
    measure("unmetered, on loopback", on_loopback)
    with tempfile.TemporaryDirectory() as folder:
        study = ft.Study(
            agent,
            baseline=Config(),
            tasks=[0],
            held_out=0,
            experts=[Shortlist([])],
            metered=True,
            prices={"mine": ft.Price(input=1, output=4)},
            baseline_limits=ft.Limits(max_cost_usd=100, max_tokens=10**9),
            store=folder,
        )
        assert study.search(budget=ft.Budget(usd=1000)).summary.reuse.steps == 0

print("| call | CPU ms | added | ratio | wall ms added |\n|---|---|---|---|---|")
for name in WALL:
    peer = "unmetered, on loopback" if "proxy" in name or "loopback" in name else "unmetered"
    ms, peer_ms = (1000 * statistics.median(WALL[row]) for row in (name, peer))
    cpu, peer_cpu = (1000 * statistics.median(CPU[row]) for row in (name, peer))
    added = cpu - peer_cpu
    print(f"| {name} | {cpu:.2f} | {added:.2f} | {cpu / peer_cpu:.2f} | {ms - peer_ms:.2f} |")
