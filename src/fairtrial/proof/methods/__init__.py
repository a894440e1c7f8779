"""The methods of proof, by the name that a proposal records."""

from fairtrial.core.errors import InputError
from fairtrial.proof.methods.betting_1 import Betting1
from fairtrial.proof.methods.seam import Method

METHODS: dict[str, Method] = {"betting/1": Betting1()}
DEFAULT_METHOD = "betting/1"


def default_method() -> Method:
    """The method under which new proofs are frozen."""
    return METHODS[DEFAULT_METHOD]


def method_named(name: str) -> Method:
    """The method that a record names."""
    if name not in METHODS:
        raise InputError(
            f"The method {name!r} is not one that this fairtrial has ({', '.join(METHODS)}). "
            "Upgrade fairtrial."
        )
    return METHODS[name]
