"""Verifications, explanations and pins, for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from fairtrial.audit.explaining import Explanation
from fairtrial.audit.pinning import Pinned
from fairtrial.audit.verifying import Verification
from fairtrial.report import words
from fairtrial.report.layout import Row, page
from fairtrial.report.words import counted, dollars

_MOST_STEPS = 24
_SNIPPET = 160


def verification_view(checked: Verification) -> Text:
    if checked.difference is not None:
        rows = [("First", checked.difference)]
        return page(f"{checked.study}: the record DIFFERS.", rows, style="bold red")
    verdict = checked.verdict and f"{checked.verdict}, derived again from the recorded outcomes"
    rows = [
        ("Journal", f"{checked.entries:,} entries, chained to {checked.head}"),
        ("Results", f"{checked.results:,}, each matching its address"),
        ("Search", f"{counted(checked.rounds_derived, 'round')} derived again"),
        *(("Search", f"Not derived: {why}") for why in checked.not_derived),
        ("Verdict", verdict or "none yet"),
    ]
    return page(f"{checked.study}: the record is whole.", rows, style="bold green")


def explanation_view(explained: Explanation) -> Text:
    run = explained.run
    facts = [] if run.quality is None else [f"quality {run.quality:g}"]
    facts += (
        f"{words.metric_name(n)} {words.amount(n, value)}" for n, value in run.metrics.items()
    )
    rows = [
        (
            "Config",
            ", ".join(words.changes(explained.baseline, explained.config)) or "the baseline",
        ),
        ("Task", (explained.task or run.task)[:_SNIPPET]),
        ("Outcome", f"{run.status}: {', '.join(facts)}"),
    ]
    for label, text in (("Output", run.output), ("Feedback", run.feedback), ("Error", run.error)):
        rows += [(label, text[:_SNIPPET])] if text else []
    if explained.stored_before:
        rows.append(("Note", "The whole run was reused. Its steps are as they went when it ran."))
    headline = f"{explained.study}: config {run.config[:8]} on search task {explained.task_number}."
    return page(headline, [*rows, *_steps(explained)])


def _steps(explained: Explanation) -> Iterator[Row]:
    shown = explained.steps[:_MOST_STEPS]
    names = [
        f"{'. ' * step.depth}{step.name}{' (scorer)' * (step.role != 'agent')}" for step in shown
    ]
    for name, step in zip(names, shown, strict=True):
        state = "hit" if step.state == "reused" else "miss"
        columns = f"{name:<{max(map(len, names))}}  {state:<4}  {step.seed:<8}"
        yield "Steps", f"{columns}  {dollars(step.cost_usd):>8}  {step.why or ''}".rstrip()
    if more := len(explained.steps) - len(shown):
        yield "Steps", f"and {more:,} more, which --json lists"
    if not shown:
        yield "Steps", "None. Mark costly functions with @ft.step, and configs share their work."


def pinned_view(pinned: Pinned) -> Text:
    rows = [("Problem", problem) for problem in pinned.problems[:_MOST_STEPS]]
    if more := len(pinned.problems) - len(rows):
        rows.append(("Problem", f"and {more:,} more, which --json lists"))
    rows.append(("Ran", f"{counted(pinned.steps, 'step')} on {pinned.platform}"))
    rows += [("Spent", dollars(pinned.spent_usd))] if pinned.spent_usd else []
    rows += (("Others", platform) for platform in pinned.other_platforms)
    if not pinned.ok:
        return page(f"{pinned.file} does not match, and is unchanged.", rows, style="bold red")
    return page(f"{pinned.file} {'is written' if pinned.written else 'matches'}.", rows)
