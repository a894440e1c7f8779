"""Gives each read to the run, and to the step, that made it.

Two things keep that from being a plain list.

A value may be *kept*: a prompt that is loaded once, through `functools.cache` or a template engine,
is read by the first run and used by all. So a read whose stack suggests a cache counts for all that
the process does afterwards, until the same thread is seen to read it again in a later run.

A file may be the agent's *own*, such as a log or a cache. Once a run has written it, it is marked
as written and no digest of it counts. The writes of a subprocess or of SQLite cannot be seen, so a
file that they are given is their own once it has changed during two runs. So is a file that appears
during the run that looked for it.
"""

import dis
import linecache
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from fairtrial.core.records.changes import WRITTEN, ChangeKind, Reads
from fairtrial.reads import hooks, relevance
from fairtrial.reads.digests import ABSENT
from fairtrial.reads.inputs import IN_STEP, WHOLE_STUDY, Inputs, bare
from fairtrial.reads.places import caller_of, owner_of
from fairtrial.reads.scripts import is_script

_MOST_KEPT = 64  # beyond these, the agent is reading a file for each task
_CHANGES_THAT_SHOW_A_WRITER = 2  # one may be the user's edit
_CLOCK_TICK_NANOSECONDS = 20_000_000  # by which a file's time may lag the clock
_STORES = frozenset({"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR"})
_STORING_CALLS = frozenset({"add", "append", "extend", "insert", "setattr", "setdefault", "update"})


class _Kept(NamedTuple):
    digest: str
    thread: int
    attempt: "Reading"


@dataclass
class _ProcessState:
    """What this process has learnt of the agents in one file, which may share caches."""

    names: tuple[str, ...] = ()  # of the latest study's agent and scorer
    seen: set[str] = field(default_factory=set)  # keys
    kept: dict[str, _Kept] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    changes: Counter[str] = field(default_factory=Counter)
    databases: dict[str, tuple[str, object]] = field(default_factory=dict)  # a path and its state


_states: dict[tuple[str, tuple[str, ...]], _ProcessState] = defaultdict(_ProcessState)


class Reading:
    """Collects the reads of one attempt, or of one step, while it is entered."""

    def __init__(self, inputs: Inputs, result: Reads, step: str) -> None:
        self.reads: Reads = {}
        self._result = result
        self.ended = False
        self._inputs = inputs
        self._step = step
        self._state = _state_for(inputs)
        self._parent = None if step == WHOLE_STUDY else current()
        self._attempt: Reading = self._parent._attempt if self._parent else self
        self._spawned_at: int | None = None
        self._given: dict[str, tuple[str, object]] = {}  # to a subprocess: a path and its state

    def __enter__(self) -> Self:
        for key, path in self._inputs.opened_for_update.items():
            if key not in self._state.databases:
                self._state.databases[key] = (path, _database_state(path))
        self._token = hooks.LISTENER.set(self)
        hooks.listeners_under_way[id(self)] = self
        return self

    def __exit__(self, *_: object) -> None:
        hooks.LISTENER.reset(self._token)
        hooks.listeners_under_way.pop(id(self), None)
        self.ended = True
        state = self._state
        reads = self._inputs.fixed_reads(self._step) | self.reads
        if state.kept:
            reads = {key: kept.digest for key, kept in list(state.kept.items())} | reads
        for key, digest in list(self.reads.items()):
            if digest == ABSENT and key.startswith("file:") and self._inputs.today(key) != ABSENT:
                state.written.add(key)
        if self._given or state.databases:
            self._find_unseen_writes(reads)
        if state.written:
            for key in [key for key in reads if bare(key) in state.written]:
                del reads[key]
                reads[bare(key)] = WRITTEN
        self._result.update(reads)
        if self._parent is not None:
            self._parent.add_step(reads)

    def abandon(self) -> None:
        """Give what an attempt has read so far, and stop listening for it and its steps."""
        for key, listener in list(hooks.listeners_under_way.items()):
            if isinstance(listener, Reading) and listener._attempt is self:
                hooks.listeners_under_way.pop(key, None)
        self._result.update(self._inputs.fixed_reads(self._step) | self.reads)

    def add_step(self, reads: Reads) -> None:
        """Take in the reads of a step inside this, whether it was executed or reused."""
        prefix = IN_STEP if self._step == WHOLE_STUDY else ""
        for key, digest in reads.items():
            self.reads.setdefault(key if digest == WRITTEN else prefix + key, digest)

    def notice(self, access: hooks.Operation, target: Any, frame: FrameType) -> None:
        if access == "variable":
            caller = caller_of(frame).f_code.co_filename
            if relevance.variable_matters(target, by_library=owner_of(caller) != "user"):
                self._read("variable", target, frame)
        elif access == "environment":
            if (file := _reader_of_environment(frame)) is not None:
                self._read("environment", file, frame)
        elif access == "command":
            self._started(target, frame)
        elif access == "write":
            self._wrote(target)
        elif access == "list":
            self._read("folder", target, frame)
        elif access == "execute":
            self._imported(target, frame)
        else:
            self._read_file(target, frame, may_write=access == "update")

    def _imported(self, path: str, frame: FrameType) -> None:
        """Python keeps a module, so all later runs may use it."""
        if self._inputs.is_source(path):
            return
        self._read_file(path, frame, may_write=False)
        key = self._inputs.key("file", path)
        if key in self.reads and self.reads[key] != WRITTEN:
            self._state.kept[key] = _Kept(self.reads[key], threading.get_ident(), self._attempt)

    def _read_file(self, path: str, frame: FrameType, *, may_write: bool) -> None:
        key = self._inputs.key("file", path)
        if key is None:
            return
        state = self._state
        if may_write:
            state.databases.setdefault(key, (path, _database_state(path)))
        elif (spawned_at := self._attempt._spawned_at) and key not in state.seen:
            file_state = hooks.file_state(path)
            if file_state and file_state[0] >= spawned_at - _CLOCK_TICK_NANOSECONDS:
                state.written.add(key)  # the subprocess's answer
        self._record(key, frame)

    def _read(self, kind: ChangeKind, target: str, frame: FrameType) -> None:
        if (key := self._inputs.key(kind, target)) is not None:
            self._record(key, frame)

    def _started(self, command: tuple[tuple[str, ...], str], frame: FrameType) -> None:
        attempt = self._attempt
        attempt._spawned_at = attempt._spawned_at or time.time_ns()
        for key, path in self._inputs.command_keys(*command):
            if is_script(path):
                self._record(key, frame)
            else:
                self._given.setdefault(key, (path, hooks.file_state(path)))
                was_seen = key in self._state.seen
                self._record(key, frame)
                if not was_seen:  # it may yet turn out to be where the subprocess answers
                    self._state.seen.discard(key)

    def _wrote(self, target: str) -> None:
        if target.startswith("$"):
            keys = [self._inputs.key("variable", target[1:])]
        else:
            folder = os.path.dirname(target)
            keys = [self._inputs.key("file", target), self._inputs.key("folder", folder)]
        for key in filter(None, keys):
            self._state.written.add(key)
            if key in self._state.seen:  # an earlier run has recorded a digest of it
                self.reads[key] = WRITTEN

    def _record(self, key: str, frame: FrameType) -> None:
        state = self._state
        if key in self.reads or (key in state.written and key not in state.seen):
            return
        digest = WRITTEN if key in state.written else self._inputs.today(key)
        if digest is None:
            return
        self.reads[key] = digest
        kept = state.kept.get(key)
        thread = threading.get_ident()
        if kept is not None and kept.attempt.ended and kept.thread == thread:
            state.kept.pop(key, None)
        elif (kept is not None and kept.digest != digest) or (
            key not in state.seen and len(state.kept) < _MOST_KEPT and _may_be_kept(frame)
        ):
            state.kept[key] = _Kept(digest, thread, self._attempt)
        state.seen.add(key)

    def _find_unseen_writes(self, reads: Reads) -> None:
        state = self._state
        changed = [
            key for key, (path, before) in self._given.items() if hooks.file_state(path) != before
        ]
        for key, (path, before) in list(state.databases.items()):
            if key not in state.written and (now := _database_state(path)) != before:
                state.databases[key] = (path, now)
                changed.append(key)
        for key in changed:
            state.changes[key] += 1
            if state.changes[key] >= _CHANGES_THAT_SHOW_A_WRITER:
                state.written.add(key)
                reads[key] = WRITTEN


