"""What a proof on unlabelled inputs adds to an assessment: counts, a check, and their reasons.

Nothing here may depend on which arm gave which output of a pair that awaits its label.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence, Set

from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.labels import PairCounts
from fairtrial.core.records.proposal import Proposal
from fairtrial.proof.methods.labels_1 import DECISIVE_SHARE, MOST_VARIANCE
from fairtrial.proof.reasons import OUTLOOK_CODES

LABELS_NEEDED = "labels_needed"
HOW_TO_LABEL = (
    "`fairtrial label` shows the pairs blind, and stops when the proof is decided. "
    "With --export FILE it writes a sheet to share."
)
NEARLY_ALL = 0.9  # of outputs, from which ties save next to nothing
SAME_ADVICE = "If many differ only in wording, give ft.Unlabelled a same= that joins those."


def units_for_even_chance(goal: Goal, differing_share: float) -> int | None:
    """Roughly the inputs on which an equal candidate passes half the time. None with no margin."""
    if not goal.margin:
        return None
    variance = min(DECISIVE_SHARE * differing_share, MOST_VARIANCE)
    # A bet gains about the margin on each tie, and margin^2 / variance on each noisy unit.
    return math.ceil(-math.log(goal.alpha) * (1 / goal.margin + variance / goal.margin**2))


def count_pairs(runs: Iterable[Observation]) -> PairCounts:
    states = Counter(run.pair for run in runs if run.condition == "candidate")
    return PairCounts(
        ties=states["tie"],
        labelled=states["labelled"],
        awaiting=states["awaiting"],
        unknown=states["unknown"],
    )


def baseline_outputs(runs: Iterable[Observation]) -> set[str]:
    """The digests of the outputs that the baseline gave."""
    return {run.output for run in runs if run.condition == "baseline" and run.output}


def check_outputs_vary(proposal: Proposal, outputs: Set[str]) -> list[Reason]:
    """Checks that ties do not come from an agent which answers every input alike."""
    if proposal.protocol.unlabelled is None or len(outputs) > 1:
        return []
    return [constant_outputs()]


def constant_outputs() -> Reason:
    return Reason.of(
        "outputs_constant",
        "The baseline gave one and the same output on every input, so a tie shows nothing.",
        "Have the agent return its answer, and raise on an error that it now hides.",
    )


def with_pair_counts(finding: Finding, proposal: Proposal, runs: Sequence[Observation]) -> Finding:
    """The finding, with how its pairs stand and what follows from that."""
    plan = proposal.protocol.unlabelled
    if plan is None:
        return finding
    counts = count_pairs(runs)
    reasons = list(finding.reasons)
    units_needed = finding.units_needed
    is_open = finding.verdict == "inconclusive"
    if is_open and counts.awaiting and finding.quality.status == "open":
        # The outlook has counted every pair that awaits its label as a loss.
        reasons = [reason for reason in reasons if reason.code not in OUTLOOK_CODES]
        reasons.insert(0, _labels_needed(proposal.goal, counts))
        units_needed = None
    reasons.append(describe_pairs(counts, by_same=plan.same is not None))
    if plan.judge is not None and counts.labelled:
        reasons.append(
            Reason.of(
                "judged",
                "A judge scored the differing pairs, so the verdict is only as good as the judge.",
                "`fairtrial label` checks the judge against a person, on a sample of those pairs.",
            )
        )
    update = {"pairs": counts, "reasons": tuple(reasons), "units_needed": units_needed}
    return finding.model_copy(update=update)


def describe_pairs(counts: PairCounts, *, by_same: bool) -> Reason:
    rule = "same= joins them or they are equal" if by_same else "they are equal"
    message = (
        f"Of {counts.total:,} pairs of outputs, {counts.ties:,} tie because {rule}, and "
        f"{counts.labelled:,} have a label."
    )
    if without := counts.awaiting + counts.unknown:
        message += f" The other {without:,} count as far against each verdict as they could."
    return Reason.of("ties", message)


def _labels_needed(goal: Goal, counts: PairCounts) -> Reason:
    share = 1 - counts.ties / counts.total
    message = f"{counts.awaiting:,} pairs whose outputs differ await a label."
    if units := units_for_even_chance(goal, share):
        likely = round(units * share) - counts.labelled
        if likely >= counts.awaiting:
            message += f" An equally good candidate is likely to take about {likely:,} or more."
        elif likely > 0:
            message += (
                f" An equally good candidate is likely to take from {likely:,} to all of them."
            )
    remedy = HOW_TO_LABEL
    if share >= NEARLY_ALL:
        message += " Nearly all outputs differ, so ties save few labels."
        remedy += f" {SAME_ADVICE}"
    return Reason.of(LABELS_NEEDED, message, remedy)
