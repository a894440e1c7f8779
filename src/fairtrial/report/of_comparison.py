"""A comparison, for the terminal and as a report."""

from collections.abc import Iterator

from rich.text import Text

from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.comparison import ComparisonRecord, System
from fairtrial.proof.reasons import OF_CLAIMS
from fairtrial.report import panels, words
from fairtrial.report.document import Document, Dot, Grid, Plot, Role, Section
from fairtrial.report.effects import effect_rows
from fairtrial.report.layout import STYLES, Row, page


def comparison_view(found: ComparisonRecord) -> Text:
    listed = [("Systems", f"{m.verdict:<12}  {_means(m.candidate)}") for m in found.matches]
    rows = [*_rows(found), *listed * (len(listed) > 1)]
    return page(_headline(found), rows, style=STYLES[found.verdict])


def document(found: ComparisonRecord) -> Document:
    verdicts = {each.candidate.name: each.verdict for each in found.matches}
    systems = [found.baseline, *(each.candidate for each in found.matches)]
    names = [
        n
        for n in dict.fromkeys((found.goal.minimize, COST, LATENCY, "tokens"))
        if n and n in found.baseline.metrics
    ]
    rows = [
        [
            each.name,
            verdicts.get(each.name, "baseline"),
            "" if each.quality is None else f"{each.quality:.1%}",
            *(words.amount(n, each.metrics[n]) if n in each.metrics else "" for n in names),
            f"{each.tasks:,}",
        ]
        for each in systems
    ]
    header = [
        "System",
        "Verdict",
        "Quality",
        *(words.metric_name(n).capitalize() for n in names),
        "Tasks",
    ]
    plots = [_plot(found, systems, name) for name in names[:1]]
    return Document(
        f"{found.candidate.name} against {found.baseline.name}",
        found.verdict,
        _headline(found),
        [row for row in _rows(found) if row[0] != "Effect"],
        [*panels.claims(found.finding, found.goal)],
        [
            Section("The systems", [*plots, Grid(header, rows)]),
            panels.losses(found.losses, found.worse, found.better),
            Section(
                "Checks", [Grid(("Code", "Reason"), [(e.code, str(e)) for e in found.reasons])]
            ),
        ],
    )


def _headline(found: ComparisonRecord) -> str:
    goal, name, baseline = found.goal, found.candidate.name, found.baseline.name
    loss = (
        f"loses no more than {100 * goal.margin:g} points of quality against"
        if goal.margin
        else "has higher quality than"
    )
    if found.verdict == "pass":
        saves = f" lowers {words.metric_name(goal.minimize)}, and" if goal.minimize else ""
        return f"PASS: {name}{saves} {loss} {baseline}."
    if found.verdict == "fail":
        if found.matches[1:]:
            return f"FAIL: every system is proven worse than {baseline}."
        return f"FAIL: {name} is proven worse than {baseline} on {words.refuted(found.finding)}."
    name = (
        "no system is proven able"
        if found.matches[1:]
        else f"{name} is neither proven nor refuted as able"
    )
    return f"INCONCLUSIVE: {name} to replace {baseline}."


def _rows(found: ComparisonRecord) -> Iterator[Row]:
    yield "Baseline", _means(found.baseline)
    yield "Candidate", _means(found.candidate)
    yield from effect_rows(found.finding)
    among = f", across all {len(found.matches)} systems tested" * (len(found.matches) > 1)
    yield (
        "How sure",
        f"On {words.counted(found.tasks, 'task')}. A wrong pass has a chance of at most "
        f"{100 * found.goal.alpha:g}%{among}, if nobody chose the candidate by these tasks.",
    )
    for each in found.reasons:
        if each not in found.finding.reasons or not each.code.endswith(OF_CLAIMS):
            yield "Note" if found.verdict == "pass" else "Why", each.message
    if not found.goal.minimize and COST in found.baseline.metrics:
        yield "Note", "Only quality was judged. `--minimize cost_usd` would test the saving too."
    yield from (("Note", each) for each in found.notes)
    remedies = (r.remedy for r in found.reasons if r.code != "bound_not_enforced")
    if found.verdict != "pass":
        yield from (("Next", each) for each in dict.fromkeys(filter(None, remedies)))


def _means(system: System) -> str:
    parts = ["no quality" if system.quality is None else f"quality {system.quality:.1%}"]
    shown = (name for name in system.metrics if not name.endswith("_calls"))
    parts += (f"{words.metric_name(n)} {words.amount(n, system.metrics[n])}" for n in shown)
    empty = f", {system.empty_cells:,} without a score" * bool(system.empty_cells)
    return f"{system.name}: {', '.join(parts)} ({words.counted(system.runs, 'run')}{empty})"


def _plot(found: ComparisonRecord, systems: list[System], metric: str) -> Plot:
    known = [
        (s.metrics[metric], -s.quality, s.name)
        for s in systems
        if s.quality is not None and metric in s.metrics
    ]
    roles: dict[str, Role] = {found.baseline.name: "baseline", found.candidate.name: "pick"}
    dots, best = [], 1.0
    for x, loss, name in sorted(known):
        dots.append(Dot(x, -loss, name, roles.get(name, "front" if loss < best else "other")))
        best = min(best, loss)
    return Plot(dots, metric, "quality", f"{words.metric_name(metric)} of a run", "quality")
