"""Keeps track of the model calls that a run makes around the meter.

Such a call costs money that the run does not show, and a config that makes more of them looks
cheaper. So whatever sees one go out notes it on the frames under way. A step is stored with that
note and gives it to each run that reuses the step. When the run has ended, and it is clear whether
it has accounted for the call itself, `execution/unmetered.py` draws the consequences.
"""

import inspect
import os
import site
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from fairtrial.core.trace import UnmeteredCall
from fairtrial.metering.context import FRAME, Frame, attempts_under_way

# The frame of the code that gave this thread its work. Unlike `FRAME`, it lets nothing be charged.
STARTED_FROM: ContextVar[Frame | None] = ContextVar("fairtrial_started_from", default=None)


class Counted:
    """A stretch of code whose requests are counted already, by the meter or by a mark."""

    def __init__(self) -> None:
        self.is_open = True  # a task or a thread that was started inside it may outlive it
        self.saw_request = False


COUNTED: ContextVar[Counted | None] = ContextVar("fairtrial_counted", default=None)


@contextmanager
def counted() -> Iterator[Counted]:
    """Keep the requests made in the block from being metered again, or noted as unmetered."""
    outer = COUNTED.get()
    block = Counted()
    COUNTED.set(block)
    try:
        yield block
    finally:
        block.is_open = False
        COUNTED.set(outer)  # not `reset`: a mark may be left in another context than it began in


def request_is_counted() -> bool:
    """Whether the model request that the caller is about to send is counted already."""
    block = COUNTED.get()
    if block is None or not block.is_open:
        return False
    block.saw_request = True
    return True


def caller_frame() -> Frame | None:
    """The frame that the caller works for, even on a thread that does not carry `FRAME`."""
    for frame in (FRAME.get(), STARTED_FROM.get()):
        if frame is not None and not frame.attempt.ended:
            return frame
    return None


def note_unmetered(endpoint: str, *, answered: bool = True) -> None:
    """Note that the caller has sent a model call to `endpoint` around the meter."""
    call = UnmeteredCall(endpoint, _calling_line(), answered)
    frame = caller_frame()
    if frame is not None:
        frame.note_unmetered(call)
    elif threading.current_thread() is not threading.main_thread():
        # A thread that is older than the runs may work for any of them, through a queue.
        for attempt in attempts_under_way():
            attempt.stray_call = call


def _calling_line() -> str:
    """The user's innermost line on the stack. In a library's own task, its outermost line."""
    own_code, standard_library, packages = _code_folders()
    line = "an unknown place"
    frame = inspect.currentframe()
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith((own_code, "<frozen")):
            if file.startswith(packages):
                line = f"{file}:{frame.f_lineno}"
            elif not file.startswith(standard_library):
                return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return line


@cache
def _code_folders() -> tuple[str, str, tuple[str, ...]]:
    packages = (*site.getsitepackages(), site.getusersitepackages())
    return f"{Path(__file__).parents[1]}{os.sep}", sysconfig.get_path("stdlib"), packages
