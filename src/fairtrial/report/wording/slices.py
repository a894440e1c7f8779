"""The effects on slices of the tasks, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.core.records.finding import SliceEffect
from fairtrial.report.model import QUALITY, ProofResult
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import counted, points

_STATUS = {
    "harmed": "proven harmed",
    "within_margin": "within the margin",
    "open": "no harm proven",
    "too_small": "too small to tell",
}


def harm_facts(proof: ProofResult) -> Iterator[Fact]:
    """One fact for each slice with proven harm."""
    for effect in proof.harmed_slices:
        text = (
            f"Where {effect.field} is {effect.value}, {effect.score} is proven to fall by more "
            f"than the margin: {_means(effect)} on {counted(effect.units, proof.unit_noun)}."
        )
        if effect.blocks_pass:
            text += " That blocks a pass."
        else:
            text += f" It blocks a pass only if {effect.field} is named as a field to slice by."
        yield Fact(FactKind.HARM, text)


def overview_facts(proof: ProofResult) -> Iterator[Fact]:
    """One line for each field and score, for a view that has no room for a table."""
    by_field: dict[tuple[str, str], list[SliceEffect]] = defaultdict(list)
    for effect in proof.slices:
        by_field[effect.field, effect.score].append(effect)
    for (field, score), effects in by_field.items():
        changes = []
        too_small = []
        for effect in effects:
            if effect.status == "too_small" or effect.difference is None:
                too_small.append(effect.value)
            else:
                changes.append(f"{effect.value} {points(effect.difference)} on {effect.units:,}")
        clauses = []
        if changes:
            clauses.append(", ".join(changes))
        if too_small:
            clauses.append(f"too small to tell: {', '.join(too_small)}")
        yield Fact(FactKind.SLICES, f"{score} by {field}: {'; '.join(clauses)}")


def table_header(proof: ProofResult) -> list[str]:
    units = f"{proof.unit_noun.capitalize()}s"
    return ["Slice", units, "Baseline -> candidate", "Change in points", "Finding"]


def table_row(effect: SliceEffect) -> Sequence[str]:
    """The cells under `table_header`."""
    name = f"{effect.field}: {effect.value}"
    if effect.score != QUALITY:
        name += f" ({effect.score})"
    change = ""
    if effect.difference is not None:
        change = f"{points(effect.difference)} ({points(effect.low)} to {points(effect.high)})"
    return [name, f"{effect.units:,}", _means(effect), change, _STATUS[effect.status]]


def _means(effect: SliceEffect) -> str:
    if effect.baseline is None or effect.candidate is None:
        return "no pair has both results"
    return f"{effect.baseline:.1%} -> {effect.candidate:.1%}"
