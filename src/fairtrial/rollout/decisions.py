"""What a reviewer signs. A decision holds all that a service needs, so it trusts nothing else.

The signature is of the decision's address, which is computed again from the parsed record at each
check. A field that is added to any of these records must therefore stay off `_released_fields`,
with a default that means what the record meant without it (see `core/record.py`). Otherwise every
stored approval and adoption would stop being valid, and services would drop their adopted configs.
"""

from collections.abc import Container
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints

from fairtrial.core.errors import InputError
from fairtrial.core.goal import maximizes
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.record import Options
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.changes import InputChange
from fairtrial.core.records.evidence import SLACK, Evidence
from fairtrial.core.records.options import Metering, RunLimit, has_released_rules
from fairtrial.core.records.proposal import Arm, Proposal
from fairtrial.rollout import keys

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]

_UNKNOWN_MEAN = 0.5  # of a score on unlabelled inputs: the bets then allow for the most variance


class Bounds(Options):
    """The limits of a canary: the fields of `fairtrial.Canary`, with every default filled in."""

    share: float
    controls: int
    max_admissions: int
    max_seconds: float
    max_spend_usd: float
    max_latency_ms: float
    max_cost_usd: float
    margin: float
    max_missing: float
    min_quality: float | None = None  # of every run, if the canary has a minimum of its own
    scored: float = 1.0
    voluntary: bool = False
    window_seconds: float = 0.0
    window_users: int | None = None
    soft_limits: tuple[RunLimit, ...] = ()
    rules: Literal["canary/1", "canary/2"] = "canary/1"

    _released_fields = """
        share controls max_admissions max_seconds max_spend_usd max_latency_ms max_cost_usd
        margin max_missing
    """


class Release(Options):
    """A change that has passed its proof or earned a safe share, and the terms of its canary."""

    study: str
    proposal: str  # its address
    evidence: str  # its address
    baseline: Arm
    candidate: Arm
    bounds: Bounds
    alpha: float
    min_quality: float | None  # of every run; set under strict
    workload: str
    versions: dict[str, str]
    quality: float  # the baseline's mean in the proof, which sizes the bets
    cost_usd: float  # the candidate's mean in the proof, charged for a run that is not measured
    sealed_at: float
    expires_at: float
    margins: dict[str, float] = {}  # noqa: RUF012 (of the further scores that are claimed)
    score_means: dict[str, float] = {}  # noqa: RUF012 (as `quality`, for each of those)
    metering: Metering | None = None
    attempt: int = 1  # which of the proposal's canaries this is for
    # These are set only if the proof was inconclusive. See `Finding`.
    loss_bound: float | None = None
    safe_share: float | None = None

    _released_fields = """
        study proposal evidence baseline candidate bounds alpha min_quality workload versions
        quality cost_usd sealed_at expires_at
    """

    @classmethod
    def of(cls, study: str, proposal: Proposal, evidence: Evidence, passed: Assessment) -> Self:
        """Builds the release of the candidate that `passed` names."""
        index = [candidate.id for candidate in proposal.candidates].index(passed.candidate)
        candidate = proposal.candidates[index]
        thresholds = proposal.thresholds
        runs = evidence.parts[index].observations
        run_metrics = [run.metrics for run in runs if run.condition == "candidate"]

        canary = proposal.canary
        if not has_released_rules(canary):
            canary = canary.completed(
                margin=proposal.goal.margin,
                maximize=maximizes(proposal.goal),
                strict=thresholds.strict,
                latency_ms=max(metrics.get(LATENCY, 0) for metrics in run_metrics),
                # Of both arms. If controls were often above the limit, it could catch nothing.
                cost_usd=max(run.metrics.get(COST, 0) for run in runs),
            )
        strict_minimum = thresholds.min_quality if thresholds.strict else None
        problem = canary.problem(
            margin=proposal.goal.margin,
            maximize=maximizes(proposal.goal),
            strict=thresholds.strict,
            min_quality=max(strict_minimum or 0.0, proposal.protocol.min_quality),
        )
        if problem:
            raise InputError(problem)

        costs = [metrics[COST] for metrics in run_metrics if COST in metrics]
        baseline_quality = passed.finding.quality.baseline if passed.finding else None
        if proposal.protocol.unlabelled is not None:
            baseline_quality = _UNKNOWN_MEAN
        effects = passed.finding.scores if passed.finding else {}
        score_means = {name: effects[name].baseline for name in proposal.goal.margins}
        return cls(
            study=study,
            proposal=passed.proposal,
            evidence=passed.evidence,
            baseline=proposal.baseline,
            candidate=Arm(config=candidate.config, limits=candidate.limits),
            bounds=Bounds(**canary.model_dump(exclude_none=True)),
            alpha=proposal.goal.alpha,
            min_quality=strict_minimum,
            workload=proposal.protocol.workload,
            versions=proposal.protocol.versions,
            quality=baseline_quality or 0.0,
            cost_usd=fmean(costs) if costs else 0.0,
            sealed_at=evidence.sealed_at,
            expires_at=proposal.expires_at,
            metering=proposal.protocol.metering,
            margins=proposal.goal.margins,
            score_means={
                name: _UNKNOWN_MEAN if mean is None else mean for name, mean in score_means.items()
            },
        )

    def within_share(self, *, safe_share: float, loss_bound: float, margin: float) -> Self:
        """Limits it to a share of users, which only a canary at the study's `margin` can lift."""
        bounds = self.bounds.model_copy(
            update={
                "share": min(self.bounds.share, safe_share),
                "margin": min(self.bounds.margin, margin),
            }
        )
        return self.model_copy(
            update={"bounds": bounds, "safe_share": safe_share, "loss_bound": loss_bound}
        )

    @property
    def strict(self) -> bool:
        return self.min_quality is not None

    @property
    def claimed_margins(self) -> dict[str, float]:
        """The margin of each claim by the name of its score, with quality first."""
        return {"quality": self.bounds.margin} | self.margins

    @property
    def least_quality(self) -> float:
        """The quality below which one run of the candidate rolls the canary back."""
        return max(self.min_quality or 0.0, self.bounds.min_quality or 0.0)


