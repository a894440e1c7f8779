"""Prompt search beside GEPA's own loop. This is a simulation: see `prompt_world.py`.

    uv run python benchmarks/prompts.py [--seeds 20] [--tasks 100 300] [--only fairtrial]

Every method has the same tasks, the same scripted reflector and the same budget of agent runs.
Reflections are counted, and not charged. A method is judged by the true quality of its prompt.

- Search alone: all of the tasks and the whole budget go to search.
- With a proof: half of the tasks are held out, and the budget also pays for the proof. GEPA's
  prompt is put to fairtrial's proof as a named candidate.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import fmean, stdev

import gepa
import httpx2
import openai
from prompt_world import SEED_PROMPT, World
from pydantic import BaseModel

import fairtrial as ft

RUNS_PER_TASK = 10


class Config(BaseModel):
    prompt: str = SEED_PROMPT


class Trial:
    """One method's go at one world, with counts of what it used."""

    def __init__(self, seed, size, runs_per_task):
        self.world = World(seed)
        self.seed, self.size, self.budget = seed, size, size * runs_per_task
        self.runs = self.reflections = 0

    def tasks(self, start, stop):
        return [{"ticket": ticket} for ticket in range(start, stop)]

    def reflect(self, request):
        self.reflections += 1
        return self.world.reflect(request)

    def study(self, store, **options):
        run = self.world.run

        def agent(config, task):
            quality, feedback = run(config.prompt, task["ticket"])
            return ft.Outcome(quality=quality, output="An answer.", feedback=feedback)

        return ft.Study(
            agent,
            baseline=Config(),
            maximize="quality",
            seed=self.seed,
            name="prompts",
            store=store,
            version=str(self.seed),
            **options,
        )

    def expert(self):
        def reply(request):
            text = self.reflect(json.loads(request.content)["messages"][-1]["content"])
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 1, "completion_tokens": 1}
            return httpx2.Response(200, json={"choices": [choice], "usage": usage})

        client = openai.OpenAI(
            base_url="http://127.0.0.1:1/v1",
            api_key="none",
            http_client=httpx2.Client(transport=httpx2.MockTransport(reply)),
        )
        prices = {"scripted": ft.Price(input=1, output=1)}
        return ft.GepaExpert(client, "scripted", fields="prompt", prices=prices)


class Adapter:
    """The simulated agent, as GEPA's loop takes it."""

    propose_new_texts = None

    def __init__(self, trial):
        self.trial = trial

    def evaluate(self, batch, candidate, capture_traces=False):
        self.trial.runs += len(batch)
        runs = [self.trial.world.run(candidate["prompt"], task["ticket"]) for task in batch]
        records = [
            {"Inputs": task, "Generated Outputs": "An answer.", "Feedback": feedback}
            for task, (_, feedback) in zip(batch, runs, strict=True)
        ]
        scores = [quality for quality, _ in runs]
        return gepa.EvaluationBatch(outputs=records, scores=scores, trajectories=records)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"prompt": eval_batch.trajectories}


class Silent:
    def log(self, message):
        pass


def optimize(trial, tasks, budget, *, minibatch, validation):
    """GEPA's prompt. It checks its budget between iterations, so it may make a few more runs."""
    held = round(len(tasks) * validation)
    result = gepa.optimize(
        seed_candidate={"prompt": SEED_PROMPT},
        trainset=tasks[held:],
        valset=tasks[:held],
        adapter=Adapter(trial),
        reflection_lm=trial.reflect,
        reflection_minibatch_size=minibatch,
        max_metric_calls=budget,
        seed=trial.seed,
        logger=Silent(),
    )
    return result.best_candidate["prompt"]


def gepa_alone(trial, store, **options):
    return optimize(trial, trial.tasks(0, trial.size), trial.budget, **options), None


