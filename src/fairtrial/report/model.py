"""The read model: everything that a view may show of a result, as typed values.

A study, a check, a comparison and a release that awaits approval all fill `ReportData`. What they
have in common is a field of it, and what only one of them has is in its `subject`. A part that a
result lacks is None or empty, and views leave it out.

Figures are numbers, and whatever a view branches on is a field of its own. Text here, such as a
reason's message or a task's output, is only ever displayed. The model is never stored, so its
fields can change freely.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from fairtrial.audit.traces import TraceLine
    from fairtrial.core.budget import Budget, Spent
    from fairtrial.core.goal import Goal, Reason, Verdict
    from fairtrial.core.records.changes import InputChange
    from fairtrial.core.records.check import CheckedTask, TaskStatus
    from fairtrial.core.records.evidence import Accuracy
    from fairtrial.core.records.finding import ClaimStatus, SliceEffect
    from fairtrial.core.records.replay import ReplayCheck
    from fairtrial.engine.summary import StudyStage
    from fairtrial.report.changes import FieldChange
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

CheckOutcome = Literal["met", "unmet", "noted"]

# How the candidate did on a task. Only a check, which proves it task by task, has the last two.
TaskChange = Literal["worse", "better", "same", "missing", "unsettled", "flaky"]

# A setting "matters" if an effect of it stands out from the noise. It is "idle" if every effect is
# known to be small, and "confounded" if search never changed it apart from another.
SettingFinding = Literal["matters", "idle", "unclear", "confounded"]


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
    change_only: bool = False  # on unlabelled inputs, where no mean of quality is known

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


class Measure(NamedTuple):
    """A score or a metric. The two kinds may share a name."""

    name: str
    is_score: bool


@dataclass(frozen=True)
class ShownText:
    """An input, an output or feedback. `text` is empty if none of it was kept."""

    text: str
    is_cut: bool = False
    length: int | None = None  # of the whole, if it is cut and that is known
    digest: str | None = None  # likewise

    @property
    def is_whole_or_digested(self) -> bool:
        return not self.is_cut or self.digest is not None


@dataclass(frozen=True, kw_only=True)
class ShownRun:
    status: str
    values: Mapping[Measure, float]  # without a quality, the test counts the run as missing
    output: ShownText | None = None
    feedback: ShownText | None = None
    error: str | None = None
    retries: int = 0
    trace: Sequence[TraceLine] = ()

    @property
    def quality(self) -> float | None:
        return self.values.get(Measure(QUALITY, is_score=True))


class ShownPair(NamedTuple):
    """A run of each arm on one task. Recorded runs are paired by rank, and have no repetition."""

    baseline: ShownRun | None
    candidate: ShownRun | None
    repetition: int | None = None

    @property
    def has_equal_outputs(self) -> bool:
        if self.baseline is None or self.candidate is None or self.baseline.output is None:
            return False
        output = self.baseline.output
        return output == self.candidate.output and output.is_whole_or_digested

    @property
    def differs_only_past_the_cut(self) -> bool:
        """Whether the outputs look alike, though their digests show that they are not."""
        old, new = (run.output if run else None for run in (self.baseline, self.candidate))
        if old is None or new is None or old.digest is None or new.digest is None:
            return False
        return old.text == new.text and old.digest != new.digest


@dataclass(frozen=True, kw_only=True)
class TaskDetail:
    """What a task opens to."""

    input: ShownText | None
    pairs: Sequence[ShownPair]  # a few that differ from each other, the most telling first
    # Of every run, in the order of the repetitions.
    baseline_qualities: Sequence[float | None] = ()
    candidate_qualities: Sequence[float | None] = ()


@dataclass(frozen=True, kw_only=True)
class TaskRow:
    """One task, with each arm's means."""

    number: int  # from 1, in the order of the test
    id: str
    title: str
    change: TaskChange
    tags: Sequence[TaskChange]  # `change`, then "flaky" or "missing" if some of its runs are
    slices: Sequence[tuple[str, str]]  # by field and value
    baseline: Mapping[Measure, float]
    candidate: Mapping[Measure, float]
    detail: TaskDetail | None = None  # None past the size of a page


@dataclass(frozen=True, kw_only=True)
class TaskList:
    """The tasks of a test, with the greatest loss first. A very large test lacks the last."""

    rows: Sequence[TaskRow]
    measures: Sequence[Measure]  # the scores, then the metrics
    total: int  # listed or not
    counts: Mapping[TaskChange, int]  # of the tasks with each tag, listed or not
    blind: int = 0  # further tasks, which are withheld since their pair awaits a label
    only_losses: bool = False  # whether the result was saved without its other tasks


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


class SpendShare(NamedTuple):
    """What a run of each arm spends on one step or one model, on average."""

    name: str | None  # None for what is in no step, or in no metered model call
    baseline: float
    candidate: float


@dataclass(frozen=True, kw_only=True)
class SpendBreakdown:
    """Each list adds up to the arms' means, and is empty if it would have no named part."""

    metric: str  # dollars, unless no run has a cost
    by_step: Sequence[SpendShare]
    by_model: Sequence[SpendShare]
    scorer: SpendShare | None  # which is spent besides
    tasks: int
    unknown_runs: int  # that lack the metric, and are left out


class EstimatedChange(NamedTuple):
    """An estimate with a rough 95% interval: of quality as a difference, of a metric as a share."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class SettingEffect:
    """What search's runs suggest that one change from the baseline does."""

    change: FieldChange
    quality: EstimatedChange
    metric: EstimatedChange | None
    saving_share: float | None = None  # for a change of the pick, its part of the pick's saving
    confounded_with: str | None = None


@dataclass(frozen=True, kw_only=True)
class SettingReport:
    path: str
    finding: SettingFinding
    effects: Sequence[SettingEffect]
    equal_pairs: int = 0  # of runs that differed only in it, if that is how it is known to be idle


@dataclass(frozen=True, kw_only=True)
class WhatMattered:
    metric: str | None
    settings: Sequence[SettingReport]  # those that matter most first
    pick: Sequence[SettingEffect]  # if it has several changes; the greatest saving first
    configs: int
    small_quality: float  # the effects below which a setting is idle
    small_metric: float


@dataclass(frozen=True, kw_only=True)
class EvidenceCheck:
    """One requirement of a pass, and the reasons that bear on it."""

    requirement: str
    outcome: CheckOutcome
    reasons: Sequence[Reason]


@dataclass(frozen=True, kw_only=True)
class Checklist:
    """How a study's evidence met each requirement, with the addresses that identify it."""

    checks: Sequence[EvidenceCheck]
    forecast_accuracy: Mapping[str, Accuracy]  # by metric
    other_reasons: Sequence[tuple[CheckOutcome, Reason]]  # those that belong to no check
    proposal: str
    evidence: str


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
