"""Makes a check's result from its assessment, with the text of its tasks and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairtrial.core.budget import Spent
from fairtrial.core.goal import Reason
from fairtrial.core.kept_text import kept_text
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.check import (
    ArmName,
    CheckAssessment,
    CheckedArm,
    CheckedTask,
    CheckRecord,
)
from fairtrial.core.tasks import Task
from fairtrial.proof.claims import metric_claim
from fairtrial.proof.suite.effects import suite_means
from fairtrial.proof.suite.follow_up import FollowUp
from fairtrial.proof.suite.method import SuiteTest
from fairtrial.proof.suite.pairs import SuitePair, SuiteRun
from fairtrial.store.events import CheckBegun

_LEAST_KNOWN_SHARE = 0.9


def check_record(
    study: str,
    begun: CheckBegun,
    assessment: CheckAssessment,
    *,
    test: SuiteTest,
    follow_up: FollowUp,
    tasks: Sequence[Task],
    names: Mapping[ArmName, str],
    remarks: Sequence[Reason],
    spent: Spent,
    keep_text: int,
) -> CheckRecord:
    pairs = [*test.pairs, *follow_up.pairs]
    finding = assessment.finding
    metrics = _metric_means(test.pairs, [COST, LATENCY, "tokens", *begun.terms.goal.metrics])

    def arm(name: ArmName, config: dict[str, Any], quality: float | None) -> CheckedArm:
        runs: list[SuiteRun] = [getattr(pair, name) for pair in pairs]
        return CheckedArm(
            name=names[name],
            config=config,
            quality=quality,
            metrics=metrics[name],
            runs=len(runs),
            unscored_runs=sum(run.score is None for run in runs),
        )

    return CheckRecord(
        study=study,
        id=begun.course,
        method=begun.terms.method,
        verdict=assessment.verdict,
        reasons=(*assessment.reasons, *remarks),
        goal=begun.terms.goal,
        commit=begun.commit,
        baseline=arm("baseline", begun.baseline, finding.quality.baseline),
        candidate=arm("candidate", begun.candidate, finding.quality.candidate),
        finding=finding,
        exact=assessment.exact,
        pairs=len(pairs),
        tasks=tuple(_with_text(assessment, pairs, tasks, keep_text)),
        spent=spent,
    )


def _metric_means(pairs: Sequence[SuitePair], names: Sequence[str]) -> dict[str, dict[str, float]]:
    """By arm, the mean of each metric that nearly all pairs have. The rest may be any size."""
    by_arm: dict[str, dict[str, float]] = {"baseline": {}, "candidate": {}}
    for name in names:
        column = metric_claim("lower", name, baseline_bound=0, candidate_bound=0)
        known = sum(
            name in pair.baseline.metrics and name in pair.candidate.metrics for pair in pairs
        )
        if known >= _LEAST_KNOWN_SHARE * len(pairs) and (means := suite_means(column, pairs)):
            by_arm["baseline"][name], by_arm["candidate"][name] = means
    return by_arm


def _with_text(
    assessment: CheckAssessment, pairs: Sequence[SuitePair], tasks: Sequence[Task], keep_text: int
) -> list[CheckedTask]:
    contents = {task.id: task.content for task in tasks}
    by_slot = {(tasks[pair.task].id, pair.repetition): pair for pair in pairs}
    checked = []
    for found in assessment.tasks:
        outputs: dict[str, Any] = {}
        pair = by_slot.get((found.id, found.repetition))
        if pair is not None and found.status != "same":
            outputs = {
                "baseline_output": _shown(pair.baseline),
                "candidate_output": _shown(pair.candidate),
            }
        text = kept_text(contents[found.id], keep_text).text or f"task {found.id[:8]}"
        checked.append(CheckedTask(**dict(found), task=text, **outputs))
    return checked


def _shown(run: SuiteRun) -> str | None:
    return run.error if run.output is None else run.output
