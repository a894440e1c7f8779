"""The HTTP transports that stand between an SDK and the client that it was given.

Working at this level covers every method of an SDK, and every framework built on one. A request
takes one of three paths:

- One that is not a model call, or is made outside any run, is passed on untouched.
- In a study, a model call is a step, keyed by its endpoint and its body. The whole reply is read
  and stored before the SDK sees any of it, even if the SDK asked for a stream.
- In a rollout's turn there is no step cache. The call is metered, and its reply is streamed.

The invariant is that every request that may be billed is reserved before it is sent and settled
exactly once, even if the connection breaks or the caller is cancelled. The SDK's own retries come
through here too, and each is a call of its own.
"""

import asyncio
import json
import re
import sys
import threading
from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, Self, cast

from fairtrial.core.errors import FairtrialError, InputError, LimitReached, Retry
from fairtrial.core.outcome import COST
from fairtrial.core.timeouts import timeout_behind
from fairtrial.integrations.metering import wire
from fairtrial.integrations.metering.endpoints import is_model_call
from fairtrial.integrations.metering.exchange import Exchange, RequestRefused, StoredReply
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.relay import AsyncRelay, SyncRelay, as_byte_stream
from fairtrial.metering.context import FRAME, Frame, current
from fairtrial.metering.reservation import CallReservation
from fairtrial.metering.unmetered import counted
from fairtrial.steps.decorator import model_step
from fairtrial.steps.entry import StepEntry

_SDK_BASE_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")
_SDK_HEADERS = ("openai-beta", "anthropic-version", "x-goog-api-client")
_SDK_USER_AGENT = re.compile("(Async)?(Azure)?(OpenAI|Anthropic)|Agents/|litellm/")
_NO_TIMEOUT = 1e9  # seconds; it is stored as JSON, which has no infinity


class _ModelCall(NamedTuple):
    """A metered request, ready to be sent."""

    frame: Frame  # of the code that made it
    exchange: Exchange
    client: Any
    request: Any
    connection_error: type[Exception]  # the HTTP library's base class for them

    @property
    def is_in_study(self) -> bool:
        return self.frame.attempt.step_cache is not None

    @contextmanager
    def sending(self, frame: Frame) -> Iterator[None]:
        """Reserve the call's usage in `frame`, and settle it if the block gets no reply."""
        self.exchange.reserve(frame)
        try:
            with counted():
                yield
        except BaseException as error:
            self.exchange.settle_unanswered(error)
            # An agent meets its timeouts as it does in production.
            is_its_own = frame.attempt.role == "agent" and timeout_behind(error) is not None
            if self.is_in_study and isinstance(error, self.connection_error) and not is_its_own:
                self.exchange.raise_outage(f"{type(error).__name__}: {error}")
            raise


class _BaseTransport:
    """What the sync and the async transport share. `inner` is the client that really sends."""

    def __init__(self, http: Any, inner: Any, prices: Prices, *, under_sdk: bool) -> None:
        self.inner = inner
        self.prices = prices
        self._http = http  # the module httpx2 or httpx, whichever `inner` comes from
        self._under_sdk = under_sdk

    def _model_call(self, request: Any) -> _ModelCall | None:
        """The call that `request` makes, or None if it is to be passed on untouched."""
        path = request.url.path
        api = wire.api_of(path)
        may_be_billed = api is not None or wire.may_be_billed(path, under_sdk=self._under_sdk)
        is_billed = looks_billed(self._http, request)
        if request.method != "POST" or not (may_be_billed or is_billed):
            return None
        frame = current()
        if frame is None:
            return None
        if api is not None:
            try:
                body = json.loads(request.content)
            except (ValueError, self._http.RequestNotRead):
                body = None
            if wire.is_model_request(body, api):
                exchange = Exchange(request, api, body, self._prices_in(frame))
                return _ModelCall(
                    frame=frame,
                    exchange=exchange,
                    client=self.inner,
                    request=self._outgoing(request, exchange),
                    connection_error=self._http.RequestError,
                )
            if not (self._under_sdk or is_billed):  # a tool may have a path such as /messages too
                return None
        _count_unreadable_call(frame, path)
        return None

    def _passing_on(self, request: Any) -> AbstractContextManager[object]:
        """Surrounds a request that is no step. If it is billed, `_model_call` has counted it."""
        return counted() if looks_billed(self._http, request) else nullcontext()

    def _prices_in(self, frame: Frame) -> Prices:
        """The client's own prices, and the study's for other models."""
        of_study: Prices | None = getattr(frame.attempt.interceptor, "prices", None)
        if of_study is None or not of_study.given:
            return self.prices
        if not self.prices.given:
            return of_study
        return Prices(of_study.given | self.prices.given)

    def _outgoing(self, request: Any, exchange: Exchange) -> Any:
        if exchange.content is request.content:
            return request
        return self._http.Request(
            "POST",
            request.url,
            headers=_without_framing(request.headers),
            content=exchange.content,
            extensions=request.extensions,
        )

    def _response_with_body(self, response: Any, stream: Any) -> Any:
        return self._http.Response(
            response.status_code,
            headers=_without_framing(response.headers),
            stream=stream,
            extensions=response.extensions,
        )

    def _response_from(self, reply: StoredReply) -> Any:
        content = reply["body"].encode()
        return self._http.Response(reply["status"], headers=reply["headers"], content=content)


