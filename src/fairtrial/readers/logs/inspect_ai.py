"""Inspect AI's logs: one document, with a sample for each id and epoch."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from fairtrial.core.address import address
from fairtrial.readers.logs.samples import (
    as_text,
    check_total,
    content_of,
    feedback_of,
    table_of_samples,
)
from fairtrial.readers.table import Table

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # correct, partial, incorrect, no answer
_TASK_FIELDS = ("id", "input", "choices", "target", "metadata")
_NOT_A_JUDGEMENT = ("grader_failed", "scoring_failed", "excluded")  # a score's `reason`
_NO_GRADE = "Grade not found in model output"  # which older versions scored as incorrect
_MEANS = ("accuracy", "mean")  # the metrics that are a plain mean of the samples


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
    for sample in log["samples"]:
        runs[str(sample["id"]), sample["epoch"]] = _run(sample)
    rows = [
        {"system": spec["model"], "task": sample_id, "repetition": epoch, **run}
        for (sample_id, epoch), run in runs.items()
    ]
    table = table_of_samples(path, rows)
    table.suite = str(spec["task"])
    table.settings = as_text([spec.get("model_generate_config"), spec.get("model_args")])
    table.lower_is_better = dict.fromkeys(_graded_by_letter(log["samples"]), False)
    status = log.get("status", "started")
    if status != "success":
        table.notes.append(
            f"The log's status is {status!r}. Samples that it lacks count as missing."
        )
    _add_reductions(table, log)
    _check_totals(table, log.get("results") or {})
    return table


def _planned_runs(spec: dict[str, Any]) -> dict[tuple[str, int], dict[str, Any]]:
    """Returns an empty run for each id and epoch, so that one that never ran counts as missing."""
    epochs = (spec.get("config") or {}).get("epochs") or 1
    sample_ids = (spec.get("dataset") or {}).get("sample_ids") or ()
    return {
        (str(sample_id), epoch): {} for sample_id in sample_ids for epoch in range(1, epochs + 1)
    }


def _run(sample: dict[str, Any]) -> dict[str, Any]:
    identity = {"digest": _digest(sample), "content": _content(sample)}
    if sample.get("invalidation"):
        return {**identity, "missing": "were invalidated"}

    scores: dict[str, Any] = {}
    missing = None
    for scorer, score in (sample.get("scores") or {}).items():
        if _is_judgement(score):
            scores |= _values(scorer, score.get("value"))
        else:
            missing = f"got no grade from {scorer!r}"
    error = (sample.get("error") or {}).get("message")
    if sample.get("error") and not scores:
        missing = "ended in an error"
    run = {**identity, "scores": scores, "missing": missing, "error": error}
    run["output"] = error or _reply(sample)
    graded = sample.get("scores") or {}
    run["feedback"] = feedback_of({name: graded[name].get("explanation") for name in graded})
    # The cost and the time of a cached reply are not the model's.
    if not any(event.get("cache") == "read" for event in sample.get("events") or ()):
        run |= _usage(sample)
    return run


def _usage(sample: dict[str, Any]) -> dict[str, Any]:
    usages = (sample.get("model_usage") or {}).values()
    costs = [usage.get("total_cost") for usage in usages]
    cost_is_known = bool(costs) and None not in costs
    seconds = sample.get("total_time")
    return {
        "cost_usd": sum(costs) if cost_is_known else None,
        "tokens": sum(usage["total_tokens"] for usage in usages) if usages else None,
        "latency_ms": None if seconds is None else 1000 * seconds,
    }


def _is_judgement(score: dict[str, Any]) -> bool:
    explanation = score.get("explanation") or ""
    return score.get("reason") not in _NOT_A_JUDGEMENT and not explanation.startswith(_NO_GRADE)


def _values(scorer: str, value: Any) -> dict[str, Any]:
    """Returns a scorer's value by its name. One that gives a dict has a score for each key."""
    if isinstance(value, dict):
        return {f"{scorer}.{key}": _grade_to_number(part) for key, part in value.items()}
    return {scorer: _grade_to_number(value)}


def _grade_to_number(value: Any) -> Any:
    if isinstance(value, str):
        return _GRADES.get(value, value)
    return value


