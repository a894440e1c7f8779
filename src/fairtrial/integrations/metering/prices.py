"""What tokens cost: by the user's own price, or else by the offline table of genai-prices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.checks import number
from fairtrial.core.errors import InputError

_INPUT_ROUNDING = 128  # tokens


class Tokens(NamedTuple):
    """A call's tokens. `input` includes the cached kinds, and `output` includes reasoning.

    A stored reply keeps them as a list, so the order of the fields is fixed.
    """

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
        for name in ("input", "output", "cache_read", "cache_write"):
            value = getattr(self, name)
            if value is not None or name in ("input", "output"):
                object.__setattr__(self, name, number(f"The price's {name}", value))

    def of(self, tokens: Tokens) -> Decimal:
        """The cost of `tokens` in dollars."""
        read_price = self.input if self.cache_read is None else self.cache_read
        write_price = self.input if self.cache_write is None else self.cache_write
        uncached = max(tokens.input - tokens.cache_read - tokens.cache_write, 0)
        millionths = (
            uncached * exact(self.input)
            + tokens.output * exact(self.output)
            + tokens.cache_read * exact(read_price)
            + tokens.cache_write * exact(write_price)
        )
        return millionths / 1_000_000


class Prices:
    """The prices that the user has `given` by model, with the table's for the other models."""

    def __init__(self, given: Mapping[str, Price] | None) -> None:
        if given is None:
            given = {}
        if not isinstance(given, Mapping) or not all(
            isinstance(price, Price) for price in given.values()
        ):
            raise InputError(f"prices is {given!r:.80}. Write it as {price_example('MODEL')}.")
        self.given = dict(sorted(given.items()))

    def cost(self, url: str, model: str, tokens: Tokens) -> float | None:
        """The cost of a call to `url`, or None if the model has no price."""
        if model in self.given:
            return float(self.given[model].of(tokens))
        return _listed_cost(url, model, tokens)

    def max_cost(self, url: str, model: str, bounds: Tokens, *, caching: bool) -> float | None:
        """The most that a call within `bounds` can cost, or None if the model has no price."""
        if model not in self.given:  # rounded up, so that the slow look-up is seldom repeated
            rounded_input = math.ceil(bounds.input / _INPUT_ROUNDING) * _INPUT_ROUNDING
            bounds = Tokens(input=rounded_input, output=bounds.output)
        cost = self.cost(url, model, bounds)
        if cost is None or not caching:
            return cost
        # Writing to a cache can be dearer than plain input.
        all_written = bounds._replace(cache_write=bounds.input, cache_write_1h=bounds.input)
        return max(cost, self.cost(url, model, all_written) or 0.0)


def price_example(model: str) -> str:
    """The line of code that sets a model's price, for error messages."""
    return f"ft.metered(client, prices={{{model!r}: ft.Price(input=1.00, output=4.00)}})"


@lru_cache(maxsize=1024)
def _listed_cost(url: str, model: str, tokens: Tokens) -> float | None:
    listing = _listing(url, model)
    if listing is None:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_write or None,
        cache_write_1h_tokens=tokens.cache_write_1h or None,
    )
    return float(listing.model.calc_price(usage, listing.provider).total_price)


@lru_cache
def _listing(url: str, model: str) -> Any:
    """The table's entry for a model, with its provider, or None."""
    import genai_prices  # it takes most of a second to load

    for provider_url in (url, None):  # a gateway is priced as the model's maker
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(), model, provider_api_url=provider_url
            )
        except LookupError:
            continue
    return None
