"""`ft.metered`."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from fairtrial.core.errors import InputError
from fairtrial.integrations.metering.prices import Price, Prices, load_table
from fairtrial.integrations.metering.transport import AsyncTransport, Transport

ClientT = TypeVar("ClientT")


def metered(client: ClientT, *, prices: Mapping[str, Price] | None = None) -> ClientT:
    """A copy of an OpenAI or Anthropic client, or of an HTTP client, whose calls are metered.

    In a study each call is a step, is priced, and is held to the run's limits and the budget.
    Outside one it is the same client. `prices` gives models' prices by name, for those that
    genai-prices does not know or that you pay differently for.
    """
    given: Any = client
    sdk = _defining_package(given, "openai", "anthropic")
    is_sdk = sdk is not None and hasattr(given, "_client")
    inner = given._client if is_sdk else given
    http = _defining_package(inner, "httpx2", "httpx")
    if http is None or not hasattr(inner, "send"):
        raise InputError(
            f"ft.metered was given {client!r:.80}, but it takes a client, such as openai.OpenAI(), "
            "anthropic.AsyncAnthropic() or an httpx client. For anything else use ft.model_call."
        )
    price_list = Prices(prices)
    load_table()
    earlier_transport = getattr(inner, "_fairtrial_transport", None)
    if earlier_transport is not None:  # a second transport would count every call twice
        inner = earlier_transport.inner
        price_list = Prices(earlier_transport.prices.given | price_list.given)

    metered_http_client = _metered_http_client(http, inner, price_list, under_sdk=is_sdk)
    if is_sdk:
        return cast(ClientT, given.copy(http_client=metered_http_client))
    return cast(ClientT, metered_http_client)


def _metered_http_client(http: Any, inner: Any, prices: Prices, *, under_sdk: bool) -> Any:
    """A client of the library `http` that meters its requests and sends them through `inner`."""
    transport: Transport | AsyncTransport
    if isinstance(inner, http.AsyncClient):
        client_class = http.AsyncClient
        transport = AsyncTransport(http, inner, prices, under_sdk=under_sdk)
    else:
        client_class = http.Client
        transport = Transport(http, inner, prices, under_sdk=under_sdk)
    client = client_class(
        transport=transport,
        trust_env=False,  # proxies, like authentication and hooks, stay the inner client's job
        base_url=inner.base_url,
        headers=inner.headers,
        params=inner.params,
        timeout=inner.timeout,
    )
    client._fairtrial_transport = transport
    # Part of the identity of code that uses the client, since its costs change with the prices.
    client.fairtrial_prices = repr(prices.given)
    return client


def _defining_package(value: object, *names: str) -> Any:
    """The first of these packages that defines the value's class or a base of it, or None."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    for name in names:
        if name in packages:
            return sys.modules[name]
    return None
