"""How one config differs from another."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from fairtrial.core.records.proposal import Arm
from fairtrial.core.space import diff
from fairtrial.report.differences import DiffLine, line_diff, spelt_out, word_differences
from fairtrial.report.words import counted, printable, shortened

_LONGEST_VALUE = 70  # characters
_LONGEST_EXCERPT = 50


class FieldChange(NamedTuple):
    """One field's old and new JSON value. A nested field has a dotted path."""

    path: str
    old: Any
    new: Any

    @property
    def is_text(self) -> bool:
        """Whether a value is too long to read on one line, so that views show a diff.

        So does a change of spacing alone, which a browser or a wrapped line would swallow.
        """
        old, new = self.old, self.new
        if isinstance(old, str) and isinstance(new, str) and old.split() == new.split():
            return True
        return is_long(old) or is_long(new)

    @property
    def texts(self) -> tuple[str, str]:
        """Both values as the texts to compare. They differ, whatever the values' types."""
        old, new = _as_text(self.old), _as_text(self.new)
        if old == new:  # such as a list, and the string that spells it
            return _as_json(self.old), _as_json(self.new)
        return old, new

    def diff(self) -> list[DiffLine]:
        return line_diff(*self.texts)


def field_changes(baseline: dict[str, Any], config: dict[str, Any]) -> list[FieldChange]:
    return [FieldChange(path, old, new) for path, old, new in diff(baseline, config)]


def arm_changes(baseline: Arm, candidate: Arm) -> list[FieldChange]:
    """The changes to the config, and then those to the limits that it runs under."""
    of_config = field_changes(baseline.config, candidate.config)
    of_limits = field_changes({"limits": baseline.limits}, {"limits": candidate.limits})
    return of_config + of_limits


def is_long(value: Any) -> bool:
    if isinstance(value, str) and "\n" in value:
        return True
    return len(_as_json(value)) > _LONGEST_VALUE


def describe_change(change: FieldChange) -> str:
    """The change on one line: `name: old -> new`, or for a long text, how it was first edited."""
    if change.is_text:
        return printable(f"{change.path}: {describe_edit(change)}")
    values = spelt_out(f"{_as_json(change.old)} -> {_as_json(change.new)}")
    return printable(f"{change.path}: {values}")


def describe_changes(changes: Iterable[FieldChange]) -> str:
    """The changes on one line, which is empty if there are none."""
    return ", ".join(describe_change(change) for change in changes)


def describe_edit(change: FieldChange) -> str:
    """The first words that a text gains, or else the first that it loses."""
    removed, added = (
        [span.text for span in spans if span.differs and span.text.strip()]
        for spans in word_differences(*change.texts)
    )
    if not (added or removed):
        return "differs only in spacing"
    verb, edits = ("gains", added) if added else ("loses", removed)
    text = f'{verb} "{spelt_out(shortened(edits[0], _LONGEST_EXCERPT))}"'
    if further := max(len(added), len(removed)) - 1:
        text += f", and {counted(further, 'more edit')}"
    return text


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=2)
