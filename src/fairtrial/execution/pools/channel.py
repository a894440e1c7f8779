"""A worker process, and the pipes to it."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Protocol

import psutil

_MAIN = "from fairtrial.execution.pools.worker import main; main()"


class Channel(Protocol):
    """Whole messages, in order. `send` may be called from several threads, and never raises."""

    def send(self, message: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes | None:
        """None if nothing came in time. Raises `EOFError` once the worker is dead."""

    def kill(self) -> None:
        """End the worker, with all the processes that it started."""


class Process:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _MAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._lock, self._killed = threading.Lock(), False
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: bytes) -> None:
        assert self._process.stdin is not None
        with self._lock, suppress(OSError, ValueError):
            write(self._process.stdin, message)

    def receive(self, timeout: float) -> bytes | None:
        try:
            if (message := self._inbox.get(timeout=timeout)) is not None:
                return message
        except queue.Empty:
            if self._process.poll() is None:  # a process that it forked may hold the pipe open
                return None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        raise EOFError(f"exit status {self._process.returncode}")

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            kill_tree(self._process.pid)
            self._process.wait()
            with self._lock, suppress(OSError):
                assert self._process.stdin is not None
                self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream:
            while (message := read(stream)) is not None:
                self._inbox.put(message)
        self._inbox.put(None)


def kill_tree(pid: int) -> None:
    """`pid` leads a session. Descendants that left it are found through their parents."""
    with suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                each.kill()
    for each in sorted(psutil.pids(), key=lambda other: other == pid):
        with suppress(OSError, psutil.Error):
            if each == pid if sys.platform == "win32" else os.getsid(each) == pid:
                psutil.Process(each).kill()


def write(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(8) + message)
    stream.flush()


def read(stream: IO[bytes]) -> bytes | None:
    size = int.from_bytes(stream.read(8))
    return message if size and len(message := stream.read(size)) == size else None
