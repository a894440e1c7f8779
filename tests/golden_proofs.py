"""Seeded proofs and comparisons whose findings are pinned in vectors/betting_1.json.

They use public names only, so the first release can run them. It wrote the pinned values.
"""

import random

from own_runner import Case

import fairtrial as ft
from fairtrial.evidence import Goal, Unit

GOAL = {"minimize": "cost_usd", "margin": 0.1, "alpha": 0.05}
GROUPS = [Unit(f"g{first}", (f"t{first}", f"t{first + 1}")) for first in range(0, 120, 2)]
PROOFS = {
    "pass": {},
    "fail": {"shift": -0.4},
    "more units needed": {"shift": -0.09},
    "too many gaps": {"gaps": 0.15},
    "past the plan": {"planned": 40},
    "missing, unmeasured and late": {"gaps": 0.03},
    "groups of repeated tasks": {"held_out": GROUPS, "planned": 60, "repetitions": 3},
    "guardrail": {"goal": {"guardrails": {"latency_ms": 0.1}}, "gaps": 0.01},
    "ceiling": {"goal": {"minimize": None, "ceiling": ("cost_usd", 0.006)}},
    "better quality": {"goal": {"minimize": None, "margin": 0}, "shift": 0.1},
}
COMPARISONS = {
    "bounds from the first fifth": {"minimize": "cost_usd"},
    "a given bound, by group": {"minimize": "cost_usd", "bound": 1.5, "group_by": "team"},
    "quality alone": {},
}


class UnlimitedCase(Case):
    limits = None


def noisy_case(*, goal=(), shift=0.0, gaps=0.0, **protocol):
    """Evidence with noisy quality and skewed metrics, of which a few runs pass their bounds."""
    rng, goal = random.Random(1), Goal(**GOAL | dict(goal))
    case = UnlimitedCase(tasks=120, goal=goal, margin=goal.margin, resamples=200, **protocol)
    for place, run in enumerate(case.runs):
        quality = 0.4 + 0.5 * rng.random()
        if run.condition == "candidate":
            quality += shift
        metrics = {
            name: run.metrics[name] * (0.5 + 2 * rng.random() ** 4)
            for name in ("cost_usd", "latency_ms")
            if rng.random() >= gaps
        }
        changes = {
            "quality": quality,
            "metrics": metrics,
            "status": "missing" if rng.random() < gaps else "completed",
            "late": rng.random() < gaps,
        }
        case.runs[place] = run.model_copy(update=changes)
    return case


def recorded_rows():
    """Two systems with unequal repetitions, some empty cells, and a task that only one has."""
    rng, rows = random.Random(2), []
    for system, tasks, repetitions, cost in (("old", 200, 2, 1.0), ("new", 199, 3, 0.5)):
        for task in range(tasks):
            for repetition in range(repetitions):
                quality = None if rng.random() < 0.005 else float(rng.random() < 0.9)
                rows.append(
                    {
                        "system": system,
                        "task": f"t{task}",
                        "team": f"g{task // 3}",
                        "repetition": repetition,
                        "quality": quality,
                        "cost_usd": cost * (0.5 + 2 * rng.random() ** 4),
                    }
                )
    return rows


def comparison(**options):
    return ft.compare(recorded_rows(), baseline="old", margin=0.1, **options)


def finding_named(name):
    """The finding as JSON, with its reasons as codes: their wording is no part of a method."""
    if name in PROOFS:
        finding = noisy_case(**PROOFS[name]).assess().finding
    else:
        finding = comparison(**COMPARISONS[name]).finding
    # Fields that the first release lacked are left out while they are empty.
    empty = {"scores": {}, "slices": [], "retries": {"baseline": 0, "candidate": 0}}
    empty |= {"loss_bound": None, "safe_share": 0, "pairs": None}
    figures = {
        field: value
        for field, value in finding.to_json().items()
        if field not in empty or value != empty[field]
    }
    return figures | {"reasons": [reason.code for reason in finding.reasons]}
