"""What a reply says must be paid for: its tokens and tools by model, and any cost that it reports.

genai-prices reads the token counts. This module adds what that leaves out: the dialects of servers
that imitate OpenAI, Anthropic's iterations, the providers' own tools, and the gateways' costs.
A bill holds no prices, so a stored one can be priced again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

Counts = dict[str, float]  # by the units of genai-prices, such as "input_tokens"

_STANDARD = {"auto", "default", "standard", "standard_only", "unspecified", "on_demand"}
_STANDARD |= {"traffic_type_unspecified", "global", "not_available"}
# The items of a response's output that are billed on top of its tokens.
_RESPONSE_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "generated_images",
}
_ANTHROPIC_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_ANTHROPIC_TOOLS_WITHOUT_FEE = ("web_fetch_requests", "tool_search_requests")
_BILLED_BY_GROUNDED_PROMPT = ("gemini-1", "gemini-2")  # later models are billed by the query
_DOLLARS_PER_TICK = 1e-10


class Item(TypedDict):
    """What one model used."""

    model: str  # as the reply names it; empty if it does not
    counts: Counts
    other_model: NotRequired[bool]  # known not to be the model that was requested


class CallBill(TypedDict):
    """A reply's usage. It is stored with the reply, so the names of its fields are fixed."""

    items: list[Item]  # none if the usage could not be read
    rates: dict[str, str]  # how it was served, where not as standard: {"service_tier": "flex"}
    reported: float | None  # the whole cost, by a gateway
    fee: float  # a gateway's charge on top of a provider's cost that it does not report


@dataclass
class Report:
    """What the parts of a reply have said so far."""

    model: str = ""
    service_tier: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    tool_calls: Counts = field(default_factory=dict)
    search_queries: set[str] = field(default_factory=set)

    def read(self, part: Mapping[str, Any]) -> None:
        """Take in a reply, or a part of a streamed one. Later parts have the later totals."""
        self.model = _text(part, "model") or _text(part, "modelVersion") or self.model
        self.service_tier = _text(part, "service_tier") or self.service_tier
        usage = _object(part, "usage") or _object(part, "usageMetadata")
        self.usage |= {name: value for name, value in usage.items() if value is not None}
        if output := objects(part, "output"):
            self.tool_calls = _tool_calls(output)
        for candidate in objects(part, "candidates"):
            queries = _object(candidate, "groundingMetadata").get("webSearchQueries")
            if isinstance(queries, list):
                self.search_queries.update(str(query) for query in queries if query)

    def bill(
        self, headers: Mapping[str, str], request: Mapping[str, Any], *, whole: bool
    ) -> CallBill:
        """The bill of a reply that has ended. If it is not `whole`, its counts are not final."""
        reported, fee = _reported_cost(self.usage, headers)
        items = self._items() if whole else []
        return CallBill(items=items, rates=self._rates(request), reported=reported, fee=fee)

    def _items(self) -> list[Item]:
        # Anthropic's totals leave out a compaction, an advisor, and the models that declined before
        # a fallback answered. The last may be waived, but the usage does not say so.
        iterations = objects(self.usage, "iterations")
        fallbacks = [part for part in iterations if part.get("type") == "fallback_message"]
        parts = iterations
        if not fallbacks:
            parts = [self.usage, *(part for part in iterations if part.get("type") != "message")]

        items = []
        for part in parts:
            counts = _counts(part)
            if counts is None:
                return []
            item = Item(model=_text(part, "model") or self.model, counts=counts)
            is_fallback = any(part.get("model") == fallback.get("model") for fallback in fallbacks)
            if is_fallback or part.get("type") == "advisor_message":
                item["other_model"] = True
            items.append(item)
        if total_tokens(items) is None:  # a server that does not count fills in zeros
            return []
        items[0]["counts"] |= self._tool_counts()
        return items

    def _tool_counts(self) -> Counts:
        counts = dict(self.tool_calls)
        server_tools = _object(self.usage, "server_tool_use")
        for name in server_tools.keys() - _ANTHROPIC_TOOLS_WITHOUT_FEE:
            if requests := count(server_tools, name):
                counts["web_searches" if name == "web_search_requests" else name] = requests
        if self.search_queries:
            by_prompt = self.model.startswith(_BILLED_BY_GROUNDED_PROMPT)
            counts["web_searches"] = 1 if by_prompt else len(self.search_queries)
        return counts

    def _rates(self, request: Mapping[str, Any]) -> dict[str, str]:
        tier = self.service_tier
        for name in ("service_tier", "serviceTier", "trafficType"):
            tier = tier or _text(self.usage, name)
        served = _not_standard(
            service_tier=tier,
            speed=_text(self.usage, "speed"),
            inference_geo=_text(self.usage, "inference_geo"),
        )
        # Where the reply is silent, a premium that was asked for is presumed, and a discount not.
        requested = requested_rates(request)
        if tier or requested.get("service_tier") == "flex":
            requested.pop("service_tier", None)
        if "speed" in self.usage:
            requested.pop("speed", None)
        return requested | served


