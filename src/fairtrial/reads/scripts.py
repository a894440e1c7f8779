"""Finds the files that a subprocess is likely to read, since its own reads cannot be seen.

Those are the files on its command line and, for a script, the files that it imports or names.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache

from fairtrial.reads.digests import SCRIPT_SUFFIXES, text_of
from fairtrial.reads.hooks import FileState, file_state
from fairtrial.reads.program import find_module
from fairtrial.reads.relevance import file_name
from fairtrial.reads.statements import parse_module

_MOST_FILES = 500
_LONGEST_WORD = 4096
_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w*|\.\.?/[\w./-]+")
_IMPLIED_SUFFIXES = ("", ".js", ".ts", "/index.js", "/index.ts")


def files_of_command(words: Sequence[str], folder: str, project: str) -> list[str]:
    """The user's files behind a command that is started in `folder`."""
    pending = list(_on_command_line(words, folder))
    found: list[str] = []
    while pending and len(found) < _MOST_FILES:
        path = os.path.normpath(pending.pop())
        if path in found or file_name(path, project) is None or not os.path.isfile(path):
            continue
        found.append(path)
        if is_script(path):
            pending += _named_in(path, file_state(path), folder)
    return found


def is_script(path: str) -> bool:
    if os.path.splitext(path)[1]:
        return path.lower().endswith(SCRIPT_SUFFIXES)
    return text_of(path).startswith("#!")


def _on_command_line(words: Sequence[str], folder: str) -> Iterator[str]:
    split_words = []
    for word in words:
        if len(word) <= _LONGEST_WORD:
            split_words += _as_a_shell_would(word)
    for before, word in zip(["", *split_words], split_words, strict=False):
        if before == "-m":
            yield from find_module(word, [folder])
            yield from find_module(f"{word}.__main__", [folder])
        elif before == "cd":
            folder = os.path.join(folder, word)
        yield os.path.join(folder, word.rpartition("=")[2])


def _as_a_shell_would(word: str) -> list[str]:
    """A word, and its parts if it may be a whole command for a shell."""
    if " " not in word:
        return [word]
    lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [word, *lexer]
    except ValueError:  # an unbalanced quote, so it is a text and no command
        return [word]


@lru_cache(maxsize=1024)
def _named_in(script: str, _state: FileState, folder: str) -> tuple[str, ...]:
    text = text_of(script)
    folders = list(dict.fromkeys([os.path.dirname(script), folder]))
    paths = [
        os.path.join(base, name + suffix)
        for name in dict.fromkeys(_FILE_NAME.findall(text))
        for base in folders
        for suffix in _IMPLIED_SUFFIXES
    ]
    if script.endswith(".py"):
        for statement in parse_module(text):
            for module in statement.imports:
                paths += find_module(module, folders, importer=script)
    return tuple(filter(os.path.isfile, paths))
