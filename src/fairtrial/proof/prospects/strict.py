"""What the strict thresholds ask of a candidate besides its claims, as a sample shows it."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.options import Thresholds
from fairtrial.proof.forecasting import Forecaster
from fairtrial.proof.prospects.candidate import ENOUGH_TASKS, MeanThreshold, column_of
from fairtrial.proof.prospects.sample import RunPair, Sample
from fairtrial.proof.thresholds import is_breach, was_billed

_FOLDS = 5  # in which the forecasts are tried on the sample's own tasks


def strict_thresholds(
    thresholds: Thresholds, sample: Sample, contents: Mapping[str, Any], *, confidence: float
) -> Iterator[MeanThreshold]:
    """With no sample there are none, which supposes that the candidate meets them all."""
    if not thresholds.strict or sample.tasks < ENOUGH_TASKS:
        return

    def threshold(values: Floats, allowed: float, z: float = 0.0) -> MeanThreshold:
        changes = np.column_stack([np.zeros(len(values)), np.nan_to_num(values)])
        return MeanThreshold(column_of(sample, changes), allowed, z)

    spoilt = [_rules_out_a_pass(thresholds, pair) for pair in sample.pairs]
    yield threshold(np.array(spoilt, dtype=np.float64), 0)

    z = NormalDist().inv_cdf((1 + confidence) / 2)
    for metric, allowed_change, allowed_error in (
        (LATENCY, thresholds.max_latency_change_ms, thresholds.max_latency_error_ms),
        (COST, thresholds.max_cost_change_usd, thresholds.max_cost_error_usd),
    ):
        baseline, candidate = sample.metrics(metric).T
        changes = np.nan_to_num(candidate - baseline)
        yield threshold(changes, allowed_change, z)
        yield threshold(_forecast_errors(sample, changes, contents), allowed_error)

    noise = _latency_noise(np.nan_to_num(sample.metrics(LATENCY)))
    yield threshold(noise, thresholds.max_shadow_overhead_ms, z)


def _latency_noise(latencies: Floats) -> Floats:
    """Stands for the shadow's change in latency, since search has no shadow.

    That change is the noise of two runs, and so is the part of the baseline's latency that the
    candidate's on the same task does not explain.
    """
    baseline, candidate = (latencies - latencies.mean(axis=0)).T
    slope = baseline @ candidate / (candidate @ candidate) if candidate.any() else 0.0
    return np.asarray(baseline - slope * candidate)


def _rules_out_a_pass(thresholds: Thresholds, pair: RunPair) -> bool:
    is_measured = all(LATENCY in run.metrics and was_billed(run) for run in pair)
    return not is_measured or is_breach(thresholds, thresholds.min_quality, *pair)


def _forecast_errors(sample: Sample, changes: Floats, contents: Mapping[str, Any]) -> Floats:
    """For each pair, the error on its task of a forecast that was made from other tasks."""
    means = sample.task_means(changes)
    errors = {}
    for fold in range(_FOLDS):
        wanted = list(means)[fold::_FOLDS]
        known = dict(means)
        for task in wanted:
            del known[task]
        for forecast in Forecaster(contents, wanted).forecasts("change", known):
            errors[forecast.task] = abs(forecast.change - means[forecast.task])
    return np.array([errors.get(pair.baseline.task, 0.0) for pair in sample.pairs])
