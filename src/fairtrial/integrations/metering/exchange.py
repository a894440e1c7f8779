"""One metered request: its reservation, its reply, and what the reply means for the run.

In a study, a reply is one of four things:

    an answer       It is stored, with the tokens that it used, and priced again on each reuse.
    a refusal       The request itself was wrong, as with too long a prompt. That is the config's
                    failure, so the SDK gets the reply and raises its usual error.
    an outage       A rate limit, a server's error or a reply cut short. The run is attempted
                    again, and the config is not blamed.
    a dead key      No credit or no access. Every later run would fail too, so the study stops.

An agent's request that times out has no reply. The SDK gets the HTTP library's error, and the
agent does with it what it does in production.

Taking an outage or a dead key for a refusal would score a good config as bad. Taking a refusal for
an outage would hide a failure that production will see.
"""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any, NoReturn, TypedDict

from fairtrial.core import text
from fairtrial.core.errors import InputError, Retry, StudyError
from fairtrial.core.outcome import COST
from fairtrial.core.trace import OPEN_ENDED, Basis, Usage
from fairtrial.integrations.metering import wire
from fairtrial.integrations.metering.prices import Prices, Tokens, price_example
from fairtrial.metering.context import Frame
from fairtrial.metering.reservation import CallReservation
from fairtrial.steps.entry import StepEntry

_CREDENTIAL_NAME = re.compile("key|token|secret|sig|auth|password", re.IGNORECASE)
_HEADERS_IN_KEY = ("anthropic-beta", "anthropic-version", "openai-beta")  # they change the reply
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout")

# Providers and gateways disagree on status codes, so an error's text is read too.
_NO_QUOTA = re.compile(
    "insufficient_quota|billing_hard_limit|credit balance|budget_exceeded|usage limit|key not valid"
)
_MODERATED = re.compile("moderation|flagged|content.policy")
_BAD_REQUEST = re.compile("invalid_request|context_length|context_size|invalid_prompt")


class StoredReply(TypedDict):
    """The value of a model call's step."""

    status: int
    headers: dict[str, str]
    body: str
    tokens: list[int] | None  # the fields of `Tokens`
    billed: float | None  # the cost, if a gateway reported it


class RequestRefused(Exception):
    """The server refused the request itself. The SDK gets `reply`, and raises its own error."""

    def __init__(self, reply: StoredReply) -> None:
        self.reply = reply


