"""What mattered in a search: each setting's estimated effect, and each of the pick's changes.

`report/effects` has the model. A setting's effect is its average over the configs that were tried.
A change of the pick gets the mean of its effect when made first and when made last, which is its
Shapley value in that model, so the changes' parts add up to the whole.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.space.dumps import patch
from fairtrial.report.changes import FieldChange, field_changes
from fairtrial.report.details.mattered import (
    EstimatedChange,
    SettingEffect,
    SettingFinding,
    SettingReport,
    WhatMattered,
)
from fairtrial.report.effects.levels import metric_levels, score_levels
from fairtrial.report.effects.regression import ContrastEstimates, SettingsRegression
from fairtrial.report.effects.settings import (
    ConfigDump,
    VariedSetting,
    flattened,
    is_number,
    level_of,
    varied_settings,
)
from fairtrial.report.effects.twins import equal_pairs

_FEWEST_CONFIGS, _MOST_CONFIGS = 3, 300
_FEWEST_TASKS = 5
_MOST_VALUES = 6  # of one setting, that are shown
_NEAR_SHARE = 0.1  # of a number's range
_QUALITY_SCALE, _METRIC_SCALE = 0.3, 1.5  # the size of a large effect; the metric's is a logarithm
_SMALL_QUALITY, _SMALL_METRIC = 0.05, 0.1
_ALPHA = 0.05
# Two changes are confounded if their estimates can trade against each other. Among three that
# always went together, each pair's correlation is a half.
_CONFOUNDED_CORRELATION = 0.45
_CLEAR_EFFECT = 3  # standard errors
_UNDECIDED_SHARE = 0.25  # of the prior's standard deviation


class SearchRuns(NamedTuple):
    """A row for each config, the baseline first, and a column for each task. NaN is no run."""

    configs: Sequence[ConfigDump]
    quality: Floats
    metric: Floats | None


class _Contrast(NamedTuple):
    """A change, whose effect is the mean level of `after` less that of `before`."""

    change: FieldChange
    after: Sequence[Mapping[str, Any]]  # flattened configs
    before: Sequence[Mapping[str, Any]]


def what_mattered(
    runs: SearchRuns, metric: str | None, pick: ConfigDump | None
) -> WhatMattered | None:
    """None if search tried too little to say more than its table of configs does."""
    runs = _comparable(runs)
    if len(runs.configs) < _FEWEST_CONFIGS or runs.quality.shape[1] < _FEWEST_TASKS:
        return None
    settings = varied_settings(runs.configs)
    if not settings:
        return None
    estimator = _Estimator(settings, runs)
    measured = [table for table in (runs.quality, runs.metric) if table is not None]
    picked = flattened(pick or {})
    contrasts = [contrast for setting in settings for contrast in _contrasts(setting, picked)]
    by_path: dict[str, list[SettingEffect]] = {}
    for effect in estimator.effects(contrasts, with_pairs=False):
        by_path.setdefault(effect.change.path, []).append(effect)
    reports = [_setting_report(path, effects) for path, effects in by_path.items()]
    for position, report in enumerate(reports):
        (setting,) = (setting for setting in settings if setting.path == report.path)
        if report.finding != "matters" and (pairs := equal_pairs(setting, runs.configs, measured)):
            reports[position] = replace(report, finding="idle", effects=(), equal_pairs=pairs)
    order: list[SettingFinding] = ["matters", "confounded", "unclear", "idle"]
    reports.sort(
        key=lambda report: (
            order.index(report.finding),
            -max(map(_size, report.effects), default=0),
        )
    )
    return WhatMattered(
        metric=metric if runs.metric is not None else None,
        settings=reports,
        pick=_pick_effects(estimator, dict(runs.configs[0]), pick) if pick else (),
        configs=len(runs.configs),
        small_quality=_SMALL_QUALITY,
        small_metric=_SMALL_METRIC,
    )


def _comparable(runs: SearchRuns) -> SearchRuns:
    """The configs with the most runs, on the tasks that two or more of them ran."""
    known = ~np.isnan(runs.quality)
    counts = known[:, known.sum(axis=0) > 1].sum(axis=1)
    others = [row for row in np.argsort(-counts, kind="stable") if row > 0 and counts[row]]
    rows = [0, *sorted(others[: _MOST_CONFIGS - 1])]
    cells = np.ix_(np.array(rows), np.flatnonzero(known[rows].sum(axis=0) > 1))
    if not known[cells].any(axis=1).all():
        return SearchRuns([], runs.quality[:0], None)
    metric = None if runs.metric is None else runs.metric[cells]
    if metric is not None and ((metric < 0).any() or not (metric > 0).any()):
        metric = None  # it has no shares
    return SearchRuns([runs.configs[row] for row in rows], runs.quality[cells], metric)


class _Estimator:
    def __init__(self, settings: Sequence[VariedSetting], runs: SearchRuns) -> None:
        self._settings = settings
        flat = [flattened(config) for config in runs.configs]
        self._quality = SettingsRegression(
            self._features(flat), score_levels(runs.quality), scale=_QUALITY_SCALE
        )
        self._metric = None
        if runs.metric is not None:
            rows = np.flatnonzero(~np.isnan(runs.metric).all(axis=1))
            features = self._features([flat[row] for row in rows])
            levels = metric_levels(runs.metric[rows])
            self._metric = SettingsRegression(features, levels, scale=_METRIC_SCALE)

    def effects(self, contrasts: Sequence[_Contrast], *, with_pairs: bool) -> list[SettingEffect]:
        configs: list[Mapping[str, Any]] = []
        columns = sum(len(contrast.after) + len(contrast.before) for contrast in contrasts)
        weights = np.zeros((len(contrasts), columns))
        for row, contrast in enumerate(contrasts):
            for sign, side in ((1, contrast.after), (-1, contrast.before)):
                weights[row, len(configs) : len(configs) + len(side)] = sign / len(side)
                configs += side
        features = self._features(configs)
        quality = self._quality.contrasts(features, weights, with_pairs=with_pairs)
        metric = None
        if self._metric is not None:
            metric = self._metric.contrasts(features, weights, with_pairs=with_pairs)
        paths = [contrast.change.path for contrast in contrasts]
        return [
            SettingEffect(
                change=contrast.change,
                quality=_interval(quality, row, float),
                metric=None if metric is None else _interval(metric, row, math.expm1),
                confounded_with=_confounder(metric or quality, row, paths),
            )
            for row, contrast in enumerate(contrasts)
        ]

    def _features(self, flat: Sequence[Mapping[str, Any]]) -> list[Floats]:
        return [
            np.array([setting.features(fields) for fields in flat]) for setting in self._settings
        ]


def _contrasts(setting: VariedSetting, picked: Mapping[str, Any]) -> list[_Contrast]:
    """From the baseline's value to each other one. Of many numbers, to the knots and the pick's."""
    numbers = [value for value in setting.values if is_number(value)]
    values = [value for value in reversed(setting.values) if not is_number(value)]
    shown = list(
        filter(is_number, [setting.reference, picked.get(setting.path, setting.reference)])
    )
    for knot in setting.knots:
        # A knot beside a value that is shown anyway would add a row and no news.
        nearest = _NEAR_SHARE * (setting.knots[-1] - setting.knots[0])
        if len(numbers) == len(setting.knots) or all(
            abs(knot - value) > nearest for value in shown
        ):
            values.append(min(numbers, key=lambda number: abs(number - knot)))
    if setting.path in picked:
        values.insert(0, picked[setting.path])
    distinct = {level_of(value): value for value in values}
    distinct.pop(level_of(setting.reference), None)
    ordered = sorted(distinct.values(), key=lambda value: value if is_number(value) else -math.inf)
    return [
        _Contrast(
            FieldChange(setting.path, setting.reference, value), [{setting.path: value}], [{}]
        )
        for value in ordered
    ]


def _interval(
    estimates: ContrastEstimates, row: int, shown: Callable[[float], float]
) -> EstimatedChange:
    value = float(estimates.values[row])
    half_width = _critical_value(tests=1) * float(estimates.errors[row])
    return EstimatedChange(shown(value), shown(value - half_width), shown(value + half_width))


def _critical_value(tests: int) -> float:
    return NormalDist().inv_cdf(1 - _ALPHA / 2 / tests)


def _confounder(estimates: ContrastEstimates, row: int, paths: Sequence[str]) -> str | None:
    """The setting whose effect the runs cannot tell from this change's, if there is one."""
    errors = estimates.errors
    if errors[row] ** 2 < _UNDECIDED_SHARE**2 * estimates.prior_variances[row]:
        return None
    if abs(estimates.values[row]) > _CLEAR_EFFECT * errors[row]:
        return None
    correlations = np.abs(estimates.covariance[row]) / np.maximum(errors * errors[row], 1e-12)
    correlations[np.array(paths) == paths[row]] = 0
    other = int(correlations.argmax())
    return paths[other] if correlations[other] > _CONFOUNDED_CORRELATION else None


