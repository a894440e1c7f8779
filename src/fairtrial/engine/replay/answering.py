"""Answers the steps and model calls of a replay from the entries that its recorded run used.

A call is matched by its step's name, code and arguments, among that run's entries alone. Looking
its key up in the store would not do: after an edit, a run may ask what another config once asked.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple, NoReturn

from fairtrial.core.outcome import COST
from fairtrial.core.trace import Usage
from fairtrial.engine.replay.recordings import Recording
from fairtrial.metering.context import Attempt, AttemptRole
from fairtrial.steps.cache import StepCache
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.implementations import Implementations
from fairtrial.steps.keying import KeyedCall

CALLS = "the calls"  # the aspect of a call that is added, left out or edited

StepEdit = tuple[str, str]  # the addresses of a step's code, before and after an edit


class Mismatch(NamedTuple):
    """How one aspect differs. `recorded` is None if the store lacks the text of a request."""

    label: str
    recorded: str | None
    replayed: str
    is_request: bool = False


@dataclass
class Replay:
    """How a replay differs from its recording."""

    mismatches: dict[str, Mismatch] = field(default_factory=dict)  # by aspect
    finished: bool = False  # it reached a result, so all that has no mismatch is the same
    paid: bool = False  # it began to pay outside every step, and must not be repeated
    out_of_time: bool = False
    left_out_calls: bool = False
    obstacle: str | None = None  # why it shows nothing


class Script(NamedTuple):
    """A recording that can be replayed for nothing, with the entries of its outermost steps."""

    recording: Recording
    entries: dict[AttemptRole, list[StepEntry]]
    scored: bool  # False if the scorer pays outside steps, so that only the agent is replayed


class _ReplayEnded(BaseException):
    """Not an `Exception`, or the agent might catch it, and retry or fall back on a paid service."""


class RecordedSteps(StepCache):
    """Answers a replay's steps from one run's entries, and notes where they do not fit."""

    replays = True

    def __init__(
        self,
        script: Script,
        implementations: Implementations,
        accepts: Callable[[StepEdit], bool],
        lenient: bool,
        paced: bool,
    ) -> None:
        super().__init__(None, "auto", implementations.of)
        self.implementations = implementations
        self.takes_recorded_time = paced
        self.ended = False
        self.scorer_charged = False
        self._entries = script.entries
        self._unused = {role: list(entries) for role, entries in script.entries.items()}
        if not script.scored:
            self._unused["scorer"] = []
        self._accepts = accepts
        self._lenient = lenient
        self.replay = Replay()

    def recorded(self, call: KeyedCall, role: AttemptRole) -> StepEntry:
        with self._lock:
            if self.ended:
                raise _ReplayEnded
            return self._answer(call, role)

    def does_not_fit(self, entry: StepEntry, mismatch: object) -> NoReturn:
        if mismatch is None:  # a limit denies it, as may happen by a new price or by the clock
            self.replay.obstacle = "a limit denied a recorded call"
            self._end()
        self._end_at(f"the result of {_called(entry.origin.name)} no longer fits: {mismatch}")

    def pays(self, role: AttemptRole, usage: Usage) -> NoReturn:
        """End a replay that has begun to pay outside every step."""
        self.replay.paid = True
        if role == "scorer" and not usage.get(COST):
            self.scorer_charged = True
            self._end()
        self._end_at(f"the {role} charges for work outside its steps")

    def check_unmetered_call(self, attempt: Attempt) -> None:
        if all(entry.request is not None for entry in self._entries["agent"]):
            self._end_at(f"the {attempt.role} calls a model around the meter")
        # The first release recorded no such calls, so the run may always have made this one.
        self.scorer_charged = attempt.role == "scorer"
        self.replay.obstacle = f"the {attempt.role} calls a model around the meter"
        self._end()

    def note_unused(self) -> None:
        # A pure step may be left out by an agent that keeps its result in memory.
        left_out = Counter(
            entry.origin.name
            for entries in self._unused.values()
            for entry in entries
            if entry.origin.seed == "external" or entry.calls
        )
        if left_out:
            self.replay.left_out_calls = True
            calls = ", ".join(map(_called, left_out))
            self._note_calls(f"it leaves out {calls} that the recorded run made")

    def _answer(self, call: KeyedCall, role: AttemptRole) -> StepEntry:
        origin = call.origin
        unused = self._unused[role]
        namesakes = [entry for entry in unused if entry.origin.name == origin.name]
        if not namesakes:
            for entry in self._entries[role]:
                if entry.key == origin.key and entry.origin.seed != "external":
                    return entry  # the recorded run kept this result in memory
            self._end_at(f"it makes {_called(origin.name)} that the recorded run did not make")
        same_code = [entry for entry in namesakes if self._is_same_code(entry, call)]
        if not same_code:
            self._end_at(f"the code of the step {origin.name} differs")

        equal = [entry for entry in same_code if entry.origin.arguments == origin.arguments]
        if equal:
            # Identical calls are told apart by their occurrence.
            entry = max(equal, key=lambda entry: entry.origin.randomness == origin.randomness)
        else:
            request = call.request_text()
            entry = max(same_code, key=lambda entry: _likeness(entry.request or "", request))
            label = f"the request of {_called(origin.name)}"
            self.replay.mismatches[entry.key] = Mismatch(
                label, entry.request, request, is_request=True
            )
            if not self._lenient:
                self._end()
        unused.remove(entry)
        return entry

    def _is_same_code(self, entry: StepEntry, call: KeyedCall) -> bool:
        before, after = entry.origin.implementation, call.origin.implementation
        return before == after or self._accepts((before, after))

    def _note_calls(self, difference: str) -> None:
        self.replay.mismatches.setdefault(CALLS, Mismatch(CALLS, "", difference))

    def _end_at(self, difference: str) -> NoReturn:
        self._note_calls(difference)
        self._end()

    def _end(self) -> NoReturn:
        self.ended = True
        raise _ReplayEnded


def _called(step_name: str) -> str:
    return "a model call" if step_name == "model call" else f"a call of the step {step_name}"


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first.split(), second.split()).quick_ratio()
