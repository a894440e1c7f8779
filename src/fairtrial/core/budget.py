"""What a study may spend, what it has spent, and exact arithmetic on both."""

import math
from dataclasses import dataclass
from decimal import Decimal

from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.record import Record


def exact(value: float) -> Decimal:
    """The decimal that `value` prints as, so that sums are exact and the same in any order."""
    return Decimal(repr(value))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Caps a whole study, over every command run under its name. The first cap reached ends it."""

    usd: float | None = None
    runs: int | None = None
    seconds: float | None = None

    _released_fields = "usd runs seconds"

    def __post_init__(self) -> None:
        if self.usd is None and self.runs is None and self.seconds is None:
            raise InputError("The budget caps nothing. Give usd=, runs= or seconds=.")
        for name, check in (("usd", number), ("runs", whole), ("seconds", number)):
            cap = getattr(self, name)
            if cap is None:
                continue
            object.__setattr__(self, name, check(f"The budget's {name}", cap))
            if cap == 0:
                raise InputError(f"The budget's {name} is 0, which buys nothing. Raise it.")

    @property
    def amount(self) -> "Amount":
        """The caps on dollars and runs, infinite where there is none."""
        return Amount(exact(self.usd or math.inf), self.runs or math.inf)


class Spent(Record):
    """What a study really paid, counting retries and runs that were lost to a kill."""

    usd: float = 0.0
    runs: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Amount:
    """Dollars and runs together, for the arithmetic of budgets."""

    usd: Decimal = Decimal(0)
    runs: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.usd + other.usd, self.runs + other.runs)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.usd - other.usd, self.runs - other.runs)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.usd * exact(factor), self.runs * factor)

    def within(self, cap: "Amount") -> bool:
        """Whether neither the dollars nor the runs exceed those of `cap`."""
        return self.usd <= cap.usd and self.runs <= cap.runs

    def least(self, other: "Amount") -> "Amount":
        """The lesser dollars and the lesser runs of the two amounts."""
        return Amount(min(self.usd, other.usd), min(self.runs, other.runs))

    def buys(self, price: "Amount") -> float:
        """How many times `price` fits in this amount; infinite if nothing caps it."""
        pairs = ((float(self.usd), float(price.usd)), (self.runs, price.runs))
        ratios = [available / cost for available, cost in pairs if cost]
        return max(0.0, min(ratios, default=math.inf))
