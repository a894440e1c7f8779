"""Estimates the inputs, labels and dollars of a proof on unlabelled inputs, from earlier runs."""

from collections.abc import Iterable

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, Run
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.engine.setup import Setup
from fairtrial.engine.unlabelled.ties import OutputComparer
from fairtrial.proof.unlabelled import units_for_even_chance
from fairtrial.store import Store
from fairtrial.store.history import PhaseLog, ProofLog, SearchLog, each_run

_SUPPOSED_SHARE = 0.3  # of outputs that differ, until runs show it
_FEWEST_PAIRS = 10
_MOST_DIFFERING_FOR_ADVICE = 0.7


class LabelOutlook(Record):
    """What a proof on unlabelled inputs is likely to take. `usd` leaves out a judge's bill.

    `inputs` and `labels` are those on which people's planned labels run out, or the planned inputs.
    """

    distinct_inputs: int
    repeats: int
    in_search: int
    has_judge: bool
    differing_share: float
    measured_tasks: int  # that the share comes from; 0 if it is supposed
    inputs: int
    labels: int
    usd: float | None


def label_outlook(
    setup: Setup, store: Store | None, search: SearchLog | None, *, units: int, usd: float | None
) -> LabelOutlook | None:
    """`units` is the most that the proof would plan, and `usd` what those would cost."""
    inputs = setup.inputs
    if inputs is None:
        return None
    ties: list[bool] = []
    if store is not None and search is not None and search.stopped and search.stopped.best:
        pairs = _paired_runs(store, search, search.stopped.baseline.id, search.stopped.best.id)
        comparer = OutputComparer(setup)
        ties = [comparer.is_tie(*pair) for pair in pairs]
    is_measured = len(ties) >= _FEWEST_PAIRS
    share = 1 - sum(ties) / len(ties) if is_measured else _SUPPOSED_SHARE
    needed = units
    if inputs.judge is None and share:
        needed = min(units, round(inputs.labels / share))
    return LabelOutlook(
        distinct_inputs=len(inputs.contents),
        repeats=inputs.repeats,
        in_search=inputs.in_search,
        has_judge=inputs.judge is not None,
        differing_share=share,
        measured_tasks=len(ties) if is_measured else 0,
        inputs=needed,
        labels=round(needed * share),
        usd=usd * needed / units if usd and units else None,
    )


def advise_unlabelled(
    setup: Setup, store: Store, log: ProofLog, assessment: Assessment
) -> list[Reason]:
    """After an inconclusive proof on labelled tasks, the price of one on logged inputs."""
    proposal, finding = log.frozen.proposal, assessment.finding
    goal = proposal.goal
    if finding is None or not finding.units_needed or finding.quality.status != "open":
        return []
    if setup.inputs is not None or setup.score is None or proposal.thresholds.needs_shadow:
        return []
    if goal.margins or goal.slices:
        return []  # they take more inputs than the estimate below allows for
    pairs = _paired_runs(store, log, proposal.baseline.id, assessment.candidate)
    comparer = OutputComparer(setup)
    tied = [(first, second) for first, second in pairs if comparer.is_tie(first, second)]
    if len(pairs) < _FEWEST_PAIRS or any(first.quality != second.quality for first, second in tied):
        return []
    share = 1 - len(tied) / len(pairs)
    inputs = units_for_even_chance(goal, share)
    if inputs is None or share > _MOST_DIFFERING_FOR_ADVICE:
        return []

    price = f"{round(inputs * share):,} labels"
    if usd := inputs * sum(_agent_bill(pair) for pair in pairs) / len(pairs):
        price += f" and ${usd:,.2f}"
    reason = Reason.of(
        "unlabelled_would_help",
        f"The two configs gave the same output in {1 - share:.0%} of pairs, and such a pair needs "
        "no label.",
        "Prove it on logged inputs, with held_out=ft.Unlabelled(...). For an equally good "
        f"candidate, an even chance takes about {inputs:,} inputs, {price}.",
    )
    return [reason]


def _agent_bill(runs: Iterable[Run]) -> float:
    """Without the scorer's charges, since unlabelled inputs are not scored."""
    return sum(run.metrics.get(COST, 0.0) for run in runs)


def _paired_runs(
    store: Store, log: PhaseLog, baseline: str, candidate: str
) -> list[tuple[Run, Run]]:
    """The baseline's and the candidate's first run on each task that both completed."""
    by_arm: dict[str, dict[str, Run]] = {baseline: {}, candidate: {}}
    if baseline == candidate:
        return []
    for run in each_run(store, log.results.items()):
        if run.config in by_arm and run.status == "completed" and not run.repetition:
            by_arm[run.config][run.task] = run
    of_candidate = by_arm[candidate]
    return [
        (run, of_candidate[task]) for task, run in by_arm[baseline].items() if task in of_candidate
    ]
