"""Any Optuna sampler as an expert."""

from collections.abc import Callable
from typing import Any

from fairtrial.core.errors import InputError, missing_extra
from fairtrial.core.space import Dimension, Dump, Space, patch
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
        distributions = {dimension.path: _distribution(dimension) for dimension in space.dimensions}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = self._sampler(seed=int(brief.rng.integers(2**31)))
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for standing in brief.history():
                params = _params(space, space.dump(standing.config))
                trial = optuna.trial.create_trial(
                    params=params,
                    distributions={path: distributions[path] for path in params},
                    # Among configs of no worth, the sampler should still prefer the nearer misses.
                    value=standing.worth + standing.change / 1000,
                )
                study.add_trial(trial)
            # Twice as many as are wanted, since some will be invalid or tried already.
            asked = (study.ask(distributions).params for _ in range(2 * brief.count))
            return brief.fresh(Idea(_dump(space, params), role="sampled") for params in asked)
        finally:
            optuna.logging.set_verbosity(verbosity)


def _distribution(dimension: Dimension) -> Any:
    """To Optuna, a field is a share of its range, or else the index of its choice."""
    import optuna

    if dimension.range:
        return optuna.distributions.FloatDistribution(0, 1)
    return optuna.distributions.CategoricalDistribution(range(len(dimension.choices)))


def _params(space: Space, dump: Dump) -> dict[str, float]:
    """A config as Optuna's parameters, without the fields that have no place in them."""
    params = {}
    for dimension in space.dimensions:
        if dimension.active(dump):
            param = _param(dimension, dimension.value(dump))
            if param is not None:
                params[dimension.path] = param
    return params


def _param(dimension: Dimension, value: Any) -> float | None:
    if isinstance(value, dict):
        # A nested model is told by its keys, since its own fields are other dimensions.
        for choice in dimension.choices:
            if isinstance(choice, dict) and choice.keys() == value.keys():
                value = choice
                break
    if dimension.range is not None:
        return dimension.where(value)
    if value in dimension.choices:
        return dimension.choices.index(value)
    return None


def _dump(space: Space, params: dict[str, Any]) -> Dump:
    """The config that Optuna's parameters stand for."""
    dump = space.dump(space.baseline)
    for dimension in space.dimensions:
        if dimension.active(dump):
            param = params[dimension.path]
            value = dimension.at(param) if dimension.range else dimension.choices[param]
            dump = patch(dump, {dimension.path: value})
    return dump
