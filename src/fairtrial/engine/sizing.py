"""How many units a proof needs and what they cost, and so its share of a budget.

A unit is a held-out task, or with `group_by` a group. Three numbers of units matter:

    least     the fewest on which the best possible candidate could earn a share of traffic
    needed    the fewest on which it could pass
    planned   those that the budget is set aside for, and that the proof's bets are aimed at

A study that has fewer than `least` is refused before it spends anything. All three depend on the
options and on prices alone. If one depended on a held-out result, it would void the proof's test.
"""

import math
import sys
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Self

from fairtrial.core.budget import Amount, Budget
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.options import FLOOR, Thresholds
from fairtrial.core.unlabelled import POOL
from fairtrial.engine.held_out import TasksByUnit
from fairtrial.engine.setup import Setup
from fairtrial.proof.methods import default_method
from fairtrial.proof.methods.seam import Method

PROOF_SHARE = 0.6  # the most that the proof takes, unless it would then have hardly a chance
MOST_AUTO_REPETITIONS = 10
_LARGEST_PROOF_SHARE = 0.85
_PRICE_HEADROOM = Decimal("1.1")  # held-out tasks may cost more than search's did
_WIDEST_MARGIN = 0.99
_USUAL_MARGIN = 0.05
_AMPLE_VARIANCES = 2.5  # over the margin squared: 1,000 inputs at the usual margin
_LEAST_AMPLE = 300
_SPLIT_HEADROOM = 1.15  # a keyed split may hold out less than its share


def most_planned(setup: Setup) -> int:
    """A log has far more inputs than a proof needs, and bets that aim at its end are timid."""
    if setup.inputs is None:
        return sys.maxsize
    margin = setup.goal.margin or _USUAL_MARGIN
    ample = max(round(_AMPLE_VARIANCES / margin**2), _LEAST_AMPLE, setup.thresholds.min_tasks)
    return min(max(ample, setup.inputs.labels), POOL)


