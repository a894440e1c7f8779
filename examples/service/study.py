"""A spelling helper, and the study that looks for a cheaper way to run it.

It compares a misspelt word with names from Python's own modules. The price is nominal.
"""

import builtins
import collections
import difflib
import os
import random
import statistics
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

MODULES = (builtins, collections, os, random, statistics)
WORDS = sorted({n.lower() for each in MODULES for n in dir(each) if n.isalpha() and len(n) > 4})
STORE = os.environ.get("SPELLING_STORE", ".fairtrial")
# There are too few words to prove a margin of 0.012. That ends inconclusive, with a safe share.
MARGIN = float(os.environ.get("SPELLING_MARGIN", "0.05"))


class Config(BaseModel):
    same_letters: Literal[0, 1, 2, 4] = 0  # how many first letters a word must share
    length_gap: Literal[1, 3, 99] = 99


def correct(config: Config, task: dict) -> str:
    typed = task["typed"]
    start = typed[: config.same_letters]
    near = [
        w for w in WORDS if w.startswith(start) and abs(len(w) - len(typed)) <= config.length_gap
    ]
    ft.charge(cost_usd=1e-6 * (1 + len(near)))
    return next(iter(difflib.get_close_matches(typed, near, n=1, cutoff=0.7)), typed)


def slips():
    """Each word with one letter left out, past the first."""
    for word in WORDS:
        for place in (1, 3, 4):
            yield {"typed": word[:place] + word[place + 1 :], "meant": word}


study = ft.Study(
    correct,
    score=lambda task, output: float(output == task["meant"]),
    baseline=Config(),
    tasks=list(slips()),
    group_by="meant",
    budget=ft.Budget(runs=3000),
    # With no window only a user's first turn owes a score, so a pass need not wait an hour.
    canary=ft.Canary(share=0.25, max_admissions=400, window_seconds=0),
    margin=MARGIN,
    name="spelling",
    store=STORE,
)
