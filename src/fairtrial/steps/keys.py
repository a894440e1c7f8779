"""All that determines a step's result, and the key made from it."""

import platform
import sys
from functools import cache
from typing import NamedTuple

from fairtrial.core.address import address

PLATFORM_PART = "platform"  # in the identity of whatever reaches a step that depends on it


class Origin(NamedTuple):
    """`randomness` holds what its seed source makes it depend on; `scope`, the proof it is in."""

    name: str
    seed: str
    implementation: str
    arguments: str
    platform: str | None
    randomness: list[object]
    scope: list[object]

    @property
    def key(self) -> str:
        return address("step", self)


@cache
def fingerprint() -> str:
    """The platform, as far as it can change the bytes that native code computes."""
    python = f"{sys.implementation.name}{sys.version_info.major}.{sys.version_info.minor}"
    return f"{platform.system()}-{platform.machine()}-{python}".lower()
