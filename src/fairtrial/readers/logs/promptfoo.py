"""promptfoo's JSON output: one document, with a result for each provider, prompt and test."""

import json
from pathlib import Path
from typing import Any

from fairtrial.readers.logs.samples import table_of_samples
from fairtrial.readers.table import Table

_PROVIDER_ERROR = 2  # the `failureReason` of a test that got no reply to grade


def recognizes(document: dict[str, Any]) -> bool:
    summary = document.get("results")
    return isinstance(summary, dict) and "results" in summary


def tasks(documents: list[Any]) -> list[Any]:
    return [result["vars"] for result in documents[0]["results"]["results"]]


def results(documents: list[Any], path: Path) -> Table:
    test_results = documents[0]["results"]["results"]
    prompts = {result["prompt"]["label"] for result in test_results}
    rows = [_row(result, name_prompt=len(prompts) > 1) for result in test_results]
    table = table_of_samples(path, rows)
    table.columns["quality"] = table.columns["scores.success"]
    table.notes.append("Quality is each test's `success`, unless `score` was chosen.")
    return table


def _row(result: dict[str, Any], *, name_prompt: bool) -> dict[str, Any]:
    provider = result["provider"]
    response = result.get("response") or {}
    prompt_suffix = f" / {result['prompt']['label']}" if name_prompt else ""
    row = {
        "system": (provider.get("label") or provider["id"]) + prompt_suffix,
        "task": _task_id(result),
        "scores": {"success": None, "score": None},
        "cost_usd": None,
        "latency_ms": None,
        "tokens": None,
        "output": response.get("output") or result.get("error"),
    }
    if result.get("failureReason") != _PROVIDER_ERROR:
        row["scores"] = {"success": result["success"], "score": result["score"]}
    # The cost and the time of a cached reply are not the model's.
    if not response.get("cached"):
        row["cost_usd"] = result.get("cost")
        row["latency_ms"] = result.get("latencyMs")
        row["tokens"] = (response.get("tokenUsage") or {}).get("total")
    return row


def _task_id(result: dict[str, Any]) -> str:
    """Names a test by its content if it has any, since its index may differ between files."""
    description = (result.get("testCase") or {}).get("description")
    content = [part for part in (description, result.get("vars")) if part]
    return json.dumps(content or result["testIdx"], sort_keys=True, ensure_ascii=False)
