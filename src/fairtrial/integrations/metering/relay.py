"""Passes a reply on to the SDK as it arrives, for the calls that are not stored as steps."""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from fairtrial.integrations.metering.exchange import Exchange


class _Relay:
    """The body of a reply. If there is an `exchange`, it is settled when the body is closed."""

    def __init__(self, response: Any, exchange: Exchange | None) -> None:
        self._response = response
        self._unsettled = exchange
        self._reader = exchange.reader_for(response) if exchange else None

    def _feed(self, data: bytes) -> bytes:
        return self._reader.feed(data) if self._reader else data

    def _end(self) -> bytes:
        return self._reader.end() if self._reader else b""

    def _settle(self) -> None:
        exchange = self._unsettled
        self._unsettled = None  # a body may be closed twice
        if exchange is not None and self._reader is not None:
            exchange.settle(self._response, self._reader)


class SyncRelay(_Relay):
    def __iter__(self) -> Iterator[bytes]:
        for data in self._response.iter_bytes():
            yield self._feed(data)
        yield self._end()

    def close(self) -> None:
        self._settle()
        self._response.close()


class AsyncRelay(_Relay):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._response.aiter_bytes():
            yield self._feed(data)
        yield self._end()

    async def aclose(self) -> None:
        self._settle()
        await self._response.aclose()


@cache
def as_byte_stream(relay: type[_Relay], byte_stream: type) -> type:
    """`relay` as a subclass of httpx's or httpx2's stream class, which each of them insists on."""
    return type(relay.__name__, (relay, byte_stream), {})
