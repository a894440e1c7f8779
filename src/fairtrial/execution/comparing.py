"""What runs on unlabelled inputs need: whole outputs to compare, and the runs of a judge."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST, Outcome, Run, RunStatus, known_scores
from fairtrial.core.records.labels import SIDES, score_of_side
from fairtrial.core.task_json import as_json
from fairtrial.core.text import masked
from fairtrial.execution import unmetered
from fairtrial.execution.jobs import Job
from fairtrial.execution.outages import recorded_types
from fairtrial.metering.context import Frame
from fairtrial.steps.codec import Unstorable
from fairtrial.steps.implementations import Implementations


def with_whole_output(run: Run, output: Any, implementations: Implementations) -> Run:
    """The run with its output in full, and a digest that only equal outputs share."""
    try:
        text = implementations.results.text(output)
    except Unstorable:
        raise InputError(
            f"The agent returned {output!r:.120}, which cannot be stored, and so cannot be "
            "compared with another. Return text, numbers, lists, dicts or a pydantic model."
        ) from None
    try:
        digest = address("output", as_json(output))  # which ignores the order of a dict's keys
    except InputError:
        digest = address("stored output", text)
    return run.model_copy(update={"whole_output": masked(text), "output_digest": digest})


def read_output(text: str, implementations: Implementations, agent: Callable[..., Any]) -> Any:
    """A whole output as the agent gave it. A stream needs `for_scorer` to be read."""
    try:
        return implementations.decode(text, implementations.of(agent))
    except Unstorable:
        raise InputError(
            "A stored output is of a class that the agent no longer has, so it cannot be compared. "
            "Restore the class, or begin anew with resume='forbid'."
        ) from None


def judge_run(
    job: Job,
    wanted: Sequence[str],
    frame: Frame,
    value: Any,
    error: BaseException | None,
    began: float,
) -> Run:
    """A judge's run has a bill and no metrics, so that it is spend and never an arm's cost.

    After an error it is missing, and is tried again. A judge that gives None or NaN has skipped.
    """
    status: RunStatus = "missing"
    scores: dict[str, float] = {}
    if error is None:
        scores = known_scores(_checked_judgement(value, wanted))
        status = "completed" if scores.keys() >= set(SIDES) else "unscored"
    call = unmetered.unaccounted_call(frame)
    interceptor = frame.attempt.interceptor
    warnings = []
    if call is not None and interceptor is not None:
        warnings.append(unmetered.unmetered_warning("scorer", call, metered=interceptor.metered))
    return Run(
        key=job.key,
        config=job.config_id,
        task=job.task.id,
        repetition=job.repetition,
        began=began,
        ended=time.time(),
        status=status,
        scores=scores if status == "completed" else {},
        charged_usd=float(frame.attempt.meter.used.get(COST, 0)),
        error=job.kept_error(error),
        error_types=() if error is None else recorded_types(error),
        scorer_steps=tuple(frame.steps),
        warnings=tuple(warnings),
        reads=frame.reads,
    )


def _checked_judgement(value: Any, wanted: Sequence[str]) -> dict[str, float]:
    """The quality and the `wanted` further scores of both sides, with NaN for what is unknown."""
    if value is None:
        return {}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) != len(SIDES):
        raise InputError(
            f"The judge returned {value!r:.120}, but it must return the quality of each output, "
            "from 0 to 1, as in (1, 0). To skip a pair, return None."
        )
    scores = {}
    for side, given in zip(SIDES, value, strict=True):
        if given is None:
            return {}
        outcome = given if isinstance(given, Outcome) else Outcome(quality=given)
        if outcome.quality is None:
            raise InputError("The judge returned an Outcome with no quality. Give it quality=.")
        _check_side(outcome, wanted)
        scores[side] = outcome.quality
        scores |= {score_of_side(side, name): score for name, score in outcome.scores.items()}
    return scores


def _check_side(outcome: Outcome, wanted: Sequence[str]) -> None:
    if lacking := [name for name in wanted if name not in outcome.scores]:
        raise InputError(
            f"scored_by has the judge give {lacking[0]!r}, but it gave no such score. For each "
            f"output return ft.Outcome(quality=..., scores={{{lacking[0]!r}: ...}}), with NaN for "
            "a score that is unknown."
        )
    if unwanted := [name for name in outcome.scores if name not in wanted]:
        raise InputError(
            f"The judge gave the score {unwanted[0]!r}, which nothing would test. Name it in "
            f'margins= and in scored_by={{{unwanted[0]!r}: "judge"}}, or leave it out.'
        )
    if outcome.reported():
        raise InputError(
            "The judge returned an Outcome with metrics, but those belong to the agent's run. "
            "Report the judge's own cost with ft.charge."
        )
