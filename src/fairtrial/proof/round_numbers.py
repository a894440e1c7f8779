"""Advice is given in round numbers: the least from an ascending list that is enough."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

ROUND_MARGINS = (
    *(0.001, 0.002, 0.003, 0.005),
    *(hundredths / 100 for hundredths in (*range(1, 21), 25, 30, 35, 40, 45, 50)),
)

_OptionT = TypeVar("_OptionT")


def first_that(holds: Callable[[_OptionT], bool], options: Sequence[_OptionT]) -> _OptionT | None:
    """Finds by bisection the first of the ascending `options` from which `holds` is true."""
    index = bisect_left(options, True, key=holds)
    if index == len(options):
        return None
    return options[index]


def least_count(is_enough: Callable[[int], bool], *, at_least: int) -> int:
    """Finds the least count from which `is_enough` is true. It is sought near `at_least` first."""
    span = 4
    while True:
        count = first_that(is_enough, range(at_least, at_least + span))
        if count is not None:
            return count
        span *= 4
