"""The user's modules, and which of their statements bear on an agent or a step.

Counting all of the source would make a verdict doubtful when its budget is raised. So a statement
is left out if nothing connects it to the code in question. This goes by names alone, in any module,
and so errs towards counting too much. A statement counts if

- it binds a name that a counted statement uses, or acts on it, as `@BOT.tool` does on `BOT`; or
- it acts on something that is no variable of the user's, as `litellm.drop_params = True` does.

A study's options do not count, nor does what is done with the study afterwards. Nor do the
docstring and annotations of a function that is only ever called, since nothing can read them.

Two kinds of made-up name take part beside the real ones. "all of FILE" is bound by every statement
of a file, and is needed by code that may reach any of them, as `globals()` does. "call of NAME" is
bound by every statement that uses NAME, and is needed where a function depends on its callers.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

from fairtrial.core.address import address
from fairtrial.reads.hooks import Line, loaded_source
from fairtrial.reads.places import owner_of
from fairtrial.reads.statements import STUDY_CODE, Statement, parse_module

_REACH_EVERYTHING = frozenset({"globals", "eval", "exec"})
_WITHOUT_EFFECT = frozenset({"print", "pprint", "logging", "warnings", "sys"})
_LENGTH = 16  # hex digits of a digest


class _Placed(NamedTuple):
    file: str
    statement: Statement


class Slice(NamedTuple):
    """The statements that bear on some code."""

    digest: str
    parts: dict[str, str]  # a short digest for each label, to say what changed
    positions: frozenset[int]


class Program:
    """Some files, with the user's modules that they import, as this process loaded them."""

    def __init__(self, files: Iterable[str], config_classes: Collection[str]) -> None:
        self.files: list[str] = []
        self._statements: list[_Placed] = []
        self._module_files: dict[str, set[str]] = defaultdict(set)  # by the name that is imported
        self._local_imports: set[int] = set()
        self._config_classes = frozenset(config_classes)
        self._load(files)
        self._binders: dict[str, list[int]] = defaultdict(list)
        self._effects: list[int] = []
        self._connect()

    def defines(self, name: str) -> bool:
        return name in self._binders

    def slice(self, names: Iterable[str]) -> Slice:
        """All that bears on these names."""
        positions: set[int] = set()
        pending = list(self._effects)
        reached = set(names)
        for name in reached:
            pending += self._binders.get(name, ())
        while pending:
            position = pending.pop()
            if position not in positions:
                positions.add(position)
                for name in self._needs(position) - reached:
                    reached.add(name)
                    pending += self._binders.get(name, ())
        return self._digested(positions, reached)

    def position_of(self, lines: Sequence[Line]) -> int | None:
        """The statement on whose behalf these lines ran: the innermost that is no definition."""
        definition = None
        for file, line in lines:
            for position, placed in enumerate(self._statements):
                if placed.file != file or line not in placed.statement.lines:
                    continue
                if placed.statement.is_definition:
                    definition = position
                elif placed.statement.is_import and definition is not None:
                    return definition  # such as a default argument, or a class's constant
                else:
                    return position
        return definition

    def _load(self, files: Iterable[str]) -> None:
        folders = [os.path.abspath(folder) for folder in sys.path]
        folders = [folder for folder in folders if owner_of(os.path.join(folder, "")) == "user"]
        pending = list(files)
        while pending:
            file = pending.pop()
            if file in self.files:
                continue
            self.files.append(file)
            for statement in parse_module(_as_loaded(file)):
                if statement.methods and statement.binds <= self._config_classes:
                    statement = statement.methods
                for module in statement.imports:
                    found = _files_of(module, [os.path.dirname(file), *folders], file)
                    pending += found
                    if found and statement.is_import:
                        self._local_imports.add(len(self._statements))
                    if found and module == statement.imports[-1]:
                        names = statement.binds if statement.is_import else ()
                        for name in (*names, module.rpartition(".")[2]):
                            self._module_files[name].add(found[-1])
                self._statements.append(_Placed(file, statement))

    def _connect(self) -> None:
        """Index each statement by the names that bring it in, and list those that always count."""
        statements = [placed.statement for placed in self._statements]
        variables: set[str] = set()
        functions: set[str] = set()
        used: set[str] = set()
        options: set[str] = set()
        of_study: set[str] = set()
        for statement in statements:
            used.update(statement.uses, (attribute for _, attribute in statement.attributes))
            if statement.study_options is not None:
                options |= statement.study_options
                of_study |= statement.binds
            elif statement.is_definition:
                functions |= statement.binds
            elif not statement.is_import:
                variables |= statement.binds
        for statement in statements:
            if not statement.is_import and not statement.uses.isdisjoint(of_study):
                of_study |= statement.binds

        for position, (file, statement) in enumerate(self._statements):
            names = {*statement.binds, f"all of {file}"}
            if not statement.is_import:
                names.update(f"call of {name}" for name in statement.uses)
            names |= statement.acts_on & variables
            others = statement.acts_on - variables - _WITHOUT_EFFECT
            if statement.is_definition:
                has_effect = not others.isdisjoint(functions)  # a decorator that may register it
            else:
                # A call whose result nothing uses was made for its effect.
                is_unused = statement.binds.isdisjoint(used) and statement.binds.isdisjoint(options)
                has_effect = bool(others) or (
                    statement.calls and is_unused and bool(statement.binds - {STUDY_CODE})
                )
            touched = statement.uses & variables
            if has_effect and touched and touched <= options:  # as in random.shuffle(TASKS)
                names |= touched
            elif has_effect and statement.uses.isdisjoint(of_study):
                self._effects.append(position)
            for name in names:
                self._binders[name].append(position)

    def _needs(self, position: int) -> set[str]:
        """The names that count once the statement at `position` does."""
        file, statement = self._statements[position]
        names = set(statement.uses)
        for root, attribute in statement.attributes:
            if root in self._module_files:
                names.add(attribute)
        for name in statement.whole & self._module_files.keys():
            names.update(f"all of {module}" for module in self._module_files[name])
        if not statement.uses.isdisjoint(_REACH_EVERYTHING):
            names.add(f"all of {file}")
        return names

    def _digested(self, positions: set[int], reached: set[str]) -> Slice:
        """Neither a file's name nor the order of its definitions counts."""
        passed = {
            name for position in positions for name in self._statements[position].statement.passes
        }
        unordered = []
        ordered: dict[str, list[str]] = defaultdict(list)
        by_label: dict[str, list[str]] = defaultdict(list)
        for position in sorted(positions - self._local_imports):
            file, statement = self._statements[position]
            digest = statement.digest
            if statement.digest_if_only_called and passed.isdisjoint(statement.binds):
                is_exposed = f"all of {file}" in reached
                if not is_exposed:
                    digest = statement.digest_if_only_called
            if not digest:
                continue
            if statement.is_definition or statement.is_import:
                unordered.append(digest)
            else:
                ordered[file].append(digest)
            label = f"{statement.label or 'a statement'} in {os.path.basename(file)}"
            by_label[label].append(digest)
        digest = address("slice", [sorted(set(unordered)), sorted(ordered.values())])
        parts = {label: address("slice", digests)[:8] for label, digests in by_label.items()}
        return Slice(digest[:_LENGTH], parts, frozenset(positions))