class Transport(_BaseTransport):
    def handle_request(self, request: Any) -> Any:
        with _as_sdk_errors():
            call = self._model_call(request)
            if call is None:
                with self._passing_on(request):
                    return self._relayed(self.inner.send(request, stream=True), exchange=None)
            if call.is_in_study:
                try:
                    reply = _send_as_step(call.exchange.endpoint, request.content, call)
                except RequestRefused as refusal:
                    reply = refusal.reply
                return self._response_from(reply)
            with call.sending(call.frame):
                response = self.inner.send(call.request, stream=True)
            return self._relayed(response, call.exchange)

    def close(self) -> None:
        self.inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _relayed(self, response: Any, exchange: Exchange | None) -> Any:
        relay = as_byte_stream(SyncRelay, self._http.SyncByteStream)
        return self._response_with_body(response, relay(response, exchange))


class AsyncTransport(_BaseTransport):
    async def handle_async_request(self, request: Any) -> Any:
        with _as_sdk_errors():
            call = self._model_call(request)
            if call is None:
                with self._passing_on(request):
                    return self._relayed(await self.inner.send(request, stream=True), exchange=None)
            if call.is_in_study:
                step = _send_as_async_step(call.exchange.endpoint, request.content, call)
                try:
                    reply = await _shielded(step, call)
                except RequestRefused as refusal:
                    reply = refusal.reply
                return self._response_from(reply)
            with call.sending(call.frame):
                response = await self.inner.send(call.request, stream=True)
            return self._relayed(response, call.exchange)

    async def aclose(self) -> None:
        await self.inner.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _relayed(self, response: Any, exchange: Exchange | None) -> Any:
        relay = as_byte_stream(AsyncRelay, self._http.AsyncByteStream)
        return self._response_with_body(response, relay(response, exchange))


def looks_billed(http: Any, request: Any) -> bool:
    """Whether a request of the library `http` is a model call, whatever client it comes from."""
    if request.method != "POST":
        return False
    try:
        body = request.content
    except http.RequestNotRead:  # an upload
        body = b""
    headers = request.headers
    from_sdk = _SDK_USER_AGENT.match(headers.get("user-agent", "")) is not None
    from_sdk = from_sdk or any(name in headers for name in _SDK_HEADERS)
    url = request.url
    return is_model_call(url.netloc.decode(), url.path, from_sdk=from_sdk, body=body)


def _reprice(entry: StepEntry, endpoint: list[Any], request: bytes, means: _ModelCall) -> StepEntry:
    return means.exchange.repriced(entry)


def _timeout(endpoint: list[Any], request: bytes, means: _ModelCall) -> float:
    """How long the client waits for the reply."""
    return float(means.request.extensions.get("timeout", {}).get("read") or _NO_TIMEOUT)


# `endpoint` and `request` are there to make the key; see `model_step`. The usage is reserved in
# the step's own frame, so that it is stored with the reply.


@model_step(_reprice, _timeout)
def _send_as_step(endpoint: list[Any], request: bytes, means: _ModelCall) -> StoredReply:
    with means.sending(cast(Frame, FRAME.get())):
        response = means.client.send(means.request)
    return means.exchange.stored_reply(response)


@model_step(_reprice, _timeout)
async def _send_as_async_step(
    endpoint: list[Any], request: bytes, means: _ModelCall
) -> StoredReply:
    with means.sending(cast(Frame, FRAME.get())):
        response = await means.client.send(means.request)
    return means.exchange.stored_reply(response)


async def _shielded(step: Awaitable[StoredReply], call: _ModelCall) -> StoredReply:
    """Await a request that finishes and is stored even if its caller is cancelled: it is paid."""
    ended = threading.Event()

    def on_done(task: asyncio.Future[StoredReply]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio logs it as never retrieved, once the caller has gone
        ended.set()

    task = asyncio.ensure_future(step)
    task.add_done_callback(on_done)
    call.frame.attempt.pending_requests.append(ended)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        call.exchange.abandoned = True
        raise


def _count_unreadable_call(frame: Frame, path: str) -> None:
    """Count a call whose usage fairtrial cannot read, or refuse it if its cost is needed."""
    if frame.attempt.counts_dollars:
        frame.attempt.fail(
            InputError(
                f"The cost of {path} cannot be read from its reply. Make that call inside "
                "`with ft.model_call(...)`, with a client that ft.metered has not wrapped."
            )
        )
    reservation = CallReservation(frame, "model", {"model_calls": 1})
    reservation.settle({"model_calls": 1}, unknown=(COST, "tokens"))


@contextmanager
def _as_sdk_errors() -> Iterator[None]:
    """Make fairtrial's errors instances of the SDKs' base errors too.

    An SDK takes any error but its own for a broken connection, and would send the call again.
    """
    try:
        yield
    except (LimitReached, Retry, FairtrialError) as error:
        sdk_errors = tuple(
            getattr(sys.modules[sdk], name)
            for sdk, name in _SDK_BASE_ERRORS.items()
            if hasattr(sys.modules.get(sdk), name)
        )
        if sdk_errors and not isinstance(error, sdk_errors):
            error.__class__ = _with_bases(cast(type, type(error)), sdk_errors)
        raise


@cache
def _with_bases(cls: Any, bases: tuple[type, ...]) -> Any:
    """A subclass of `cls` and of `bases`, whose instances are pickled as those of `cls`."""

    # A worker process sends its faults to the study, and pickle cannot find this class by name.
    def reduce_to_plain_class(error: BaseException) -> tuple[object, ...]:
        _, *arguments_and_state = cls.__reduce__(error)
        return (cls, *arguments_and_state)

    members = {"__module__": cls.__module__, "__reduce__": reduce_to_plain_class}
    return type(cls.__name__, (cls, *bases), members)


def _without_framing(headers: Any) -> list[tuple[bytes, bytes]]:
    """The headers but those that describe the bytes on the wire, which are sent anew."""
    return [
        (name, value) for name, value in headers.raw if name.decode().lower() not in FRAMING_HEADERS
    ]
