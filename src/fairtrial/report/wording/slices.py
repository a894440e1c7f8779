"""The effects on slices of the tasks, in words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.core.records.finding import SliceEffect
from fairtrial.proof.slice_reasons import describe_change
from fairtrial.report.model import QUALITY, ProofResult
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import counted, points

_HARMS_IN_FULL = 3
_CHANGES_IN_A_LINE = 6
_STATUS = {
    "harmed": "proven harmed",
    "within_margin": "within the margin",
    "open": "not settled",
    "too_small": "too small to tell",
}


def harm_facts(proof: ProofResult) -> Iterator[Fact]:
    """The slices with proven harm. Those that block a pass lead, and then the worst."""
    harmed = sorted(
        proof.harmed_slices, key=lambda effect: (not effect.blocks_pass, _worst_first(effect))
    )
    for effect in harmed[:_HARMS_IN_FULL]:
        units = counted(effect.units, proof.unit_noun)
        text = (
            f"Where {effect.field} is {effect.value}, {effect.score} is proven to fall by more "
            f"than the margin: {describe_change(effect)} on {units}."
        )
        if effect.blocks_pass:
            text += " That blocks a pass."
        else:
            text += f' To make that block a pass, set slices=["{effect.field}"] (compare: --slice).'
        yield Fact(FactKind.HARM, text)
    if others := harmed[_HARMS_IN_FULL:]:
        yield Fact(FactKind.HARM, f"Also proven harmed: {', '.join(map(_name, others))}.")


def overview_facts(proof: ProofResult) -> Iterator[Fact]:
    """One line for each field and score, for a view that has no room for a table."""
    for (field, score), effects in _by_field_and_score(proof).items():
        judged = [effect for effect in effects if effect.status != "too_small"]
        too_small = [effect for effect in effects if effect.status == "too_small"]
        clauses = []
        if judged:
            clauses.append(_changes(judged, proof.unit_noun))
        if too_small:
            clauses.append(f"too small to tell: {_changes(too_small, proof.unit_noun)}")
        yield Fact(FactKind.SLICES, f"{score} by {field}: {'; '.join(clauses)}")


def in_table_order(proof: ProofResult) -> list[SliceEffect]:
    """By field and score, with the greatest loss first in each."""
    return [effect for effects in _by_field_and_score(proof).values() for effect in effects]


def table_header(proof: ProofResult) -> list[str]:
    units = f"{proof.unit_noun.capitalize()}s"
    return ["Slice", units, "Baseline and candidate", "Change in points (interval)", "Finding"]


def table_row(effect: SliceEffect) -> Sequence[str]:
    """The cells under `table_header`."""
    change = ""
    if effect.difference is not None:
        change = f"{points(effect.difference)} ({points(effect.low)} to {points(effect.high)})"
    return [
        _name(effect),
        f"{effect.units:,}",
        describe_change(effect),
        change,
        _STATUS[effect.status],
    ]


def _by_field_and_score(proof: ProofResult) -> dict[tuple[str, str], list[SliceEffect]]:
    groups: dict[tuple[str, str], list[SliceEffect]] = defaultdict(list)
    for effect in proof.slices:
        groups[effect.field, effect.score].append(effect)
    return {key: sorted(effects, key=_worst_first) for key, effects in groups.items()}


def _worst_first(effect: SliceEffect) -> float:
    """A key that sorts the greatest loss first, and a slice without results last."""
    return math.inf if effect.difference is None else round(effect.difference, 3)


def _name(effect: SliceEffect) -> str:
    name = f"{effect.field}={effect.value}"
    return name if effect.score == QUALITY else f"{name} ({effect.score})"


def _changes(effects: Sequence[SliceEffect], unit_noun: str) -> str:
    changes = []
    for effect in effects[:_CHANGES_IN_A_LINE]:
        if not effect.units:
            changes.append(f"{effect.value} (not run)")
            continue
        change = f"{points(effect.low)} to {points(effect.high)}"
        if effect.difference is not None:
            change = points(effect.difference)
        changes.append(f"{effect.value} ({change} points, {counted(effect.units, unit_noun)})")
    if unshown := effects[_CHANGES_IN_A_LINE:]:
        changes.append(f"and {len(unshown):,} more")
    return ", ".join(changes)
