"""What the model APIs' requests and replies say about usage.

It covers OpenAI's chat completions, responses and embeddings, Anthropic's messages, and the many
servers that imitate them. Those differ in small ways, so nothing here assumes that a field exists
or has the documented type. Usage that cannot be read is None, never 0.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from fairtrial.integrations.metering.prices import Tokens

Api = Literal["completions", "responses", "messages", "embeddings"]

_APIS: tuple[Api, ...] = ("completions", "responses", "messages", "embeddings")
_BILLED_PATHS = re.compile(r"/(images|audio|videos|batches|realtime)(/|$)")
_FREE_PATHS = re.compile(
    r"/(count_tokens|input_tokens|moderations|files|uploads|conversations)(/|$)"
)

_BASE64_ATTACHMENT = re.compile(rb'(?:"|base64,)([A-Za-z0-9+/]{5000,})')
# Allowances for input whose tokens do not follow from the request's bytes.
_ATTACHMENT_TOKENS = 5000
_CHAT_TEMPLATE_TOKENS = 64
_TOOL_PROMPT_TOKENS = 800
_OUTPUT_CAP_FIELDS = ("max_output_tokens", "max_completion_tokens", "max_tokens")

_EVENT_SEPARATOR = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_FINAL_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_ERROR_EVENTS = ("error", "response.failed")
# An event that has none of these holds only a few more characters of text, and is not parsed.
_WORTH_PARSING = re.compile(rb'"response\.|"usage": ?\{|"error"|_stop"|reason": ?"')


def api_of(path: str) -> Api | None:
    """The API that a URL's path belongs to, if its usage can be read."""
    last_segment = path.rstrip("/").removesuffix("/compact").rpartition("/")[2]
    for api in _APIS:
        if api == last_segment:
            return api
    return None


def may_be_billed(path: str, *, under_sdk: bool) -> bool:
    """Whether a request to a path of no known API may cost money.

    An SDK's may, unless it is known to be free. A plain HTTP client may be a tool's, so its
    requests count only if they are known to be billed.
    """
    if under_sdk:
        return _FREE_PATHS.search(path) is None
    return _BILLED_PATHS.search(path) is not None


def max_tokens(content: bytes, body: Mapping[str, Any]) -> Tokens:
    """Bounds on a request's input and output tokens. Output with no cap is given as 0."""
    input_tokens = len(content) + _CHAT_TEMPLATE_TOKENS  # no tokenizer makes two tokens of a byte
    for attachment in _BASE64_ATTACHMENT.findall(content):
        input_tokens += _ATTACHMENT_TOKENS - len(attachment)
    if body.get("tools"):
        input_tokens += _TOOL_PROMPT_TOKENS

    output_cap = 0
    for name in _OUTPUT_CAP_FIELDS:
        if body.get(name):
            output_cap = _count(body, name)
            break
    choices = max(_count(body, "n"), 1)
    return Tokens(input=input_tokens, output=output_cap * choices)


