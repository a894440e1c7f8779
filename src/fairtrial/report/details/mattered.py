"""What the runs of a search suggest that each setting does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fairtrial.report.changes import FieldChange

# A setting "matters" if an effect of it stands out from the noise. It is "idle" if every effect is
# known to be small, and "confounded" if search never changed it apart from another.
SettingFinding = Literal["matters", "idle", "unclear", "confounded"]


class EstimatedChange(NamedTuple):
    """An estimate with a rough 95% interval: of quality as a difference, of a metric as a share."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class SettingEffect:
    """What search's runs suggest that one change from the baseline does."""

    change: FieldChange
    quality: EstimatedChange
    metric: EstimatedChange | None
    saving_share: float | None = None  # for a change of the pick, its part of the pick's saving
    confounded_with: str | None = None


@dataclass(frozen=True, kw_only=True)
class SettingReport:
    path: str
    finding: SettingFinding
    effects: Sequence[SettingEffect]
    equal_pairs: int = 0  # of runs that differed only in it, if that is how it is known to be idle


@dataclass(frozen=True, kw_only=True)
class WhatMattered:
    metric: str | None
    settings: Sequence[SettingReport]  # those that matter most first
    pick: Sequence[SettingEffect]  # if it has several changes; the greatest saving first
    configs: int
    small_quality: float  # the effects below which a setting is idle
    small_metric: float
