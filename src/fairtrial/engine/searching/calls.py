"""Reads a run's steps and model calls back from the store, in the form that an expert can use.

What is stored serves reuse: values carry tags for their types, and a model's reply is the whole
HTTP response. An expert pays for each token, so it gets plain values, and of a reply only what the
model said.
"""

import json
from collections.abc import Iterator
from typing import Any

from fairtrial.core.trace import StepRecord
from fairtrial.search.experts.seam import Call
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import without_types

_MODEL_CALL = "model call"  # the name of the step that a metered request is
# Where the OpenAI, Anthropic and Gemini APIs put what a model said, whole or streamed.
_SAID = frozenset({"content", "text", "delta", "refusal", "name", "arguments", "partial_json"})
_TOOL_INPUT = frozenset({"input", "args"})


def call_of(step: StepRecord, step_cache: StepCache) -> Call:
    # Where this run stored no result, the key may hold that of another run.
    is_stored = step.state in ("ran", "reused") and step_cache.resume != "forbid"
    entry = step_cache.find(step.key) if is_stored else None
    if entry is None:
        return Call(step.name, depth=step.depth, failed=step.state == "failed")
    request = _arguments(entry.request)
    result = without_types(entry.value)
    if step.name == _MODEL_CALL and isinstance(result, dict) and "body" in result:
        request = request.get("request") if request else None
        result = _said_in(result["body"])
    return Call(step.name, request, result, step.depth)


def _arguments(text: str | None) -> dict[str, Any] | None:
    """The values in what `request_text` wrote. One that it cut short stays text."""
    if text is None:
        return None
    arguments = {}
    for line in text.split("\n") if text else ():
        name, _, value = line.partition("=")
        try:
            arguments[name] = without_types(value)
        except ValueError:
            arguments[name] = value
    return arguments


def _said_in(body: str) -> str:
    """The text and the tool calls in a reply, which is JSON or a stream of events."""
    events = [_parsed(body)]
    if events == [None]:
        lines = body.split("\n")
        events = [_parsed(line[len("data:") :]) for line in lines if line.startswith("data:")]
    # A stream of the Responses API ends with the whole reply, which repeats all before it.
    last = events[-1] if events else None
    if isinstance(last, dict) and isinstance(last.get("response"), dict):
        events = [last["response"]]
    return "".join(_pieces([_without_echo(event) for event in events]))


def _without_echo(reply: Any) -> Any:
    """The Responses API repeats the request's tools and settings beside its `output`."""
    return reply["output"] if isinstance(reply, dict) and "output" in reply else reply


def _pieces(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _pieces(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key in _SAID and isinstance(value, str):
                yield f"\n[tool {value}] " if key == "name" else value
            elif key in _TOOL_INPUT and value:
                yield json.dumps(value, ensure_ascii=False)
            else:
                yield from _pieces(value)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None
