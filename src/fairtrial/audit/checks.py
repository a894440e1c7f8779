"""Derives a check's verdict again from its journal, without the study's code."""

import math
from collections.abc import Mapping
from typing import Any

from fairtrial.audit.replaying import Differs
from fairtrial.core.outcome import Run
from fairtrial.core.records.check import ArmName, check_run_key
from fairtrial.proof.suite.assessment import assess_suite, play
from fairtrial.proof.suite.pairs import SuiteRun, WantedPair
from fairtrial.store import events
from fairtrial.store.history import CheckLog


def check_suite_verdict(
    log: CheckLog, runs: Mapping[str, Run], event: events.CheckConcluded
) -> None:
    """Play the check again on its recorded runs. Raises `Differs` if it ends otherwise."""
    terms, stored = log.begun.terms, event.assessment

    def run_of(arm: ArmName, pair: WantedPair) -> SuiteRun:
        key = check_run_key(log.begun.course, arm, terms.tasks[pair.task], pair.repetition)
        if key not in log.results:
            raise Differs("the check lacks a run that its method asks for")
        return SuiteRun.of(runs[key], terms.real_failures)

    test, follow_up = play(
        terms,
        lambda pair: (run_of("baseline", pair), run_of("candidate", pair)),
        tested_pairs=stored.tested_pairs,
        follow_up_pairs=stored.follow_up_pairs,
    )
    derived = assess_suite(test, follow_up, event.doubts)
    if derived.verdict != stored.verdict:
        raise Differs(f"the check's runs give {derived.verdict!r}, and not {stored.verdict!r}")
    if not _agree(derived.to_json(), stored.to_json()):
        raise Differs("the check's figures do not follow from its runs")


def _agree(derived: Any, stored: Any) -> bool:
    """Another NumPy may round in another way, and a later release may reword a reason."""
    if isinstance(derived, dict) and isinstance(stored, dict):
        names = (derived.keys() | stored.keys()) - {"message", "remedy"}
        return all(_agree(derived.get(name), stored.get(name)) for name in names)
    if isinstance(derived, list) and isinstance(stored, list):
        return len(derived) == len(stored) and all(map(_agree, derived, stored))
    if isinstance(derived, float) and isinstance(stored, float):
        return math.isclose(derived, stored, rel_tol=1e-6, abs_tol=1e-9)
    return bool(derived == stored)
