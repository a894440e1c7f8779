"""What `compare` and `report` call, and what they show."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from fairtrial.api.comparing import Comparison, compare
from fairtrial.cli.output import VERDICT_STATUS, CommandOutput, command_output
from fairtrial.core.errors import InputError
from fairtrial.readers.text import read_text
from fairtrial.report.sources.comparison import comparison_report
from fairtrial.report.terminal.results import report_view

__all__ = ["command_output", "compare"]  # so that a command needs only one late import


def scores_by_grade(assignments: list[str]) -> dict[str, float | None]:
    """Reads each `--grade WORD=SCORE`. `compare` itself refuses a score out of range."""
    scores: dict[str, float | None] = {}
    for assignment in assignments:
        word, _, score = assignment.rpartition("=")
        try:
            scores[word] = None if score.strip() == "missing" else float(score)
        except ValueError:
            word = ""
        if not word:
            raise InputError(
                f"--grade is {assignment!r}, but it must be a word and its score, as in "
                "--grade Refusal=0 or --grade Skipped=missing."
            )
    return scores


def directions_by_column(assignments: list[str]) -> dict[str, str]:
    """Reads each `--better COLUMN=lower`. `compare` itself refuses a wrong name or direction."""
    parts = (assignment.rpartition("=") for assignment in assignments)
    return {column: direction for column, _, direction in parts}


def show_comparison(
    output: CommandOutput, comparison: Comparison, *, files: Sequence[Path]
) -> None:
    output.document = comparison.to_json()
    output.exit_status = VERDICT_STATUS[comparison.verdict]
    output.show(report_view(comparison_report(comparison)))
    for file in files:
        output.point_to_report(comparison.report(file))


def report(
    output: CommandOutput, target: str, *, store: str | None, file: Path | None, replay: bool | None
) -> None:
    """Writes the report of a study, or of a comparison that was saved as JSON."""
    if target.lower().endswith(".json"):
        written = _saved_comparison(target).report(file or Path(target).with_suffix(".html"))
    else:
        from fairtrial.cli.loading import load_study  # a comparison should not wait for SciPy

        written = load_study(target, store=store, replay=replay).report(file)
    output.point_to_report(written)


def _saved_comparison(file: str) -> Comparison:
    try:
        return Comparison.model_validate_json(read_text(Path(file)))
    except ValidationError:
        raise InputError(
            f"{file} is not what `fairtrial compare --json` prints. For results, use "
            "`fairtrial compare FILE --report report.html`."
        ) from None
