"""A step's arguments as text for people, kept with its entry so that a replay can show a diff.

The text is in no key. It holds no credential, and a long one is cut short.
"""

import json
from collections.abc import Mapping

from fairtrial.core.address import address_of_text
from fairtrial.core.text import masked

_LONGEST = 32_000


def request_text(texts: Mapping[str, str], arguments: Mapping[str, object]) -> str:
    """One line for each argument. `texts` are their encoded forms, which hash any bytes."""
    lines = [f"{name}={_readable(text, arguments.get(name))}" for name, text in texts.items()]
    text = masked("\n".join(lines))
    if len(text) <= _LONGEST:
        return text
    # The digest keeps two texts apart that differ only after the cut.
    return f"{text[:_LONGEST]} … {address_of_text('request', text[_LONGEST:])[:16]}"


def _readable(text: str, value: object) -> str:
    """The JSON body of a model call as it was sent, and any other argument as it was encoded."""
    if not isinstance(value, bytes):
        return text
    try:
        json.loads(value)
    except ValueError:
        return text
    return value.decode(errors="replace")
