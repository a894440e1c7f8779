"""Finds a study again in another process, by loading the module that made it.

The baseline's config, agent and limits are then whatever that module says at the revision. Looking
up the agent alone would miss an edit of `baseline=` or of the study's other options.
"""

import importlib
import inspect
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.engine.setup import Setup
from fairtrial.execution.code import import_file
from fairtrial.reads.places import owner_of

_is_loading = False


class StudyHome(NamedTuple):
    """The module whose top level was running when a study was made."""

    file: Path
    module: str  # its name in that process, which may be "__main__"
    import_name: str  # the name under which another process can load it
    variable: str | None = None


class _StudyReached(BaseException):
    """Ends the loading of a script that goes on to run its study."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup


def stop_if_loading(setup: Setup) -> None:
    """Call this before a study does any work. In an arm's process, it must do none."""
    if _is_loading:
        raise _StudyReached(setup)


def home_of_caller() -> StudyHome | None:
    """None in a notebook or at a prompt."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or not isinstance(file := frame.f_globals.get("__file__"), str):
        return None
    module = str(frame.f_globals.get("__name__"))
    import_name = getattr(frame.f_globals.get("__spec__"), "name", module)
    if not import_name.replace(".", "_").isidentifier() or import_name == "__main__":
        import_name = Path(file).stem
    return StudyHome(Path(file).resolve(), module, import_name)


def with_variable(home: StudyHome, setup: Setup) -> StudyHome:
    """The home, with the name under which its module holds the study, if it does."""
    studies = _studies_in(home.module)
    # `with_options` makes a new setup around the same tasks.
    names = [name for name, held in studies.items() if held.tasks is setup.tasks]
    return home._replace(variable=names[0] if names else None)


def load_setup(home: StudyHome, file: Path, study: str, *, where: str) -> Setup:
    """Load `file`, which is the home's in one arm's tree. `where` names that arm in errors."""
    global _is_loading
    _is_loading = True
    name = home.import_name
    is_in_package = "." in name or file.name == "__init__.py"
    if name in sys.modules and not is_in_package:  # it must not replace a library of that name
        name = f"fairtrial_study_{name}"
    reached = None
    try:
        if is_in_package and (file.parent / "__init__.py").exists():
            importlib.import_module(name)
        else:
            import_file(name, file)
    except _StudyReached as stop:
        reached = stop.setup
        studies = _studies_in_traceback(stop, file)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in frames if owner_of(frame.filename) == "user"]
        lines = traceback.format_list(own_frames[-3:]) + traceback.format_exception_only(error)
        raise InputError(
            f"{file.name} cannot be imported {where}:\n{''.join(lines)}Install what it needs, or "
            "check against a revision that loads. A revision has no untracked files and no "
            "ignored builds. Nothing was run."
        ) from None
    else:
        studies = _studies_in(name)

    if home.variable in studies:
        return studies[home.variable]
    if home.variable is None:
        named = [reached] if reached else [held for held in studies.values() if held.name == study]
        if len(named) == 1:
            return named[0]
    raise InputError(
        f"The study's agent cannot be found {where}: importing {file.name} makes no single study "
        f"named {home.variable or study!r}. Make it at the top level of that file, as in `study = "
        "ft.Study(...)`, and check against a revision that does so too. Nothing was run."
    )


def _studies_in(module: str) -> dict[str, Setup]:
    return _studies_among(getattr(sys.modules.get(module), "__dict__", {}))


def _studies_in_traceback(stop: _StudyReached, file: Path) -> dict[str, Setup]:
    """Python drops a module whose import did not end, but its frame still has the variables."""
    for frame, _ in traceback.walk_tb(stop.__traceback__):
        if frame.f_code.co_name == "<module>" and Path(frame.f_code.co_filename) == file:
            return _studies_among(frame.f_globals)
    return {}


def _studies_among(variables: dict[str, object]) -> dict[str, Setup]:
    held = {
        name: inspect.getattr_static(value, "_setup", None) for name, value in variables.items()
    }
    return {name: setup for name, setup in held.items() if isinstance(setup, Setup)}
