"""What is fixed before a check runs, what it finds, and the result that users get."""

from typing import Any, Literal

from fairtrial.core.address import address
from fairtrial.core.budget import Spent
from fairtrial.core.draws import Stream, study_stream
from fairtrial.core.goal import Goal, Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.finding import Finding

ArmName = Literal["baseline", "candidate"]

# A task is "worse" or "better" once that is proven. Otherwise it is "flaky" if an arm's own runs
# disagree, and "unsettled" if only the two arms do, or if no pair has both results.
TaskStatus = Literal["worse", "better", "flaky", "unsettled", "same"]


class CheckTerms(Record):
    """All that a check's verdict depends on, besides its runs."""

    method: str
    goal: Goal
    tasks: tuple[str, ...]  # their ids, in the order of the first sweep
    seed: int  # this check's own, so that its keyed draws are fresh
    pairs_ahead: int  # how many pairs are chosen before their results are known
    deterministic: bool = False  # as the user has declared it
    real_failures: tuple[str, ...] = ()
    production_retries: bool = False
    synthetic: bool = False
    # By field and value, the positions in `tasks` of each slice that the goal names.
    slices: dict[str, dict[str, tuple[int, ...]]] = {}  # noqa: RUF012

    @property
    def stream(self) -> Stream:
        return study_stream(self.seed)


def check_run_key(check: str, arm: ArmName, task: str, repetition: int) -> str:
    """The key of a check's run. It holds the check's id, so no other check can reuse the run."""
    return address("run", [check, arm, task, repetition])


class TaskFinding(Record):
    """How the arms compare on one task, in the score that changed or else in quality."""

    id: str
    status: TaskStatus
    score: str
    pairs: int  # in which both arms have the score
    baseline: float | None
    candidate: float | None
    repetition: int  # of the pair that shows the difference best


class CheckAssessment(Record):
    """A check's verdict, which `verify` derives again from the terms and the runs."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    finding: Finding
    tested_pairs: int  # those that the verdict rests on
    follow_up_pairs: int  # those that were run afterwards, to tell changed tasks from flaky ones
    exact: bool  # whether the agent's declared determinism decided it
    tasks: tuple[TaskFinding, ...]


class CheckedTask(TaskFinding):
    """A task's finding with its text. The outputs are left out if its status is "same"."""

    task: str
    baseline_output: str | None = None
    candidate_output: str | None = None


class CheckedArm(Record):
    """One arm, with means in which every task has the same weight."""

    name: str
    config: dict[str, Any]
    quality: float | None
    metrics: dict[str, float]
    runs: int
    unscored_runs: int


class CheckRecord(Record):
    """The result of a check. It is about these tasks only, and can never be approved."""

    kind: Literal["check"] = "check"
    study: str
    id: str
    method: str
    verdict: Verdict
    reasons: tuple[Reason, ...]
    goal: Goal
    commit: str | None  # of the baseline, if that is a git revision
    baseline: CheckedArm
    candidate: CheckedArm
    finding: Finding
    exact: bool
    pairs: int
    tasks: tuple[CheckedTask, ...]
    spent: Spent

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def regressed(self) -> bool:
        """Whether a claim is refuted, or a named slice is proven harmed."""
        harmed = any(effect.status == "harmed" for effect in self.finding.slices)
        return self.verdict == "fail" or harmed

    @property
    def worse(self) -> list[CheckedTask]:
        """The tasks that are proven to have got worse."""
        return [task for task in self.tasks if task.status == "worse"]

    @property
    def better(self) -> list[CheckedTask]:
        """The tasks that are proven to have got better."""
        return [task for task in self.tasks if task.status == "better"]

    @property
    def flaky(self) -> list[CheckedTask]:
        """The other tasks on which an arm's own runs disagree."""
        return [task for task in self.tasks if task.status == "flaky"]
