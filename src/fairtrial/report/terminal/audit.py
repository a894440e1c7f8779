"""Verifications, explanations and pins, for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from fairtrial.audit.explaining import ExplainedStep, Explanation
from fairtrial.audit.pinning import Pinned
from fairtrial.audit.verifying import Verification
from fairtrial.report.changes import describe_changes, field_changes
from fairtrial.report.terminal.layout import LabelledText, screen
from fairtrial.report.words import counted, dollars, named_amount

_LONGEST_LIST = 24  # rows
_LONGEST_TEXT = 160  # characters


def verification_view(verification: Verification) -> Text:
    study = verification.study
    if verification.difference is not None:
        rows = [("First", verification.difference)]
        return screen(f"{study}: the record DIFFERS.", rows, style="bold red")

    rows = [
        ("Journal", f"{verification.entries:,} entries, chained to {verification.head}"),
        ("Results", f"{verification.results:,}, each matching its address"),
        ("Search", f"{counted(verification.rounds_derived, 'round')} derived again"),
    ]
    for reason in verification.not_derived:
        rows.append(("Search", f"Not derived: {reason}"))
    verdict = "none yet"
    if verification.verdict:
        verdict = f"{verification.verdict}, derived again from the recorded outcomes"
    rows.append(("Verdict", verdict))
    if verification.checks:
        counts = Counter(verification.checks.values())
        verdicts = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
        rows.append(("Checks", f"{verdicts}, each derived again from its recorded runs"))
        if not verification.entries:  # the study has never searched or proven anything
            rows = [row for row in rows if row[0] in ("Results", "Checks")]
    return screen(f"{study}: the record is whole.", rows, style="bold green")


def explanation_view(explanation: Explanation) -> Text:
    run = explanation.run
    measurements = []
    if run.quality is not None:
        measurements.append(f"quality {run.quality:g}")
    for metric, value in run.metrics.items():
        measurements.append(named_amount(metric, value))

    changes = field_changes(explanation.baseline, explanation.config)
    rows = [
        ("Config", describe_changes(changes) or "the baseline"),
        ("Task", (explanation.task or run.task)[:_LONGEST_TEXT]),
        ("Outcome", f"{run.status}: {', '.join(measurements)}"),
    ]
    for label, text in (("Output", run.output), ("Feedback", run.feedback), ("Error", run.error)):
        if text:
            rows.append((label, text[:_LONGEST_TEXT]))
    if explanation.stored_before:
        rows.append(("Note", "The whole run was reused. Its steps are as they went when it ran."))
    rows.extend(_step_rows(explanation.steps))

    run_name = f"config {run.config[:8]} on search task {explanation.task_number}"
    return screen(f"{explanation.study}: {run_name}.", rows)


def pinned_view(pinned: Pinned) -> Text:
    rows = list(_shortened_list("Problem", pinned.problems))
    rows.append(("Ran", f"{counted(pinned.steps, 'step')} on {pinned.platform}"))
    if pinned.spent_usd:
        rows.append(("Spent", dollars(pinned.spent_usd)))
    for platform in pinned.other_platforms:
        rows.append(("Others", platform))

    if not pinned.ok:
        return screen(f"{pinned.file} does not match, and is unchanged.", rows, style="bold red")
    if pinned.written:
        return screen(f"{pinned.file} is written.", rows)
    return screen(f"{pinned.file} matches.", rows)


def _step_rows(steps: Sequence[ExplainedStep]) -> Iterator[LabelledText]:
    if not steps:
        yield "Steps", "None. Mark costly functions with @ft.step, and configs share their work."
        return
    name_width = max(len(_indented_name(step)) for step in steps[:_LONGEST_LIST])
    lines = []
    for step in steps:
        lookup = "hit" if step.state == "reused" else "miss"
        columns = [
            _indented_name(step).ljust(name_width),
            lookup.ljust(4),
            step.seed.ljust(8),
            dollars(step.cost_usd).rjust(8),
            step.why or "",
        ]
        lines.append("  ".join(columns).rstrip())
    yield from _shortened_list("Steps", lines)


def _indented_name(step: ExplainedStep) -> str:
    name = ". " * step.depth + step.name
    if step.role != "agent":
        name += " (scorer)"
    return name


def _shortened_list(label: str, lines: Sequence[str]) -> Iterator[LabelledText]:
    for line in lines[:_LONGEST_LIST]:
        yield label, line
    if len(lines) > _LONGEST_LIST:
        yield label, f"and {len(lines) - _LONGEST_LIST:,} more, which --json lists"
