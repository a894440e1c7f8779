"""The parts that a study's report and a comparison's have in common."""

from collections.abc import Iterator, Sequence

from fairtrial.core.goal import Goal, Loss
from fairtrial.core.records.finding import Finding
from fairtrial.report import words
from fairtrial.report.document import Claim, Grid, Section
from fairtrial.report.effects import effect_rows

_STATUS = {"proven": "proven", "refuted": "refuted", "open": "not proven"}


def claims(finding: Finding | None, goal: Goal) -> Iterator[Claim]:
    if finding is None:
        return
    *said, of_quality = (text.rpartition(";")[0] or text for _, text in effect_rows(finding))
    found = finding.quality
    figures = found.difference, found.low, found.high, -goal.margin
    line = "margin" if goal.margin else "no change"
    if found.status == "proven" and found.low < -goal.margin:
        of_quality += ". The interval is wider than the test needs, so it may cross the line."
    yield Claim("Quality", of_quality, _STATUS[found.status], *figures, line, True, "points")
    for each, text in zip(finding.metrics, said, strict=True):
        name, line = (
            words.metric_name(each.name),
            "no change" if each.kind == "lower" else each.kind,
        )
        figures = each.difference, each.low, each.high, 0.0
        yield Claim(name.capitalize(), text, _STATUS[each.status], *figures, line, False, each.name)


def losses(shown: Sequence[Loss], worse: int, better: int) -> Section:
    said = f"The candidate did worse on {words.counted(worse, 'task')}, and better on {better:,}."
    said += f" These are the {len(shown)} largest losses." * (worse > len(shown))
    outputs = any(each.baseline_output or each.candidate_output for each in shown)
    header = ["Task", "Quality", *["Baseline's output", "Candidate's output"] * outputs]
    rows = [
        [
            each.task,
            f"{each.baseline:.3g} -> {each.candidate:.3g}",
            *[each.baseline_output or "", each.candidate_output or ""] * outputs,
        ]
        for each in shown
    ]
    return Section("Tasks that got worse", [said, *[Grid(header, rows, (0, 2, 3))] * bool(rows)])
