"""The CPU time of a freeze, beside that of making the study, which reads and splits its tasks.

uv run python benchmarks/freeze.py [TASKS]
"""

import sys
import tempfile
import time
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft
from fairtrial.engine.proving import concluding
from fairtrial.search import Shortlist


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


class Frozen(Exception):
    """Ends the study once its proposal is in the store."""


def agent(config, task):
    ft.charge(cost_usd=len(task["question"]) * (1e-4 if config.model == "large" else 4e-5))
    return float(ft.draw("difficulty") < 0.8)


def measure(count):
    freeze = concluding.freeze

    def timed_freeze(setup, subject, recorder, nomination):
        began = time.process_time()
        proof = freeze(setup, subject, recorder, nomination)
        recorder.commit()
        raise Frozen(time.process_time() - began, proof.frozen.proposal.protocol.planned)

    concluding.freeze = timed_freeze
    with tempfile.TemporaryDirectory() as store:
        began = time.process_time()
        study = ft.Study(
            agent,
            baseline=Config(),
            tasks=[{"question": f"{n} " + "why " * (n % 40)} for n in range(count)],
            experts=[Shortlist([Config(model="small")])],
            budget=ft.Budget(runs=3 * count),
            store=store,
        )
        making = time.process_time() - began
        study.search(budget=ft.Budget(runs=400))
        try:
            study.prove()
        except Frozen as frozen:
            seconds, planned = frozen.args
            print(
                f"{count:,} tasks, {planned:,} planned: the freeze takes {seconds:.2f} s, "
                f"{seconds / making:.1f} times what making the study does"
            )


if __name__ == "__main__":
    measure(int(sys.argv[1]) if sys.argv[1:] else 1000)
