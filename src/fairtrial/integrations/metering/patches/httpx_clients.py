"""Intercepts model calls in httpx and httpx2, on which the SDKs and most frameworks are built.

A client picks a transport for each request, and that choice is what is patched. So its hooks,
authentication and redirects work as ever, and any transport is covered, such as LiteLLM's on
aiohttp. The patches of other libraries translate their requests, and use the transports here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from fairtrial.core.timeouts import timeout_behind
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.transport import AsyncTransport, Transport, looks_billed
from fairtrial.metering.context import FRAME, attempts_under_way
from fairtrial.metering.unmetered import caller_frame, counted, note_unmetered, request_is_counted

_NO_PRICES = Prices(None)  # the transport adds the study's


def patch(http: Any) -> None:
    """Patch the module httpx or httpx2."""
    _patch_client(http, http.Client, InterceptingTransport)
    _patch_client(http, http.AsyncClient, AsyncInterceptingTransport)


def is_watching() -> bool:
    """Whether a request that the caller makes now may be a run's."""
    frame = caller_frame()
    if frame is None:
        return bool(attempts_under_way())
    return frame.attempt.interceptor is not None


def _patch_client(http: Any, client_class: Any, intercepting: Callable[[Any, Any], Any]) -> None:
    choose_transport = client_class._transport_for_url

    @wraps(choose_transport)
    def transport_for_url(client: Any, url: Any) -> Any:
        transport = choose_transport(client, url)
        if not is_watching() or isinstance(transport, Transport | AsyncTransport):
            return transport
        return intercepting(http, transport)

    client_class._transport_for_url = transport_for_url


class InterceptingTransport:
    """Meters a model call or notes it, and gives any other request to `transport` as it is."""

    def __init__(self, http: Any, transport: Any) -> None:
        self._http = http
        self._transport = transport

    def handle_request(self, request: Any) -> Any:
        if not looks_billed(self._http, request) or request_is_counted():
            return self._transport.handle_request(request)
        if is_metered():
            request.read()
            return Transport(self._http, self, _NO_PRICES, under_sdk=True).handle_request(request)
        with noting_timeout(request):
            response = self._transport.handle_request(request)
        note_reply(request, response.status_code)
        return response

    def send(self, request: Any, *, stream: bool = False) -> Any:
        """Send a request for the metering transport, as a client would."""
        response = self._transport.handle_request(request)
        response.request = request
        if not stream:
            try:
                response.read()
            finally:
                response.close()
        return response


class AsyncInterceptingTransport:
    """The same for an async client."""

    def __init__(self, http: Any, transport: Any) -> None:
        self._http = http
        self._transport = transport

    async def handle_async_request(self, request: Any) -> Any:
        if not looks_billed(self._http, request) or request_is_counted():
            return await self._transport.handle_async_request(request)
        if is_metered():
            await request.aread()
            metering = AsyncTransport(self._http, self, _NO_PRICES, under_sdk=True)
            return await metering.handle_async_request(request)
        with noting_timeout(request):
            response = await self._transport.handle_async_request(request)
        note_reply(request, response.status_code)
        return response

    async def send(self, request: Any, *, stream: bool = False) -> Any:
        response = await self._transport.handle_async_request(request)
        response.request = request
        if not stream:
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response


def is_metered() -> bool:
    """Whether the caller is in a run that meters clients which are not wrapped."""
    frame = FRAME.get()
    if frame is None or frame.attempt.ended or frame.attempt.interceptor is None:
        return False
    return frame.attempt.interceptor.metered


@contextmanager
def noting_timeout(request: Any) -> Iterator[None]:
    """Surrounds the sending of an unmetered call. One that is given up on may still be billed."""
    frame = caller_frame()
    if frame is not None and frame.attempt.step_cache is not None:
        frame.attempt.step_cache.check_unmetered_call(frame.attempt)
    try:
        with counted():  # here, and so not again at the socket
            yield
    except BaseException as error:
        was_cancelled = not isinstance(error, Exception)
        if was_cancelled or timeout_behind(error) is not None:
            note_unmetered(_endpoint(request), answered=False)
        raise


def note_reply(request: Any, status: int) -> None:
    """Note an unmetered call that got a reply. Providers do not bill for errors."""
    if 200 <= status < 300:
        note_unmetered(_endpoint(request))


def _endpoint(request: Any) -> str:
    return f"{request.url.netloc.decode()}{request.url.path}"
