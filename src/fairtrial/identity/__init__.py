"""The identity of an implementation: all of the user's code and constants that decide a result."""

from fairtrial.identity.api import Identity, identify, identify_methods

__all__ = ["Identity", "identify", "identify_methods"]
