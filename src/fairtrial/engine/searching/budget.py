"""Search's part of a study's budget: what is left once the proof's share is set aside.

The proof's share depends on what a run of the baseline costs, which is learnt as search goes. So
the budget is divided again after each of the baseline's runs, from the logical ledger alone.

A share of search's part is set aside for speculative runs, at any worker count. If that were done
only where there are workers to use it, the worker count would decide where a search ends.
"""

import math
from dataclasses import replace
from decimal import Decimal

from fairtrial.core.budget import Amount, Budget
from fairtrial.core.records.search import Outlook
from fairtrial.engine.held_out import unseen_units
from fairtrial.engine.phase import SpendingCaps
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import PROOF_SHARE, ProofSizing
from fairtrial.proof.prospects.candidate import SUPPOSED_NOISE
from fairtrial.store.history import SearchLog

# The rest is room for kills and retries, which would otherwise end a search by real spend.
LOGICAL_SHARE = 0.95
_SUPPOSED_UNITS = 500  # the proof that search aims at when there is none to be had
_UNLIMITED = Amount(Decimal("inf"), math.inf)


def logical_share(speculation: float) -> float:
    """How much of its part of the budget a search may ask for. Retries share what is left."""
    return min(LOGICAL_SHARE, round(1 - speculation, 9))


class SearchBudget:
    """Gives a search its `caps`, and its policy the `outlook`. Both are set by `divide`."""

    caps: SpendingCaps
    outlook: Outlook

    def __init__(
        self,
        setup: Setup,
        recorder: Recorder,
        log: SearchLog,
        search_budget: Budget | None,
        proof_follows: bool,
    ) -> None:
        # A search of the first release ends where it would have, so it has no room to speculate.
        self._setup = setup if log.begun.may_speculate else replace(setup, speculation=0)
        self._study_budget = setup.budget
        self._search_budget = search_budget
        self._proof_follows = proof_follows
        ids = set(log.begun.tasks)
        searched = [task for task in setup.search_order if task.id in ids]
        self._sizing = ProofSizing.of(setup, unseen_units(setup, recorder.store, searched=searched))
        self._earlier_proofs = list(recorder.history.proofs.values())
        self._spent_elsewhere = recorder.history.total - log.spent
        self._lost_to_kills = log.spent - log.settled
        self._unit_price = self._sizing.price(None)
        self._for_speculation = Amount()

    def divide(self, baseline_bill: Decimal | None) -> None:
        """Set the caps and the outlook, given the mean bill of the baseline's runs so far."""
        budget = self._study_budget
        self._unit_price = self._sizing.price(baseline_bill)
        proof_units = self._sizing.units
        caps = SpendingCaps(_UNLIMITED, _UNLIMITED, math.inf)
        if budget is not None:
            caps = SpendingCaps(budget.amount, budget.amount, budget.seconds or math.inf)
        if self._search_budget is not None:
            caps = self._within_search_budget(caps, self._search_budget)
        elif budget is not None and self._sizing.has_enough_units:
            proof_units = self._sizing.planned(budget.amount, self._unit_price)
            caps = self._without_proof_share(caps)
            proof_units = self._with_repetitions(proof_units, budget)
        if proof_units < self._sizing.least:
            proof_units = _SUPPOSED_UNITS
        self.outlook = Outlook(proof_units, _dollars_run_out_first(caps.logical, baseline_bill))
        self._for_speculation = self._setup.speculative_part(caps.logical)
        logical = caps.logical * logical_share(self._setup.speculation)
        self.caps = SpendingCaps(logical, caps.real, caps.seconds)

    def for_speculation(self, charged: Amount) -> Amount:
        """The most that runs which search has not asked for may cost, after this much work."""
        # A search that ends early has then wasted little, and leaves its proof the rest.
        return self._for_speculation.least(charged)

    def kept_from_proof(self, charged: Amount) -> Amount:
        """How much of that the proof may not plan on. It never eats into the proof's own share."""
        room = self.caps.real - self._spent_elsewhere - charged
        room = Amount(max(room.usd, Decimal(0)), max(room.runs, 0))
        return self.for_speculation(charged).least(room)

    def check_proof_is_affordable(self) -> None:
        """Refuse to search for a proof that the budget could not then pay for."""
        if self._proof_follows and self._study_budget is not None and self._sizing.has_enough_units:
            self._sizing.check_budget(self._study_budget, self._unit_price)

    def _within_search_budget(self, caps: SpendingCaps, budget: Budget) -> SpendingCaps:
        # Real spend and seconds are the whole study's, so what its proofs used is added back.
        real = sum((proof.spent for proof in self._earlier_proofs), budget.amount)
        proof_seconds = sum(proof.seconds for proof in self._earlier_proofs)
        return SpendingCaps(
            logical=caps.logical.least(budget.amount),
            real=caps.real.least(real),
            seconds=min(caps.seconds, (budget.seconds or math.inf) + proof_seconds),
        )

    def _with_repetitions(self, proof_units: int, budget: Budget) -> int:
        """As many units, run once, as would show what these do with the repetitions in reach."""
        if proof_units < self._sizing.needed:
            return proof_units
        repetitions = self._sizing.set_aside(budget.amount, self._unit_price) // proof_units
        return round(proof_units / (1 - SUPPOSED_NOISE + SUPPOSED_NOISE / repetitions))

    def _without_proof_share(self, caps: SpendingCaps) -> SpendingCaps:
        price = self._unit_price
        # Real spend has only what earlier phases left. Kills may take half of the proof's share.
        set_aside = price * self._sizing.set_aside(caps.real - self._spent_elsewhere, price)
        set_aside -= self._lost_to_kills.least(set_aside * 0.5)
        return SpendingCaps(
            logical=caps.logical - price * self._sizing.set_aside(caps.logical, price),
            real=caps.real - set_aside,
            seconds=caps.seconds * (1 - PROOF_SHARE),
        )


def _dollars_run_out_first(share: Amount, baseline_bill: Decimal | None) -> bool:
    """Whether they would, even if a run cost only a fifth of the baseline's."""
    if not baseline_bill or not math.isfinite(share.usd):
        return False
    return float(share.usd) < share.runs * float(baseline_bill) / 5
