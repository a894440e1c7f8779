"""Divides a budget between search and proof, and refuses a proof that could not pass."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from fairtrial.core.budget import Amount, Budget
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.options import FLOOR, Thresholds
from fairtrial.proof.power import fewest_units, least_possible_units, smallest_margin

SHARE = 0.6  # the most that the proof takes, unless it would then have hardly a chance
_LARGEST_SHARE = 0.85
_PRICE_DOUBT = Decimal("1.1")


@dataclass(frozen=True)
class Shares:
    """The proof's needs. `units` counts the held-out tasks or groups that nobody has seen."""

    goal: Goal
    units: int
    runs_per_unit: float  # of one arm
    noun: str  # "tasks" or "groups"
    thresholds: Thresholds

    @cached_property
    def needed(self) -> int:
        """The fewest units on which the goal's candidate could pass."""
        goal, limits = self.goal, self.thresholds
        by_pairs = math.ceil(limits.min_pairs / self.runs_per_unit) * limits.strict
        by_bets = fewest_units(goal) if goal.minimize else least_possible_units(goal)
        return max(limits.min_tasks, by_pairs, by_bets)

    def price(self, baseline: Decimal | None, candidate: Decimal | None = None) -> Amount:
        """What one unit costs, from each arm's mean bill. Unknown bills cap nothing yet."""
        old, shadow = baseline or Decimal(0), self.thresholds.needs_shadow
        bills = old * (1 + shadow) + (old if candidate is None else candidate)
        return Amount(bills * _PRICE_DOUBT, 2 + shadow) * self.runs_per_unit

    def planned(self, budget: Amount, price: Amount) -> int:
        """How many units the proof's share of `budget` is set aside for."""
        affordable = budget.buys(price)
        least = min(2 * self.needed, affordable * _LARGEST_SHARE)
        return int(min(self.units, max(affordable * SHARE, least)))

    def check_units(self, held_out_share: float | None) -> None:
        needed = self.needed
        if self.units >= needed:
            return
        remedy = f"Hold out at least {needed} {self.noun}"
        if held_out_share:
            remedy += f" (about {math.ceil(1.15 * needed / held_out_share)} {self.noun} in all)"
        if needed == self.thresholds.min_tasks > FLOOR:
            raise InputError(f"min_tasks is {needed}, and {self.units} are held out. {remedy}.")
        margin = smallest_margin(self.units, self.goal.alpha) if self.units >= FLOOR else None
        if margin is not None and self.goal.minimize:
            remedy += f", or set margin={margin:g}"
        raise InputError(
            f"No proof could pass on {self.units} held-out {self.noun}: at margin "
            f"{self.goal.margin:g}, it takes {needed} even for a candidate that never does worse "
            f"than the baseline. {remedy}. `fairtrial plan` says how many make a pass likely."
        )

    def check_budget(self, budget: Budget, price: Amount) -> None:
        needed = self.needed
        if (planned := self.planned(budget.amount, price)) >= needed:
            return
        enough = price * (needed / SHARE)
        raised = []
        if budget.usd is not None and budget.usd < enough.usd:
            raised.append(f"usd={float(enough.usd) * 1.05:.2g}".replace("e+0", "e"))
        if budget.runs is not None and budget.runs < enough.runs:
            raised.append(f"runs={math.ceil(enough.runs)}")
        margin = smallest_margin(planned, self.goal.alpha) if planned >= FLOOR else None
        raise InputError(
            f"The budget pays for a proof on {planned} held-out {self.noun}, and at margin "
            f"{self.goal.margin:g} none could pass on fewer than {needed}. Raise it to at least "
            f"ft.Budget({', '.join(raised)})"
            + (f", or set margin={margin:g}." if margin and self.goal.minimize else ".")
            + " Two or three times that leaves search a fair chance."
        )
