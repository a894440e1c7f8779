"""Where a study stands, in plain words: the verdict, how sure it is, its cost, and what is next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.replay import ReplayCheck
from fairtrial.core.text import utc_time
from fairtrial.report import words
from fairtrial.report.changes import describe_changes
from fairtrial.report.model import Contender, ProofResult, ReportData, StudySubject
from fairtrial.report.wording.bound import bound_facts, open_finding, rollout_steps
from fairtrial.report.wording.claims import refuted_names, score_guarantees
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.wording.rollout import canary_stage


@dataclass(frozen=True)
class StudyWording:
    """The `Wording` of a study."""

    report: ReportData
    study: StudySubject

    def title(self) -> str:
        return self.study.name

    def headline(self) -> str:
        verdict = self.report.verdict
        proof = self.report.proof
        if verdict is None:
            return f"{self.study.name}: {self._stage()}"
        if proof is None:
            return "INCONCLUSIVE: nothing was put to the proof. The baseline stays."
        if verdict == "inconclusive" and self._awaits_labels:
            return "INCONCLUSIVE: the proof awaits labels. The baseline stays."
        if verdict != proof.verdict:
            if verdict == "fail":
                return "FAIL: the evidence breaches a threshold. The baseline stays."
            if any(effect.blocks_pass for effect in proof.harmed_slices):
                return (
                    "INCONCLUSIVE: the claims hold on average, but a slice is proven harmed. "
                    "The baseline stays."
                )
            return (
                f"{verdict.upper()}: the evidence is not eligible for a pass. The baseline stays."
            )
        if verdict == "inconclusive":
            if shown := open_finding(proof, self.study.goal, "the candidate"):
                return f"INCONCLUSIVE: {shown}"
            return "INCONCLUSIVE: the candidate is neither proven nor refuted. The baseline stays."
        if verdict == "fail":
            refuted = refuted_names(proof.claims)
            return f"FAIL: the candidate is proven worse on {refuted}. The baseline stays."
        return self._pass_headline(proof)

    def standings(self) -> Iterator[Fact]:
        if self.report.proof is not None:
            return  # held-out figures supersede the search's
        for contender in self.report.standings:
            means = self._search_means(contender)
            if contender.role == "baseline":
                yield Fact(FactKind.BASELINE, means)
            elif contender.role == "pick":
                caution = "optimistic, as every winner's figures are"
                yield Fact(FactKind.CANDIDATE, f"{means} ({caution})")
            else:
                yield Fact(FactKind.NEAREST, f"{describe_changes(contender.changes)}: {means}")

    def confidence(self) -> Iterator[Fact]:
        proof = self.report.proof
        if proof is None:
            return
        if self.report.verdict == proof.verdict:
            yield from bound_facts(proof, self.study.goal)
        units = words.held_out_units(proof.units, grouped=proof.grouped)
        text = f"Tested on {units} that search never saw."
        if not self.report.standings:
            text = f"Tested on {units}, with no search; the candidate must not be tuned on them."
        # The error rate is that of the claims' test, so it says nothing of an overruled verdict.
        if self.report.verdict == proof.verdict and proof.verdict != "inconclusive":
            truth = "does not meet" if proof.verdict == "pass" else "meets"
            text += (
                f" A candidate that {truth} the goal gets this verdict at most "
                f"{100 * self.study.goal.alpha:g}% of the time."
            )
        yield Fact(FactKind.HOW_SURE, text)
        if len(proof.shortlist) > 1:
            yield Fact(FactKind.SHORTLIST, f"Safest first: {', '.join(proof.shortlist)}.")

    def closing(self) -> Iterator[Fact]:
        if self.study.stage != "new":
            yield Fact(FactKind.SPENT, self._spend())
        yield from self._experts()
        reused = describe_reuse(self.study)
        if reused:
            yield Fact(FactKind.REUSED, reused)
        if self.study.replay is not None and self.study.replay.replayed:
            yield Fact(FactKind.REPLAY, _describe_replay(self.study.replay))
        if self.study.in_rollout and self.report.canary:
            stage = canary_stage(self.report.canary)
            yield Fact(FactKind.ROLLOUT, stage[0].upper() + stage[1:])
        else:
            for step in self._next_steps():
                yield Fact(FactKind.NEXT, step)

    @property
    def _awaits_labels(self) -> bool:
        return any(reported.reason.code == "labels_needed" for reported in self.report.reasons)

    def _stage(self) -> str:
        if self.study.stage == "new":
            return "nothing has been run yet."
        if self.study.stage == "searching":
            return "search is under way, or was stopped by an error or by hand."
        if self.study.stage == "proving":
            return "the proof is under way, or was interrupted."
        if self.study.found_candidate:
            return "search found a candidate, which is not yet proven."
        return "search found nothing worth proving."

    def _pass_headline(self, proof: ProofResult) -> str:
        proven = score_guarantees(proof.claims)
        for claim in proof.claims:
            name = words.metric_name(claim.name)
            if claim.kind == "ceiling":
                proven.append(f"keeps {name} under the ceiling")
            elif claim.kind == "lower" and claim.uncapped_saving is not None:
                proven.insert(0, f"lowers {name} by about {claim.uncapped_saving:.0%}")
            elif claim.kind == "lower":
                proven.insert(0, f"lowers {name}")
        headline = f"PASS: the candidate {words.listed(proven)}"
        if proof.grouped:
            headline += f", over {words.counted(proof.units, 'group')} weighted equally"
        return f"{headline}."

    def _search_means(self, contender: Contender) -> str:
        means = []
        if contender.quality is not None:
            means.append(f"quality {contender.quality:.1%}")
        means += [f"{score} {mean:.1%}" for score, mean in contender.scores.items()]
        metric = self.study.goal.metric
        if metric and metric in contender.metrics:
            means.append(words.named_amount(metric, contender.metrics[metric]))
        tasks = words.counted(contender.tasks, "search task")
        return f"{', '.join(means) or 'no result'} on {tasks}"

    def _spend(self) -> str:
        spent = self.study.spent
        text = f"{words.money_and_runs(spent)} and {words.duration(spent.seconds)}"
        if self.study.budget:
            text += f", of {words.budget_caps(self.study.budget)}"
        if not self.study.configs_tried and self.report.changes:
            return text
        return f"{text}; {words.counted(self.study.configs_tried, 'config')} tried"

    def _experts(self) -> Iterator[Fact]:
        """Who found the pick, where that tells one expert from another."""
        experts = self.study.experts
        finders = [name for name, contribution in experts.items() if contribution.found_pick]
        active = [name for name, contribution in experts.items() if contribution.tried]
        if finders and set(active) - set(finders):
            yield Fact(FactKind.EXPERTS, f"The pick came from {' and '.join(finders)}.")

    def _next_steps(self) -> Sequence[str]:
        if self.report.stale:
            return self.report.remedies or ["`fairtrial run` takes up the study as it now stands."]
        if self.report.verdict == "pass":
            approve = "`fairtrial approve` shows the change for a signed yes or no."
            return [f"{approve} A pass changes nothing."]
        if self.report.proof is not None:
            steps = rollout_steps(self.report.proof, self.study.canary_users)
            if self._awaits_labels:
                return [*self.report.remedies, *steps]
            return [*steps, *self.report.remedies]
        if self.report.verdict is not None:
            return self.report.remedies
        if self.study.stage == "new":
            return ["`fairtrial run` starts it."]
        if self.study.stage != "searched":
            return ["`fairtrial run` resumes it."]
        if self.study.found_candidate:
            return ["`fairtrial prove` tests the candidate on the held-out tasks."]
        if self.study.search_cut_short:
            return ["Widen the space or the margin, or raise the budget"]
        return ["Widen the space or the margin"]


def _describe_replay(check: ReplayCheck) -> str:
    found = "no change of behaviour"
    if check.outcome == "changed":
        found = "a change of behaviour"
    runs = words.counted(check.recorded, "recorded run")
    return f"Last checked on {utc_time(check.at)}: {found} in {check.replayed:,} of {runs}."


def describe_reuse(study: StudySubject) -> str | None:
    """The runs and steps that were not paid for again, or None if there are none."""
    reuse = study.reuse
    reused = []
    if reuse.runs:
        reused.append(words.counted(reuse.runs, "whole run"))
    if reuse.steps:
        reused.append(f"{reuse.steps:,} of {words.counted(reuse.steps + reuse.steps_run, 'step')}")
    if not reused:
        return None

    savings = []
    for metric in dict.fromkeys([COST, study.goal.metric or COST]):
        saved = reuse.saved.get(metric)
        if not saved:
            continue
        saving = words.amount(metric, saved)
        if metric not in (COST, LATENCY):  # whose units say what they are
            saving += f" {words.metric_name(metric)}"
        savings.append(saving)

    text = " and ".join(reused)
    if savings:
        text += f", which saved {' and '.join(savings)}"
    return text
