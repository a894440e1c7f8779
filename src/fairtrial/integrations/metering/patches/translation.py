"""Meters the calls of an HTTP library other than httpx, by translating them to and from httpx2.

The library itself still sends the request, with its own connections, proxies and certificates. Its
caller gets one of the library's own responses, or one of its own errors.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from fairtrial.integrations.metering.patches import httpx_clients
from fairtrial.integrations.metering.transport import FRAMING_HEADERS, looks_billed
from fairtrial.metering.unmetered import request_is_counted


class TranslatedCall(ABC):
    """One POST of another library. A subclass says how that library sends, answers and fails."""

    def __init__(self, url: str, headers: Any, body: object, timeout: float | None) -> None:
        self.request = httpx2.Request(
            "POST",
            url,
            headers=headers,
            content=body if isinstance(body, bytes | str) else b"",  # not an upload, or a stream
            extensions={"timeout": {"read": timeout}},
        )

    @abstractmethod
    def send(self, body: bytes | None) -> Any:
        """Send the request, with another body if one is given. Returns the library's response."""

    @abstractmethod
    def status_of(self, response: Any) -> int:
        """The status of one of the library's responses."""

    @abstractmethod
    def to_httpx(self, response: Any) -> httpx2.Response:
        """The library's response for the meter; see `response_of` and `async_response_of`."""

    @abstractmethod
    def from_httpx(self, response: httpx2.Response) -> Any:
        """The meter's response for the library's caller."""

    @abstractmethod
    def error_class(self, error: Exception) -> type[httpx2.TransportError] | None:
        """What httpx would have raised in place of `error`; None if it is no network failure."""

    @abstractmethod
    def timeout_error(self, message: str) -> Exception:
        """The library's error for a timeout, which a proof may replay from the store."""

    def result(self) -> Any:
        """Make the call, metered or noted if it is a model call."""
        if not looks_billed(httpx2, self.request) or request_is_counted():
            return self.send(None)
        with self._library_errors():
            if httpx_clients.is_metered():
                transport = httpx_clients.InterceptingTransport(httpx2, self)
                return self.from_httpx(transport.handle_request(self.request))
            with httpx_clients.noting_timeout(self.request), self._httpx_errors():
                response = self.send(None)
        httpx_clients.note_reply(self.request, self.status_of(response))
        return response

    async def async_result(self) -> Any:
        """The same for a library whose `send` returns an awaitable."""
        if not looks_billed(httpx2, self.request) or request_is_counted():
            return await self.send(None)
        with self._library_errors():
            if httpx_clients.is_metered():
                transport = httpx_clients.AsyncInterceptingTransport(httpx2, self)
                return self.from_httpx(await transport.handle_async_request(self.request))
            with httpx_clients.noting_timeout(self.request), self._httpx_errors():
                response = await self.send(None)
        httpx_clients.note_reply(self.request, self.status_of(response))
        return response

    # To the meter, this object is the httpx transport that really sends.

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        with self._httpx_errors():
            return self.to_httpx(self.send(self._changed_body(request)))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with self._httpx_errors():
            return self.to_httpx(await self.send(self._changed_body(request)))

    def response_of(
        self, status: int, headers: Any, chunks: Iterable[bytes], close: Callable[[], object]
    ) -> httpx2.Response:
        """A response whose body is read from the library's, as the meter asks for it."""

        def read() -> Iterator[bytes]:
            with self._httpx_errors():
                yield from chunks

        return httpx2.Response(status, headers=_decoded(headers), stream=_Body(read(), close))

    def async_response_of(
        self, status: int, headers: Any, chunks: Any, close: Callable[[], Awaitable[object]]
    ) -> httpx2.Response:
        async def read() -> AsyncIterator[bytes]:
            with self._httpx_errors():
                async for chunk in chunks:
                    yield chunk

        return httpx2.Response(status, headers=_decoded(headers), stream=_AsyncBody(read(), close))

    def chunks_of(self, response: httpx2.Response) -> Iterator[bytes]:
        """The body of the meter's response, for the library's caller."""
        with self._library_errors():
            yield from response.iter_bytes()

    async def async_chunks_of(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        with self._library_errors():
            async for chunk in response.aiter_bytes():
                yield chunk

    def _changed_body(self, request: httpx2.Request) -> bytes | None:
        return None if request.content == self.request.content else request.content

    @contextmanager
    def _httpx_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error_class = self.error_class(error)
            if error_class is None:
                raise
            raise error_class(f"{type(error).__name__}: {error}") from error

    @contextmanager
    def _library_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.TransportError as error:
            original = error.__cause__ or self.timeout_error(str(error))
            raise original from original.__cause__


class _Body(httpx2.SyncByteStream):
    def __init__(self, chunks: Iterator[bytes], close: Callable[[], object]) -> None:
        self._chunks = chunks
        self._close = close

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def close(self) -> None:
        self._close()


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(
        self, chunks: AsyncIterator[bytes], close: Callable[[], Awaitable[object]]
    ) -> None:
        self._chunks = chunks
        self._close = close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._close()


def _decoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    """The headers that still describe a body once its library has decoded it."""
    return [
        (name.encode(), value.encode(errors="replace"))
        for name, value in headers
        if name.lower() not in FRAMING_HEADERS
    ]
