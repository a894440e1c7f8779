"""The one function that gives content its address.

Runs, configs, tasks and records are all stored under these hashes. The JSON's form and the prefix
are therefore a stored format: a change to either would orphan everything in every store.
"""

import hashlib
import json

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def canonical(value: object) -> str:
    """A JSON value as compact ASCII with sorted keys, so that equal content is equal text."""
    return _encode(value)


def address(domain: str, value: object) -> str:
    """The SHA-256 of a JSON value, in hex. Values of different domains never share an address."""
    return address_of_text(domain, _encode(value))


def address_of_text(domain: str, text: str) -> str:
    """`address`, for a value that is already canonical."""
    return hashlib.sha256(f"fairtrial/{domain}/1\0{text}".encode()).hexdigest()
