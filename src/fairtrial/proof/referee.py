"""The rule that turns rows into a verdict."""

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Verdict
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.core.records.terms import Terms
from fairtrial.proof.stats.betting import Bettor
from fairtrial.proof.units import (
    BASELINE,
    BEST,
    CANDIDATE,
    KNOWN,
    UNCAPPED,
    UNSETTLED,
    WORST,
    offsets,
)


class Referee:
    """Bets for and against each claim, until the first decision.

    A pass needs the wealth for every claim to have reached 1 / alpha, each at a time of its own.
    A wrong pass has some false claim, and that one's wealth ever gets there with chance alpha at
    most, so alpha is not divided (an intersection-union test). Any of k claims can cause a wrong
    fail, so each is refuted at alpha / k. A refutation outranks a proof.
    """

    def __init__(self, terms: Terms) -> None:
        self.claims = terms.claims()
        k, alpha = len(self.claims), terms.goal.alpha
        low, high, slack = np.array(self.claims).T
        # The first k bettors are for the claims, on the worst that missing runs could hold. The
        # others are against them, on the best.
        self._columns = np.array([i + side for side in (WORST, BEST) for i in offsets(terms)])
        self._signs = np.repeat([1.0, -1.0], k)
        self._slack = np.tile(slack, 2)
        self._bettor = Bettor(
            np.concatenate([low + slack, -high - slack]),
            np.concatenate([high + slack, -low - slack]),
            np.repeat([alpha, alpha / k], k),
            terms.planned,
        )
        self._uncapped = np.array(offsets(terms)[1:], dtype=np.intp) + UNCAPPED
        self._skipped = terms.skipped
        self._may_tie = np.array([each.kind == "guardrail" for each in terms.metrics], dtype=bool)
        self._saved = np.zeros((3, k - 1))
        self.peaks = np.zeros(2 * k)  # of log wealth
        self.verdict: Verdict = "inconclusive"

    def read(self, rows: Floats, *, to_the_end: bool = False) -> int:
        """Take rows in order, and say how many: all of them, or those up to a decision."""
        values = (rows[:, self._columns] + self._slack) * self._signs
        settled = np.repeat(rows[:, UNSETTLED, None] == 0, values.shape[1], axis=1)
        skipped = slice(max(self._skipped, 0)), self._columns > BEST
        values[skipped], settled[skipped] = 0, False
        self._skipped -= len(rows)
        path = self._bettor.play(values, settled)
        peaks = np.maximum(np.maximum.accumulate(path), self.peaks)
        won = peaks >= self._bettor.target
        k = len(self.claims)
        failed: Flags = np.logical_or.reduce(won[:, k:], axis=1)
        passed: Flags = np.logical_and.reduce(won[:, :k], axis=1)
        passed &= self._saves_uncapped(rows)
        decided = failed | passed
        last = len(rows) - 1 if to_the_end else int(decided.argmax())
        if decided[last]:
            self.verdict = "fail" if failed[last] else "pass"
        else:
            last = len(rows) - 1
        self.peaks = peaks[last]
        return last + 1

    def status(self, claim: int) -> ClaimStatus:
        won = self.peaks >= self._bettor.target
        return "refuted" if won[len(self.claims) + claim] else "proven" if won[claim] else "open"

    def gap(self, claim: int) -> float:
        """The log wealth that an open claim lacks, while there is no decision."""
        return float((self._bettor.target - self._bettor.log_wealth)[claim])

    @property
    def saves_uncapped(self) -> list[bool]:
        """Whether each metric's claim holds of its uncapped means, while there is no decision."""
        return list(self._holds(self._saved).tolist())

    def _saves_uncapped(self, rows: Floats) -> Flags:
        # Both with missing runs at their worst, and over the known pairs that are reported.
        at = self._uncapped
        known = rows[:, at + BASELINE] - rows[:, at + CANDIDATE]
        saved = np.stack([rows[:, at + WORST], known, rows[:, at + KNOWN]], axis=1)
        saved[0] += self._saved
        saved = saved.cumsum(axis=0)
        self._saved = saved[-1]
        return np.asarray(self._holds(saved).all(axis=1))

    def _holds(self, saved: Floats) -> Flags:
        least, known = saved[..., :2, :].min(axis=-2), saved[..., 2, :]
        return np.asarray((least > 0) | (self._may_tie & (least == 0) & (known > 0)))
