"""Notes the model calls of HTTP libraries that have no patch of their own.

It reads the request line as it is written to a socket, before any encryption. Watching for new
connections would not do: one that is kept alive may be older than the run, and an address does not
say whether a request is a model call. Nothing is changed, and no header but the host is kept.

It cannot see another process, a library that writes from C, or HTTP/2.
"""

import re
import socket
import ssl
from collections.abc import Callable
from functools import wraps
from typing import Any

from fairtrial.integrations.metering.endpoints import is_model_call
from fairtrial.metering.context import attempts_under_way
from fairtrial.metering.unmetered import caller_frame, note_unmetered, request_is_counted

# Through a forward proxy, the target is a whole URL.
_REQUEST_LINE = re.compile(rb"POST (?:https?://[^/ ]+)?(/[^ ?]*)\S* HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost: *([^\r]+)", re.IGNORECASE)
_MODEL_HEADER = re.compile(rb"\r\nanthropic-version:", re.IGNORECASE)
_BYTES_READ = 16_384


def patch() -> None:
    for cls, name in (
        (socket.socket, "send"),
        (socket.socket, "sendall"),
        (socket.socket, "sendmsg"),
        (ssl.SSLSocket, "send"),  # its `sendall` calls this
        (ssl.SSLObject, "write"),  # asyncio's
    ):
        if hasattr(cls, name):  # Windows has no sendmsg
            setattr(cls, name, _watched(getattr(cls, name)))


def _watched(write: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(write)
    def watched_write(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
        written = write(connection, data, *args, **kwargs)
        first = data[0] if isinstance(data, list | tuple) and data else data  # sendmsg takes many
        if isinstance(first, bytes | bytearray | memoryview) and first[:5] == b"POST ":
            _see_request(bytes(first[:_BYTES_READ]))
        return written

    return watched_write


def _see_request(data: bytes) -> None:
    if caller_frame() is None and not attempts_under_way():
        return
    request_line = _REQUEST_LINE.match(data)
    host_header = _HOST.search(data)
    if request_line is None or host_header is None:
        return
    host = host_header[1].decode("latin-1")
    path = request_line[1].decode("latin-1")
    from_sdk = _MODEL_HEADER.search(data) is not None
    if is_model_call(host, path, from_sdk=from_sdk, body=data) and not request_is_counted():
        note_unmetered(host + path)
