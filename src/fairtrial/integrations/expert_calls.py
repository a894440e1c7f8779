"""What the experts that ask a language model have in common."""

import inspect
from collections.abc import Mapping
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.loop import wait_for
from fairtrial.integrations.metering.client import metered
from fairtrial.integrations.metering.prices import Price


def metered_sdk_client(expert: str, client: Any, prices: Mapping[str, Price] | None) -> Any:
    """A metered copy of an OpenAI or Anthropic client. `expert` names the class in an error."""
    metered_client = metered(client, prices=prices)
    if not hasattr(client, "chat") and not hasattr(client, "messages"):
        raise InputError(f"{expert} was given {client!r:.80}. Give it an SDK's client.")
    return metered_client


def create_reply(resource: Any, model: str, arguments: Mapping[str, Any]) -> Any:
    """Call a resource's `create`, and wait for the reply if its client is async."""
    reply = resource.create(model=model, **arguments)
    return wait_for(reply) if inspect.isawaitable(reply) else reply


def without_none(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value is not None}
