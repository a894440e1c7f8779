"""What recorded results show, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.core.outcome import COST
from fairtrial.report import words
from fairtrial.report.model import ComparisonSubject, Contender, ReportData
from fairtrial.report.wording.claims import refuted_names
from fairtrial.report.wording.facts import Fact, FactKind


@dataclass(frozen=True)
class ComparisonWording:
    """The `Wording` of a comparison."""

    report: ReportData
    comparison: ComparisonSubject

    def title(self) -> str:
        return f"{self.comparison.candidates[0].name} against {self.comparison.baseline.name}"

    def headline(self) -> str:
        baseline = self.comparison.baseline.name
        candidate = self.comparison.candidates[0].name
        if self.report.verdict == "pass":
            return f"PASS: {candidate} {self._proven()} {baseline}."
        # The report is of the best system, so the others did no better than its verdict.
        if self.report.verdict == "fail":
            if self._tests_several:
                return f"FAIL: every system is proven worse than {baseline}."
            refuted = refuted_names(self.report.claims)
            return f"FAIL: {candidate} is proven worse than {baseline} on {refuted}."
        if self._tests_several:
            return f"INCONCLUSIVE: no system is proven able to replace {baseline}."
        return (
            f"INCONCLUSIVE: {candidate} is neither proven nor refuted as able to replace "
            f"{baseline}."
        )

    def standings(self) -> Iterator[Fact]:
        baseline, candidate = self.report.standings
        yield Fact(FactKind.BASELINE, _means(baseline))
        yield Fact(FactKind.CANDIDATE, _means(candidate))

    def confidence(self) -> Iterator[Fact]:
        chance = f"{100 * self.comparison.goal.alpha:g}%"
        if self._tests_several:
            chance += f", across all {len(self.comparison.candidates)} systems tested"
        yield Fact(
            FactKind.HOW_SURE,
            f"On {words.counted(self.comparison.tasks, 'task')}. A wrong pass has a chance of at "
            f"most {chance}, if nobody chose the candidate by these tasks.",
        )

    def closing(self) -> Iterator[Fact]:
        if not self.comparison.goal.minimize and COST in self.comparison.baseline.metrics:
            hint = "Only quality was judged. `--minimize cost_usd` would test the saving too."
            yield Fact(FactKind.NOTE, hint)
        for note in self.comparison.reading_notes:
            yield Fact(FactKind.NOTE, note)
        if self.report.verdict != "pass":
            for remedy in self.report.remedies:
                yield Fact(FactKind.NEXT, remedy)
        if self._tests_several:
            for system in self.comparison.candidates:
                yield Fact(FactKind.SYSTEMS, f"{system.verdict:<12}  {_means(system)}")

    @property
    def _tests_several(self) -> bool:
        return len(self.comparison.candidates) > 1

    def _proven(self) -> str:
        """What a pass proves, as the words between the two systems' names."""
        goal = self.comparison.goal
        if goal.margin:
            quality = f"loses no more than {100 * goal.margin:g} points of quality against"
        else:
            quality = "has higher quality than"
        if goal.minimize:
            return f"lowers {words.metric_name(goal.minimize)}, and {quality}"
        return quality


def _means(system: Contender) -> str:
    means = ["no quality" if system.quality is None else f"quality {system.quality:.1%}"]
    for metric, mean in system.metrics.items():
        if not metric.endswith("_calls"):  # counts of calls would crowd the line
            means.append(words.named_amount(metric, mean))
    runs = words.counted(system.runs, "run")
    if system.unscored_runs:
        runs += f", {system.unscored_runs:,} without a score"
    return f"{system.name}: {', '.join(means)} ({runs})"
