"""Hand-made pairs of runs, and their way through the table to a method."""

from typing import NamedTuple

from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods import method_named
from fairtrial.proof.table_builder import TableBuilder

BETTING_1 = method_named("betting/1")
BETTING_2 = method_named("betting/2")


class Reading(NamedTuple):
    """One run, with no more than the table and a scenario take from it."""

    quality: float | None
    cost: float | None = None
    late: bool = False

    @property
    def score(self):
        return self.quality

    @property
    def status(self):
        return "missing" if self.quality is None else "completed"

    @property
    def scores(self):
        return {}

    @property
    def metrics(self):
        return {} if self.cost is None else {"cost_usd": self.cost}


def table_of(terms, units):
    builder = TableBuilder(claims_of(terms))
    for unit in units:
        builder.add(unit)
    return builder.build()


def start(terms, method=BETTING_1):
    return method.start(terms, claims_of(terms))


def played(terms, units, method=BETTING_1):
    """The sequential test, after it has been offered all of `units`."""
    test = start(terms, method)
    test.add(table_of(terms, units))
    return test


def judge(terms, units, method=BETTING_1):
    """The finding of a proof that stops at its first decision."""
    counted = units[: played(terms, units, method).units]
    return method.judge(terms, claims_of(terms), table_of(terms, counted))
