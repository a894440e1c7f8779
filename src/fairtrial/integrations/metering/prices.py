"""What tokens cost: by the user's own price, or else by the offline table of genai-prices."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.checks import number
from fairtrial.core.errors import InputError


class Tokens(NamedTuple):
    """`input` includes the three cached kinds, and `output` includes reasoning."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour


@dataclass(frozen=True, kw_only=True)
class Price:
    """Dollars for a million tokens. Cached tokens cost as much as other input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None or each.name in ("input", "output"):
                object.__setattr__(self, each.name, number(f"The price's {each.name}", value))

    def of(self, tokens: Tokens) -> Decimal:
        read, write = (self.input if p is None else p for p in (self.cache_read, self.cache_write))
        fresh = tokens.input - tokens.cache_read - tokens.cache_write
        parts = zip(
            (max(fresh, 0), tokens.output, tokens.cache_read, tokens.cache_write),
            (self.input, self.output, read, write),
            strict=True,
        )
        return sum((count * exact(price) for count, price in parts), Decimal(0)) / 1_000_000


class Prices:
    def __init__(self, given: Mapping[str, Price] | None) -> None:
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(p, Price) for p in given.values()):
            raise InputError(f"prices is {given!r:.80}. Write it as {line('MODEL')}.")
        self.given = dict(sorted(given.items()))

    def cost(self, origin: str, model: str, tokens: Tokens) -> float | None:
        """None if the model has no price."""
        if model in self.given:
            return float(self.given[model].of(tokens))
        return _listed_cost(origin, model, tokens)

    def most(
        self, origin: str, model: str, input: int, output: int, *, caching: bool
    ) -> float | None:
        """The most that a call can cost. Writing to a cache is dearer than plain input."""
        if model not in self.given:  # rounded up, so that the slow look-up is seldom repeated
            input += -input % 128
        ways = [Tokens(input, output), *[Tokens(input, output, 0, input, input)] * caching]
        costs = [self.cost(origin, model, tokens) for tokens in ways]
        return None if costs[0] is None else max(cost or 0.0 for cost in costs)


def line(model: str) -> str:
    """The line that sets a price."""
    return f"ft.metered(client, prices={{{model!r}: ft.Price(input=1.00, output=4.00)}})"


@lru_cache(maxsize=1024)
def _listed_cost(origin: str, model: str, tokens: Tokens) -> float | None:
    if (listed := _listed(origin, model)) is None:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_write or None,
        cache_write_1h_tokens=tokens.cache_write_1h or None,
    )
    return float(listed.model.calc_price(usage, listed.provider).total_price)


@lru_cache
def _listed(origin: str, model: str) -> Any:
    import genai_prices  # it takes most of a second to load

    for hint in (origin, None):  # a gateway is priced as the model's maker
        try:
            return genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=hint)
        except LookupError:
            continue
    return None
