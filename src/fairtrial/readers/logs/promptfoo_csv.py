"""promptfoo's CSV: a row for each test, with its variables and then each provider's columns.

Newer versions follow each output with columns for its status, its scores and the grader's reason.
Older ones write the status and the score in front of the output, as in `[PASS] (1.00) text`.
"""

import re
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.delimited import without_repeat_number
from fairtrial.readers.logs import promptfoo
from fairtrial.readers.outages import is_outage_text
from fairtrial.readers.table import Table

_HEADER = re.compile(r"(\[(?P<provider>[^\]]*)\] )?(?P<prompt>.*)", re.DOTALL)
_MARKED_OUTPUT = re.compile(
    r"\[(?P<status>PASS|FAIL|ERROR)\] ?(\((?P<score>[\d.]+)[^)]*\) ?)?(?P<output>.*)", re.DOTALL
)
_METRIC = "metric: "
_DETAILS = ("status", "score", "named scores", "grader reason", "comment", _METRIC)
_DESCRIPTION = "Description"


def recognizes(table: Table) -> bool:
    return bool(_output_columns(table))


def tasks(table: Table) -> list[Any]:
    names = list(table.columns)
    first_output = next(iter(_output_columns(table)))
    variables = [name for name in names[: names.index(first_output)] if name != _DESCRIPTION]
    return [
        {name: table.columns[name][row] for name in variables} for row in range(len(table.lines))
    ]


def results(table: Table) -> Table:
    outputs = _output_columns(table)
    columns = {}
    for position, output in enumerate(outputs):
        header = _HEADER.fullmatch(without_repeat_number(output))
        assert header is not None  # every part of the pattern is optional
        provider, prompt = header["provider"], header["prompt"]
        columns[output] = promptfoo.PromptColumn(
            provider or prompt, prompt if provider else "", position
        )
    names = promptfoo.system_names(list(columns.values()))

    rows = []
    for row, variables in enumerate(tasks(table)):
        description = table.columns[_DESCRIPTION][row] if _DESCRIPTION in table.columns else None
        task = promptfoo.task_fields(description, variables, row)
        for output, details in outputs.items():
            cells = {_detail(name): table.columns[name][row] for name in details}
            cells["output"] = table.columns[output][row]
            if "status" not in cells and (marked := _MARKED_OUTPUT.fullmatch(cells["output"])):
                cells |= marked.groupdict()
            rows.append({"system": names[columns[output]], **task, **_run(cells)})
    runs = promptfoo.table_of_runs(table.path, rows, names)
    runs.aliases = {names[column]: output for output, column in columns.items()}
    runs.delimiter = table.delimiter
    return runs


def _run(cells: dict[str, Any]) -> dict[str, Any]:
    status = (cells.get("status") or "").strip().upper()
    _, _, old_reason = cells["output"].partition("Fail Reason: ")
    reasons = (cells.get("grader reason"), old_reason, cells["output"])
    missing = None
    if status in ("ERROR", ""):
        missing = promptfoo.PROVIDER_ERROR
    elif status == "FAIL" and any(map(is_outage_text, reasons)):
        missing = promptfoo.GRADER_ERROR
    named = {name.removeprefix(_METRIC): cells[name] for name in cells if name.startswith(_METRIC)}
    scores = promptfoo.scores_of(status, cells.get("score"), named)
    return {
        "scores": dict.fromkeys(scores) if missing else scores,
        "missing": missing,
        "output": cells["output"],
    }


def _output_columns(table: Table) -> dict[str, list[str]]:
    """Returns each column of outputs, with the columns of details that follow it."""
    names = list(table.columns)
    plain_names = [_detail(name) for name in names]
    has_statuses = "named scores" in plain_names and "grader reason" in plain_names
    outputs: dict[str, list[str]] = {}
    details: list[str] = []
    for name, plain_name, following in zip(names, plain_names, [*plain_names[1:], ""], strict=True):
        if (has_statuses and following == "status") or _is_marked(name, table.columns[name]):
            details = outputs[name] = []
        elif plain_name.startswith(_DETAILS):
            details.append(name)
    if has_statuses and (not outputs or any(_detail(name) in _DETAILS for name in outputs)):
        raise InputError(
            f"{table.path} has the columns of promptfoo's CSV in another order, so their providers "
            "cannot be told. Have promptfoo write it again, as CSV or JSON."
        )
    return outputs


def _detail(name: str) -> str:
    """Returns the name of a column of details in lower case, but for that of its metric."""
    kind, colon, metric = without_repeat_number(name).partition(":")
    return kind.lower() + colon + metric


def _is_marked(name: str, cells: list[Any]) -> bool:
    if not name.startswith("[") or not any(cells):
        return False
    return all(map(_MARKED_OUTPUT.match, filter(None, cells)))
