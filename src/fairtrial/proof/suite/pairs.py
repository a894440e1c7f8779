"""A pair of runs on one task, and the gain that it shows on a claim."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

from fairtrial.core.kept_text import text_digest
from fairtrial.core.outcome import LATENCY, Run, RunStatus
from fairtrial.proof.claims import QUALITY, Claim


class SuiteRun(NamedTuple):
    """What the test takes from a run. It is a `ScoredRun`, so it also fits the paired table."""

    score: float | None  # its quality; None if it is missing
    status: RunStatus = "completed"
    scores: Mapping[str, float] = {}
    metrics: Mapping[str, float] = {}
    output: str | None = None
    error: str | None = None
    retries: int = 0
    late: bool = False  # a check never tries a missing run again
    cut_digest: str | None = None  # of its whole output, if `output` is only a part

    @classmethod
    def of(cls, run: Run, real_failures: Collection[str]) -> Self:
        """A crash of the baseline is missing, unless it is among the `real_failures`.

        A score of 0 there would let a broken checkout pass any candidate.
        """
        score = run.quality
        is_baseline_crash = run.config == "baseline" and run.status == "crashed"
        if is_baseline_crash and set(real_failures).isdisjoint(run.error_types):
            score = None
        metrics = run.metrics
        if run.config == "candidate" and run.status == "crashed":
            # A run that was ended at its time limit has no latency, and may be far beyond any cap.
            metrics = {LATENCY: 1000 * max(run.ended - run.began, 0)} | metrics
        kept = cls(score, run.status, run.scores, metrics, run.output, run.error, run.retries)
        return kept._replace(cut_digest=run.output_cut.digest) if run.output_cut else kept

    @property
    def output_text_digest(self) -> str | None:
        """As a `Run` has it."""
        if self.cut_digest is not None or self.output is None:
            return self.cut_digest
        return text_digest(self.output)

    def value(self, claim: Claim) -> float | None:
        """Its value in the claim's column. A run that failed has 0 on every score."""
        if self.score is None or claim.column == QUALITY:
            return self.score
        if not claim.is_score:
            return self.metrics.get(claim.column)
        return self.scores.get(claim.column) if self.status == "completed" else 0.0


class WantedPair(NamedTuple):
    """`task` is a position in the suite."""

    task: int
    repetition: int


class SuitePair(NamedTuple):
    task: int
    repetition: int
    baseline: SuiteRun
    candidate: SuiteRun


def gain_range(claim: Claim, pair: SuitePair) -> tuple[float, float]:
    """The least and the greatest gain that the pair may hold. They are equal if all is known."""
    baseline, candidate = pair.baseline.value(claim), pair.candidate.value(claim)
    most = 1.0 if claim.is_score else math.inf
    least_baseline, most_baseline = (0.0, most) if baseline is None else (baseline, baseline)
    least_candidate, most_candidate = (0.0, most) if candidate is None else (candidate, candidate)
    if claim.higher_is_better:
        return least_candidate - most_baseline, most_candidate - least_baseline
    return (
        claim.factor * least_baseline - most_candidate,
        claim.factor * most_baseline - least_candidate,
    )
