"""One metered request: its reservation, its reply, and what the reply means for the run."""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from fairtrial.core import text
from fairtrial.core.errors import InputError, Retry, StudyError
from fairtrial.core.outcome import COST
from fairtrial.core.trace import OPEN_ENDED, Basis, Usage
from fairtrial.integrations.metering import wire
from fairtrial.integrations.metering.prices import Prices, Tokens, line
from fairtrial.metering.calls import Ticket
from fairtrial.metering.context import Frame
from fairtrial.steps.entry import StepEntry

_CREDENTIAL = re.compile("key|token|secret|sig|auth|password", re.IGNORECASE)
_TELLING_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
_NO_QUOTA = re.compile(
    "insufficient_quota|billing_hard_limit|credit balance|budget_exceeded|usage limit|key not valid"
)
_MODERATED = re.compile("moderation|flagged|content.policy")
_THE_REQUESTS_FAULT = re.compile("invalid_request|context_length|context_size|invalid_prompt")
_DEPLOYMENT = re.compile("/deployments/([^/]+)/")


class Refused(Exception):
    """The server refused the request itself. The SDK gets `reply`, and raises its own error."""

    def __init__(self, reply: dict[str, Any]) -> None:
        self.reply = reply


class Exchange:
    def __init__(self, request: Any, api: wire.Api, body: dict[str, Any], prices: Prices) -> None:
        url = request.url
        self._api, self._prices = api, prices
        self._origin = f"{url.scheme}://{url.netloc.decode()}{url.path}"
        deployment = _DEPLOYMENT.search(url.path)
        self._model = str(body.get("model") or (deployment[1] if deployment else ""))
        options = body.get("stream_options") or {}
        self._hide_usage = bool(
            api == "completions" and body.get("stream") and not options.get("include_usage")
        )
        self.content: bytes = request.content
        self._most = wire.most_tokens(self.content, body)
        if self._hide_usage:
            asked = body | {"stream_options": options | {"include_usage": True}}
            self.content = json.dumps(asked).encode()
        query = []
        for name, value in (*url.params.multi_items(), *request.headers.items()):
            if _CREDENTIAL.search(name):
                text.hide(value.rpartition(" ")[2])
            elif name in _TELLING_HEADERS or name in url.params:
                query.append([name, value])
        self.endpoint = [self._origin, *sorted(query)]

    def reserve(self, frame: Frame) -> None:
        self._frame, attempt = frame, frame.attempt
        if attempt.outage is not None:
            raise attempt.outage
        caching = b'"cache_control"' in self.content
        most = self._prices.most(self._origin, self._model, *self._most, caching=caching)
        if most is None and attempt.counts_dollars:
            attempt.fail(
                InputError(
                    f"The model {self._model!r} has no known price, so a goal, limit or budget in "
                    f"dollars cannot be kept. Set one, for a million tokens: {line(self._model)}."
                )
            )
        self._ticket = Ticket(frame, "model", self._wanted(most))

    def reading(self, response: Any) -> wire.Reading:
        streamed = "event-stream" in response.headers.get("content-type", "")
        return wire.Reading(self._api, streamed=streamed, hide_usage=self._hide_usage)

    def settle(self, response: Any, reading: wire.Reading) -> dict[str, Any]:
        """Count what a reply, whole or not, has used."""
        tokens, billed = reading.tokens, reading.billed(response.headers)
        if not response.is_success:
            self._ticket.settle(_usage(0, None))
            return {"tokens": None, "billed": None}
        usage, basis = self._priced(tokens, billed)
        # Servers that number their replies reuse an id, and a second bill is still a bill.
        usage_id = reading.id and f"{reading.id}/{time.time_ns():x}"
        self._ticket.settle(usage, basis, usage_id, unknown=sorted({COST, "tokens"} - usage.keys()))
        return {"tokens": tokens and list(tokens), "billed": billed}

    def lost(self, error: BaseException) -> None:
        """Count a request that got no reply. Unless it never connected, it may have been billed."""
        if type(error).__name__ in ("ConnectError", "ConnectTimeout", "PoolTimeout"):
            self._ticket.settle(dict.fromkeys(("model_calls", "tokens"), 0.0), dispatched=False)
        else:
            self._ticket.settle({"model_calls": 1.0}, unknown=(COST, "tokens"))

    def reply(self, response: Any, content: bytes) -> dict[str, Any]:
        """A study's whole reply, to be stored. Raises for anything but a real answer."""
        reading = self.reading(response)
        body = text.unsecret((reading.feed(content) + reading.end()).decode(errors="replace"))
        kept = {"content-type": response.headers.get("content-type", "application/json")}
        reply = {"status": response.status_code, "headers": kept, "body": body}
        reply |= self.settle(response, reading)
        status = response.status_code
        if response.is_success and reading.finished and not reading.error:
            return reply
        said = text.stored_text(json.dumps(reading.error) if reading.error else body) or ""
        if (status in (401, 402, 403) and not _MODERATED.search(said)) or _NO_QUOTA.search(said):
            self._frame.attempt.fail(
                StudyError(
                    f"{self._origin} refused the key or has no quota left ({status}: {said:.300}). "
                    "Mend that and run the same command: the study goes on from here."
                )
            )
        if response.is_success and not reading.error:
            self.outage("its reply was cut short", response.headers)
        transient = status in (408, 409, 429) or status >= 500 or response.is_success
        if transient and not (status != 429 and _THE_REQUESTS_FAULT.search(said)):
            self.outage(f"{status}: {said:.300}", response.headers)
        raise Refused(reply)

    def outage(self, what: str, headers: Mapping[str, str] | None = None) -> NoReturn:
        """Have the run tried again, whatever the agent makes of the error."""
        outage = Retry(f"{self._origin} failed, {what}", after=_retry_after(headers or {}))
        outage.from_service = True
        self._frame.attempt.outage = outage
        raise outage

    def repriced(self, entry: StepEntry) -> StepEntry:
        """A stored call at today's price, so that correcting a price pays for nothing again."""
        reply, (call,), (step,) = json.loads(entry.value), entry.calls, entry.steps
        caching = b'"cache_control"' in self.content
        most = self._prices.most(self._origin, self._model, *self._most, caching=caching)
        call = call._replace(reserved=self._wanted(most))
        if reply["tokens"] is not None:
            usage, basis = self._priced(Tokens(*reply["tokens"]), reply["billed"])
            call = call._replace(usage=usage, basis=basis, unknown=(COST,) * (COST not in usage))
        cost = call.usage.get(COST, 0.0)
        return entry._replace(calls=[call], steps=[step._replace(cost_usd=cost, own_usd=cost)])

    def _wanted(self, cost: float | None) -> Usage:
        capped = self._most[1] or self._api == "embeddings"
        return _usage(sum(self._most), cost) | ({} if capped else {OPEN_ENDED: 1.0})

    def _priced(self, tokens: Tokens | None, billed: float | None) -> tuple[Usage, Basis]:
        cost = billed
        if cost is None and tokens is not None:
            cost = self._prices.cost(self._origin, self._model, tokens)
        basis: Basis = "provider_reported" if billed is not None else "calculated"
        return _usage(
            tokens and tokens.input + tokens.output, cost
        ), "unknown" if cost is None else basis


def _usage(tokens: Any, cost: float | None) -> Usage:
    given = {"model_calls": 1, "tokens": tokens, COST: cost}
    return {name: float(value) for name, value in given.items() if value is not None}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * scale
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
