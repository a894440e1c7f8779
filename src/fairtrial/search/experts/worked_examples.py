"""An expert that fills a field with worked examples, from search runs that scored well.

A task often holds more than the agent may see: its reference answer, a rubric, a customer's id.
Whatever goes into a config is sent to a model in production, so by default an example shows only
the task's input and the agent's own output. Fields are shown by name, never by leaving others out.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import numpy as np
from pydantic import BaseModel

from fairtrial.core.checks import names, number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.space import Space, patch
from fairtrial.core.space.annotations import union_members
from fairtrial.core.space.dumps import plain, value_at
from fairtrial.search.experts.named_fields import has_field, writable_types
from fairtrial.search.experts.seam import DEMONSTRATED, Brief, Example, Idea

_INPUT_NAMES = ("input", "question", "query", "prompt", "problem", "text")
_OUTPUT_NAMES = ("output", "answer", "response", "completion", "label")
_HEADING = "Worked examples:\n\n"  # in a text field, what follows it is this expert's to replace
_PLACEHOLDER = re.compile(r"\{\{?\s*[A-Za-z_][\w.]*\s*\}|\{\}")
_DRAWS_PER_SUGGESTION = 4  # since a set may have been tried, or be refused by a validator


@dataclass(frozen=True)
class _Layout:
    """How a field holds examples. `keys` are a record's, for the input and for the output."""

    kind: Literal["text", "texts", "pairs", "records", "rendered"]
    keys: tuple[str, str] = ("input", "output")


