"""Search as ask and tell: candidates race on the same tasks, and the hopeless drop out."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairtrial.core.address import address
from fairtrial.core.draws import study_stream
from fairtrial.core.record import Record
from fairtrial.search.panel import Admission, Offer, admit
from fairtrial.search.race import Lane, Problem, Race, Trial
from fairtrial.search.worth import Worths, worths

# Whatever could change a decision. A change to this file's rules needs a new policy name.
VERSIONS = {"policy": "racer/1", "numpy": np.__version__}
PILOT_TASKS = 10

_FIRST_TASKS = 10
_SLOTS = 3  # newcomers a round
_SUGGESTIONS = 4  # from each expert, so that none gains by flooding
_LEADERS = 5
_RUNS_PER_DEPTH = 10  # the leaders get one more task for this many runs of the whole search
_PATIENCE = 60  # newcomers without a new leader, at the least, before no more are admitted
_EDGE = 0.01  # of the leader's worth: a smaller hope of gain is not worth a run
_LEAST_CHANCE, _LEAST_WORTH = 0.1, 0.002


class Estimate(Record):
    """How one config has done on search tasks. The leaders' figures are optimistic."""

    id: str
    config: dict[str, Any]
    tasks: int
    quality: float | None
    metrics: dict[str, float]
    largest: float  # of the minimized metric, in one run
    worth: float
    chance: float
    credit: dict[str, int]


class Round(Record):
    """One decision. Each leg gives a config the tasks from `start` up to `stop`."""

    told: int  # how many outcomes it was made from
    proof_units: int
    offer: Offer | None = None
    admission: Admission | None = None
    legs: tuple[tuple[str, int, int], ...] = ()
    leader: str | None = None


@dataclass(frozen=True)
class Request:
    """What the experts are to be asked."""

    index: int
    count: int
    standings: list[Estimate]  # the baseline, then the leaders


