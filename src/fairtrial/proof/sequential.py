"""A proof that takes held-out units one at a time."""

from collections.abc import Iterable

import numpy as np

from fairtrial.core.goal import Verdict
from fairtrial.proof.effects import measure
from fairtrial.proof.finding import Finding
from fairtrial.proof.reasons import reasons
from fairtrial.proof.referee import Referee
from fairtrial.proof.terms import Terms
from fairtrial.proof.units import Row, Unit, row, width
from fairtrial.stats.betting import Floats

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
        found = measure(self.terms, self._referee, self._rows[0])
        said = reasons(self.terms, found, self._referee.saves_uncapped)
        return found.model_copy(update={"reasons": said})

    def _settle(self) -> None:
        if self._waiting:
            rows, self._waiting = np.array(self._waiting, dtype=np.float64), []
            taken = self._referee.read(rows)
            self._rows.append(rows[:taken])
            self._units += taken


def judge(terms: Terms, units: Iterable[Unit]) -> Finding:
    """What a `Proof` finds on `units`, up to its first decision. It may read a batch ahead."""
    proof = Proof(terms)
    for count, unit in enumerate(units, 1):
        proof.add(unit)
        if count % _BATCH == 0 and proof.verdict != "inconclusive":
            break
    return proof.finding()
