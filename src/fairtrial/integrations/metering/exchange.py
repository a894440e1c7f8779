"""One metered request: its reservation, its reply, and what the reply means for the run.

In a study, a reply is one of four things:

    an answer       It is stored, with the tokens that it used, and priced again on each reuse.
    a refusal       The request itself was wrong, as with too long a prompt. That is the config's
                    failure, so the SDK gets the reply and raises its usual error.
    an outage       A rate limit, a server's error or a reply cut short. The run is attempted
                    again, and the config is not blamed.
    a dead key      No credit or no access. Every later run would fail too, so the study stops.

`core.service_errors` tells the last three apart. An agent's request that times out has no reply.
The SDK gets the HTTP library's error, and the agent does with it what it does in production.
"""

import json
import logging
import time
from functools import cache
from typing import Any, NoReturn, NotRequired, TypedDict

from fairtrial.core import text
from fairtrial.core.errors import InputError, Retry, StudyError
from fairtrial.core.outcome import COST
from fairtrial.core.service_errors import ServiceError, retry_after
from fairtrial.core.trace import OPEN_ENDED, Basis, Usage
from fairtrial.integrations.metering import wire
from fairtrial.integrations.metering.bills import CallBill, Item, requested_rates, total_tokens
from fairtrial.integrations.metering.prices import NoPrice, Prices, Tokens, price_example
from fairtrial.integrations.metering.request_key import options_in_key
from fairtrial.metering.context import Frame
from fairtrial.metering.reservation import CallReservation
from fairtrial.steps.entry import StepEntry

logger = logging.getLogger("fairtrial.metering")

_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout")