class WorkedExamples:
    """Suggests the parent with sets of few-shot examples in one field. It makes no model call.

    Args:
        field: The dotted path of a list or a text in the config.
        inputs: The fields of a task that an example shows. By default it is the first that the
            task has of input, question, query, prompt, problem and text.
        render: Makes one item of the list, or one passage of the text, from an `Example`. It may
            return None to pass that run over.
        max_examples: The most in one config.
        min_quality: The least that a run must have scored.
    """

    reads_runs = True
    example_tokens = 1  # it reads `successes()`, to which this budget does not apply

    def __init__(
        self,
        field: str,
        *,
        inputs: str | Iterable[str] = (),
        render: Callable[[Example], Any] | None = None,
        max_examples: int = 4,
        min_quality: float = 0.8,
        name: str = "worked-examples",
    ) -> None:
        if not isinstance(field, str):
            raise InputError(f"field is {field!r:.80}, but it must name one field of the config.")
        if render is not None and not callable(render):
            raise InputError(f"render is {render!r:.80}, but it must be a function of an Example.")
        self._inputs = names("inputs", inputs)
        if self._inputs and render is not None:
            raise InputError("render decides what an example shows, so leave inputs out.")
        self.name = name
        self._field = field
        self._render = render
        self._max_examples = whole("max_examples", max_examples, low=1)
        self._min_quality = number("min_quality", min_quality, high=1)

    def check(self, space: Space) -> None:
        self._layout(space)

    def _check_tasks(self, tasks: Iterable[Any]) -> None:
        """Raise InputError if runs on these tasks, as JSON values, could not become examples."""
        if self._render is not None:
            return
        for task in tasks:
            self._input_of(task)

    def suggest(self, brief: Brief) -> Iterator[Idea]:
        parent = brief.parent or brief.standings[0]
        dump = brief.space.dump(parent.config)
        if not has_field(dump, self._field):
            parent = brief.standings[0]
            dump = brief.space.dump(parent.config)
        layout = self._layout(brief.space)
        pool = self._pool(brief.successes(), layout)
        if not pool:
            return
        current = value_at(dump, self._field)
        if layout.kind == "text":
            instructions, _, passages = (current or "").partition(_HEADING)
            held = [item for item in pool if f"\n\n{item}\n\n" in f"\n\n{passages}\n\n"]
        else:
            held = list(current or ())
        for _ in range(_DRAWS_PER_SUGGESTION * brief.count):
            value: Any = self._draw(pool, held, brief.rng)
            if layout.kind == "text":
                value = f"{instructions.rstrip()}\n\n{_HEADING}".lstrip("\n") + "\n\n".join(value)
            yield Idea(patch(dump, {self._field: value}), role=DEMONSTRATED, parent=parent.id)

    def _draw(self, pool: list[Any], held: list[Any], rng: np.random.Generator) -> list[Any]:
        """Some of the parent's examples, in their order, and then new ones."""
        size = int(rng.integers(1, self._max_examples + 1))
        keeping = int(rng.integers(min(len(held), size) + 1))
        kept = [held[index] for index in sorted(rng.permutation(len(held))[:keeping])]
        others = (pool[index] for index in rng.permutation(len(pool)))
        return [*kept, *(item for item in others if item not in kept)][:size]

    def _pool(self, runs: Sequence[Example], layout: _Layout) -> list[Any]:
        """The distinct items that the good runs give, in the order of their tasks' ids."""
        good = [run for run in runs if run.quality >= self._min_quality]
        if self._render is None and good and all(run.output is None for run in good):
            raise ValueError(
                "no run has an output to show. Return it in ft.Outcome(output=), or give "
                "WorkedExamples a render= that needs only the task"
            )
        items = [self._item(run, layout) for run in sorted(good, key=lambda run: run.task_id)]
        return list({_as_text(item): item for item in items if item is not None}.values())

    def _item(self, run: Example, layout: _Layout) -> Any:
        if self._render is not None:
            item = plain(self._render(run))
            if layout.kind == "text" and not isinstance(item, str | None):
                raise TypeError(f"render returned {item!r:.60}, but {self._field} takes text")
            return item
        if run.output is None:
            return None
        shown, output = self._input_of(run.task), _as_text(run.output)
        if not output.strip() or output.endswith("…"):  # an output that was not kept whole
            return None
        if layout.kind == "records":
            return dict(zip(layout.keys, (shown, output), strict=True))
        if layout.kind == "pairs":
            return [shown, output]
        return f"Input: {shown}\nOutput: {output}"

    def _input_of(self, task: Any) -> str:
        if isinstance(task, str) and not self._inputs:
            return task
        if not isinstance(task, dict):
            raise InputError(
                f"The task {task!r:.80} has no named fields, so WorkedExamples cannot tell its "
                "input from its answer. Give it render=, or for tasks that are text, no inputs=."
            )
        shown = self._inputs or [name for name in _INPUT_NAMES if name in task][:1]
        if not shown or any(name not in task for name in shown):
            wanted = "all of" if self._inputs else "one of"
            raise InputError(
                f"WorkedExamples looked for {wanted} {', '.join(self._inputs or _INPUT_NAMES)} in "
                f"a task whose fields are {', '.join(task):.200}. Name those that the agent is "
                "given in inputs=, and leave out the answer."
            )
        if len(shown) == 1:
            return _as_text(task[shown[0]])
        return "\n".join(f"{name}: {_as_text(task[name])}" for name in shown)

    def _layout(self, space: Space) -> _Layout:
        refusal = f"WorkedExamples was given the field {self._field!r}"
        types = writable_types(space, self._field, "WorkedExamples")
        baseline = value_at(space.dump(space.baseline), self._field)
        if str in types and isinstance(baseline, str | None):
            if placeholder := _PLACEHOLDER.search(baseline or ""):
                raise InputError(
                    f"{refusal}, which is a template with {placeholder[0]}. Examples would follow "
                    "the task, and a brace in one would break it. Give them a field of their own."
                )
            return _Layout("text")
        lists = [kind for kind in types if _is_list(kind)]
        if not lists:
            raise InputError(
                f"{refusal}, which takes neither free text nor a list of any length. Declare a "
                "field such as `examples: list[str] = []`, and have the agent put it in its prompt."
            )
        if self._render is not None:
            return _Layout("rendered")
        item_type = next(iter(get_args(lists[0])), Any)
        layout = _layout_of_items(item_type, baseline[0] if baseline else None)
        if layout is None:
            raise InputError(
                f"{refusal}, but cannot tell where in its items the input and the output go. Give "
                "it render=, or make each item a text, or a record of the texts input and output."
            )
        return layout


def _is_list(kind: Any) -> bool:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is tuple:
        return not arguments or arguments[-1] is Ellipsis
    return origin in (list, Sequence)


def _layout_of_items(item_type: Any, sample: Any) -> _Layout | None:
    """From the items' declared type, and from one of the baseline's where that type is vague."""
    kind = union_members(item_type)[0]
    if kind is Any:
        kind = str if sample is None else type(sample)
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is str:
        return _Layout("texts")
    if origin is tuple and arguments == (str, str):
        return _Layout("pairs")
    if origin is dict and arguments[1:] in ((), (str,), (Any,)):
        return _layout_of_records(list(sample), list(sample)) if sample else _Layout("records")
    if isinstance(origin, type) and issubclass(origin, BaseModel):
        fields = origin.model_fields.items()
        texts = [name for name, info in fields if str in union_members(info.annotation)]
        return _layout_of_records(texts, [name for name, info in fields if info.is_required()])
    return None


def _layout_of_records(texts: Sequence[str], required: Sequence[str]) -> _Layout | None:
    inputs = [name for name in _INPUT_NAMES if name in texts]
    outputs = [name for name in _OUTPUT_NAMES if name in texts]
    if not inputs or not outputs or not set(required) <= {inputs[0], outputs[0]}:
        return None
    return _Layout("records", (inputs[0], outputs[0]))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