class Decision(Options):
    """An explicit yes or no, to a canary, to adoption, or to adoption for a share of users."""

    about: Literal["canary", "adoption", "share"]
    yes: bool
    release: Release
    reviewer: ShortText
    reference: ShortText
    scopes: tuple[ShortText, ...] = Field(min_length=1, max_length=64)
    valid_from: float
    valid_until: float
    harmless: tuple[InputChange, ...] = ()  # since the proof; the reviewer vouches for them
    share: float | None = None  # of users, if that is what it is about

    _released_fields = "about yes release reviewer reference scopes valid_from valid_until"

    def objection_to_start(self, now: float) -> str | None:
        """Says why this decision lets no canary start at `now`, or returns None if it does."""
        if self.about != "canary" or not self.yes:
            return f"{self.reviewer!r} said no"
        if self.valid_from < self.release.sealed_at - SLACK:
            return "the approval is older than the evidence"
        if now < self.valid_from - SLACK:
            return "the approval is dated in the future"
        if now >= self.valid_until:
            return "the approval has expired"
        return None


class Signed(Options):
    """A decision, with a public key and that key's signature of the decision's address."""

    decision: Decision
    key: str
    signature: str

    _released_fields = "decision key signature"

    @classmethod
    def by(cls, key: keys.File, passphrase: str | None, decision: Decision) -> Self:
        """Signs `decision` with the private key in the file `key`."""
        public_key, signature = keys.sign(decision.address_as("decision"), key, passphrase)
        return cls(decision=decision, key=public_key, signature=signature)

    def is_valid(self, study: str, trusted: Container[str] | None) -> bool:
        """Says whether a `trusted` key signed this decision, for `study`. None trusts any key."""
        if trusted is not None and self.key not in trusted:
            return False
        if self.decision.release.study != study:
            return False
        return keys.is_signed(self.decision.address_as("decision"), self.key, self.signature)
