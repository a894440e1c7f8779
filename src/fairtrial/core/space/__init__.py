"""The space of configs, read from the user's pydantic model."""

from fairtrial.core.space.dimensions import Dimension, Log, Range
from fairtrial.core.space.dumps import Dump, diff, patch
from fairtrial.core.space.space import Rejected, Space

__all__ = ["Dimension", "Dump", "Log", "Range", "Rejected", "Space", "diff", "patch"]
