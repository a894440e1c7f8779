"""The studies in store.sqlite.gz, which the first release wrote. Neither file may ever change.

`proven` was taken through to adoption, and `halfway` was interrupted in its proof.
"""

from typing import Literal

from pydantic import BaseModel

import fairtrial as ft


class Config(BaseModel):
    model: Literal["small", "large"] = "large"


@ft.step
def think(model: str) -> float:
    ft.charge(cost_usd={"small": 0.001, "large": 0.004}[model])
    return float(ft.draw("difficulty") < 0.9)


def agent(config, task):
    return think(config.model)


def study(name, tasks):
    return ft.Study(
        agent,
        baseline=Config(),
        tasks=tasks[:12],
        held_out=tasks[12:],
        margin=0.2,
        limits=ft.Limits(max_cost_usd=0.002),
        thresholds=ft.Thresholds(evidence_days=3650),
        budget=ft.Budget(usd=1),
        name=name,
    )


proven, halfway = study("proven", range(40)), study("halfway", range(40, 80))
