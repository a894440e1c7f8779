"""Fits examples into a budget of tokens.

Examples are shown whole, and those that do not fit beside the others are left out. Only an example
that is over the budget on its own is shortened. Its room is then divided evenly among its fields,
and what a short field leaves goes to the longer ones, at every level of nesting. So a question and
its answer survive beside any amount of retrieved text, which loses its middle.

A token is taken to be four bytes of JSON. A tokenizer would be exact for one model only, and its
next version could change what a resumed search shows.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from fairtrial.search.experts.seam import Call, Example

_BYTES_PER_TOKEN = 4
_FAILURES_PER_SUCCESS = 2
_SHORTENED_SHARE = 1 / 3  # of the budget, so that two failures and a success fit
_LEAST_ITEM_BYTES = 200  # a list loses whole items rather than keep less than this of each
_NOTE_BYTES = 40  # the room for the note that stands for what was left out


def fit(failures: Iterable[Example], successes: Iterable[Example], tokens: int) -> list[Example]:
    """As many of each as fit, failures first. Those that come earlier are preferred."""
    budget = tokens * _BYTES_PER_TOKEN
    room = budget
    chosen: list[Example] = []
    for example in _interleaved(iter(failures), iter(successes)):
        if _size(_content(example)) > budget:
            example = _shortened_example(example, int(budget * _SHORTENED_SHARE))
        size = _size(_content(example))
        # Under a budget too small even for the names of its fields, one example is still shown.
        if size <= room or not chosen:
            chosen.append(example)
            room -= size
    return sorted(chosen, key=lambda example: example.quality >= 1)


def shortened(value: Any, room: int) -> Any:
    """A JSON value in about `room` bytes. A dict keeps its keys, if there is room for them."""
    if _size(value) <= room:
        return value
    if isinstance(value, str):
        return _without_middle(value, room)
    if isinstance(value, list):
        return _shortened_list(value, room)
    if isinstance(value, dict):
        for_values = room - _size(dict.fromkeys(value, 0)) + len(value)
        if for_values < 0 and len(value) * _NOTE_BYTES > max(room, _LEAST_ITEM_BYTES * 2):
            return _without_middle(_json(value), room)
        return dict(zip(value, _share(list(value.values()), for_values), strict=True))
    return value


def _interleaved(failures: Iterator[Example], successes: Iterator[Example]) -> Iterator[Example]:
    while batch := [*islice(failures, _FAILURES_PER_SUCCESS), *islice(successes, 1)]:
        yield from batch


def _content(example: Example) -> dict[str, Any]:
    return {
        "task": example.task,
        "output": example.output,
        "feedback": example.feedback,
        "calls": [asdict(call) for call in example.calls],
    }


def _shortened_example(example: Example, room: int) -> Example:
    task, output, feedback, calls = _share(list(_content(example).values()), room - _NOTE_BYTES * 2)
    # A note in place of some calls becomes the name of one.
    calls = tuple(Call(**call) if isinstance(call, dict) else Call(call) for call in calls)
    return replace(example, task=task, output=output, feedback=feedback, calls=calls)


def _share(values: Sequence[Any], room: int) -> list[Any]:
    """`values` in `room` bytes together. Each gets an even share of what the shorter ones leave."""
    fitted = list(values)
    shortest_first = sorted(range(len(values)), key=lambda index: _size(values[index]))
    for done, index in enumerate(shortest_first):
        fitted[index] = shortened(values[index], room // (len(values) - done))
        room -= _size(fitted[index])
    return fitted


def _shortened_list(items: list[Any], room: int) -> list[Any]:
    room -= _NOTE_BYTES
    head: list[Any] = []
    tail: list[Any] = []
    needed = 0
    while len(head) + len(tail) < len(items):
        from_head = len(head) <= len(tail)
        item = items[len(head)] if from_head else items[-1 - len(tail)]
        needed += min(_size(item), _LEAST_ITEM_BYTES) + len(", ")
        if needed > room:
            break
        (head if from_head else tail).append(item)
    kept = [*head, *reversed(tail)]
    fitted = _share(kept, room - len(", ") * len(kept))
    if left_out := len(items) - len(kept):
        fitted.insert(len(head), f"[… {left_out} items left out …]")
    return fitted


def _without_middle(text: str, room: int) -> str:
    size = _size(text)
    if size <= _NOTE_BYTES:
        return text

    def keeping(each_end: int) -> str:
        left_out = len(text) - 2 * each_end
        return (
            f"{text[:each_end]}[… {left_out} characters left out …]{text[len(text) - each_end :]}"
        )

    # Characters differ in size, so the estimate may have to come down.
    each_end = max(room - _NOTE_BYTES, 0) * len(text) // size // 2
    while each_end and _size(keeping(each_end)) > room:
        each_end = each_end * 9 // 10
    return keeping(each_end)


def _size(value: Any) -> int:
    return len(_json(value).encode())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
