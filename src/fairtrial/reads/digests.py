"""Digests of files, folders and variables, each without its credentials.

A digest is part of the stored format: a change in how one is taken would make every verdict that
rests on it doubtful.
"""

import hashlib
import os
import re
import time
from functools import lru_cache

from fairtrial.core.address import address
from fairtrial.reads import secrets
from fairtrial.reads.hooks import FileState, file_state, variable
from fairtrial.reads.relevance import variable_matters
from fairtrial.reads.source_digests import module_digest

ABSENT = "absent"
LENGTH = 16  # hex digits
# A value that may yet be a weak credential shares its digest with one in 65,536 of all values, so
# that the digest cannot single it out.
_AMBIGUOUS_LENGTH = 4

SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".rb", ".pl", ".r", ".ps1")
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties")
_LONGEST_TEXT = 1_000_000  # bytes; a larger file is data, and is not searched for credentials
# A file that is written twice within one tick of the clock keeps its state.
_SETTLED_NANOSECONDS = 50_000_000


def file_digest(path: str) -> str | None:
    """The digest of a file's content. None if it holds nothing but a credential, or is no file."""
    state = file_state(path)
    if state is None:
        return ABSENT
    if time.time_ns() - state[1] < _SETTLED_NANOSECONDS:
        return _content_digest.__wrapped__(path, state, None)
    # SQLite keeps its latest changes beside the file.
    return _content_digest(path, state, file_state(f"{path}-wal"))


def folder_digest(path: str) -> str:
    """The digest of the names in a folder, without hidden ones."""
    try:
        names = os.listdir(path)
    except OSError:
        return ABSENT
    return _digest(sorted(name for name in names if not name.startswith((".", "__pycache__"))))


def variable_digest(name: str, value: str | None) -> str | None:
    """None for a credential, of which not even the presence is recorded."""
    if value and secrets.is_client_key(value):
        return None
    return _variable_digest(name, value)


def named_variables_digest(path: str) -> str:
    """The digest of the variables that a file may read, where its reads cannot be seen one by one.

    Those are the ones whose name is made of words in the file, as APP_PROMPT is in a settings class
    with the prefix "app_" and the field `prompt`.
    """
    words = _words_in(path, file_state(path))
    digests = {}
    for name in os.environ:
        is_named = words.issuperset(name.lower().split("_"))
        if not is_named or not variable_matters(name, by_library=False):
            continue
        if (digest := variable_digest(name, variable(name))) is not None:
            digests[name] = digest
    return _digest(digests)


def text_of(path: str) -> str:
    """The text of a small file, and otherwise nothing."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST_TEXT:
            return ""
        with open(path, encoding="utf-8") as file:
            return file.read()
    except (OSError, ValueError):
        return ""


@lru_cache(maxsize=1024)
def _variable_digest(name: str, value: str | None) -> str | None:
    if secrets.is_secret(name, value or "", is_variable=True):
        return None
    if value is None:
        return ABSENT
    value = secrets.without_shapes(value)
    if value == secrets.MASK:
        return None
    digest = _digest([name, value])
    return digest[:_AMBIGUOUS_LENGTH] if secrets.may_be_secret(name) else digest


@lru_cache(maxsize=65536)
def _content_digest(path: str, _state: FileState, _journal_state: FileState) -> str | None:
    if not os.path.isfile(path):  # reading a pipe would take what the agent waits for
        return None
    if text := text_of(path):
        return _text_digest(os.path.basename(path), text)
    digest = hashlib.sha256()
    try:
        for part in filter(os.path.isfile, (path, f"{path}-wal")):
            with open(part, "rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError:
        return None
    return digest.hexdigest()[:LENGTH]


def _text_digest(name: str, text: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    if suffix == ".py":
        return module_digest(text)[:LENGTH]
    if len(text.split()) == 1 and secrets.is_secret(stem, text.strip(), is_variable=True):
        return None
    if stem == ".env" or suffix == ".env":
        return _digest(secrets.without_variables(text))
    if suffix in _SETTINGS_SUFFIXES or suffix in SCRIPT_SUFFIXES:
        return _digest(secrets.without_settings(text))
    return _digest(secrets.without_shapes(text))


@lru_cache(maxsize=256)
def _words_in(path: str, _state: FileState) -> frozenset[str]:
    code = re.sub(r"(?m)(^|\s)(#|//).*", "", text_of(path))  # a comment must not count
    return frozenset(re.findall(r"[a-z0-9]+", code.lower()))


def _digest(value: object) -> str:
    return address("read", value)[:LENGTH]
