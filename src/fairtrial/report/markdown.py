"""A report as a short Markdown summary, fit for a pull request."""

import re

from fairtrial.report.model import ReportData
from fairtrial.report.wording import claims, overview
from fairtrial.report.words import printable

# What GitHub would read as formatting, a mention, an issue, mathematics or a bare link.
_MARKUP = re.compile(r"[\\`*_\[\]<|#&~@$]|:(?=//)|(?<=www)\.")


def render_markdown(report: ReportData) -> str:
    lines = [f"### {_escape(overview.headline(report))}", ""]
    if report.claims:
        lines += ["| claim | effect | |", "|---|---|---|"]
        for claim in report.claims:
            title = _escape(claims.title(claim))
            caption = _escape(claims.caption(claim))
            lines.append(f"| {title} | {caption} | {claims.status(claim)} |")
        lines.append("")
    for fact in overview.document_facts(report):
        lines.append(f"- **{fact.kind}:** {_escape(fact.text)}")
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
