"""What the experts of a search suggested, as it is journaled."""

from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from fairtrial.core.record import Record
from fairtrial.core.space import Dump


class _Sparse(Record):
    """Leaves its empty fields out of the journal."""

    @model_serializer(mode="wrap")
    def _without_empty(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in handler(self).items() if value}


class Offered(_Sparse):
    """A valid, new config, as its changes to the baseline by dotted path."""

    id: str
    changes: Dump = {}  # noqa: RUF012
    role: str | None = None
    parent: str | None = None
    scale: str | None = None
    cell: str | None = None
    parents: tuple[str, ...] = ()


class Advice(_Sparse):
    """What one expert said, best first; how much was dropped and why; and what it raised."""

    expert: str
    offered: tuple[Offered, ...] = ()
    invalid: int = 0
    repeated: int = 0
    messages: tuple[str, ...] = ()
    error: str | None = None
    cost_usd: float = 0.0
    held_over: bool = False  # it gave no answer this time
    briefed: bool = False  # it was asked this time, and a later offer has the answer


class Offer(Record):
    """One consultation. The baseline's dump is held once, however long its texts."""

    baseline: Dump
    advice: tuple[Advice, ...]


class Entrant(Record):
    """A config that joins the race from `expert`'s lane. `credit` has each suggester's rank."""

    id: str
    config: Dump
    expert: str
    credit: dict[str, int]
