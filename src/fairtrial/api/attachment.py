"""What a result keeps for its report, beside its stored fields."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class Attachment(Generic[ValueT]):
    """All attachments are equal, so that a result still equals its copy from JSON, which has none.

    For the same reason a pickle or a deep copy goes without the value, which may hold an agent.
    """

    value: ValueT | None = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Attachment, ()
