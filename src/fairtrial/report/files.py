"""Writes a report in the format that its file's name asks for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.report.csv_table import render_csv
from fairtrial.report.junit import render_junit
from fairtrial.report.markdown import render_markdown
from fairtrial.report.model import ReportData

_PAGES = (".html", ".htm")


def is_page(file: Path) -> bool:
    """Whether the file is for a page, which alone needs every task and every config."""
    return file.suffix.lower() in _PAGES


def write_report(report: ReportData, file: Path) -> Path:
    if is_page(file):
        from fairtrial.report.html.page import render_page  # only a page should wait for Jinja

        return _save(file, render_page(report))
    if file.suffix.lower() != ".md":
        raise InputError(f"{file} must end in .html or .md, or for a study's runs in .csv.")
    return _save(file, render_markdown(report))


def notebook_html(report: ReportData) -> str:
    from fairtrial.report.html.page import render_fragment

    return render_fragment(report)


def check_name_of_study_report(file: Path) -> None:
    if file.suffix.lower() not in (*_PAGES, ".md", ".csv"):
        raise InputError(f"{file} must end in .html or .md, or for the runs in .csv.")


def check_name_of_check_report(file: Path) -> None:
    if file.suffix.lower() not in (*_PAGES, ".md", ".xml"):
        raise InputError(f"{file} must end in .md or .html, or for JUnit in .xml.")


def write_check(report: ReportData, file: Path, *, allow_inconclusive: bool) -> Path:
    check_name_of_check_report(file)
    if file.suffix.lower() == ".xml":
        return _save(file, render_junit(report, allow_inconclusive=allow_inconclusive))
    return write_report(report, file)


def write_runs(rows: Iterable[Mapping[str, Any]], file: Path) -> Path:
    return _save(file, render_csv(rows))


def _save(file: Path, text: str) -> Path:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8", newline="")
    except OSError as error:
        raise InputError(f"{file} was not written: {error.strerror}. Name another file.") from None
    return file
