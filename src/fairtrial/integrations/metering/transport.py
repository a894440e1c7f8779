"""The HTTP transports that stand between an SDK and the client that it was given."""

import asyncio
import json
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from fairtrial.core.errors import FairtrialError, InputError, LimitReached, Retry
from fairtrial.core.outcome import COST
from fairtrial.integrations.metering import wire
from fairtrial.integrations.metering.exchange import Exchange, Refused
from fairtrial.integrations.metering.prices import Prices
from fairtrial.metering.calls import Ticket
from fairtrial.metering.context import FRAME, Frame, current
from fairtrial.steps.decorator import model_step

_SDK_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
_OF_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")


class _Base:
    """`http` is httpx2 or httpx, whichever `inner` comes from."""

    def __init__(self, http: Any, inner: Any, prices: Prices, *, sdk: bool) -> None:
        self.http, self.inner, self.prices, self._sdk = http, inner, prices, sdk

    def exchange(self, request: Any) -> tuple[Frame, Exchange] | None:
        """None for a request that is not metered."""
        api = wire.api_of(request.url.path)
        billed = api is not None or wire.may_be_billed(request.url.path, sdk=self._sdk)
        if request.method != "POST" or not billed or (frame := current()) is None:
            return None
        if api is not None:
            try:
                body = json.loads(request.content)
            except (ValueError, self.http.RequestNotRead):
                return None
            if isinstance(body, dict) and body.keys() & {"model", "messages", "input", "prompt"}:
                return frame, Exchange(request, api, body, self.prices)
            if not self._sdk:
                return None
        if frame.attempt.counts_dollars:
            frame.attempt.fail(
                InputError(
                    f"The cost of {request.url.path} cannot be read from its reply. Make that call "
                    "with a client that is not metered, inside `with ft.model_call(...)`."
                )
            )
        Ticket(frame, "model", {"model_calls": 1}).settle(
            {"model_calls": 1}, unknown=(COST, "tokens")
        )
        return None

    def outgoing(self, request: Any, exchange: Exchange) -> Any:
        return self.http.Request(
            "POST",
            request.url,
            headers=_without_framing(request.headers),
            content=exchange.content,
            extensions=request.extensions,
        )

    def relayed(self, response: Any, stream: Any) -> Any:
        headers, extensions = _without_framing(response.headers), response.extensions
        return self.http.Response(
            response.status_code, headers=headers, stream=stream, extensions=extensions
        )

    def stored(self, reply: dict[str, Any]) -> Any:
        content = reply["body"].encode()
        return self.http.Response(reply["status"], headers=reply["headers"], content=content)

    @contextmanager
    def sending(self, exchange: Exchange, *, studied: bool) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            exchange.lost(error)
            if studied and isinstance(error, self.http.RequestError):
                exchange.outage(f"{type(error).__name__}: {error}")
            raise


class Transport(_Base):
    def handle_request(self, request: Any) -> Any:
        with _as_sdk_errors():
            if (found := self.exchange(request)) is None:
                response = self.inner.send(request, stream=True)
                return self.relayed(response, _streams(self.http)[0](response))
            frame, exchange = found
            outgoing = self.outgoing(request, exchange)
            if frame.attempt.step_cache is not None:
                try:
                    return self.stored(
                        _call(exchange.endpoint, request.content, (self, outgoing, exchange))
                    )
                except Refused as refused:
                    return self.stored(refused.reply)
            exchange.reserve(frame)
            with self.sending(exchange, studied=False):
                response = self.inner.send(outgoing, stream=True)
            return self.relayed(response, _streams(self.http)[0](response, exchange))

    def close(self, *_: object) -> None:
        self.inner.close()

    def __enter__(self) -> "Transport":
        return self

    __exit__ = close


