"""A report as a short Markdown summary, fit for a pull request."""

import re
from collections.abc import Iterable, Sequence

from fairtrial.report.model import ReportData
from fairtrial.report.wording import claims, overview, slices
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import printable

# What GitHub would read as formatting, a mention, an issue, mathematics or a bare link.
_MARKUP = re.compile(r"[\\`*_\[\]<|#&~@$]|:(?=//)|(?<=www)\.")
_ABOVE_THE_CLAIMS = {FactKind.HARM, FactKind.EARLIER}


def render_markdown(report: ReportData) -> str:
    lines = [f"### {_escape(overview.headline(report))}", ""]
    facts = overview.document_facts(report)
    if warnings := [fact for fact in facts if fact.kind in _ABOVE_THE_CLAIMS]:
        lines += [*map(_bullet, warnings), ""]
    if report.claims:
        rows = [
            (claims.title(claim), claims.caption(claim), claims.status(claim))
            for claim in report.claims
        ]
        lines += [*_table(("claim", "effect", ""), rows), ""]
    lines += [_bullet(fact) for fact in facts if fact.kind not in _ABOVE_THE_CLAIMS]
    if report.proof is not None and report.proof.slices:
        slice_rows = map(slices.table_row, slices.in_table_order(report.proof))
        lines += ["", *_table(slices.table_header(report.proof), slice_rows)]
    return "\n".join(lines) + "\n"


def _bullet(fact: Fact) -> str:
    return f"- **{fact.kind}:** {_escape(fact.text)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_escape, cells))} |"

    return [line(header), "|" + "---|" * len(header), *map(line, rows)]


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