def _graded_by_letter(samples: list[Any]) -> set[str]:
    """The columns in which "correct" is the good result, whatever the scorer is called."""
    return {
        f"scores.{scorer}"
        for sample in samples
        for scorer, score in (sample.get("scores") or {}).items()
        if score.get("value") in tuple(_GRADES)
    }


def _content(sample: dict[str, Any]) -> str:
    """What was asked. A system message is the system's own, and choices may have been shuffled."""
    question = sample.get("input")
    if isinstance(question, list):
        texts = (as_text(turn.get("content")) for turn in question if turn.get("role") != "system")
        question = "\n".join(texts)
    target = sample.get("target")
    if choices := sample.get("choices"):
        by_letter = {chr(ord("A") + index): choice for index, choice in enumerate(choices)}
        letters = target if isinstance(target, list) else [target]
        target = [
            sorted(by_letter.get(letter, letter) for letter in map(str, letters)),
            sorted(choices),
        ]
    return content_of(question, target)


def _digest(sample: dict[str, Any]) -> str:
    """Hashes a sample's target and input, to recognize it under another benchmark's name."""
    sample_input = sample.get("input")
    if isinstance(sample_input, list):
        # Messages get new ids in each run, so only their content is hashed.
        sample_input = [message.get("content") for message in sample_input]
    return address("sample", [sample.get("target"), sample_input])[:8]


def _reply(sample: dict[str, Any]) -> Any:
    output = sample.get("output") or {}
    replies = [choice["message"]["content"] for choice in output.get("choices") or ()]
    return output.get("completion") or (replies[0] if replies else None)


def _add_reductions(table: Table, log: dict[str, Any]) -> None:
    """Offers each score as the log reduced its epochs, in a column named `SCORER/REDUCER`.

    The mean of the epochs stays the default: it is what one run in production can expect.
    """
    config = log["eval"].get("config") or {}
    reducers = [name for name in config.get("epochs_reducer") or () if name != "mean"]
    if not reducers or (config.get("epochs") or 1) == 1:
        return
    values_by_column: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for reduction in log.get("reductions") or ():
        reducer = reduction.get("reducer") or reducers[0]
        for sample in reduction["samples"]:
            for name, value in _values(reduction["scorer"], sample.get("value")).items():
                values_by_column[name, reducer][str(sample["sample_id"])] = value

    tasks = table.columns["task"]
    offered = []
    for (name, reducer), value_by_task in values_by_column.items():
        if reducer not in reducers or f"scores.{name}" not in table.columns:
            continue
        # An epoch with no score might have changed the best or the worst of them.
        for task, score in zip(tasks, table.columns[f"scores.{name}"], strict=True):
            if score is None or score != score:  # NaN
                value_by_task[task] = None
        offered.append(f"{name}/{reducer}")
        table.columns[offered[-1]] = [value_by_task.get(task) for task in tasks]
    note = f"The log reduces epochs by {' and '.join(reducers)}. A plain score is their mean."
    if offered:
        note += f" For the log's measure, give --column quality={offered[0]}."
    table.notes.append(note)


def _check_totals(table: Table, totals: dict[str, Any]) -> None:
    if not totals:
        return
    samples = len(table.lines)
    check_total(table, "its number of runs", stated=totals.get("total_samples"), found=samples)
    for score in totals.get("scores") or ():
        name = score["name"]
        if f"scores.{name}" not in table.columns:
            name = f"{score.get('scorer')}.{name}"
        reducer = score.get("reducer") or "mean"
        column = f"scores.{name}" if reducer == "mean" else f"{name}/{reducer}"
        if column not in table.columns:
            continue
        for metric in _MEANS:
            stated = (score.get("metrics") or {}).get(metric, {}).get("value")
            # A column of words has no mean to check.
            with suppress(TypeError, ValueError):
                found = _mean_of_tasks(table, column)
                check_total(table, f"the {metric} of {name!r}", stated=stated, found=found)


def _mean_of_tasks(table: Table, column: str) -> float:
    values_by_task = defaultdict(list)
    for task, value in zip(table.columns["task"], table.columns[column], strict=True):
        if value is not None and value == value:  # not NaN
            values_by_task[task].append(float(value))
    return fmean(map(fmean, values_by_task.values()))
