"""What the readers of tools' logs share: the table, a sample's content, and checks of totals."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.pairing import TARGET_MARK
from fairtrial.readers.table import Table, table_of_records

_TOLERANCE = 5e-4  # some logs round their means


def table_of_samples(path: Path, rows: Iterable[dict[str, Any]]) -> Table:
    """Returns a table of rows that hold their scores by name, in a dict under "scores".

    A row with no score may say why under "missing", in words that follow "N samples". The
    graders' reasons go under "feedback".
    """
    table = table_of_records(path, enumerate(rows, 1), row_noun="sample")
    table.score_names = [
        column.removeprefix("scores.") for column in table.columns if column.startswith("scores.")
    ]
    if not table.score_names:
        raise InputError(f"{path} has no scored sample. Score it first, or run it with a scorer.")
    table.feedback = table.columns.pop("feedback", None)
    for cause, count in Counter(filter(None, table.columns.pop("missing", ()))).items():
        table.notes.append(f"{count:,} samples {cause}, and count as missing.")
    return table


def feedback_of(reasons: Mapping[str, Any]) -> str | None:
    """Returns the graders' reasons as one text, each after its grader's name."""
    return "\n".join(f"{name}: {reason}" for name, reason in reasons.items() if reason) or None


def content_of(question: Any, target: Any = None) -> str:
    """Returns what was asked as one text, by which samples are paired across logs."""
    return f"{as_text(question)}{TARGET_MARK}{as_text(target)}"


def as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def check_total(table: Table, what: str, *, stated: Any, found: float) -> None:
    """Notes a total that the log states, if its samples give another."""
    if isinstance(stated, int | float) and abs(stated - found) > _TOLERANCE:
        table.notes.append(
            f"The log gives {stated:,.6g} as {what}, but its samples give {found:,.6g}. It may "
            "have been edited or cut short, or the tool counts in another way."
        )
