"""What the replay check adds to resuming a finished study, and what a replay of every run takes.

The agent makes two calls through the OpenAI SDK to a loopback server, and does nothing else.

uv run --group bench python benchmarks/replay_check.py
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_model import Server

ROUNDS = 7
INSTRUCTIONS = "Answer the customer's question from the passages, and cite them. " * 30


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    passages: Literal[2, 4, 8] = 8


def timed(work):
    """CPU seconds, which other work on the machine hardly moves. A replay waits for nothing."""
    began = time.process_time()
    work()
    return time.process_time() - began


def main():
    with Server() as server, tempfile.TemporaryDirectory() as store:
        client = server.client()

        def agent(config, task):
            for turn in ("Plan", "Answer"):
                text = f"{INSTRUCTIONS} {turn} question {task} from {config.passages} passages."
                messages = [{"role": "user", "content": text}]
                client.chat.completions.create(model=config.model, messages=messages, max_tokens=99)
            return float(ft.draw("difficulty") < 0.8)

        study = ft.Study(
            agent, baseline=Config(), tasks=range(300), budget=ft.Budget(usd=50), store=store
        )
        result = study.run()
        print(f"{result.verdict} after {result.spent.runs} runs")
        server.requests.clear()

        unchecked = study.with_options(replay=False)
        pairs = [(timed(unchecked.run), timed(study.run)) for _ in range(ROUNDS)]
        without, with_check = map(statistics.median, zip(*pairs, strict=True))
        sample = study.status().replay.replayed
        print(
            f"resume: {without:.3f} s without the check, {with_check:.3f} s with {sample} replays"
        )
        seconds = timed(lambda: study.recheck(everything=True))
        print(f"all {study.status().replay.replayed} runs: {seconds:.2f} s")
        print(f"requests: {len(server.requests)}")
        server.shutdown()


if __name__ == "__main__":
    main()
