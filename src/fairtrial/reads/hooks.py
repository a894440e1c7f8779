"""Notices when this process reads or writes a file, reads a variable or starts a subprocess.

Files and subprocesses come from Python's audit events (PEP 578). Reading `os.environ` raises none,
so two methods of its class are wrapped. The class itself stays, since identities name it. Nor does
asking whether a file exists, so the four usual ways of asking are wrapped too.

A read inside a run goes to that run's `Listener`. One that is made while a module of the user's
is being executed is kept in `at_import`, with the lines that made it. Anything else is dropped.

This module is loaded by `import fairtrial`, before the rest of the user's module runs, and also in
services that never run a study. So it imports little, digests nothing and bounds what it keeps.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, Literal, NamedTuple, Protocol

from fairtrial.reads.places import FAIRTRIAL_FOLDER, caller_of, owner_of

Operation = Literal[
    "read",
    "update",  # a file is opened for both, and may or may not be written
    "write",
    "list",  # a folder
    "execute",  # a module
    "variable",
    "environment",  # all variables at once
    "command",
]
Line = tuple[str, int]  # a file, and a line's number
FileState = tuple[int, ...] | None

_MOST_AT_IMPORT = 20_000
_READERS_FOLDER = FAIRTRIAL_FOLDER + "readers" + os.sep
# These read source in order to run it or to show it.
_SOURCE_READERS = ("importlib", "_frozen_importlib", "zipimport", "linecache", "tokenize")


class Listener(Protocol):
    def notice(self, access: Operation, target: Any, frame: FrameType) -> None:
        """`target` is an absolute path, a variable's name, or a command with its folder."""


class ImportRead(NamedTuple):
    """A read that was made while a module was executed."""

    access: Operation
    target: Any
    lines: tuple[Line, ...]  # of the user's code on the stack, the innermost first
    by_library: bool


LISTENER: ContextVar[Listener | None] = ContextVar("fairtrial_reads", default=None)
# For threads that were started without the context: the listener of each run and step under way.
listeners_under_way: dict[int, Listener] = {}
at_import: dict[ImportRead, FileState | str] = {}  # with the file's state, or the variable's value
loaded_source: dict[str, bytes] = {}  # each module of the user's, as it was executed
tasks_files: set[str] = set()

_copying = threading.local()
_originals: dict[int, object] = {}  # by the id of the wrapper that has taken its place


@functools.cache
def install() -> None:
    """Begin to notice reads. It cannot be undone, as no audit hook can."""
    environ_class: Any = type(os.environ)
    get_item, iterate = environ_class.__getitem__, environ_class.__iter__

    @functools.wraps(get_item)
    def noticed_get_item(environ: Any, name: Any) -> Any:
        if isinstance(name, str | bytes) and not _is_being_copied(name):
            _notice("variable", os.fsdecode(name), sys._getframe(1))
        return get_item(environ, name)

    @functools.wraps(iterate)
    def noticed_iterate(environ: Any) -> Iterator[Any]:
        names = list(iterate(environ))
        _copying.names = names[::-1]
        _notice("environment", "", sys._getframe(1))
        return iter(names)

    environ_class.__getitem__ = noticed_get_item
    environ_class.__iter__ = noticed_iterate
    for name in ("exists", "isfile"):
        setattr(os.path, name, _noticing_absence(getattr(os.path, name), "os.path", name))
    for name in ("exists", "is_file"):
        setattr(Path, name, _noticing_absence(getattr(Path, name), "pathlib", f"Path.{name}"))
    sys.addaudithook(_audit)


def original(value: object) -> Any:
    """The function that `value` has replaced, or else `value`."""
    return _originals.get(id(value), value)


