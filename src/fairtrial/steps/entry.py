"""A step's result, as it is stored."""

from typing import Any, NamedTuple, Self

from fairtrial.core.trace import StepRecord
from fairtrial.metering.meter import Call
from fairtrial.steps.keys import Origin


class StepEntry(NamedTuple):
    """It serves a run that has the same `luck`, and whose next identical calls are `taken`."""

    key: str
    origin: Origin
    arguments: dict[str, str]  # a digest of each, to say which one changed
    value: str
    seconds: float
    calls: list[Call]
    steps: list[StepRecord]  # itself, then those inside it, each as a reuse records it
    taken: list[tuple[str, int]]
    luck: str | None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"kind": "step", "origin": self.origin._asdict()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        return cls(
            key=value["key"],
            origin=Origin(**value["origin"]),
            arguments=value["arguments"],
            value=value["value"],
            seconds=value["seconds"],
            calls=[Call(*each) for each in value["calls"]],
            steps=[StepRecord(*each) for each in value["steps"]],
            taken=[(call, number) for call, number in value["taken"]],
            luck=value["luck"],
        )