def _setting_report(path: str, effects: Sequence[SettingEffect]) -> SettingReport:
    on_quality = [effect.quality for effect in effects]
    on_metric = [effect.metric for effect in effects if effect.metric is not None]
    finding: SettingFinding = "unclear"
    if _is_within(on_quality, _SMALL_QUALITY) and _is_within(on_metric, _SMALL_METRIC):
        finding = "idle"
    # Any of its values could stand out by chance, so each must do so by more (Bonferroni).
    widening = _critical_value(len(on_quality) + len(on_metric)) / _critical_value(tests=1)
    logarithms = [EstimatedChange(*map(math.log1p, estimate)) for estimate in on_metric]
    for value, low, high in (*on_quality, *logarithms):
        if abs(value) > widening * (high - low) / 2 and abs(value) > _SMALL_QUALITY / 5:
            finding = "matters"
    if finding != "matters" and all(effect.confounded_with for effect in effects):
        finding = "confounded"
    largest = sorted(effects, key=_size, reverse=True)[:_MOST_VALUES]
    return SettingReport(
        path=path, finding=finding, effects=[effect for effect in effects if effect in largest]
    )


def _is_within(estimates: Sequence[EstimatedChange], small: float) -> bool:
    return all(-small <= estimate.low and estimate.high <= small for estimate in estimates)


def _size(effect: SettingEffect) -> float:
    """In multiples of what is small."""
    on_metric = abs(effect.metric.value) / _SMALL_METRIC if effect.metric else 0.0
    return max(abs(effect.quality.value) / _SMALL_QUALITY, on_metric)


def _pick_effects(
    estimator: _Estimator, baseline: dict[str, Any], pick: ConfigDump
) -> list[SettingEffect]:
    changes = field_changes(baseline, dict(pick))
    if len(changes) < 2:
        return []
    contrasts = [
        _Contrast(
            change,
            after=[flattened(patch(baseline, {change.path: change.new})), flattened(pick)],
            before=[flattened(baseline), flattened(patch(pick, {change.path: change.old}))],
        )
        for change in changes
    ]
    effects = estimator.effects(contrasts, with_pairs=True)
    savings = [-math.log1p(effect.metric.value) if effect.metric else 0.0 for effect in effects]
    if sum(savings) < _SMALL_METRIC / 2:
        return sorted(effects, key=lambda effect: -effect.quality.value)
    effects = [
        replace(effect, saving_share=saving / sum(savings))
        for effect, saving in zip(effects, savings, strict=True)
    ]
    return sorted(effects, key=lambda effect: -(effect.saving_share or 0))
