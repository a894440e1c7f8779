"""Sees the model calls of clients that nobody has wrapped.

The HTTP libraries are patched in their classes, so that it does not matter when a client was made,
and as they are imported, so that none has to be loaded or even installed. The patches stay for the
life of the process. They act only on a model call that a run makes:

- With `metered=True`, it goes through the same `transport` as a wrapped client's call.
- Without, it is sent as it is, and noted as unmetered.

`patches.sockets` notes the calls of every other library, and `patches.threads`
ties a run's threads to the run.
"""

import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import wrapt

from fairtrial.core.records.options import Metering
from fairtrial.integrations.metering.patches import (
    aiohttp_sessions,
    blocking_clients,
    dspy_transport,
    httpx_clients,
    sockets,
    threads,
)
from fairtrial.integrations.metering.prices import Price, Prices, load_table

_PATCHES = {
    "httpx": httpx_clients.patch,
    "httpx2": httpx_clients.patch,
    "aiohttp": aiohttp_sessions.patch,
    "requests": blocking_clients.patch_requests,
    "urllib.request": blocking_clients.patch_urllib,
    dspy_transport.MODULE: dspy_transport.patch,
}

_install_lock = threading.Lock()
_installed = False


@dataclass(frozen=True)
class HttpInterceptor:
    """The options `metered` and `prices`, as the `Interceptor` of a study or a rollout."""

    metered: bool
    prices: Prices

    @classmethod
    def of(cls, options: Metering) -> Self:
        prices = {model: Price(**fields) for model, fields in options.prices.items()}
        return cls(options.metered, Prices(prices))

    @property
    def options(self) -> Metering | None:
        if not self.metered and not self.prices.given:
            return None
        given = {
            model: {kind: usd for kind, usd in vars(price).items() if usd is not None}
            for model, price in self.prices.given.items()
        }
        return Metering(metered=self.metered, prices=given)

    @cached_property
    def address(self) -> str | None:
        options = self.options
        return None if options is None else options.address_as("metering")

    def install(self) -> None:
        global _installed
        if self.metered:
            load_table()
        with _install_lock:
            if _installed:
                return
            threads.patch()
            sockets.patch()
            for module, patch in _PATCHES.items():
                wrapt.register_post_import_hook(patch, module)
            _installed = True

    def reply_caches(self) -> dict[str, str]:
        caches = {}
        dspy_cache = _global("dspy", "cache")
        if any(getattr(dspy_cache, f"enable_{kind}_cache", False) for kind in ("disk", "memory")):
            caches["DSPy"] = "dspy.LM(..., cache=False)"
        if _global("litellm", "cache") is not None:
            caches["LiteLLM"] = "litellm.cache = None"
        if _global("langchain_core.globals", "_llm_cache") is not None:
            caches["LangChain"] = "set_llm_cache(None)"
        return caches


def _global(module: str, name: str) -> object:
    """A variable of a module, or None if the user's code has not imported the module."""
    return getattr(sys.modules.get(module), name, None)
