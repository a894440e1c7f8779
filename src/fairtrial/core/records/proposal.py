"""The proposal: all that is fixed before the first held-out run.

Its address covers the arms, the goal, the order of the tasks and the method, and the evidence names
that address. So nothing that decides a verdict can be chosen once a result has been seen.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from fairtrial.core.address import address
from fairtrial.core.draws import keyed_uniform, study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import LATENCY
from fairtrial.core.record import Options
from fairtrial.core.records.labels import LabelPlan
from fairtrial.core.records.options import DAY, Canary, Metering, Thresholds
from fairtrial.core.records.terms import Terms
from fairtrial.core.trace import Basis

MOST_TASKS = 1_000_000
MOST_RUNS = 5_000_000
UNSPECIFIED = "unspecified"
Condition = Literal["baseline", "candidate", "shadow"]


class Unit(NamedTuple):
    """One bet of the proof: a task's digest alone, or a group's with those of its tasks."""

    id: str
    tasks: tuple[str, ...]


class Slot(NamedTuple):
    """One planned run."""

    task: str
    repetition: int
    cache: str
    condition: Condition


class Forecast(NamedTuple):
    """The candidate's change in a metric on one task: the median, and a 90% interval."""

    task: str
    metric: str
    change: float
    low: float
    high: float


class Arm(Options):
    """A config as JSON, and its limits as `Limits.to_json` gives them."""

    config: dict[str, Any]
    limits: dict[str, Any] | None = None

    _released_fields = "config limits"

    @property
    def id(self) -> str:
        return address("config", self.config)

    def loaded_limits(self) -> Limits | None:
        return Limits(**self.limits) if self.limits else None


class Candidate(Arm):
    """`bounds` caps one run of each claimed metric: the baseline's, then this arm's."""

    bounds: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    enforced: tuple[bool, bool] = (False, False)  # whether limits hold the goal's metric to them
    forecasts: tuple[Forecast, ...] = Field(default=(), max_length=2 * MOST_TASKS)
    cost_basis: tuple[Basis, ...] = ()  # of the runs that the forecasts come from
    # The field and value of each slice that it seemed to harm in search. They only delay a stop.
    suspect_slices: tuple[tuple[str, str], ...] = ()
    largest_overruns: dict[str, float] = {}  # noqa: RUF012 (in search: see `Terms`)

    _released_fields = "config limits bounds enforced forecasts cost_basis"


