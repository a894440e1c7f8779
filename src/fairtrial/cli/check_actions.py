"""What `check` calls, and what it shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairtrial.api.candidates import changes_from_settings
from fairtrial.api.checking import Check
from fairtrial.api.study import Study
from fairtrial.cli.loading import load_study
from fairtrial.cli.output import VERDICT_STATUS, CommandOutput, command_output
from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.report.files import check_name_of_check_report
from fairtrial.report.sources.check import check_report
from fairtrial.report.terminal.progress import live_progress
from fairtrial.report.terminal.results import report_view

__all__ = ["command_output", "load_study"]  # so that a command needs only one late import


def check_report_names(files: Sequence[Path]) -> None:
    """Refuses a wrong name before anything is paid."""
    for file in files:
        check_name_of_check_report(file)


def check_executor(executor: str | None, against: str | None) -> None:
    if against is not None and executor not in (None, "processes"):
        raise InputError(
            "--executor cannot be combined with --against, since each revision runs in local "
            "processes of its own. Leave it out, and set their number with --workers."
        )


def check(
    output: CommandOutput,
    study: Study[Any],
    *,
    against: str | None,
    settings: Sequence[str],
    file: Path | None,
    minimize: str | None,
    margin: float | None,
    margins: dict[str, float] | None,
    slices: list[str] | None,
    deterministic: bool,
    usd: float | None,
    runs: int | None,
) -> Check:
    candidate = None
    if settings or file:
        candidate = changes_from_settings(study._current_space(), settings, file)
    budget = None if usd is None and runs is None else Budget(usd=usd, runs=runs)
    with live_progress(output.stderr) as watch:
        return study.check(
            against=against,
            candidate=candidate,
            minimize=minimize,
            margin=margin,
            margins=margins,
            slices=slices,
            deterministic=deterministic,
            budget=budget,
            watch=watch,
        )


def show_check(
    output: CommandOutput, result: Check, files: Sequence[Path], *, allow_inconclusive: bool
) -> None:
    output.document = result.to_json()
    output.exit_status = VERDICT_STATUS[result.verdict]
    if allow_inconclusive and not result.regressed:
        output.exit_status = VERDICT_STATUS["pass"]
    output.show(report_view(check_report(result)))
    for file in files:
        with output.keeping_verdict():
            output.point_to_report(result.report(file, allow_inconclusive=allow_inconclusive))
