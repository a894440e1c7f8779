"""What a check shows, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairtrial.core.records.check import CheckedTask, TaskStatus
from fairtrial.report import words
from fairtrial.report.model import CheckSubject, ProofResult, ReportData
from fairtrial.report.wording.claims import refuted_names
from fairtrial.report.wording.facts import Fact, FactKind

TASK_HEADER = ("Task", "Finding", "Mean score", "Baseline's output", "Candidate's output")

_FINDINGS: dict[TaskStatus, str] = {
    "worse": "got worse",
    "better": "got better",
    "flaky": "flaky",
    "unsettled": "not settled",
    "same": "unchanged",
}
_TASKS_IN_A_TERMINAL = 5  # of each kind
_LONGEST_IN_A_TERMINAL = 80  # characters


@dataclass(frozen=True)
class CheckWording:
    """The `Wording` of a check."""

    report: ReportData
    check: CheckSubject

    def title(self) -> str:
        baseline, candidate = self.report.standings
        return f"{self.check.study}: {candidate.name} against {baseline.name}"

    def headline(self) -> str:
        baseline, candidate = (arm.name for arm in self.report.standings)
        count = len(self.check.tasks)
        scope = "on this task" if count == 1 else f"on these {count:,} tasks"
        if self.report.verdict == "pass":
            return f"PASS: {scope}, {candidate} {self._guarantees()} against {baseline}."
        if self.report.verdict == "fail":
            refuted = [claim for claim in self.report.claims if claim.status == "refuted"]
            if all(claim.kind == "lower" for claim in refuted):
                return (
                    f"FAIL: {scope}, {candidate} is proven not to lower "
                    f"{refuted_names(refuted)} against {baseline}."
                )
            return (
                f"FAIL: {scope}, {candidate} is proven worse than {baseline} on "
                f"{refuted_names(refuted)}, by more than is allowed."
            )
        if self._proof.harmed_slices:
            return f"INCONCLUSIVE: {scope}, {candidate} is proven to harm a slice."
        return (
            f"INCONCLUSIVE: {scope}, {candidate} is neither proven as good as {baseline} nor "
            "proven worse."
        )

    def standings(self) -> Iterator[Fact]:
        baseline, candidate = self.report.standings
        if self.check.commit is not None:
            yield Fact(FactKind.BASELINE, f"{baseline.name}, at commit {self.check.commit[:12]}")
        changes = []
        for metric, before in baseline.metrics.items():
            after = candidate.metrics[metric]
            change = f"{words.named_amount(metric, before)} -> {words.amount(metric, after)}"
            changes.append(f"{change} ({after / before - 1:+.0%})" if before else change)
        if changes:
            yield Fact(FactKind.USAGE, f"Means for a run, with no test: {', '.join(changes)}")

    def confidence(self) -> Iterator[Fact]:
        yield Fact(FactKind.TASKS, self._task_counts())
        yield from self._named_tasks("worse", FactKind.WORSE)
        yield from self._named_tasks("better", FactKind.BETTER)
        if self.report.verdict != "pass" and not self.check.tasks_that_are("worse"):
            yield from self._named_tasks("unsettled", FactKind.UNSETTLED)
        pairs = f"{words.counted(self.check.pairs, 'pair')} of fresh runs"
        basis = f"A wrong pass has a chance of at most {100 * self.check.goal.alpha:g}%."
        if self.check.exact:
            basis = "It is exact if the agent is deterministic, as declared; repeated runs agreed."
        yield Fact(
            FactKind.HOW_SURE,
            f"On {pairs}. {basis} It says nothing of other tasks, and cannot be approved for a "
            "rollout.",
        )

    def closing(self) -> Iterator[Fact]:
        yield Fact(FactKind.SPENT, words.money_and_runs(self.check.spent))
        for remedy in self.report.remedies:
            yield Fact(FactKind.NEXT, remedy)

    @property
    def _proof(self) -> ProofResult:
        assert self.report.proof is not None  # every check has a finding
        return self.report.proof

    def _guarantees(self) -> str:
        proven: list[str] = []
        for claim in self.report.claims:
            name = words.metric_name(claim.name)
            if claim.kind == "lower":
                proven.insert(0, f"lowers {name} by about {claim.uncapped_saving or 0:.0%}")
            elif claim.kind == "guardrail":
                proven.insert(0, f"keeps {name} within its guardrail")
            elif claim.threshold:
                proven.append(f"loses no more than {-100 * claim.threshold:g} points of {name}")
            else:
                proven.append(f"loses no {name}")
        return words.listed(proven)

    def _task_counts(self) -> str:
        counts = [
            f"{len(tasks):,} {finding}"
            for status, finding in _FINDINGS.items()
            if (tasks := self.check.tasks_that_are(status))
        ]
        return ", ".join(counts)

    def _named_tasks(self, status: TaskStatus, kind: FactKind) -> Iterator[Fact]:
        tasks = self.check.tasks_that_are(status)
        for task in tasks[:_TASKS_IN_A_TERMINAL]:
            text, _, means, before, after = task_row(task, longest=_LONGEST_IN_A_TERMINAL)
            outputs = f'; output "{before}" -> "{after}"' if before or after else ""
            yield Fact(kind, f"{text}: {means}{outputs}")
        if unshown := tasks[_TASKS_IN_A_TERMINAL:]:
            yield Fact(kind, f"and {len(unshown):,} more, which --report and --json list")


def task_row(task: CheckedTask, *, longest: int | None = None) -> Sequence[str]:
    """The cells under `TASK_HEADER`, with the user's text cut to `longest` characters."""

    def shown(text: str | None) -> str:
        return words.shortened(text or "", longest) if longest else text or ""

    means = "no pair has both results"
    if task.baseline is not None and task.candidate is not None:
        pairs = words.counted(task.pairs, "pair")
        means = f"{task.score} {task.baseline:.0%} -> {task.candidate:.0%} in {pairs}"
    finding = _FINDINGS[task.status]
    return (
        shown(task.task),
        finding,
        means,
        shown(task.baseline_output),
        shown(task.candidate_output),
    )