def replace(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in a function's place, without changing the identity of code that uses it."""
    _originals[id(wrapper)] = original(getattr(module, name))
    wrapper.__module__, wrapper.__qualname__ = module.__name__, name  # where `pickle` finds it
    setattr(module, name, wrapper)


def file_state(path: str) -> FileState:
    """What changes whenever a file or a folder is written. None if there is none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def variable(name: str) -> str | None:
    """A variable's value, without counting as a read."""
    environ: Any = os.environ
    value = environ._data.get(environ.encodekey(name))
    return None if value is None else environ.decodevalue(value)


def _noticing_absence(test: Callable[..., bool], module: str, name: str) -> Callable[..., bool]:
    """Code that finds no file depends on that, as much as on a file that it reads."""

    @functools.wraps(test)
    def noticed(*arguments: Any, **options: Any) -> bool:
        found = test(*arguments, **options)
        if not found and arguments and (frame := sys._getframe().f_back) is not None:
            with suppress(OSError, TypeError, ValueError):
                is_users = owner_of(frame.f_code.co_filename) == "user"
                if is_users and not os.path.lexists(arguments[0]):
                    _notice_path("read", arguments[0], frame)
        return found

    noticed.__module__, noticed.__qualname__ = module, name  # where `pickle` finds it
    _originals[id(noticed)] = test
    return noticed


def _is_being_copied(name: str | bytes) -> bool:
    """A copy of the environment asks for every name in order, and depends on none by that."""
    names = getattr(_copying, "names", None)
    if not names:
        return False
    if names.pop() == name:
        return True
    names.clear()
    return False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (frame := sys._getframe().f_back) is not None:
        # A path that cannot be used is for the operation itself to refuse.
        with suppress(OSError, ValueError):
            _HANDLERS[event](arguments, frame)


def _opened(arguments: tuple[Any, ...], frame: FrameType) -> None:
    path, _mode, flags = arguments
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
        _notice_path("write", path, frame)
    else:
        _notice_path("update" if flags & os.O_RDWR else "read", path, frame)


def _connected(arguments: tuple[Any, ...], frame: FrameType) -> None:
    path = os.fsdecode(arguments[0])
    if path.startswith("file:"):
        path = path.removeprefix("file:").partition("?")[0]
    if path not in ("", ":memory:"):
        _notice_path("update", path, frame)


def _executed(arguments: tuple[Any, ...], frame: FrameType) -> None:
    code = arguments[0]
    if not isinstance(code, CodeType) or code.co_name != "<module>":
        return
    if code.co_filename.startswith("<") or owner_of(code.co_filename) != "user":
        return
    file = os.path.abspath(code.co_filename)
    with open(file, "rb") as source:
        loaded_source[file] = source.read()
    for read in list(at_import):  # what an earlier execution of the module read
        if any(reader == file for reader, _ in read.lines):
            at_import.pop(read, None)
    _notice("execute", file, frame)


def _started(command: object, folder: Any, frame: FrameType) -> None:
    words = command if isinstance(command, list | tuple) else [command]
    texts = [os.fsdecode(word) for word in words if isinstance(word, str | bytes | os.PathLike)]
    _notice("command", (tuple(texts), os.path.abspath(os.fsdecode(folder or "."))), frame)


_HANDLERS: dict[str, Callable[[tuple[Any, ...], FrameType], None]] = {
    "open": _opened,
    "sqlite3.connect": _connected,
    "exec": _executed,
    "os.listdir": lambda arguments, frame: _notice_path("list", arguments[0] or ".", frame),
    "os.scandir": lambda arguments, frame: _notice_path("list", arguments[0] or ".", frame),
    "os.rename": lambda arguments, frame: _notice_path("write", arguments[1], frame),
    "os.remove": lambda arguments, frame: _notice_path("write", arguments[0], frame),
    "os.mkdir": lambda arguments, frame: _notice_path("write", arguments[0], frame),
    "os.putenv": lambda arguments, frame: _notice("write", f"${os.fsdecode(arguments[0])}", frame),
    "subprocess.Popen": lambda arguments, frame: _started(arguments[1], arguments[2], frame),
    "os.system": lambda arguments, frame: _started(arguments[0], None, frame),
}


def _notice_path(access: Operation, path: object, frame: FrameType) -> None:
    if not isinstance(path, str | bytes | os.PathLike):  # a file descriptor
        return
    if not str(frame.f_globals.get("__name__")).startswith(_SOURCE_READERS):
        _notice(access, os.path.abspath(os.fsdecode(path)), frame)


def _notice(access: Operation, target: Any, frame: FrameType) -> None:
    caller = caller_of(frame).f_code.co_filename
    if owner_of(caller) == "fairtrial" and access not in ("command", "execute"):
        if access == "read" and caller.startswith(_READERS_FOLDER):
            tasks_files.add(target)
        return
    listener = LISTENER.get()
    if listener is not None:
        listener.notice(access, target, frame)
    elif lines := _importing_lines(frame):
        _keep(ImportRead(access, target, lines, by_library=owner_of(caller) != "user"))
    elif listeners_under_way and _is_users_own_thread(frame):
        for listener in list(listeners_under_way.values()):
            listener.notice(access, target, frame)


def _is_users_own_thread(frame: FrameType | None) -> bool:
    """A pool's thread that was given only `path.read_text` runs no code but Python's."""
    if threading.current_thread() is threading.main_thread():
        return False
    owners = set()
    while frame is not None:
        owners.add(owner_of(frame.f_code.co_filename))
        frame = frame.f_back
    return "user" in owners or owners == {"python"}


def _importing_lines(frame: FrameType | None) -> tuple[Line, ...]:
    """The user's lines on the stack, if the innermost module being executed is the user's."""
    lines = []
    is_importing = False
    while frame is not None:
        code = frame.f_code
        is_users = owner_of(code.co_filename) == "user"
        if is_users:
            lines.append((code.co_filename, frame.f_lineno))
        if code.co_name == "<module>" and not is_importing:
            if not is_users:
                return ()
            is_importing = True
        frame = frame.f_back
    return tuple((os.path.abspath(file), line) for file, line in lines) if is_importing else ()


def _keep(read: ImportRead) -> None:
    if read in at_import or len(at_import) >= _MOST_AT_IMPORT:
        return
    if read.access == "variable":
        at_import[read] = variable(read.target)
    elif read.access in ("write", "environment", "command"):
        at_import[read] = None
    else:
        at_import[read] = file_state(read.target)
