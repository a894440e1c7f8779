"""Each config's level of a score or a metric, allowing for which tasks it met.

Configs ran different numbers of tasks, and tasks differ far more than configs do. So each value is
taken as a config's part and a task's part, which are fitted in turns (two-way fixed effects). For a
score they add. For a metric they multiply, and the level is a logarithm: a cheaper model saves a
share of a task's cost, and not a fixed sum.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats

_TURNS = 60
_FREE_SHARE = 0.02
_LEAST_VARIANCE = 1e-6  # of one run, so that an exact agent leaves the regression solvable


class ConfigLevels(NamedTuple):
    """The configs' levels of one score or metric, with their errors.

    Attributes:
        levels: One for each config. Only their differences mean anything.
        variances: Of each level, as if the configs' errors were independent.
        errors: By config and task, what the task adds to the error of the config's level.
    """

    levels: Floats
    variances: Floats
    errors: Floats


def score_levels(values: Floats) -> ConfigLevels:
    """`values` has a row for each config and a column for each task, with NaN for no run."""
    known = ~np.isnan(values)
    of_tasks = np.zeros(values.shape[1])
    for _ in range(_TURNS):
        levels = np.nanmean(values - of_tasks, axis=1)
        of_tasks = np.nanmean(values - levels[:, None], axis=0)
    residuals = np.nan_to_num(values - levels[:, None] - of_tasks)
    return _with_errors(levels, residuals, known.astype(np.float64))


def metric_levels(values: Floats) -> ConfigLevels:
    """The same for values of at least 0, of which some are positive."""
    known = ~np.isnan(values)
    amounts = np.nan_to_num(values)
    of_tasks = np.ones(values.shape[1])
    for _ in range(_TURNS):
        factors = _ratio(amounts.sum(axis=1), known @ of_tasks)
        of_tasks = _ratio(amounts.sum(axis=0), factors @ known)
    # A free config has no logarithm. It counts as far cheaper than the next, and as so uncertain
    # that it cannot bend the effects of the other settings.
    is_free = factors == 0
    factors = np.where(is_free, _FREE_SHARE * factors[~is_free].min(), factors)
    sizes = known * of_tasks / of_tasks.mean()
    residuals = amounts / (factors[:, None] * of_tasks.mean()) - sizes
    residuals[is_free] = 0
    fitted = _with_errors(np.log(factors), residuals, sizes, cells=int(known.sum()))
    return fitted._replace(variances=np.where(is_free, 1.0, fitted.variances))


def _with_errors(
    levels: Floats, residuals: Floats, sizes: Floats, cells: int | None = None
) -> ConfigLevels:
    """`sizes` is each run's weight in its config's level, and its noise is in proportion."""
    configs, tasks = residuals.shape
    cells = cells or int(sizes.sum())
    # Fitting makes the residuals smaller than the errors, most of all where few configs ran.
    residuals = residuals * np.sqrt(cells / max(cells - configs - tasks + 1, 1))
    variance = max(float((residuals**2).sum() / (sizes**2).sum()), _LEAST_VARIANCE)
    totals = np.maximum(sizes.sum(axis=1), _LEAST_VARIANCE)
    variances = variance * np.maximum((sizes**2).sum(axis=1), _LEAST_VARIANCE) / totals**2
    return ConfigLevels(levels, variances, residuals / totals[:, None])


def _ratio(amounts: Floats, totals: Floats) -> Floats:
    return np.asarray(amounts / np.where(totals > 0, totals, 1))
