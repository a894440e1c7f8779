"""Intercepts model calls in requests and in the standard library's urllib."""

import http.client
import io
import urllib.error
import urllib.response
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import httpx2

from fairtrial.core.timeouts import is_timeout
from fairtrial.integrations.metering.patches.httpx_clients import is_watching
from fairtrial.integrations.metering.patches.translation import TranslatedCall


def patch_requests(requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    @wraps(send)
    def intercepted(
        adapter: Any,
        request: Any,
        stream: bool = False,
        timeout: Any = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        def send_request(request: Any) -> Any:
            return send(adapter, request, stream, timeout, *more, **named)

        if request.method != "POST" or not is_watching():
            return send_request(request)
        return _RequestsCall(requests, adapter, send_request, request, timeout).result()

    requests.adapters.HTTPAdapter.send = intercepted


def patch_urllib(urllib_request: Any) -> None:
    do_open = urllib_request.AbstractHTTPHandler.do_open

    @wraps(do_open)
    def intercepted(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        send_request = partial(do_open, handler, http_class, **options)
        if req.get_method() != "POST" or not is_watching():
            return send_request(req)
        return _UrllibCall(send_request, req).result()

    urllib_request.AbstractHTTPHandler.do_open = intercepted


class _RequestsCall(TranslatedCall):
    def __init__(
        self, requests: Any, adapter: Any, send: Callable[[Any], Any], request: Any, timeout: Any
    ) -> None:
        read_timeout = timeout[-1] if isinstance(timeout, tuple) else timeout
        super().__init__(request.url, _raw(request.headers), request.body, _seconds(read_timeout))
        self._requests = requests
        self._adapter = adapter
        self._send = send
        self._original = request

    def send(self, body: bytes | None) -> Any:
        request = self._original
        if body is not None:
            request = request.copy()
            request.prepare_body(body, files=None)
        return self._send(request)

    def status_of(self, response: Any) -> int:
        return int(response.status_code)

    def to_httpx(self, response: Any) -> httpx2.Response:
        chunks = response.iter_content(chunk_size=None)
        return self.response_of(
            response.status_code, response.headers.items(), chunks, response.close
        )

    def from_httpx(self, response: httpx2.Response) -> Any:
        raw = _BodyFile(response, self.chunks_of(response))
        return self._adapter.build_response(self._original, raw)

    def error_class(self, error: Exception) -> type[httpx2.TransportError] | None:
        errors = self._requests.exceptions
        # requests has one class for several failures, with urllib3's error as its argument.
        cause = error.args[0] if error.args else None
        if isinstance(error, errors.ConnectTimeout):
            return httpx2.ConnectTimeout
        if isinstance(error, errors.ConnectionError) and hasattr(cause, "reason"):
            return httpx2.ConnectError
        if is_timeout(error) or (isinstance(cause, Exception) and is_timeout(cause)):
            return httpx2.ReadTimeout
        broken = (errors.ConnectionError, errors.ChunkedEncodingError)
        return httpx2.ReadError if isinstance(error, broken) else None

    def timeout_error(self, message: str) -> Exception:
        error: Exception = self._requests.ReadTimeout(message)
        return error


class _UrllibCall(TranslatedCall):
    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        headers = _raw(dict(request.header_items()))
        super().__init__(request.full_url, headers, request.data, _seconds(request.timeout))
        self._send = send
        self._original = request

    def send(self, body: bytes | None) -> Any:
        request = self._original
        if body is None:
            return self._send(request)
        own_body = request.data
        request.data = body  # which drops the old length
        try:
            return self._send(request)
        finally:
            request.data = own_body

    def status_of(self, response: Any) -> int:
        return int(response.status)

    def to_httpx(self, response: Any) -> httpx2.Response:
        chunks = iter(response.read1, b"")
        return self.response_of(response.status, response.getheaders(), chunks, response.close)

    def from_httpx(self, response: httpx2.Response) -> Any:
        headers = http.client.HTTPMessage()
        for name, value in response.headers.multi_items():
            headers[name] = value
        file = io.BufferedReader(_BodyFile(response, self.chunks_of(response)))
        url = self._original.full_url
        reply: Any = urllib.response.addinfourl(file, headers, url, response.status_code)
        reply.msg = reply.reason = response.reason_phrase
        reply.getheader = headers.get
        reply.getheaders = headers.items
        return reply

    def error_class(self, error: Exception) -> type[httpx2.TransportError] | None:
        if isinstance(error, urllib.error.URLError):  # raised only until the request is sent
            return httpx2.ConnectError
        if isinstance(error, TimeoutError):
            return httpx2.ReadTimeout
        return httpx2.ReadError if isinstance(error, OSError | http.client.HTTPException) else None

    def timeout_error(self, message: str) -> Exception:
        return TimeoutError(message)


class _BodyFile(io.RawIOBase):
    """A response's body as a file, with the attributes that requests reads of a raw response."""

    def __init__(self, response: httpx2.Response, chunks: Iterator[bytes]) -> None:
        self.status = response.status_code
        self.reason = response.reason_phrase
        self.headers = response.headers
        self._response = response
        self._chunks = chunks
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = next(filter(None, self._chunks), b"")
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count

    def stream(self, *_: object, **__: object) -> Iterator[bytes]:
        """The body as it arrives, which requests prefers to `read`."""
        return filter(None, self._chunks)

    def close(self) -> None:
        self._response.close()
        super().close()


def _raw(headers: Any) -> list[tuple[str, bytes]]:
    return [
        (name, value if isinstance(value, bytes) else str(value).encode())
        for name, value in headers.items()
    ]


def _seconds(timeout: object) -> float | None:
    return timeout if isinstance(timeout, int | float) else None
