"""Evidence as someone with a runner of their own would supply it. Untouched, it passes."""

import fairtrial as ft
from fairtrial.evidence import (
    Arm,
    CallRecord,
    Candidate,
    Evidence,
    Forecast,
    Goal,
    Observation,
    Part,
    Proposal,
    Protocol,
    Unit,
    assess,
    calibrate,
    check_capability,
)

FROZEN = 1_800_000_000.0
NOW = FROZEN + 3600
LIMITS = ft.Limits(max_cost_usd=0.008)
CHEAPER = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
METRICS = {"baseline": (1000, 0.01), "shadow": (1002, 0.01), "candidate": (600, 0.004)}


class Case:
    limits = LIMITS

    def __init__(
        self,
        *,
        strict=False,
        thresholds=(),
        tasks=80,
        candidates=1,
        which=0,
        goal=CHEAPER,
        basis="provider_reported",
        forecasts=None,
        canary=None,
        frozen_at=FROZEN,
        **protocol,
    ):
        ids = [f"t{n}" for n in range(tasks)]
        changes = {"latency_ms": -400, "cost_usd": -0.006}
        forecasts = forecasts or [Forecast(t, m, c, c, c) for t in ids for m, c in changes.items()]
        self.proposal = Proposal(
            baseline=Arm(config={"n": -1}),
            candidates=[
                Candidate(
                    config={"n": n},
                    limits=self.limits and self.limits.to_json(),
                    bounds={"cost_usd": (0.02, 0.008), "latency_ms": (2000, 1200)},
                    forecasts=forecasts,
                    cost_basis=[basis],
                )
                for n in range(candidates)
            ],
            goal=goal,
            protocol=Protocol(
                **{
                    "workload": "support",
                    "versions": {"environment": "v1", "model": "m1"},
                    "held_out": [Unit(id, (id,)) for id in ids],
                    "planned": tasks,
                    "margin": 0.05,
                    "min_quality": 0.95 * strict,
                    "shadow": strict,
                }
                | protocol
            ),
            thresholds=ft.Thresholds(strict=strict, **dict(thresholds)),
            canary=ft.Canary(**canary or {}).completed(
                margin=goal.margin, strict=strict, latency_ms=600, cost_usd=0.01
            ),
            frozen_at=frozen_at,
        )
        self.candidate, self.basis = self.proposal.candidates[which], basis
        self.runs = [self.observe(*each) for each in enumerate(self.proposal.protocol.schedule())]
        self.added, self.looks, self.later, self.sealed_at = [], [], {}, frozen_at + 3600

    def observe(self, place, slot):
        arm = self.proposal.arm(self.candidate, slot.condition)
        latency, cost = METRICS[slot.condition]
        began, usage = (
            self.proposal.frozen_at + 10 + place / 100,
            {"model_calls": 1, "cost_usd": cost},
        )
        limits = arm.loaded_limits()
        return Observation(
            **slot._asdict(),
            config=arm.id,
            limits=arm.limits,
            began=began,
            ended=began + 1,
            quality=1,
            metrics=usage | {"latency_ms": latency},
            cost_basis=[self.basis],
            trace=limits
            and [
                CallRecord(
                    1,
                    phase,
                    began,
                    "model",
                    limits.mode,
                    limits.address,
                    "allowed",
                    None,
                    phase == "after",
                    usage,
                )
                for phase in ("before", "after")
            ],
        )

    def part(self):
        now = self.proposal.frozen_at + 3600
        made = {
            "capability": check_capability(LIMITS, version="v1").model_copy(
                update={"checked_at": now}
            ),
            "calibration": calibrate(self.proposal, self.candidate, self.runs, now=now),
        }
        changed = {name: change(made[name]) for name, change in self.later.items()}
        return Part(observations=self.runs, **made | changed)

    def evidence(self):
        more = {"added": self.added, "looks": self.looks, "now": self.sealed_at}
        return Evidence.sealed(self.proposal, [self.part()], **more)

    def assess(self, now=NOW):
        return assess(self.proposal, self.evidence(), now=now)