class Exchange:
    """One request and its reply. After `reserve`, exactly one method must settle the call.

    `content` is the body to send, and `endpoint` is what the step's key holds of the URL and the
    headers.
    """

    def __init__(self, request: Any, api: wire.Api, body: dict[str, Any], prices: Prices) -> None:
        url = request.url
        self._api = api
        self._prices = prices
        self._url = f"{url.scheme}://{url.netloc.decode()}{url.path}"
        self._model = wire.requested_model(url.path, body)
        self._max_tokens = wire.max_tokens(request.content, body)
        self.endpoint = [self._url, *sorted(_options_in_key(request))]
        self.content: bytes = request.content
        self.abandoned = False  # its caller was cancelled, and will never see how it ends
        self._was_sent = True

        # A chat stream reports its usage only if asked to. A caller who did not ask may not expect
        # that last event, so it is taken out again.
        stream_options = body.get("stream_options") or {}
        is_chat_stream = api == "completions" and bool(body.get("stream"))
        self._hide_usage = is_chat_stream and not stream_options.get("include_usage")
        if self._hide_usage:
            with_usage = body | {"stream_options": stream_options | {"include_usage": True}}
            self.content = json.dumps(with_usage).encode()

    def reserve(self, frame: Frame) -> None:
        """Reserve the most that the call can use, or raise if it must not be sent."""
        self._frame = frame
        attempt = frame.attempt
        if attempt.outage is not None:  # the attempt is lost already, and will be made again
            raise attempt.outage
        wanted = self._max_usage()
        if COST not in wanted and attempt.counts_dollars:
            attempt.fail(
                InputError(
                    f"The model {self._model!r} has no known price, so a goal, limit or budget in "
                    "dollars cannot be kept. Set one, for a million tokens: "
                    f"{price_example(self._model)}."
                )
            )
        self._reservation = CallReservation(frame, "model", wanted)

    def reader_for(self, response: Any) -> wire.ReplyReader:
        streamed = "event-stream" in response.headers.get("content-type", "")
        return wire.ReplyReader(self._api, streamed=streamed, hide_usage=self._hide_usage)

    def settle(self, response: Any, reader: wire.ReplyReader) -> tuple[Tokens | None, float | None]:
        """Count what a reply, whole or not, has used. Returns its tokens and its reported cost."""
        if not response.is_success:
            self._reservation.settle(_usage(tokens=0, cost=None))
            return None, None
        tokens = reader.tokens
        billed = reader.billed(response.headers)
        usage, basis = self._priced(tokens, billed)
        usage_id = None
        if reader.id:
            # Servers that number their replies reuse an id, and a second bill is still a bill.
            usage_id = f"{reader.id}/{time.time_ns():x}"
        unknown = sorted({COST, "tokens"} - usage.keys())
        self._reservation.settle(
            usage, basis=basis, usage_id=usage_id, unknown=unknown, answered=reader.finished
        )
        return tokens, billed

    def settle_unanswered(self, error: BaseException) -> None:
        """Count a request that got no reply. Unless it never connected, it may have been billed."""
        if type(error).__name__ in _NEVER_CONNECTED:
            self._was_sent = False
            self._reservation.settle({"model_calls": 0.0, "tokens": 0.0}, dispatched=False)
        else:
            self._reservation.settle({"model_calls": 1.0}, unknown=(COST, "tokens"), answered=False)

    def stored_reply(self, response: Any) -> StoredReply:
        """Settle a reply that has been read whole. Raises for anything but an answer."""
        reader = self.reader_for(response)
        content = reader.feed(response.content) + reader.end()
        tokens, billed = self.settle(response, reader)
        reply = StoredReply(
            status=response.status_code,
            headers={"content-type": response.headers.get("content-type", "application/json")},
            body=text.unsecret(content.decode(errors="replace")),
            tokens=None if tokens is None else list(tokens),
            billed=billed,
        )
        if not response.is_success or not reader.finished or reader.error:
            self._raise_for_failure(response, reader, reply)
        return reply

    def raise_outage(self, problem: str, headers: Mapping[str, str] | None = None) -> NoReturn:
        """Have the run attempted again, whatever the agent makes of the error.

        An agent that has stopped waiting for the call has handled its own timeout, and that stands.
        """
        outage = Retry(f"{self._url} failed, {problem}", after=_retry_after(headers or {}))
        outage.from_service = True
        if not self.abandoned:
            attempt = self._frame.attempt
            with attempt.lock:
                attempt.outage = outage
                attempt.requests_lost += self._was_sent
        raise outage

    def repriced(self, entry: StepEntry) -> StepEntry:
        """A stored call at today's price, so that correcting a price pays for nothing again."""
        if entry.failed:  # it timed out, and has no usage to price
            return entry
        reply: StoredReply = json.loads(entry.value)
        (call,) = entry.calls
        (step,) = entry.steps
        call = call._replace(reserved=self._max_usage())
        if reply["tokens"] is not None:
            usage, basis = self._priced(Tokens(*reply["tokens"]), reply["billed"])
            unknown = () if COST in usage else (COST,)
            call = call._replace(usage=usage, basis=basis, unknown=unknown)
        cost = call.usage.get(COST, 0.0)
        return entry._replace(calls=[call], steps=[step._replace(cost_usd=cost, own_usd=cost)])

    def _raise_for_failure(
        self, response: Any, reader: wire.ReplyReader, reply: StoredReply
    ) -> NoReturn:
        status = response.status_code
        details = json.dumps(reader.error) if reader.error else reply["body"]
        message = text.stored_text(details) or ""

        access_denied = status in (401, 402, 403) and not _MODERATED.search(message)
        if access_denied or _NO_QUOTA.search(message):
            self._frame.attempt.fail(
                StudyError(
                    f"{self._url} refused the key or has no quota left ({status}: {message:.300}). "
                    "Mend that and run the same command: the study goes on from here."
                )
            )
        if response.is_success and not reader.error:
            self.raise_outage("its reply was cut short", response.headers)
        # An error that comes with a success status broke out in the middle of the reply.
        may_be_transient = status in (408, 409) or status >= 500 or response.is_success
        if status == 429 or (may_be_transient and not _BAD_REQUEST.search(message)):
            self.raise_outage(f"{status}: {message:.300}", response.headers)
        raise RequestRefused(reply)

    def _max_usage(self) -> Usage:
        """What to reserve. It has no cost if the model has no price."""
        tokens = self._max_tokens
        may_write_cache = b'"cache_control"' in self.content
        cost = self._prices.max_cost(self._url, self._model, tokens, caching=may_write_cache)
        usage = _usage(tokens=tokens.input + tokens.output, cost=cost)
        if tokens.output == 0 and "embeddings" not in self._api:  # its output has no cap
            usage[OPEN_ENDED] = 1.0
        return usage

    def _priced(self, tokens: Tokens | None, billed: float | None) -> tuple[Usage, Basis]:
        """A reply's usage, and where its cost comes from. A gateway's own figure comes first."""
        total_tokens = None if tokens is None else tokens.input + tokens.output
        if billed is not None:
            return _usage(total_tokens, billed), "provider_reported"
        cost = None if tokens is None else self._prices.cost(self._url, self._model, tokens)
        if cost is None:
            return _usage(total_tokens, None), "unknown"
        return _usage(total_tokens, cost), "calculated"


def _options_in_key(request: Any) -> list[list[str]]:
    """The query parameters and headers that bear on the reply.

    Credentials are left out, and are registered so that no stored text can hold them.
    """
    query = request.url.params
    options = []
    for name, value in (*query.multi_items(), *request.headers.items()):
        if _CREDENTIAL_NAME.search(name):
            text.hide(value.rpartition(" ")[2])  # without a scheme such as "Bearer"
        elif name in _HEADERS_IN_KEY or name in query:
            options.append([name, value])
    return options


def _usage(tokens: int | None, cost: float | None) -> Usage:
    """The usage of one call, without the amounts that are unknown."""
    usage = {"model_calls": 1.0}
    if tokens is not None:
        usage["tokens"] = float(tokens)
    if cost is not None:
        usage[COST] = float(cost)
    return usage


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks its client to wait, given as a number or as a date."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * seconds_per_unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    if date is None:
        return None
    return max(email.utils.mktime_tz(date) - time.time(), 0)
