"""Runs a study of one of the agents in this folder, and prints its runs and its spend as JSON.

python run_study.py MODULE_OR_NODE_PROGRAM STORE PRICES
"""

import importlib
import json
import sys
import warnings

from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.outcome import Run
from fairtrial.search import Shortlist
from fairtrial.store import Journal, Store


class Config(BaseModel):
    small: bool = False


def score(task, output):
    return float(output.strip() == "forty-two")


def agent_in(module):
    if module.endswith(".mjs"):
        return ft.Command(["node", module])
    return importlib.import_module(module).agent


def stored_runs(store):
    with Store(store) as opened:
        events = [entry.event for entry in Journal(opened, "row").read()]
        addresses = [address for event in events for _, address in event.get("results", ())]
        return [Run.model_validate(run) for run in opened.fetch(addresses).values()]


if __name__ == "__main__":
    module, store, prices = sys.argv[1:]
    study = ft.Study(
        agent_in(module),
        score=score,
        baseline=Config(),
        tasks=[{"question": f"Question {n}?", "way": n % 4} for n in range(16)],
        held_out=0,
        experts=[Shortlist([Config(small=True)])],
        metered=True,
        prices={
            model: ft.Price(input=float(usd_in), output=float(usd_out))
            for model, (usd_in, usd_out) in json.loads(prices).items()
        },
        budget=ft.Budget(usd=50),
        retries=8,
        workers=8,
        name="row",
        store=store,
    )
    with warnings.catch_warnings(action="ignore"):  # the runs hold the study's own
        study.search()
    runs = [
        run.model_dump(include={"quality", "metrics", "error", "warnings"})
        for run in stored_runs(store)
    ]
    print(json.dumps({"spent": study.status().spent.usd, "runs": runs}))
