"""An HTTP/1.1 server on loopback, with a thread for each connection. h11 does the framing."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context

import h11

_READ_BYTES = 65536


class ClientConnection:
    """A client's connection: its requests, and the reply to the latest.

    Writing never raises. A call that has been paid for must be read to its end and stored, whether
    or not its client is still there.
    """

    def __init__(self, client: socket.socket) -> None:
        self._socket = client
        self._http = h11.Connection(h11.SERVER)
        self._is_broken = False

    def next_request(self) -> h11.Request | None:
        """The head of the next request, or None if the connection is over."""
        if self._is_broken:
            return None
        if self._http.our_state is not h11.IDLE:
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return None
            self._http.start_next_cycle()
        event = self._next_event()
        return event if isinstance(event, h11.Request) else None

    def read_body(self) -> bytes | None:
        """The request's body, or None if the client left before it had sent it all."""
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        parts = []
        while isinstance(event := self._next_event(), h11.Data):
            parts.append(event.data)
        return b"".join(parts) if isinstance(event, h11.EndOfMessage) else None

    @property
    def has_begun_reply(self) -> bool:
        return self._http.our_state is not h11.SEND_RESPONSE

    def reply(self, status: int, headers: Iterable[tuple[bytes, bytes]], body: bytes) -> None:
        """Send a whole reply in one write, so that the client is woken once."""
        data = [h11.Data(data=body)] if body else []
        head = h11.Response(status_code=status, headers=list(headers))
        self._send(head, *data, h11.EndOfMessage())

    def begin_reply(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self._send(h11.Response(status_code=status, headers=list(headers)))

    def write(self, data: bytes) -> None:
        if data:
            self._send(h11.Data(data=data))

    def end_reply(self) -> None:
        self._send(h11.EndOfMessage())

    def wait_until_closed(self, seconds: float) -> None:
        """Send nothing more, and wait at most this long for the client to give up."""
        self._is_broken = True
        with suppress(OSError):
            self._socket.settimeout(seconds)
            self._socket.recv(1)

    def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(self._socket.recv(_READ_BYTES))
        except (OSError, h11.RemoteProtocolError):
            self._is_broken = True
            return None
        return event

    def _send(self, *events: h11.Event) -> None:
        if self._is_broken:
            return
        try:
            self._socket.sendall(b"".join(self._http.send(event) or b"" for event in events))
        except (OSError, h11.LocalProtocolError):
            self._is_broken = True


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Calls `answer` for each request. A reply that it leaves unfinished ends the connection."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN  # many workers connect at the same moment

    def __init__(self, answer: Callable[[h11.Request, ClientConnection], None]) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._answer = answer
        thread = threading.Thread(target=self.serve_forever, name="fairtrial-proxy", daemon=True)
        Context().run(thread.start)  # it outlives the run that needs it first, and is no part of it

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = ClientConnection(request)
        while (head := connection.next_request()) is not None:
            self._answer(head, connection)
