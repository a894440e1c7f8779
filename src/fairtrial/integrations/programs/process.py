"""One execution of a program, which leaves no process behind.

The program leads a process group of its own. The first Ctrl-C, which lets runs finish, then does
not reach it, and its children can be found after it has gone. It stays in its parent's session, so
that it is ended with a worker process. Its streams are files and not pipes: neither a large output
nor a child that keeps a stream open can then block anything.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

import psutil

from fairtrial.core.errors import InputError
from fairtrial.core.text import without_environment_secrets, without_known_secrets
from fairtrial.integrations.programs.command_line import CommandLine

_ERROR_BYTES_READ = 20_000
_ERROR_CHARACTERS_SHOWN = 2000


class RunningProgram:
    """A program that has been started, with the files that it writes its streams to."""

    def __init__(self, process: "subprocess.Popen[bytes]", out: IO[bytes], err: IO[bytes]) -> None:
        self.pid = process.pid
        self._process = process
        self._out = out
        self._err = err
        # `Popen.wait` polls if it has a timeout, which would add up to 50 ms to a run's latency.
        self._waiter = threading.Thread(target=process.wait, daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> int | None:
        """Its exit status, or None if it still runs after this long."""
        self._waiter.join(seconds)
        return self._process.returncode

    def kill(self) -> None:
        """End it, with its descendants and whatever else is left in its group."""
        if self._process.returncode is None:
            with suppress(psutil.Error):
                for descendant in psutil.Process(self.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            self._process.kill()
        if sys.platform != "win32":  # which has no process groups
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._waiter.join()

    def output(self) -> bytes:
        self._out.seek(0)
        return self._out.read()

    def end_of_errors(self) -> str:
        """The end of its standard error, masked before it is cut so that no key is cut in two."""
        size = self._err.seek(0, os.SEEK_END)
        self._err.seek(max(size - _ERROR_BYTES_READ, 0))
        text = self._err.read().decode(errors="replace").strip()
        return without_environment_secrets(without_known_secrets(text))[-_ERROR_CHARACTERS_SHOWN:]


@contextmanager
def started(
    line: CommandLine, request: bytes, environment: Mapping[str, str]
) -> Iterator[RunningProgram]:
    """Start the program with `request` on its standard input, and end it when the block ends."""
    with TemporaryFile() as stdin, TemporaryFile() as out, TemporaryFile() as err:
        stdin.write(request)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                line.arguments,
                cwd=line.folder,
                env=environment,
                stdin=stdin,
                stdout=out,
                stderr=err,
                process_group=0,
            )
        except OSError as error:
            raise InputError(
                f"ft.Command cannot start {line.arguments[0]!r} in {line.folder}: {error}. Every "
                "worker needs the program, and a script needs a first line that begins with #!."
            ) from None
        program = RunningProgram(process, out, err)
        try:
            yield program
        finally:
            program.kill()
