"""What an identity could not cover, and why."""

from typing import Literal, NamedTuple, Self

from fairtrial.identity.ownership import library_name


class Gap(NamedTuple):
    """A library's object, state that the code writes to, or a module that cannot be imported."""

    label: str  # of the part or the variable that holds it
    kind: Literal["object", "state", "import"]
    type: str | None = None  # of an object

    @classmethod
    def of_object(cls, label: str, value: object) -> Self:
        return cls(label, "object", library_name(type(value).__module__, type(value).__qualname__))
