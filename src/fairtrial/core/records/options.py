"""What a user sets before the freeze: the thresholds of a pass, and the limits of a canary."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from fairtrial.core.record import Options

DAY = 86_400
FLOOR = 20  # held-out tasks or groups, whatever else is set
STRICT_ADMISSIONS = 1000
ASSUMED_ANSWER_RATE = 0.1  # of voluntary feedback, until a canary has met the real one
_MAX_ADMISSIONS = 100_000
_SCORED_ADMISSIONS = 2000
_WINDOW_SECONDS = 3600
_WINDOW_USERS = 100
_MARGIN_AFTER_A_GAIN = 0.05
_APPLY_WITHOUT_STRICT = ("strict", "shadow", "evidence_days", "min_tasks")

RunLimit = Literal["max_cost_usd", "max_latency_ms"]


class Thresholds(Options):
    """What a pass needs besides the goal's claims. From `min_pairs` on, only under `strict`."""

    strict: bool = False
    shadow: bool = False  # also run the baseline under the candidate's limits; strict always does
    evidence_days: float = Field(default=30, gt=0, le=3650)
    min_tasks: int = Field(default=FLOOR, ge=FLOOR)
    min_pairs: int = Field(default=40, ge=FLOOR)
    min_quality: float = Field(default=0.95, ge=0, le=1)
    max_latency_change_ms: float = -1
    max_cost_change_usd: float = 0
    max_shadow_overhead_ms: float = Field(default=10, ge=0)
    min_calibration_tasks: int = Field(default=20, ge=1)
    max_latency_error_ms: float = Field(default=100, ge=0)
    max_cost_error_usd: float = Field(default=0.01, ge=0)
    max_quality_regression: float = Field(default=0, ge=0, le=1)  # within one pair

    _released_fields = """
        strict shadow evidence_days min_tasks min_pairs min_quality max_latency_change_ms
        max_cost_change_usd max_shadow_overhead_ms min_calibration_tasks max_latency_error_ms
        max_cost_error_usd
    """

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.strict:
            return self
        for name, field in type(self).model_fields.items():
            if name not in _APPLY_WITHOUT_STRICT and getattr(self, name) != field.default:
                raise ValueError(f"{name} applies only with strict=True. Add that, or leave it out")
        return self

    @property
    def needs_shadow(self) -> bool:
        return self.strict or self.shadow


class Metering(Options):
    """A study's `metered` and `prices`, by which its rollout meters too."""

    metered: bool
    prices: dict[str, dict[str, float]]  # by model, the fields of its `Price` that are set

    _released_fields = "metered prices"


