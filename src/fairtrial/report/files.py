"""Writes a report in the format that its file's name asks for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.records.comparison import ComparisonRecord
from fairtrial.report import formats, of_comparison
from fairtrial.report.document import Document


def write(subject: Any, file: Path) -> Path:
    """`subject` is a `Comparison`, or a study's `Story` or `Summary`."""
    make = {".html": formats.page, ".htm": formats.page, ".md": formats.markdown}
    if file.suffix.lower() not in make:
        raise InputError(f"{file} must end in .html or .md, or for a study's runs in .csv.")
    return _save(file, make[file.suffix.lower()](_document(subject)))


def write_runs(rows: Iterable[Mapping[str, Any]], file: Path) -> Path:
    return _save(file, formats.table(rows))


def fragment(subject: Any) -> str:
    return formats.html(_document(subject))


def _document(subject: Any) -> Document:
    if isinstance(subject, ComparisonRecord):
        return of_comparison.document(subject)
    from fairtrial.report import of_study  # which a comparison should not wait for

    return of_study.document(subject)


def _save(file: Path, text: str) -> Path:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8", newline="")
    except OSError as error:
        raise InputError(f"{file} was not written: {error.strerror}. Name another file.") from None
    return file
