"""What is put forward for a proof. The freeze needs only this, wherever it came from."""

from dataclasses import dataclass
from typing import Any, Self

from fairtrial.core.budget import Amount, exact
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.search import Estimate
from fairtrial.core.records.terms import Terms
from fairtrial.engine import reasons
from fairtrial.engine.setup import Setup
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods.seam import Method
from fairtrial.search.trials import PILOT_TASKS
from fairtrial.store import events
from fairtrial.store.history import History

# A candidate is worth held-out tasks if it has this chance of a pass, or that of a large share.
_LEAST_CHANCE = 0.05
_LEAST_SHARE_CHANCE = 0.25


@dataclass(frozen=True)
class Nominee:
    """One arm of a proof, with what its runs on other tasks have shown."""

    id: str
    config: dict[str, Any]
    bill: events.Bill
    largest: dict[str, float]  # of each metric, in one run

    @classmethod
    def from_search(cls, estimate: Estimate, stopped: events.SearchStopped) -> Self:
        return cls(estimate.id, estimate.config, stopped.bills[estimate.id], estimate.largest)

    def bound(self, metric: str, goal: Goal, method: Method) -> float:
        """The most that one of its runs counts for in a claim on `metric`."""
        limit = self.bill.limit if metric == goal.metric else None
        return method.bound(largest=self.largest.get(metric, 0.0), limit=limit)


@dataclass(frozen=True)
class Nomination:
    """The baseline, and the candidates to test against it in turn, safest first."""

    baseline: Nominee
    candidates: list[Nominee]
    pick: str  # the id of the candidate that the proof is known by
    used: Amount  # of the budget, before the proof
    seconds_per_run: float | None = None
    search: events.SearchStopped | None = None  # that chose them, if one did
    repeated: frozenset[str] = frozenset()  # the keys of the runs that measured noise


def claim_bounds(
    goal: Goal, method: Method, baseline: Nominee, candidate: Nominee
) -> dict[str, tuple[float, float]]:
    """For each claimed metric, the baseline's bound and the candidate's."""
    bounds = {
        metric: (baseline.bound(metric, goal, method), candidate.bound(metric, goal, method))
        for metric in goal.metrics
    }
    baseline_bound, candidate_bound = bounds.get(goal.metric or "", (None, None))
    terms = Terms(
        goal=goal,
        baseline_bound=baseline_bound,
        candidate_bound=candidate_bound,
        candidate_enforced=candidate.bill.holds,
        guard_bounds=bounds,
        planned=1,  # no cap depends on it
    )
    for claim in method.capped(terms, claims_of(terms)):
        # A guardrail on the goal's own metric must not move the cap of the goal's claim.
        shares_bounds = claim.kind == "guardrail" and claim.column == goal.metric
        if not claim.is_score and not shares_bounds:
            bounds[claim.column] = (bounds[claim.column][0], claim.candidate_bound)
    return bounds


def is_worth_proving(pick: Estimate) -> bool:
    """Whether it could pass, or earn a large share where the tasks are too few for a pass."""
    return pick.chance >= _LEAST_CHANCE or pick.share_chance >= _LEAST_SHARE_CHANCE


def nomination_from_search(
    setup: Setup, history: History, stopped: events.SearchStopped
) -> Nomination | Reason:
    """A search's pick and its shortlist, or why it found nothing that is worth a proof."""
    goal, baseline_quality = setup.goal, stopped.baseline.quality
    if goal.minimize and baseline_quality is not None and baseline_quality <= goal.margin:
        return reasons.baseline_scores_nothing(stopped, goal)
    if stopped.best is None or not is_worth_proving(stopped.best):
        return _naming_scores(reasons.nothing_to_prove(stopped, history.spent), goal, stopped)

    log = history.searches[stopped.course]
    # Real spend moves with kills and workers, and the proof's size must not.
    charged = Amount(exact(stopped.charged_usd), stopped.told).least(log.spent_at_stop)
    set_aside_usd, set_aside_runs = stopped.set_aside
    charged += Amount(exact(set_aside_usd), set_aside_runs)
    chosen = _shortlist(stopped.best, stopped.leaders, setup.shortlist)
    return Nomination(
        baseline=Nominee.from_search(stopped.baseline, stopped),
        candidates=[Nominee.from_search(estimate, stopped) for estimate in chosen],
        pick=stopped.best.id,
        used=history.total - log.spent + charged,
        seconds_per_run=log.seconds / log.spent.runs if log.spent.runs else None,
        search=stopped,
    )


def nomination_by_name(
    setup: Setup, subject: events.Subject, history: History, config: dict[str, Any]
) -> Nomination:
    """One candidate that no search chose. Its proof sets its own caps, from its first units."""
    # An earlier search knows the baseline's price, which is the best guess at the candidate's.
    bill = events.Bill(mean=0, largest=0)
    for log in history.searches.values():
        if log.stopped and log.system == subject.system:
            bill = log.stopped.bills.get(subject.baseline, bill)
    candidate = Nominee(setup.space.id(config), config, bill, largest={})
    return Nomination(
        baseline=Nominee(subject.baseline, setup.baseline, bill, largest={}),
        candidates=[candidate],
        pick=candidate.id,
        used=history.total,
    )


def _naming_scores(reason: Reason, goal: Goal, stopped: events.SearchStopped) -> Reason:
    """Adds the claimed scores to why search found nothing, since they may be the whole cause."""
    if not goal.margins or not stopped.leaders:
        return reason
    message = reason.message
    for score, margin in goal.margins.items():
        message += f" A config must also keep {score} within {margin:g} of the baseline's"
        means = [leader.scores[score] for leader in stopped.leaders if score in leader.scores]
        if means and score in stopped.baseline.scores:
            message += f" {stopped.baseline.scores[score]:.3g}; the leaders reach {max(means):.3g}"
        message += "."
    message += " A run of either arm that lacks such a score counts against the candidate."
    return reason.model_copy(update={"message": message})


def _shortlist(pick: Estimate, leaders: tuple[Estimate, ...], most: int) -> list[Estimate]:
    """The pick and its best rivals, such that each is less safe and gains more than the last."""
    chosen = [pick]
    for rival in leaders:
        is_credible = rival.chance >= _LEAST_CHANCE and rival.tasks >= PILOT_TASKS
        if len(chosen) >= most or not is_credible or rival.worth <= 0:
            continue
        if all(_trade_safety_for_gain(rival, other) for other in chosen):
            chosen.append(rival)
    return sorted(chosen, key=lambda estimate: -estimate.chance)


def _trade_safety_for_gain(first: Estimate, second: Estimate) -> bool:
    """Whether one is likelier to pass, and the other gains more if it does."""
    first_gain = first.worth / first.chance
    second_gain = second.worth / second.chance
    return (first.chance - second.chance) * (second_gain - first_gain) > 0
