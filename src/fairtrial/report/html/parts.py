"""The parts that a section of the page is made of. Their strings are text, not yet escaped."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fairtrial.report.model import ContenderRole


class PageCell(NamedTuple):
    """A "failure" is highlighted. A "verbatim" cell is users' text, shown with its line breaks."""

    text: str
    kind: Literal["plain", "failure", "verbatim"] = "plain"


class PageTable(NamedTuple):
    header: Sequence[str]  # empty if the columns have no names
    rows: Sequence[Sequence[PageCell]]


class ChartAxis(NamedTuple):
    measure: str  # "quality" or a metric's name, which decides how ticks are written
    label: str


class ChartPoint(NamedTuple):
    x: float
    y: float
    label: str = ""
    role: ContenderRole = "other"
    few_runs: bool = False  # whether its means are too rough to draw at full size


class ScatterChart(NamedTuple):
    points: Sequence[ChartPoint]
    x: ChartAxis
    y: ChartAxis


class StepChart(NamedTuple):
    """A line that holds each point's value until the next point."""

    points: Sequence[ChartPoint]
    x: ChartAxis
    y: ChartAxis


SectionPart = str | PageTable | ScatterChart | StepChart  # a string is a paragraph


class PageSection(NamedTuple):
    title: str
    parts: Sequence[SectionPart]
