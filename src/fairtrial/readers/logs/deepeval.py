"""deepeval's test runs: one document, with a test case for each input or conversation."""

from pathlib import Path
from typing import Any

from fairtrial.readers.logs.samples import as_text, check_total, feedback_of, table_of_samples
from fairtrial.readers.systems import file_label
from fairtrial.readers.table import Table

_WRAPPER = "testRunData"  # in the file of the latest run
_TASK_FIELDS = ("input", "expectedOutput", "context", "scenario", "expectedOutcome")


def recognizes(document: dict[str, Any]) -> bool:
    run = document.get(_WRAPPER, document)
    own_keys = ("conversationalTestCases", "metricsScores", "testPassed")
    return isinstance(run, dict) and "testCases" in run and any(key in run for key in own_keys)


def tasks(documents: list[Any]) -> list[Any]:
    return [_task(case) for case in _cases(documents[0])]


def results(documents: list[Any], path: Path) -> Table:
    run = documents[0].get(_WRAPPER, documents[0])
    cases = _cases(run)
    table = table_of_samples(path, [{"system": file_label(path), **_run(case)} for case in cases])
    table.score_names = ["success"]
    for case in cases:
        for metric in _metrics(case):
            lower_is_better = _passes_when_lower(metric)
            if lower_is_better is not None:
                table.lower_is_better[f"scores.{_name(metric)}"] = lower_is_better
    for outcome, key in ((True, "testPassed"), (False, "testFailed")):
        found = sum(case.get("success") is outcome for case in cases)
        check_total(table, key, stated=run.get(key), found=found)
    return table


def _cases(document: dict[str, Any]) -> list[Any]:
    run = document.get(_WRAPPER, document)
    return [*run["testCases"], *(run.get("conversationalTestCases") or ())]


def _task(case: dict[str, Any]) -> dict[str, Any]:
    task = {name: case[name] for name in _TASK_FIELDS if case.get(name) is not None}
    if "input" not in task and "scenario" not in task:
        # Later turns of a conversation depend on the system's replies.
        turns = case.get("turns") or case.get("testCases") or ()
        openings = (
            turn.get("input") or turn["content"]
            for turn in turns
            if turn.get("role") != "assistant"
        )
        task["input"] = next(openings, case["name"])
    return task


def _run(case: dict[str, Any]) -> dict[str, Any]:
    task = _task(case)
    metrics = _metrics(case)
    scores = {
        _name(metric): None if metric.get("error") else metric.get("score") for metric in metrics
    }
    # A metric that could not be measured fails its test case, unless it is marked as flaky.
    grader_failed = any(metric.get("error") and not metric.get("flaky") for metric in metrics)
    seconds = case.get("completionTime")
    # A test case's name is its position, or that of the test function.
    content = as_text(task["input"] if task.keys() == {"input"} else task)
    return {
        "task": content,
        "content": content,
        "input": task.get("input") or task.get("scenario"),
        "name": case.get("name"),
        "scores": {"success": None if grader_failed else case.get("success"), **scores},
        "missing": "got no grade, because a metric failed" if grader_failed else None,
        "output": case.get("actualOutput"),
        "feedback": feedback_of({_name(metric): metric.get("reason") for metric in metrics}),
        # `evaluationCost` and `runDuration` are those of the grading.
        "cost_usd": case.get("tokenCost"),
        "latency_ms": None if seconds is None else 1000 * seconds,
    }


def _metrics(case: dict[str, Any]) -> list[Any]:
    return case.get("metricsData") or case.get("metricsMetadata") or []


def _name(metric: dict[str, Any]) -> str:
    return str(metric.get("name") or metric["metric"])


def _passes_when_lower(metric: dict[str, Any]) -> bool | None:
    """Reads a metric's direction off its verdict, since that of Bias differs between versions."""
    score, threshold, success = (metric.get(key) for key in ("score", "threshold", "success"))
    if score is None or threshold is None or success is None or metric.get("error"):
        return None
    if score == threshold:
        return None
    return bool((score < threshold) == success)
