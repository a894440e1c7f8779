"""The servers that the proxy may relay to, as the base URL variables name them."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

import httpx2

from fairtrial.core.errors import InputError


class _ProviderVariables(NamedTuple):
    variable: str  # the one that the provider's own SDKs read
    aliases: tuple[str, ...]  # those that frameworks read, some of them in preference to it
    default_url: str


_PROVIDERS = (
    _ProviderVariables("OPENAI_BASE_URL", ("OPENAI_API_BASE",), "https://api.openai.com/v1"),
    _ProviderVariables(
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        "https://api.anthropic.com",
    ),
    _ProviderVariables(
        "GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_BASE",), "https://generativelanguage.googleapis.com"
    ),
)


class Upstream:
    """A base URL. Requests may go to it, and to the paths below it."""

    def __init__(self, variable: str, base_url: str) -> None:
        try:
            self.url = httpx2.URL(base_url)
        except httpx2.InvalidURL:
            self.url = httpx2.URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            # The value is not shown, since a URL may hold a password.
            raise InputError(
                f"The variable {variable} does not hold an http or https URL, so model calls "
                "cannot be sent there. Set it to one, as in https://host/v1, or unset it."
            )
        path, _, query = self.url.raw_path.decode().partition("?")
        self.path = path.rstrip("/")
        self.query = query

    def url_of(self, target: str) -> httpx2.URL | None:
        """The URL of a request's path and query, or None if that is not below the base URL."""
        path = target.partition("?")[0]
        if path != self.path and not path.startswith(f"{self.path}/"):
            return None
        if ".." in unquote(path).split("/"):
            return None
        try:
            return self.url.copy_with(raw_path=target.encode())
        except httpx2.InvalidURL:
            return None


def upstreams_in(environment: Mapping[str, str]) -> dict[str, Upstream]:
    """The upstream of each variable that has to point at the proxy.

    A provider's own variable is always among them. If only an alias is set, it takes that value,
    or the calls meant for a gateway would go to the provider, and the gateway's key with them.
    """
    upstreams = {}
    for provider in _PROVIDERS:
        configured = {
            name: Upstream(name, value)
            for name in (provider.variable, *provider.aliases)
            if (value := environment.get(name, "").strip())
        }
        if configured:
            upstreams[provider.variable] = next(iter(configured.values()))
        else:
            upstreams[provider.variable] = Upstream(provider.variable, provider.default_url)
        upstreams |= configured
    return upstreams
