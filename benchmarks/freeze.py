"""The CPU time from `study.prove()` to the end of its first held-out run.

uv run python benchmarks/freeze.py [TASKS] [CASE ...]

That is all that a user waits for: the search for near-copies, the fingerprints, the forecasts, the
proposal and its commit. Each case has a new process, so that no cache or import is already warm.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft
from fairtrial.search import Shortlist

CASES = {
    "pick": "search's pick",
    "auto": 'search\'s pick, with repetitions="auto"',
    "named": "a named candidate",
    "edited": "a named candidate, once searched tasks have gained a column",
}


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


class Proving(Exception):
    """Ends the command once the proof has made a run."""


def agent(config, task):
    ft.charge(cost_usd=len(task["question"]) * (1e-4 if config.model == "large" else 4e-5))
    return float(ft.draw("difficulty") < 0.8)


def stop_in_the_proof(progress):
    if progress.stage == "proof":
        raise Proving(time.process_time())


def tasks(count, **columns):
    """Rows of four columns. One in a hundred asks the same as the row before it."""
    for row in range(count):
        order = row - (row % 100 == 1)
        question = f"Where is order {order}? " + "It is late. " * (order % 20)
        yield {
            "id": f"t{row}",
            "question": question,
            "topic": f"topic {order % 7}",
            "answer": str(order % 50),
            **columns,
        }


def study(store, rows, case):
    return ft.Study(
        agent,
        baseline=Config(),
        tasks=rows,
        experts=[Shortlist([Config(model="small")])],
        budget=ft.Budget(runs=10 * len(rows)),
        repetitions="auto" if case == "auto" else 1,
        store=store,
    )


def search(store, count, case):
    searching = study(store, list(tasks(count)), case)
    if case == "auto":
        searching = searching.with_options(budget=ft.Budget(runs=1000))
    searching.search(budget=ft.Budget(runs=400))


def prove(store, count, case):
    """The seconds that it takes to make the study, and then to begin its proof."""
    rows = list(tasks(count, source="export") if case == "edited" else tasks(count))
    began = time.process_time()
    proving = study(store, rows, case)
    made = time.process_time()
    candidate = Config(model="small") if case in ("named", "edited") else None
    try:
        result = proving.prove(candidate, watch=stop_in_the_proof)
    except Proving as stopped:
        return made - began, stopped.args[0] - made
    raise AssertionError(f"No proof began: {result}")


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    for case in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as store:
            if case != "named":
                in_a_new_process(search, store, count, case)
            making, freezing = in_a_new_process(prove, store, count, case)
        print(
            f"{count:,} tasks, {CASES[case]}: {freezing:.2f} s, "
            f"{freezing / making:.1f} times what making the study takes"
        )
