"""What came of a run: as the user reports it, and as it is recorded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, overload

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.budget import exact
from fairtrial.core.checks import NUMBER_TYPES, number
from fairtrial.core.errors import InputError
from fairtrial.core.kept_text import TextCut, text_digest
from fairtrial.core.record import Record
from fairtrial.core.text import LONGEST
from fairtrial.core.trace import Basis, CallRecord, StepRecord, is_reserved, is_traced

COST = "cost_usd"
LATENCY = "latency_ms"
TRACED = ("model_calls", "tool_calls", COST)  # what the calls of a limited run must add up to
_NEVER_NEGATIVE = frozenset({COST, LATENCY, "tokens", "model_calls", "tool_calls"})
# A cosine of float32 vectors with thousands of dimensions can be off by a few millionths.
_ROUNDING_ERROR = 1e-5


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What an agent or a scorer says of one run. Whatever is left out is measured or unknown.

    `quality` goes from 0 to 1. `cost_usd`, `latency_ms`, `tokens` and `metrics` are totals for
    the agent's whole run. `output` is what the scorer is given, and `feedback` says why the
    quality is what it is. `scores` are further scores, each from 0 to 1 with higher better.
    A quality of NaN leaves the run unscored, and a further score of NaN or None is unknown.
    """

    quality: float | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    tokens: float | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    output: Any = None
    feedback: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)

    _released_fields = "quality cost_usd latency_ms tokens metrics output feedback"

    def __post_init__(self) -> None:
        if self.quality is not None:
            quality = math.nan if _is_nan(self.quality) else checked_quality(self.quality)
            object.__setattr__(self, "quality", quality)
        object.__setattr__(self, "scores", checked_scores(self.scores))
        self.reported()

    def reported(self) -> dict[str, float]:
        """Every metric that was given, by name."""
        named = {COST: self.cost_usd, LATENCY: self.latency_ms, "tokens": self.tokens}
        return checked_metrics(named, self.metrics)


@overload
def clip_rounding_error(score: float) -> float: ...
@overload
def clip_rounding_error(score: Floats) -> Floats: ...
def clip_rounding_error(score: float | Floats) -> float | Floats:
    """Move a score, or each of an array's, onto 0 or 1 if it is a rounding error beyond that.

    Any other value is returned as it is, NaN included, for the caller to accept or refuse.
    """
    if isinstance(score, np.ndarray):
        clipped = np.clip(score, 0.0, 1.0)
        return np.where(np.abs(score - clipped) <= _ROUNDING_ERROR, clipped, score)
    if -_ROUNDING_ERROR <= score <= 1 + _ROUNDING_ERROR:
        return min(max(score, 0.0), 1.0)
    return score


def checked_quality(value: object, name: str = "The quality") -> float:
    """`value` as a score from 0 to 1, or an error. NaN is an error."""
    if isinstance(value, float | np.floating | Decimal):
        value = clip_rounding_error(float(value))
    try:
        return number(name, value, high=1)
    except InputError as error:
        raise InputError(f"{error} Scale the score: 0 is the worst and 1 the best.") from None


def checked_scores(scores: object) -> dict[str, float]:
    """Further scores as floats, with NaN for one that is unknown; or an error."""
    if not isinstance(scores, Mapping) or not all(isinstance(name, str) for name in scores):
        raise InputError(
            f"scores is {scores!r:.80}, but it must map names to numbers from 0 to 1, "
            "as in {'faithfulness': 0.9}."
        )
    if "quality" in scores:
        raise InputError("scores has one named 'quality'. Give that as quality=, or rename it.")
    checked = {}
    for name, value in scores.items():
        if value is None or _is_nan(value):
            checked[name] = math.nan
        else:
            checked[name] = checked_quality(value, f"The score {name!r}")
    return checked


def known_scores(scores: Mapping[str, float]) -> dict[str, float]:
    """What `checked_scores` gave, without the unknown ones."""
    return {name: value for name, value in scores.items() if not math.isnan(value)}


