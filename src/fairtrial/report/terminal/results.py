"""A study, a comparison, the approval screen and a canary, for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from fairtrial.report.model import ApprovalSubject, ReportData
from fairtrial.report.terminal.layout import screen
from fairtrial.report.wording import overview
from fairtrial.report.wording.rollout import canary_facts, canary_stage
from fairtrial.report.wording.share import share_facts, share_stage

if TYPE_CHECKING:
    from fairtrial.rollout import ShareStatus, Status

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def report_view(report: ReportData) -> Text:
    style = "bold"
    # The approval screen asks a question, so its headline takes no verdict's colour.
    if report.verdict is not None and not isinstance(report.subject, ApprovalSubject):
        style = _VERDICT_STYLES[report.verdict]
    return screen(overview.headline(report), overview.facts(report), style=style)


def share_view(share: ShareStatus) -> Text:
    return screen(f"{share.study}: {share_stage(share)}", share_facts(share))


def canary_view(canary: Status) -> Text:
    return screen(f"{canary.study}: {canary_stage(canary)}", canary_facts(canary))
