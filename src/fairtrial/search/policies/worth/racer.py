"""Search as ask and tell: it spends where the most provable gain is to be expected."""

from collections import ChainMap
from typing import Any, ClassVar

import numpy as np
import scipy

from fairtrial.core.draws import study_stream
from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.records.search import Estimate, Outlook, Round
from fairtrial.search.admission import Admission, admit
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.acquisition import RUN, best_legs
from fairtrial.search.policies.worth.board import Board, estimate
from fairtrial.search.policies.worth.race import BILL, Race
from fairtrial.search.policies.worth.reuse import Reuse
from fairtrial.search.policies.worth.suggestions import Suggestions
from fairtrial.search.state import SearchState
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest, Trial, TrialResult

_SUGGESTIONS = 6  # from each expert, so that none gains by flooding
_LEADERS = 5
_COLD_SLOTS = 8
_PROTECTED = 0.1  # of later newcomers
_ROUND, _ROUND_GROWTH = 24, 0.015  # runs in a round, at least; and as a share of all so far
_BASELINE = 0.15  # its share of what is spent
_EDGE = 0.003  # of the leader's worth: a smaller hope of gain is not worth a run
_PATIENCE = 6  # rounds without any such hope
_BARREN = 1000  # newcomers in a row, while no candidate earned more tasks
_LEAST_WORTH, _UNSEEN = 0.002, 1.0

Legs = list[tuple[str, int, int]]


