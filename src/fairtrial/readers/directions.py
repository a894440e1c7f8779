"""Settles whether a higher or a lower value of a score is better.

Every claim takes higher for better, so a score that is better when lower is turned round. The user
or the tool's log must say so. A name such as `toxicity` only raises the question, since some tools
give 1 for a toxic answer and others for a clean one.
"""

import re
from collections.abc import Mapping

from fairtrial.core.errors import InputError
from fairtrial.readers.columns import normalized
from fairtrial.readers.table import Table

_SOUNDS_BAD = re.compile(
    r"(^|_)(errors?|loss|[wct]er|perplexity|brier|r?mse|mae|distance|fail(ed|ures?)?|incorrect"
    r"|wrong|toxic(ity)?|hallucinat(ed|ions?)|bias(ed)?|harmful(ness)?|malicious(ness)?|unsafe"
    r"|violations?|jailbroken|attack_success|noise_sensitivity)(_|$)"
)
_SOUNDS_GOOD = re.compile(r"(^|_)(no|non|not|free|pass(ed)?|acc(uracy)?|correct|handling)(_|$)")


def checked_directions(better: object) -> dict[str, bool]:
    """Checks the user's `better` option. Returns whether lower is better, by column."""
    given = {} if better is None else better
    if not isinstance(given, Mapping) or any(
        direction not in ("lower", "higher") for direction in given.values()
    ):
        raise InputError(
            f'better is {better!r:.80}, but it must give "lower" or "higher" for each column, as '
            'in better={"toxicity": "lower"} (--better toxicity=lower).'
        )
    return {str(name): direction == "lower" for name, direction in given.items()}


def sounds_lower_is_better(column: str) -> bool:
    name = normalized(column)
    return bool(_SOUNDS_BAD.search(name)) and not _SOUNDS_GOOD.search(name)


class Directions:
    """Gives the direction of each table's scores in turn, and keeps the tables in agreement."""

    def __init__(self, given: Mapping[str, bool]) -> None:
        self._given = given
        self._used: set[str] = set()
        self._turned: dict[str, Table] = {}  # a table that says that the column is better lower
        self._silent: dict[str, Table] = {}  # a table that says nothing of the column

    def is_lower_better(self, table: Table, column: str, score: str) -> bool:
        """Says whether to turn `column` round. It is read as the score named `score`."""
        key = normalized(column)
        lower = table.lower_is_better.get(column)
        for name, given in self._given.items():
            if normalized(name) in (key, normalized(score)):
                self._used.add(name)
                lower = given

        shown = column.removeprefix("scores.")
        remedy = f"Say which with --better '{shown}=lower' or --better '{shown}=higher'."
        if lower is None:
            if sounds_lower_is_better(column):
                raise InputError(f"{table.path}: {shown!r} may be better when lower. {remedy}")
            self._silent[key] = table
        elif lower:
            self._turned[key] = table
            table.notes.append(f"{shown!r} is better when lower, so it is read as 1 minus that.")
        if key in self._turned and key in self._silent:
            raise InputError(
                f"{shown!r} is better when lower in {self._turned[key].path}, but "
                f"{self._silent[key].path} does not say. {remedy}"
            )
        return bool(lower)

    def check_all_used(self) -> None:
        if unused := self._given.keys() - self._used:
            name = min(unused)
            raise InputError(
                f"better names {name!r}, but that is neither the quality nor a further score. "
                f"Name it in --column 'quality={name}' or in --margins too, or leave it out."
            )
