"""A report as HTML.

The page is one file with no script, and its content security policy lets it load nothing. Tasks,
outputs and names come from users and from models, so all text goes through `escaping`.
"""

from collections.abc import Iterable
from importlib import resources

from fairtrial.report.html.charts import interval_chart, scatter_chart, step_chart
from fairtrial.report.html.escaping import escape, prose
from fairtrial.report.html.parts import PageCell, PageTable, ScatterChart, SectionPart, StepChart
from fairtrial.report.html.sections import sections
from fairtrial.report.model import ClaimResult, ReportData
from fairtrial.report.wording import claims, overview
from fairtrial.report.wording.facts import Fact, FactKind

_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_ABOVE_THE_CLAIMS = {
    FactKind.HARM,
    FactKind.STALE,
    FactKind.EARLIER,
    FactKind.CHANGE,
    FactKind.BASELINE,
    FactKind.CANDIDATE,
}
_STATUS_CLASSES = {"proven": "proven", "refuted": "refuted", "open": "not"}
_SHORTEST_WRAPPED_CELL = 16  # characters


def render_page(report: ReportData) -> str:
    """A whole HTML document."""
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">'
        f"<title>{escape(overview.title(report))}</title>"
        f'<body style="margin: 0">{render_fragment(report)}</body></html>\n'
    )


def render_fragment(report: ReportData) -> str:
    """The page's body with its own style, which also fits in a notebook."""
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    title = escape(overview.title(report))
    headline = escape(overview.headline(report))
    facts = overview.document_facts(report)
    facts_above = _fact_list(fact for fact in facts if fact.kind in _ABOVE_THE_CLAIMS)
    facts_below = _fact_list(fact for fact in facts if fact.kind not in _ABOVE_THE_CLAIMS)
    cards = "".join(_claim_card(claim) for claim in report.claims)

    lines = [
        f'<style>{style}</style><main class="fairtrial"><p>fairtrial: {title}</p>',
        f'<h1 class="{report.verdict or ""}">{headline}</h1>{facts_above}',
        f'<div class="claims">{cards}</div>',
        facts_below,
    ]
    for section in sections(report):
        lines.append(f"<h2>{escape(section.title)}</h2>")
        lines.extend(_section_part(part) for part in section.parts)
    return "\n".join(lines) + "</main>"


def _fact_list(facts: Iterable[Fact]) -> str:
    """A label that repeats is shown once."""
    items = []
    previous_kind = None
    for fact in facts:
        label = "" if fact.kind is previous_kind else fact.kind
        previous_kind = fact.kind
        style = ' class="no"' if fact.kind is FactKind.HARM else ""
        items.append(f"<dt>{label}</dt><dd{style}>{prose(fact.text)}</dd>")
    return f"<dl>{''.join(items)}</dl>"


def _claim_card(claim: ClaimResult) -> str:
    caption = claims.caption(claim)
    status_class = _STATUS_CLASSES[claim.status] if claim.claimed else ""
    return (
        f'<div><h3 class="{status_class}">{escape(claims.title(claim))}'
        f"<span>{claims.status(claim)}</span></h3>"
        f"<p>{prose(caption)}</p>{interval_chart(claim, description=caption)}</div>"
    )


def _section_part(part: SectionPart) -> str:
    match part:
        case str():
            return f"<p>{prose(part)}</p>"
        case PageTable():
            return _table(part)
        case ScatterChart():
            return scatter_chart(part)
        case StepChart():
            return step_chart(part)


def _table(table: PageTable) -> str:
    rows = []
    if table.header:
        rows.append("".join(f"<th>{escape(name)}</th>" for name in table.header))
    for row in table.rows:
        rows.append("".join(_cell(cell, table, column) for column, cell in enumerate(row)))
    body = "".join(f"<tr>{row}</tr>" for row in rows)

    classes = "scroll"
    if any(cell.kind == "verbatim" for row in table.rows for cell in row):
        classes += " texts"
    return f'<div class="{classes}"><table>{body}</table></div>'


def _cell(cell: PageCell, table: PageTable, column: int) -> str:
    if cell.kind == "verbatim":
        # A narrow screen stacks these cells, and labels each with its column's name.
        column_name = escape(table.header[column])
        return f'<td data-name="{column_name}"><pre>{escape(cell.text)}</pre></td>'
    css_class = ""
    if cell.kind == "failure":
        css_class = "no"
    elif len(cell.text) < _SHORTEST_WRAPPED_CELL:
        css_class = "short"
    return f'<td class="{css_class}">{prose(cell.text)}</td>'
