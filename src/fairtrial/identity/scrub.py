"""Text without what differs between machines: secrets, and the folder the project sits in."""

import os
import re
from pathlib import Path

_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_ID)?$", re.IGNORECASE)
_SHORTEST = 8  # SORT_KEY=name is a setting
_UNMISTAKABLE = 16  # long enough to look for inside other text, as in "Bearer ..."


class Scrubber:
    """Replaces secrets by their variable's name, and a project's folder by a mark."""

    def __init__(self) -> None:
        self._secrets = {
            value: f"\0{name}"
            for name, value in sorted(os.environ.items(), reverse=True)
            if _SECRET.search(name) and len(value) >= _SHORTEST
        }
        self._folders: list[str] = []

    def add_project(self, folder: Path) -> None:
        for each in (folder, folder.resolve()):
            if each != each.parent and str(each) not in self._folders:
                self._folders.append(str(each))

    def scrub(self, text: str) -> str:
        if text in self._secrets:
            return self._secrets[text]
        for secret, name in self._secrets.items():
            if len(secret) >= _UNMISTAKABLE:
                text = text.replace(secret, name)
        for folder in self._folders:
            if text == folder or text.startswith(folder + os.sep):
                return "\0" + text[len(folder) :].replace(os.sep, "/")
        return text

    def may_change(self, data: bytes) -> bool:
        """Whether any text encoded in `data` might need scrubbing."""
        return any(os.fsencode(each) in data for each in (*self._secrets, *self._folders))