class Canary(Options):
    """The limits of a canary. What is left as None is set at the freeze, from the search runs."""

    share: float = Field(default=0.1, gt=0, le=0.5)  # of users
    controls: int | None = Field(default=None, ge=1, le=19)  # for each candidate user
    max_admissions: int | None = Field(default=None, ge=1, le=_MAX_ADMISSIONS)  # of candidate users
    max_seconds: float | None = Field(default=None, gt=0, le=365 * DAY)
    max_spend_usd: float | None = Field(default=None, ge=0)  # by all of the candidate's runs
    max_latency_ms: float | None = Field(default=None, gt=0)  # of one run
    max_cost_usd: float | None = Field(default=None, ge=0)  # of one run
    margin: float | None = Field(default=None, ge=0, lt=1)  # see `problem`
    max_missing: float = Field(default=0.1, ge=0, le=1)  # the share of outcomes, at the deadline
    min_quality: float | None = Field(default=None, ge=0, le=1)  # of each run of the candidate
    scored: float = Field(default=1.0, gt=0, le=1)  # the share of its users who owe a score
    voluntary: bool = False  # nobody owes a score, and the claim is about the users who give one
    window_seconds: float | None = Field(default=None, ge=0)  # from a user's first turn
    window_users: int | None = Field(default=None, ge=1)  # later admissions that close it sooner
    soft_limits: tuple[RunLimit, ...] | None = None  # judged as a rate against the controls
    rules: Literal["canary/2"] | None = None  # set at the freeze

    _released_fields = """
        share controls max_admissions max_seconds max_spend_usd max_latency_ms max_cost_usd
        margin max_missing
    """

    def completed(
        self,
        *,
        margin: float,
        strict: bool,
        latency_ms: float,
        cost_usd: float,
        maximize: bool = False,
    ) -> Self:
        """With every limit set, given the candidate's slowest and dearest search runs."""
        reporting = self.scored * (ASSUMED_ANSWER_RATE if self.voluntary else 1)
        usual_admissions = min(round(_SCORED_ADMISSIONS / reporting), _MAX_ADMISSIONS)
        admissions = self.max_admissions or (STRICT_ADMISSIONS if strict else usual_admissions)
        seconds = self.max_seconds or (DAY if strict else 14 * DAY)
        open_limits = [name for name in get_args(RunLimit) if getattr(self, name) is None]
        defaults: dict[str, Any] = {
            "controls": min(4, int(1 / self.share + 1e-9) - 1),
            "max_admissions": admissions,
            "max_seconds": seconds,
            "max_spend_usd": 10 * admissions * cost_usd,
            "max_latency_ms": max(10 * latency_ms, 60_000),
            "max_cost_usd": 10 * cost_usd,
            "margin": _MARGIN_AFTER_A_GAIN if maximize and not strict else margin,
            "window_seconds": min(_WINDOW_SECONDS, seconds / 10),
            # With no window chosen, a busy service need not wait an hour for its verdict.
            "window_users": _WINDOW_USERS if self.window_seconds is None else None,
            "soft_limits": [] if strict else open_limits,
        }
        return type(self)(**defaults | with_current_rules(self).model_dump(exclude_none=True))

    def problem(
        self, *, margin: float, strict: bool, min_quality: float = 0.0, maximize: bool = False
    ) -> str | None:
        """Why these limits do not suit a study with that margin and those thresholds.

        `min_quality` is the least quality that the study's proof demands of every run. A study that
        maximizes has proven a gain, so its canary need only rule out a loss, by any margin.
        """
        if self.share * (1 + (self.controls or 1)) > 1 + 1e-9:
            return "The canary's share and its controls add up to more than all users. Lower one."
        if (self.margin or 0) > margin and not maximize:
            return (
                f"The canary's margin is {self.margin:g}, which is weaker than the study's "
                f"{margin:g}. Lower it, or leave it out."
            )
        if self.min_quality is not None and self.min_quality < min_quality:
            return (
                f"The canary's min_quality is {self.min_quality:g}, which is weaker than the "
                f"study's {min_quality:g}. Raise it, or leave it out."
            )
        if (self.window_seconds or 0) >= (self.max_seconds or (DAY if strict else 14 * DAY)):
            return (
                "The canary would end before any user's window had closed. Lower window_seconds, "
                "or raise max_seconds."
            )
        if strict and (self.scored < 1 or self.voluntary or self.soft_limits):
            return (
                "Under strict, every user of a canary owes a score and every limit is hard. Leave "
                "out scored, voluntary and soft_limits."
            )
        too_many = (self.max_admissions or 0) > STRICT_ADMISSIONS
        too_long = (self.max_seconds or 0) > DAY
        if strict and (too_many or too_long):
            return (
                "Under strict, a canary has at most 1,000 admissions and one day. Lower its limits."
            )
        return None


def has_released_rules(canary: Canary) -> bool:
    """Whether these limits were completed by a release that knew only `canary/1`."""
    added = (
        canary.rules,
        canary.window_seconds,
        canary.soft_limits,
        canary.scored,
        canary.voluntary,
    )
    limits = (getattr(canary, name) for name in canary._released_fields.split())
    return added == (None, None, None, 1, False) and None not in limits


def with_current_rules(canary: Canary) -> Canary:
    """The limits, with the name of the rules that a canary gets today."""
    return canary.model_copy(update={"rules": "canary/2"})
