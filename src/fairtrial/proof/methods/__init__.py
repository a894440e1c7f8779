"""The methods of proof, by the name that a proposal records.

A stored verdict is derived again by the method that its proposal names. So a released method is
frozen, and is never taken out of `METHODS`: an improvement is a new method under a new name.
"""

from fairtrial.core.errors import InputError
from fairtrial.proof.methods.betting_1.method import Betting1
from fairtrial.proof.methods.betting_2.method import Betting2
from fairtrial.proof.methods.labels_1 import Labels1
from fairtrial.proof.methods.seam import Method

METHODS: dict[str, Method] = {
    "betting/1": Betting1(),
    "betting/2": Betting2(),
    "labels/1": Labels1(),
}
DEFAULT_METHOD = "betting/2"
LABELS_METHOD = "labels/1"  # of new proofs whose pairs people label


def default_method() -> Method:
    """The method under which new proofs are frozen, and by which `compare` judges."""
    return METHODS[DEFAULT_METHOD]


def method_named(name: str) -> Method:
    """The method that a record names."""
    if name not in METHODS:
        raise InputError(
            f"The method {name!r} is not one that this fairtrial has ({', '.join(METHODS)}). "
            "Upgrade fairtrial."
        )
    return METHODS[name]