@dataclass(frozen=True)
class ProofSizing:
    """The arithmetic of a proof that has `units` held-out tasks or groups to draw on."""

    goal: Goal
    thresholds: Thresholds
    method: Method
    units: int
    runs_per_unit: float  # of one arm
    noun: str  # "tasks" or "groups"
    may_repeat: bool = False  # whether the freeze may raise the repetitions
    after_search: bool = True  # otherwise the proof has the whole budget

    @classmethod
    def of(cls, setup: Setup, units: TasksByUnit) -> Self:
        """For a proof that would be frozen now."""
        tasks_per_unit = sum(map(len, units.values())) / len(units) if units else 1
        return cls(
            goal=setup.goal,
            thresholds=setup.thresholds,
            method=default_method(),
            units=min(len(units), most_planned(setup)),
            runs_per_unit=tasks_per_unit * setup.repetitions,
            noun="groups" if setup.group_by else "tasks",
            may_repeat=setup.auto_repetitions,
        )

    @cached_property
    def needed(self) -> int:
        """The fewest units on which the goal's candidate could pass."""
        needed = max(self.thresholds.min_tasks, self.method.fewest_units(self.goal))
        if self.thresholds.strict:
            needed = max(needed, math.ceil(self.thresholds.min_pairs / self.runs_per_unit))
        return needed

    @cached_property
    def least(self) -> int:
        """The fewest on which it could earn a share of traffic. With no margin it must pass."""
        widest_margin = min(self.method.widest_bound(self.goal.margin), _WIDEST_MARGIN)
        widest_margin = max(widest_margin, self.goal.margin)
        return replace(self, goal=self.goal.model_copy(update={"margin": widest_margin})).needed

    @property
    def has_enough_units(self) -> bool:
        """Whether a proof could give anything to act on: a pass, or a safe share."""
        return self.units >= self.least

    def price(self, baseline: Decimal | None, candidate: Decimal | None = None) -> Amount:
        """What to allow for one unit, which is a little more than it is likely to cost."""
        likely = self.likely_price(baseline, candidate)
        return Amount(likely.usd * _PRICE_HEADROOM, likely.runs)

    def likely_price(self, baseline: Decimal | None, candidate: Decimal | None = None) -> Amount:
        """What one unit costs, from each arm's mean bill.

        An unknown baseline's bill caps nothing yet, and an unknown candidate's is the baseline's.
        """
        baseline = baseline or Decimal(0)
        if candidate is None:
            candidate = baseline
        baseline_runs = 2 if self.thresholds.needs_shadow else 1
        usd = baseline * baseline_runs + candidate
        return Amount(usd, baseline_runs + 1) * self.runs_per_unit

    def planned(self, budget: Amount, price: Amount) -> int:
        """How many units the proof's share of `budget` is set aside for."""
        affordable = budget.buys(price)
        if not self.after_search:
            return int(min(self.units, affordable))
        for_a_fair_chance = min(2 * self.needed, affordable * _LARGEST_PROOF_SHARE)
        return int(min(self.units, max(affordable * PROOF_SHARE, for_a_fair_chance)))

    def set_aside(self, budget: Amount, price: Amount) -> float:
        """How many times `price` search must leave: the planned units, and room to repeat them."""
        planned = self.planned(budget, price)
        if not self.may_repeat:
            return planned
        return max(planned, min(planned * MOST_AUTO_REPETITIONS, budget.buys(price) * PROOF_SHARE))

    def check_units(self, held_out_share: float | None) -> None:
        """Refuse a study that holds out too little for any candidate to earn a share."""
        if self.has_enough_units:
            return
        needed = self.needed
        remedy = f"Hold out at least {needed} {self.noun}"
        if held_out_share:
            in_all = math.ceil(_SPLIT_HEADROOM * needed / held_out_share)
            remedy += f" (about {in_all} {self.noun} in all)"
        if needed == self.thresholds.min_tasks > FLOOR:
            raise InputError(f"min_tasks is {needed}, and {self.units} are held out. {remedy}.")
        raise InputError(
            f"No proof could pass on {self.units} held-out {self.noun}: at "
            f"{self._deciding_margin()}, it takes {needed} even for a candidate that never does "
            f"worse than the baseline{self._for_a_share()}. {remedy}"
            f"{self._wider_margin(self.units)}. `fairtrial plan` says how many make a pass likely."
        )

    def check_budget(self, budget: Budget, price: Amount) -> None:
        """Refuse a budget whose part for the proof could not earn any candidate a share."""
        planned = self.planned(budget.amount, price)
        if planned >= self.least:
            return
        enough = price * (self.needed / (PROOF_SHARE if self.after_search else 1))
        raised = []
        if budget.usd is not None and budget.usd < enough.usd:
            raised.append(f"usd={float(enough.usd) * 1.05:.2g}".replace("e+0", "e"))
        if budget.runs is not None and budget.runs < enough.runs:
            raised.append(f"runs={math.ceil(enough.runs)}")
        for_search = " Two or three times that leaves search a fair chance."
        raise InputError(
            f"The budget pays for a proof on {planned} held-out {self.noun}, and at "
            f"{self._deciding_margin()} none could pass on fewer than {self.needed}"
            f"{self._for_a_share()}. Raise it to at least "
            f"ft.Budget({', '.join(raised)}){self._wider_margin(planned)}."
            f"{for_search if self.after_search else ''}"
        )

    def _for_a_share(self) -> str:
        if self.least == self.needed:
            return ""
        return f", and even a safe share of traffic takes {self.least}"

    def _fewest_units_with(self, margins: dict[str, float]) -> int:
        """The fewest units for the claim on quality and the claims on these scores alone."""
        return self.method.fewest_units(self.goal.model_copy(update={"margins": margins}))

    def _deciding_margin(self) -> str:
        """Names the margin that needs the most units."""
        deciding = f"margin {self.goal.margin:g}"
        most_units = self._fewest_units_with({})
        for score, margin in self.goal.margins.items():
            units = self._fewest_units_with({score: margin})
            if units > most_units:
                deciding = f"margin {margin:g} on {score}"
                most_units = units
        return deciding

    def _wider_margin(self, units: int) -> str:
        """The end of a remedy, if some margins would let a candidate pass on `units`."""
        if units < FLOOR:
            return ""
        enough = self.method.smallest_margin(units, self.goal.alpha)
        if enough is None:
            return ""
        settings = []
        margins = self.goal.margins
        if (self.goal.minimize or self.goal.margin) and (
            not margins or self._fewest_units_with({}) > units
        ):
            settings.append(f"margin={enough:g}")
        widened = {score: enough for score, margin in margins.items() if 0 < margin < enough}
        if widened:
            settings.append(f"margins={margins | widened}")
        if not settings:
            return ""
        return f", or set {' and '.join(settings)}"
