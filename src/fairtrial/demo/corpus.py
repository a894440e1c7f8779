"""The standard library's docstrings, parsed from its source so that no module is imported."""

import ast
import re
import sysconfig
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fairtrial.core.errors import InputError

# Each is in Python 3.11 to 3.13, and in Debian's build, which leaves out tkinter and others.
_MODULES = """
    _pydecimal _pyio argparse ast asyncio base64 bdb bz2 calendar cmd code codecs collections
    concurrent configparser contextlib csv dataclasses difflib dis doctest email enum filecmp
    fractions ftplib functools gettext gzip heapq html http imaplib importlib inspect ipaddress
    json locale logging lzma mailbox mimetypes multiprocessing numbers optparse os pathlib pdb
    pickle pkgutil platform poplib pprint pydoc queue random selectors shutil smtplib socket
    socketserver ssl statistics subprocess tarfile tempfile textwrap threading timeit tokenize
    traceback typing unittest urllib uuid warnings weakref wsgiref xml xmlrpc zipfile
"""
_FEWEST_WORDS = 12
_FEWEST_DOCSTRINGS = 1500


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


@cache
def docstrings() -> dict[str, tuple[str, ...]]:
    """The words of each function's and class's docstring, by its dotted name."""
    root = Path(sysconfig.get_path("stdlib"))
    found: dict[str, tuple[str, ...]] = {}
    for path in _sources(root):
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        found.update(_documented(ast.parse(path.read_bytes()), module))
    copies = Counter(found.values())  # a docstring that two names share identifies neither
    kept = {
        name: text
        for name, text in sorted(found.items())
        if len(text) >= _FEWEST_WORDS and copies[text] == 1
    }
    if len(kept) < _FEWEST_DOCSTRINGS:
        raise InputError(
            f"The demo found {len(kept)} docstrings in {root}, and needs {_FEWEST_DOCSTRINGS}. "
            "Run it on a Python that ships the standard library's .py files."
        )
    return kept


def _sources(root: Path) -> Iterator[Path]:
    for module in _MODULES.split():
        for path in sorted([*root.glob(f"{module}.py"), *root.glob(f"{module}/**/*.py")]):
            if "test" not in path.relative_to(root).parts:
                yield path


def _documented(
    parent: ast.Module | ast.ClassDef, prefix: str
) -> Iterator[tuple[str, tuple[str, ...]]]:
    for node in parent.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            name = f"{prefix}.{node.name}"
            yield name, tuple(words(ast.get_docstring(node, clean=False) or ""))
            if isinstance(node, ast.ClassDef):
                yield from _documented(node, name)