class AsyncTransport(_Base):
    async def handle_async_request(self, request: Any) -> Any:
        with _as_sdk_errors():
            if (found := self.exchange(request)) is None:
                response = await self.inner.send(request, stream=True)
                return self.relayed(response, _streams(self.http)[1](response))
            frame, exchange = found
            outgoing = self.outgoing(request, exchange)
            if frame.attempt.step_cache is not None:
                try:
                    return self.stored(
                        await _seen_through(
                            frame,
                            _async_call(
                                exchange.endpoint, request.content, (self, outgoing, exchange)
                            ),
                        )
                    )
                except Refused as refused:
                    return self.stored(refused.reply)
            exchange.reserve(frame)
            with self.sending(exchange, studied=False):
                response = await self.inner.send(outgoing, stream=True)
            return self.relayed(response, _streams(self.http)[1](response, exchange))

    async def aclose(self, *_: object) -> None:
        await self.inner.aclose()

    async def __aenter__(self) -> "AsyncTransport":
        return self

    __aexit__ = aclose


Means = tuple[_Base, Any, Exchange]  # of making a call; no part of its key


@model_step(lambda arguments, entry: arguments[2][2].repriced(entry))
def _call(endpoint: list[Any], request: bytes, means: Means) -> dict[str, Any]:
    transport, outgoing, exchange = means
    exchange.reserve(cast(Frame, FRAME.get()))
    with transport.sending(exchange, studied=True):
        response = transport.inner.send(outgoing)
    return exchange.reply(response, response.content)


@model_step(lambda arguments, entry: arguments[2][2].repriced(entry))
async def _async_call(endpoint: list[Any], request: bytes, means: Means) -> dict[str, Any]:
    transport, outgoing, exchange = means
    exchange.reserve(cast(Frame, FRAME.get()))
    with transport.sending(exchange, studied=True):
        response = await transport.inner.send(outgoing)
    return exchange.reply(response, response.content)


async def _seen_through(frame: Frame, call: Awaitable[dict[str, Any]]) -> dict[str, Any]:
    """A call that is sent is paid for, so it finishes and is stored even if its caller goes."""
    task, ended = asyncio.ensure_future(call), threading.Event()
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # so none is logged
    task.add_done_callback(lambda _: ended.set())
    frame.attempt.calls_out.append(ended)
    return await asyncio.shield(task)


class _Relay:
    """Passes a reply on as it comes, and settles its call when it ends or is abandoned."""

    def __init__(self, response: Any, exchange: Exchange | None = None) -> None:
        self.response, self._exchange = response, exchange
        self._reading = exchange.reading(response) if exchange else None

    def feed(self, data: bytes | None) -> bytes:
        if self._reading is None:
            return data or b""
        return self._reading.end() if data is None else self._reading.feed(data)

    def settle(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange and self._reading:
            exchange.settle(self.response, self._reading)


class _SyncRelay(_Relay):
    def __iter__(self) -> Iterator[bytes]:
        yield from map(self.feed, self.response.iter_bytes())
        yield self.feed(None)

    def close(self) -> None:
        self.settle()
        self.response.close()


class _AsyncRelay(_Relay):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self.response.aiter_bytes():
            yield self.feed(data)
        yield self.feed(None)

    async def aclose(self) -> None:
        self.settle()
        await self.response.aclose()


@cache
def _streams(http: Any) -> tuple[type, type]:
    return (
        type("Relay", (_SyncRelay, http.SyncByteStream), {}),
        type("AsyncRelay", (_AsyncRelay, http.AsyncByteStream), {}),
    )


@contextmanager
def _as_sdk_errors() -> Iterator[None]:
    """An SDK takes any error but its own for a broken connection, and would send the call again."""
    try:
        yield
    except (LimitReached, Retry, FairtrialError) as error:
        loaded = [(sys.modules.get(sdk), name) for sdk, name in _SDK_ERRORS.items()]
        bases = tuple(getattr(module, name) for module, name in loaded if hasattr(module, name))
        if not isinstance(error, bases):
            error.__class__ = _subclass(cast(type, type(error)), bases)
        raise


@cache
def _subclass(kind: type, bases: tuple[type, ...]) -> Any:
    return type(kind.__name__, (kind, *bases), {"__module__": kind.__module__})


def _without_framing(headers: Any) -> list[tuple[bytes, bytes]]:
    return [
        (name, value) for name, value in headers.raw if name.decode().lower() not in _OF_THE_BYTES
    ]
