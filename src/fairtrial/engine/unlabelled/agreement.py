"""Sets a person's answers against a judge's, on a keyed sample of the pairs that it scored.

This informs the reader and changes no verdict. The sample is the first pairs in the proof's order,
which is keyed, so nobody chooses it.
"""

from collections.abc import Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.records.labels import ANSWER_QUALITIES
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.unlabelled.pairs import OutputPair, pairs_among
from fairtrial.store import Store
from fairtrial.store.history import ProofLog

_SAMPLE = 30
_LEAST_PREFERENCE = 0.25  # a smaller difference between a judge's two scores prefers neither


def judge_sample(pairs: Sequence[OutputPair]) -> list[OutputPair]:
    return [pair for pair in pairs if pair.candidate.pair == "labelled"][:_SAMPLE]


def hidden_tasks(store: Store, log: ProofLog) -> set[str]:
    """The inputs whose runs no view may show, because a person may yet label them."""
    if log.frozen.proposal.protocol.unlabelled is None:
        return set()
    if not log.is_judged or not log.final or log.evidence is None:
        return {task for drawn in log.drawn for task in drawn.tasks} - log.labels.shown_tasks
    (part,) = stored_evidence(store, log.evidence).parts
    sample = judge_sample(pairs_among(log, part.observations))
    return {pair.task for pair in sample if log.labels.counted(pair.id) is None}


def describe_agreement(store: Store, log: ProofLog) -> list[Reason]:
    """How often the judge and people agree, and which arm the judge favours beside them."""
    if not log.is_judged or not log.labels.latest or log.evidence is None:
        return []
    (part,) = stored_evidence(store, log.evidence).parts
    leanings = []  # the judge's gain for the candidate, less the person's
    agreed = 0
    for pair in judge_sample(pairs_among(log, part.observations)):
        if (answer := log.labels.counted(pair.id)) is None:
            continue
        baseline, candidate = pair.by_arm(*ANSWER_QUALITIES[answer])
        judged_gain = (pair.candidate.quality or 0.0) - (pair.baseline.quality or 0.0)
        agreed += _preference(judged_gain) == _preference(candidate - baseline)
        leanings.append(judged_gain - (candidate - baseline))
    if not leanings:
        return []

    lean = round(100 * sum(leanings) / len(leanings))
    favoured = "neither arm"
    if lean:
        arm = "candidate" if lean > 0 else "baseline"
        favoured = f"the {arm}, by {abs(lean)} points on a differing pair"
    message = (
        f"People labelled {len(leanings):,} of the judged pairs, and agree with the judge on which "
        f"output is better in {agreed:,} ({agreed / len(leanings):.0%}). Beside them, the judge "
        f"favours {favoured}."
    )
    return [Reason.of("judge_checked", message)]


def _preference(gain: float) -> int:
    return (gain >= _LEAST_PREFERENCE) - (gain <= -_LEAST_PREFERENCE)
