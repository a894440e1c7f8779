"""Tells the user's code from libraries, and finds the folder of the user's project.

The user's code counts by its content and a library by its name alone. The two are told apart by
where a file lies: anything outside site-packages, the standard library and fairtrial is the
user's. An agent that is itself installed makes its own package the user's as well, and so does
not change identity by being installed. fairtrial's demo counts as a user's program.

Taking the user's code for a library would hide edits to it. The opposite mistake would move every
identity whenever that library is upgraded.
"""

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

from fairtrial.identity.dialect import PORTABLE, Dialect
from fairtrial.identity.objects import MISSING, definition_of, is_a, peek

_FAIRTRIAL_FOLDER = Path(__file__).resolve().parents[1]
_STDLIB_FOLDER = Path(os.__file__).resolve().parent
_SITE_FOLDERS = ("site-packages", "dist-packages")
_PROJECT_MARKERS = ("pyproject.toml", ".git")

# An owner is the name of an installed top-level package, or one of these.
_USER = ""
_PYTHON = "<python>"
_FAIRTRIAL = "fairtrial"


class Ownership:
    """Decides which code is the user's, and which objects are skipped, for one entry point.

    It also carries the `dialect` in which the rest is described.
    """

    def __init__(
        self, entry: object, skip: Callable[[object], bool] | None, dialect: Dialect = PORTABLE
    ) -> None:
        self.dialect = dialect
        self._skip = skip
        self._user_owners = {_USER}
        entry_owner = _owner(definition_of(entry))
        if entry_owner not in (_PYTHON, _FAIRTRIAL):
            self._user_owners.add(entry_owner)

    def owns(self, definition: object) -> bool:
        """Whether a function, a class or a module is the user's."""
        return _owner(definition) in self._user_owners

    def owns_function(self, value: object) -> bool:
        """Whether `value` is a plain Python function of the user's."""
        return is_a(value, FunctionType) and self.owns(value)

    def skips(self, value: object) -> bool:
        """Whether the caller asked for `value` to be left out."""
        try:
            return self._skip is not None and bool(self._skip(value))
        except Exception:  # the predicate met an object that it was not written for
            return False

    def imported(self, fn: FunctionType, name: str, names: tuple[str, ...], level: int) -> Any:
        """What an import statement in `fn` yields: None for a library, MISSING if it fails.

        The user's module is imported here, or the key would depend on whether `fn` has run yet.
        A library is not: that may take seconds, and it counts by name anyway.
        """
        try:
            if not level:  # a relative import stays in the user's package
                owner = _owner_of_package(name.partition(".")[0])
                if owner is None:
                    return MISSING
                if owner not in self._user_owners and not name.startswith("fairtrial.demo"):
                    return None
            return importlib.__import__(name, fn.__globals__, None, names, level)
        except (Exception, SystemExit):
            return MISSING


def is_fairtrial(definition: object) -> bool:
    """Whether a function, a class or a module is fairtrial's own."""
    return _owner(definition) == _FAIRTRIAL


def library_name(module: object, name: str) -> str:
    """A qualified name without the private modules that releases move things between.

    All of fairtrial's modules count as private, so that its layout is free to change.
    """
    package, *submodules = str(module).split(".")
    if package == _FAIRTRIAL:
        submodules = []
    public = [submodule for submodule in submodules if not submodule.startswith("_")]
    return ".".join([package.lstrip("_"), *public, name])


def folder_of(value: object) -> Path:
    """The folder of the file that defines `value`; the working folder for a notebook.

    An `ft.Command` is defined by fairtrial, and names the folder of its program instead.
    """
    if (folder := peek(value, "__fairtrial_folder__")) is not MISSING:
        return Path(folder)
    file = _module_globals(definition_of(value)).get("__file__")
    if isinstance(file, str):
        return Path(file).absolute().parent
    return Path.cwd()


def project_of(folder: Path) -> Path:
    """The nearest folder with a pyproject.toml or .git, or else the one around the package."""
    for ancestor in (folder, *folder.parents):
        if ancestor.name in _SITE_FOLDERS:
            return ancestor
        if any((ancestor / marker).exists() for marker in _PROJECT_MARKERS):
            return ancestor
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    return folder


def _module_globals(definition: Any) -> Mapping[str, Any]:
    """The globals of the module that defines a function or a class."""
    if is_a(definition, FunctionType):
        return dict.copy(definition.__globals__)
    module_name = definition.__module__
    # A method is the better witness: `sys.modules` may hold another module under that name.
    for member in vars(definition).values():
        if is_a(member, FunctionType) and member.__globals__.get("__name__") == module_name:
            return dict.copy(member.__globals__)
    return getattr(sys.modules.get(module_name), "__dict__", {})


def _owner(definition: Any) -> str:
    if is_a(definition, FunctionType):
        return _owner_of_function(definition)
    if is_a(definition, ModuleType):
        return _owner_of_module(definition)
    return _owner_of_class(definition)


def _owner_of_function(fn: FunctionType) -> str:
    file = fn.__code__.co_filename
    if file.startswith("<") and not file.startswith("<frozen"):  # generated, or typed in
        file = fn.__globals__.get("__file__", file)
    return _owner_of_file(str(file))


def _owner_of_module(module: ModuleType) -> str:
    namespace = object.__getattribute__(module, "__dict__")  # without waking a lazy module
    file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    if file:
        return _owner_of_file(str(file))
    package_name = str(namespace.get("__name__")).partition(".")[0]
    if package_name in sys.stdlib_module_names or package_name in sys.builtin_module_names:
        return _PYTHON
    package = sys.modules.get(package_name, module)
    if package is module:
        return _USER
    return _owner(package)


def _owner_of_class(cls: Any) -> str:
    module_name = str(getattr(cls, "__module__", ""))
    # `exec` and class factories leave one of these as the module of a class written in Python.
    if module_name in ("builtins", "types", "abc") and not hasattr(
        sys.modules[module_name], cls.__name__
    ):
        written_in_python = "__weakref__" in dir(cls) or "__slots__" in dir(cls)
        if written_in_python and getattr(builtins, cls.__name__, None) is not cls:
            return _USER
    if module_name == "__main__":  # which may by now be a launcher's module
        return _USER
    module = sys.modules.get(module_name) or sys.modules.get(module_name.partition(".")[0])
    if is_a(module, ModuleType):
        return _owner(module)
    return _USER


def _owner_of_package(name: str) -> str | None:
    """The owner of a top-level package, without importing it; None if there is no such package."""
    if name in sys.modules:
        return _owner(sys.modules[name])
    spec = importlib.util.find_spec(name)
    if spec is None:
        return None
    return _owner_of_file(next(iter(spec.submodule_search_locations or ()), spec.origin))


@functools.cache
def _owner_of_file(file: str | None) -> str:
    if file in (None, "built-in", "frozen") or file.startswith("<frozen"):
        return _PYTHON
    if file.startswith("<"):
        return _USER
    path = Path(file).resolve()
    if path.is_relative_to(_FAIRTRIAL_FOLDER / "demo"):
        return _USER
    if path.is_relative_to(_FAIRTRIAL_FOLDER):
        return _FAIRTRIAL
    for parts in (path.parts, Path(file).parts):  # an installer may link files from its cache
        sites = [index for index, part in enumerate(parts[:-1]) if part in _SITE_FOLDERS]
        if sites:
            return parts[sites[-1] + 1].partition(".")[0]
    windows_binaries = Path(sys.base_exec_prefix, "DLLs")
    if path.is_relative_to(_STDLIB_FOLDER) or path.is_relative_to(windows_binaries):
        return _PYTHON
    return _USER
