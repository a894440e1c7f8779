"""Finds results that depend on an earlier run of the same task, and retests the claims without.

A proof runs each task at least twice, and production meets it once. If the agent has a cache or a
memory of its own, or its provider caches prompts, then only a task's first run is like production.
A candidate that merely caches would look 67% cheaper over three repetitions. One that is handed
the baseline's cached answers would look just as good as the baseline.

The schedule makes this visible. Without carry-over, the candidate's advantage is the same in the
first repetition as in later ones, and the same whichever arm was drawn to go first. Where it
clearly differs, the claim must be significant on first runs alone.

Steps are no cause of carry-over, since a reused step counts at its recorded cost and duration.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Condition
from fairtrial.proof.blind_spots.estimates import SampleMean
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.pairing import ScheduledRuns

# A false alarm can cost a user the held-out tasks, so carry-over must be both clear and large.
_CLEAR_ERRORS = 4
_LEAST_SCORE_CHANGE = 0.02
_LEAST_METRIC_SHARE = 0.1  # of the larger of the two arms' means
_LEAST_LATENCY_MS = 5  # less than this is the machine's own warming up
_NEARLY_FREE = 0.1  # of what the same arm uses when it goes first

_REMEDY = (
    "Turn off the agent's own cache or memory during a study, or key it by the config and "
    "ft.repetition(). Work that configs share belongs in an @ft.step, which each pays for in full."
)


class CarryOver(NamedTuple):
    """The reasons that withhold a pass, and those that only correct its figures."""

    doubts: list[Reason]
    remarks: list[Reason]


class _FirstRuns(NamedTuple):
    """A claim on first runs alone. It holds if `advantage` is above 0."""

    baseline: float
    candidate: float
    advantage: SampleMean


def check_carry_over(
    runs: ScheduledRuns, claims: list[Claim], *, alpha: float, is_first_candidate: bool
) -> CarryOver:
    """Checks every claim. A later candidate of a shortlist has no first runs to be tested on."""
    found = CarryOver(doubts=[], remarks=[])
    if len(runs.protocol.cache_conditions) > 1:
        return found  # whoever ran these set the state of the caches on purpose
    tasks = _TaskRuns(runs)
    # A run that used next to nothing may have copied the other arm's answer, scores and all.
    answers_reused = any(tasks.second_run_is_nearly_free(metric) for metric in (COST, LATENCY))
    if runs.protocol.unlabelled is not None:
        if answers_reused:
            message = (
                "The candidate uses next to nothing after the baseline has run an input, as with "
                "a cache. An answer that it copied would count as a tie."
            )
            return CarryOver([Reason.of("carry_over", message, _REMEDY)], [])
        claims = [claim for claim in claims if not claim.is_score]  # which have no means to compare
    for claim in claims:
        if answers_reused or tasks.depends_on_leading_arm(claim):
            cause = "on which arm ran a task first"
            first_runs = tasks.on_leading_runs(claim)
        elif tasks.depends_on_repetition(claim):
            cause = "on whether a task had been run before"
            first_runs = tasks.on_first_repetition(claim)
        else:
            continue

        message = f"The results depend {cause}, as they do with a cache."
        if not is_first_candidate:
            message += " Earlier candidates had run this one's tasks already."
            return CarryOver([Reason.of("carry_over", message, _REMEDY)], [])
        message += (
            f" In the first run of each task, as in production, the mean {claim.column} is "
            f"{first_runs.candidate:.3g} for the candidate and {first_runs.baseline:.3g} for the "
            "baseline."
        )
        if first_runs.advantage.is_above(0, errors=NormalDist().inv_cdf(1 - alpha)):
            message += " The claim holds there too, but expect these figures."
            found.remarks.append(Reason.of("first_runs_differ", message, _REMEDY))
        else:
            message += " Those runs do not bear out the claim."
            found.doubts.append(Reason.of("carry_over", message, _REMEDY))
    return found


class _TaskRuns:
    """The held-out runs, with a row for each task and a column for each repetition."""

    def __init__(self, runs: ScheduledRuns) -> None:
        leading_arm: dict[str, Condition] = {}
        for run in runs.held_out:
            leading_arm.setdefault(run.task, run.condition)
        leaders = [leading_arm.get(task) for unit in runs.units for task in unit.tasks]
        self._baseline_led = np.array([leader == "baseline" for leader in leaders])
        self._candidate_led = np.array([leader == "candidate" for leader in leaders])
        self._units = np.repeat(range(len(runs.units)), [len(unit.tasks) for unit in runs.units])
        self._pairs = [pairs for unit in runs.units_to_test() for pairs in unit]

    def depends_on_leading_arm(self, claim: Claim) -> bool:
        baseline, candidate = self._columns(claim.column, is_score=claim.is_score)
        advantage = _advantage(claim, baseline, candidate)[:, 0]
        change = self._mean_where_led(advantage, "baseline").minus(
            self._mean_where_led(advantage, "candidate")
        )
        return _is_clear(change, _least_change(claim, baseline, candidate))

    def depends_on_repetition(self, claim: Claim) -> bool:
        baseline, candidate = self._columns(claim.column, is_score=claim.is_score)
        advantage = _advantage(claim, baseline, candidate)
        changes = advantage[:, 1:] - advantage[:, :1]
        change = SampleMean.of(changes.ravel(), np.repeat(self._units, changes.shape[1]))
        return _is_clear(change, _least_change(claim, baseline, candidate))

    def second_run_is_nearly_free(self, metric: str) -> bool:
        """Whether the candidate uses next to none of `metric` when it follows the baseline."""
        _, candidate = self._columns(metric, is_score=False)
        leading = self._mean_where_led(candidate[:, 0], "candidate")
        following = self._mean_where_led(candidate[:, 0], "baseline")
        least_change = _LEAST_LATENCY_MS if metric == LATENCY else 0
        is_cheaper = _is_clear(leading.minus(following), least_change)
        return is_cheaper and following.value < _NEARLY_FREE * leading.value

    def on_leading_runs(self, claim: Claim) -> _FirstRuns:
        """Each arm is measured on the tasks that it ran first, so the two are not paired."""
        baseline_runs, candidate_runs = self._columns(claim.column, is_score=claim.is_score)
        baseline = self._mean_where_led(baseline_runs[:, 0], "baseline")
        candidate = self._mean_where_led(candidate_runs[:, 0], "candidate")
        advantage = _advantage(claim, np.array(baseline.value), np.array(candidate.value))
        error = candidate.error
        if claim.kind != "ceiling":
            error = math.hypot(error, claim.factor * baseline.error)
        return _FirstRuns(baseline.value, candidate.value, SampleMean(float(advantage), error))

    def on_first_repetition(self, claim: Claim) -> _FirstRuns:
        baseline, candidate = self._columns(claim.column, is_score=claim.is_score)
        return _FirstRuns(
            baseline=SampleMean.of(baseline[:, 0], self._units).value,
            candidate=SampleMean.of(candidate[:, 0], self._units).value,
            advantage=SampleMean.of(_advantage(claim, baseline, candidate)[:, 0], self._units),
        )

    def _mean_where_led(self, values: Floats, arm: Condition) -> SampleMean:
        led = self._baseline_led if arm == "baseline" else self._candidate_led
        return SampleMean.of(values[led], self._units[led])

    def _columns(self, name: str, *, is_score: bool) -> tuple[Floats, Floats]:
        """The baseline's and the candidate's values, with NaN for an unknown one."""
        values = np.array(
            [
                [[_value(run, name, is_score=is_score) for run in pair] for pair in pairs]
                for pairs in self._pairs
            ],
            dtype=np.float64,
        )
        return values[:, :, 0], values[:, :, 1]


def _value(run: Observation | None, name: str, *, is_score: bool) -> float:
    if run is None or not run.has_result:
        return math.nan
    if not is_score:
        return run.metrics.get(name, math.nan)
    if run.score is None:
        return math.nan
    if name == QUALITY or run.status != "completed":
        return run.score
    return run.scores.get(name, math.nan)


def _advantage(claim: Claim, baseline: Floats, candidate: Floats) -> Floats:
    """By how much these values meet the claim."""
    if claim.is_score:
        return candidate - baseline + claim.slack
    if claim.kind == "ceiling":
        return claim.baseline_bound - candidate
    return claim.factor * baseline - candidate


def _least_change(claim: Claim, baseline: Floats, candidate: Floats) -> float:
    if claim.is_score:
        return _LEAST_SCORE_CHANGE
    larger_mean = max(np.nan_to_num(baseline).mean(), np.nan_to_num(candidate).mean())
    least = _LEAST_METRIC_SHARE * float(larger_mean)
    return max(least, _LEAST_LATENCY_MS) if claim.column == LATENCY else least


def _is_clear(change: SampleMean, least: float) -> bool:
    size = SampleMean(abs(change.value), change.error)
    return size.value > least and size.is_above(0, errors=_CLEAR_ERRORS)
