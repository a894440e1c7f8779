"""What a bill costs: by the user's own price, or else by the offline table of genai-prices.

The table prices a kind of usage that it has no rate for as plain tokens, or as nothing. That would
make audio, a search or a faster tier look cheap, so each is checked for a rate of its own first.
"""

import importlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.checks import number
from fairtrial.core.errors import InputError
from fairtrial.integrations.metering.bills import CallBill, Counts, Item

_INPUT_ROUNDING = 128  # tokens
_VERSION_SUFFIX = re.compile(r"(-\d{4}-\d\d-\d\d|[-@]\d{8}|-\d{3,4}|-latest)(-v\d[:\d]*)?$")
_OWN_RATE_TOKENS = ("input_audio_tokens", "output_audio_tokens", "output_image_tokens")


class NoPrice(Exception):
    """Some usage has no known price. The message says which."""


class Tokens(NamedTuple):
    """A call's tokens. `input` includes the cached kinds, and `output` includes reasoning.

    A reply that was stored without a bill has them as a list, so the order of the fields is fixed.
    """

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour

    def counts(self) -> Counts:
        return {f"{kind}_tokens": amount for kind, amount in self._asdict().items() if amount}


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

    def cost(self, url: str, requested: str, bill: CallBill) -> float:
        """The cost of a call to `url` that asked for the model `requested`. Raises `NoPrice`."""
        if not bill["items"]:
            raise NoPrice("a reply that does not report its usage")
        costs = (self._item_cost(url, requested, item, bill["rates"]) for item in bill["items"])
        return float(sum(costs, exact(bill["fee"])))

    def is_free(self, url: str, model: str) -> bool:
        """Whether the user prices a model at 0, or the table does."""
        return self._bound(url, model, Tokens(input=1, output=1), {}) == 0

    def max_cost(
        self, url: str, model: str, bounds: Tokens, rates: dict[str, str], *, caching: bool
    ) -> float | None:
        """The most that a call within `bounds` can cost, or None if the model has no price."""
        if model not in self.given:  # rounded up, so that the slow look-up is seldom repeated
            rounded_input = math.ceil(bounds.input / _INPUT_ROUNDING) * _INPUT_ROUNDING
            bounds = Tokens(input=rounded_input, output=bounds.output)
        ways = [bounds]
        if caching:  # writing to a cache can be dearer than plain input
            ways.append(bounds._replace(cache_write=bounds.input, cache_write_1h=bounds.input))
        tiers = [{}, rates] if rates else [{}]  # a request for any tier may be served as standard
        costs = [self._bound(url, model, tokens, tier) for tokens in ways for tier in tiers]
        return max((cost for cost in costs if cost is not None), default=None)

    def _bound(self, url: str, model: str, tokens: Tokens, rates: dict[str, str]) -> float | None:
        try:
            item = Item(model=model, counts=tokens.counts())
            return float(self._item_cost(url, model, item, rates))
        except NoPrice:
            return None

    def _item_cost(self, url: str, requested: str, item: Item, rates: dict[str, str]) -> Decimal:
        model = item["model"] or requested
        counts = item["counts"]
        if item.get("other_model"):
            requested = model
        # The user may have priced the name in the request, such as a deployment's.
        names = [model, _plain_name(model), requested]
        is_as_requested = _plain_name(model) == _plain_name(requested)
        if is_as_requested:
            names.insert(1, requested)

        price = self._given_price(names, rates)
        listed_names = tuple(names if is_as_requested else names[:2])
        if price is None:
            return _listed_cost(url, listed_names, tuple(counts.items()), tuple(rates.items()))
        tokens = Tokens._make(int(counts.get(f"{kind}_tokens", 0)) for kind in Tokens._fields)
        tools = tuple(entry for entry in counts.items() if not entry[0].endswith("_tokens"))
        if not tools:
            return price.of(tokens)
        return price.of(tokens) + _listed_cost(url, listed_names, tools, ())

    def _given_price(self, names: list[str], rates: dict[str, str]) -> Price | None:
        """The user's price for the first of `names` that has one, for its tier if that has one."""
        for name in names:
            for key in (*(f"{name}@{tier}" for tier in rates.values()), name):
                if key in self.given:
                    return self.given[key]
        return None


def load_table() -> None:
    """Load genai-prices ahead of the first call, whose latency would otherwise include that."""
    importlib.import_module("genai_prices")


def price_example(model: str) -> str:
    """The argument that sets a model's price, for error messages."""
    argument = f"prices={{{model!r}: ft.Price(input=1.00, output=4.00)}}"
    return f"{argument}, in ft.Study or ft.metered"


@lru_cache
def _plain_name(model: str) -> str:
    """A model's name without its vendor and its version: "o3" for "openai/o3-2025-04-16"."""
    return _VERSION_SUFFIX.sub("", model.rpartition("/")[2])


@lru_cache(maxsize=1024)
def _listed_cost(
    url: str,
    names: tuple[str, ...],
    counts: tuple[tuple[str, float], ...],
    rates: tuple[tuple[str, str], ...],
) -> Decimal:
    """The cost of `counts` by the table's entry for the first of `names` that has one."""
    import genai_prices

    listing = next(filter(None, (_listing(url, name) for name in names)), None)
    if listing is None:
        raise NoPrice(f"the model {names[0]!r}")
    now = datetime.now(UTC)
    standard = listing.model.get_prices(now)
    if not any(vars(standard).values()):  # it is listed as free
        return Decimal(0)

    for name, value in rates:
        if listing.model.get_prices(now, {name: value}) == standard:
            raise NoPrice(f"{names[0]!r} with {name}={value!r}")
    prices = listing.model.get_prices(now, dict(rates)) if rates else standard
    for unit, _ in counts:
        if _lacks_rate(prices, unit, listing.provider.id):
            raise NoPrice(f"the {unit.replace('_', ' ')} of {names[0]!r}")
    try:
        return Decimal(prices.calc_price(genai_prices.Usage(**dict(counts)))["total_price"])
    except ValueError as error:  # the counts contradict each other, or their overlap is not given
        raise NoPrice(f"the usage that {names[0]!r} reported ({error})") from None


def _lacks_rate(prices: Any, unit: str, provider: str) -> bool:
    """Whether `unit` is billed at a rate of its own that `prices` does not have."""
    if not unit.endswith("_tokens"):
        return vars(prices).get(f"{unit}_kcount") is None
    if provider == "google" and unit != "output_image_tokens":  # listed only where it differs
        return False
    return unit in _OWN_RATE_TOKENS and vars(prices).get(unit.replace("tokens", "mtok")) is None


@lru_cache
def _listing(url: str, model: str) -> Any:
    """The table's entry for a model, with its provider, or None."""
    import genai_prices

    # An unknown gateway is priced as the model's maker, who would charge for OpenRouter's ":free".
    fallback_url = "https://openrouter.ai" if model.endswith(":free") else None
    for provider_url in (url, fallback_url):
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(), model, provider_api_url=provider_url
            )
        except LookupError:
            continue
    return None
