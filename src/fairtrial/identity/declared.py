"""What the user declares because no code shows it: a version, data files and packages."""

import hashlib
import importlib.metadata
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.identity.origin import folder_of, project_of

_LITTER = frozenset({"__pycache__", ".git", ".fairtrial", ".DS_Store", ".ipynb_checkpoints"})


def short(value: object) -> str:
    """The digest of one part: 64 bits tell the versions of one function or file apart."""
    return address("part", value)[:16]


def declared_parts(
    owner: object, version: object, files: Iterable[str | Path], packages: Iterable[str]
) -> dict[str, str]:
    """The parts for what was declared on the function `owner`."""
    parts: dict[str, str] = {}
    if version is not None:
        if not isinstance(version, str | int | float):
            raise InputError(f"version is {version!r:.80}, but it must be text, such as '2'.")
        parts["version"] = str(version)
    for file in _listed("files", files, str | os.PathLike):
        label, digest = _file(Path(file).expanduser(), folder_of(owner))
        while parts.setdefault(label, digest) != digest:  # one name in two outside folders
            label += "'"
    for name in _listed("packages", packages, str):
        parts[f"package {re.sub(r'[-_.]+', '-', name).lower()}"] = _installed(name)
    return parts


def _listed(option: str, given: Any, kind: Any) -> list[Any]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if many else [given]
    if not all(isinstance(each, kind) and each != "" for each in items):
        raise InputError(f"{option} is {given!r:.80}, but it must be a list of names.")
    return sorted(items, key=str) if isinstance(given, set | frozenset) else items


def _file(path: Path, folder: Path) -> tuple[str, str]:
    # The code may open a relative path from either place, so whichever exist count.
    places = list(dict.fromkeys([folder / path, path.absolute()]))
    try:
        digests = {_content(place, ()) for place in places if place.exists()}
    except OSError as error:
        raise InputError(
            f"files= names {str(path)!r}, but {error.filename} cannot be read: {error.strerror}. "
            "Make it readable, or take it out of files=."
        ) from None
    if not digests:
        raise InputError(
            f"files= names {str(path)!r}, but there is nothing at {' or '.join(map(str, places))}. "
            "Correct the path, or take it out of files=."
        )
    if path.is_absolute():
        inside = path.is_relative_to(project_of(folder))
        path = Path(os.path.relpath(path, folder) if inside else path.name)
    return f"file {path.as_posix()}", short(sorted(digests))


def _content(path: Path, above: tuple[Path, ...]) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if not path.is_dir() or path.resolve() in above:  # a pipe, a broken link or a loop of links
        return ""
    above += (path.resolve(),)
    inside = [each for each in path.iterdir() if each.name not in _LITTER]
    return address("folder", {each.name: _content(each, above) for each in inside})


def _installed(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        providers = importlib.metadata.packages_distributions().get(name)
        remedy = f"Write {providers[0]!r}, which provides it" if providers else "Install it"
        raise InputError(
            f"packages= names {name!r}, but no package of that name is installed, so it has no "
            f"version. {remedy}, or take it out of packages=."
        ) from None
