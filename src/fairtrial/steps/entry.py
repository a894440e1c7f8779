"""A step's result, as it is stored."""

from typing import Any, NamedTuple, Self

from fairtrial.core.trace import StepRecord, UnmeteredCall
from fairtrial.metering.context import Occurrence
from fairtrial.metering.meter import SettledCall
from fairtrial.steps.keys import Origin


class StepEntry(NamedTuple):
    """A step's result, with all that a run needs to reuse it as if the step had executed."""

    key: str
    origin: Origin
    arguments: dict[str, str]  # a digest of each, so that `explain` can say which one changed
    value: str  # the result as `codec` writes it, or the error of a step that failed
    seconds: float
    calls: list[SettledCall]
    steps: list[StepRecord]  # itself, then those inside it, each as a reuse records it
    occurrences: list[Occurrence]  # of the steps inside it; a run may use each only once
    draws_address: str | None  # of the keyed draws that it depends on, if it drew
    timeout: float | None = None  # of the client, if it is a model call
    request: str | None = None  # its arguments for people to read; the first release kept none
    unmetered: UnmeteredCall | None = None  # a call inside it that `calls` lacks
    reads: dict[str, str] | None = None  # digests of the files, variables and source that it used

    @property
    def failed(self) -> bool:
        return self.steps[0].state == "failed"

    def to_json(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "origin": self.origin._asdict(),
            "arguments": self.arguments,
            "value": self.value,
            "seconds": self.seconds,
            "calls": self.calls,
            "steps": self.steps,
            "taken": self.occurrences,
            "luck": self.draws_address,
            "timeout": self.timeout,
            "request": self.request,
            "unmetered": self.unmetered,
            "reads": self.reads,
            "kind": "step",
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        unmetered = value.get("unmetered")
        return cls(
            key=value["key"],
            origin=Origin(**value["origin"]),
            arguments=value["arguments"],
            value=value["value"],
            seconds=value["seconds"],
            calls=[SettledCall(*call) for call in value["calls"]],
            steps=[StepRecord(*step) for step in value["steps"]],
            occurrences=[(digest, count) for digest, count in value["taken"]],
            draws_address=value["luck"],
            timeout=value.get("timeout"),
            request=value.get("request"),
            unmetered=UnmeteredCall(*unmetered) if unmetered else None,
            reads=value.get("reads"),
        )
