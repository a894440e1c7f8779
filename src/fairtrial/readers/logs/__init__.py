"""Reads the logs of evaluation tools, as results and as tasks.

Each tool has a module with three functions over a file's JSON documents: `recognizes`, `results`
and `tasks`. They index the log freely. A missing part is reported here, in one way for all tools.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers.logs import inspect_ai, lm_eval, promptfoo
from fairtrial.readers.table import Table


class LogFormat(NamedTuple):
    tool: str
    recognizes: Callable[[dict[str, Any]], bool]  # given the file's first document
    results: Callable[[list[Any], Path], Table]
    tasks: Callable[[list[Any]], list[Any]]


_FORMATS = (
    LogFormat("Inspect AI", inspect_ai.recognizes, inspect_ai.results, inspect_ai.tasks),
    LogFormat("promptfoo", promptfoo.recognizes, promptfoo.results, promptfoo.tasks),
    LogFormat("lm-evaluation-harness", lm_eval.recognizes, lm_eval.results, lm_eval.tasks),
)


def format_of(first_document: Any) -> LogFormat | None:
    """Returns the format of a file that starts with this document, if it is a tool's log."""
    if isinstance(first_document, dict):
        for log_format in _FORMATS:
            if log_format.recognizes(first_document):
                return log_format
    return None


def logged_results(log_format: LogFormat, documents: list[Any], path: Path) -> Table:
    """Returns the runs in a tool's log, one to a row."""
    with _reporting_missing_parts(path, log_format):
        return log_format.results(documents, path)


def logged_tasks(documents: list[Any], path: Path) -> list[Any] | None:
    """Returns the inputs in a tool's log, or None if the file is no such log."""
    if not documents:
        return None
    log_format = format_of(documents[0])
    if log_format is None:
        return None
    with _reporting_missing_parts(path, log_format):
        return log_format.tasks(documents)


@contextmanager
def _reporting_missing_parts(path: Path, log_format: LogFormat) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} looks like a log of {log_format.tool}, but lacks a part of one "
            f"({error!r:.80}). Have the tool write it again, with its samples."
        ) from None
