"""A search run's steps, or a task under both arms, for the terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from fairtrial.audit.explaining import ExplainedArm, Explanation
from fairtrial.audit.step_misses import ExplainedStep
from fairtrial.audit.traces import TraceLine
from fairtrial.core.kept_text import TextCut
from fairtrial.core.outcome import COST, Run
from fairtrial.report.changes import describe_changes, field_changes
from fairtrial.report.differences import TextSpan, word_differences
from fairtrial.report.terminal.audit import shortened_list
from fairtrial.report.terminal.layout import LabelledText, screen, verbatim
from fairtrial.report.words import counted, dollars, named_amount, short_duration

_LONGEST_TEXT = 160  # characters
_WIDEST_NAME = 40


def explanation_view(explanation: Explanation) -> Text:
    if explanation.arms:
        return _both_arms(explanation)
    run = explanation.run
    changes = field_changes(explanation.baseline, explanation.config)
    rows = [
        ("Config", describe_changes(changes) or "the baseline"),
        ("Task", (explanation.task or run.task)[:_LONGEST_TEXT]),
        ("Outcome", _outcome(run)),
    ]
    for label, text in (("Output", run.output), ("Feedback", run.feedback), ("Error", run.error)):
        if text:
            rows.append((label, text[:_LONGEST_TEXT]))
    if explanation.stored_before:
        rows.append(("Note", "The whole run was reused. Its steps are as they went when it ran."))
    rows.extend(_step_rows(explanation.steps))
    rows.append(("Also", "With --proof or --check, a task of those under both arms."))

    run_name = f"config {run.config[:8]} on search task {explanation.task_number}"
    return screen(f"{explanation.study}: {run_name}.", rows)


def _both_arms(explanation: Explanation) -> Text:
    baseline, candidate = explanation.arms
    run = explanation.run
    rows = [("Task", explanation.task or run.task)]
    if changes := describe_changes(field_changes(baseline.config, candidate.config)):
        rows.append(("Change", changes))
    if len(baseline.qualities) > 1:
        text = (
            f"Quality by repetition, from 0: the baseline {_qualities(baseline)}; the candidate "
            f"{_qualities(candidate)}. This is --repetition {run.repetition}."
        )
        rows.append(("Runs", text))
    if _differ_only_past_the_cut(baseline.run, candidate.run):
        rows.append(("Note", "The outputs differ, in a part that is not shown."))
    name = f"task {explanation.task_number} ({run.task[:8]}) of the latest {explanation.phase}"
    views = [screen(f"{explanation.study}: {name}.", rows)]

    old, new = (arm.run.output if arm.run else None for arm in explanation.arms)
    outputs = (
        word_differences(old, new)
        if old and new
        else ([TextSpan(old or "")], [TextSpan(new or "")])
    )
    views += [_arm(arm, output) for arm, output in zip(explanation.arms, outputs, strict=True)]
    return Text("\n\n").join(views)


def _differ_only_past_the_cut(first: Run | None, second: Run | None) -> bool:
    if first is None or second is None or first.output_cut is None or second.output_cut is None:
        return False
    return first.output == second.output and first.output_cut != second.output_cut


def _arm(arm: ExplainedArm, output: Sequence[TextSpan]) -> Text:
    run = arm.run
    if run is None:
        return screen(arm.name.capitalize(), [("Outcome", "It has no run.")])
    rows: list[tuple[str, str | Text]] = [("Outcome", _outcome(run))]
    if run.output:
        rows.append(("Output", verbatim(output)))
    if run.is_output_cut:
        rows.append(("Output", _cut_note(run.output, run.output_cut)))
    if run.feedback:
        rows.append(("Feedback", verbatim([TextSpan(run.feedback)])))
    if run.feedback_cut:
        rows.append(("Feedback", _cut_note(run.feedback, run.feedback_cut)))
    if run.error:
        rows.append(("Error", verbatim([TextSpan(run.error)])))
    rows += shortened_list("Trace", _trace_lines(arm))
    return screen(arm.name.capitalize(), rows)


def _outcome(run: Run) -> str:
    measurements = [] if run.quality is None else [f"quality {run.quality:g}"]
    measurements += [f"{score} {value:g}" for score, value in run.scores.items()]
    measurements += [named_amount(metric, value) for metric, value in run.metrics.items()]
    return f"{run.status}: {', '.join(measurements)}" if measurements else run.status


def _qualities(arm: ExplainedArm) -> str:
    return ", ".join("?" if quality is None else f"{quality:.3g}" for quality in arm.qualities)


def _cut_note(kept: str | None, cut: TextCut | None) -> str:
    whole = f" of {counted(cut.length, 'character')}" if cut else " characters"
    return f"[Cut: the run kept {len(kept or ''):,}{whole}.]"


def _trace_lines(arm: ExplainedArm) -> list[str]:
    """Steps come in the same order in the trace as in `steps`, which says why each ran."""
    whys = iter(step.why for step in arm.steps)
    names = [_indented_name(line, line.model) for line in arm.trace]
    width = min(max(map(len, names), default=0), _WIDEST_NAME)
    lines = []
    for name, line in zip(names, arm.trace, strict=True):
        why = None if line.kind == "call" else next(whys)
        columns = [
            name.ljust(width),
            (dollars(line.usage[COST]) if COST in line.usage else "").rjust(9),
            ("" if line.seconds is None else short_duration(line.seconds)).rjust(7),
            f"{line.state}: {why}" if why else line.state,
        ]
        lines.append("  ".join(columns))
    return lines


def _step_rows(steps: Sequence[ExplainedStep]) -> Iterator[LabelledText]:
    if not steps:
        yield "Steps", "None. Mark costly functions with @ft.step, and configs share their work."
        return
    width = min(max(len(_indented_name(step)) for step in steps), _WIDEST_NAME)
    lines = []
    for step in steps:
        lookup = "hit" if step.state == "reused" else "miss"
        columns = [
            _indented_name(step).ljust(width),
            lookup.ljust(4),
            step.seed.ljust(8),
            dollars(step.cost_usd).rjust(8),
            step.why or "",
        ]
        lines.append("  ".join(columns).rstrip())
    yield from shortened_list("Steps", lines)


def _indented_name(step: ExplainedStep | TraceLine, model: str | None = None) -> str:
    name = ". " * step.depth + step.name
    if model:
        name += f" to {model}"
    if step.role != "agent":
        name += " (scorer)"
    return name