def recording(
    inputs: Inputs | None, result: Reads, step: str = WHOLE_STUDY
) -> AbstractContextManager[object]:
    """Fill `result` with what the block reads, as an attempt or as the step of that name."""
    return nullcontext() if inputs is None else Reading(inputs, result, step)


def _state_for(inputs: Inputs) -> _ProcessState:
    state = _states[inputs.project, inputs.files[:1]]
    if state.names != inputs.names:  # what is out of date was more likely the other agent's alone
        state.names = inputs.names
        for key, kept in list(state.kept.items()):
            if inputs.today(key) != kept.digest:
                state.kept.pop(key, None)
                state.seen.discard(key)
    return state


def current() -> Reading | None:
    """The reading of the step or the attempt that the caller is in."""
    listener = hooks.LISTENER.get()
    return listener if isinstance(listener, Reading) else None


def _database_state(path: str) -> object:
    """Its size and the time of its last write. A reader makes an empty journal, which is none."""
    states = [hooks.file_state(file) for file in (path, f"{path}-wal")]
    return [(state[0], state[2]) for state in states if state and state[2]]


def _frames_in_step(frame: FrameType | None) -> Iterator[FrameType]:
    """The stack, as far out as the call of the step or the agent."""
    while frame is not None and owner_of(frame.f_code.co_filename) != "fairtrial":
        yield frame
        frame = frame.f_back


def _reader_of_environment(frame: FrameType) -> str | None:
    """The user's file for which all variables are read, unless a library reads them for itself."""
    caller = caller_of(frame).f_code.co_filename
    if owner_of(caller) != "user" and "pydantic_settings" not in caller:
        return None
    files = (outer.f_code.co_filename for outer in _frames_in_step(frame))
    file = next((file for file in files if owner_of(file) == "user"), None)
    return os.path.abspath(file) if file and os.path.isfile(file) else None


def _may_be_kept(frame: FrameType) -> bool:
    """Whether any code between a read and its step could keep the value for later calls."""
    if hooks.LISTENER.get() is None:
        return True  # a thread of no run, so any run may be the one that uses the value
    frames = list(_frames_in_step(frame))
    if not frames or frames[-1].f_code.co_name == "<module>":
        return True
    return any(map(_may_keep, (outer.f_code for outer in frames)))


@lru_cache(maxsize=4096)
def _may_keep(code: CodeType) -> bool:
    owner = owner_of(code.co_filename)
    if owner != "user":
        return owner == "library"
    if code.co_name == "<module>" or not _STORING_CALLS.isdisjoint(code.co_names):
        return True
    if any(instruction.opname in _STORES for instruction in dis.get_instructions(code)):
        return True
    # `functools.cache` is written in C, and leaves no frame.
    lines = (line.partition("#")[0] for line in linecache.getlines(code.co_filename))
    return any("cache" in line for line in lines)