def find_module(name: str, folders: Sequence[str], importer: str = "") -> list[str]:
    """The files of a module and of the packages around it, in the first folder that has it."""
    dotted = name.lstrip(".")
    if level := len(name) - len(dotted):
        folders = [os.path.normpath(os.path.join(importer, *[os.pardir] * level))]
    for folder in folders:
        files = []
        for part in filter(None, dotted.split(".")):
            folder = os.path.join(folder, part)
            files.append(os.path.join(folder, "__init__.py"))
        if not os.path.isdir(folder) or os.path.isfile(f"{folder}.py"):
            files.append(f"{folder}.py")
        elif not dotted:
            files.append(os.path.join(folder, "__init__.py"))
        if os.path.isfile(files[-1]):
            return list(filter(os.path.isfile, files))
    return []


def _files_of(module: str, folders: Sequence[str], importer: str) -> list[str]:
    """The user's files that an import executes. A module that is loaded says where it is."""
    package = module.partition(".")[0]
    loaded = _file_of_loaded(package)
    if package in sys.stdlib_module_names or (loaded and owner_of(loaded) != "user"):
        return []
    if loaded:
        folder = os.path.dirname(loaded)
        folders = [os.path.dirname(folder) if loaded.endswith("__init__.py") else folder]
    return find_module(module, folders, importer)


def _file_of_loaded(package: str) -> str | None:
    module = sys.modules.get(package)
    if not issubclass(type(module), ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")  # a lazy one stays asleep
    return os.path.abspath(file) if isinstance(file, str) else None


def _as_loaded(file: str) -> bytes:
    """The text that this process runs, which an edit since its import has not changed."""
    if file not in loaded_source:
        with suppress(OSError), open(file, "rb") as source:
            if file not in set(_loaded_files()):
                return source.read()
            loaded_source[file] = source.read()
    return loaded_source.get(file, b"")


def _loaded_files() -> Iterator[str | None]:
    return map(_file_of_loaded, list(sys.modules))
