"""How one config differs from another."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from fairtrial.core.records.proposal import Arm
from fairtrial.core.space import diff
from fairtrial.report.words import printable

_LONGEST_VALUE = 70  # characters


class FieldChange(NamedTuple):
    """One field's old and new JSON value. A nested field has a dotted path."""

    path: str
    old: Any
    new: Any


def field_changes(baseline: dict[str, Any], config: dict[str, Any]) -> list[FieldChange]:
    return [FieldChange(path, old, new) for path, old, new in diff(baseline, config)]


def arm_changes(baseline: Arm, candidate: Arm) -> list[FieldChange]:
    """The changes to the config, and then those to the limits that it runs under."""
    of_config = field_changes(baseline.config, candidate.config)
    of_limits = field_changes({"limits": baseline.limits}, {"limits": candidate.limits})
    return of_config + of_limits


def describe_change(change: FieldChange, *, in_full: bool = False) -> str:
    """The change as `name: old -> new`, with long values cut unless `in_full` is set."""
    old = json.dumps(change.old, ensure_ascii=False)
    new = json.dumps(change.new, ensure_ascii=False)
    if not in_full:
        old, new = _shortened(old), _shortened(new)
    return printable(f"{change.path}: {old} -> {new}")


def describe_changes(changes: Iterable[FieldChange]) -> str:
    """The changes on one line, which is empty if there are none."""
    return ", ".join(describe_change(change) for change in changes)


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    return text[: _LONGEST_VALUE - 3] + "..."
