"""For each config, its reference: the most similar config among those that have run more tasks.

Many configs behave nearly alike, such as two caps that few runs reach. Judged alone, each of them
would look as lucky on the first tasks as the one before it, and be paid for all over again. So a
config is judged by how it differs from its reference, whose result on later tasks is known.

Two runs of a task are alike if their scores and their metrics are all close. The similarity of two
configs is about the share of their common tasks on which their runs are alike. The baseline can be
anyone's reference. A rewritten text is compared with its parent, for as long as that is ahead.

A reference other than the baseline is always on a higher rung, so references never form a cycle.
That holds because a config's reference is chosen anew whenever the config moves up.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.search.policies.race.results import BASELINE, GrowingArray, Results

_CLOSE_SCORES = 0.15
_CLOSE_METRICS = 0.2  # as a share of the larger

# The first axis of a config's differences, each of which is a sum over tasks for every column.
ABSOLUTE = 0
SQUARED = 1


class _Comparison(NamedTuple):
    """One config against every config, on the tasks that the two have in common."""

    similarity: Floats
    differences: Floats  # configs, by absolute and squared, by columns


class References:
    """Call `add` for each config that enters, and `update` whenever one completes a rung."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._parents = GrowingArray(dtype=np.intp)
        self._rows = GrowingArray(dtype=np.intp)
        self._similarity = GrowingArray()
        self._from_reference = GrowingArray(2, results.columns)
        self._from_baseline = GrowingArray(2, results.columns)
        self.add(parent=None)

    @property
    def rows(self) -> Ints:
        """The row of each config's reference."""
        return self._rows.rows

    @property
    def similarity(self) -> Floats:
        """Between each config and its reference, from 0 up to just below 1."""
        return self._similarity.rows

    @property
    def from_reference(self) -> Floats:
        """Each config's differences from its reference, on all the tasks that it has run."""
        return self._from_reference.rows

    @property
    def from_baseline(self) -> Floats:
        """The same, from the baseline."""
        return self._from_baseline.rows

    def add(self, *, parent: int | None) -> None:
        """`parent` is the row of the config whose text the new one rewrites."""
        self._parents.append(-1 if parent is None else parent)
        for array in (self._rows, self._similarity, self._from_reference, self._from_baseline):
            array.append(0)

    def update(self, row: int) -> None:
        """Choose the config's reference, and make it the reference of those that it suits best."""
        if row == BASELINE:
            return
        levels = self._results.levels
        parents = self._parents.rows
        similarity, differences = self._compare(row)

        is_ahead = levels > levels[row]
        is_ahead[BASELINE] = True
        # Among equally similar configs, the one with the most tasks says the most.
        reference = int(np.argmax(np.where(is_ahead, similarity + 1e-9 * levels, -1)))
        if parents[row] >= 0 and is_ahead[parents[row]]:
            reference = int(parents[row])
        self.rows[row] = reference
        self.similarity[row] = similarity[reference]
        self.from_reference[row] = differences[reference]
        self.from_baseline[row] = differences[BASELINE]

        is_behind = (levels >= 0) & (levels < levels[row])
        is_closer = (similarity >= self.similarity) & (self.rows != parents)
        followers = is_behind & (is_closer | (parents == row))
        self.rows[followers] = row
        self.similarity[followers] = similarity[followers]
        self.from_reference[followers] = differences[followers]

    def _compare(self, row: int) -> _Comparison:
        results = self._results
        scores = results.score_columns
        tasks = np.zeros(len(results.configs))
        tasks_alike = np.zeros(len(results.configs))
        differences = np.zeros((len(results.configs), 2, results.columns))
        for level in range(results.levels[row] + 1):
            members, batches = results.batches(level)
            own = batches[np.argmax(members == row)]
            gaps = np.abs(batches - own)
            tolerance = _CLOSE_METRICS * np.maximum(np.abs(batches), np.abs(own))
            tolerance[:, :, :scores] = _CLOSE_SCORES
            tasks[members] += len(own)
            tasks_alike[members] += (gaps <= tolerance).all(axis=2).sum(axis=1)
            differences[members, ABSOLUTE] += np.einsum("ctv->cv", gaps)
            differences[members, SQUARED] += np.einsum("ctv,ctv->cv", gaps, gaps)
        # One more task is counted as unlike, since a few alike do not show that all are.
        return _Comparison(tasks_alike / (tasks + 1), differences)
