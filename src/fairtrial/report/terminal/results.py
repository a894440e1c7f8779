"""A study, a comparison, the approval screen and a canary, for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from fairtrial.report.model import ApprovalSubject, ReportData
from fairtrial.report.terminal.layout import screen
from fairtrial.report.wording import overview
from fairtrial.report.wording.brief import brief
from fairtrial.report.wording.changes import abridged
from fairtrial.report.wording.rollout import canary_facts, canary_stage
from fairtrial.report.wording.share import share_facts, share_stage

if TYPE_CHECKING:
    from fairtrial.rollout import ShareStatus, Status

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_LONGEST_DIFF = 3000  # characters


def report_view(report: ReportData) -> Text:
    headline, facts = overview.headline(report), overview.facts(brief(report))
    if isinstance(report.subject, ApprovalSubject):
        # It asks a question, so it takes no verdict's colour. Whoever signs sees the whole diff.
        return screen(headline, facts)
    facts = [
        fact._replace(diff=abridged(fact.diff, most_characters=_LONGEST_DIFF)) for fact in facts
    ]
    return screen(headline, facts, style=_VERDICT_STYLES.get(report.verdict or "", "bold"))


def share_view(share: ShareStatus) -> Text:
    return screen(f"{share.study}: {share_stage(share)}", share_facts(share))


def canary_view(canary: Status) -> Text:
    return screen(f"{canary.study}: {canary_stage(canary)}", canary_facts(canary))
