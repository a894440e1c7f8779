"""lm-evaluation-harness's samples_*.jsonl files: a line for each document and answer filter.

The results_*.json file of the same run, if it is beside them, gives the model's name, the means,
and the metrics that are better when lower.
"""

import json
import re
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.logs.samples import as_text, check_total, content_of, table_of_samples
from fairtrial.readers.systems import file_label
from fairtrial.readers.table import Table
from fairtrial.readers.text import read_text

_FILE_NAME = re.compile(r"samples_(?P<benchmark>.+)_(?P<time>\d{4}-\d\d-\d\dT.*)\.jsonl(\.gz)?")
_COMMON_METRICS = ("acc", "acc_norm", "exact_match")  # for samples that do not list theirs
_OWN_FIELDS = ("resps", "filtered_resps", "arguments", "doc_hash", "metrics", *_COMMON_METRICS)
_NOT_METRICS = ("doc_id", "doc", "target")


def recognizes(document: dict[str, Any]) -> bool:
    # A retrieval data set may have a `doc_id` and a `doc` too, beside its question.
    is_bare = document.keys() <= {*_NOT_METRICS}
    has_own_field = any(name in document for name in _OWN_FIELDS)
    if "model" in document or "system" in document:
        return False
    return "doc_id" in document and "doc" in document and (has_own_field or is_bare)


def tasks(samples: list[Any]) -> list[Any]:
    # The files of several benchmarks may have been joined, and each numbers its own from 0.
    docs = {(sample["doc_id"], as_text(sample["doc"])): sample["doc"] for sample in samples}
    return list(docs.values())


def results(samples: list[Any], path: Path) -> Table:
    file_name = _FILE_NAME.fullmatch(path.name)
    benchmark = file_name["benchmark"] if file_name else ""
    summary = _summary(path.with_name(f"results_{file_name['time']}.json")) if file_name else {}
    system = summary.get("model_name") or file_label(path)
    filters = _filter_of_each(samples, _of_benchmark(summary, "configs", benchmark))
    has_several_filters = len(set(filters)) > 1

    row_by_id: dict[object, dict[str, Any]] = {}
    metric_of_score: dict[str, tuple[str, str]] = {}  # with its filter
    for sample, answer_filter in zip(samples, filters, strict=True):
        doc_id = sample["doc_id"]
        content = content_of(sample["doc"])
        output = str(sample.get("filtered_resps"))
        new_row = {"system": system, "task": doc_id, "content": content, "output": output}
        row = row_by_id.setdefault(doc_id, {**new_row, "scores": {}})
        for metric in _metrics(sample):
            name = f"{metric},{answer_filter}" if has_several_filters else metric
            if name in row["scores"] or row["content"] != content:
                raise InputError(
                    f"{path} has doc_id {doc_id} twice, as if several files had been joined. Give "
                    "each samples file as the harness wrote it."
                )
            row["scores"][name] = sample[metric]
            metric_of_score[name] = (metric, answer_filter)

    table = table_of_samples(path, row_by_id.values())
    table.suite = benchmark
    table.settings = as_text([(summary.get("config") or {}).get("gen_kwargs")])
    _choose_scores(table, metric_of_score, lists_metrics="metrics" in samples[0])
    _apply_summary(table, metric_of_score, summary, benchmark)
    return table


def _metrics(sample: dict[str, Any]) -> list[str]:
    return sample.get("metrics") or [
        name
        for name, value in sample.items()
        if name not in _NOT_METRICS and isinstance(value, int | float)
    ]


def _filter_of_each(samples: list[Any], config: dict[str, Any]) -> list[str]:
    """Names each sample's filter. Until late 2024, the harness wrote them in turn, unnamed."""
    if "filter" in samples[0]:
        return [sample.get("filter") for sample in samples]
    seen: Counter[object] = Counter()
    turns = []
    for sample in samples:
        turns.append(seen[sample["doc_id"]])
        seen[sample["doc_id"]] += 1
    count = max(seen.values())
    names = [entry["name"] for entry in config.get("filter_list") or ()]
    if len(names) != count:
        names = [f"filter{turn + 1}" for turn in range(count)] if count > 1 else ["none"]
    return [names[turn] for turn in turns]


def _choose_scores(
    table: Table, metric_of_score: dict[str, tuple[str, str]], *, lists_metrics: bool
) -> None:
    """Leaves out the metrics that exist only for a whole corpus, such as BLEU."""
    for name in list(metric_of_score):
        if any(isinstance(cell, list | dict) for cell in table.columns.get(f"scores.{name}", ())):
            del table.columns[f"scores.{name}"], metric_of_score[name]
            table.notes.append(f"{name!r} is left out: it is not one number for each sample.")
    if not metric_of_score:
        raise InputError(
            f"{table.path} has no metric with one number for each sample, such as acc or "
            "exact_match. Score each sample, and give one row a run."
        )
    common = [name for name, (metric, _) in metric_of_score.items() if metric in _COMMON_METRICS]
    table.score_names = common if common and not lists_metrics else list(metric_of_score)


def _apply_summary(
    table: Table,
    metric_of_score: dict[str, tuple[str, str]],
    summary: dict[str, Any],
    benchmark: str,
) -> None:
    documents = _of_benchmark(summary, "n-samples", benchmark).get("effective")
    check_total(table, "its number of samples", stated=documents, found=len(table.lines))
    higher_is_better = _of_benchmark(summary, "higher_is_better", benchmark)
    means = _of_benchmark(summary, "results", benchmark)
    for name, (metric, answer_filter) in metric_of_score.items():
        column = f"scores.{name}"
        if higher_is_better.get(metric) is not None:
            table.lower_is_better[column] = not higher_is_better[metric]
        if values := [cell for cell in table.columns[column] if isinstance(cell, int | float)]:
            stated = means.get(f"{metric},{answer_filter}")
            check_total(table, f"the mean of {name!r}", stated=stated, found=fmean(values))


def _summary(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        return dict(json.loads(read_text(file)))
    except (ValueError, TypeError):
        raise InputError(
            f"{file} says how to read the samples beside it, but is damaged. Copy it again, or "
            "remove it."
        ) from None


def _of_benchmark(summary: dict[str, Any], key: str, benchmark: str) -> dict[str, Any]:
    return (summary.get(key) or {}).get(benchmark) or {}
