"""The read model: everything that a view may show of a result, as typed values.

A study, a check, a comparison and a release that awaits approval all fill `ReportData`. What they
have in common is a field of it, and what only one of them has is in its `subject`. A part that a
result lacks is None or empty, and views leave it out. The types of a page's larger panels are in
`details`.

Figures are numbers, and whatever a view branches on is a field of its own. Text here, such as a
reason's message or a task's output, is only ever displayed. The model is never stored, so its
fields can change freely.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from fairtrial.core.budget import Budget, Spent
    from fairtrial.core.goal import Goal, Reason, Verdict
    from fairtrial.core.records.changes import InputChange
    from fairtrial.core.records.check import CheckedTask, TaskStatus
    from fairtrial.core.records.finding import ClaimStatus, SliceEffect
    from fairtrial.core.records.replay import ReplayCheck
    from fairtrial.engine.summary import StudyStage
    from fairtrial.report.changes import FieldChange
    from fairtrial.report.details.checklist import Checklist
    from fairtrial.report.details.mattered import WhatMattered
    from fairtrial.report.details.spend import SpendBreakdown
    from fairtrial.report.details.tasks import TaskList
    from fairtrial.rollout import Status
    from fairtrial.rollout.decisions import Release
    from fairtrial.store.events import Contribution, Reuse

QUALITY = "quality"

# Quality or a further score within its margin, or a metric that is minimized, under a ceiling or
# within a guardrail.
ClaimType = Literal["quality", "score", "lower", "ceiling", "guardrail"]

# A reason restates how a claim stands, qualifies a pass, explains why there is no pass, or tells
# of another verdict.
ReasonRole = Literal["claim", "caveat", "obstacle", "earlier"]

# "front" is the Pareto front of quality against the metric, and "pick" is the chosen candidate.
ContenderRole = Literal["other", "front", "baseline", "pick"]


@dataclass(frozen=True, kw_only=True)
class ClaimResult:
    """One claim with its figures. The means are None if no task has a result for both arms."""

    name: str  # "quality", or the score's or the metric's
    kind: ClaimType
    status: ClaimStatus
    baseline: float | None  # for a ceiling or a guardrail, the mean that is allowed
    candidate: float | None
    difference: float | None  # the candidate's mean less `baseline`
    low: float  # `low` and `high` bound the true difference, at confidence `level`
    high: float
    level: float
    threshold: float | None  # the difference at which the claim turns false, if it is known
    claimed: bool = True  # a score with no margin is only shown
    uncapped_baseline: float | None = None  # a metric's means with every run counted in full
    uncapped_candidate: float | None = None
    runs_capped: int = 0
    change_only: bool = False  # on unlabelled inputs, where a tie leaves the means unknown

    @property
    def higher_is_better(self) -> bool:
        return self.kind in ("quality", "score")

    @property
    def uncapped_saving(self) -> float | None:
        """The share of a metric that the runs really saved, which caps could overstate."""
        if not self.uncapped_baseline or self.uncapped_candidate is None:
            return None
        return 1 - self.uncapped_candidate / self.uncapped_baseline


@dataclass(frozen=True, kw_only=True)
class ProofResult:
    """What the test of the claims found."""

    verdict: Verdict  # of the claims alone: a threshold or ineligible evidence can overrule it
    claims: Sequence[ClaimResult]  # quality first
    units: int
    grouped: bool  # whether a unit is a group of tasks
    shortlist: Sequence[Verdict] = ()  # of each candidate that was tested, safest first
    slices: Sequence[SliceEffect] = ()
    loss_bound: float | None = None  # the most quality that the candidate loses
    safe_share: float = 0.0  # of traffic, that it can serve within the margin

    @property
    def unit_noun(self) -> str:
        return "group" if self.grouped else "task"

    @property
    def harmed_slices(self) -> list[SliceEffect]:
        return [effect for effect in self.slices if effect.status == "harmed"]


@dataclass(frozen=True, kw_only=True)
class FurtherSpend:
    """What further runs are likely to cost. `usd` is 0 if runs are free, or their cost unknown."""

    usd: float
    runs: float


@dataclass(frozen=True, kw_only=True)
class ReportedReason:
    role: ReasonRole
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A config that search tried, or a system in a comparison, with its means."""

    role: ContenderRole
    quality: float | None
    metrics: Mapping[str, float]
    scores: Mapping[str, float] = field(default_factory=dict)  # besides quality
    name: str = ""  # a system has a name
    changes: Sequence[FieldChange] = ()  # a config is known by how it differs from the baseline
    verdict: Verdict | None = None
    tasks: int = 0
    runs: int = 0
    unscored_runs: int = 0
    id: str = ""  # a config's
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that search varied
    quality_change: float | None = None  # from the baseline's, on the tasks that both ran

    def mean(self, name: str) -> float | None:
        """The mean of quality or of a metric, if it was measured."""
        if name == QUALITY:
            return self.quality
        return self.metrics.get(name)