class ReplyReader:
    """Takes a reply's bytes as they come, and learns its usage and whether it is whole."""

    def __init__(self, api: Api, *, streamed: bool, hide_usage: bool = False) -> None:
        self.id: str | None = None
        self.finished = False
        self.error: Any = None
        self._api = api
        self._streamed = streamed
        self._hide_usage = hide_usage
        self._usage: dict[str, Any] = {}
        self._unread = b""

    def feed(self, data: bytes) -> bytes:
        """Read more, and return what to pass on. With `hide_usage`, the usage event is left out."""
        self._unread += data
        if not self._streamed:
            return data
        *events, self._unread = _EVENT_SEPARATOR.split(self._unread)
        passed_on = []
        for event in events:
            is_only_usage = self._read_event(event)
            if not (is_only_usage and self._hide_usage):
                passed_on.append(event + b"\n\n")
        return b"".join(passed_on)

    def end(self) -> bytes:
        """Read what is left once the body has ended, and return what to pass on."""
        if self._streamed:
            if self._unread.strip():  # the last event lacks its separator
                return self.feed(b"\n\n")
            return b""
        reply = _parse_object(self._unread)
        if reply is not None:
            self.finished = True
            self.error = reply.get("error")
            self._read_reply(reply)
        return b""

    @property
    def tokens(self) -> Tokens | None:
        """The tokens used, or None if the reply is not whole or does not say."""
        usage = self._usage
        if not self.finished or not {"input_tokens", "prompt_tokens"} & usage.keys():
            return None
        input_tokens = _count(usage, "input_tokens") or _count(usage, "prompt_tokens")
        output_tokens = _count(usage, "output_tokens") or _count(usage, "completion_tokens")

        if self._api == "messages":  # whose count of input leaves cached tokens out
            cache_read = _count(usage, "cache_read_input_tokens")
            cache_write = _count(usage, "cache_creation_input_tokens")
            for_an_hour = _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
            return Tokens(
                input=input_tokens + cache_read + cache_write,
                output=output_tokens,
                cache_read=cache_read,
                cache_write=cache_write,
                cache_write_1h=min(for_an_hour, cache_write),
            )

        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
        cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
        cache_read = min(cached, input_tokens)
        return Tokens(
            input=input_tokens,
            # Some servers count reasoning in the total and not in the output.
            output=max(output_tokens, _count(usage, "total_tokens") - input_tokens),
            cache_read=cache_read,
            cache_write=min(_count(details, "cache_write_tokens"), input_tokens - cache_read),
        )

    def billed(self, headers: Mapping[str, str]) -> float | None:
        """The cost, if a gateway reported it."""
        for reported in (self._usage.get("cost"), headers.get("x-litellm-response-cost")):
            if reported is None:
                continue
            try:
                cost = float(reported)
            except (TypeError, ValueError):
                continue
            if 0 <= cost < math.inf:
                return cost
        return None

    def _read_event(self, raw_event: bytes) -> bool:
        """Read one server-sent event. Returns whether it reports usage and has no choices."""
        data = b"\n".join(
            line.removeprefix(b"data:").strip()
            for line in raw_event.splitlines()
            if line.startswith(b"data:")
        )
        if data == b"[DONE]":
            self.finished = True
        if self.id is not None and not _WORTH_PARSING.search(data):
            return False
        event = _parse_object(data)
        if event is None:
            return False

        # The responses and messages APIs nest the reply in the event. A chat's event is the reply.
        nested = event.get("response") or event.get("message")
        reply = nested if isinstance(nested, dict) else event
        self._read_reply(reply)
        choices = _choices(event)
        has_finish_reason = any(choice.get("finish_reason") for choice in choices)
        if has_finish_reason or event.get("type") in _FINAL_EVENTS:
            self.finished = True
        if event.get("error") or event.get("type") in _ERROR_EVENTS:
            self.error = event.get("error") or reply.get("error") or event
        return bool(event.get("usage")) and not choices

    def _read_reply(self, reply: dict[str, Any]) -> None:
        """Take the id, the usage and any choice's error from a reply, or from a part of one."""
        for choice in _choices(reply):
            if choice.get("error") or choice.get("finish_reason") == "error":
                self.error = choice.get("error") or "the provider failed midway"
        if not self.id and isinstance(reply.get("id"), str):
            self.id = reply["id"]
        usage = reply.get("usage")
        if isinstance(usage, dict):  # a stream may give it in parts
            self._usage |= {name: value for name, value in usage.items() if value is not None}


def _choices(reply: dict[str, Any]) -> list[dict[str, Any]]:
    return [choice for choice in reply.get("choices") or () if isinstance(choice, dict)]


def _count(fields: object, name: str) -> int:
    """The field `name` if it is a positive number, and otherwise 0."""
    if not isinstance(fields, Mapping):
        return 0
    value = fields.get(name)
    if isinstance(value, int | float) and 0 < value < math.inf:
        return int(value)
    return 0


def _parse_object(data: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
