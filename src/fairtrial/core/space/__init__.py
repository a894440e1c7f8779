"""The space of configs, read from the user's pydantic model.

A config has two forms: an instance of the model, which the agent is given, and a *dump*, which is
plain JSON without secrets and is what gets searched and stored. A config's id is its dump's hash.

`annotations` reads what one field allows, `shape` builds the tree of a model's fields,
`dimensions` maps uniforms to values, `dumps` converts and compares dumps, and `space` joins them.
"""

from fairtrial.core.space.dimensions import Dimension, Log, Range
from fairtrial.core.space.dumps import Dump, diff, patch
from fairtrial.core.space.space import Rejected, Space

__all__ = ["Dimension", "Dump", "Log", "Range", "Rejected", "Space", "diff", "patch"]
