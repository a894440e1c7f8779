"""lm-evaluation-harness's samples_*.jsonl files: a line for each document and answer filter."""

import json
import re
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.logs.samples import table_of_samples
from fairtrial.readers.table import Table

_FILE_NAME = re.compile(r"samples_(?P<benchmark>.+)_(?P<time>\d{4}-\d\d-\d\dT.*)\.jsonl")
_COMMON_METRICS = ("acc", "acc_norm", "exact_match")  # for samples that do not list theirs


def recognizes(document: dict[str, Any]) -> bool:
    return "doc_id" in document and "doc" in document


def tasks(samples: list[Any]) -> list[Any]:
    doc_by_id = {sample["doc_id"]: sample["doc"] for sample in samples}
    return list(doc_by_id.values())


def results(samples: list[Any], path: Path) -> Table:
    system = _model_name(path)
    filters = {sample.get("filter") for sample in samples}
    row_by_id: dict[object, dict[str, Any]] = {}
    for sample in samples:
        doc_id = sample["doc_id"]
        if doc_id not in row_by_id:
            output = str(sample.get("filtered_resps"))
            row_by_id[doc_id] = {"system": system, "task": doc_id, "scores": {}, "output": output}
        row_scores = row_by_id[doc_id]["scores"]
        new_scores = _scores(sample, name_filter=len(filters) > 1)
        if new_scores.keys() & row_scores.keys():
            raise InputError(f"{path} has doc_id {doc_id} twice. Give each task's file by itself.")
        row_scores.update(new_scores)

    table = table_of_samples(path, row_by_id.values())
    file_name = _FILE_NAME.fullmatch(path.name)
    if file_name:
        table.suite = file_name["benchmark"]
    return table


def _scores(sample: dict[str, Any], *, name_filter: bool) -> dict[str, Any]:
    metrics = sample.get("metrics") or [name for name in _COMMON_METRICS if name in sample]
    suffix = f",{sample.get('filter')}" if name_filter else ""
    return {metric + suffix: sample[metric] for metric in metrics}


def _model_name(path: Path) -> Any:
    """Reads the model's name from the results file of the same run, or else uses the file's."""
    file_name = _FILE_NAME.fullmatch(path.name)
    if not file_name:
        return path.stem
    try:
        summary_file = path.with_name(f"results_{file_name['time']}.json")
        return json.loads(summary_file.read_bytes())["model_name"]
    except (OSError, ValueError, KeyError, TypeError):
        return path.stem
