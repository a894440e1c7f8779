"""What a run did, line by line: its steps and its calls, with what each used and how long it took.

A run records its steps and its calls in two lists, and neither has a step's time or a call's model.
Those are in the step's stored entry, which is read here. A metered model call is in both lists, and
gets one line.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal

from fairtrial.core.outcome import COST, Run
from fairtrial.core.record import Record
from fairtrial.core.trace import CallRecord, StepRecord
from fairtrial.steps.entry import StepEntry
from fairtrial.store import Store

_MODEL_CALL = "model call"  # the name of the step that a metered request is
_MODEL_IN_REPLY = re.compile(r'"model(?:Version)?"\s*:\s*"([^"]+)"')
_CALL_NAMES = {
    "model": _MODEL_CALL,
    "tool": "tool call",
    "iteration": "iteration",
    "retry": "retry",
}

TraceState = Literal["ran", "reused", "unstored", "failed", "denied"]


class TraceLine(Record):
    """A step or a call. A step's `usage` and `seconds` include those of the lines inside it."""

    name: str
    kind: Literal["step", "model", "call"]  # a "model" call is a metered one
    role: Literal["agent", "scorer"]
    depth: int
    state: TraceState
    usage: dict[str, float]
    seconds: float | None  # as it took when it ran
    model: str | None = None


def traces_of(store: Store, runs: Sequence[Run]) -> dict[str, list[TraceLine]]:
    """Each run's lines, by its key: the agent's steps, its calls outside them, the scorer's."""
    keys = {step.key for run in runs for step in (*run.steps, *run.scorer_steps)}
    entries = {key: StepEntry.from_json(value) for key, (_, value) in store.find(keys).items()}
    return {run.key: list(_trace(run, entries)) for run in runs}


def _trace(run: Run, entries: Mapping[str, StepEntry]) -> Iterator[TraceLine]:
    calls = list(_call_lines(run))
    for position, step in enumerate(run.steps):
        yield _step_line(step, "agent", entries.get(step.key))
        own_calls = _own_calls(run.steps[position:], entries)
        for line in list(calls) if own_calls else ():
            if own_calls[_likeness(line.name, line.usage)] > 0 and line.state != "denied":
                own_calls[_likeness(line.name, line.usage)] -= 1
                calls.remove(line)
                yield line.model_copy(update={"depth": step.depth + 1})
    yield from calls
    for step in run.scorer_steps:
        yield _step_line(step, "scorer", entries.get(step.key))


def _own_calls(steps: Sequence[StepRecord], entries: Mapping[str, StepEntry]) -> Counter[object]:
    """The calls of the first of `steps`, without those of the steps inside it, which follow it."""

    def calls_of(step: StepRecord) -> Counter[object]:
        calls = entries[step.key].calls if step.key in entries else ()
        marked = (call for call in calls if call.boundary != "charge")
        return Counter(_likeness(_CALL_NAMES[call.boundary], call.usage) for call in marked)

    outer, *later = steps
    own: Counter[object] = Counter() if outer.name == _MODEL_CALL else calls_of(outer)
    for step in takewhile(lambda step: step.depth > outer.depth, later):
        if step.depth == outer.depth + 1:
            own -= calls_of(step)
    return own


def _likeness(name: str, usage: Mapping[str, float]) -> object:
    """A call is known by its kind and its usage, since nothing else ties it to its step."""
    return name, usage.get(COST), usage.get("tokens")


def _step_line(
    step: StepRecord, role: Literal["agent", "scorer"], entry: StepEntry | None
) -> TraceLine:
    # An entry under the key of a step that was not stored is of some other execution.
    if step.state == "unstored" or (entry and entry.failed != (step.state == "failed")):
        entry = None
    usage: Counter[str] = Counter()
    for call in entry.calls if entry else ():
        usage.update({name: used for name, used in call.usage.items() if name not in call.unknown})
    cost_is_unknown = entry is not None and any(COST in call.unknown for call in entry.calls)
    amounts: dict[str, float] = dict(usage)
    if step.cost_usd and not cost_is_unknown:
        amounts[COST] = step.cost_usd  # the entry's may be at an earlier price
    is_model_call = step.name == _MODEL_CALL
    return TraceLine(
        name=step.name,
        kind="model" if is_model_call else "step",
        role=role,
        depth=step.depth,
        state=step.state,
        usage=amounts,
        seconds=entry.seconds if entry else None,
        model=_model_of(entry) if entry and is_model_call else None,
    )


def _model_of(entry: StepEntry) -> str | None:
    """The model as the reply names it. The first release stored no bill beside a reply's body."""
    reply = json.loads(entry.value)
    if entry.failed or not isinstance(reply, dict):
        return None
    for item in reply.get("bill", {}).get("items", ()):
        if item["model"]:
            return str(item["model"])
    found = _MODEL_IN_REPLY.search(str(reply.get("body", "")))
    return found[1] if found else None


def _call_lines(run: Run) -> Iterator[TraceLine]:
    """The calls that the agent marked, and those that a limit denied. A metered one is a step."""
    began: Mapping[int, float] = {
        record.call: record.time for record in run.trace if record.phase == "before"
    }
    ended = [record for record in run.trace if record.phase == "after"]
    metered = Counter(step.cost_usd for step in run.steps if step.name == _MODEL_CALL)
    for record in ended:
        if record.boundary == "charge":
            continue
        cost = record.usage.get(COST, 0.0)
        if record.boundary == "model" and metered[cost] and record.decision != "denied":
            metered[cost] -= 1
            continue
        yield TraceLine(
            name=_CALL_NAMES[record.boundary],
            kind="call",
            role="agent",
            depth=0,
            state=_state_of(record),
            usage={} if record.basis == "unknown" else record.usage,
            seconds=record.time - began[record.call] if record.dispatched else None,
        )


def _state_of(record: CallRecord) -> TraceState:
    if record.decision == "denied":
        return "denied"
    return "reused" if record.reused else "ran"
