"""Inspect AI's logs: one document, with a sample for each id and epoch."""

from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.readers.logs.samples import table_of_samples
from fairtrial.readers.table import Table

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # correct, partial, incorrect, no answer
_TASK_FIELDS = ("id", "input", "choices", "target", "metadata")


def recognizes(document: dict[str, Any]) -> bool:
    return isinstance(document.get("eval"), dict) and "version" in document


def tasks(documents: list[Any]) -> list[Any]:
    task_by_id = {}
    for sample in documents[0]["samples"]:
        sample_id = sample["id"]
        task_by_id[sample_id] = {
            name: sample[name] for name in _TASK_FIELDS if sample.get(name) is not None
        }
    return list(task_by_id.values())


def results(documents: list[Any], path: Path) -> Table:
    log = documents[0]
    spec = log["eval"]
    runs = _planned_runs(spec)
    errors = 0
    for sample in log["samples"]:
        run = _run(sample)
        runs[str(sample["id"]), sample["epoch"]] = run
        if sample.get("error") and not run["scores"]:
            errors += 1

    rows = [
        {"system": spec["model"], "task": sample_id, "repetition": epoch, **run}
        for (sample_id, epoch), run in runs.items()
    ]
    suite = spec["task"]
    table = table_of_samples(path, rows)
    table.suite = suite
    if errors:
        table.notes.append(f"{errors:,} samples ended in an error, and count as missing.")
    status = log.get("status", "started")
    if status != "success":
        table.notes.append(
            f"The log's status is {status!r}. Samples that it lacks count as missing."
        )
    return table


def _planned_runs(spec: dict[str, Any]) -> dict[tuple[str, int], dict[str, Any]]:
    """Returns an empty run for each id and epoch, so that one that never ran counts as missing."""
    epochs = (spec.get("config") or {}).get("epochs") or 1
    sample_ids = (spec.get("dataset") or {}).get("sample_ids") or ()
    return {
        (str(sample_id), epoch): {} for sample_id in sample_ids for epoch in range(1, epochs + 1)
    }


def _run(sample: dict[str, Any]) -> dict[str, Any]:
    scores = _scores(sample)
    usages = (sample.get("model_usage") or {}).values()
    costs = [usage.get("total_cost") for usage in usages]
    cost_is_known = bool(costs) and None not in costs
    seconds = sample.get("total_time")
    return {
        "scores": scores,
        "digest": _digest(sample),
        "cost_usd": sum(costs) if cost_is_known else None,
        "tokens": sum(usage["total_tokens"] for usage in usages) if usages else None,
        "latency_ms": None if seconds is None else 1000 * seconds,
        "output": _output(sample),
    }


def _scores(sample: dict[str, Any]) -> dict[str, Any]:
    """Returns each scorer's value. A scorer that gives a dict has a score for each key."""
    scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        if isinstance(value, dict):
            for key, part in value.items():
                scores[f"{scorer}.{key}"] = _grade_to_number(part)
        else:
            scores[scorer] = _grade_to_number(value)
    return scores


def _grade_to_number(value: Any) -> Any:
    if isinstance(value, str):
        return _GRADES.get(value, value)
    return value


def _digest(sample: dict[str, Any]) -> str:
    """Hashes a sample's target and input, to recognize it under another benchmark's name."""
    sample_input = sample.get("input")
    if isinstance(sample_input, list):
        # Messages get new ids in each run, so only their content is hashed.
        sample_input = [message.get("content") for message in sample_input]
    return address("sample", [sample.get("target"), sample_input])[:8]


def _output(sample: dict[str, Any]) -> Any:
    """Returns what to show of a sample: its error, or else the model's reply."""
    output = sample.get("output") or {}
    replies = [choice["message"]["content"] for choice in output.get("choices") or ()]
    first_reply = replies[0] if replies else None
    error_message = (sample.get("error") or {}).get("message")
    return error_message or output.get("completion") or first_reply
