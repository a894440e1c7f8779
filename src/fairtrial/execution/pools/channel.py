"""A worker process, and the pipes to it.

Each message is preceded by its length. A worker leads a session of its own, so that Ctrl-C does not
reach it, and so that the programs which its agent started can be found and ended with it.
"""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

import psutil

_WORKER_COMMAND = "from fairtrial.execution.pools.worker import main; main()"
_LENGTH_BYTES = 8  # before each message on a pipe


class Channel(Protocol):
    """Carries whole messages to one worker and back, in order."""

    def send(self, message: bytes) -> None:
        """May be called from several threads. Never raises: `receive` reports a dead worker."""

    def receive(self, timeout: float) -> bytes | None:
        """None if nothing came in time. Raises `EOFError` once the worker is dead."""

    def kill(self) -> None:
        """End the worker, with all the processes that it started."""


class ProcessChannel:
    """A `Channel` to a new worker process on this machine, over its standard input and output."""

    def __init__(
        self,
        command: str = _WORKER_COMMAND,
        *,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", command],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must not reach it, and `kill_tree` finds its children
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._to_worker = self._process.stdin
        self._from_worker = self._process.stdout
        self._write_lock = threading.Lock()
        self._killed = False
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()  # None ends it
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: bytes) -> None:
        with self._write_lock, suppress(OSError, ValueError):
            write_message(self._to_worker, message)

    def receive(self, timeout: float) -> bytes | None:
        try:
            message = self._inbox.get(timeout=timeout)
            if message is not None:
                return message
        except queue.Empty:
            if self._process.poll() is None:  # a process that it forked may hold the pipe open
                return None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        raise EOFError(f"exit status {self._process.returncode}")

    def kill(self) -> None:
        if self._killed:  # its process id may be another's by now
            return
        self._killed = True
        kill_tree(self._process.pid)
        self._process.wait()
        with self._write_lock, suppress(OSError):
            self._to_worker.close()

    def _listen(self) -> None:
        with self._from_worker:
            while (message := read_message(self._from_worker)) is not None:
                self._inbox.put(message)
        self._inbox.put(None)


def kill_tree(leader: int) -> None:
    """Kill the process `leader`, which leads a session, and all that it started.

    Descendants that left the session are found through their parents, and orphans through the
    session. The leader goes last, since it may be the caller.
    """
    with suppress(psutil.Error):
        for descendant in psutil.Process(leader).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
    for pid in sorted(psutil.pids(), key=lambda pid: pid == leader):
        with suppress(OSError, psutil.Error):
            if _is_in_session(pid, leader):
                psutil.Process(pid).kill()


def _is_in_session(pid: int, leader: int) -> bool:
    if sys.platform == "win32":  # which has no sessions
        return pid == leader
    return os.getsid(pid) == leader


def write_message(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    stream.flush()


def read_message(stream: IO[bytes]) -> bytes | None:
    """The next message, or None if the stream ends before it does."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    if length == 0:
        return None
    message = stream.read(length)
    if len(message) < length:
        return None
    return message
