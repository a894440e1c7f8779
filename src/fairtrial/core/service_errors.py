"""What a model provider's error means: an outage, a refusal of one request, or a dead key.

Metered replies and the exceptions of unmetered SDKs are both judged here, by their status, their
headers and the codes in their body. The body's prose is not searched: it may quote the task or the
model, and then one task that mentions a credit balance would stop the study.

Taking an outage or a dead key for a refusal would score a good config as bad. Taking a refusal for
an outage would hide a failure that production will see.
"""

import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

Meaning = Literal["outage", "refusal", "dead key"]

# Each of these is matched against whole codes, in lower case.
_CONTENT_CODE = re.compile(
    r"(\w+_)?(content_?filter(ed)?|content_?policy\w*|policy(_violation)?)"
    r"|(guardrails?|moderation|content|prompt)(_(blocked|flagged|intervened|violation))?"
    r"|responsibleaipolicyviolation|refusal"
)
_DEAD_KEY_CODE = re.compile(
    r"insufficient_quota|billing_(error|hard_limit\w*|not_active)|credit_balance\w*|budget_exceeded"
    r"|\w*(spend|usage).limit\w*|openrouter_(\w+_budget|key_limit)|organization_on_hold"
    r"|authentication_error|invalid_api_key|api_key_invalid"
)
_BAD_REQUEST_CODE = re.compile(
    r"\w*context_(length|size|window)\w*|invalid_prompt|\w*_too_(large|long|small)"
    r"|invalid_\w*image\w*|\w*image_(parse_error|file\w*|media_type)|failed_to_download_image"
)
_GENERIC_BAD_REQUEST_CODES = frozenset({"invalid_request_error", "invalid_request"})
_CODES_THAT_REPEAT_403 = frozenset({"none", "forbidden"})

# For these the providers have no code of their own. Only the start of the message is read, which
# no quotation can reach. LiteLLM's proxy passes Anthropic's message on behind a prefix.
_DEAD_KEY_MESSAGE = re.compile(
    r'(litellm\.\w+: [^{]*\{[^{]*\{[^{]*?"message": ?")?'
    r"(Your credit balance is too low|You have reached your specified (workspace )?API usage limits"
    r"|API key not valid|Incorrect API key provided)"
)


class ServiceError:
    """An error reply. `body` is its parsed JSON, or its text, or the error object alone.

    An error that breaks out in the middle of a reply comes with a success status.
    """

    def __init__(self, status: int, headers: Mapping[str, str], body: object) -> None:
        if isinstance(body, list) and body:  # Google wraps its error in a list
            body = body[0]
        self._is_json = isinstance(body, Mapping)
        outer = _object(body)
        self._error = _object(outer.get("error")) or outer
        self._message = str(self._error.get("message") or outer.get("error") or "")
        self._headers = headers
        self._codes = _codes(self._error)

        code = str(self._error.get("code"))
        if status < 400 and re.fullmatch(r"[45]\d\d", code):
            status = int(code)
        self.status = status

    @property
    def meaning(self) -> Meaning:
        should_retry = self._headers.get("x-should-retry")
        if self._has_code(_CONTENT_CODE) or self._lists_blocked_content():
            return "refusal"
        if should_retry == "true" or (self.status == 402 and self.retry_after is not None):
            return "outage"
        if self._is_dead_key():
            return "dead key"
        if should_retry != "false" and self._is_transient():
            return "outage"
        return "refusal"

    @property
    def retry_after(self) -> float | None:
        """The seconds that the service asks its client to wait."""
        for detail in _details(self._error):  # Google's RetryInfo
            if re.fullmatch(r"\d+(\.\d+)?s", str(detail.get("retryDelay"))):
                return float(detail["retryDelay"].removesuffix("s"))
        return retry_after(self._headers)

    def _is_dead_key(self) -> bool:
        if self.status in (401, 402) or self._has_code(_DEAD_KEY_CODE):
            return True
        if self.status == 400:
            return _DEAD_KEY_MESSAGE.match(self._message) is not None
        if self.status != 403:
            return False
        # Providers name the permission that is missing. A gateway's guardrail may name nothing,
        # and a page that is not JSON comes from a firewall that lets no request through.
        reasons = self._codes - _GENERIC_BAD_REQUEST_CODES - _CODES_THAT_REPEAT_403
        return bool(reasons) or not self._is_json

    def _is_transient(self) -> bool:
        if self.status == 429:
            return True
        if self._has_code(_BAD_REQUEST_CODE):
            return False
        if self.status < 400 or self.status == 500:  # which say nothing of whose fault it is
            return self._codes.isdisjoint(_GENERIC_BAD_REQUEST_CODES)
        return self.status in (408, 409) or self.status > 500

    def _lists_blocked_content(self) -> bool:
        """Whether OpenRouter says what its moderation or one of its guardrails objected to."""
        metadata = _object(self._error.get("metadata"))
        return not metadata.keys().isdisjoint(("flagged_input", "reasons", "patterns"))

    def _has_code(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self._codes))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks its client to wait, given as a number or as a date."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * seconds_per_unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    if date is None:
        return None
    return max(email.utils.mktime_tz(date) - time.time(), 0)


def _codes(error: Mapping[str, Any]) -> set[str]:
    """Every name that an error gives itself, wherever its provider puts them."""
    metadata = _object(error.get("metadata"))  # OpenRouter
    found = [error.get("code"), error.get("type"), error.get("status")]
    found += [metadata.get("error_type"), metadata.get("limit_source")]
    found.append(_object(error.get("innererror")).get("code"))  # Azure
    for detail in _details(error):  # Anthropic and Google
        found += [detail.get("error_code"), detail.get("reason")]
    return {code.lower() for code in found if isinstance(code, str) and code.strip("0123456789")}


def _details(error: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    details = error.get("details")
    return [_object(detail) for detail in (details if isinstance(details, list) else [details])]


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
