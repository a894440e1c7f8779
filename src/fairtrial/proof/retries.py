"""Checks that the candidate does not owe its results to the study's retries.

A run is scored on its last try. Where production does not retry, each earlier try is a request
that fails. That is no difference between the arms if outages strike both alike, so the check is
an exact one-sided sign test: with such outages, a unit on which the arms needed different numbers
of retries is as likely to lean either way. It withholds a good pass with chance alpha at most.

The test needs five units at the least, and a proof can be won on sixty. So a proof that is under
way goes on, while it has units, until the test has had the chance to tell.

A few retries can be too few for that test, and yet be a loss as large as the margin. So when only
the candidate was retried, the claims must also be proven with each retried run taken as a crash.
That is the method's own test of what production would see, and it has the method's guarantee.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import ByArm, MetricEffect
from fairtrial.core.records.proposal import Protocol, Slot, Unit
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.pairing import ObservedPair, pairs_on_task
from fairtrial.proof.reasons import KEEP_BASELINE
from fairtrial.proof.table_builder import UnitPairs, table_of

NEEDS_RETRIES = "candidate_needs_retries"
DECLARED = "production_retries_declared"
RETRIED = "runs_retried"
# Lost tries make costs skewed, and a proof stops when the saving first looks significant. At alpha
# itself, a candidate that is just as dear as the baseline would pass three times too often.
_SHARE_OF_ALPHA_FOR_SAVING = 0.2
_BEYOND_DOUBT = 0.001  # a p-value that further units are unlikely to undo
_REMEDY = (
    "If production retries such errors too, say so with production_retries=True and run the "
    "study again. Otherwise each of those tries is a failed request: keep the baseline."
)

ObservedUnit = Sequence[Sequence[ObservedPair]]


@dataclass
class RetryCounts:
    """Each arm's retries, and the units on which it needed more of them than the other arm."""

    units: int = 0
    baseline: int = 0
    candidate: int = 0
    baseline_needed_more: int = 0
    candidate_needed_more: int = 0

    def add(self, protocol: Protocol, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        pairs = [pair for task in unit.tasks for pair in pairs_on_task(protocol, runs, task)]
        baseline = sum(run.retries for run, _ in pairs if run is not None)
        candidate = sum(run.retries for _, run in pairs if run is not None)
        self.units += 1
        self.baseline += baseline
        self.candidate += candidate
        self.baseline_needed_more += baseline > candidate
        self.candidate_needed_more += candidate > baseline

    @property
    def by_arm(self) -> ByArm:
        return ByArm(baseline=self.baseline, candidate=self.candidate)

    @property
    def p_value(self) -> float:
        """The chance of so few units that lean to the baseline, were the arms struck alike."""
        differing = self.baseline_needed_more + self.candidate_needed_more
        if not self.candidate_needed_more:
            return 1.0
        return _binomial_cdf(self.baseline_needed_more, differing, 0.5)


def check_retries(counts: RetryCounts, goal: Goal, *, production_retries: bool) -> list[Reason]:
    """Gives the reason that withholds a pass, if there is one."""
    if production_retries or counts.p_value > goal.alpha:
        return []
    return [Reason.of(NEEDS_RETRIES, _describe_excess(counts), _REMEDY)]


def check_first_tries(
    counts: RetryCounts,
    method: Method,
    terms: Terms,
    units: Sequence[ObservedUnit],
    share: float = 1.0,
) -> list[Reason]:
    """Checks that a `share` of traffic does not rest on a few retries of the candidate alone."""
    if counts.baseline or not counts.candidate or counts.p_value <= terms.goal.alpha:
        return []
    claims = claims_of(terms)
    first_tries = (
        [[(baseline, _on_first_try(run)) for baseline, run in task] for task in unit]
        for unit in units
    )
    if method.judge(terms, claims, table_of(claims, first_tries)).earned_share >= share:
        return []
    message = (
        f"Only the candidate needed retries, on {counts.candidate_needed_more:,} of "
        f"{counts.units:,} tasks or groups. With those runs counted as failures, its claims are "
        "not proven."
    )
    return [Reason.of(NEEDS_RETRIES, message, _REMEDY)]


def _on_first_try(run: Observation | None) -> Observation | None:
    if run is None or not run.retries:
        return run
    return run.model_copy(update={"status": "crashed"})


def check_retried_saving(
    counts: RetryCounts, goal: Goal, metric: MetricEffect | None, units: Sequence[UnitPairs]
) -> list[Reason]:
    """Checks that a saving survives the cost of the candidate's retries, where a cap hid some.

    The cap comes from search, which may have met no outage. The bets then see little of what lost
    tries cost, so the uncapped saving must also be significant by a one-sided t-test.
    """
    if metric is None or metric.kind != "lower":
        return []
    if not metric.excesses.candidate or counts.p_value > goal.alpha:
        return []
    savings = [saving for unit in units if (saving := _saving(unit, metric.name)) is not None]
    if len(savings) > 1:
        from scipy.special import stdtrit  # slow to import, and few proofs come this far

        level = goal.alpha * _SHARE_OF_ALPHA_FOR_SAVING
        standard_error = stdev(savings) / sqrt(len(savings))
        if fmean(savings) > stdtrit(len(savings) - 1, 1 - level) * standard_error:
            return []
    message = (
        f"With all that its retries used, the candidate's mean {metric.name} is not significantly "
        "below the baseline's."
    )
    return [Reason.of("uncapped_mean_not_lower", message, KEEP_BASELINE)]


def _saving(unit: UnitPairs, metric: str) -> float | None:
    """The baseline's mean less the candidate's, over a unit's pairs that have both values."""
    savings = [
        baseline.metrics[metric] - candidate.metrics[metric]
        for pairs in unit
        for baseline, candidate in pairs
        if baseline and candidate and metric in baseline.metrics and metric in candidate.metrics
    ]
    return fmean(savings) if savings else None


def remark_on_retries(counts: RetryCounts, goal: Goal, *, production_retries: bool) -> list[Reason]:
    """Tells of retries that do not withhold a pass."""
    if not counts.by_arm.total:
        return []
    if counts.p_value > goal.alpha:
        message = (
            f"Retries after outages: {counts.baseline:,} for the baseline and "
            f"{counts.candidate:,} for the candidate. Their cost and time count in their runs."
        )
        return [Reason.of(RETRIED, message)]
    if production_retries:
        message = f"{_describe_excess(counts)} The study declares that production retries too."
        return [Reason.of(DECLARED, message)]
    return []


def needs_more_units(counts: RetryCounts, goal: Goal) -> bool:
    """Whether a proof whose claims are won should go on, for what its retries may yet show."""
    p_value = counts.p_value
    if p_value <= goal.alpha:
        return p_value > _BEYOND_DOUBT  # it may be chance, which further units would show
    if counts.baseline or not counts.candidate:
        return False
    # Only the candidate was retried. Go on until that is significant, or rarer than the margin.
    return _binomial_cdf(counts.candidate_needed_more, counts.units, goal.margin) > goal.alpha


def _binomial_cdf(successes: int, trials: int, chance: float) -> float:
    from scipy.special import bdtr  # slow to import, and most proofs have no retries

    return float(bdtr(successes, trials, chance))


def _describe_excess(counts: RetryCounts) -> str:
    return (
        f"The candidate needed significantly more retries than the baseline: {counts.candidate:,} "
        f"against {counts.baseline:,}. It needed more on {counts.candidate_needed_more:,} of "
        f"{counts.units:,} tasks or groups, and fewer on {counts.baseline_needed_more:,}."
    )
