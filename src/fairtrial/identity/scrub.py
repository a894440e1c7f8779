"""Removes from text what differs between machines: secrets, and the folder of the project.

A constant such as `os.environ["API_KEY"]` or `Path(__file__).parent / "data"` has another value
for each member of a team. If it counted as it is, rotating a key or moving a checkout would make
every stored run stale. The replacements start with NUL, which ordinary text does not hold.
"""

import os
import re
from pathlib import Path

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_ID)?$", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8  # SORT_KEY=name is a setting
_MIN_EMBEDDED_LENGTH = 16  # long enough to look for inside other text, as in "Bearer ..."


class Scrubber:
    """Replaces a secret by the name of its environment variable, and a folder by a marker."""

    def __init__(self) -> None:
        # In reverse, so that the first name in the alphabet wins if two variables share a value.
        self._secrets = {
            value: f"\0{name}"
            for name, value in sorted(os.environ.items(), reverse=True)
            if _SECRET_NAME.search(name) and len(value) >= _MIN_SECRET_LENGTH
        }
        self._folders: list[str] = []

    def add_project(self, folder: Path) -> None:
        for spelling in (folder, folder.resolve()):
            is_root = spelling == spelling.parent
            if not is_root and str(spelling) not in self._folders:
                self._folders.append(str(spelling))

    def scrub(self, text: str) -> str:
        if text in self._secrets:
            return self._secrets[text]
        for secret, replacement in self._secrets.items():
            if len(secret) >= _MIN_EMBEDDED_LENGTH:
                text = text.replace(secret, replacement)
        for folder in self._folders:
            if text == folder or text.startswith(folder + os.sep):
                return "\0" + text.removeprefix(folder).replace(os.sep, "/")
        return text

    def may_change(self, data: bytes) -> bool:
        """Whether any text encoded in `data` might need scrubbing."""
        return any(os.fsencode(text) in data for text in (*self._secrets, *self._folders))
