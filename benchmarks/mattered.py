"""How often the report's "What mattered" is right, in whole searches on a planted truth.

uv run python benchmarks/mattered.py [SEARCHES]

Each run has noise of its own, so no two configs agree exactly and every finding is the model's.
"free" is the built-in search. In "correlated" a list of configs has the idle setting follow the
model nine times in ten, and in "confounded" a real one follows it always.
"""

import itertools
import math
import random
import sys
import tempfile
from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

import fairtrial as ft
from fairtrial.report.sources.search_details import with_search_details
from fairtrial.report.sources.study import summary_report
from fairtrial.search import Shortlist
from fairtrial.store import Journal, Store
from fairtrial.store.history import History


class Config(BaseModel):
    model: Literal["large", "medium", "small"] = "large"
    top_k: int = Field(8, ge=1, le=12)
    rerank: bool = True  # costs, and does nothing for quality
    tone: Literal["plain", "warm"] = "plain"  # does nothing at all


def accuracy(model="large", top_k=8, **_):
    return {"large": 0.8, "medium": 0.79, "small": 0.55}[model] - 0.06 * max(4 - top_k, 0)


def price(model="large", top_k=8, rerank=True, **_):
    of_model = {"large": 0.01, "medium": 0.004, "small": 0.001}[model]
    return of_model * (1 + top_k / 8) * (1.3 if rerank else 1)


def agent(config, task):
    settings = config.model_dump()
    own = str(settings)
    ft.charge(cost_usd=price(**settings) * (0.2 + ft.draw("size")) * (0.7 + ft.draw("length", own)))
    # Most of a task's luck is shared by all configs, some by those with one model, some by none.
    source = ft.draw("source", own)
    key = "all" if source < 0.6 else config.model if source < 0.85 else own
    return float(ft.draw("difficulty", key) < accuracy(**settings))


def listed(design, seed):
    draws = random.Random(seed)
    configs = []
    for model, top_k in itertools.product(("large", "medium", "small"), range(1, 13)):
        if design == "confounded" and model == "medium":
            continue
        is_small = model == "small"
        warm = draws.random() < (0.9 if is_small else 0.1)
        rerank = not is_small if design == "confounded" else draws.random() < 0.5
        tone = "warm" if warm else "plain"
        configs.append({"model": model, "top_k": top_k, "rerank": rerank, "tone": tone})
    return [Shortlist(configs)]


def searched(design, seed, *, runs=1500):
    """What the page of one search says."""
    with tempfile.TemporaryDirectory() as folder:
        study = ft.Study(
            agent,
            baseline=Config(),
            tasks=range(300),
            budget=ft.Budget(runs=10 * runs),
            experts=None if design == "free" else listed(design, seed),
            seed=seed,
            store=folder,
        )
        summary = study.search(budget=ft.Budget(runs=runs)).summary
        with Store(folder) as store:
            search = History.read(Journal(store, study.name)).search
            return with_search_details(summary_report(summary), store, search, summary).mattered


def tally(mattered, counts):
    """Adds what one page got right and wrong to `counts`."""
    findings = {setting.path: setting.finding for setting in mattered.settings}
    for path, finding in findings.items():
        counts[path, finding] += 1
    effects = [effect for setting in mattered.settings for effect in setting.effects]
    for kind, group in (("settings", effects), ("pick", mattered.pick)):
        for effect in group:
            if effect.confounded_with:
                continue
            change = {effect.change.path: effect.change.new}
            truths = {
                "quality": (effect.quality, accuracy(**change) - accuracy()),
                "cost": (effect.metric, price(**change) / price() - 1),
            }
            for name, (estimate, truth) in truths.items():
                counts[kind, name, "intervals"] += 1
                counts[kind, name, "covered"] += estimate.low <= truth <= estimate.high
    savings = [math.log(price() / price(**{e.change.path: e.change.new})) for e in mattered.pick]
    for effect, saving in zip(mattered.pick, savings, strict=True):
        if effect.saving_share is not None and not effect.confounded_with:
            counts["shares"] += 1
            counts["share error"] += abs(effect.saving_share - saving / sum(savings))


def main(searches):
    for design in ("free", "correlated", "confounded"):
        counts = Counter()
        for seed in range(searches):
            tally(searched(design, seed), counts)
        print(f"{design}, {searches} searches")
        for path in Config.model_fields:
            findings = ("matters", "idle", "unclear", "confounded")
            print(f"  {path}:", ", ".join(f"{name} {counts[path, name]}" for name in findings))
        for kind, name in itertools.product(("settings", "pick"), ("quality", "cost")):
            if total := counts[kind, name, "intervals"]:
                share = counts[kind, name, "covered"] / total
                print(f"  {kind}, {name}: {share:.1%} of {total} intervals hold the truth")
        if counts["shares"]:
            error = 100 * counts["share error"] / counts["shares"]
            print(f"  a change's part of the saving is off by {error:.1f} points", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
