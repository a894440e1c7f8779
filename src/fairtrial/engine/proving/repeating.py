"""After an inconclusive proof, says whether a new one with repetitions would need fewer tasks.

To run the spent tasks again, once their results are known, would be a second chance at a pass, and
a proof's repetitions are frozen with it. So repetitions can only serve a new proof, on tasks that
nobody has seen. That gives up the evidence so far, and is advised only where it still saves tasks.
"""

from collections.abc import Sequence

from fairtrial.core.budget import Spent
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import Finding
from fairtrial.engine import reasons
from fairtrial.engine.held_out import unseen_units
from fairtrial.engine.prospects import Prospects, search_sample
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.proof.methods import default_method
from fairtrial.proof.prospects.candidate import as_observed
from fairtrial.proof.prospects.sample import RunPair, Sample
from fairtrial.store.history import ProofLog

_FACTORS = (2, 3, 5)  # times the repetitions that the proof had
_WORTH_A_NEW_PROOF = 0.8  # as a share of the units that going on would take
_NEARLY_AS_FEW = 1.2
_MANY_MORE = 5  # times the units so far, beyond which neither way is worth taking
_EVEN_CHANCE = 0.5


def advise_repetitions(
    setup: Setup,
    recorder: Recorder,
    log: ProofLog,
    assessment: Assessment,
    runs: Sequence[Observation],
) -> list[Reason]:
    """The advice, if tasks are what the proof lacks and noise is much of the cause."""
    proposal, finding = log.frozen.proposal, assessment.finding
    if finding is None or not finding.units_needed or proposal.thresholds.strict:
        return []
    if proposal.protocol.unlabelled is not None:
        return []
    drawn = {subject for unit in log.drawn for subject in (unit.unit, *unit.tasks)}
    if len(unseen_units(setup, recorder.store, drawn, searched=())) >= finding.units_needed:
        return []
    sample = _proof_sample(log, runs)
    observed = as_observed(proposal.goal, sample)
    if observed is None:
        return []
    noise = sample.noise
    if noise is None and log.frozen.search:
        search = recorder.history.searches[log.frozen.search]
        noise = search_sample(setup, recorder.store, search, assessment.candidate).noise
        observed = observed if noise is None else observed.with_noise(noise)

    unit_sizes = [len(unit.tasks) for unit in log.drawn]
    prospects = Prospects(setup, default_method(), unit_sizes, sample, observed=observed)
    advice = _fewest_units(prospects, proposal.protocol.repetitions, finding)
    if advice is None:
        return []

    repetitions, units = advice
    runs_per_task = repetitions * len(proposal.protocol.conditions)
    price_runs = round(units * runs_per_task * sum(unit_sizes) / len(unit_sizes))
    usd_per_run = float(log.settled.usd) / log.settled.runs if log.settled.runs else 0.0
    return [
        reasons.repetitions_would_help(
            noise,
            repetitions=repetitions,
            units=units,
            noun="groups" if proposal.protocol.grouped else "tasks",
            price=Spent(usd=usd_per_run * price_runs, runs=price_runs),
        )
    ]


def _fewest_units(prospects: Prospects, present: int, finding: Finding) -> tuple[int, int] | None:
    """Repetitions, and the units for an even chance with them, if those are clearly fewer."""
    most = min(_WORTH_A_NEW_PROOF * (finding.units_needed or 0), _MANY_MORE * finding.units)
    fewest = prospects.simulated(_FACTORS[-1] * present).units_for(_EVEN_CHANCE, most=most)
    if fewest is None:
        return None
    for factor in _FACTORS:
        proofs = prospects.simulated(factor * present)
        if units := proofs.units_for(_EVEN_CHANCE, most=min(_NEARLY_AS_FEW * fewest, most)):
            # The repetitions must be what saves the units, and not the fresh start.
            without = prospects.simulated(present).chance(round(units / _WORTH_A_NEW_PROOF))
            return (factor * present, units) if without < _EVEN_CHANCE else None
    return None


def _proof_sample(log: ProofLog, runs: Sequence[Observation]) -> Sample:
    by_slot = {run.slot: run for run in runs}
    pairs = [
        RunPair(run, by_slot[slot._replace(condition="candidate")])
        for slot, run in by_slot.items()
        if slot.condition == "baseline"
    ]
    groups = {task: unit.unit for unit in log.drawn for task in unit.tasks}
    return Sample(pairs, log.frozen.proposal.protocol.repetitions, groups)
