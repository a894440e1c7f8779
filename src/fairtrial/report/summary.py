"""Where a study stands, in plain words: what changed, what it saves, how sure, what next."""

from collections.abc import Iterator

from rich.text import Text

from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.search import Estimate
from fairtrial.engine.summary import StudySummary
from fairtrial.proof.reasons import OF_CLAIMS
from fairtrial.report import words
from fairtrial.report.effects import effect_rows
from fairtrial.report.layout import STYLES, Row, page
from fairtrial.report.words import amount, counted


def summary_view(summary: StudySummary, rollout: str = "") -> Text:
    return page(headline(summary), summary_rows(summary, rollout), style=STYLES[summary.verdict])


def summary_rows(summary: StudySummary, rollout: str = "") -> list[Row]:
    rows: list[Row] = []
    if summary.stale:
        rows.append(("Stale", "The study has changed since this was recorded."))
    config = summary.candidate or summary.best
    if config is not None:
        rows += (("Change", line) for line in words.changes(summary.baseline, config))
    rows += _proven(summary, summary.finding) if summary.finding else _searched(summary)
    shown = summary.finding.reasons if summary.finding else ()
    told = [r for r in summary.reasons if r not in shown or not r.code.endswith(OF_CLAIMS)]
    rows += (("Note" if summary.verdict == "pass" else "Why", each.message) for each in told)
    if summary.stage != "new":
        budget = f", of {words.caps(summary.budget)}" if summary.budget else ""
        time = words.duration(summary.spent.seconds)
        spent = f"{words.money_and_runs(summary.spent)} and {time}{budget}"
        rows.append(("Spent", f"{spent}; {counted(summary.tried, 'config')} tried"))
    if finders := [name for name, each in summary.experts.items() if each.found_pick]:
        shares = ", ".join(f"{name} {each.tried}" for name, each in summary.experts.items())
        rows.append(
            ("Experts", f"{' and '.join(finders)} found the pick. Configs tried: {shares}.")
        )
    rows += _reuse(summary)
    rows += (
        [("Rollout", rollout[0].upper() + rollout[1:])]
        if rollout
        else (("Next", s) for s in _next(summary))
    )
    return rows


def headline(summary: StudySummary) -> str:
    """The verdict, or the stage, in one sentence."""
    finding = summary.finding
    if summary.verdict is None:
        return f"{summary.study}: " + {
            "new": "nothing has been run yet.",
            "searching": "search is under way, or was stopped by an error or by hand.",
            "searched": "search found a candidate, which is not yet proven."
            if summary.best != summary.baseline
            else "search found nothing worth proving.",
            "proving": "the proof is under way, or was interrupted.",
        }.get(summary.stage, "")
    if finding is None:
        return "INCONCLUSIVE: nothing was put to the proof. The baseline stays."
    if summary.verdict != finding.verdict:
        lack = "breaches a threshold" if summary.verdict == "fail" else "is not eligible for a pass"
        return f"{summary.verdict.upper()}: the evidence {lack}. The baseline stays."
    if summary.verdict == "inconclusive":
        return "INCONCLUSIVE: the candidate is neither proven nor refuted. The baseline stays."
    if summary.verdict == "fail":
        worse = words.refuted(finding)
        return f"FAIL: the candidate is proven worse on {worse}. The baseline stays."
    if (metric := finding.metric) is None or summary.goal.ceiling:
        under = f", with {words.metric_name(metric.name)} under the ceiling" if metric else ""
        return f"PASS: the candidate's quality is proven higher than the baseline's{under}."
    saving = (
        f" by about {1 - (metric.candidate or 0) / metric.baseline:.0%}" if metric.baseline else ""
    )
    return (
        f"PASS: the candidate lowers {words.metric_name(metric.name)}{saving}, and loses no more "
        f"than {100 * summary.goal.margin:g} points of quality."
    )


def _proven(summary: StudySummary, finding: Finding) -> Iterator[Row]:
    yield from effect_rows(finding)
    grouped = any(each.code == "groups_weighted_equally" for each in summary.reasons)
    seen = counted(finding.units, "held-out group" if grouped else "held-out task")
    sure = f"Tested on {seen} that search never saw."
    if summary.verdict == finding.verdict != "inconclusive":
        kind = "does not meet" if finding.verdict == "pass" else "meets"
        sure += (
            f" A candidate that {kind} the goal gets this verdict at most "
            f"{100 * summary.goal.alpha:g}% of the time."
        )
    yield "How sure", sure
    if summary.assessment and len(tested := summary.assessment.diagnostics.shortlist) > 1:
        yield "Shortlist", f"Safest first: {', '.join(verdict for _, verdict in tested)}."


def _searched(summary: StudySummary) -> Iterator[Row]:
    def means(each: Estimate) -> str:
        parts = [] if each.quality is None else [f"quality {each.quality:.1%}"]
        if (metric := summary.goal.metric) in each.metrics and metric:
            parts.append(f"{words.metric_name(metric)} {amount(metric, each.metrics[metric])}")
        return f"{', '.join(parts) or 'no result'} on {counted(each.tasks, 'search task')}"

    if not summary.standings:
        return
    baseline, *leaders = summary.standings
    yield "Baseline", means(baseline)
    if pick := next((each for each in leaders if each.config == summary.best), None):
        yield "Candidate", f"{means(pick)} (optimistic, as every winner's figures are)"
    elif leaders:
        change = ", ".join(words.changes(baseline.config, leaders[0].config))
        yield "Nearest", f"{change}: {means(leaders[0])}"


def _reuse(summary: StudySummary) -> Iterator[Row]:
    reuse = summary.reuse
    parts = [counted(reuse.runs, "whole run")] if reuse.runs else []
    if reuse.steps:
        parts.append(f"{reuse.steps:,} of {counted(reuse.steps + reuse.steps_run, 'step')}")
    names = dict.fromkeys([COST, summary.goal.metric or COST])
    saved = [
        amount(name, value) + ("" if name in (COST, LATENCY) else f" {words.metric_name(name)}")
        for name in names
        if (value := reuse.saved.get(name))
    ]
    if parts:
        yield (
            "Reused",
            " and ".join(parts) + (f", which saved {' and '.join(saved)}" if saved else ""),
        )


def _next(summary: StudySummary) -> list[str]:
    if summary.stale:
        changed = [each.remedy for each in summary.reasons if each.code == "tasks_changed"]
        return changed or ["`fairtrial run` takes up the study as it now stands."]
    if summary.verdict == "pass":
        return [
            "`fairtrial approve` shows the change for a signed yes or no. A pass changes nothing."
        ]
    if summary.verdict is not None:
        return list(dict.fromkeys(each.remedy for each in summary.reasons if each.remedy))
    if summary.stage != "searched":
        return ["`fairtrial run` " + ("starts it." if summary.stage == "new" else "resumes it.")]
    if summary.best != summary.baseline:
        return ["`fairtrial prove` tests the candidate on the held-out tasks."]
    return ["Widen the space or the margin" + ", or raise the budget" * (summary.stopped != "done")]
