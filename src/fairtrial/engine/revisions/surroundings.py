"""An arm's folder, import path and variables. The baseline's are moved into its copy."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from fairtrial.engine.revisions.checkout import Checkout
from fairtrial.reads import hooks
from fairtrial.reads.digests import text_of
from fairtrial.reads.places import FAIRTRIAL_FOLDER

_FAIRTRIAL_HOME = Path(FAIRTRIAL_FOLDER).resolve().parent


class Surroundings(NamedTuple):
    folder: Path
    import_path: list[str]
    variables: dict[str, str]


def own_surroundings() -> Surroundings:
    """This process's, which the candidate's processes get."""
    import_path = [str(Path(folder).resolve()) for folder in sys.path]
    return Surroundings(Path.cwd(), import_path, dict(os.environ))


def baseline_surroundings(checkout: Checkout) -> Surroundings:
    """This process's, with each path into the working tree leading into the copy instead."""
    own = own_surroundings()
    folder = Path(_moved(str(own.folder), checkout, if_absent=True))
    folder.mkdir(parents=True, exist_ok=True)
    import_path = [_moved(entry, checkout, if_absent=True) for entry in own.import_path]

    variables = {}
    for name, value in _without_working_tree_settings(own.variables, checkout).items():
        variables[name] = os.pathsep.join(
            _moved(part, checkout) for part in value.split(os.pathsep)
        )
    # `uv run` would install the copy into the environment that both arms share.
    variables["UV_NO_SYNC"] = "1"
    # A Python program that the agent starts would find an editable install in the working tree.
    editable = [_moved(entry, checkout, if_absent=True) for entry in _editable_folders()]
    of_copy = [entry for entry in editable if Path(entry).is_relative_to(checkout.copy)]
    if of_copy:
        inherited = filter(None, [variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join([*inherited, *dict.fromkeys(of_copy)])
    return Surroundings(folder, import_path, variables)


def _moved(text: str, checkout: Checkout, *, if_absent: bool = False) -> str:
    """The copy's path for a path in the working tree. Any other text is returned as it is."""
    if not os.path.isabs(text):  # noqa: PTH117 (the text need not be a path)
        return text
    path = Path(os.path.realpath(text))
    if not path.is_relative_to(checkout.root) or path == _FAIRTRIAL_HOME:
        return text
    name = path.relative_to(checkout.root)
    is_shared = any(name.is_relative_to(linked) for linked in checkout.linked)
    is_installed = path.is_relative_to(Path(sys.prefix).resolve())
    if is_shared or is_installed or not (if_absent or os.path.lexists(checkout.copy / name)):
        return text
    return str(checkout.copy / name)


def _editable_folders() -> list[str]:
    """Where editable installs import from, by a .pth file or by the finder of setuptools."""
    folders = []
    for entry in sys.path:
        if entry.endswith(("site-packages", "dist-packages")):
            for file in Path(entry).glob("*.pth"):
                folders += text_of(str(file)).splitlines()
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):
            folders += [str(Path(path).parent) for path in getattr(module, "MAPPING", {}).values()]
    return folders


def _without_working_tree_settings(variables: dict[str, str], checkout: Checkout) -> dict[str, str]:
    """The variables, with those that the change itself set put back as this process got them.

    Loading the study may have set MODEL from an edited `.env`, or by `os.environ.setdefault`. The
    baseline's own setting would not override an inherited one.
    """
    at_start = psutil.Process().environ()
    set_at_import = {read.target for read in list(hooks.at_import) if read.access == "write"}
    restored = dict(variables)
    set_since = {name for name, value in variables.items() if value != at_start.get(name)}
    for file in checkout.changed | checkout.added:
        text = text_of(str(checkout.root / file))
        old_lines = set(text_of(str(checkout.copy / file)).splitlines())
        new_text = "\n".join(line for line in text.splitlines() if line not in old_lines)
        for name in set_since:
            if variables[name] in new_text and (name in text or f"${name}" in set_at_import):
                restored.pop(name, None)
                if name in at_start:
                    restored[name] = at_start[name]
    return restored
