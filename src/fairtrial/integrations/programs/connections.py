"""Notices a program that talks to a model's provider around the proxy.

A program may have a base URL in its code, or use a provider that has no variable. Its calls would
then be free. Nothing can be read of another process's requests, but its open connections can be
listed. One thread samples those of all running programs, and notes a connection to an upstream or
a known provider as an unmetered call.

A sample can miss a short connection. But a real model call lasts long and its connection is kept
alive, and where the goal depends on cost, one sighting in any run stops the study.
"""

import ipaddress
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import NamedTuple

import httpx2
import psutil

from fairtrial.core.trace import UnmeteredCall
from fairtrial.integrations.metering.endpoints import configured_base_urls
from fairtrial.integrations.metering.proxy_upstreams import Upstream
from fairtrial.metering.context import Frame

_PROVIDER_HOSTS = (
    "api.openai.com",
    "api.anthropic.com",
    "api.mistral.ai",
    "api.groq.com",
    "api.deepseek.com",
    "api.x.ai",
    "api.together.xyz",
    "openrouter.ai",
)
# Google serves all its APIs from these addresses, so they do not show that a model was called.
_SHARED_HOSTS = ("generativelanguage.googleapis.com",)
_LEAST_PAUSE = 0.02  # seconds between samples
_PAUSE_FOR_A_SECOND_OF_WORK = 10  # so that sampling takes at most a tenth of a core
_ADDRESS_LIFETIME = 60  # seconds


class _WatchedProgram(NamedTuple):
    servers: list[tuple[str, int]]  # the hosts and ports that it must not reach itself
    frame: Frame
    name: str


_programs: dict[int, _WatchedProgram] = {}  # by process id, which is that of its group too
_addresses: dict[str, tuple[float, set[str]]] = {}  # by host, with the time of the look-up
_lock = threading.Lock()
_is_sampling = False


@contextmanager
def watching(pid: int, upstreams: Iterable[Upstream], frame: Frame, name: str) -> Iterator[None]:
    """While in the block, note on `frame` if the program or a child of it reaches a provider."""
    global _is_sampling
    servers = [(host, 443) for host in _PROVIDER_HOSTS]
    urls = [upstream.url for upstream in upstreams]
    for base_url in configured_base_urls():  # also of providers that the proxy does not relay to
        with suppress(httpx2.InvalidURL):
            urls.append(httpx2.URL(base_url))
    for url in urls:
        if url.host and url.host not in _SHARED_HOSTS:
            servers.append((url.host, url.port or (443 if url.scheme == "https" else 80)))
    with _lock:
        _programs[pid] = _WatchedProgram(servers, frame, name)
        if not _is_sampling:
            _is_sampling = True
            Context().run(threading.Thread(target=_keep_sampling, daemon=True).start)
    try:
        yield
    finally:
        with _lock:
            del _programs[pid]


def _keep_sampling() -> None:
    global _is_sampling
    pause = _LEAST_PAUSE
    while True:
        time.sleep(pause)
        with _lock:
            programs = dict(_programs)
            if not programs:
                _is_sampling = False
                return
        began = time.thread_time()
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):  # it may have exited
                group = pid if sys.platform == "win32" else os.getpgid(pid)
                if group in programs:
                    _sample(pid, programs[group])
        pause = max((time.thread_time() - began) * _PAUSE_FOR_A_SECOND_OF_WORK, _LEAST_PAUSE)


def _sample(pid: int, program: _WatchedProgram) -> None:
    for connection in psutil.Process(pid).net_connections("tcp"):
        if not connection.raddr:
            continue
        address = connection.raddr.ip.removeprefix("::ffff:")
        for host, port in program.servers:
            if port == connection.raddr.port and _is_address_of(host, address):
                caller = f"the program `{program.name}`"
                call = UnmeteredCall(f"{host}:{port}", caller, by_program=True)
                program.frame.note_unmetered(call)


def _is_address_of(host: str, address: str) -> bool:
    if host in _PROVIDER_HOSTS and ipaddress.ip_address(address).is_loopback:
        return False
    looked_up_at, addresses = _addresses.get(host, (None, set()))
    if looked_up_at is None or time.monotonic() - looked_up_at > _ADDRESS_LIFETIME:
        with suppress(OSError):
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            addresses = addresses | {str(entry[4][0]) for entry in found}
        _addresses[host] = (time.monotonic(), addresses)
    return address in addresses
