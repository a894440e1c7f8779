"""What each command on a study calls, and what it shows."""

import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from rich.text import Text

from fairtrial.api.candidates import changes_from_settings
from fairtrial.api.results import Result
from fairtrial.api.study import Study
from fairtrial.cli.labelling import label_in_terminal
from fairtrial.cli.loading import load_study
from fairtrial.cli.output import VERDICT_STATUS, CommandOutput, command_output
from fairtrial.core.errors import InputError
from fairtrial.engine.summary import StudySummary
from fairtrial.report.files import check_name_of_study_report
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.audit import pinned_view
from fairtrial.report.terminal.explanation import explanation_view
from fairtrial.report.terminal.plan import plan_view
from fairtrial.report.terminal.progress import live_progress
from fairtrial.report.terminal.results import report_view, share_view
from fairtrial.report.words import printable
from fairtrial.rollout import Status

__all__ = ["command_output", "load_study"]  # so that a command needs only one late import


def demo(output: CommandOutput, workers: int | None, store: str | None) -> None:
    import fairtrial.demo

    output.show(Text(f"{fairtrial.demo.__doc__}\n"))
    folder = store or tempfile.mkdtemp(prefix="fairtrial-demo-")
    run(output, fairtrial.demo.build(folder).with_options(workers=workers))
    output.show(Text("\nTo do this with your own agent, start from `fairtrial init`."))


def init(output: CommandOutput, path: Path) -> None:
    file = path if path.suffix == ".py" else path / "study.py"
    template = resources.files(__package__).joinpath("template.py.txt").read_text("utf-8")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(template)
    except OSError as error:
        raise InputError(
            f"{file} was not written: {error.strerror}. Name another file, as in "
            "`fairtrial init other.py`."
        ) from None
    output.document = {"file": str(file)}
    output.show(Text(f"Wrote {file}. Next: `fairtrial plan {file}`, then `fairtrial run {file}`."))


def plan(output: CommandOutput, study: Study[Any]) -> None:
    study_plan = study.plan()
    output.document = study_plan.to_json()
    output.show(plan_view(study_plan))


def run(output: CommandOutput, study: Study[Any], reports: Sequence[Path] = ()) -> None:
    for report in reports:
        check_name_of_study_report(report)
    study_plan = study.plan()
    # A refusal is about to be raised as an error, and a proof that has begun is past planning.
    if study_plan.refusal is None and not study_plan.under_proof:
        output.show_always(plan_view(study_plan) + "\n")
    with live_progress(output.stderr) as watch:
        result = study.run(watch=watch)
    _show_result(output, study, result, reports)


def search(output: CommandOutput, study: Study[Any]) -> None:
    with live_progress(output.stderr) as watch:
        summary = study.search(watch=watch).summary
    _show_summary(output, summary)


def prove(
    output: CommandOutput,
    study: Study[Any],
    settings: Sequence[str],
    file: Path | None,
    reports: Sequence[Path],
) -> None:
    for report in reports:
        check_name_of_study_report(report)
    candidate = None
    if settings or file:
        candidate = changes_from_settings(study._current_space(), settings, file)
    with live_progress(output.stderr) as watch:
        result = study.prove(candidate, watch=watch)
    _show_result(output, study, result, reports)


def label(
    output: CommandOutput,
    study: Study[Any],
    export: Path | None,
    sheet: Path | None,
    reviewer: str | None,
) -> None:
    if export and sheet:
        raise InputError("--export and --import were both given. Give one at a time.")
    if not sheet and study.status().stale:
        raise InputError(
            "The study has changed since its outputs were compared, so labels on them might never "
            "count. Undo the change, or bring the proof up to date with `fairtrial run` or `prove`."
        )
    if export:
        pairs = study.export_labels(export)
        output.document = {"file": str(export), "pairs": pairs}
        text = (
            f"Wrote {pairs:,} pairs to {export}. From the top, put first, second, both, neither or "
            f"skip in the column 'right'. Then: `fairtrial label --import {export}`."
        )
        output.show(Text(printable(text)))
        return
    details: dict[str, Any] = {}
    if sheet:
        imported = study.import_labels(sheet, reviewer=reviewer)
        summary = imported.summary
        details = {"recorded": imported.recorded, "notes": imported.notes}
        for line in (f"Recorded {imported.recorded:,} answers.", *imported.notes, ""):
            output.show(Text(printable(line)))
    else:
        with study._labelling() as labelling:
            label_in_terminal(labelling, output.stderr, reviewer)
        summary = study._take_labels()
    _show_summary(output, summary)
    output.document |= details
    is_current = summary.verdict is not None and not summary.stale
    output.exit_status = VERDICT_STATUS[str(summary.verdict) if is_current else "inconclusive"]


def status(output: CommandOutput, study: Study[Any]) -> None:
    summary = study.status()
    canary = share = None
    if summary.proposal:
        canary = study.desk().status()
        share = study.desk().share()
    _show_summary(output, summary, canary)
    if share is not None and share.stage == "shared":
        output.show(Text("\n") + share_view(share))


def harmless(output: CommandOutput, study: Study[Any], *, reviewer: str, reason: str) -> None:
    _show_summary(output, study.declare_harmless(reviewer=reviewer, reason=reason))


def explain(
    output: CommandOutput,
    study: Study[Any],
    *,
    config: str | None,
    task: str,
    repetition: int,
    proof: bool,
    check: bool,
) -> None:
    if proof and check:
        raise InputError("--proof and --check name different tasks. Give one of them.")
    # A report gives eight characters of an id, and all of them may be digits.
    is_number = task.removeprefix("-").isdecimal() and len(task) < 8
    explanation = study.explain(
        config=config,
        task=int(task) if is_number else task,
        repetition=repetition,
        phase="proof" if proof else "check" if check else None,
    )
    output.document = explanation.to_json()
    output.show(explanation_view(explanation))


def export(output: CommandOutput, study: Study[Any], file: Path) -> None:
    study.export(file)
    output.document = {"file": str(file)}
    output.show(Text(f"Wrote {file}. `fairtrial verify {file}` checks it on any machine."))


def pin(
    output: CommandOutput,
    study: Study[Any],
    file: Path | None,
    *,
    check: bool,
    accept: bool,
    reset: bool,
) -> None:
    pinned = study.pin(file, check=check, accept=accept, reset=reset)
    output.document = {"ok": pinned.ok, **pinned.to_json()}
    if not pinned.ok:
        output.exit_status = VERDICT_STATUS["fail"]
    output.show(pinned_view(pinned))


def _show_result(
    output: CommandOutput, study: Study[Any], result: Result[Any], reports: Sequence[Path]
) -> None:
    _show_summary(output, result.summary)
    output.exit_status = VERDICT_STATUS[result.verdict]
    files: Sequence[Path | None] = reports or (None,)  # None is the page beside the store
    for file in files:
        with output.keeping_verdict():
            # The command has just replayed the recorded runs.
            output.point_to_report(study._report(file, replay=False))


def _show_summary(
    output: CommandOutput, summary: StudySummary, canary: Status | None = None
) -> None:
    output.document = summary.to_json()
    output.show(report_view(summary_report(summary, canary)))