class Search:
    """Asks for runs and is told their outcomes, in the order asked.

    Call `ask` until it returns None, tell one outcome, and repeat until nothing is pending. The
    decisions then depend on the outcomes alone, however many of the pending runs go on at once.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.race = Race(problem)
        self.pending: deque[Trial] = deque()
        self.told = 0
        self.decisions = address("decisions", None)
        self._consultations = 0
        self._quiet_until = 0
        self._dry_under: set[str | None] = set()  # leaders for which no expert had anything new

    def ask(self, proof_units: int, consult: Callable[[Request], Offer]) -> Round | None:
        """Decide the next round and add its trials to `pending`; None if it must wait."""
        if len(self.pending) >= self.problem.lookahead:
            return None
        if (decided := self._decide(proof_units, consult)) is not None:
            self.apply(decided)
        return decided

    def apply(self, decided: Round) -> None:
        """Take a round as decided, which is how a journal is replayed."""
        if decided.offer is not None:
            self._consultations += 1
            if decided.admission is None and any(each.waiting for each in decided.offer.advice):
                self._quiet_until = self.told + len(self.pending)
            elif decided.admission is None:
                self._dry_under.add(decided.leader)
        for entrant in decided.admission.entrants if decided.admission else ():
            self.race.enter(entrant.id, entrant.config, entrant.credit)
        repetitions = range(self.problem.repetitions)
        for config, start, stop in decided.legs:
            self.race.by_id[config].asked = stop
            self.pending += (Trial(config, t, r) for t in range(start, stop) for r in repetitions)
        allocation = decided.admission.allocation.address if decided.admission else None
        self.decisions = address(
            "decisions", [self.decisions, decided.told, allocation, decided.legs]
        )

    def tell(self, quality: float | None, metrics: Mapping[str, float]) -> None:
        """The outcome of the oldest pending trial. A quality of None is a missing run."""
        self.race.record(self.pending.popleft().config, quality, metrics)
        self.told += 1

    def standings(self, proof_units: int) -> list[Estimate]:
        """The baseline, then every candidate that has an outcome, best first."""
        worth = self._worths(proof_units)
        lanes = [self.race.baseline, *self._ranked(worth)]
        return [_estimate(lane, worth) for lane in lanes]

    def best(self, proof_units: int) -> Estimate | None:
        """The candidate to prove, or None if none is worth a proof."""
        worth = self._worths(proof_units)
        for lane in self._ranked(worth):
            enough = lane.told >= min(_FIRST_TASKS, self.problem.tasks)
            likely = worth.chance[lane.row] >= _LEAST_CHANCE
            if enough and likely and worth.expected[lane.row] >= _LEAST_WORTH:
                return _estimate(lane, worth)
        return None

    def _decide(self, proof_units: int, consult: Callable[[Request], Offer]) -> Round | None:
        baseline, tasks = self.race.baseline, self.problem.tasks
        if baseline.told < min(PILOT_TASKS, tasks):
            # Nothing else starts until the baseline has shown that the agent works, and its price.
            pilot = ((baseline.id, 0, min(PILOT_TASKS, tasks)),)
            first = Round(told=self.told, proof_units=proof_units, legs=pilot)
            return None if baseline.asked else first

        worth = self._worths(proof_units)
        ranked = self._ranked(worth)
        leader = ranked[0] if ranked else None
        leader_id = leader.id if leader else None
        admitting = self._admitting(leader, worth)
        offer = admission = None
        legs = self._extensions(leader, worth, admitting)
        if not legs and admitting and self.told >= self._quiet_until:
            standings = [_estimate(lane, worth) for lane in (baseline, *ranked[:_LEADERS])]
            offer = consult(Request(self._consultations + 1, _SUGGESTIONS, standings))
            admission = admit(
                offer,
                slots=_SLOTS,
                tried=self.race.by_id.keys(),
                stream=study_stream(self.problem.seed),
                index=self._consultations + 1,
                turn=len(self.race.lanes) - 1,
            )
            entrants = admission.entrants if admission else ()
            legs = [(entrant.id, 0, min(_FIRST_TASKS, tasks)) for entrant in entrants]
        if not legs and offer is None:
            return None
        if (furthest := max((stop for _, _, stop in legs), default=0)) > baseline.asked:
            legs.insert(0, (baseline.id, baseline.asked, furthest))
        return Round(
            told=self.told,
            proof_units=proof_units,
            offer=offer,
            admission=admission,
            legs=tuple(legs),
            leader=leader_id,
        )

    def _admitting(self, leader: Lane | None, worth: Worths) -> bool:
        """Whether newcomers are still worth their price."""
        if (leader.id if leader else None) in self._dry_under:
            return False
        promising = leader is not None and worth.expected[leader.row] >= _LEAST_WORTH
        found_at = leader.row if leader and promising else _PATIENCE
        return len(self.race.lanes) - found_at <= max(_PATIENCE, 2 * found_at)

    def _extensions(
        self, leader: Lane | None, worth: Worths, admitting: bool
    ) -> list[tuple[str, int, int]]:
        """More tasks for the most hopeful candidate that could still win, if there is one."""
        if leader is None:
            return []
        depth = self.problem.tasks
        if admitting:
            runs = self.told // self.problem.repetitions
            depth = min(depth, 2 * _FIRST_TASKS + runs // _RUNS_PER_DEPTH)
        bar = max(worth.expected[leader.row] * (1 + _EDGE), _LEAST_WORTH)
        hopeful = np.flatnonzero(worth.optimistic > bar)
        rows = hopeful[np.argsort(-worth.optimistic[hopeful], kind="stable")].tolist()
        for lane in (self.race.lanes[row] for row in rows):
            stop = min(2 * lane.told, depth)
            # Small top-ups would make a round of every few runs.
            worthwhile = stop >= 1.25 * lane.told or stop == self.problem.tasks
            if lane.asked == lane.told < stop and worthwhile:
                return [(lane.id, lane.told, stop)]
        return []

    def _worths(self, proof_units: int) -> Worths:
        return worths(self.race.sums, self.problem.goal, proof_units)

    def _ranked(self, worth: Worths) -> list[Lane]:
        """Candidates with outcomes, by expected worth."""
        order = np.argsort(-worth.expected, kind="stable")
        known = order[(self.race.sums.n[order] > 0) & (order > 0)]
        return [self.race.lanes[row] for row in known.tolist()]


def _estimate(lane: Lane, worth: Worths) -> Estimate:
    means = {name: total / lane.counts[name] for name, total in lane.totals.items()}
    return Estimate(
        id=lane.id,
        config=lane.config,
        tasks=lane.told,
        quality=means.pop("quality", None),
        metrics=means,
        largest=lane.largest,
        worth=float(worth.expected[lane.row]),
        chance=float(worth.chance[lane.row]),
        credit=lane.credit,
    )
