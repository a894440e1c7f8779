"""What recorded results show, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.core.outcome import COST
from fairtrial.report import words
from fairtrial.report.model import ComparisonSubject, Contender, ProofResult, ReportData
from fairtrial.report.wording.bound import bound_facts, open_finding, share_step
from fairtrial.report.wording.claims import refuted_names, score_guarantees
from fairtrial.report.wording.facts import Fact, FactKind

# What these warn of is outside the verdict, so their remedies matter after a pass too.
_WARNING_CODES = ("near_copies", "slice_harm_noted", "unclaimed_score_fell", "unused_column_fell")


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
            return self._pass_headline()
        # The report is of the best system, so the others did no better than its verdict.
        if self.report.verdict == "fail":
            if self._tests_several:
                return f"FAIL: every system is proven worse than {baseline}."
            refuted = refuted_names(self.report.claims)
            return f"FAIL: {candidate} is proven worse than {baseline} on {refuted}."
        if self._proof.verdict == "pass":
            obstacle = "a check withheld the pass"
            if any(effect.blocks_pass for effect in self._proof.harmed_slices):
                obstacle = "a slice is proven harmed"
            return (
                f"INCONCLUSIVE: {candidate} is not proven able to replace {baseline}, because "
                f"{obstacle}."
            )
        shown = open_finding(self._proof, self.comparison.goal, candidate)
        if self._tests_several:
            headline = f"INCONCLUSIVE: no system is proven able to replace {baseline}."
            return f"{headline} The nearest: {shown}" if shown else headline
        if shown:
            return f"INCONCLUSIVE: against {baseline}, {shown}"
        return (
            f"INCONCLUSIVE: {candidate} is neither proven nor refuted as able to replace "
            f"{baseline}."
        )

    def standings(self) -> Iterator[Fact]:
        baseline, candidate = self.report.standings
        yield Fact(FactKind.BASELINE, _means(baseline))
        yield Fact(FactKind.CANDIDATE, _means(candidate))

    def confidence(self) -> Iterator[Fact]:
        if self.report.verdict == self._proof.verdict:
            yield from bound_facts(self._proof, self.comparison.goal)
        chance = f"{100 * self.comparison.goal.alpha:g}%"
        if self._tests_several:
            chance += f", across all {len(self.comparison.candidates)} systems tested"
        sample = words.counted(self.comparison.tasks, "task")
        if self._proof.grouped:
            sample = f"{words.counted(self._proof.units, 'group')} of {sample} in all"
        if self.comparison.planned is None:
            looks = "This is one look: adding tasks and comparing again would raise that chance."
        else:
            sample += f", in file order, with {self.comparison.planned:,} planned"
            looks = (
                "That covers any number of looks with the same systems and options, if the "
                f"{self._proof.unit_noun}s are in a random order and new ones are only appended."
            )
        yield Fact(
            FactKind.HOW_SURE,
            f"On {sample}. A wrong pass has a chance of at most {chance}, if nobody chose the "
            f"candidate by these tasks. {looks}",
        )

    def closing(self) -> Iterator[Fact]:
        if not self.comparison.goal.minimize and COST in self.comparison.baseline.metrics:
            judged = "the scores were" if self.comparison.goal.margins else "quality was"
            hint = f"Only {judged} judged. `--minimize cost_usd` would test the saving too."
            yield Fact(FactKind.NOTE, hint)
        for note in self.comparison.reading_notes:
            yield Fact(FactKind.NOTE, note)
        if self.report.verdict != "pass":
            for remedy in (*share_step(self._proof), *self.report.remedies):
                yield Fact(FactKind.NEXT, remedy)
        else:
            for reported in self.report.reasons:
                if reported.reason.code in _WARNING_CODES:
                    yield Fact(FactKind.NEXT, reported.reason.remedy)
        if self._tests_several:
            for system in self.comparison.candidates:
                yield Fact(FactKind.SYSTEMS, f"{system.verdict:<12}  {_means(system)}")

    @property
    def _tests_several(self) -> bool:
        return len(self.comparison.candidates) > 1

    @property
    def _proof(self) -> ProofResult:
        assert self.report.proof is not None  # every comparison has a finding
        return self.report.proof

    def _pass_headline(self) -> str:
        proven = score_guarantees(self._proof.claims)
        *_, last_score = (
            claim for claim in self._proof.claims if claim.higher_is_better and claim.claimed
        )
        preposition = "against" if last_score.threshold else "than"
        for claim in self._proof.claims:
            if claim.kind == "lower":
                saving = f"lowers {words.metric_name(claim.name)}"
                if claim.uncapped_saving is not None:
                    saving += f" by about {claim.uncapped_saving:.0%}"
                proven.insert(0, saving)
        candidate = self.comparison.candidates[0].name
        headline = (
            f"PASS: {candidate} {words.listed(proven)} {preposition} "
            f"{self.comparison.baseline.name}"
        )
        if self._proof.grouped:
            headline += f", over {words.counted(self._proof.units, 'group')} weighted equally"
        return f"{headline}."


def _means(system: Contender) -> str:
    means = ["no quality" if system.quality is None else f"quality {system.quality:.1%}"]
    for metric, mean in system.metrics.items():
        if not metric.endswith("_calls"):  # counts of calls would crowd the line
            means.append(words.named_amount(metric, mean))
    runs = words.counted(system.runs, "run")
    if system.unscored_runs:
        runs += f", {system.unscored_runs:,} without a score"
    return f"{system.name}: {', '.join(means)} ({runs})"
