"""Gathers rows of gains into the rounds on which bets are made.

A stake depends on the wealth before it, so rounds are played one at a time. In a plan of up to
8,192 rows each row is a round. In a longer one the rounds soon grow, so that a million rows are
about 11,000 rounds. A round ends with the plan, and rows count only once their round is complete.

The invariant is that how the rows are split among calls changes no figure, not even its last bit.
"""

import math
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints

_ROUNDS_IN_PLAN = 8192
_ROWS_TO_GROW = 1024  # by one row a round, so that a clear case is decided on small rounds
_MOST_LOG_GROWTH = 12  # that a plan must leave room for; a round adds at most the slack to it


class Rounds(NamedTuple):
    """Complete rounds. Every array but the first two has a column for each test.

    Attributes:
        start: The rows played before the round.
        end: The rows played after it.
        total: The sum of its tested gains.
        tested: How many of its gains are tested.
        known: How many settled gains came before it.
        known_sum: Their sum.
        known_squares: The sum of their squares.
    """

    start: Ints
    end: Ints
    total: Floats
    tested: Floats
    known: Floats
    known_sum: Floats
    known_squares: Floats


class RunningTotal:
    """A sum over rows, added in an order that no split of the rows among calls changes."""

    def __init__(self) -> None:
        self._total: Floats = np.zeros(())

    def after_each(self, rows: Floats | Flags) -> Floats:
        totals = np.array(rows, dtype=np.float64)
        if len(totals):
            totals[0] += self._total
            totals.cumsum(axis=0, out=totals)
            self._total = totals[-1].copy()
        return totals


class RoundMaker:
    """Takes rows as they come, and gives the rounds that they complete."""

    def __init__(self, planned: int, *, least_slack: float) -> None:
        self._rounds_in_plan = max(_ROUNDS_IN_PLAN, math.ceil(_MOST_LOG_GROWTH / least_slack))
        self.played = 0
        self._planned = planned
        self._last_end = 0
        self._totals = [RunningTotal() for _ in range(5)]
        self._totals_at_last_end: Floats = np.zeros(())

    @property
    def waiting(self) -> int:
        """How many rows there are in the round that is not yet complete."""
        return self.played - self._last_end

    def add(self, gains: Floats, settled: Flags, tested: Flags) -> Rounds:
        """Only a `settled` gain sizes later stakes, and only a `tested` one is bet on."""
        edges = self._edges_up_to(self.played + len(gains))
        last_rows = edges[1:] - self.played - 1
        known = gains * settled
        summands: list[Floats | Flags] = [gains * tested, tested, settled, known, known * known]

        at_edges = np.empty((len(summands), len(edges), gains.shape[1]))
        at_edges[:, 0] = self._totals_at_last_end
        for place, (running, rows) in enumerate(zip(self._totals, summands, strict=True)):
            at_edges[place, 1:] = running.after_each(rows)[last_rows]
        self._totals_at_last_end = at_edges[:, -1]
        self._last_end = int(edges[-1])
        self.played += len(gains)

        total, tested_count, known_count, known_sum, known_squares = at_edges
        return Rounds(
            start=edges[:-1],
            end=edges[1:],
            total=np.diff(total, axis=0),
            tested=np.diff(tested_count, axis=0),
            known=known_count[:-1],
            known_sum=known_sum[:-1],
            known_squares=known_squares[:-1],
        )

    def _edges_up_to(self, rows: int) -> Ints:
        """The end of the last complete round, and of each further one within `rows`."""
        edges = [self._last_end]
        while True:
            start = edges[-1]
            full_size = math.ceil(max(self._planned, start) / self._rounds_in_plan)
            end = start + min(1 + start // _ROWS_TO_GROW, full_size)
            if start < self._planned:
                end = min(end, self._planned)
            if end > rows:
                return np.array(edges)
            edges.append(end)
