"""The check on slices: which harm withholds a pass, and what the reader should know besides."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import Finding, SliceEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.reasons import OUTLOOK_CODES, unit_noun
from fairtrial.proof.slices import score_margins
from fairtrial.proof.unlabelled import HOW_TO_LABEL, LABELS_NEEDED

_HARMED_SHOWN = 3
_SMALL_SHOWN = 5
_KEEP_THE_BASELINE = "Keep the baseline, at least for those tasks, or mend the candidate on them."

# The codes of the reasons that only restate the harmed slices of their finding.
OF_HARMED_SLICES = ("slice_harmed", "slice_harm_noted")


class SliceReasons(NamedTuple):
    """The reasons for the two parts of `GateChecks` with these names."""

    withhold_pass: list[Reason]
    remarks: list[Reason]


def check_slices(
    effects: Sequence[SliceEffect], terms: Terms, *, option: str = 'slices=["{field}"]'
) -> SliceReasons:
    """Gives the reasons on `effects`. `option` is how the user would name a field."""
    harmed = [effect for effect in effects if effect.status == "harmed"]
    harmed.sort(key=lambda effect: effect.difference or 0.0)
    blocking = [effect for effect in harmed if effect.blocks_pass]
    others = [effect for effect in harmed if not effect.blocks_pass]

    reasons = SliceReasons(withhold_pass=[], remarks=[])
    if blocking:
        reason = Reason.of("slice_harmed", _describe_harm(blocking, terms), _KEEP_THE_BASELINE)
        reasons.withhold_pass.append(reason)
    if others:
        reason = Reason.of(
            "slice_harm_noted",
            f"{_describe_harm(others, terms)} The verdict does not take that into account.",
            "Look at those tasks before you ship. To make such harm block a pass, set "
            f"{option.format(field=others[0].field)}.",
        )
        reasons.remarks.append(reason)
    if not blocking:
        reasons.remarks.extend(_small_slices(effects, terms))
    return reasons


def cut_short(effects: Sequence[SliceEffect], terms: Terms) -> Reason:
    """The reason for slices of a named field that were on the way to proven harm."""
    worst = min(effects, key=lambda effect: effect.difference or 0.0)
    return Reason.of(
        "slice_cut_short",
        f"Where {worst.field} is {worst.value}, {worst.score} looks harmed: "
        f"{describe_change(worst)} on {_count(worst.units, unit_noun(terms))}. The proof ended "
        "before the held-out tasks that could settle it.",
        "Let the proof go on with the remaining held-out tasks.",
    )


def awaiting_labels(effects: Sequence[SliceEffect]) -> Reason:
    """The reason for slices of a named field whose differing outputs could hide harm."""
    names = [f"{effect.field}={effect.value}" for effect in effects[:_SMALL_SHOWN]]
    if unshown := effects[_SMALL_SHOWN:]:
        names.append(f"and {len(unshown):,} more")
    message = f"Pairs that await a label could hide harm in these slices: {', '.join(names)}."
    return Reason.of(LABELS_NEEDED, message, HOW_TO_LABEL)


def harmed_earlier(effects: Iterable[SliceEffect]) -> Reason:
    """The reason for harm that another proof of the same candidate found."""
    slices = {
        (effect.field, effect.value, effect.score): (
            f"{effect.score} where {effect.field} is {effect.value} ({describe_change(effect)})"
        )
        for effect in effects
    }
    return Reason.of(
        "slice_harmed_earlier",
        f"An earlier proof showed that this candidate harms {', and '.join(slices.values())}.",
        _KEEP_THE_BASELINE,
    )


def with_slices(finding: Finding, effects: Sequence[SliceEffect]) -> Finding:
    """Adds `effects` to the finding. If harm blocks the pass, more units would not bring one."""
    if not any(effect.status == "harmed" and effect.blocks_pass for effect in effects):
        return finding.model_copy(update={"slices": tuple(effects)})
    outlooks = (*OUTLOOK_CODES, LABELS_NEEDED)
    reasons = tuple(reason for reason in finding.reasons if reason.code not in outlooks)
    return finding.model_copy(
        update={"slices": tuple(effects), "reasons": reasons, "units_needed": None}
    )


def _describe_harm(harmed: Sequence[SliceEffect], terms: Terms) -> str:
    sentences = []
    for effect in harmed[:_HARMED_SHOWN]:
        margin = score_margins(terms.goal)[effect.score]
        loss = f"more than {margin:g} below" if margin else "below"
        sentences.append(
            f"Where {effect.field} is {effect.value}, the candidate's mean {effect.score} is "
            f"proven to be {loss} the baseline's: {describe_change(effect)} on "
            f"{_count(effect.units, unit_noun(terms))}."
        )
    if unshown := harmed[_HARMED_SHOWN:]:
        sentences.append(f"Harm is proven in {_count(len(unshown), 'more case')} too.")
    return " ".join(sentences)


def _small_slices(effects: Sequence[SliceEffect], terms: Terms) -> list[Reason]:
    """Names the slices that the user asked to protect, and in which harm could have gone unseen."""
    small = {
        f"{effect.field}={effect.value}": effect.units
        for effect in effects
        if effect.blocks_pass and effect.status == "too_small"
    }
    if not small:
        return []
    noun = unit_noun(terms)
    shown = [f"{name} ({_count(units, noun)})" for name, units in small.items()][:_SMALL_SHOWN]
    if len(small) > _SMALL_SHOWN:
        shown.append(f"and {len(small) - _SMALL_SHOWN:,} more")
    reason = Reason.of(
        "slices_too_small",
        f"Even a severe loss could have gone unseen in these slices: {', '.join(shown)}.",
        f"To protect a slice, give it about 60 {noun}s or more.",
    )
    return [reason]


def describe_change(effect: SliceEffect) -> str:
    """A slice's two means or, if ties or missing runs hide them, what is known of the change."""
    if not effect.units:
        return "not run"
    if effect.baseline is not None and effect.candidate is not None:
        return f"{effect.baseline:.1%} -> {effect.candidate:.1%}"
    if effect.difference is not None:
        return f"a change of {100 * effect.difference:+.1f} points"
    return f"a change of {100 * effect.low:+.1f} to {100 * effect.high:+.1f} points"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
