"""The report of the SWE-bench harness, which lists the instances' ids by outcome."""

from pathlib import Path
from typing import Any

from fairtrial.readers.logs.samples import check_total, table_of_samples
from fairtrial.readers.systems import file_label
from fairtrial.readers.table import Table

# The score of each list `OUTCOME_ids`. An id in several lists has the outcome that is last here.
# An error may be a patch that did not apply or a container that did not start, so it is unknown.
_SCORES = {"unresolved": 0, "empty_patch": 0, "error": None, "infra_failure": None, "resolved": 1}


def recognizes(document: dict[str, Any]) -> bool:
    return "resolved_ids" in document and "unresolved_ids" in document


def tasks(documents: list[Any]) -> list[Any]:
    report = documents[0]
    ids = {*_outcomes(report), *report.get("incomplete_ids", ())}
    return [{"instance_id": instance} for instance in sorted(ids)]


def results(documents: list[Any], path: Path) -> Table:
    report = documents[0]
    outcomes = _outcomes(report)
    rows = [
        {"system": file_label(path), "task": instance, "scores": {"resolved": outcome}}
        for instance, outcome in sorted(outcomes.items())
    ]
    table = table_of_samples(path, rows)
    table.grades = dict(_SCORES)
    counted = list(outcomes.values())
    for outcome, score in _SCORES.items():
        if score is None and outcome in counted:
            table.notes.append(
                f"{counted.count(outcome):,} instances are in {outcome}_ids. The harness counts "
                f"them as not resolved; here they are missing, unless you give --grade {outcome}=0."
            )
    if incomplete := report.get("incomplete_ids"):
        table.notes.append(f"{len(incomplete):,} instances had no prediction, and are left out.")
    resolved = counted.count("resolved")
    check_total(
        table, "resolved_instances", stated=report.get("resolved_instances"), found=resolved
    )
    instances = len(outcomes) + len(incomplete or ())
    check_total(table, "total_instances", stated=report.get("total_instances"), found=instances)
    return table


def _outcomes(report: dict[str, Any]) -> dict[str, str]:
    return {
        instance: outcome for outcome in _SCORES for instance in report.get(f"{outcome}_ids", ())
    }
