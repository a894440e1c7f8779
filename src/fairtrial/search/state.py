"""What is true of any search, whichever policy decides its rounds.

A round gives configs ranges of tasks. Those become trials, which wait in one queue and are
answered in order. Since none of this depends on a policy, a search can be checked against its
record after the policy that made it has been removed.
"""

from collections import Counter, deque

from fairtrial.core.address import address
from fairtrial.core.records.offers import Entrant
from fairtrial.core.records.search import Problem, Round
from fairtrial.search.trials import Trial


class SearchState:
    """The trials that have been asked for and answered, and the address of the decisions."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.pending: deque[Trial] = deque()
        self.told = 0
        self.decisions = address("decisions", None)
        self.entrants: dict[str, Entrant] = {}  # every config but the baseline, by id
        self.tasks_asked: Counter[str] = Counter()  # by config
        self.runs_told: Counter[str] = Counter()  # by config
        self.leader: str | None = None

    def add_round(self, decided: Round) -> list[Trial]:
        """Queue a round's trials, and return them."""
        for entrant in decided.entrants:
            self.entrants[entrant.id] = entrant
        trials = []
        for config, start, stop in decided.legs:
            self.tasks_asked[config] = stop
            for task in range(start, stop):
                for repetition in range(self.problem.repetitions):
                    trials.append(Trial(config, task, repetition))
        self.pending.extend(trials)
        self.leader = decided.leader
        allocation = decided.allocation.address if decided.allocation else None
        self.decisions = address(
            "decisions", [self.decisions, decided.told, allocation, decided.legs]
        )
        return trials

    def answer_oldest(self) -> Trial:
        """Take the oldest pending trial off the queue, because its result has come."""
        trial = self.pending.popleft()
        self.told += 1
        self.runs_told[trial.config] += 1
        return trial
