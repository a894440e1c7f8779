"""A study's report."""

from collections.abc import Iterator

from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.proposal import Proposal
from fairtrial.engine.summary import StudySummary
from fairtrial.report import panels, words
from fairtrial.report.data import ReportData
from fairtrial.report.document import Document, Dot, Grid, Plot, Role, Section
from fairtrial.report.rollout import canary_headline, canary_rows
from fairtrial.report.summary import headline, summary_rows

_CHECKS = {
    "The evidence is whole and in date": (
        "invalid_ablation_evidence",
        "evidence_expired_or_future",
        "future_observations",
    ),
    "The data is real, and the tasks were unseen": ("synthetic_evidence", "held_out_reused"),
    "The protocol meets the thresholds": (
        "uncertainty_settings_insufficient",
        "quality_threshold_mismatch",
    ),
    "The runs follow the proposal": (
        "policy_configuration_mismatch",
        "incomplete_or_mismatched_observations",
    ),
    "There are enough tasks": ("missing_held_out_comparison", "held_out_sample_too_small"),
    "Cost and latency are measured as needed": (
        "latency_evidence_missing",
        "cost_evidence_missing",
    ),
    "The limits hold, and saw every call": (
        "capability_evidence_ineligible",
        "decision_coverage_incomplete",
        "shadow_overhead_exceeded",
    ),
    "Quality": ("quality_proven", "held_out_quality_ineligible"),
    "The metrics": (
        "metric_proven",
        "guardrail_proven",
        "performance_threshold_failed",
        "cost_regression",
        "uncapped_mean_not_lower",
    ),
}
_BELOW = ("Effect", "Experts", "Reused", "Note")


def document(told: ReportData | StudySummary) -> Document:
    story = told if isinstance(told, ReportData) else ReportData(told)
    summary = story.summary
    own = story.canary and story.canary.release.proposal == summary.proposal
    rows = summary_rows(summary, canary_headline(story.canary) if story.canary and own else "")
    sections = [*_candidates(story)]
    if summary.assessment and story.proposal:
        sections.append(panels.losses(story.losses, story.worse, story.better))
        sections.append(_checks(summary.assessment, story.proposal))
    sections += _search(story, [text for label, text in rows if label == "Reused"])
    if story.canary:
        grid = Grid(("", ""), [*canary_rows(story.canary)])
        sections.append(Section("Canary", [canary_headline(story.canary).capitalize(), grid]))
    below = _BELOW if story.tried else _BELOW[:1]
    return Document(
        summary.study,
        summary.verdict,
        headline(summary),
        [row for row in rows if row[0] not in below],
        [*panels.claims(summary.finding, summary.goal)],
        sections,
    )


def _candidates(story: ReportData) -> Iterator[Section]:
    summary, dots = story.summary, []
    known = {name for each in story.tried.values() for name in each.means}
    metric = summary.goal.metric or (COST if COST in known else LATENCY)
    front = {each.id for each in summary.front}
    for id, (config, runs, means) in story.tried.items():
        role: Role = "front" if id in front else "other"
        role = "pick" if config == (summary.candidate or summary.best) else role
        role = "baseline" if config == summary.baseline else role
        change = ", ".join(words.changes(summary.baseline, config)) or "the baseline"
        if metric in means:
            dots.append(
                Dot(means[metric], means["quality"], f"{change} ({runs:,} runs)", role, runs >= 19)
            )
    if dots:
        name = words.metric_name(metric)
        said = "Means on the search tasks. The smallest dots were dropped after a few tasks."
        plot = Plot(dots, metric, "quality", f"{name} of a run", "quality")
        yield Section(f"Quality against {name}", [said, plot])


def _checks(found: Assessment, proposal: Proposal) -> Section:
    rows, rest = [], [*found.reasons]
    for check, codes in _CHECKS.items():
        own = [each for each in found.reasons if each.code in codes]
        rest = [each for each in rest if each not in own]
        needless = "metric_proven" in codes and not proposal.goal.metrics
        needless |= "decision_coverage_incomplete" in codes and not (
            own or proposal.candidate(found.candidate).limits
        )
        if not needless:
            held = all(each.code.endswith("_proven") for each in own)
            rows.append(["yes" if held else "NO", " ".join([f"{check}.", *map(str, own)])])
    errors = [
        f"{words.metric_name(name)} off by {words.amount(name, each.error)} a task, with "
        f"{each.coverage:.0%} inside their 90% intervals"
        for name, each in found.diagnostics.calibration.items()
    ]
    if errors:
        rows.append(["noted", f"Forecasts: {'; '.join(errors)}."])
    rows += (["NO" if "calibration" in each.code else "noted", each.message] for each in rest)
    addresses = f"Proposal {found.proposal[:16]}, evidence {found.evidence[:16]}."
    addresses += " `fairtrial verify` recomputes the verdict."
    return Section("Checks", [Grid(("Met", "Check"), rows), addresses])


def _search(story: ReportData, reuse: list[str]) -> Iterator[Section]:
    summary, parts = story.summary, list[str | Plot | Grid]()
    name = summary.goal.minimize or "quality"
    paid = bool(story.leads and story.leads[-1].usd)
    dots = [
        Dot(
            lead.usd if paid else lead.runs,
            tried.means[name],
            ", ".join(words.changes(summary.baseline, tried.config)),
        )
        for lead in story.leads
        if (tried := story.tried.get(lead.id)) and name in tried.means
    ]
    if len(dots) > 1:
        spent = (COST, "spend") if paid else ("runs", "runs")
        parts.append(
            "The leader changes as search learns which savings it could not prove."
            if summary.goal.minimize
            else ""
        )
        parts.append(
            Plot(
                dots,
                spent[0],
                name,
                spent[1],
                f"the leader's {words.metric_name(name)}",
                steps=True,
            )
        )
    rows = [
        [expert, f"{each.offered:,}", f"{each.tried:,}", f"{each.runs:,}", "yes" * each.found_pick]
        for expert, each in summary.experts.items()
    ]
    parts += [Grid(("Expert", "Suggested", "Tried", "Runs", "Found the pick"), rows)] * bool(rows)
    if parts:
        yield Section("The search", [*filter(None, parts), *(f"Reused {each}." for each in reuse)])
