"""Pairs to label as a sheet that several people can share, and their answers read back.

A row is known by its pair's id alone, so rows may be sorted, split among files or left empty.
Whatever cannot be taken as one clear answer is reported by that id, and is never guessed.
"""

import getpass
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

from fairtrial.api.results import Summary
from fairtrial.core.errors import InputError
from fairtrial.core.records.labels import PairAnswer
from fairtrial.engine.unlabelled.labelling import Labelling
from fairtrial.readers.files import locate, read_file
from fairtrial.readers.table import Table
from fairtrial.report.label_sheet import ANSWER, PAIR, REVIEWER, write_sheet

_ANSWERS: dict[str, PairAnswer] = {answer: answer for answer in get_args(PairAnswer)}
_ANSWERS |= {"1": "first", "2": "second", "b": "both", "n": "neither", "s": "skip"}
_PAIRS_NAMED = 8


@dataclass(frozen=True)
class ImportedLabels:
    """How many answers were new, what was wrong with other rows, and where the study now stands."""

    recorded: int
    notes: list[str]
    summary: Summary = field(repr=False)


class _SheetRow(NamedTuple):
    answer: PairAnswer
    reviewer: str


def reviewer_or_login(reviewer: str | None) -> str:
    """Who gives the labels: by default the user who is logged in."""
    if reviewer and reviewer.strip():
        return reviewer.strip()
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        raise InputError("Labels are recorded with who gave them. Give --reviewer NAME.") from None


def export_sheet(labelling: Labelling, file: Path) -> int:
    pairs = [labelling.blind(pair) for pair in labelling.open_pairs()]
    if not pairs:
        raise InputError("No pair awaits a label. `fairtrial status` says what comes next.")
    write_sheet(pairs, file)
    return len(pairs)


def import_sheet(
    labelling: Labelling, file: str | os.PathLike[str], reviewer: str | None
) -> tuple[int, list[str]]:
    """Journals the sheet's new answers. Returns their number, and notes on the other rows."""
    problems: dict[str, list[str]] = defaultdict(list)
    rows_of_pair: dict[str, list[_SheetRow]] = defaultdict(list)
    for pair, text, name in _read_rows(file):
        answer = _ANSWERS.get(text.casefold().rstrip("."))
        if not text:
            continue
        if not labelling.knows(pair):
            problem = "Not recorded, since the proof has no such pair, or was decided without it"
            problems[problem].append(pair)
        elif answer is None:
            expected = "first, second, both, neither or skip"
            problems[f"Not recorded, since the answer is not {expected}"].append(pair)
        else:
            rows_of_pair[pair].append(_SheetRow(answer, name or reviewer_or_login(reviewer)))

    labels = labelling.log.labels
    new: dict[str, _SheetRow] = {}
    for pair, rows in rows_of_pair.items():
        # One person's skip takes nothing from another's answer.
        answered = [row for row in rows if row.answer != "skip"]
        if len({row.answer for row in answered}) > 1:
            problem = "Not recorded, since rows of one pair disagree (settle it, and import again)"
            problems[problem].append(pair)
        elif answered and answered[0].answer != labels.answer(pair):
            new[pair] = answered[0]
        elif not answered and labels.answer(pair) is None:
            new[pair] = rows[0]
    labelling.record((pair, row.answer, row.reviewer) for pair, row in new.items())
    for pair in new.keys() & labels.changed:
        problem = "Recorded but not counted, since a verdict had revealed the arms"
        problems[problem].append(pair)
    return len(new), [f"{problem}: {_listed(ids)}." for problem, ids in problems.items()]


def _read_rows(file: str | os.PathLike[str]) -> list[tuple[str, str, str]]:
    """Each row's pair, answer and reviewer."""
    path, sheet = locate(file, Path.cwd())
    table, _ = read_file(path, sheet)
    columns = {}
    if isinstance(table, Table):
        columns = {name.strip().casefold(): cells for name, cells in table.columns.items()}
    if not isinstance(table, Table) or PAIR not in columns or ANSWER not in columns:
        raise InputError(
            f"{path} lacks the column {PAIR!r} or {ANSWER!r}. Fill in a sheet from "
            "`fairtrial label --export`, and keep its header."
        )
    names = columns.get(REVIEWER, [""] * len(table.lines))
    cells = zip(columns[PAIR], columns[ANSWER], names, strict=True)
    return [(_text(pair).casefold(), _text(answer), _text(name)) for pair, answer, name in cells]


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _listed(pairs: list[str]) -> str:
    named = ", ".join(f"{pair!r:.40}" for pair in sorted(pairs)[:_PAIRS_NAMED])
    if len(pairs) > _PAIRS_NAMED:
        named += f" and {len(pairs) - _PAIRS_NAMED:,} more"
    return named
