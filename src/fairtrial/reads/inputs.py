"""What a study's code depends on today, and how that differs from what a run recorded.

A record is a digest for each key. A key is a kind and a name, such as `file:prompts/system.txt`,
`variable:PROMPT` or `source:retrieve`, with up to two prefixes:

    step/      It was read inside a stored step, so no replay of the run reads it.
    import/    It was read while a module loaded. What counts today is then what this process
               read, which is what its runs would use.

The invariant is that a record fits only while every digest in it is today's, or has been excused:
by a replay of all runs, or on someone's word. Old records are empty, and so always fit.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, cast

from fairtrial.core.address import address
from fairtrial.core.records.changes import WRITTEN, ChangeKind, InputChange, Reads
from fairtrial.reads import digests, hooks, relevance
from fairtrial.reads.program import Program, Slice
from fairtrial.reads.scripts import files_of_command, is_script
from fairtrial.reads.statements import STUDY_CODE

IN_STEP = "step/"
AT_IMPORT = "import/"
WHOLE_STUDY = ""  # in place of a step's name
_MOST_LABELS_SHOWN = 4  # of the statements that differ

_digests_as_loaded: dict[tuple[str, object], str | None] = {}  # by a file's path and its state


class Difference(NamedTuple):
    key: str
    before: str
    now: str


@dataclass
class Inputs:
    """One command's view of the files, variables and source. Worker processes get a copy."""

    project: str  # a folder
    files: tuple[str, ...]  # those that define the agent, the scorer and the study
    names: tuple[str, ...]  # of the agent and the scorer in them
    config_classes: tuple[str, ...]
    unwatched: tuple[str, ...] = ()  # patterns
    excused: Collection[tuple[str, str, str]] = ()  # differences
    written: Collection[str] = ()  # keys
    _slices: dict[str, Slice] = field(default_factory=dict)
    _fixed_reads: dict[str, Reads] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """A worker need not import the study's module, so it is told what that read."""
        names = ("_program", "_at_import", "tasks_files", "opened_for_update")
        return {name: getattr(self, name) for name in names} | vars(self)

    @cached_property
    def tasks_files(self) -> frozenset[str]:
        return frozenset(hooks.tasks_files)

    @cached_property
    def opened_for_update(self) -> dict[str, str]:
        """The paths, by key, of the databases that modules opened and that runs may write to."""
        paths = {read.target for read in list(hooks.at_import) if read.access == "update"}
        return {key: path for path in paths if (key := self.key("file", path)) in self._loaded}

    def key(self, kind: ChangeKind, target: str) -> str | None:
        """The key of a variable or a path, or None if it is not watched."""
        name: str | None = target
        if kind != "variable":
            name = None if target in self.tasks_files else relevance.file_name(target, self.project)
        if name is None or (self.unwatched and self._is_unwatched(name)):
            return None
        return f"{kind}:{name}"

    def is_source(self, path: str) -> bool:
        return path in self._program.files

    def command_keys(self, words: tuple[str, ...], folder: str) -> Iterator[tuple[str, str]]:
        """The keys of what a subprocess may read, each with its file."""
        for path in files_of_command(words, folder, self.project):
            if key := self.key("file", path):
                yield key, path
                if is_script(path):
                    yield f"environment:{key.partition(':')[2]}", path

    def fixed_reads(self, step: str) -> Reads:
        """The source that bears on a step or the whole study, and what that read as it loaded."""
        if step not in self._fixed_reads:
            source = self._slice(step)
            reads = {f"source:{step}": source.digest} if source.parts else {}
            for position, key, digest in self._at_import:
                if position in source.positions:
                    reads.setdefault(AT_IMPORT + key, digest)
            self._fixed_reads[step] = reads
        return self._fixed_reads[step]

    def sources(self, reads: Iterable[tuple[str, str]]) -> dict[str, dict[str, str]]:
        """The parts of each digest of today's source, by which a later change can be named."""
        sources = {}
        for key, digest in reads:
            kind, _, step = bare(key).partition(":")
            if kind == "source" and self._slice(step).digest == digest:
                sources[digest] = self._slice(step).parts
        return sources

    def differences(self, reads: Iterable[tuple[str, str]]) -> list[Difference]:
        """The recorded keys and digests that do not hold today."""
        differences = []
        for key, before in reads:
            if before == WRITTEN or bare(key) in self.written:
                continue
            now = self.today(key)
            if now is not None and now != before and (key, before, now) not in self.excused:
                differences.append(Difference(key, before, now))
        return sorted(differences)

    def hold(self, reads: Reads | None) -> bool:
        """Whether a stored run's or step's reads are today's."""
        return not reads or not self.differences(reads.items())

    def with_own_variables(self, reads: Reads) -> Reads:
        """Another process's reads, with the digests that its variables have in this one."""
        own = dict(reads)
        for key, digest in reads.items():
            if digest != WRITTEN and bare(key).startswith(("variable:", "environment:")):
                own[key] = self.today(key) or digest
        return own

    def describe(self, difference: Difference, sources: dict[str, dict[str, str]]) -> InputChange:
        """`sources` has the parts of recorded source, by its digest."""
        key, before, now = difference
        kind, _, name = bare(key).partition(":")
        if kind == "source":
            old, new = sources.get(before, {}), self._slice(name).parts
            labels = [label for label in new | old if old.get(label) != new.get(label)]
            whole = f"the step {name}" if name else "the agent or the scorer"
            name = ", ".join(sorted(labels)[:_MOST_LABELS_SHOWN]) if old and labels else whole
            if old and len(labels) > _MOST_LABELS_SHOWN:
                name += f" and {len(labels) - _MOST_LABELS_SHOWN:,} more"
        in_step = key.startswith(IN_STEP)
        return InputChange(
            kind=cast(ChangeKind, kind), name=name, in_step=in_step, before=before, now=now
        )

    def today(self, key: str) -> str | None:
        """The digest that a read would give now, or None if nothing is to be made of it."""
        kind, _, name = bare(key).partition(":")
        if kind == "source":
            return self._slice(name).digest
        if self.unwatched and self._is_unwatched(name):
            return None
        if key.removeprefix(IN_STEP).startswith(AT_IMPORT) and bare(key) in self._loaded:
            return self._loaded[bare(key)]
        if kind == "variable":
            return digests.variable_digest(name, hooks.variable(name))
        path = os.path.join(self.project, name)
        if os.path.isabs(name) and not os.path.exists(path):
            return None  # a temporary file, or one of another machine
        if kind == "environment":
            return digests.named_variables_digest(path)
        return digests.folder_digest(path) if kind == "folder" else digests.file_digest(path)

    def _is_unwatched(self, name: str) -> bool:
        return any(
            fnmatchcase(name, pattern) or name.startswith(f"{pattern.rstrip('/')}/")
            for pattern in self.unwatched
        )

    @cached_property
    def _program(self) -> Program:
        return Program(self.files, self.config_classes)

    def _slice(self, step: str) -> Slice:
        if step not in self._slices:
            names = [*self.names, *self.config_classes]
            if step != WHOLE_STUDY:
                names = self._names_of_step(step)
            self._slices[step] = self._program.slice(names)
        return self._slices[step]

    def _names_of_step(self, qualified_name: str) -> list[str]:
        outermost = qualified_name.partition(".")[0]
        local = qualified_name.rpartition("<locals>.")[2]
        name, _, method = local.partition(".")
        if not self._program.defines(name):
            return [outermost] if self._program.defines(outermost) else [*self.names, STUDY_CODE]
        # A method also depends on what its object was made from.
        return [name, f"call of {name}"] if method else [name]

    @cached_property
    def _loaded(self) -> Reads:
        return {key: digest for _, key, digest in reversed(self._at_import)}

    @cached_property
    def _at_import(self) -> list[tuple[int, str, str]]:
        """What the program read as it loaded: the statement's position, the key and the digest."""
        found: list[tuple[int, str, str]] = []
        positions: dict[tuple[hooks.Line, ...], int | None] = {}
        for read, state in list(hooks.at_import.items()):
            if read.lines not in positions:
                positions[read.lines] = self._program.position_of(read.lines)
            position = positions[read.lines]
            if position is None:
                continue
            if read.access == "write":  # a module that reads and then writes is keeping state
                found = [entry for entry in found if entry[1] != self.key("file", read.target)]
                continue
            for key, digest in self._digests_at_import(read, state):
                if digest is not None:
                    found.append((position, key, digest))
        return found

    def _digests_at_import(
        self, read: hooks.ImportRead, state: hooks.FileState | str
    ) -> Iterator[tuple[str, str | None]]:
        if read.access == "variable":
            key = self.key("variable", read.target)
            if key and relevance.variable_matters(read.target, by_library=read.by_library):
                yield key, digests.variable_digest(read.target, cast(str | None, state))
        elif read.access == "command":
            for key, _ in self.command_keys(*read.target):
                yield key, self.today(key)
        elif read.access != "environment" and not self.is_source(read.target):
            key = self.key("folder" if read.access == "list" else "file", read.target)
            if key is None or relevance.is_named_as_state(key.partition(":")[2]):
                return
            if read.access == "read" and state is None and hooks.file_state(read.target):
                return  # the module looked for it in vain, and had it made
            loaded = (read.target, state)
            if read.access in ("list", "update") or hooks.file_state(read.target) == state:
                _digests_as_loaded[loaded] = self.today(key)
            # If it was edited before any digest was taken, one stands in that no file has.
            yield key, _digests_as_loaded.get(loaded, address("read", loaded)[: digests.LENGTH])


def bare(key: str) -> str:
    """A key without its prefixes."""
    return key.removeprefix(IN_STEP).removeprefix(AT_IMPORT)