def _is_nan(value: object) -> bool:
    return isinstance(value, NUMBER_TYPES) and math.isnan(value)


def checked_metrics(named: Mapping[str, object], more: object) -> dict[str, float]:
    """The metrics that are not None, as floats, or an error."""
    if not isinstance(more, Mapping) or not all(isinstance(name, str) for name in more):
        raise InputError(f"metrics is {more!r:.80}, but it must map names to numbers.")
    return {
        name: number(name, value, low=0 if name in _NEVER_NEGATIVE else -math.inf)
        for name, value in (*more.items(), *named.items())
        if value is not None
    }


RunStatus = Literal["completed", "stopped", "crashed", "unscored", "missing"]


class LostTries(Record):
    """Tries of an agent that met an outage, and what they used beyond the steps that were kept."""

    count: int = 0
    usage: dict[str, float] = {}  # noqa: RUF012 (a call of unknown usage counts as it reserved)
    unknown: tuple[str, ...] = ()  # the metrics that some call did not report

    def __add__(self, other: "LostTries") -> "LostTries":
        usage = dict(self.usage)
        for metric, amount in other.usage.items():
            usage[metric] = float(exact(usage.get(metric, 0.0)) + exact(amount))
        unknown = tuple(sorted({*self.unknown, *other.unknown}))
        return LostTries(count=self.count + other.count, usage=usage, unknown=unknown)


class Run(Record):
    """One config on one task in one repetition, as stored.

    A crash has quality 0, and so has a run that a limit `stopped`. A run that the scorer broke
    on (`unscored`) or that an outage prevented (`missing`) has none. Nor has a completed run on an
    unlabelled input. A metric that nobody reported is absent, never 0.
    """

    kind: Literal["run"] = "run"
    key: str
    config: str
    task: str
    repetition: int
    began: float
    ended: float
    status: RunStatus
    quality: float | None = None
    metrics: dict[str, float] = {}  # noqa: RUF012
    charged_usd: float = 0.0  # the scorer's charges included
    error: str | None = None
    error_types: tuple[str, ...] = ()
    output: str | None = None
    feedback: str | None = None
    cost_basis: tuple[Basis, ...] = ()
    limits: dict[str, Any] | None = None
    trace: tuple[CallRecord, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    scorer_steps: tuple[StepRecord, ...] = ()
    scores: dict[str, float] = {}  # noqa: RUF012 (the further scores that are known)
    retries: int = 0  # tries of the agent before its last, whose usage is in `metrics`
    to_resume: LostTries | None = None  # all its tries, if an outage of the agent left it missing
    unmetered: tuple[str, ...] = ()  # "agent" or "scorer", if it made a call of unreported cost
    warnings: tuple[str, ...] = ()  # about model calls that it does not show
    reads: dict[str, str] = {}  # noqa: RUF012 (a digest of each file, variable and source it used)
    # In a study with unlabelled inputs, where outputs are compared before any cut.
    whole_output: str | None = None  # as a step's result is stored
    output_digest: str | None = None
    # The characters of its output and its feedback that it could keep. Without this, it kept 4,000
    # and no digest of the rest.
    keep_text: int | None = None
    output_cut: TextCut | None = None
    feedback_cut: TextCut | None = None

    @property
    def is_output_cut(self) -> bool:
        if self.keep_text is None:
            return len(self.output or "") >= LONGEST
        return self.output_cut is not None

    @property
    def output_text_digest(self) -> str | None:
        """What runs with the same output as text share, however much of it each has kept."""
        if self.output_cut is not None:
            return self.output_cut.digest
        return None if self.output is None else text_digest(self.output)

    @property
    def bill(self) -> Decimal:
        """What the run takes from a budget when nothing in it is reused."""
        return exact(self.charged_usd)

    def is_traced(self, metric: str) -> bool:
        """Whether the calls in its trace add up to all of `metric`."""
        return is_traced(self.trace, self.metrics, metric)

    def is_reserved(self, metric: str) -> bool:
        """Whether each call that used `metric` reserved all that it could use beforehand."""
        return is_reserved(self.trace, metric)