def requested_rates(request: Mapping[str, Any]) -> dict[str, str]:
    """The service tier and the speed that a request asks for, where they are not standard."""
    tier = _text(request, "service_tier") or _text(request, "serviceTier")
    return _not_standard(service_tier=tier, speed=_text(request, "speed"))


def total_tokens(items: list[Item]) -> float | None:
    """The tokens in and out, or None if none were counted."""
    sides = ("input_tokens", "output_tokens")
    return sum(item["counts"].get(side, 0) for item in items for side in sides) or None


def count(fields: object, name: str) -> int:
    """The field `name` if it is a positive number, and otherwise 0."""
    if not isinstance(fields, Mapping):
        return 0
    value = fields.get(name)
    if isinstance(value, int | float) and 0 < value < math.inf:
        return int(value)
    return 0


def objects(fields: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    """The objects in the field `name`, if it is a list."""
    values = fields.get(name)
    if not isinstance(values, list):
        return []
    return [value for value in values if isinstance(value, dict)]


def _counts(usage: Mapping[str, Any]) -> Counts | None:
    """The tokens in a usage object, or None if it cannot be read.

    Its own fields tell its format, since servers mix the formats whatever their URL.
    """
    from genai_prices.data_snapshot import get_snapshot

    is_like_responses = "input_tokens_details" in usage or "total_tokens" in usage
    if "promptTokenCount" in usage:
        provider, flavor = "google", "default"
    elif count(usage, "prompt_tokens"):
        provider, flavor = "openai", "chat"
    elif is_like_responses and usage.keys().isdisjoint(_ANTHROPIC_CACHE_FIELDS):
        provider, flavor = "openai", "responses"
    else:
        provider, flavor = "anthropic", "default"
    if provider == "openai" and "total_tokens" in usage:  # embeddings have no count of output
        usage = {"completion_tokens": 0, "output_tokens": 0, **usage}
    extractor = get_snapshot().find_provider(None, provider, None)
    try:
        _, found = extractor.extract_usage(
            {"usage": usage, "usageMetadata": usage}, api_flavor=flavor
        )
    except ValueError:
        return None
    counts: Counts = dict(vars(found))
    counts.pop("web_searches", None)  # counted with the other tools
    if provider == "openai":
        _add_dialects(counts, usage)
    return {unit: amount for unit, amount in counts.items() if amount}


def _add_dialects(counts: Counts, usage: Mapping[str, Any]) -> None:
    """Add what servers that imitate OpenAI report in ways of their own."""
    input_tokens = counts["input_tokens"]
    # Some count reasoning in the total and not in the output.
    beyond_input = count(usage, "total_tokens") - input_tokens
    counts["output_tokens"] = max(counts["output_tokens"], beyond_input)

    read = counts.get("cache_read_tokens") or count(usage, "prompt_cache_hit_tokens")  # DeepSeek
    read = read or count(usage, "cache_read_input_tokens")
    written = counts.get("cache_write_tokens") or count(usage, "cache_creation_input_tokens")
    counts["cache_read_tokens"] = min(read, input_tokens)
    counts["cache_write_tokens"] = min(written, input_tokens - counts["cache_read_tokens"])


def _tool_calls(output: list[dict[str, Any]]) -> Counts:
    calls: Counts = {}
    for item in output:
        unit = _RESPONSE_TOOLS.get(_text(item, "type") or "")
        # Opening a page that a search has found is not another search.
        if unit and _object(item, "action").get("type", "search") == "search":
            calls[unit] = calls.get(unit, 0) + 1
    return calls


def _reported_cost(
    usage: Mapping[str, Any], headers: Mapping[str, str]
) -> tuple[float | None, float]:
    """The whole cost by a gateway's account, and its fee if that is all that it reports."""
    ticks = _dollars(usage.get("cost_in_usd_ticks"))  # xAI
    figures = [
        _dollars(usage.get("cost")),  # OpenRouter, Vercel and others
        _dollars(_object(usage, "cost").get("total_cost")),  # Perplexity
        None if ticks is None else ticks * _DOLLARS_PER_TICK,
        _dollars(usage.get("estimated_cost")),  # DeepInfra
        _dollars(headers.get("x-litellm-response-cost")),
    ]
    cost = next(filter(None, figures), None)
    if cost is None and 0 in figures:
        cost = 0.0

    # With your own key for the provider, the gateway's cost is only its fee. Otherwise it
    # includes the upstream cost, which may be given all the same.
    fee = _dollars(usage.get("cost")) or 0.0
    upstream = _dollars(_object(usage, "cost_details").get("upstream_inference_cost")) or 0.0
    if not usage.get("is_byok", upstream > fee):
        return cost, 0.0
    if upstream:
        return fee + upstream, 0.0
    return None, fee


def _not_standard(**rates: str | None) -> dict[str, str]:
    return {
        name: value.lower().removeprefix("on_demand_")  # as Vertex AI writes its tiers
        for name, value in rates.items()
        if value and value.lower() not in _STANDARD
    }


def _dollars(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        dollars = float(value)
    except (TypeError, ValueError):
        return None
    return dollars if 0 <= dollars < math.inf else None


def _object(fields: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = fields.get(name)
    return value if isinstance(value, dict) else {}


def _text(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return value if isinstance(value, str) else None
