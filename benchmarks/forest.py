"""Keyed draws and forest draws beside their peers, in one run, on one thread each.

uv run --group bench python benchmarks/forest.py
"""

import hashlib
import json
import time
import tracemalloc

import numpy as np
from quantile_forest import RandomForestQuantileRegressor
from threadpoolctl import threadpool_limits

import fairtrial as ft
from fairtrial.forest import QuantileForest

KEYS, TRAINING, DRAWN, REPEATS = 1_000_000, 20_000, 50_000, 3
STREAM = ("sha256-u53-v1", "experiment", 0, 42)
GRID = np.concatenate([[1e-6], np.linspace(0, 1, 203)[1:-1], [1 - 1e-6]])
NAMES = [f"x{n}" for n in range(6)]


def fastest(ways):
    """Each way's least processor time, taking turns, and its result."""
    times, results = dict.fromkeys(ways, np.inf), {}
    for _ in range(REPEATS):
        for name, way in ways.items():
            began = time.process_time()
            results[name] = way()
            times[name] = min(times[name], time.process_time() - began)
    return times, results


def keyed_draws():
    ids = np.arange(KEYS) * 7919
    process = np.array(["birth", "death", "job"])[ids % 3]
    columns = [ids, process, 2020 + ids % 10, ids % 4]
    keys = list(zip(*(each.tolist() for each in columns), strict=True))
    compact = {"separators": (",", ":"), "ensure_ascii": False}
    prefix = f"microcosm-graph/keyed-uniform/1\0{json.dumps(STREAM, **compact)}\0".encode()

    def message(key):
        return prefix + json.dumps([[type(p).__name__, p] for p in key], **compact).encode()

    def hashed(messages):
        digests = b"".join([hashlib.sha256(each).digest() for each in messages])
        return (np.frombuffer(digests, ">u8")[::4] >> 11) / 2**53

    ready = [message(key) for key in keys]
    times, results = fastest(
        {
            "json.dumps and hashlib": lambda: hashed(map(message, keys)),
            "bare hashlib": lambda: hashed(ready),
            "keys= (tuples)": lambda: ft.keyed_uniform(stream=STREAM, keys=keys),
            "columns=, four arrays": lambda: ft.keyed_uniform(stream=STREAM, columns=columns),
            "columns=, one array": lambda: ft.keyed_uniform(
                stream=STREAM, columns=[ids, "birth", 2020, 0]
            ),
        }
    )
    assert all(np.array_equal(each, results["bare hashlib"]) for each in [*results.values()][:4])
    print("| way | keys a second | speed against plain | time against bare |\n|---|---|---|---|")
    plain, bare, *_ = times.values()
    for name, took in times.items():
        print(
            f"| {name} | {round(KEYS / took, -3):,.0f} | {plain / took:.1f} | {took / bare:.2f} |"
        )


def sample(rng, count):
    x = rng.normal(size=(count, 6))
    signal = 0.5 * x[:, 0] + 0.4 * np.sin(2 * x[:, 1]) + 0.3 * (x[:, 2] > 0) * x[:, 3]
    return x, np.exp(signal + (0.3 + 0.2 * (x[:, 4] > 0)) * rng.normal(size=count))


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def forest_draws():
    rng = np.random.default_rng(0)
    (x, y), (more, truth) = sample(rng, TRAINING), sample(rng, 10 * DRAWN)
    levels = rng.random(10 * DRAWN)

    def ours(model):
        def draw(count):
            table, u = dict(zip(NAMES, more[:count].T, strict=True)), {"y": levels[:count]}
            return model.predict_from_uniforms(table, quantiles=u, signs=u)["y"]

        return draw

    def theirs(model):
        def draw(count):
            grid = model.predict(more[:count], quantiles=GRID.tolist())
            place = np.interp(levels[:count], GRID, np.arange(len(GRID)))
            low, rows = np.minimum(place.astype(int), len(GRID) - 2), np.arange(count)
            return grid[rows, low] + (place - low) * (grid[rows, low + 1] - grid[rows, low])

        return draw

    table = dict(zip([*NAMES, "y"], [*x.T, y], strict=True))
    peer = {"n_estimators": 100, "random_state": 0, "n_jobs": 1}
    ways = {
        "quantile-forest": theirs(RandomForestQuantileRegressor(**peer).fit(x, y)),
        "quantile-forest, leaves of 10": theirs(
            RandomForestQuantileRegressor(**peer, min_samples_leaf=10).fit(x, y)
        ),
        "QuantileForest": ours(QuantileForest().fit(table, predictors=NAMES, targets=["y"])),
    }
    times, drawn = fastest({name: lambda way=way: way(DRAWN) for name, way in ways.items()})
    print("\n| model | rows a second | ratio | peak MB | pinball loss |\n|---|---|---|---|---|")
    for name, way in ways.items():
        error, u = truth[:DRAWN] - drawn[name], levels[:DRAWN]
        print(
            f"| {name} | {round(DRAWN / times[name], -2):,.0f} "
            f"| {times['quantile-forest'] / times[name]:.1f} "
            f"| {peak_megabytes(lambda way=way: way(DRAWN)):.1f} "
            f"| {np.maximum(u * error, (u - 1) * error).mean():.4f} |"
        )
    tenfold = peak_megabytes(lambda: ways["QuantileForest"](10 * DRAWN))
    print(
        f"\nAt ten times the rows its peak is {tenfold:.1f} MB, with {DRAWN * 8e-5:g} MB of result."
    )


with threadpool_limits(1):
    keyed_draws()
    forest_draws()
