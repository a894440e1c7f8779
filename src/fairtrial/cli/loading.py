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
from fairtrial.core.connection_strings import is_connection_string, without_password
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.signals import Terminated
from fairtrial.execution import code

# Only an identifier counts as the attribute, so the colon of a Windows drive is part of the path.
_TARGET = re.compile(r"(?P<source>.+?)(?::(?P<attribute>[^\W\d]\w*))?", re.DOTALL)


def load_study(target: str, **options: Any) -> Study[Any]:
    """The study in `file.py`, `file.py:attribute` or `module:attribute`, with `options` changed."""
    if is_connection_string(target) and not Path(target).exists():
        raise InputError(
            f"{without_password(target)} names a database, where a study is wanted. Name the "
            "study's file, and give the database's URL after --store."
        )
    source, attribute = ".", None
    if match := _TARGET.fullmatch(target):
        source, attribute = match["source"], match["attribute"]
    try:
        study = _study_in(_import(source), source, attribute)
    except (FairtrialError, Terminated):
        raise
    except (Exception, SystemExit) as error:
        message = f"{source} raised an error while it was loaded:\n{_user_traceback(error)}"
        raise InputError(message) from None
    return study.with_options(**options)


def _import(source: str) -> ModuleType:
    path = Path(source)
    if source.endswith(".py") or os.sep in source or path.is_file() or _is_study_folder(path):
        return _import_file(path)
    return _import_module(source)


def _is_study_folder(path: Path) -> bool:
    """Whether `path` is a folder with a study.py. A package is imported by its name instead."""
    return (path / "study.py").is_file() and not (path / "__init__.py").exists()


def _import_file(path: Path) -> ModuleType:
    if path.is_dir():
        path /= "study.py"
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name a study's file, or run `fairtrial init`.")
    # As under `python file.py`, the file's neighbours can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    module_name = path.stem
    if module_name in sys.modules:  # the study must not replace a library of the same name
        module_name = f"fairtrial_study_{module_name}"
    return code.import_file(module_name, path)


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        is_itself_missing = name == error.name or name.startswith(f"{error.name}.")
        if not is_itself_missing:
            raise  # the module exists, and something that it imports does not
    raise InputError(
        f"There is no file or module {name!r}. Check the path, or name a study as "
        "study.py or module:attribute."
    )


def _study_in(module: ModuleType, source: str, attribute: str | None) -> Study[Any]:
    named = getattr(module, attribute or "study", None)
    if isinstance(named, Study):
        return named
    studies = {name: value for name, value in vars(module).items() if isinstance(value, Study)}
    if not studies:
        raise InputError(f"{source} holds no study. Add `study = ft.Study(...)` at its top level.")
    choices = " or ".join(f"{source}:{name}" for name in studies)
    if attribute is not None:
        raise InputError(f"{source} has no study named {attribute!r}. Name {choices}.")
    if len(studies) > 1:
        raise InputError(f"{source} holds several studies. Name {choices}.")
    (only_study,) = studies.values()
    return only_study


def _user_traceback(error: BaseException) -> str:
    """The error's traceback without the frames of the import machinery."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, code.__file__) and "importlib" not in frame.filename
    ]
    lines = traceback.format_list(frames) + traceback.format_exception_only(error)
    return "".join(lines).rstrip()