class Protocol(Options):
    """How the evidence is to be gathered. `held_out` is in the order of the bets."""

    workload: str
    versions: dict[str, str]  # of the code, model, provider, scorer and environment
    search_tasks: tuple[str, ...] = Field(default=(), max_length=MOST_TASKS)
    held_out: tuple[Unit, ...] = Field(max_length=MOST_TASKS)
    planned: int = Field(ge=1)  # units, which the bets are sized for
    grouped: bool = False
    repetitions: int = Field(default=1, ge=1, le=10_000)
    cache_conditions: tuple[str, ...] = Field(default=(UNSPECIFIED,), min_length=1, max_length=64)
    shadow: bool = False
    real_failures: tuple[str, ...] = ()  # exceptions that are the baseline's own failure
    margin: float  # with `min_quality`, the quality gate
    min_quality: float = 0.0
    confidence: float = Field(default=0.95, gt=0, lt=1)  # of the bootstrap
    resamples: int = Field(default=1000, ge=1, le=20_000)
    seed: int = Field(default=0, ge=0)  # keys the schedule and the bootstrap
    synthetic: bool = False
    method: str = "betting/1"  # selects the code that decides the proof
    # The sliced fields, each with its values and how many units of `held_out` have each.
    slices: dict[str, dict[str, int]] = {}  # noqa: RUF012
    # How many of the first units set the candidate's `bounds`, where no earlier run could.
    bounding_units: int = Field(default=0, ge=0)
    metering: Metering | None = None
    unlabelled: LabelPlan | None = None  # if the held-out tasks have no labels

    _released_fields = """
        workload versions search_tasks held_out planned grouped repetitions cache_conditions
        shadow real_failures margin min_quality confidence resamples seed synthetic method
    """

    @model_validator(mode="after")
    def _within_size(self) -> Self:
        if (runs := self.runs(self.held_out)) > MOST_RUNS:
            raise ValueError(f"It plans {runs:,} runs, and at most {MOST_RUNS:,} are assessed")
        if self.planned > len(self.held_out):
            raise ValueError(f"It plans {self.planned:,} units, and lists {len(self.held_out):,}")
        if self.bounding_units > self.planned:
            raise ValueError(f"It sets its bounds on more than the {self.planned:,} planned units")
        return self

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """What runs on each task: both arms, and the baseline under shadow limits if asked."""
        if self.shadow:
            return ("baseline", "candidate", "shadow")
        return ("baseline", "candidate")

    def runs(self, units: Iterable[Unit]) -> int:
        """How many runs these units take."""
        per_task = self.repetitions * len(self.cache_conditions) * len(self.conditions)
        return per_task * sum(len(unit.tasks) for unit in units)

    def schedule(self, units: Iterable[Unit] | None = None) -> list[Slot]:
        """The runs of `units`, by default all, in the order in which they are to be started.

        The conditions of one pair go in keyed order, since a later one may find a cache warm.
        """
        slots = [
            Slot(task, repetition, cache, condition)
            for unit in (self.held_out if units is None else units)
            for task in unit.tasks
            for repetition in range(self.repetitions)
            for cache in self.cache_conditions
            for condition in self.conditions
        ]
        per_pair = len(self.conditions)
        draws = keyed_uniform(stream=study_stream(self.seed), keys=[tuple(slot) for slot in slots])
        orders = draws.reshape(-1, per_pair).argsort(axis=1).tolist()
        return [
            slots[per_pair * pair + position]
            for pair, order in enumerate(orders)
            for position in order
        ]


class Proposal(Options):
    """Candidates, safest first, with all that will decide them. Times are Unix seconds."""

    baseline: Arm
    candidates: tuple[Candidate, ...] = Field(min_length=1, max_length=10)
    goal: Goal
    protocol: Protocol
    thresholds: Thresholds = Thresholds()
    canary: Canary = Canary()
    frozen_at: float

    _released_fields = "baseline candidates goal protocol thresholds canary frozen_at"

    @property
    def address(self) -> str:
        return self.address_as("proposal")

    @property
    def expires_at(self) -> float:
        return self.frozen_at + self.thresholds.evidence_days * DAY

    @property
    def is_timed(self) -> bool:
        """Whether times are compared. If not, a shortlist may share the baseline's runs."""
        return LATENCY in self.goal.metrics or self.protocol.shadow

    @property
    def sliced_fields(self) -> list[str]:
        """The task fields in which every held-out observation must give its task's value."""
        return sorted({*self.goal.slices, *self.protocol.slices})

    def candidate(self, id: str) -> Candidate:
        by_id = {candidate.id: candidate for candidate in self.candidates}
        return by_id[id]

    def arm(self, candidate: Candidate, condition: Condition) -> Arm:
        """What runs under `condition` when `candidate` is tested."""
        if condition == "shadow":
            limits = (candidate.limits or {}) | {"mode": "shadow"}
            return Arm(config=self.baseline.config, limits=limits)
        return candidate if condition == "candidate" else self.baseline

    def terms(self, candidate: Candidate) -> Terms:
        bounds = candidate.bounds.get(self.goal.metric or "", (None, None))
        plan = self.protocol.unlabelled
        return Terms(
            goal=self.goal.model_copy(
                update={"margin": min(self.goal.margin, self.protocol.margin)}
            ),
            baseline_bound=bounds[0],
            candidate_bound=bounds[1],
            baseline_enforced=candidate.enforced[0],
            candidate_enforced=candidate.enforced[1],
            guard_bounds=candidate.bounds,
            largest_overruns=candidate.largest_overruns,
            planned=self.protocol.planned,
            grouped=self.protocol.grouped,
            skipped=self.protocol.bounding_units,
            labels=plan.labels if plan else None,
            judged_scores=plan.judged_scores if plan else (),
        )