class StoredReply(TypedDict):
    """The value of a model call's step."""

    status: int
    headers: dict[str, str]
    body: str
    bill: NotRequired[CallBill]
    # Replies that were stored before there were bills have these instead.
    tokens: NotRequired[list[int] | None]  # the fields of `Tokens`
    billed: NotRequired[float | None]  # the cost, if a gateway reported it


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
        self._body = body
        self._prices = prices
        self._url = f"{url.scheme}://{url.netloc.decode()}{url.path}"
        self._model = wire.requested_model(url.path, body)
        self._max_tokens = wire.max_tokens(request.content, body)
        self.endpoint = [self._url, *options_in_key(request)]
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

    def settle(self, response: Any, reader: wire.ReplyReader) -> CallBill:
        """Count what a reply, whole or not, has used."""
        bill = reader.report.bill(response.headers, self._body, whole=reader.finished)
        if not response.is_success:
            self._reservation.settle(_usage(tokens=0, cost=None))
            return bill
        usage, basis = self._priced(bill)
        usage_id = None
        if reader.id:
            # Servers that number their replies reuse an id, and a second bill is still a bill.
            usage_id = f"{reader.id}/{time.time_ns():x}"
        unknown = sorted({COST, "tokens"} - usage.keys())
        self._reservation.settle(
            usage, basis=basis, usage_id=usage_id, unknown=unknown, answered=reader.finished
        )
        return bill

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
        bill = self.settle(response, reader)
        reply = StoredReply(
            status=response.status_code,
            headers={"content-type": response.headers.get("content-type", "application/json")},
            body=text.without_known_secrets(content.decode(errors="replace")),
            bill=bill,
        )
        if not response.is_success or not reader.finished or reader.error:
            self._raise_for_failure(response, reader, reply)
        return reply

    def raise_outage(self, problem: str, after: float | None = None) -> NoReturn:
        """Have the run attempted again, whatever the agent makes of the error.

        An agent that has stopped waiting for the call has handled its own timeout, and that stands.
        """
        provider = f"{self._url} {self._model}"  # most providers limit each model apart
        outage = Retry(f"{self._url} failed, {problem}", after=after, provider=provider)
        outage.from_service = True
        if not self.abandoned:
            attempt = self._frame.attempt
            with attempt.lock:
                attempt.outage = outage
                if self._was_sent:
                    attempt.requests_lost += 1
        raise outage

    def repriced(self, entry: StepEntry) -> StepEntry:
        """A stored call at today's price, so that correcting a price pays for nothing again."""
        if entry.failed:  # it timed out, and has no usage to price
            return entry
        reply: StoredReply = json.loads(entry.value)
        (call,) = entry.calls
        (step,) = entry.steps
        call = call._replace(reserved=self._max_usage())
        usage, basis = self._priced(self._bill_of(reply))
        unknown = sorted({COST, "tokens"} - usage.keys())
        # As when the call was made, what is unknown keeps its reservation.
        usage |= {metric: call.reserved[metric] for metric in unknown if metric in call.reserved}
        call = call._replace(usage=usage, basis=basis, unknown=tuple(unknown))
        cost = call.usage.get(COST, 0.0)
        return entry._replace(calls=[call], steps=[step._replace(cost_usd=cost, own_usd=cost)])

    def _raise_for_failure(
        self, response: Any, reader: wire.ReplyReader, reply: StoredReply
    ) -> NoReturn:
        if response.is_success and not reader.error:
            self.raise_outage("its reply was cut short", retry_after(response.headers))
        body = {"error": reader.error} if reader.error else _parsed(reply["body"])
        error = ServiceError(response.status_code, response.headers, body)
        details = json.dumps(reader.error) if reader.error else reply["body"]
        problem = f"{response.status_code}: {text.stored_text(details) or '':.300}"

        if error.meaning == "dead key":
            self._frame.attempt.fail(
                StudyError(
                    f"{self._url} refused the key or has no quota left ({problem}). "
                    "Mend that and run the same command: the study goes on from here."
                )
            )
        if error.meaning == "outage":
            self.raise_outage(problem, error.retry_after)
        reply["headers"]["x-should-retry"] = "false"  # or the SDK would, for some statuses
        raise RequestRefused(reply)

    def _max_usage(self) -> Usage:
        """What to reserve. It has no cost if the model has no price."""
        tokens = self._max_tokens
        may_write_cache = b'"cache_control"' in self.content
        rates = requested_rates(self._body)
        cost = self._prices.max_cost(self._url, self._model, tokens, rates, caching=may_write_cache)
        usage = _usage(tokens=tokens.input + tokens.output, cost=cost)
        if tokens.output == 0 and "embeddings" not in self._api:  # its output has no cap
            usage[OPEN_ENDED] = 1.0
        return usage

    def _priced(self, bill: CallBill) -> tuple[Usage, Basis]:
        """A reply's usage, and where its cost comes from. A gateway's own figure comes first."""
        tokens = total_tokens(bill["items"])
        if bill["reported"]:
            return _usage(tokens, bill["reported"]), "provider_reported"
        # Gateways write 0 for a cost that they do not know, so it holds only for a free model.
        may_be_free = bill["reported"] == 0 or (tokens is None and not bill["fee"])
        if may_be_free and self._prices.is_free(self._url, self._model):
            return _usage(tokens, 0.0), "calculated"
        try:
            return _usage(tokens, self._prices.cost(self._url, self._model, bill)), "calculated"
        except NoPrice as missing:
            # Unless it is the model's, which `reserve` has dealt with.
            if tokens is not None and COST in self._max_usage():
                _warn_once(str(missing), self._model)
            return _usage(tokens, None), "unknown"

    def _bill_of(self, reply: StoredReply) -> CallBill:
        """A stored reply's bill. If it has none, its body is read again."""
        if "bill" in reply:
            return reply["bill"]
        streamed = "event-stream" in reply["headers"]["content-type"]
        reader = wire.ReplyReader(self._api, streamed=streamed)
        reader.feed(reply["body"].encode())
        reader.end()
        bill = reader.report.bill({}, self._body, whole=True)
        # Headers were not stored, nor was a usage event that the caller had not asked for.
        if not bill["items"] and reply["tokens"] is not None:
            counts = Tokens(*reply["tokens"]).counts()
            bill["items"] = [Item(model=reader.report.model, counts=counts)] if counts else []
        if bill["reported"] is None and not bill["fee"]:
            bill["reported"] = reply["billed"]
        return bill


@cache
def _warn_once(no_price_for: str, model: str) -> None:
    logger.warning(
        "There is no price for %s, so the cost of such calls is unknown. To set one, for a million "
        "tokens: %s.",
        no_price_for,
        price_example(model),
    )


def _parsed(body: str) -> object:
    try:
        return json.loads(body)
    except ValueError:
        return body


def _usage(tokens: float | None, cost: float | None) -> Usage:
    """The usage of one call, without the amounts that are unknown."""
    usage = {"model_calls": 1.0}
    if tokens is not None:
        usage["tokens"] = float(tokens)
    if cost is not None:
        usage[COST] = float(cost)
    return usage
