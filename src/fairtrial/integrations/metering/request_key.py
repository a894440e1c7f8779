"""What a stored reply's key holds of a request's query and headers.

A gateway may choose the model by a header, so two requests with one body can have two replies.
There is no list of such headers. Every header is therefore in the key, unless it is known not to
route: one too many costs some reuse, while one too few gives a config another model's answers.
Credentials are left out, so that a new API key pays for nothing again.
"""

import hashlib
import re
from functools import lru_cache
from typing import Any, Literal

from fairtrial.core import text

_CREDENTIAL = re.compile("key|token|secret|sig|auth|password", re.IGNORECASE)
# A name such as x-portkey-virtual-key looks like a credential's, and chooses the provider.
_SURELY_CREDENTIAL = re.compile("(api|access).?key|token|secret|signature|auth|password")
_ROUTING_WORD = re.compile(
    "model|rout|provider|deployment|config|virtual|target|upstream|backend|tier|region|variant"
)
_PROTOCOL_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
_SDK_HEADER = re.compile(r"(x-stainless|x-fairtrial|sec|x-forwarded|x-b3|x-datadog)-")
_NOT_ROUTING = re.compile(
    # HTTP's own
    r"^(host|connection|keep-alive|te|via|date|expect|pragma|priority|origin|cookie|forwarded)$"
    r"|^(accept|content|transfer|proxy|cache)(-|$)|timeout"
    # who is calling
    r"|^openai-(organization|project)$|^anthropic-(dangerous|workspace)-|^helicone-property-"
    r"|(^|-)(user|client|sdk|app|title|referer|source|categories)(-|$)"
    # which call this is
    r"|trace|baggage|(^|-)(span|session|request|correlation|date|timestamp)(-|$)"
    r"|(call|run|thread|conversation|invocation)-?id$"
)


def options_in_key(request: Any) -> list[list[str]]:
    """The query parameters and headers that bear on the reply, in a fixed order.

    Credentials are registered, so that no stored text can hold them.
    """
    options = []
    for name, value in request.url.params.multi_items():
        if _CREDENTIAL.search(name):
            text.register_secret(value)
        else:
            options.append([name, value])
    for name, value in request.headers.items():
        role = _role(name)
        if role in ("credential", "routing credential"):
            text.register_secret(value.rpartition(" ")[2])  # without a scheme such as "Bearer"
        if role == "protocol":
            options.append([name, value])
        elif role in ("routing", "routing credential"):
            # Only a digest, since a gateway's config may hold a provider's key.
            options.append([name, hashlib.sha256(value.encode()).hexdigest()])
    return sorted(options)


@lru_cache(maxsize=512)
def _role(header: str) -> Literal["protocol", "routing", "routing credential", "credential", ""]:
    if header in _PROTOCOL_HEADERS:
        return "protocol"
    if _SDK_HEADER.match(header):
        return ""
    name = header.replace("portkey", "")  # a gateway whose name would make all its headers keys
    is_credential = _CREDENTIAL.search(name) is not None
    if _ROUTING_WORD.search(name) and not _SURELY_CREDENTIAL.search(name):
        may_hold_key = is_credential and name.endswith("key")
        return "routing credential" if may_hold_key else "routing"
    if is_credential:
        return "credential"
    return "" if _NOT_ROUTING.search(name) else "routing"
