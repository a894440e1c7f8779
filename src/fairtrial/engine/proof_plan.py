"""The part of a plan that is about the proof: its size, its price, and what it may show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from fairtrial.core.budget import Amount, exact
from fairtrial.core.record import Record
from fairtrial.engine.held_out import TasksByUnit
from fairtrial.engine.prospects import (
    ENOUGH_CHANCE,
    Prospects,
    repetitions_for,
    search_sample,
    unit_sizes,
)
from fairtrial.engine.proving.freezing import affordable_units
from fairtrial.engine.proving.nomination import Nomination, Nominee, nomination_from_search
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.proof.methods import method_named
from fairtrial.proof.prospects.sample import Sample
from fairtrial.store import Store
from fairtrial.store.events import Subject
from fairtrial.store.history import History, ProofLog, SearchLog

_REPETITIONS_SHOWN = (1, 2, 3, 5)


class RepetitionsOption(Record):
    """What the planned units would give with this many repetitions, and what they would cost."""

    repetitions: int
    chance: float
    chance_if_all_noise: float | None  # while the agent's noise has not been measured
    runs: int
    usd: float | None


@dataclass(frozen=True, kw_only=True)
class ProofPlan:
    """`shortlist` has the prospects of each candidate in turn; the first decides the verdict."""

    shortlist: Sequence[Prospects]
    units: int
    repetitions: int
    price: Amount  # of one repetition of one unit

    def runs(self, repetitions: int) -> int:
        return round(self.price.runs * self.units * repetitions)

    def usd(self, repetitions: int) -> float:
        return float(self.price.usd) * self.units * repetitions

    def chances(self) -> tuple[float, ...]:
        """Each candidate's chance of a pass, once its turn has come."""
        return tuple(
            prospects.simulated(self.repetitions).chance(self.units) for prospects in self.shortlist
        )

    def options(self, *, is_priced: bool) -> tuple[RepetitionsOption, ...]:
        """Other numbers of repetitions, unless a single one makes a pass likely enough."""
        prospects = self.shortlist[0]
        if self.repetitions == 1 and prospects.simulated(1).chance(self.units) >= ENOUGH_CHANCE:
            return ()
        options = []
        for count in sorted({*_REPETITIONS_SHOWN, self.repetitions}):
            chance_if_all_noise = None
            if prospects.sample.noise is None and count > 1:
                chance_if_all_noise = prospects.simulated(count, noise=1).chance(self.units)
            option = RepetitionsOption(
                repetitions=count,
                chance=prospects.simulated(count).chance(self.units),
                chance_if_all_noise=chance_if_all_noise,
                runs=self.runs(count),
                usd=self.usd(count) if is_priced else None,
            )
            options.append(option)
        return tuple(options)


@dataclass(frozen=True, kw_only=True)
class ProofPlanner:
    """Plans the proof on `units`. `bill` and `baseline_metrics` are of the baseline's runs."""

    setup: Setup
    subject: Subject
    store: Store | None
    history: History
    units: TasksByUnit
    bill: Decimal
    baseline_metrics: Mapping[str, Sequence[float]]

    def plan(self, proof: ProofLog | None) -> ProofPlan:
        """Of the proof that stands, or of the one that would be frozen now or after search."""
        search = self.history.search
        if proof is not None:
            return self._of_proof(proof)
        if search and search.stopped and search.begun.subject == self.subject and self.setup.budget:
            nomination = nomination_from_search(self.setup, self.history, search.stopped)
            if isinstance(nomination, Nomination):
                return self._of_nomination(nomination, search)
        return self._before_search()

    def _of_proof(self, proof: ProofLog) -> ProofPlan:
        proposal = proof.frozen.proposal
        search = self.history.searches[proof.frozen.search] if proof.frozen.search else None
        sizing = ProofSizing.of(self.setup, self.units)
        sizing = replace(sizing, method=method_named(proposal.protocol.method))
        bills = proof.frozen.bills
        price = self._price(sizing, self.bill, self.bill)
        if bills:
            arms = (proposal.baseline, proposal.candidates[0])
            price = self._price(sizing, *(exact(bills[arm.id].mean) for arm in arms))
        return ProofPlan(
            shortlist=[
                self._prospects(sizing, self._sample(search, candidate.id))
                for candidate in proposal.candidates
            ],
            units=proposal.protocol.planned,
            repetitions=proposal.protocol.repetitions,
            price=price,
        )

    def _of_nomination(self, nomination: Nomination, search: SearchLog) -> ProofPlan:
        setup, baseline = self.setup, nomination.baseline
        sizing = ProofSizing.of(setup, self.units)
        shortlist = [
            self._prospects(sizing, self._sample(search, nominee.id), (baseline, nominee))
            for nominee in nomination.candidates
        ]
        price = self._price(
            sizing, exact(baseline.bill.mean), exact(nomination.candidates[0].bill.mean)
        )
        noise_pairs = int((~shortlist[0].sample.is_regular).sum())
        noise_runs = Amount(exact(baseline.bill.mean + nomination.candidates[0].bill.mean), 2)
        nomination = replace(nomination, used=nomination.used + noise_runs * noise_pairs)

        affordable = affordable_units(setup, nomination, sizing, self.history.seconds)
        repetitions = repetitions_for(setup, shortlist[0], affordable, len(shortlist))
        return ProofPlan(
            shortlist=shortlist,
            units=int(min(sizing.units, affordable)),
            repetitions=repetitions,
            price=price,
        )

    def _before_search(self) -> ProofPlan:
        setup = self.setup
        sizing = ProofSizing.of(setup, self.units)
        prospects = self._prospects(sizing, self._earlier_sample())
        units, affordable = sizing.units, math.inf
        if setup.budget is not None:
            price = sizing.price(self.bill)
            units = sizing.planned(setup.budget.amount, price)
            affordable = sizing.set_aside(setup.budget.amount, price)
        return ProofPlan(
            shortlist=[prospects],
            units=units,
            repetitions=repetitions_for(setup, prospects, affordable, setup.shortlist),
            price=self._price(sizing, self.bill, self.bill),
        )

    def _earlier_sample(self) -> Sample:
        """The latest pick's runs, if the agent is the same. The goal or the options may not be."""
        for log in reversed(self.history.searches.values()):
            then, now = log.begun.subject, self.subject
            is_same_agent = then.system == now.system and then.limits == now.limits
            if is_same_agent and then.baseline == now.baseline and log.stopped and log.stopped.best:
                return self._sample(log, log.stopped.best.id)
        return Sample()

    def _sample(self, search: SearchLog | None, candidate: str) -> Sample:
        if self.store is None:
            return Sample()
        return search_sample(self.setup, self.store, search, candidate)

    def _prospects(
        self, sizing: ProofSizing, sample: Sample, arms: tuple[Nominee, Nominee] | None = None
    ) -> Prospects:
        return Prospects(
            self.setup,
            sizing.method,
            unit_sizes(self.units),
            sample,
            arms,
            baseline_metrics=self.baseline_metrics,
        )

    def _price(self, sizing: ProofSizing, baseline: Decimal, candidate: Decimal) -> Amount:
        return sizing.likely_price(baseline, candidate) * (1 / self.setup.repetitions)
