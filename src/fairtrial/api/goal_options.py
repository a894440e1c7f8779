"""Checks the options that a study and `compare` share, without loading what only a study needs."""

from collections.abc import Mapping

from fairtrial.core.checks import names, number
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal


def with_scores_and_slices(goal: Goal, margins: object, slices: object) -> Goal:
    """The goal with a claim on each further score, and the fields whose slices may block it."""
    fields = () if slices is None else tuple(sorted(set(names("slices", slices))))
    return goal.model_copy(update={"margins": _checked_margins(margins), "slices": fields})


def _checked_margins(margins: object) -> dict[str, float]:
    if margins is None:
        return {}
    if not isinstance(margins, Mapping) or not all(
        isinstance(name, str) and name for name in margins
    ):
        raise InputError(f'margins is {margins!r:.80}, but it must be like {{"faithful": 0.05}}.')
    if "quality" in margins:
        raise InputError("margins names 'quality', but it is for further scores. Use margin=.")
    try:
        return {
            name: number(f"margins[{name!r}]", margins[name], high=0.99) for name in sorted(margins)
        }
    except InputError as error:
        raise InputError(f"{error} It is a loss of that score: 0.05 is five points.") from None
