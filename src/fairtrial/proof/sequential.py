"""A proof that takes held-out units one at a time."""

from collections.abc import Iterable

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Verdict
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.effects import measure
from fairtrial.proof.reasons import reasons
from fairtrial.proof.referee import Referee
from fairtrial.proof.units import Row, Unit, row, width

_BATCH = 2048


class Proof:
    """Units go in by an order fixed beforehand, never by order of completion.

    The verdict may be read at any time. A pass or a fail is final, and later units are ignored.
    An inconclusive proof goes on, with its wealth, past the units that were planned.
    """

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._referee = Referee(terms)
        self._waiting: list[Row] = []  # bets are settled in batches, unless someone asks sooner
        self._rows: list[Floats] = [np.empty((0, width(terms)))]
        self._units = 0

    def add(self, unit: Unit) -> None:
        """Add a task, or a group's tasks, each with a pair for every repetition."""
        if self._referee.verdict == "inconclusive":
            self._waiting.append(row(unit, self.terms))
            if len(self._waiting) >= _BATCH:
                self._settle()

    @property
    def verdict(self) -> Verdict:
        self._settle()
        return self._referee.verdict

    @property
    def units(self) -> int:
        """How many units count: all that were added, or those up to the decision."""
        self._settle()
        return self._units

    def finding(self) -> Finding:
        """The verdict so far, with its effects and reasons."""
        self._settle()
        self._rows = [np.concatenate(self._rows)]
        return _finding(self.terms, self._referee, self._rows[0])

    def _settle(self) -> None:
        if self._waiting:
            rows, self._waiting = np.array(self._waiting, dtype=np.float64), []
            taken = self._referee.read(rows)
            self._rows.append(rows[:taken])
            self._units += taken


def judge(terms: Terms, units: Iterable[Unit]) -> Finding:
    """The finding on all of `units`. Those after a `Proof` would have passed can still undo it."""
    return judge_rows(
        terms, np.array([row(unit, terms) for unit in units]).reshape(-1, width(terms))
    )


def judge_rows(terms: Terms, rows: Floats) -> Finding:
    referee = Referee(terms)
    if len(rows):
        referee.read(rows, to_the_end=True)
    return _finding(terms, referee, rows)


def _finding(terms: Terms, referee: Referee, rows: Floats) -> Finding:
    found = measure(terms, referee, rows)
    return found.model_copy(update={"reasons": reasons(terms, found, referee.saves_uncapped)})
