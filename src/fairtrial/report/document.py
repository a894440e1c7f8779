"""A report as plain parts. Every string in them is text, which each format escapes in its way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Role = Literal["other", "front", "baseline", "pick"]


class Claim(NamedTuple):
    """A change with its interval, and the line that it must stay on the good side of."""

    name: str
    words: str
    status: str
    change: float | None
    low: float
    high: float
    line: float
    line_name: str
    higher_is_better: bool
    metric: str  # whose unit the axis has; "points" for quality


class Dot(NamedTuple):
    x: float
    y: float
    label: str
    role: Role = "other"
    sure: bool = True


class Plot(NamedTuple):
    dots: Sequence[Dot]
    x: str  # a metric, as for a claim
    y: str
    x_name: str
    y_name: str
    steps: bool = False


class Grid(NamedTuple):
    """`long` columns hold users' text, such as outputs."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    long: Sequence[int] = ()


class Section(NamedTuple):
    title: str
    parts: Sequence[str | Plot | Grid]


@dataclass
class Document:
    title: str
    verdict: str | None
    headline: str
    facts: list[tuple[str, str]]  # the change, and what to know or do
    claims: list[Claim]
    sections: list[Section] = field(default_factory=list)
