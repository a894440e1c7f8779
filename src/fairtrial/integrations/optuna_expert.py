"""Any Optuna sampler as an expert."""

from collections.abc import Callable
from typing import Any

from fairtrial.core.errors import InputError, missing_extra
from fairtrial.core.space import Dimension, Dump, patch
from fairtrial.search.experts.seam import Brief, Idea


class OptunaExpert:
    """Lets an Optuna sampler suggest, from the worth of the configs tried.

    `sampler` makes one from a seed, as a sampler's class does; by default it is TPE. A new one is
    made and told the history each time, so that a resumed study hears the same.
    """

    def __init__(self, sampler: Callable[..., Any] | None = None, *, name: str = "optuna") -> None:
        try:
            import optuna
        except ImportError:
            raise missing_extra("OptunaExpert", "optuna") from None
        if sampler is not None and not callable(sampler):
            raise InputError(
                f"sampler is {sampler!r:.80}, which has a state of its own. Give its class, or "
                "`lambda seed: TPESampler(seed=seed, ...)`."
            )
        self.name = name
        self._sampler = sampler or optuna.samplers.TPESampler

    def suggest(self, brief: Brief) -> list[Idea]:
        import optuna

        space = brief.space
        # Each field is a share of its range, or the place of its choice.
        kinds: dict[str, Any] = {
            each.path: optuna.distributions.FloatDistribution(0, 1)
            if each.range
            else optuna.distributions.CategoricalDistribution(range(len(each.choices)))
            for each in space.dimensions
        }
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = self._sampler(seed=int(brief.rng.integers(2**31)))
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for each in brief.history():
                dump = space.dump(each.config)
                params = {d.path: p for d in space.dimensions if (p := _param(d, dump)) is not None}
                # Among configs of no worth, the sampler should still prefer the nearer misses.
                value = each.worth + each.change / 1000
                own = {path: kinds[path] for path in params}
                study.add_trial(
                    optuna.trial.create_trial(params=params, distributions=own, value=value)
                )
            asked = (study.ask(kinds).params for _ in range(2 * brief.count))
            return brief.fresh(Idea(_dump(brief, params), role="sampled") for params in asked)
        finally:
            optuna.logging.set_verbosity(verbosity)


def _param(dimension: Dimension, dump: Dump) -> float | None:
    if not dimension.active(dump):
        return None
    value, choices = dimension.value(dump), dimension.choices
    if isinstance(value, dict):  # a nested model, whose own fields are other dimensions
        value = next(
            (c for c in choices if isinstance(c, dict) and c.keys() == value.keys()), value
        )
    if dimension.range is None:
        return choices.index(value) if value in choices else None
    return dimension.where(value)


def _dump(brief: Brief, params: dict[str, Any]) -> Dump:
    dump = brief.space.dump(brief.space.baseline)
    for each in brief.space.dimensions:
        if each.active(dump):
            param = params[each.path]
            dump = patch(dump, {each.path: each.at(param) if each.range else each.choices[param]})
    return dump
