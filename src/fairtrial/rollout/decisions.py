"""What a person signs. It holds all that a service needs, so a service trusts nothing else."""

from collections.abc import Container
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.record import Options
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.options import Canary
from fairtrial.core.records.proposal import Arm, Proposal
from fairtrial.rollout import keys

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Bounds(Options):
    """A `Canary` with every limit set."""

    share: float
    controls: int
    max_admissions: int
    max_seconds: float
    max_spend_usd: float
    max_latency_ms: float
    max_cost_usd: float
    margin: float
    max_missing: float

    _released_fields = """
        share controls max_admissions max_seconds max_spend_usd max_latency_ms max_cost_usd
        margin max_missing
    """


class Release(Options):
    """A change that has passed, and the terms on which it may be tried."""

    study: str
    proposal: str
    evidence: str
    baseline: Arm
    candidate: Arm
    bounds: Bounds
    alpha: float
    min_quality: float | None  # of every run; set under strict
    workload: str
    versions: dict[str, str]
    quality: float  # the baseline's mean in the proof, which sizes the bets
    cost_usd: float  # the candidate's, which stands in for a run's that is not measured
    sealed_at: float
    expires_at: float

    _released_fields = """
        study proposal evidence baseline candidate bounds alpha min_quality workload versions
        quality cost_usd sealed_at expires_at
    """

    @classmethod
    def of(cls, study: str, proposal: Proposal, evidence: Evidence, passed: Assessment) -> Self:
        place = [each.id for each in proposal.candidates].index(passed.candidate)
        candidate, limits = proposal.candidates[place], proposal.thresholds
        runs = evidence.parts[place].observations
        own = [run.metrics for run in runs if run.condition == "candidate"]
        canary: Canary = proposal.canary.completed(
            margin=proposal.goal.margin,
            strict=limits.strict,
            latency_ms=max(each.get(LATENCY, 0) for each in own),
            cost_usd=max(each.get(COST, 0) for each in own),
        )
        if problem := canary.problem(margin=proposal.goal.margin, strict=limits.strict):
            raise InputError(problem)
        return cls(
            study=study,
            proposal=passed.proposal,
            evidence=passed.evidence,
            baseline=proposal.baseline,
            candidate=Arm(config=candidate.config, limits=candidate.limits),
            bounds=Bounds(**dict(canary)),
            alpha=proposal.goal.alpha,
            min_quality=limits.min_quality if limits.strict else None,
            workload=proposal.protocol.workload,
            versions=proposal.protocol.versions,
            quality=(passed.finding and passed.finding.quality.baseline) or 0.0,
            cost_usd=fmean([each[COST] for each in own if COST in each] or [0]),
            sealed_at=evidence.sealed_at,
            expires_at=proposal.expires_at,
        )

    @property
    def strict(self) -> bool:
        return self.min_quality is not None


class Decision(Options):
    """An explicit yes or no, to a canary or to adoption."""

    about: Literal["canary", "adoption"]
    yes: bool
    release: Release
    reviewer: Words
    reference: Words
    scopes: tuple[Words, ...] = Field(min_length=1, max_length=64)
    valid_from: float
    valid_until: float

    _released_fields = "about yes release reviewer reference scopes valid_from valid_until"


class Signed(Options):
    decision: Decision
    key: str
    signature: str

    @classmethod
    def by(cls, key: keys.File, passphrase: str | None, decision: Decision) -> Self:
        public, signature = keys.sign(decision.address_as("decision"), key, passphrase)
        return cls(decision=decision, key=public, signature=signature)

    def counts(self, study: str, trusted: Container[str] | None) -> bool:
        """Whether one of the `trusted` keys, or with None any, signed just this for `study`."""
        return (
            (trusted is None or self.key in trusted)
            and self.decision.release.study == study
            and keys.is_signed(self.decision.address_as("decision"), self.key, self.signature)
        )
