"""The part of an assessment that is about slices. `verify` derives it again, so it is FROZEN."""

from fairtrial.core.records.finding import Finding, SliceEffect
from fairtrial.core.records.proposal import Proposal, Protocol
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.pairing import ScheduledRuns
from fairtrial.proof.slice_reasons import (
    SliceReasons,
    awaiting_labels,
    check_slices,
    cut_short,
    with_slices,
)
from fairtrial.proof.slice_values import ObservedSlices
from fairtrial.proof.slices import SliceTest, effect_of, slice_tests
from fairtrial.proof.table import PairedTable


def assess_slices(
    finding: Finding, proposal: Proposal, terms: Terms, runs: ScheduledRuns, table: PairedTable
) -> tuple[Finding, SliceReasons]:
    """Adds the effects on slices to a method's finding on `table`, and gives the reasons."""
    protocol = proposal.protocol
    observed = ObservedSlices(proposal)
    for unit in runs.units:
        observed.add(unit, runs.by_slot)
    tests = list(slice_tests(table, observed.values, terms.goal, expected=protocol.slices))
    effects = [_effect(test, terms) for test in tests]

    reasons = check_slices(effects, terms)
    if finding.earned_share and not reasons.withhold_pass:
        unlabelled = [_effect(test, terms) for test in tests if lacks_labels(test, observed)]
        unfinished = [_effect(test, terms) for test in tests if _was_cut_short(test, protocol)]
        if unlabelled:
            reasons.withhold_pass.append(awaiting_labels(unlabelled))
        elif unfinished:
            reasons.withhold_pass.append(cut_short(unfinished, terms))
    return with_slices(finding, effects), reasons


def lacks_labels(test: SliceTest, observed: ObservedSlices) -> bool:
    """Whether a named slice has pairs to label, and is not proven safe with those at their worst.

    The test for harm counts such a pair at its best. If the claims could pass without its label,
    a small slice that the candidate always gets wrong would never be seen.
    """
    if not test.blocks_pass or test.score != QUALITY:
        return False
    has_pairs_to_label = any(observed.awaiting[task] for task in test.tasks)
    return has_pairs_to_label and not test.safety.wins_at(test.alpha)


def _effect(test: SliceTest, terms: Terms) -> SliceEffect:
    """Where a tie has no known value there are no means, and a change only if all are known."""
    effect = effect_of(test)
    if terms.labels is None or test.score not in (QUALITY, *terms.judged_scores):
        return effect
    difference = effect.difference if (test.gains.weight == 1).all() else None
    return effect.model_copy(update={"baseline": None, "candidate": None, "difference": difference})


def listed_units_left(test: SliceTest, protocol: Protocol) -> int:
    """How many of the slice's units the protocol lists that have not been run."""
    return max(protocol.slices.get(test.field, {}).get(test.value, 0) - test.units, 0)


def _was_cut_short(test: SliceTest, protocol: Protocol) -> bool:
    """Whether the proof ended, as when its budget does, on the way to harm in a named field.

    A pass is final, so it would keep the remaining tasks from ever being run.
    """
    if not test.blocks_pass or not test.units:
        return False
    is_beyond_margin = test.gains.best.mean() < -test.margin and not test.safety.wins_at(test.alpha)
    if not is_beyond_margin and not test.is_half_proven_harmed:
        return False
    return test.could_prove_harm(listed_units_left(test, protocol))
