"""A study that needs no key and no network: look-ups in the standard library's docstrings."""

from functools import cache
from pathlib import Path

import fairtrial as ft
from fairtrial.demo.finder import Config, agent, score
from fairtrial.demo.lookups import lookups


def build(store: str | Path, workers: int = 1, *, seed: int = 0) -> ft.Study[Config]:
    """The study of how few tokens the look-ups need, recorded in `store`."""
    made = ft.Study(
        agent,
        score=score,
        baseline=Config(),
        tasks=lookups(),
        minimize="tokens",
        margin=0.05,
        budget=ft.Budget(runs=12_000),
        name="demo",
        seed=seed,
    )
    # Given to Study, a relative store would lie beside this file, inside the installed package.
    return made.with_options(workers=workers, store=store)


@cache
def __getattr__(name: str) -> ft.Study[Config]:
    """`study` is built on first use, since its tasks take a second to make."""
    if name != "study":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return build(".fairtrial")
