"""Finds the study that a command names."""

import importlib
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from fairtrial.api.study import Study
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.execution import code
from fairtrial.store import store_exists

_TARGET = re.compile(r"(?P<place>.+?)(?::(?P<attribute>[^\W\d]\w*))?", re.DOTALL)


def load(target: str, **options: Any) -> Study[Any]:
    """The study in `file.py`, `file.py:attribute` or `module:attribute`."""
    match = _TARGET.fullmatch(target)
    place, attribute = match.groups() if match else (".", None)
    try:
        as_file = place.endswith(".py") or os.sep in place or _is_study(Path(place))
        module = _from_file(Path(place)) if as_file else _from_module(place)
        study = _study_in(module, place, attribute)
    except FairtrialError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not _is_machinery(each.filename)]
        trace = "".join([*traceback.format_list(own), *traceback.format_exception_only(error)])
        raise InputError(
            f"{place} raised an error while it was loaded:\n{trace.rstrip()}"
        ) from None
    return study.with_options(**options)


def names_store(target: str) -> bool:
    """Whether `target` is a store or an exported study, and not code."""
    path = Path(target)
    if path.is_file():
        with path.open("rb") as file:
            return path.suffix != ".py" and b"\0" in file.read(100)
    return "://" in target or (path.is_dir() and store_exists(path))


def _is_study(path: Path) -> bool:
    folder = (path / "study.py").is_file() and not (path / "__init__.py").exists()
    return folder or path.is_file()


def _is_machinery(filename: str) -> bool:
    return filename in (__file__, code.__file__) or "importlib" in filename


def _from_file(path: Path) -> ModuleType:
    if path.is_dir():
        path /= "study.py"
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name a study's file, or run `fairtrial init`.")
    # As under `python file.py`, its neighbours can be imported. It must not shadow a library.
    sys.path.insert(0, str(path.resolve().parent))
    name = path.stem if path.stem not in sys.modules else f"fairtrial_study_{path.stem}"
    return code.import_file(name, path)


def _from_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise InputError(
        f"There is no file or module {name!r}. Check the path, or name a study as "
        "study.py or module:attribute."
    )


def _study_in(module: ModuleType, place: str, attribute: str | None) -> Study[Any]:
    if isinstance(found := getattr(module, attribute or "study", None), Study):
        return found
    studies = {name: value for name, value in vars(module).items() if isinstance(value, Study)}
    if attribute is None and len(studies) == 1:
        return studies.popitem()[1]
    if not studies:
        raise InputError(f"{place} holds no study. Add `study = ft.Study(...)` at its top level.")
    choices = " or ".join(f"{place}:{name}" for name in studies)
    problem = f"has no study named {attribute!r}" if attribute else "holds several studies"
    raise InputError(f"{place} {problem}. Name {choices}.")
