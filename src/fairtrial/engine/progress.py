"""What a running study tells whoever watches it."""

from collections.abc import Callable
from typing import Any, Literal

from fairtrial.core.budget import Spent
from fairtrial.core.record import Record


class Progress(Record):
    """Where a running study stands. `fraction` is the part of this stage that is behind it."""

    stage: Literal["search", "proof", "check"]
    spent: Spent
    fraction: float
    leader: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    tried: int = 0
    units: int = 0
    stopping: bool = False


Watcher = Callable[[Progress], None]
