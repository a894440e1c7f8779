"""Intercepts the calls of DSPy's own socket transport, which it has had since version 3.5."""

import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any

import httpx2

from fairtrial.integrations.metering.patches.httpx_clients import is_watching
from fairtrial.integrations.metering.patches.translation import TranslatedCall

MODULE = "dspy._vendor.lm15.transports"


def patch(transports: Any) -> None:
    stream = transports.StdlibTransport.stream
    async_stream = transports.StdlibAsyncTransport._do_stream

    @wraps(stream)
    def intercepted(transport: Any, request: Any) -> Any:
        if request.method != "POST" or not is_watching():
            return stream(transport, request)
        return _DspyCall(transports, transport, stream, request).result()

    @wraps(async_stream)
    async def async_intercepted(transport: Any, request: Any) -> Any:
        if request.method != "POST" or not is_watching():
            return await async_stream(transport, request)
        return await _AsyncDspyCall(transports, transport, async_stream, request).async_result()

    transports.StdlibTransport.stream = intercepted
    transports.StdlibAsyncTransport._do_stream = async_intercepted


class _DspyCall(TranslatedCall):
    def __init__(
        self, transports: Any, transport: Any, stream: Callable[..., Any], request: Any
    ) -> None:
        timeout = request.read_timeout or transport._read_timeout
        super().__init__(request.url, request.headers, request.body, timeout)
        self._transports = transports
        self._transport = transport
        self._stream = stream
        self._original = request

    def send(self, body: bytes | None) -> Any:
        request = self._original
        if body is not None:
            request = dataclasses.replace(request, body=body)
        return self._stream(self._transport, request)

    def status_of(self, response: Any) -> int:
        return int(response.status)

    def to_httpx(self, response: Any) -> httpx2.Response:
        return self.response_of(response.status, response.headers, response, response.close)

    def from_httpx(self, response: httpx2.Response) -> Any:
        return self._transports.TransportResponse(
            **_head(response), chunks=self.chunks_of(response), release=lambda _: response.close()
        )

    def error_class(self, error: Exception) -> type[httpx2.TransportError] | None:
        for name in ("ConnectTimeout", "ConnectError", "ReadTimeout", "WriteTimeout"):
            if isinstance(error, getattr(self._transports, name)):
                return getattr(httpx2, name)  # type: ignore[no-any-return]
        return httpx2.ReadError if isinstance(error, self._transports.TransportError) else None

    def timeout_error(self, message: str) -> Exception:
        error: Exception = self._transports.ReadTimeout(message)
        return error


class _AsyncDspyCall(_DspyCall):
    def to_httpx(self, response: Any) -> httpx2.Response:
        return self.async_response_of(response.status, response.headers, response, response.aclose)

    def from_httpx(self, response: httpx2.Response) -> Any:
        chunks = self.async_chunks_of(response)
        return self._transports.AsyncTransportResponse(
            **_head(response), chunks=chunks, release=lambda _: response.aclose()
        )


def _head(response: httpx2.Response) -> dict[str, Any]:
    return {
        "status": response.status_code,
        "reason": response.reason_phrase,
        "headers": response.headers.multi_items(),
        "http_version": response.http_version,
    }
