"""Which code is the user's own, and which folder its project sits in."""

import builtins
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from fairtrial.identity.objects import MISSING, is_a

_FAIRTRIAL = Path(__file__).resolve().parents[1]
_STANDARD = Path(os.__file__).resolve().parent
_USER, _PYTHON = "", "<python>"


class Origin:
    """Tells the user's code from libraries, for one entry point."""

    def __init__(self, entry: object, skip: Callable[[object], bool] | None) -> None:
        self._skip = skip
        home = _home(entry if is_a(entry, FunctionType | type) else type(entry))
        self._own = {_USER} if home in (_PYTHON, "fairtrial") else {_USER, home}

    def owns(self, thing: object) -> bool:
        """Whether a function, a class or a module is the user's."""
        return _home(thing) in self._own

    def skips(self, value: object) -> bool:
        try:
            return self._skip is not None and bool(self._skip(value))
        except Exception:  # the test met an object that it was not written for
            return False

    def imported(self, fn: FunctionType, name: str, names: tuple[str, ...], level: int) -> Any:
        """What an import statement in `fn` yields: None for a library, MISSING if it fails.

        The user's module is imported now, or the key would depend on whether `fn` has run yet.
        A library is not: that may take seconds, and it counts by name anyway.
        """
        try:
            if not level:
                top = name.partition(".")[0]
                if top in sys.modules:
                    home = _home(sys.modules[top])
                elif (spec := importlib.util.find_spec(top)) is None:
                    return MISSING
                else:
                    home = _library(next(iter(spec.submodule_search_locations or ()), spec.origin))
                if home not in self._own and not name.startswith("fairtrial.demo"):
                    return None
            return importlib.__import__(name, fn.__globals__, None, names, level)
        except (Exception, SystemExit):
            return MISSING


def is_fairtrial(thing: object) -> bool:
    return _home(thing) == "fairtrial"


def library_name(module: object, name: str) -> str:
    """A qualified name without the private modules that releases move things between."""
    top, *rest = str(module).split(".")
    public = [] if top == "fairtrial" else [part for part in rest if not part.startswith("_")]
    return ".".join([top.lstrip("_"), *public, name])


def namespace_of(thing: Any) -> Mapping[str, Any]:
    """The globals of the module that defines a function, a class or an instance's class."""
    if is_a(thing, FunctionType):
        return dict.copy(thing.__globals__)
    cls = thing if is_a(thing, type) else type(thing)
    for member in vars(cls).values():
        if is_a(member, FunctionType) and member.__globals__.get("__name__") == cls.__module__:
            return dict.copy(member.__globals__)
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def folder_of(thing: object) -> Path:
    """The folder of the file that defines `thing`; the working folder for a notebook."""
    file = namespace_of(thing).get("__file__")
    return Path(file).absolute().parent if isinstance(file, str) else Path.cwd()


def project_of(folder: Path) -> Path:
    """The nearest folder with a pyproject.toml or .git, or else the one around the package."""
    for each in (folder, *folder.parents):
        if _is_site(each.name) or any((each / n).exists() for n in ("pyproject.toml", ".git")):
            return each
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    return folder


def _home(thing: Any) -> str:
    if is_a(thing, FunctionType):
        file = thing.__code__.co_filename
        if file.startswith("<") and not file.startswith("<frozen"):  # generated, or typed in
            file = thing.__globals__.get("__file__", file)
        return _library(str(file))
    if is_a(thing, ModuleType):
        names = object.__getattribute__(thing, "__dict__")
        if file := names.get("__file__") or next(iter(names.get("__path__", ())), None):
            return _library(str(file))
        top = str(names.get("__name__")).partition(".")[0]
        if top in sys.stdlib_module_names or top in sys.builtin_module_names:
            return _PYTHON
        parent = sys.modules.get(top, thing)
        return _USER if parent is thing else _home(parent)
    name = str(getattr(thing, "__module__", ""))
    if name in ("builtins", "types", "abc") and not hasattr(sys.modules[name], thing.__name__):
        # `exec` and class factories leave these as the module of a class written in Python.
        written = "__weakref__" in dir(thing) or "__slots__" in dir(thing)
        if written and getattr(builtins, thing.__name__, None) is not thing:
            return _USER
    if name == "__main__":  # which may by now be a launcher's module
        return _USER
    module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
    return _home(module) if is_a(module, ModuleType) else _USER


@functools.cache
def _library(file: str | None) -> str:
    """The top-level package of an installed file; `_USER` if it is not installed."""
    if file in (None, "built-in", "frozen") or file.startswith("<frozen"):
        return _PYTHON
    if file.startswith("<"):
        return _USER
    path = Path(file).resolve()
    if path.is_relative_to(_FAIRTRIAL):
        return _USER if path.is_relative_to(_FAIRTRIAL / "demo") else "fairtrial"
    for parts in (path.parts, Path(file).parts):  # an installer may link files from its cache
        if sites := [place for place, part in enumerate(parts[:-1]) if _is_site(part)]:
            return parts[sites[-1] + 1].partition(".")[0]
    binaries = Path(sys.base_exec_prefix, "DLLs")
    return _PYTHON if path.is_relative_to(_STANDARD) or path.is_relative_to(binaries) else _USER


def _is_site(name: str) -> bool:
    return name in ("site-packages", "dist-packages")
