"""Intercepts model calls in aiohttp, which google-genai's async client prefers to httpx."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import cache, wraps
from typing import Any

import httpx2

from fairtrial.integrations.metering.patches.httpx_clients import is_watching
from fairtrial.integrations.metering.patches.translation import TranslatedCall

_NO_LIMIT = 2**40  # bytes that a response may buffer


def patch(aiohttp: Any) -> None:
    request = aiohttp.ClientSession._request

    @wraps(request)
    async def intercepted(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if method.upper() != "POST" or not is_watching():
            return await request(session, method, str_or_url, **options)
        call = _AiohttpCall(aiohttp, session, request, str_or_url, options)
        response = await call.async_result()
        # Only now, since the meter has to see an error's reply.
        check = options.get("raise_for_status")
        if check is None:
            check = session.raise_for_status
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response

    aiohttp.ClientSession._request = intercepted


class _AiohttpCall(TranslatedCall):
    def __init__(
        self,
        aiohttp: Any,
        session: Any,
        send: Callable[..., Any],
        url: Any,
        options: dict[str, Any],
    ) -> None:
        self._aiohttp = aiohttp
        self._session = session
        self._send = send
        self._given_url = url
        self._options = options | {"raise_for_status": False}
        self._url = session._build_url(url).extend_query(options.get("params") or {})
        self._headers = session._prepare_headers(options.get("headers"))
        body = options.get("data")
        if options.get("json") is not None:
            body = session.json_serialize(options["json"])
            self._headers.setdefault("content-type", "application/json")
        timeout = options.get("timeout", session.timeout)
        if isinstance(timeout, aiohttp.ClientTimeout):
            timeout = min(filter(None, (timeout.total, timeout.sock_read)), default=None)
        seconds = timeout if isinstance(timeout, int | float) else None
        headers = [(str(name), str(value).encode()) for name, value in self._headers.items()]
        super().__init__(str(self._url), headers, body, seconds)

    def send(self, body: bytes | None) -> Any:
        options = self._options
        if body is not None:
            self._headers.popall("content-length", None)
            options = options | {"data": body, "json": None, "headers": self._headers}
        return self._send(self._session, "POST", self._given_url, **options)

    def status_of(self, response: Any) -> int:
        return int(response.status)

    def to_httpx(self, response: Any) -> httpx2.Response:
        async def release() -> None:
            response.release()

        chunks = response.content.iter_any()
        return self.async_response_of(response.status, response.headers.items(), chunks, release)

    def from_httpx(self, response: httpx2.Response) -> Any:
        request_info = self._aiohttp.RequestInfo(self._url, "POST", self._headers, self._url)
        response_class = _response_class(self._aiohttp)
        return response_class(request_info, response, self.async_chunks_of(response))

    def error_class(self, error: Exception) -> type[httpx2.TransportError] | None:
        if isinstance(error, self._aiohttp.ClientConnectorError):
            return httpx2.ConnectError
        if isinstance(error, TimeoutError):
            return httpx2.ReadTimeout
        broken = (self._aiohttp.ClientConnectionError, self._aiohttp.ClientPayloadError)
        return httpx2.ReadError if isinstance(error, broken) else None

    def timeout_error(self, message: str) -> Exception:
        return TimeoutError(message)


class _NoConnection:
    """Stands for the connection under a `StreamReader` that is fed from memory."""

    connected = True
    _reading_paused = False

    def resume_reading(self, *_: object, **__: object) -> None:
        pass


@cache
def _response_class(aiohttp: Any) -> Any:
    """A `ClientResponse` without a connection. Callers test its class, so it must be one."""
    from multidict import CIMultiDict, CIMultiDictProxy  # installed with aiohttp

    class MeteredResponse(aiohttp.ClientResponse):  # type: ignore[misc]
        def __init__(
            self, request_info: Any, response: httpx2.Response, chunks: AsyncIterator[bytes]
        ) -> None:
            self.method = "POST"
            self.version = aiohttp.HttpVersion11
            self.status = response.status_code
            self.reason = response.reason_phrase
            self._url = self._real_url = request_info.url
            self._request_info = request_info
            self._headers = CIMultiDictProxy(CIMultiDict(response.headers.multi_items()))
            self._raw_headers = tuple(response.headers.raw)
            self._cache: dict[str, Any] = {}
            self._traces: list[Any] = []
            self._loop = asyncio.get_running_loop()
            self.content = aiohttp.StreamReader(_NoConnection(), _NO_LIMIT, loop=self._loop)
            self._feeding = self._loop.create_task(self._feed(response, chunks))

        async def _feed(self, response: httpx2.Response, chunks: AsyncIterator[bytes]) -> None:
            try:
                async for chunk in chunks:
                    if self._released:  # its reader has left
                        break
                    self.content.feed_data(chunk)
                self.content.feed_eof()
            except Exception as error:
                self.content.set_exception(error)
            finally:
                await response.aclose()

    return MeteredResponse
