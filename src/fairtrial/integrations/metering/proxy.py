"""Meters the model calls of a client that can only be given a base URL, such as another program.

A process has one proxy, which listens on loopback. A run opens a `ProxyRoute`, and hands its client
base URLs of the form

    http://127.0.0.1:PORT/TOKEN/VARIABLE/PATH

The token is random, and names the run for as long as the route is open. The variable, such as
`OPENAI_BASE_URL`, names one of the upstreams that were fixed when the route was opened, and the
path is that upstream's own. No part of a request can therefore choose a host.

The proxy rebuilds each request with the upstream's URL, and hands it to the transport of
`ft.metered`, in the run's context. So the call is priced, limited, stored and retried as any other,
and its key holds neither the port nor the token. Credentials pass through in the request's own
headers; the proxy has none.

An exception cannot cross a socket. When a limit, the budget or an outage stops a call, the client
gets a 400, which no SDK retries, and the cause stays on the attempt or the route for the runner.
"""

import json
import math
import os
import re
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Self

import h11
import httpx2

from fairtrial.core.errors import FairtrialError, LimitReached, Overtime, Retry, StudyError
from fairtrial.core.timeouts import timeout_behind
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.proxy_server import ClientConnection, LoopbackServer
from fairtrial.integrations.metering.proxy_upstreams import upstreams_in
from fairtrial.integrations.metering.transport import Transport
from fairtrial.metering.context import Frame

