"""What the user has said of how to read recorded results."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers, for a file that could be read in several ways."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    decimal: str | None = None  # the decimal mark, if the cells do not show it
    scale: float = 1.0  # the highest possible quality
    seconds: tuple[str, ...] = ()  # columns that the user has called latency_s
    minimize: str | None = None  # as the user named it
    scores: tuple[str, ...] = ()  # the further scores that have a margin
    slices: tuple[str, ...] = ()  # the columns that the user has asked to slice by
    systems: tuple[str, ...] = ()  # the baseline and the candidate, where they are named
    grades: Mapping[str, float | None] = field(default_factory=dict)  # by word, in lower case
    lower_is_better: Mapping[str, bool] = field(default_factory=dict)  # by column
    encoding: str | None = None
    may_lack_scores: bool = False  # then a file with no column of quality has an empty one
