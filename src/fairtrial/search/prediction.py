"""Predicts which trials a search will ask for next, while it waits for a slow run.

A policy is told its results in order, so one slow run keeps it from deciding anything. By then most
of the later results are known. So a copy of the search is played forward: it is told the results
that have come, and a guess for each that has not. The trials that the copy asks for are the
prediction. Several copies with different guesses vote, since a close decision can turn on one run.

Nothing here can change a decision. The copies are thrown away, and a wrong prediction only wastes
the runs that were made on it. That is also why any policy can be predicted, and why the guesses may
be crude.
"""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.records.search import Outlook
from fairtrial.search.search import Search
from fairtrial.search.trials import ExpertRequest, Trial, TrialResult

_RESULTS_KEPT = 6  # of each config and of each task, to guess from
_OWN_QUALITY_CHANCE = 0.15  # that a guess takes its quality from the config and not from the task
_COPIES = 3
_VOTES_NEEDED = 2
_MOST_ROUNDS = 6  # that a copy is played forward

KnownResult = Callable[[Trial], TrialResult | None]
"""The result of a trial that has been run, although the search has not been told of it."""


class ResultGuesser:
    """Guesses a trial's result from those of other configs on its task, and of its config."""

    def __init__(self) -> None:
        self._by_task: dict[int, deque[tuple[str, TrialResult]]] = defaultdict(_recent)
        self._by_config: dict[str, deque[TrialResult]] = defaultdict(_recent)
        self._metric_sums: dict[str, Counter[str]] = defaultdict(Counter)  # by config
        self._runs: Counter[str] = Counter()
        self._random = Random(0)

    def see(self, trial: Trial, result: TrialResult) -> None:
        if result.quality is None:
            return
        self._by_task[trial.task].append((trial.config, result))
        self._by_config[trial.config].append(result)
        self._metric_sums[trial.config].update(result.metrics)
        self._runs[trial.config] += 1

    def guess(self, trial: Trial) -> TrialResult:
        own_results = self._by_config.get(trial.config)
        on_task = self._by_task.get(trial.task)
        if not on_task:
            return self._random.choice(own_results) if own_results else TrialResult(None, {})
        other_config, result = self._random.choice(on_task)
        if not own_results:
            return result
        own = self._random.choice(own_results)
        quality = result.quality
        if self._random.random() < _OWN_QUALITY_CHANCE:
            quality = own.quality
        metrics = {
            name: value * self._ratio(name, trial.config, other_config)
            for name, value in result.metrics.items()
        }
        return own._replace(quality=quality, metrics=metrics)

    def _ratio(self, metric: str, config: str, other_config: str) -> float:
        mean = self._metric_sums[config][metric] / self._runs[config]
        other_mean = self._metric_sums[other_config][metric] / self._runs[other_config]
        return mean / other_mean if other_mean else 1.0


class Prediction:
    """The likely next trials of `search`. `entrants` has the configs in them that are new to it."""

    def __init__(
        self,
        search: Search,
        outlook: Outlook,
        *,
        known: KnownResult,
        guesser: ResultGuesser,
        consult: Callable[[ExpertRequest], Offer],
    ) -> None:
        """`consult` must cost nothing, and leave no trace in the experts."""
        self.entrants: dict[str, Entrant] = {}
        self._search = search
        self._outlook = outlook
        self._known = known
        self._guesser = guesser
        self._consult = consult

    def trials(self) -> Iterator[Trial]:
        """The trials that most copies ask for, soonest first. Rounds are worked out on demand."""
        votes: Counter[Trial] = Counter()
        futures = [self._rounds_of(_copy_of(self._search)) for _ in range(_COPIES)]
        for _ in range(_MOST_ROUNDS):
            for future in futures:
                for trial in next(future, ()):
                    votes[trial] += 1
                    if votes[trial] == _VOTES_NEEDED:
                        yield trial

    def _rounds_of(self, search: Search) -> Iterator[list[Trial]]:
        """Plays a copy forward as its caller would, and gives the trials of each round."""
        while True:
            decided = search.ask(self._outlook)
            if isinstance(decided, ExpertRequest):
                decided = search.answer(self._consult(decided))
            if decided is not None:
                self.entrants.update((entrant.id, entrant) for entrant in decided.entrants)
                yield search.apply(decided)
            elif search.state.pending:
                oldest = search.state.pending[0]
                search.tell(self._known(oldest) or self._guesser.guess(oldest))
            else:
                return


def _copy_of(search: Search) -> Search:
    # Records are immutable, and copying them would take most of the time.
    records = (search.state.problem, *search.state.entrants.values())
    return copy.deepcopy(search, memo={id(record): record for record in records})


def _recent() -> deque[Any]:
    return deque(maxlen=_RESULTS_KEPT)