class GrowthPoint(NamedTuple):
    """A claim's figures on the first `units` alone."""

    units: int
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ClaimGrowth:
    """How a claim's estimate and its interval moved as the test went on."""

    claim: ClaimResult
    differences: Sequence[tuple[int, float]]  # the mean, by the number of units so far
    intervals: Sequence[GrowthPoint]


@dataclass(frozen=True, kw_only=True)
class LeaderAtSpend:
    """The config that led the search once this much had been spent."""

    usd: float
    runs: int
    leader: Contender


@dataclass(frozen=True, kw_only=True)
class StudySubject:
    """Where a study stands, and how its search went."""

    name: str
    goal: Goal
    stage: StudyStage
    found_candidate: bool  # whether a finished search picked something other than the baseline
    search_cut_short: bool  # whether a larger budget would have let search go on
    in_rollout: bool  # whether the report's canary is of this study's latest proposal
    spent: Spent
    budget: Budget | None
    configs_tried: int
    experts: Mapping[str, Contribution]
    reuse: Reuse
    canary_users: int | None = None  # the traffic that would fill the proposal's canary
    leaders: Sequence[LeaderAtSpend] = ()
    charted_metric: str | None = None  # that the configs are plotted against
    replay: ReplayCheck | None = None  # the last check of the code against its recorded runs


@dataclass(frozen=True, kw_only=True)
class ComparisonSubject:
    """Recorded systems, each tested against the baseline. The report is of the best one."""

    goal: Goal
    baseline: Contender
    candidates: Sequence[Contender]  # the best first
    tasks: int
    metrics: Sequence[str]  # those that the systems are compared on, the main one first
    reading_notes: Sequence[str]  # on how the files were read
    planned: int | None = None  # the units planned, if any number of looks is allowed


@dataclass(frozen=True, kw_only=True)
class ApprovalSubject:
    """A change that passed and awaits a signed yes or no."""

    release: Release
    canary_chance: float  # that an equally good candidate passes the canary
    doubts: Sequence[InputChange] = ()  # what has changed since the proof


@dataclass(frozen=True, kw_only=True)
class CheckSubject:
    """A change that was tested on a fixed suite. The report's standings are its two arms."""

    study: str
    goal: Goal
    commit: str | None  # of the baseline, if that is a git revision
    tasks: Sequence[CheckedTask]  # those that got worse first
    pairs: int
    exact: bool  # whether the agent's declared determinism decided it
    spent: Spent

    def tasks_that_are(self, *statuses: TaskStatus) -> list[CheckedTask]:
        return [task for task in self.tasks if task.status in statuses]


ReportSubject = StudySubject | ComparisonSubject | ApprovalSubject | CheckSubject


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """A result, as every view reads it."""

    subject: ReportSubject
    verdict: Verdict | None  # None until a study concludes
    stale: bool = False  # the code, the tasks or the options have changed since
    changes: Sequence[FieldChange] = ()  # from the baseline to the candidate
    proof: ProofResult | None = None
    reasons: Sequence[ReportedReason] = ()  # the deciding ones first
    remedies: Sequence[str] = ()  # what the reasons advise doing next
    standings: Sequence[Contender] = ()  # the baseline, then its best rival if there is one
    contenders: Sequence[Contender] = ()  # every config tried, or every system compared
    tasks: TaskList | None = None  # this and the next three are filled only for a page
    growth: Sequence[ClaimGrowth] = ()
    spend: SpendBreakdown | None = None
    mattered: WhatMattered | None = None
    checklist: Checklist | None = None
    canary: Status | None = None  # the study's latest

    @property
    def claims(self) -> Sequence[ClaimResult]:
        if self.proof is None:
            return ()
        return self.proof.claims
