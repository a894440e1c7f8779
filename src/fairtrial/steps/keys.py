"""All that determines a step's result, and the key made from it. `keying` fills it in."""

import platform
import sys
from functools import cache
from typing import NamedTuple

from fairtrial.core.address import address

PLATFORM_PART = "platform"  # in the identity of whatever reaches a step that depends on it


class Origin(NamedTuple):
    """The parts of a step's key.

    The fields are hashed in this order and stored by these names. Adding or moving one would
    change every key, and users would pay for all of their steps again.
    """

    name: str
    seed: str  # the value of its `SeedSource`
    implementation: str  # the address of its code's identity
    arguments: str  # a digest of all of them
    platform: str | None  # only if the step, or one that it calls, declares that it matters
    randomness: list[object]  # what its seed source makes the result depend on
    scope: list[object]  # who may share it within a proof; empty for everyone

    @property
    def key(self) -> str:
        return address("step", self)


@cache
def fingerprint() -> str:
    """The platform, as far as it can change the bytes that native code computes."""
    python = f"{sys.implementation.name}{sys.version_info.major}.{sys.version_info.minor}"
    return f"{platform.system()}-{platform.machine()}-{python}".lower()