def gepa_with_proof(trial, store, **options):
    half = trial.size // 2
    searched, held_out = trial.tasks(0, half), trial.tasks(half, trial.size)
    for_proof = 2 * len(held_out)
    prompt = optimize(trial, searched, trial.budget - for_proof, **options)
    if prompt == SEED_PROMPT:
        return prompt, False
    study = trial.study(store, tasks=searched, held_out=held_out, budget=ft.Budget(runs=for_proof))
    result = study.prove(candidate={"prompt": prompt})
    trial.runs += result.spent.runs
    return prompt, result.verdict == "pass"


def fairtrial_alone(trial, store):
    # The held-out tasks are never run. Search only aims at a proof on that many.
    tasks, held_out = trial.tasks(0, trial.size), trial.tasks(trial.size, 2 * trial.size)
    study = trial.study(store, tasks=tasks, held_out=held_out, experts=[trial.expert()])
    found = study.search(budget=ft.Budget(runs=trial.budget))
    trial.runs += found.spent.runs
    return found.best.prompt, None


def fairtrial_with_proof(trial, store):
    budget = ft.Budget(runs=trial.budget)
    tasks = trial.tasks(0, trial.size)
    result = trial.study(store, tasks=tasks, budget=budget, experts=[trial.expert()]).run()
    trial.runs += result.spent.runs
    return (result.candidate or Config()).prompt, result.verdict == "pass"


# The first has GEPA's default minibatch. The second was the best of twelve on seeds 1000 to 1014:
# minibatches of 3, 6, 10 and 20, with 15%, 30% and 50% of the tasks for validation.
DEFAULT = {"minibatch": 3, "validation": 0.5}
TUNED = {"minibatch": 10, "validation": 0.3}
METHODS = {
    "Search alone: fairtrial": fairtrial_alone,
    "Search alone: GEPA": partial(gepa_alone, **DEFAULT),
    "Search alone: GEPA, tuned": partial(gepa_alone, **TUNED),
    "With a proof: fairtrial": fairtrial_with_proof,
    "With a proof: GEPA": partial(gepa_with_proof, **DEFAULT),
    "With a proof: GEPA, tuned": partial(gepa_with_proof, **TUNED),
}


def measure(method, seed, size, runs_per_task=RUNS_PER_TASK):
    trial = Trial(seed, size, runs_per_task)
    with tempfile.TemporaryDirectory() as store:
        prompt, proven = method(trial, store)
    quality = trial.world.true_quality(prompt)
    return {
        "quality": quality,
        "proven": proven,
        "wrong": bool(proven) and quality <= trial.world.true_quality(SEED_PROMPT),
        "runs": trial.runs,
        "reflections": trial.reflections,
    }


def with_error(values, digits):
    return f"{fmean(values):.{digits}f} ± {stdev(values) / len(values) ** 0.5:.{digits}f}"


def table_row(size, name, rows):
    columns = defaultdict(list)
    for row in rows:
        for figure, value in row.items():
            columns[figure].append(value)
    proven = "" if None in columns["proven"] else with_error(columns["proven"], 2)
    used = [f"{fmean(columns[figure]):,.0f}" for figure in ("runs", "reflections")]
    return f"| {' | '.join([str(size), name, with_error(columns['quality'], 3), proven, *used])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tasks", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--runs-per-task", type=int, default=RUNS_PER_TASK)
    parser.add_argument("--only", default="", help="Run the methods whose names hold this text.")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    worlds = [World(seed) for seed in seeds]
    start = fmean(world.true_quality(SEED_PROMPT) for world in worlds)
    best = fmean(world.best_quality() for world in worlds)
    print(
        f"A simulation. True quality is {start:.3f} at the start, and {best:.3f} with every rule."
    )
    print("\n| tasks | method | true quality | proven | runs | reflections |\n" + "|---" * 6 + "|")
    wrong = 0
    for size, name in product(given.tasks, METHODS):
        if given.only in name:
            rows = [measure(METHODS[name], seed, size, given.runs_per_task) for seed in seeds]
            wrong += sum(row["wrong"] for row in rows)
            print(table_row(size, name, rows), flush=True)
    print(f"\nPasses of a prompt that is truly no better: {wrong}")


if __name__ == "__main__":
    main()
