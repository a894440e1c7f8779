"""What a run costs beside its peers, and how that grows.

uv run python benchmarks/scale.py [peers] [growth] [verify]
"""

import dataclasses
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from pydantic import BaseModel, Field

import fairtrial as ft

SEARCH_SHARE = 0.8  # of its budget, which a search plans on by default


class Config(BaseModel):
    x: float = Field(1.0, ge=0, le=1)
    y: float = Field(1.0, ge=0, le=1)


def idle(config, task):
    """Cheaper is a little worse, and each config has its own luck, so there is much to learn."""
    right = hash((task, config.x, config.y)) % 997 / 997 < 0.7 + 0.1 * config.x
    return ft.Outcome(quality=float(right), cost_usd=0.5 + config.x)


def search(store, runs, agent=idle, tasks=20_000, **options):
    study = ft.Study(agent, baseline=Config(), tasks=range(tasks), store=store, **options)
    began = time.perf_counter()
    found = study.search(budget=ft.Budget(runs=round(runs / SEARCH_SHARE)))
    return study, found.spent.runs, time.perf_counter() - began


def sized(runs):
    size = {"tasks": runs // 5, "repetitions": 2}
    with tempfile.TemporaryDirectory() as store:
        _, made, seconds = search(store, runs, **size)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        # A little more budget, so that it takes up the search and does not only read its end.
        return made, seconds, memory, search(store, runs + 20, **size)[2]


def in_a_new_process(function, *arguments):
    """A child's peak memory starts from its parent's, so nothing large is done in the parent."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def growth():
    for runs in (100_000, 1_000_000):
        made, seconds, memory, resumed = in_a_new_process(sized, runs)
        print(f"{made:,} runs: {seconds:.0f} s, {memory:.0f} MB; resumed in {resumed:.1f} s")


def wordy(config, task):
    """Its output is 4,000 characters long."""
    return dataclasses.replace(idle(config, task), output="word " * 800)


@ft.step
def document(x, y, task):
    return f"{x} {y} {task} " + "word " * 200_000


def bulky(config, task):
    document(config.x, config.y, task)
    return idle(config, task)


# Three ways to fill a store with at least 480 MB: an agent, and its search's budget of runs.
LARGE_STORES = {
    "runs with no output": (idle, 392_000),
    "runs with 4 kB outputs": (wordy, 107_000),
    "runs with a 1 MB step": (bulky, 570),
}


def fill(store, agent, runs):
    """A search on most of the runs, and a proof of its pick on up to 2,000 tasks."""
    study = ft.Study(
        agent,
        baseline=Config(),
        tasks=range(max(runs // 5, 200)),
        held_out=range(-min(runs // 5, 2000), 0),
        margin=0.1,
        budget=ft.Budget(runs=2 * runs),
        workers=16,
        store=store,
    )
    study.search(budget=ft.Budget(runs=runs))
    return study.prove().spent.runs


def verify():
    for name, (agent, runs) in LARGE_STORES.items():
        with tempfile.TemporaryDirectory() as store:
            made = in_a_new_process(fill, store, agent, runs)
            size = Path(store, "store.sqlite").stat().st_size / 1e6
            command = [sys.executable, "-m", "fairtrial", "verify", store]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, "the record does not verify"
        print(
            f"verify on {size:.0f} MB, {made:,} {name}: {usage.ru_maxrss / 1000:.0f} MB, "
            f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU"
        )


def milliseconds_each(work):
    """The wall time and the CPU time of one item. `work` returns how many it has done."""
    began, cpu_began = time.perf_counter(), time.process_time()
    count = work()
    wall, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    return 1000 * wall / count, 1000 * cpu / count


def peers():
    import inspect_ai
    import optuna
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import match

    with tempfile.TemporaryDirectory() as folder:
        study = ft.Study(idle, baseline=Config(), tasks=range(20_000), store=folder)
        budget = ft.Budget(runs=round(50_000 / SEARCH_SHARE))
        ours = milliseconds_each(lambda: study.search(budget=budget).spent.runs)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        tuner = optuna.create_study(storage=f"sqlite:///{folder}/optuna")

        def trials():
            tuner.optimize(lambda trial: sum(trial.suggest_float(n, 0, 1) for n in "xy"), 300)
            return 300

        os.environ["XDG_DATA_HOME"] = folder
        task = inspect_ai.Task(
            [Sample("?", target="a") for _ in range(500)], solver=[], scorer=match()
        )

        def samples():
            inspect_ai.eval(task, model="mockllm/model", log_dir=folder, display="none")
            return 500

        print(f"a run: {ours[0]:.2f} ms, and {ours[1]:.2f} ms of CPU")
        for name, work in (("an Optuna trial", trials), ("a sample of Inspect AI", samples)):
            wall, cpu = milliseconds_each(work)
            print(
                f"{name}: {wall:.1f} ms, and {cpu:.1f} ms of CPU; "
                f"{wall / ours[0]:.0f} and {cpu / ours[1]:.0f} times a run"
            )
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "fairtrial", "--help"], capture_output=True, check=True
        )
        times.append(time.perf_counter() - began)
    print(f"--help {sorted(times)[2]:.2f} s")


if __name__ == "__main__":
    parts = {"peers": peers, "growth": growth, "verify": verify}
    for part in sys.argv[1:] or parts:
        in_a_new_process(parts[part])
