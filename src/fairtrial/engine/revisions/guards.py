"""Keeps an arm's process to its own tree, and keeps the arms from sharing a step that differs."""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.records.changes import ChangeKind
from fairtrial.engine.revisions.checkout import Checkout
from fairtrial.metering.context import FRAME
from fairtrial.reads.inputs import Inputs, bare
from fairtrial.reads.places import caller_of, owner_of

A_SUBPROCESS = "environment:a subprocess"


@dataclass
class ArmInputs(Inputs):
    """An arm's inputs, in which a changed file and any subprocess have a digest of the arm's own.

    A step that read such a file is then never reused by the other arm. Nor is one that started a
    program, since what that reads cannot be seen.
    """

    arm: str = ""
    differing: frozenset[str] = frozenset()  # names of files

    @cached_property
    def tasks_files(self) -> frozenset[str]:
        return frozenset()  # a step may read its examples from one

    def key(self, kind: ChangeKind, target: str) -> str | None:
        name = target.removeprefix(self.project + os.sep).replace(os.sep, "/")
        if kind == "file" and name in self.differing:
            return f"file:{name}"
        return super().key(kind, target)

    def command_keys(self, words: tuple[str, ...], folder: str) -> Iterator[tuple[str, str]]:
        yield A_SUBPROCESS, __file__
        yield from super().command_keys(words, folder)

    def today(self, key: str) -> str | None:
        kind, _, name = bare(key).partition(":")
        if bare(key) == A_SUBPROCESS or (kind == "file" and name in self.differing):
            return self.arm
        return super().today(key)

    @staticmethod
    def is_comparable(key: str, digest: str) -> bool:
        """Whether another process can tell from a recorded read if it still holds."""
        return digest not in ("baseline", "candidate") and not bare(key).startswith("source:")


class _SourceLoader(SourceFileLoader):
    """Cached bytecode would miss an edit of the same size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class TreeFinder(MetaPathFinder):
    """Imports from `tree` whatever the other finders would import from the working tree.

    An editable install's finder, or an absolute path that code adds to `sys.path`, leads there.
    """

    def __init__(self, checkout: Checkout, tree: Path) -> None:
        self._checkout = checkout
        self._tree = tree

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in list(sys.meta_path) if finder is not self)
        spec = next(
            filter(None, (other.find_spec(fullname, path, target) for other in others)), None
        )
        if spec is None or not spec.has_location or owner_of(spec.origin or "") != "user":
            return spec
        file = Path(spec.origin or "").resolve()
        root = self._checkout.root
        is_shared = any(file.is_relative_to(root / name) for name in self._checkout.linked)
        if file.is_relative_to(root) and not (is_shared or file.is_relative_to(self._tree)):
            folder = file.parents[1] if spec.submodule_search_locations else file.parent
            spec = PathFinder.find_spec(fullname, [str(self._tree / folder.relative_to(root))])
            if spec is None:
                raise ModuleNotFoundError(f"No module named {fullname!r}", name=fullname)
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _SourceLoader(spec.loader.name, spec.loader.path)
        return spec


class WorkingTreeGuard:
    """An audit hook for the baseline's process, which refuses the working tree's changed files.

    A file that the current task names is the task's, and both arms may read it.
    """

    def __init__(self, checkout: Checkout) -> None:
        self.task_text = ""
        self.fault: InputError | None = None  # kept, in case the user's code catches it
        self._checkout = checkout
        self._changed = {str(checkout.root / name) for name in checkout.changed}
        self._changed_names = {Path(name).name for name in checkout.changed}
        self._tracked = {str(checkout.root / name) for name in checkout.files}

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            caller = caller_of(sys._getframe(1)).f_code.co_filename
            if not flags & os.O_WRONLY and (owner_of(caller) != "fairtrial" or caller == __file__):
                self._check_read(path)
        elif event == "sqlite3.connect":
            self._check_read(arguments[0])
        elif event == "exec" and isinstance(arguments[0], CodeType):
            self._check_read(arguments[0].co_filename)
        elif event == "subprocess.Popen":
            self._check_command(arguments[1], arguments[2])
        elif event == "os.system":
            self._check_command(arguments[0], None)
        elif event == "os.chdir":
            self._check_command([], arguments[0])

    def _check_read(self, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            text = os.fsdecode(path)
            if Path(text).name in self._changed_names and os.path.realpath(text) in self._changed:
                self._refuse(text)

    def _check_command(self, command: object, folder: object) -> None:
        """A program may read any file beside the one that it is given."""
        words = command if isinstance(command, list | tuple) else [command]
        for word in (*words, folder):
            if not isinstance(word, str | bytes | os.PathLike):
                continue
            text = os.fsdecode(word)
            for part in {text, *text.replace("=", " ").split()}:
                path = os.path.realpath(part) if part.startswith(os.sep) else ""
                holds_change = path.startswith(str(self._checkout.root)) and any(
                    file.startswith(path + os.sep) for file in self._changed
                )
                if path in self._tracked or holds_change:
                    self._refuse(part)

    def _refuse(self, path: str) -> None:
        if path in self.task_text:
            return
        self.fault = InputError(
            f"The baseline at {self._checkout.ref} uses {path}, which is in the working tree, so "
            "the change would be compared with itself. Make that path relative to `__file__` or "
            "to the working folder, and check against a revision in which it is."
        )
        if (frame := FRAME.get()) is not None:
            frame.attempt.fail(self.fault)
        raise self.fault


def check_no_installed_copy(checkout: Checkout) -> None:
    """Refuse a change to a package that is imported from an installed copy, in either arm."""
    for name in sorted(checkout.changed):
        file = top = checkout.copy / name
        while (top.parent / "__init__.py").is_file() and top.parent != checkout.copy:
            top = top.parent
        module = top.name.removesuffix(".py")
        is_importable = module.isidentifier() and (top.is_dir() or top.suffix == ".py")
        if not is_importable or module.startswith("__"):
            continue
        if module in sys.modules:
            spec = getattr(sys.modules[module], "__spec__", None)
        else:
            try:
                spec = importlib.util.find_spec(module)
            except ImportError:
                continue
        if spec is None or owner_of(spec.origin or "") != "library":
            continue
        origin = Path(spec.origin or "")
        site = origin.parents[1] if spec.submodule_search_locations else origin.parent
        if (site / file.relative_to(top.parent)).is_file():
            raise InputError(
                f"{name} has changed, but `{module}` is imported from an installed copy in {site}, "
                "so both arms would run the same code. Install your package as editable, as with "
                "`pip install -e .`."
            )


def check_no_workspace_link(checkout: Checkout) -> None:
    """Refuse a change to a package that the shared node_modules links to."""
    for shared in checkout.linked:
        if Path(shared).name != "node_modules":
            continue
        folder = checkout.root / shared
        for link in (*folder.glob("*"), *folder.glob("@*/*")):
            package = link.resolve()
            if not link.is_symlink() or package.is_relative_to(folder):
                continue
            for name in sorted(checkout.changed):
                if (checkout.root / name).is_relative_to(package):
                    raise InputError(
                        f"{name} has changed, but both arms would import it from the working tree, "
                        f"through {link}. Import that package by a relative path."
                    )
