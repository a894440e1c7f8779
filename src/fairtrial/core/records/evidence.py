"""What is gathered after the freeze, and sealed with its proposal's address.

A verdict is derived from a proposal and its evidence alone, with no store and no agent. Whatever
can change a verdict must therefore be a field of one of the two, or `verify` could not derive it.
"""

import time
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field

from fairtrial.core.outcome import RunStatus
from fairtrial.core.record import Options
from fairtrial.core.records.labels import PairState
from fairtrial.core.records.proposal import (
    MOST_RUNS,
    MOST_TASKS,
    UNSPECIFIED,
    Condition,
    Proposal,
    Slot,
    Unit,
)
from fairtrial.core.trace import Basis, CallRecord

SLACK = 1.0  # seconds, between times that were read at different moments


class Observation(Options):
    """One run. `config` is its arm's id, and `limits` are those that it really ran under."""

    task: str
    repetition: int = 0
    cache: str = UNSPECIFIED
    condition: Condition
    split: Literal["held_out", "search"] = "held_out"
    config: str
    limits: dict[str, Any] | None = None
    began: float
    ended: float
    status: RunStatus = "completed"
    quality: float | None = Field(default=None, ge=0, le=1)
    metrics: dict[str, float] = {}  # noqa: RUF012
    cost_basis: tuple[Basis, ...] = ()
    error_types: tuple[str, ...] = ()
    trace: tuple[CallRecord, ...] | None = None  # needed of a run with limits
    capture_errors: tuple[str, ...] = ()  # met while the trace was recorded
    late: bool = False  # it was missing at an earlier assessment, and has been tried again
    scores: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}  # noqa: RUF012
    retries: int = Field(default=0, ge=0)  # tries before its last, whose usage is in `metrics`
    # Its task's value in each field that is sliced. A tuple is of tags, each with its own slice.
    slices: dict[str, str | tuple[str, ...]] = {}  # noqa: RUF012
    # On an unlabelled input: how its pair stands, and the digest of its whole output.
    pair: PairState | None = None
    output: str | None = None

    _released_fields = """
        task repetition cache condition split config limits began ended status quality metrics
        cost_basis error_types trace capture_errors late
    """

    @property
    def slot(self) -> Slot:
        return Slot(self.task, self.repetition, self.cache, self.condition)

    @property
    def bases(self) -> tuple[Basis, ...]:
        """Of its cost, as reported and as traced."""
        traced = (call.basis for call in self.trace or () if call.basis)
        return (*self.cost_basis, *traced)

    @property
    def score(self) -> float | None:
        """Its quality as its status allows: a failure has 0, and a missing run has none."""
        if self.status == "completed":
            return self.quality
        return 0.0 if self.status in ("crashed", "stopped") else None

    @property
    def has_result(self) -> bool:
        """Whether it is not missing. On an unlabelled input, a result may have no score."""
        return self.score is not None or (self.pair is not None and self.status == "completed")


class Capability(Options):
    """That limits were exercised in an installation, and whether they held."""

    adapter: str
    version: str  # the protocol's version of the environment
    limits: str  # their address
    checked_at: float
    checks: int
    passed: bool

    _released_fields = "adapter version limits checked_at checks passed"


class Cohort(Options):
    """Whose forecasts a calibration is about."""

    candidate: str
    workload: str
    versions: dict[str, str]
    cost_basis: tuple[Basis, ...]

    _released_fields = "candidate workload versions cost_basis"


class Accuracy(Options):
    """Of one metric's forecasts, with tasks weighted equally."""

    tasks: int
    error: float  # the mean absolute one
    coverage: float  # of the 90% intervals

    _released_fields = "tasks error coverage"


class Calibration(Options):
    """Forecasts against what happened. `inventory` has the task and metric of each one."""

    cohort: Cohort
    inventory: tuple[tuple[str, str], ...]
    accuracy: dict[str, Accuracy]
    made_at: float
    expires_at: float

    _released_fields = "cohort inventory accuracy made_at expires_at"

    @property
    def address(self) -> str:
        return self.address_as("calibration")


class Part(Options):
    """The evidence on one candidate. Observations are in the order in which they were started."""

    observations: tuple[Observation, ...] = Field(max_length=MOST_RUNS)
    capability: Capability | None = None
    calibration: Calibration | None = None

    _released_fields = "observations capability calibration"


class Look(NamedTuple):
    """That results on a task or a group could be seen from `time` on."""

    subject: str
    kind: Literal["searched", "revealed"]
    time: float


class Evidence(Options):
    """A part for each candidate that was tested. Make it with `Evidence.sealed`.

    `added` has the units with which an inconclusive proof went on, after the protocol's own.
    `production_retries` declares that production tries again after an outage, as the runs did.
    """

    proposal: str
    parts: tuple[Part, ...]
    added: tuple[Unit, ...] = Field(default=(), max_length=MOST_TASKS)
    looks: tuple[Look, ...] = ()
    sealed_at: float
    address: str = ""
    production_retries: bool = False

    _released_fields = "proposal parts added looks sealed_at address"

    @classmethod
    def sealed(
        cls,
        proposal: Proposal,
        parts: Iterable[Part],
        *,
        added: Iterable[Unit] = (),
        looks: Iterable[Look] = (),
        production_retries: bool = False,
        now: float | None = None,
    ) -> Self:
        """The evidence, under an address that covers all of it and the proposal."""
        unsealed = cls(
            proposal=proposal.address,
            parts=tuple(parts),
            added=tuple(added),
            looks=tuple(looks),
            production_retries=production_retries,
            sealed_at=time.time() if now is None else now,
        )
        return unsealed.model_copy(update={"address": unsealed.seal()})

    def seal(self) -> str:
        """The address that its content has."""
        return self.model_copy(update={"address": ""}).address_as("evidence")
