"""promptfoo's output in JSON, YAML or JSON Lines: a result for each provider, prompt and test.

A provider with a prompt is one column of promptfoo's table, and one system here.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers.logs.samples import as_text, check_total, content_of, table_of_samples
from fairtrial.readers.outages import is_outage_text
from fairtrial.readers.table import Table

PROVIDER_ERROR = "ended in an error"
GRADER_ERROR = "got no grade, because the grader failed"

_ERROR_REASON = 2  # the `failureReason` of a test that got no reply to grade
_PROMPT_FILE = re.compile(r"(\S+\.\w{1,8}(:\w+)?): .*", re.DOTALL)  # "path: its whole text"


class PromptColumn(NamedTuple):
    provider: str
    prompt: str
    position: int | None  # which tells two configs of one provider apart


def recognizes(document: dict[str, Any]) -> bool:
    summary = document.get("results")
    if isinstance(summary, dict):
        return "results" in summary
    if isinstance(summary, list):  # the summary alone, as the Node library returns it
        return bool(summary) and _is_result(summary[0])
    return _is_result(document)


def _is_result(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("prompt"), dict):
        return False
    return "success" in value and ("vars" in value or "testCase" in value)


def _summary(documents: list[Any]) -> dict[str, Any]:
    first = documents[0]
    if "results" not in first:
        return {"results": documents}
    return dict(first["results"] if isinstance(first["results"], dict) else first)


def tasks(documents: list[Any]) -> list[Any]:
    return [_variables(result) for result in _summary(documents)["results"]]


def results(documents: list[Any], path: Path) -> Table:
    summary = _summary(documents)
    test_results = summary["results"]
    _check_columns_can_be_told(summary, path)
    columns = [_column(result) for result in test_results]
    names = system_names(columns)
    rows = [
        {"system": names[column], **_run(result)}
        for column, result in zip(columns, test_results, strict=True)
    ]
    table = table_of_runs(path, rows, names)
    table.aliases = {name: f"{column.provider} / {column.prompt}" for column, name in names.items()}

    stats = summary.get("stats") or {}
    passes = sum(bool(result["success"]) for result in test_results)
    check_total(table, "its number of passes", stated=stats.get("successes"), found=passes)
    if "successes" in stats:
        runs = sum(stats.get(outcome) or 0 for outcome in ("successes", "failures", "errors"))
        check_total(table, "its number of runs", stated=runs, found=len(test_results))
    return table


def system_names(columns: Sequence[PromptColumn]) -> dict[PromptColumn, str]:
    """Names each column by its provider, and by as much more as it takes to tell them apart."""
    distinct = sorted(dict.fromkeys(columns), key=lambda column: column.position or 0)
    short_prompts = {
        column.prompt: _PROMPT_FILE.sub(r"\1", column.prompt, 1) for column in distinct
    }
    if len(set(short_prompts.values())) < len(short_prompts):
        short_prompts = {prompt: prompt for prompt in short_prompts}
    names = {}
    for column in distinct:
        prompt = f" / {short_prompts[column.prompt]}" if len(short_prompts) > 1 else ""
        names[column] = column.provider + prompt

    namesakes = Counter(names.values())
    seen: Counter[str] = Counter()
    for column, name in names.items():
        if namesakes[name] > 1:
            seen[name] += 1
            names[column] = f"{name} #{seen[name]}"
    return names


def table_of_runs(path: Path, rows: list[dict[str, Any]], names: dict[PromptColumn, str]) -> Table:
    table = table_of_samples(path, rows)
    table.columns["quality"] = table.columns["scores.success"]
    if len({(column.provider, column.prompt) for column in names}) < len(names):
        table.notes.append(
            "A provider is listed several times with no label, so its configs are numbered in "
            "the order of the list, from #1."
        )
    return table


def task_fields(description: Any, variables: Any, otherwise: Any) -> dict[str, Any]:
    """Names a test by its content if it has any, since its index may differ between files."""
    parts = [part for part in (description, variables) if part]
    return {
        "task": json.dumps(parts or otherwise, sort_keys=True, ensure_ascii=False, default=str),
        # A description may be a position too: tests from a CSV file are "Row #1" and so on.
        "content": content_of(variables) if variables else None,
        "description": description,
        "vars": variables or {},
    }


def scores_of(success: Any, score: Any, named: dict[str, Any]) -> dict[str, Any]:
    own = {"success": success, "score": score}
    return own | {f"named_{name}" if name in own else name: named[name] for name in named}


def _column(result: dict[str, Any]) -> PromptColumn:
    provider = result["provider"]
    if isinstance(provider, dict):
        provider = provider.get("label") or provider["id"]
    return PromptColumn(provider, _prompt_label(result["prompt"]), result.get("promptIdx"))


def _prompt_label(prompt: dict[str, Any]) -> str:
    return str(prompt["label"] if "label" in prompt else prompt["display"])  # as version 2 has it


def _check_columns_can_be_told(summary: dict[str, Any], path: Path) -> None:
    """Refuses an old file with two configs of one provider, whose results look alike."""
    head = ((summary.get("table") or {}).get("head") or {}).get("prompts") or ()
    if any("promptIdx" in result for result in summary["results"]):
        return
    columns = [(prompt.get("provider"), _prompt_label(prompt)) for prompt in head]
    for (provider, _), count in Counter(columns).items():
        if provider and count > 1:
            raise InputError(
                f"{path} lists the provider {provider!r} several times, and does not say which "
                "results are whose. Give each a label in promptfoo's config, and run it again."
            )


def _variables(result: dict[str, Any]) -> Any:
    return result["vars"] if "vars" in result else result["testCase"].get("vars", {})


def _run(result: dict[str, Any]) -> dict[str, Any]:
    response = result.get("response") or {}
    test = result.get("testCase") or {}
    variables = result.get("vars") or test.get("vars")
    missing = _why_missing(result)
    scores = scores_of(result["success"], result.get("score"), result.get("namedScores") or {})
    run = {
        **task_fields(
            test.get("description"), variables, test.get("assert") or result.get("testIdx")
        ),
        "scores": dict.fromkeys(scores) if missing else scores,
        "missing": missing,
        "output": response.get("output") or result.get("error"),
        "feedback": as_text((result.get("gradingResult") or {}).get("reason")) or None,
        "cost_usd": None,
        "latency_ms": None,
        "tokens": None,
    }
    # The cost and the time of a cached reply, or of a failed call, are not the model's.
    if not response.get("cached") and missing != PROVIDER_ERROR:
        # For a model that it has no price for, promptfoo writes 0 here and nothing in the response.
        run["cost_usd"] = result.get("cost") or response.get("cost")
        run["latency_ms"] = result.get("latencyMs")
        run["tokens"] = (response.get("tokenUsage") or {}).get("total") or None
    return run


def _why_missing(result: dict[str, Any]) -> str | None:
    response = result.get("response") or {}
    if result.get("failureReason") == _ERROR_REASON or response.get("error"):
        return PROVIDER_ERROR
    if "failureReason" not in result and result.get("error") and not response:
        return PROVIDER_ERROR
    if _grader_failed(result.get("gradingResult") or {}):
        return GRADER_ERROR
    return None


def _grader_failed(grading: dict[str, Any]) -> bool:
    if (grading.get("metadata") or {}).get("graderError"):
        return True
    # Older versions, and some kinds of assertion, give only the grader's error as their reason.
    if not grading.get("pass") and is_outage_text(grading.get("reason")):
        return True
    return any(_grader_failed(part or {}) for part in grading.get("componentResults") or ())
