"""How often a proof names a slice, falsely or rightly, as Markdown tables.

    uv run python benchmarks/slice_errors.py [TRIALS]

Each trial takes a study's path from the freeze on: `LiveProof` says when to stop, and `assess`
gives the verdict on the sealed evidence. Only the runs are simulated. The first table has
twice as many trials as the second.
"""

import sys
from collections import Counter
from statistics import fmean
from typing import NamedTuple

import numpy as np

import fairtrial as ft
from fairtrial.evidence import (
    Arm,
    Assessment,
    Candidate,
    Evidence,
    Goal,
    Observation,
    Part,
    Proposal,
    Protocol,
    Unit,
    assess,
)
from fairtrial.proof.live import LiveProof
from fairtrial.proof.methods import DEFAULT_METHOD

MARGIN = 0.05
FROZEN_AT = 1_800_000_000.0
COSTS = {"baseline": 0.01, "candidate": 0.004}


class Slice(NamedTuple):
    """Tasks that are scored pass or fail, and the chances that only one arm gets a task right."""

    tasks: int
    loses: float
    wins: float


def healthy(tasks: int) -> Slice:
    """Both arms score 96%, and disagree on 4% of the tasks."""
    return Slice(tasks, loses=0.02, wins=0.02)


def at_the_margin(tasks: int, *, wins: float) -> Slice:
    return Slice(tasks, loses=wins + MARGIN, wins=wins)


def collapsed(tasks: int) -> Slice:
    """The baseline scores 96%, and the candidate 58%."""
    return Slice(tasks, loses=0.40, wins=0.02)


def prove(slices: list[Slice], *, named: bool, seed: int) -> Assessment:
    """One proof, in which a slice's value is its place in `slices`."""
    random = np.random.default_rng(seed)
    places = random.permutation(np.repeat(range(len(slices)), [part.tasks for part in slices]))
    proposal = _proposal(Counter(map(str, places)), named=named)
    candidate = proposal.candidates[0]
    configs = {"baseline": proposal.baseline.id, "candidate": candidate.id}

    live = LiveProof(proposal, candidate)
    observations: list[Observation] = []
    for unit, place in zip(proposal.protocol.held_out, places, strict=True):
        draw = random.random()
        quality = {
            "baseline": float(draw < 1 - slices[place].wins),
            "candidate": float(draw >= slices[place].loses),
        }
        runs = {}
        for slot in proposal.protocol.schedule([unit]):
            began = FROZEN_AT + 1 + len(observations) + len(runs)
            runs[slot] = Observation(
                **slot._asdict(),
                config=configs[slot.condition],
                began=began,
                ended=began + 0.5,
                quality=quality[slot.condition],
                metrics={"cost_usd": COSTS[slot.condition], "latency_ms": 500},
                cost_basis=["provider_reported"],
                slices={"language": str(place)},
            )
        observations += runs.values()
        live.add(unit, runs)
        if live.decided:
            break
    now = FROZEN_AT + len(observations) + 2
    evidence = Evidence.sealed(proposal, [Part(observations=observations)], now=now)
    return assess(proposal, evidence, now=now)


def _proposal(sizes: dict[str, int], *, named: bool) -> Proposal:
    tasks = sum(sizes.values())
    return Proposal(
        baseline=Arm(config={"model": "large"}),
        candidates=[
            Candidate(
                config={"model": "small"},
                bounds={"cost_usd": (0.02, 0.008)},
                cost_basis=["provider_reported"],
            )
        ],
        goal=Goal(minimize="cost_usd", margin=MARGIN, alpha=0.05, slices=("language",) * named),
        protocol=Protocol(
            workload="simulated",
            versions={"environment": "simulated"},
            held_out=[Unit(f"t{number}", (f"t{number}",)) for number in range(tasks)],
            planned=tasks,
            margin=MARGIN,
            min_quality=0,
            method=DEFAULT_METHOD,
            slices={"language": sizes},
        ),
        thresholds=ft.Thresholds(),
        canary=ft.Canary().completed(margin=MARGIN, strict=False, latency_ms=500, cost_usd=0.01),
        frozen_at=FROZEN_AT,
    )


class Rates(NamedTuple):
    """Shares of the trials, and the mean number of tasks that a proof ran."""

    any_named: float
    first_named: float
    passed: float
    passed_unnamed: float
    tasks: float


def rates(slices: list[Slice], *, named: bool, trials: int) -> Rates:
    rows = []
    for seed in range(trials):
        assessment = prove(slices, named=named, seed=seed)
        finding = assessment.finding
        harmed = {effect.value for effect in finding.slices if effect.status == "harmed"}
        passed = assessment.verdict == "pass"
        rows.append((bool(harmed), "0" in harmed, passed, passed and not harmed, finding.units))
    return Rates(*map(fmean, zip(*rows, strict=True)))


def main(trials: int) -> None:
    print("| 20 slices of 30 tasks | `slices=` | one is named | pass | tasks run |")
    print("|---|---|---|---|---|")
    for label, part, named in (
        ("equal arms", healthy(30), False),
        ("equal arms", healthy(30), True),
        ("all at the margin: 5% of tasks lost, none won", at_the_margin(30, wins=0), False),
        ("all at the margin: 25% lost, 20% won", at_the_margin(30, wins=0.2), True),
    ):
        found = rates([part] * 20, named=named, trials=2 * trials)
        print(
            f"| {label} | {'set' if named else 'not set'} | {found.any_named:.1%} "
            f"| {found.passed:.1%} | {found.tasks:.0f} |",
            flush=True,
        )

    print("\n| slices | `slices=` | it is named | pass | pass, and none named | tasks run |")
    print("|---|---|---|---|---|---|")
    for count, size in ((20, 30), (20, 60)):
        for named in (False, True):
            slices = [collapsed(size), *[healthy(size)] * (count - 1)]
            found = rates(slices, named=named, trials=trials)
            print(
                f"| {count} of {size} tasks | {'set' if named else 'not set'} "
                f"| {found.first_named:.0%} | {found.passed:.0%} | {found.passed_unnamed:.0%} "
                f"| {found.tasks:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
