"""A report as a short Markdown summary, fit for a pull request."""

import re
from collections.abc import Iterable, Sequence

from fairtrial.core.records.check import CheckedTask
from fairtrial.report.model import CheckSubject, ReportData
from fairtrial.report.wording import claims, overview, slices
from fairtrial.report.wording.changes import abridged
from fairtrial.report.wording.check import TASK_HEADER, task_row
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import printable

# What GitHub would read as formatting, a mention, an issue, mathematics or a bare link.
_MARKUP = re.compile(r"[\\`*_\[\]<|#&~@$]|:(?=//)|(?<=www)\.")
_ABOVE_THE_CLAIMS = {FactKind.HARM, FactKind.EARLIER}
# GitHub takes 65,536 characters in a comment.
_MOST_TASKS, _LONGEST_TEXT = 15, 200
_ROOM_FOR_DIFFS = 16_000  # characters, shared by all changed texts


def render_markdown(report: ReportData) -> str:
    lines = [f"### {_escape(overview.headline(report))}", ""]
    facts = overview.document_facts(report)
    if warnings := [fact for fact in facts if fact.kind in _ABOVE_THE_CLAIMS]:
        lines += [*_bullets(warnings), ""]
    if report.claims:
        rows = [
            (claims.title(claim), claims.caption(claim), claims.status(claim))
            for claim in report.claims
        ]
        lines += [*_table(("claim", "effect", ""), rows), ""]
    lines += _bullets([fact for fact in facts if fact.kind not in _ABOVE_THE_CLAIMS])
    if report.proof is not None and report.proof.slices:
        slice_rows = map(slices.table_row, slices.in_table_order(report.proof))
        lines += ["", *_table(slices.table_header(report.proof), slice_rows)]
    if isinstance(report.subject, CheckSubject):
        lines += _changed_tasks(report.subject)
    return "\n".join(lines) + "\n"


def _changed_tasks(check: CheckSubject) -> list[str]:
    """The tasks that are proven to have changed, and folded away, those that may only be flaky."""

    def table(tasks: Sequence[CheckedTask]) -> list[str]:
        rows = (task_row(task, longest=_LONGEST_TEXT) for task in tasks[:_MOST_TASKS])
        shown = ["", *_table(TASK_HEADER, rows)]
        if unshown := tasks[_MOST_TASKS:]:
            shown += ["", f"And {len(unshown):,} more."]
        return shown

    lines = []
    for status in ("worse", "better"):
        if changed := check.tasks_that_are(status):
            lines += table(changed)
    if others := check.tasks_that_are("unsettled", "flaky"):
        summary = f"<details><summary>Flaky or not settled: {len(others):,}</summary>"
        lines += ["", summary, *table(others), "", "</details>"]
    return lines


def _bullets(facts: Sequence[Fact]) -> list[str]:
    room = _ROOM_FOR_DIFFS // max(sum(bool(fact.diff) for fact in facts), 1)
    lines = []
    for fact in facts:
        lines.append(f"- **{fact.kind}:** {_escape(fact.text)}")
        if fact.diff:
            diff = abridged(fact.diff, most_characters=room)
            lines += _fenced([printable(f"{line.sign} {line.text}") for line in diff])
    return lines


def _fenced(diff: Sequence[str]) -> list[str]:
    """A code block within a list item. Its fence is longer than any that the text holds."""
    longest_fence = max(map(len, re.findall("`+", "\n".join(diff))), default=0)
    fence = "`" * max(longest_fence + 1, 3)
    return [f"  {line}" for line in (f"{fence}diff", *diff, fence)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_escape, cells))} |"

    return [line(header), "|" + "---|" * len(header), *map(line, rows)]


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
