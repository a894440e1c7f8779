"""Reads a candidate that a user names: a config, changes to the baseline, a file or settings."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.space import Rejected, Space
from fairtrial.readers.json_values import parse_json
from fairtrial.readers.text import read_text

_MOST_READINGS = 1024


def checked_candidate(space: Space, candidate: object, *, action: str = "prove") -> dict[str, Any]:
    """The candidate as JSON, once the config's own validators have accepted it."""
    if isinstance(candidate, str | os.PathLike):
        candidate = _read_changes(Path(candidate))
    try:
        config = space.settle(candidate)
    except Rejected as error:
        raise InputError(
            f"The candidate is not a valid config: {error.why}. Correct it. Nothing was run."
        ) from None
    if space.id(config) == space.baseline_id:
        raise InputError(
            f"The candidate is the same as the baseline, so there is nothing to {action}. Change "
            "at least one field."
        )
    return config


def changes_from_settings(
    space: Space, settings: Sequence[str], file: Path | None
) -> dict[str, Any]:
    """The changes in `file`, and then those of each `FIELD=VALUE`.

    A value is read as JSON, or as text if it is not JSON or the config accepts only text there.
    """
    from_file = _read_changes(file) if file else {}
    readings: dict[str, list[Any]] = {}
    for setting in settings:
        field, equals, text = setting.partition("=")
        field = field.strip()
        if not equals or not field:
            raise InputError(f"--set {setting!r:.80} must be FIELD=VALUE, as in --set top_k=4.")
        if field in readings:
            raise InputError(f"--set gives {field} twice. Give each field once.")
        readings[field] = _readings(text)

    def changes(values: Sequence[Any]) -> dict[str, Any]:
        return from_file | dict(zip(readings, values, strict=True))

    for values in islice(product(*readings.values()), _MOST_READINGS):
        with suppress(Rejected):
            space.settle(changes(values))
            return changes(values)
    return changes([first for first, *_ in readings.values()])


def _readings(text: str) -> list[Any]:
    if text == "None":
        return [None, text]
    try:
        return [json.loads(text, parse_constant=str), text]
    except ValueError:
        return [text]


def _read_changes(path: Path) -> dict[str, Any]:
    documents = [value for _, value in parse_json(read_text(path), path)]
    if len(documents) != 1 or not isinstance(documents[0], Mapping):
        raise InputError(
            f"{path} must hold one JSON object, with the candidate's fields or those in which it "
            'differs from the baseline, such as {"top_k": 4}.'
        )
    return dict(documents[0])
