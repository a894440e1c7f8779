"""Knows a task again after its columns have changed.

A task's id covers all of its content, so one more column gives it another. Its *fingerprint* has a
hash of each column's normalized value, and says which columns matter:

- the *identifying* columns are the fewest that tell it from the other tasks of its study, which is
  usually the question alone;
- the *essential* columns are those in which another value makes another task: the identifying ones,
  and what the question is about, such as a document or an account.

Two fingerprints are of one task if the identifying values of either are found in the other, under
the same name or a new one, and no essential column that both have differs. So a task may gain or
lose any other column. Fingerprints are stored, and they hold none of the user's text. The hash and
the normalization behind it (`columns_of`) are therefore a stored format.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from fairtrial.core.near_copies import (
    MANY_VALUES,
    ColumnProfile,
    TaskColumns,
    count_distinct,
)

_NEARLY_ALL = 0.9  # of the tasks, which the identifying columns must tell apart
_MOST_COMPARISONS = 500_000  # in one search for matches, of tasks that share only a common value


class Fingerprint(NamedTuple):
    """What is remembered of a task."""

    hashes: dict[str, str]  # by column
    identifying: list[str]
    essential: list[str]
    is_prose: bool  # whether an identifying value is text that would not recur by chance


class Fingerprinter:
    """Makes the fingerprints of one study's tasks, given their major columns."""

    def __init__(self, tasks: Sequence[TaskColumns], major: Sequence[ColumnProfile]) -> None:
        self._major = {column.name for column in major}
        identifying = _identifying_columns(tasks, major)
        self._identifying = {column.name for column in identifying}
        self._essential = self._identifying | _qualifying_names(major, identifying)
        self._prose = {column.name for column in major if column.is_prose}
        self._identity_columns = sorted(self._identifying)
        major_columns = sorted(self._major)
        variants = {tuple(map(task.get, major_columns)): task for task in tasks}
        self._variants = Counter(map(self._identity, variants.values()))

    def __call__(self, task: TaskColumns) -> Fingerprint:
        identifying = self._identifying & task.keys()
        essential = self._essential & task.keys()
        if not identifying or self._variants[self._identity(task)] > 1:
            # This is one of the few tasks that the usual columns do not tell apart.
            identifying = essential = self._major & task.keys() or set(task)
        return Fingerprint(
            hashes={name: _hash(value) for name, value in task.items()},
            identifying=sorted(identifying),
            essential=sorted(essential),
            is_prose=not self._prose.isdisjoint(identifying),
        )

    def _identity(self, task: TaskColumns) -> tuple[str | None, ...]:
        return tuple(map(task.get, self._identity_columns))


def matching(tasks: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> set[int]:
    """The positions of those of `tasks` that are one of the `known` tasks."""
    by_identity = defaultdict(list)
    for fingerprint in known:
        by_identity[_identifying_hashes(fingerprint)].append(fingerprint)
    found = set()
    for position, task in enumerate(tasks):
        if any(_is_within(task, other) for other in by_identity.get(_identifying_hashes(task), ())):
            found.add(position)

    # What identifies a task may itself have changed, with a column that it gained or lost.
    positions = [position for position in range(len(tasks)) if position not in found]
    rest = [tasks[position] for position in positions]
    found.update(positions[inner] for inner, _ in _pairs_within(rest, known))
    found.update(positions[outer] for _, outer in _pairs_within(known, rest))
    return found


def _identifying_columns(
    tasks: Sequence[TaskColumns], major: Sequence[ColumnProfile]
) -> Sequence[ColumnProfile]:
    varying = [column for column in major if column.distinct_values > 1]
    prose = [column for column in varying if column.is_prose]
    wording = [column for column in prose if column.role == "wording"]
    varied_prose = [column for column in prose if column.distinct_values >= MANY_VALUES]
    enough = _NEARLY_ALL * count_distinct(tasks, {column.name for column in major})
    for columns in (wording, varied_prose, prose):
        if columns and count_distinct(tasks, {column.name for column in columns}) >= enough:
            return columns
    return varying or major


def _qualifying_names(
    major: Sequence[ColumnProfile], identifying: Sequence[ColumnProfile]
) -> Set[str]:
    """The columns in which a change makes a new task, whether or not they vary in this study."""
    if not any(column.is_prose for column in identifying):
        return {column.name for column in major}  # such as the template that numbers are put in
    names = {column.name for column in major if column.role in ("subject", "wording")}
    if not any(column.role == "wording" and column.has_sentences for column in identifying):
        # Any varied text may then be the question.
        varied = (column for column in major if column.distinct_values >= MANY_VALUES)
        names.update(column.name for column in varied if column.is_prose)
    return names


@lru_cache(maxsize=256)  # for labels and categories, which recur in many tasks
def _hash(value: str) -> str:
    return hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()[:16]


def _identifying_hashes(fingerprint: Fingerprint) -> tuple[str, ...]:
    return tuple(sorted(fingerprint.hashes[name] for name in fingerprint.identifying))


def _pairs_within(
    inner: Sequence[Fingerprint], outer: Sequence[Fingerprint]
) -> Iterator[tuple[int, int]]:
    """The positions of each `inner` task and each `outer` one in which it is found."""
    wanted = {fingerprint.hashes[name] for fingerprint in inner for name in fingerprint.identifying}
    holders = defaultdict(list)
    for position, fingerprint in enumerate(outer):
        for value in wanted.intersection(fingerprint.hashes.values()):
            holders[value].append(position)
    held = set(holders)
    for position, fingerprint in enumerate(inner):
        if held.isdisjoint(fingerprint.hashes.values()):
            continue
        rarest = min((holders[value] for value in _identifying_hashes(fingerprint)), key=len)
        for candidate in rarest[: max(_MOST_COMPARISONS // len(inner), 1)]:
            if _is_within(fingerprint, outer[candidate]):
                yield position, candidate


def _is_within(inner: Fingerprint, outer: Fingerprint) -> bool:
    """Whether `outer` has the values that identify `inner`, and nothing that contradicts it."""
    shared = inner.hashes.keys() & outer.hashes.keys()
    for name in (*inner.essential, *outer.essential):
        if name in shared and inner.hashes[name] != outer.hashes[name]:
            return False
    renamed = [inner.hashes[name] for name in inner.identifying if name not in outer.hashes]
    if inner.is_prose:
        new_values = {value for name, value in outer.hashes.items() if name not in inner.hashes}
        return new_values.issuperset(renamed)
    # Numbers and ids recur by chance, as when two files both count their rows from 1.
    if outer.is_prose:
        return not renamed and set(inner.identifying).issubset(outer.essential)
    return not renamed or _identifying_hashes(inner) == _identifying_hashes(outer)
