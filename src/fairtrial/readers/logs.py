"""The logs of Inspect AI, promptfoo and lm-evaluation-harness, as results and as tasks."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.readers.table import Table, of_records

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_PROVIDER_ERROR = 2  # promptfoo's failureReason
_SAMPLES = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT.*)\.jsonl")


def tool_of(first: Any) -> str | None:
    """Which tool wrote a file that starts with this value."""
    if not isinstance(first, dict):
        return None
    if isinstance(first.get("eval"), dict) and "version" in first:
        return "Inspect AI"
    if isinstance(inner := first.get("results"), dict) and "results" in inner:
        return "promptfoo"
    return "lm-evaluation-harness" if {"doc_id", "doc"} <= first.keys() else None


def logged_results(values: list[Any], path: Path) -> Table:
    tool = tool_of(values[0])
    with _shaped(path, tool):
        if tool == "lm-evaluation-harness":
            return _harness(values, path)
        return (_inspect if tool == "Inspect AI" else _promptfoo)(values[0], path)


def logged_tasks(values: list[Any], path: Path) -> list[Any] | None:
    """The inputs in a tool's log, once each; None if it is no such log."""
    if (tool := tool_of(next(iter(values), None))) is None:
        return None
    with _shaped(path, tool):
        if tool == "promptfoo":
            return [each["vars"] for each in values[0]["results"]["results"]]
        if tool == "lm-evaluation-harness":
            return [*{each["doc_id"]: each["doc"] for each in values}.values()]
        fields, samples = ("id", "input", "choices", "target", "metadata"), values[0]["samples"]
        return [
            *{s["id"]: {n: s[n] for n in fields if s.get(n) is not None} for s in samples}.values()
        ]


@contextmanager
def _shaped(path: Path, tool: str | None) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} looks like a log of {tool}, but lacks a part of one ({error!r:.80}). Have the "
            "tool write it again, with its samples."
        ) from None


def _table(path: Path, rows: list[dict[str, Any]], notes: list[str], suite: str = "") -> Table:
    table = of_records(path, enumerate(rows, 1), "sample")
    for name in [name for name in table.columns if name.startswith("scores.")]:
        table.scores = [*(table.scores or ()), name.removeprefix("scores.")]
    if not table.scores:
        raise InputError(f"{path} has no scored sample. Score it first, or run it with a scorer.")
    table.notes, table.suite = notes, suite
    return table


def _inspect(log: dict[str, Any], path: Path) -> Table:
    about, rows, errors = log["eval"], dict[tuple[str, int], Any](), 0
    epochs = (about.get("config") or {}).get("epochs") or 1
    for id in (about.get("dataset") or {}).get("sample_ids") or ():
        rows |= {(str(id), epoch): dict[str, Any]() for epoch in range(1, epochs + 1)}
    for sample in log["samples"]:
        scores: dict[str, Any] = {}
        for name, score in (sample.get("scores") or {}).items():
            value = score.get("value")
            parts = (
                {f"{name}.{k}": v for k, v in value.items()}
                if isinstance(value, dict)
                else {name: value}
            )
            scores |= {n: _GRADES.get(v, v) if isinstance(v, str) else v for n, v in parts.items()}
        usage, seconds = (sample.get("model_usage") or {}).values(), sample.get("total_time")
        costs = [each.get("total_cost") for each in usage]
        output = sample.get("output") or {}
        said = [each["message"]["content"] for each in output.get("choices") or ()][:1]
        errors += bool(sample.get("error") and not scores)
        rows[str(sample["id"]), sample["epoch"]] = {
            "scores": scores,
            "digest": address("sample", [sample.get("target"), _words(sample.get("input"))])[:8],
            "cost_usd": sum(costs) if costs and None not in costs else None,
            "tokens": sum(each["total_tokens"] for each in usage) if usage else None,
            "latency_ms": None if seconds is None else 1000 * seconds,
            "output": (sample.get("error") or {}).get("message")
            or output.get("completion")
            or next(iter(said), None),
        }
    notes = [f"{errors:,} samples ended in an error, and count as missing."] * bool(errors)
    if (status := log.get("status", "started")) != "success":
        notes.append(f"The log's status is {status!r}. Samples that it lacks count as missing.")
    named = [
        {"system": about["model"], "task": id, "repetition": n, **row}
        for (id, n), row in rows.items()
    ]
    return _table(path, named, notes, about["task"])


def _words(given: Any) -> Any:
    """An input without the ids that its messages get in each run."""
    return [each.get("content") for each in given] if isinstance(given, list) else given


def _promptfoo(log: dict[str, Any], path: Path) -> Table:
    results, rows = log["results"]["results"], []
    several = len({each["prompt"]["label"] for each in results}) > 1
    for each in results:
        provider, response = each["provider"], each.get("response") or {}
        failed = each.get("failureReason") == _PROVIDER_ERROR
        fresh = not response.get("cached")  # a cached reply's cost and time are not the model's
        case = [(each.get("testCase") or {}).get("description"), each.get("vars")]
        rows.append(
            {
                "system": (provider.get("label") or provider["id"])
                + f" / {each['prompt']['label']}" * several,
                "task": json.dumps(
                    [*filter(None, case)] or each["testIdx"], sort_keys=True, ensure_ascii=False
                ),
                "scores": {name: None if failed else each[name] for name in ("success", "score")},
                "cost_usd": each.get("cost") if fresh else None,
                "latency_ms": each.get("latencyMs") if fresh else None,
                "tokens": (response.get("tokenUsage") or {}).get("total") if fresh else None,
                "output": response.get("output") or each.get("error"),
            }
        )
    table = _table(path, rows, ["Quality is each test's `success`, unless `score` was chosen."])
    table.columns["quality"] = table.columns["scores.success"]
    return table


def _harness(samples: list[dict[str, Any]], path: Path) -> Table:
    system, named = path.stem, _SAMPLES.fullmatch(path.name)
    if named:
        with suppress(OSError, ValueError, KeyError, TypeError):
            system = json.loads(path.with_name(f"results_{named[2]}.json").read_bytes())[
                "model_name"
            ]
    several, rows = len({each.get("filter") for each in samples}) > 1, dict[object, Any]()
    for each in samples:
        blank = {"system": system, "task": each["doc_id"], "scores": {}}
        row = rows.setdefault(each["doc_id"], blank | {"output": str(each.get("filtered_resps"))})
        names = each.get("metrics") or [n for n in ("acc", "acc_norm", "exact_match") if n in each]
        scores = {name + f",{each.get('filter')}" * several: each[name] for name in names}
        if scores.keys() & row["scores"].keys():
            raise InputError(
                f"{path} has doc_id {each['doc_id']} twice. Give each task's file by itself."
            )
        row["scores"] |= scores
    return _table(path, [*rows.values()], [], named[1] if named else "")
