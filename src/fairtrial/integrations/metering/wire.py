"""What the model APIs' requests and replies say about usage."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from fairtrial.integrations.metering.prices import Tokens

Api = Literal["completions", "responses", "messages", "embeddings"]

_APIS: tuple[Api, ...] = ("completions", "responses", "messages", "embeddings")
_UNREAD = re.compile(r"/(images|audio|videos|batches|realtime)(/|$)")
_FREE = re.compile(r"/(count_tokens|input_tokens|moderations|files|uploads|conversations)(/|$)")
_BASE64 = re.compile(rb'(?:"|base64,)([A-Za-z0-9+/]{5000,})')
_ATTACHMENT, _TEMPLATE, _TOOLS = 5000, 64, 800  # tokens allowed for each
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_CAPS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


def api_of(path: str) -> Api | None:
    last = path.rstrip("/").removesuffix("/compact").rpartition("/")[2]
    return next((api for api in _APIS if api == last), None)


def may_be_billed(path: str, *, sdk: bool) -> bool:
    """An SDK's request may, unless it is known not to. A plain HTTP client may be a tool's."""
    return _FREE.search(path) is None if sdk else _UNREAD.search(path) is not None


def most_tokens(content: bytes, body: Mapping[str, Any]) -> tuple[int, int]:
    """Bounds on a request's input and output tokens. Output with no cap is given as 0."""
    # No tokenizer makes more than one token of a byte.
    excess = sum(len(blob) - _ATTACHMENT for blob in _BASE64.findall(content))
    input = len(content) - excess + _TEMPLATE + _TOOLS * bool(body.get("tools"))
    cap = next((_count(body, name) for name in _CAPS if body.get(name)), 0)
    return input, cap * max(_count(body, "n"), 1)


class Reading:
    """Takes a reply's bytes as they come, and learns its usage and whether it is whole."""

    def __init__(self, api: Api, *, streamed: bool, hide_usage: bool = False) -> None:
        self.id: str | None = None
        self.finished = False
        self.error: Any = None
        self._api, self._streamed, self._hide_usage = api, streamed, hide_usage
        self._usage: dict[str, Any] = {}
        self._rest = b""

    def feed(self, data: bytes) -> bytes:
        """What to pass on. A usage event that the caller did not ask for is left out."""
        self._rest += data
        if not self._streamed:
            return data
        *events, self._rest = _EVENT_END.split(self._rest)
        return b"".join(event + b"\n\n" for event in events if self._event(event))

    def end(self) -> bytes:
        if self._streamed:
            return self.feed(b"\n\n") if self._rest.strip() else b""
        if isinstance(reply := _json(self._rest), dict):
            self.finished, self.error = True, reply.get("error")
            self._take(reply)
        return b""

    @property
    def tokens(self) -> Tokens | None:
        usage = self._usage
        if not self.finished or not {"input_tokens", "prompt_tokens"} & usage.keys():
            return None
        input = _count(usage, "input_tokens") or _count(usage, "prompt_tokens")
        output = _count(usage, "output_tokens") or _count(usage, "completion_tokens")
        if self._api == "messages":  # whose count of input leaves cached tokens out
            read = _count(usage, "cache_read_input_tokens")
            write = _count(usage, "cache_creation_input_tokens")
            hour = _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
            return Tokens(input + read + write, output, read, write, min(hour, write))
        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
        read = min(
            _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens"), input
        )
        write = min(_count(details, "cache_write_tokens"), input - read)
        # Some servers count reasoning in the total and not in the output.
        return Tokens(input, max(output, _count(usage, "total_tokens") - input), read, write)

    def billed(self, headers: Mapping[str, str]) -> float | None:
        """The cost, if a gateway reported it."""
        for value in (self._usage.get("cost"), headers.get("x-litellm-response-cost")):
            try:
                if 0 <= (cost := float(value)) < math.inf:  # type: ignore[arg-type]
                    return cost
            except (TypeError, ValueError):
                continue
        return None

    def _event(self, event: bytes) -> bool:
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line[:5] == b"data:")
        self.finished |= data == b"[DONE]"
        # Most events are a few more characters of text, and need not be parsed.
        telling = (b'"usage":{', b'"usage": {', b'"error"', b'_stop"', b'reason":"', b'reason": "')
        if (
            self.id is not None
            and b'"response.' not in data
            and not any(t in data for t in telling)
        ):
            return True
        if not isinstance(value := _json(data), dict):
            return True
        inner = value.get("response") or value.get("message")
        self._take(inner if isinstance(inner, dict) else value)
        choices = [each for each in value.get("choices") or () if isinstance(each, dict)]
        self.finished |= value.get("type") in _LAST_EVENTS or any(
            c.get("finish_reason") for c in choices
        )
        if value.get("error") or value.get("type") in ("error", "response.failed"):
            self.error = (
                value.get("error") or (isinstance(inner, dict) and inner.get("error")) or value
            )
        return not (self._hide_usage and value.get("usage") and not choices)

    def _take(self, reply: dict[str, Any]) -> None:
        for choice in reply.get("choices") or ():
            if isinstance(choice, dict) and (
                choice.get("error") or choice.get("finish_reason") == "error"
            ):
                self.error = choice.get("error") or "the provider failed midway"
        if isinstance(reply.get("id"), str):
            self.id = self.id or reply["id"]
        if isinstance(usage := reply.get("usage"), dict):
            self._usage |= {name: value for name, value in usage.items() if value is not None}


def _count(holder: object, name: str) -> int:
    value = holder.get(name) if isinstance(holder, Mapping) else None
    return int(value) if isinstance(value, int | float) and 0 < value < math.inf else 0


def _json(data: bytes) -> object:
    try:
        return json.loads(data)
    except ValueError:
        return None