class WorthPolicy:
    """The policy worth/1."""

    versions: ClassVar[dict[str, str]] = {
        "policy": "worth/1",
        "numpy": np.__version__,
        "scipy": scipy.__version__,
    }

    def __init__(self, state: SearchState, power: ProofPower) -> None:
        self.problem = problem = state.problem
        self._state, self._power = state, power
        self.race = Race(problem)
        self._asking: tuple[Board, list[Estimate], Outlook] | None = None
        self._suggestions, self._reuse = Suggestions(problem), Reuse()
        self._patterns: dict[tuple[str, int], int] = {}
        self._consultations = self._protected = self._idle = self._barren = 0
        self._resting = False
        # Dollars and runs: the baseline's, and then the candidates' on each rung.
        self._spent = np.zeros((1 + len(self.race.rungs), 2))

    def ask(self, outlook: Outlook) -> Round | ExpertRequest | None:
        baseline, pilot = self.race.baseline, min(PILOT_TASKS, self.problem.tasks)
        done = self._idle >= _PATIENCE or self._barren >= _BARREN
        if done or self._resting or len(self._state.pending) >= self.problem.lookahead:
            return None
        if baseline.told >= pilot:
            return self._request(outlook)
        if baseline.asked:
            return None  # until the baseline has shown that the agent works, and its price
        return Round(told=self._state.told, outlook=outlook, legs=((baseline.id, 0, pilot),))

    def apply(self, decided: Round) -> None:
        """Take a round as decided, which is how a journal is replayed."""
        if decided.offer is not None:
            self._consultations += 1
            self._suggestions.take(decided.offer)
        self._protected += len(decided.allocation.selected) if decided.allocation else 0
        for entrant in decided.entrants:
            self._suggestions.enter(entrant)
            self.race.enter(entrant.id, entrant.config, entrant.credit)
        for config, _, stop in decided.legs:
            lane = self.race.by_id[config]
            lane.asked = stop
            point = self._suggestions.entered[lane.row].point
            self._patterns[config, stop] = self._reuse.asked(point, stop)
        self._idle = 0 if decided.legs else self._idle + (not self._state.pending)
        # A space of real numbers never runs out of newcomers.
        climbed = any(start for config, start, _ in decided.legs if config != self.race.baseline.id)
        self._barren = 0 if climbed else self._barren + len(decided.entrants)
        self._resting = bool(self._state.pending) and not decided.legs

    def tell(self, trial: Trial, result: TrialResult) -> None:
        lane = self.race.by_id[trial.config]
        self._resting &= bool(self._state.pending)
        if (runs := self.race.record(lane, result)) is not None:
            paid, billed = sum(each.paid for each in runs), sum(each.bill for each in runs)
            self._spent[1 + self.race.level[lane.row] if lane.row else 0] += paid, len(runs)
            if (pattern := self._patterns.pop((lane.id, lane.told), None)) is not None:
                self._reuse.learn(pattern, paid, billed)

    def standings(self, outlook: Outlook) -> list[Estimate]:
        """The baseline, then the candidates that are best known, best first."""
        if self.race.level[0] < 0:
            return [estimate(self.race.baseline)]
        return Board(
            self.race, self._suggestions, outlook.proof_units, self._power, waiting=False
        ).standings()

    def best(self, outlook: Outlook) -> Estimate | None:
        """The candidate of the highest expected worth, or None if none is worth anything."""
        enough = min(PILOT_TASKS, self.problem.tasks)
        known = (each for each in self.standings(outlook)[1:] if each.tasks >= enough)
        # A short run of agreement is believed too readily, so a near tie goes to the better known.
        return max(
            (each for each in known if each.worth >= _LEAST_WORTH),
            key=lambda each: round(each.worth * (1 - _UNSEEN / max(each.tasks, 2) ** 0.5), 9),
            default=None,
        )

    def _request(self, outlook: Outlook) -> ExpertRequest:
        board = Board(self.race, self._suggestions, outlook.proof_units, self._power)
        standings = board.standings(_LEADERS)
        known = ChainMap[str, Any](self.race.by_id, self._suggestions.waiting)
        self._asking = board, standings, outlook
        return ExpertRequest(
            self._consultations + 1, _SUGGESTIONS, standings, known, board.standings
        )

    def answer(self, offer: Offer) -> Round:
        assert self._asking is not None
        board, standings, outlook = self._asking
        cold = len(board.lanes) == 1
        admission = self._allocated(offer, cold=cold)
        entrants = {each.id: each for each in self._suggestions.listed(offer)}
        entrants |= {each.id: each for each in (admission.entrants if admission else ())}
        legs = [(id, 0, self.race.rungs[0]) for id in entrants]
        paid = {} if cold else self._acquire(board, outlook, entrants, legs)
        if self._baseline_is_due(outlook, alone=not legs):
            baseline = self.race.baseline
            legs.insert(0, (baseline.id, baseline.asked, self.race.rungs[self.race.level[0] + 1]))
        forecasts = {id: board.forecast(place, share) for id, (place, share) in paid.items()}
        return Round(
            told=self._state.told,
            outlook=outlook,
            offer=offer,
            allocation=admission.allocation if admission else None,
            entrants=tuple(entrants.values()),
            legs=tuple(legs),
            forecasts=forecasts,
            leader=standings[1].id if standings[1:] else None,
        )

    def _allocated(self, offer: Offer, *, cold: bool) -> Admission | None:
        """The slots that go out whatever the outcomes: all at first, and then a protected share."""
        owed = round(_PROTECTED * len(self.race.lanes)) + _COLD_SLOTS - self._protected
        if (slots := _COLD_SLOTS if cold else owed) <= 0:
            return None
        return admit(
            offer,
            slots=slots,
            tried=self.race.by_id.keys(),
            stream=study_stream(self.problem.seed),
            index=self._consultations + 1,
            turn=self._protected,
        )

    def _acquire(
        self, board: Board, outlook: Outlook, entrants: dict[str, Entrant], legs: Legs
    ) -> dict[str, tuple[int, float]]:
        """Add a round's worth to `entrants` and `legs`. Gives each one's place and paid share."""
        size = max(_ROUND, _ROUND_GROWTH * self._state.told) / self.problem.repetitions
        least = _EDGE * max(board.worths.expected[board.worths.leader], 0.05)
        used, chosen = self._used(outlook)[1:], {}
        for leg in best_legs(board, self._reuse, used, by_dollars=outlook.by_dollars, least=least):
            entrant = board.everyone[leg.place].entrant
            if entrant.id in entrants:
                continue
            if leg.start == 0:
                entrants[entrant.id] = entrant
            legs.append((entrant.id, leg.start, leg.stop))
            chosen[entrant.id] = leg.place, leg.paid_share
            if (size := size - (leg.stop - leg.start)) <= 0:
                break
        return chosen

    def _baseline_is_due(self, outlook: Outlook, *, alone: bool) -> bool:
        """It is often the dearest config, so it trails the others by its share of the spend."""
        baseline, used = self.race.baseline, self._used(outlook)
        behind = (
            baseline.asked == len(baseline.tasks) and self.race.level[0] < self.race.level.max()
        )
        return bool(behind and (alone or used[0] < _BASELINE * used.sum()))

    def _used(self, outlook: Outlook) -> Any:
        paid, runs = self._spent.T / self.problem.repetitions
        bill = self.race.means[0, self.race.level[0], BILL]
        return paid / bill + RUN * runs if outlook.by_dollars and bill > 0 else runs