_TARGET = re.compile(r"/(?P<token>[0-9a-f]{32})/(?P<variable>[A-Z_]+)(?P<rest>/.*)")
# These describe one connection or one encoding of the body, and are not passed on.
_HOP_HEADERS = frozenset(
    {
        b"accept-encoding",
        b"connection",
        b"content-encoding",
        b"content-length",
        b"expect",
        b"host",
        b"keep-alive",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
# In these the OpenAI and Anthropic SDKs say for how many seconds they will wait. The second is
# rounded down, and the proxy must not give up before its client does, so a second is added to it.
_TIMEOUT_HEADERS = {"x-stainless-read-timeout": 0.0, "x-stainless-timeout": 1.0}
_DEFAULT_TIMEOUT = 600.0  # seconds, as in those SDKs
_KEEP_ALIVE_SECONDS = 0.2


class ProxyRoute:
    """One run's way through the proxy, open inside `with`. Make it in the run's own context.

    `environment` has the base URL variables as the client would see them without the proxy.
    """

    def __init__(self, frame: Frame, prices: Prices, environment: Mapping[str, str]) -> None:
        self.upstreams = upstreams_in(environment)
        self.denial: LimitReached | None = None  # the latest, if a limit has denied a call
        self.ending: BaseException | None = None  # what must end the run, as `BudgetGone` does
        self.timeout: BaseException | None = None  # the latest, if a call has timed out
        self._frame = frame
        self._context = copy_context()
        self._proxy = _running_proxy()
        self._transport = Transport(httpx2, self._proxy.client, prices, under_sdk=True)
        self._token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        with self._proxy.lock:
            self._proxy.routes[self._token] = self
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._proxy.lock:
            del self._proxy.routes[self._token]
        if self.ending is not None:
            raise self.ending
        # A client that fails after a denial was stopped by the limit, whatever it calls its error.
        is_failure = isinstance(error, Exception) and not isinstance(
            error, FairtrialError | Overtime
        )
        if is_failure and self.denial is not None:
            raise self.denial from None

    @property
    def base_urls(self) -> dict[str, str]:
        """The value that each base URL variable must have for the client."""
        urls = {}
        for variable, upstream in self.upstreams.items():
            url = f"{self._proxy.server.url}/{self._token}/{variable}{upstream.path}"
            urls[variable] = f"{url}?{upstream.query}" if upstream.query else url
        return urls

    def admit(self) -> threading.Event:
        """Keep the attempt from ending until the event is set, since a request may be billed."""
        ended = threading.Event()
        self._frame.attempt.pending_requests.append(ended)
        return ended

    def relay(self, request: httpx2.Request, connection: ClientConnection) -> None:
        """Make the call as a part of the run, and answer the client."""
        self._context.copy().run(self._relay, request, connection)

    def _relay(self, request: httpx2.Request, connection: ClientConnection) -> None:
        attempt = self._frame.attempt
        _WAITING_CLIENT.set(connection)
        try:
            with closing(self._transport.handle_request(request)) as response:
                _WAITING_CLIENT.set(None)
                _pass_on(response, connection)
        except LimitReached as denial:
            self.denial = denial
            _refuse(connection, 400, str(denial))
        except (Retry, FairtrialError) as error:
            if isinstance(error, FairtrialError) and attempt.fault is None:
                attempt.fault = error
            _refuse(connection, 400, str(error))
        except Exception as error:
            if timeout_behind(error) is not None:
                self.timeout = error
                self._let_client_time_out(request, connection)
                return
            if not isinstance(error, httpx2.RequestError) and attempt.fault is None:
                # The client would take it for the service's failure, and the config be blamed.
                attempt.fault = StudyError(f"The metering proxy could not relay a call: {error!r}.")
            _refuse(connection, 502, f"{type(error).__name__}: {error}")
        except BaseException as ending:
            self.ending = ending
            _refuse(connection, 400, "The run has been ended.")

    def _let_client_time_out(self, request: httpx2.Request, connection: ClientConnection) -> None:
        """Keep silent, so that the client raises its own timeout error.

        After a real timeout it has left already. A stored one has added its duration to the run's
        latency, so the wait must not be added again.
        """
        began = time.perf_counter()
        connection.wait_until_closed(request.extensions["timeout"]["read"])
        self._frame.skipped_seconds -= time.perf_counter() - began


class _Proxy:
    """A process's server, its open routes by token, and its connections to the upstreams."""

    def __init__(self) -> None:
        self.routes: dict[str, ProxyRoute] = {}
        self.lock = threading.Lock()
        self.client = httpx2.Client(
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # it keeps none
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
            event_hooks={"response": [_keep_client_waiting]},
        )
        self.server = LoopbackServer(self._answer)

    def _answer(self, head: h11.Request, connection: ClientConnection) -> None:
        content = connection.read_body()
        if content is None:
            return
        target = _TARGET.fullmatch(head.target.decode())
        with self._admitted(target["token"] if target else "") as route:
            if target is None or route is None:
                _refuse(connection, 403, "This URL belongs to no run that is under way.")
                return
            upstream = route.upstreams.get(target["variable"])
            url = upstream.url_of(target["rest"]) if upstream else None
            if url is None:
                _refuse(connection, 403, "The proxy relays only to the study's own base URLs.")
                return
            try:
                request = _upstream_request(head, url, content)
            except httpx2.DecodingError as error:
                _refuse(connection, 400, f"The request's body cannot be decoded: {error}.")
                return
            route.relay(request, connection)

    @contextmanager
    def _admitted(self, token: str) -> Iterator[ProxyRoute | None]:
        """The token's route. Under the lock, a request is either refused or awaited by its run."""
        with self.lock:
            route = self.routes.get(token)
            ended = route.admit() if route else None
        try:
            yield route
        finally:
            if ended is not None:
                ended.set()


_WAITING_CLIENT: ContextVar[ClientConnection | None] = ContextVar("fairtrial_proxy_client")
_proxies: dict[int, _Proxy] = {}  # by process id, since a fork does not inherit the threads
_proxies_lock = threading.Lock()


def _running_proxy() -> _Proxy:
    with _proxies_lock:
        if os.getpid() not in _proxies:
            _proxies[os.getpid()] = _Proxy()
        return _proxies[os.getpid()]


def _upstream_request(head: h11.Request, url: httpx2.URL, content: bytes) -> httpx2.Request:
    headers = httpx2.Headers(list(head.headers))
    if encoding := headers.get("content-encoding"):  # the meter has to read the body
        decoded = httpx2.Response(200, headers={"content-encoding": encoding}, content=content)
        content = decoded.content
    return httpx2.Request(
        head.method.decode(),
        url,
        headers=_end_to_end(headers),
        content=content,
        extensions={"timeout": httpx2.Timeout(_client_timeout(headers)).as_dict()},
    )


def _client_timeout(headers: httpx2.Headers) -> float:
    for name, rounding in _TIMEOUT_HEADERS.items():
        try:
            seconds = float(headers.get(name, "")) + rounding
        except ValueError:
            continue
        if 0 < seconds < math.inf:
            return seconds
    return _DEFAULT_TIMEOUT


def _end_to_end(headers: httpx2.Headers) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers.raw if name.lower() not in _HOP_HEADERS]


def _pass_on(response: httpx2.Response, connection: ClientConnection) -> None:
    if not connection.has_begun_reply:
        if response.is_closed:  # it has been read whole, as every model call in a study is
            connection.reply(response.status_code, _end_to_end(response.headers), response.content)
            return
        connection.begin_reply(response.status_code, _end_to_end(response.headers))
    for data in response.iter_bytes():
        connection.write(data)
    connection.end_reply()


def _refuse(connection: ClientConnection, status: int, message: str) -> None:
    """Answer with an error in the shape that the three APIs share, or cut a reply under way."""
    if connection.has_begun_reply:
        return
    error = {"type": "fairtrial_error", "code": status, "message": f"fairtrial: {message}"}
    connection.begin_reply(status, [(b"content-type", b"application/json")])
    connection.write(json.dumps({"type": "error", "error": error}).encode())
    connection.end_reply()


def _keep_client_waiting(response: httpx2.Response) -> None:
    """Have a stream that the study reads whole show its client that it is making progress."""
    content_type = response.headers.get("content-type", "")
    if response.status_code == 200 and "event-stream" in content_type:
        response.stream = _KeptAlive(response.stream, content_type)


class _KeptAlive(httpx2.SyncByteStream):
    """A stream of events. As its parts arrive the client gets blank lines, which are no events.

    A client's timeout applies to the gaps in a stream. Without these lines it would apply to the
    whole, and a long reply would fail in the study though it works in production.
    """

    def __init__(self, stream: object, content_type: str) -> None:
        assert isinstance(stream, httpx2.SyncByteStream)
        self._stream = stream
        self._content_type = content_type

    def __iter__(self) -> Iterator[bytes]:
        written_at = -math.inf
        for data in self._stream:
            # None for a stream that is passed on as it arrives: a blank line could split an event.
            connection = _WAITING_CLIENT.get()
            if connection and time.monotonic() - written_at >= _KEEP_ALIVE_SECONDS:
                written_at = time.monotonic()
                if not connection.has_begun_reply:
                    connection.begin_reply(200, [(b"content-type", self._content_type.encode())])
                connection.write(b"\n")
            yield data

    def close(self) -> None:
        self._stream.close()
