"""The signals that ask a program to stop: Ctrl-C, SIGTERM and SIGHUP.

A run in flight has been paid for, so a study takes each of them as a request to start no more runs.
Only Ctrl-C, after that, abandons the runs. A repeated SIGTERM or SIGHUP must not, since one
request often arrives twice: from the shell and the kernel, or from a wrapper and its process group.

A signal is taken over only while it has its default effect. One that is ignored, as under `nohup`,
or that the program handles itself, is left alone.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from fairtrial.core.errors import CommandFailed
from fairtrial.core.timeouts import causes

if sys.platform == "win32":
    _TERMINATING = (signal.SIGTERM,)
else:
    _TERMINATING = (signal.SIGTERM, signal.SIGHUP)
_STOPPING = (signal.SIGINT, *_TERMINATING)
_SHELL_OFFSET = 128  # a shell reports death by signal n as the status 128 + n
_REPEAT_SECONDS = 2  # within which a second signal must not interrupt the first one's cleanups
_OUTPUTS = (1, 2)  # file descriptors


class Terminated(SystemExit):
    """SIGTERM or SIGHUP stopped the study. Uncaught, it ends the program with the usual status."""

    def __init__(self, number: int) -> None:
        super().__init__(_SHELL_OFFSET + number)
        self.signal_name = signal.Signals(number).name


@contextmanager
def stop_requests(request_stop: Callable[[], None]) -> Iterator[None]:
    """Have a stop signal call `request_stop` during the block, if it is on the main thread.

    After SIGTERM or SIGHUP the block ends with `Terminated`, even if it finished its work, since
    the program around it must not go on.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = _StopRequest(request_stop)
    previous = {number: signal.getsignal(number) for number in _STOPPING if _is_default(number)}
    try:
        for number in previous:
            signal.signal(number, handler)
        yield
    except KeyboardInterrupt:
        if handler.terminated_by is None:
            raise
    finally:
        for number, earlier_handler in previous.items():
            if signal.getsignal(number) is handler:  # or the agent's code has set its own since
                signal.signal(number, earlier_handler)
    if handler.terminated_by is not None:
        raise Terminated(handler.terminated_by)


def unwind_on_termination() -> None:
    """Have SIGTERM and SIGHUP raise `Terminated` from now on, so that cleanups run."""
    handler = _Unwind()
    for number in filter(_is_default, _TERMINATING):
        signal.signal(number, handler)


def outlive_stop_signals() -> None:
    """Have this process disregard them. Unlike with SIG_IGN, the programs that it starts do not."""
    for number in filter(_is_default, _STOPPING):
        signal.signal(number, _Handler())


def is_death_by_stop_signal(error: BaseException | None) -> bool:
    """Whether `error` says that a stop signal ended a program which the run had started."""
    for cause in causes(error):
        if isinstance(cause, subprocess.CalledProcessError | CommandFailed):
            status = cause.returncode
            if -status in _STOPPING or status - _SHELL_OFFSET in _STOPPING:
                return True
    return False


class _Handler:
    """The base of this module's handlers, by which a forked child knows them. It does nothing."""

    def __call__(self, number: int, frame: FrameType | None) -> None:
        pass


class _Unwind(_Handler):
    def __init__(self) -> None:
        self._raised_at = -math.inf

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() - self._raised_at > _REPEAT_SECONDS:
            self._raised_at = time.monotonic()
            raise Terminated(number)


class _StopRequest(_Handler):
    def __init__(self, request_stop: Callable[[], None]) -> None:
        self.terminated_by: int | None = None
        self._request_stop = request_stop
        self._is_requested = False
        self._terminals = [output for output in _OUTPUTS if os.isatty(output)]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT:
            self.terminated_by = number
            self._silence_closed_terminals()
        elif self._is_requested:
            raise KeyboardInterrupt
        if not self._is_requested:
            self._is_requested = True
            self._request_stop()

    def _silence_closed_terminals(self) -> None:
        """A write to one raises, which would turn an agent's `print` into a crash of its run."""
        for output in self._terminals:
            if not os.isatty(output):
                with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), output)


def _is_default(number: int) -> bool:
    handler = signal.getsignal(number)
    if number == signal.SIGINT:
        return handler is signal.default_int_handler
    return handler == signal.SIG_DFL or isinstance(handler, _Unwind)


# A forked child inherits the handlers. With them it would outlive `Process.terminate()`, and an
# agent that uses multiprocessing would wait for it for ever. The signals are blocked during the
# fork, since Python drops one that reaches the child before its handlers are reset.
_forking = threading.local()


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINATING)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    for number in _TERMINATING:
        if isinstance(signal.getsignal(number), _Handler):
            signal.signal(number, signal.SIG_DFL)
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
