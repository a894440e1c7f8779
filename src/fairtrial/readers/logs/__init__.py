"""Reads the logs of evaluation tools, as results and as tasks.

Each tool has a module with three functions over a file's JSON documents: `recognizes`, `results`
and `tasks`. They index the log freely. A missing part is reported here, in one way for all tools.
promptfoo's CSV has the same three functions, over a table.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers.logs import deepeval, inspect_ai, lm_eval, promptfoo, swe_bench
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
    LogFormat("deepeval", deepeval.recognizes, deepeval.results, deepeval.tasks),
    LogFormat("SWE-bench", swe_bench.recognizes, swe_bench.results, swe_bench.tasks),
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
    _check_is_one_log(log_format, documents, path)
    with _reporting_missing_parts(path, log_format):
        return log_format.results(documents, path)


def logged_tasks(documents: list[Any], path: Path) -> list[Any] | None:
    """Returns the inputs in a tool's log, or None if the file is no such log."""
    if not documents:
        return None
    log_format = format_of(documents[0])
    if log_format is None:
        return None
    _check_is_one_log(log_format, documents, path)
    with _reporting_missing_parts(path, log_format):
        return log_format.tasks(documents)


def _check_is_one_log(log_format: LogFormat, documents: list[Any], path: Path) -> None:
    """Refuses logs that were joined, of which only the first would be read."""
    is_line_of_a_log = "doc_id" in documents[0] or "success" in documents[0]
    if len(documents) > 1 and not is_line_of_a_log:
        raise InputError(
            f"{path} holds {len(documents)} documents, but a log of {log_format.tool} is one. Give "
            "each log in a file of its own."
        )


@contextmanager
def _reporting_missing_parts(path: Path, log_format: LogFormat) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        problem = "a part of it has another form than the tool gives it"
        if isinstance(error, KeyError):
            problem = f"it lacks the field {error.args[0]!r:.60}"
        raise InputError(
            f"{path} looks like a log of {log_format.tool}, but {problem}. Have a recent version "
            "of the tool write it again, with its samples, or give one row a run."
        ) from None
