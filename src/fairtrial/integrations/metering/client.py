"""`ft.metered`."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from fairtrial.core.errors import InputError
from fairtrial.integrations.metering.prices import Price, Prices
from fairtrial.integrations.metering.transport import AsyncTransport, Transport

ClientT = TypeVar("ClientT")


def metered(client: ClientT, *, prices: Mapping[str, Price] | None = None) -> ClientT:
    """A copy of an OpenAI or Anthropic client, or of an HTTP client, whose calls are metered.

    In a study each call is a step, is priced, and is held to the run's limits and the budget.
    Outside one it is the same client. `prices` gives models' prices by name, for those that
    genai-prices does not know or that you pay differently for.
    """
    given: Any = client
    is_sdk = _library(given, "openai", "anthropic") is not None and hasattr(given, "_client")
    inner = given._client if is_sdk else given
    if (http := _library(inner, "httpx2", "httpx")) is None or not hasattr(inner, "send"):
        raise InputError(
            f"ft.metered was given {client!r:.80}, but it takes a client, such as openai.OpenAI(), "
            "anthropic.AsyncAnthropic() or an httpx client. For anything else use ft.model_call."
        )
    if (earlier := getattr(inner, "_fairtrial_transport", None)) is not None:
        inner, prices = earlier.inner, earlier.prices.given | Prices(prices).given
    is_async = isinstance(inner, http.AsyncClient)
    transport = (AsyncTransport if is_async else Transport)(http, inner, Prices(prices), sdk=is_sdk)
    wrapped = (http.AsyncClient if is_async else http.Client)(
        transport=transport,
        trust_env=False,  # proxies, like authentication and hooks, stay the inner client's job
        **{name: getattr(inner, name) for name in ("base_url", "headers", "params", "timeout")},
    )
    wrapped._fairtrial_transport = transport
    # Part of the identity of code that uses it, since its costs change with them.
    wrapped.fairtrial_prices = repr(transport.prices.given)
    return cast(ClientT, given.copy(http_client=wrapped) if is_sdk else wrapped)


def _library(value: object, *names: str) -> Any:
    """The first of these packages that defines the value's class or a base of it."""
    homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((sys.modules[name] for name in names if name in homes), None)
