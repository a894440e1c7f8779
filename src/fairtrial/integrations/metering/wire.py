"""The model APIs' paths, what bounds a request's usage, and how a reply is framed.

It covers OpenAI's chat completions, responses and embeddings, Anthropic's messages, the Gemini API,
and the many servers that imitate them. Those differ in small ways, so nothing here assumes that a
field exists or has the documented type. `bills` reads the usage in a reply.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, TypeGuard

from fairtrial.integrations.metering.bills import Report, count, objects
from fairtrial.integrations.metering.prices import Tokens

Api = Literal["completions", "responses", "messages", "embeddings", "gemini", "gemini_embeddings"]

_APIS: tuple[Api, ...] = ("completions", "responses", "messages", "embeddings")
# Gemini's paths end in "/models/MODEL:METHOD".
_GEMINI_METHODS: dict[str, Api] = {
    "generateContent": "gemini",
    "streamGenerateContent": "gemini",
    "embedContent": "gemini_embeddings",
    "batchEmbedContents": "gemini_embeddings",
}
_MODEL_IN_PATH = re.compile(r"/deployments/([^/]+)/|/([^/]+):\w+$")  # Azure's, and Gemini's
_REQUEST_FIELDS = {"model", "messages", "input", "prompt"}

_BILLED_PATHS = re.compile(
    r"/(images|audio|videos|batches|realtime)(/|$)"
    r"|/v1beta/(interactions|cachedContents)$"
    r"|/(v1beta|publishers/[^/]+)/models/[^/]+:(?!countTokens|computeTokens)\w+$"
)
_FREE_PATHS = re.compile(
    r"/(count_tokens|input_tokens|moderations|files|uploads|conversations)(/|$)"
)

_BASE64_ATTACHMENT = re.compile(rb'(?:"|base64,)([A-Za-z0-9+/]{5000,})')
# Allowances for input whose tokens do not follow from the request's bytes.
_ATTACHMENT_TOKENS = 5000
_CHAT_TEMPLATE_TOKENS = 64
_TOOL_PROMPT_TOKENS = 800
_OUTPUT_CAP_FIELDS = ("max_output_tokens", "max_completion_tokens", "max_tokens", "maxOutputTokens")
_CHOICE_COUNT_FIELDS = ("n", "candidateCount", "candidate_count")

_EVENT_SEPARATOR = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_FINAL_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_ERROR_EVENTS = ("error", "response.failed")
# An event that has none of these holds only a few more characters of text, and is not parsed.
_WORTH_PARSING = re.compile(
    rb'"response\.|"usage": ?\{|"error"|_stop"|[rR]eason": ?"|"usageMetadata"'
)


def api_of(path: str) -> Api | None:
    """The API that a URL's path belongs to, if its usage can be read."""
    last_segment = path.rstrip("/").removesuffix("/compact").rpartition("/")[2]
    for api in _APIS:
        if api == last_segment:
            return api
    return _GEMINI_METHODS.get(last_segment.rpartition(":")[2]) if ":" in last_segment else None


def is_model_request(body: object, api: Api) -> TypeGuard[dict[str, Any]]:
    """Whether a body is a model's request. A tool's service may have a path like /messages too."""
    if not isinstance(body, dict):
        return False
    return api not in _APIS or not _REQUEST_FIELDS.isdisjoint(body)


def requested_model(path: str, body: Mapping[str, Any]) -> str:
    """The model that a request names, in its body or else in its path."""
    if body.get("model"):
        return str(body["model"]).removeprefix("models/")
    found = _MODEL_IN_PATH.search(path)
    return (found[1] or found[2]) if found else ""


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

    options = body.get("generationConfig") or body.get("generation_config") or body
    output_cap = next(filter(None, (count(options, name) for name in _OUTPUT_CAP_FIELDS)), 0)
    choices = max(1, *(count(options, name) for name in _CHOICE_COUNT_FIELDS))
    return Tokens(input=input_tokens, output=output_cap * choices)


class ReplyReader:
    """Takes a reply's bytes as they come, and learns its usage and whether it is whole."""

    def __init__(self, api: Api, *, streamed: bool, hide_usage: bool = False) -> None:
        self.id: str | None = None
        self.finished = False
        self.error: Any = None
        self.report = Report()
        self._streamed = streamed
        self._hide_usage = hide_usage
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
        for reply in _parse_objects(self._unread):
            self.finished = True
            self.error = reply.get("error")
            self._read_reply(reply)
        return b""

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
        event = next(iter(_parse_objects(data)), None)
        if event is None:
            return False

        # The responses and messages APIs nest the reply in the event. A chat's event is the reply.
        nested = event.get("response") or event.get("message")
        reply = nested if isinstance(nested, dict) else event
        self._read_reply(reply)
        choices = _choices(event)
        has_finish_reason = any(
            choice.get("finish_reason") or choice.get("finishReason") for choice in choices
        )
        feedback = event.get("promptFeedback")  # all that Gemini sends for a prompt that it blocks
        is_blocked = isinstance(feedback, dict) and "blockReason" in feedback
        if has_finish_reason or is_blocked or event.get("type") in _FINAL_EVENTS:
            self.finished = True
        if event.get("error") or event.get("type") in _ERROR_EVENTS:
            self.error = event.get("error") or reply.get("error") or event
        return bool(event.get("usage")) and not choices

    def _read_reply(self, reply: dict[str, Any]) -> None:
        """Take the id, the usage and any choice's error from a reply, or from a part of one."""
        for choice in _choices(reply):
            if choice.get("error") or choice.get("finish_reason") == "error":
                self.error = choice.get("error") or {"message": "the provider failed midway"}
        reply_id = reply.get("id") or reply.get("responseId")
        if not self.id and isinstance(reply_id, str):
            self.id = reply_id
        self.report.read(reply)


def _choices(reply: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(reply, "choices") or objects(reply, "candidates")


def _parse_objects(data: bytes) -> list[dict[str, Any]]:
    """The JSON object in `data`, or the list of them that Gemini streams without `alt=sse`."""
    try:
        value = json.loads(data)
    except ValueError:
        return []
    values = value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, dict)]
