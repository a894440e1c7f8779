"""The parts that the user declares because no code shows them: a version, files and packages.

A version and a package's version are kept as they are, so that a report can show them. A file or
a folder counts by its content. A declaration that names nothing is an error, since ignoring it
would let results be reused that the user meant to guard.
"""

import hashlib
import importlib.metadata
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.identity.ownership import folder_of, project_of

_IGNORED_NAMES = frozenset({"__pycache__", ".git", ".fairtrial", ".DS_Store", ".ipynb_checkpoints"})


def part_digest(value: object) -> str:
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
        label, digest = _file_part(Path(file).expanduser(), folder_of(owner))
        while parts.setdefault(label, digest) != digest:  # one name in two outside folders
            label += "'"
    for name in _listed("packages", packages, str):
        normalised_name = re.sub(r"[-_.]+", "-", name).lower()  # as in PEP 503
        parts[f"package {normalised_name}"] = _installed_version(name)
    return parts


def _listed(option: str, given: Any, item_type: Any) -> list[Any]:
    """The one item or the several that the user gave for `option`, in a repeatable order."""
    is_collection = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_collection else [given]
    if not all(isinstance(item, item_type) and item != "" for item in items):
        raise InputError(f"{option} is {given!r:.80}, but it must be a list of names.")
    if isinstance(given, set | frozenset):
        return sorted(items, key=str)
    return items


def _file_part(path: Path, folder: Path) -> tuple[str, str]:
    """The label and the digest of a file or folder that code in `folder` declares."""
    # The code may open a relative path from either place, so whichever exist count.
    places = list(dict.fromkeys([folder / path, path.absolute()]))
    try:
        digests = {_content_digest(place) for place in places if place.exists()}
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
    if path.is_absolute():  # a label must be the same on every machine
        in_project = path.is_relative_to(project_of(folder))
        path = Path(os.path.relpath(path, folder) if in_project else path.name)
    return f"file {path.as_posix()}", part_digest(sorted(digests))


def _content_digest(path: Path, ancestors: tuple[Path, ...] = ()) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if not path.is_dir() or path.resolve() in ancestors:  # a pipe, a broken link or a loop of links
        return ""
    ancestors += (path.resolve(),)
    digests = {
        child.name: _content_digest(child, ancestors)
        for child in path.iterdir()
        if child.name not in _IGNORED_NAMES
    }
    return address("folder", digests)


def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        providers = importlib.metadata.packages_distributions().get(name)
        remedy = f"Write {providers[0]!r}, which provides it" if providers else "Install it"
        raise InputError(
            f"packages= names {name!r}, but no package of that name is installed, so it has no "
            f"version. {remedy}, or take it out of packages=."
        ) from None
