"""Turns a search run into an `Example`: plain JSON values, without credentials.

An expert's prompt is made of these, and its calls are stored by their request. So an example holds
nothing that differs between two commands, such as a time, whether a step was reused, or the order
of a set. Otherwise a resumed search would pay for a call again, and could hear another answer.
"""

import dataclasses
import json
from collections.abc import Mapping, Set
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic_core
from pydantic import BaseModel

from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT, kept_text
from fairtrial.core.outcome import Run
from fairtrial.core.tasks import Task
from fairtrial.core.text import masked
from fairtrial.core.trace import StepRecord
from fairtrial.engine.searching.calls import call_of
from fairtrial.search.experts.seam import Call, Example
from fairtrial.steps.cache import StepCache


class KeptRun(NamedTuple):
    """The part of a run that an example is made from."""

    task: Task
    config: str
    quality: float
    output: str | None
    feedback: str | None
    steps: tuple[StepRecord, ...]

    @classmethod
    def of(cls, task: Task, run: Run) -> Self:
        # A larger `keep_text` shows no more, so that changing it changes no brief.
        output = kept_text(run.output, DEFAULT_KEEP_TEXT).text
        feedback = kept_text(run.feedback or run.error, DEFAULT_KEEP_TEXT).text
        return cls(task, run.config, run.quality or 0.0, output, feedback, run.steps)

    def example(self, step_cache: StepCache) -> Example:
        return Example(
            task_id=self.task.id,
            task=plain(self.task.content),
            config=self.config,
            quality=self.quality,
            output=plain(_parsed(self.output)),
            feedback=plain(self.feedback),
            calls=tuple(_masked(call_of(step, step_cache)) for step in self.steps),
        )


def plain(value: Any) -> Any:
    """A copy of `value` as a JSON value, with credentials masked."""
    if isinstance(value, str):
        return masked(str.__str__(value))
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, BaseModel):
        return plain(value.model_dump(warnings=False))
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(plain, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes>"
    return plain(
        pydantic_core.to_jsonable_python(value, fallback=lambda v: f"<{type(v).__name__}>")
    )


def _parsed(text: str | None) -> Any:
    """The dict or list that `text` is the JSON of, or else `text`."""
    if text is None or not text.startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _masked(call: Call) -> Call:
    return dataclasses.replace(call, request=plain(call.request), result=plain(call.result))
