"""How the command's process ends, so that nothing but a command's own result sets its status.

Python exits with 1 after an uncaught exception, and the user's code runs in this process and can
exit with any status. A script would read 0 as a pass and 1 as a fail. `command_output` reports the
errors inside a command; this module covers whatever gets past it.
"""

import atexit
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from fairtrial.core.errors import StudyError
from fairtrial.core.outputs import drop_unread_output
from fairtrial.core.signals import Terminated, unwind_on_termination

COULD_NOT_GO_ON = 4

_CLEANUP_SECONDS = 10  # for `atexit` functions, which may wait for a thread that hangs
_EXIT_WAS_CALLED = (
    "The study's code called os._exit({status}), which would end the command. Remove that call, or "
    'use executor="processes", where it costs only its run.'
)

_exit_at_once = os._exit
_command_process: int | None = None  # its id; None if the commands are called as a library
_status: int | None = None  # once the command has ended


def run_and_exit(command: Callable[[], object]) -> NoReturn:
    """Run the command line's `command`, which ends by raising `SystemExit`."""
    global _command_process, _status
    _command_process = os.getpid()
    drop_unread_output()
    unwind_on_termination()
    _status = _status_of(command)
    # Python would wait at exit for an abandoned run's own threads, such as those of its pool.
    abandoning = sys.modules.get("fairtrial.execution.abandoning")
    if abandoning is not None and abandoning.has_abandoned_threads():
        threading.Timer(_CLEANUP_SECONDS, _exit_at_once, [_status]).start()
        atexit._run_exitfuncs()
        _flush_and_exit(_status)
    sys.exit(_status)


def guard_exit(*, as_json: bool) -> None:
    """Keep `os._exit` from setting this process's status. Call it before the user's code loads."""
    if _command_process is None:
        return
    from fairtrial.metering.context import FRAME
    from fairtrial.reads import hooks

    output = os.dup(1)  # the command may yet send standard output elsewhere

    def guarded_exit(status: int) -> NoReturn:
        if os.getpid() != _command_process:  # this is how a forked child has to end
            _exit_at_once(status)
        if _status is not None:
            _flush_and_exit(_status)
        message = _EXIT_WAS_CALLED.format(status=status)
        frame = FRAME.get()
        if frame is not None and not frame.attempt.ended:
            # Only this run ends, so that the others in flight are kept.
            frame.attempt.fault = StudyError(message)
            raise SystemExit(COULD_NOT_GO_ON)
        with suppress(OSError):
            if as_json:
                os.write(output, f"{json.dumps({'error': message}, indent=2)}\n".encode())
            print(message, file=sys.stderr)
        _flush_and_exit(COULD_NOT_GO_ON)

    hooks.replace(os, "_exit", guarded_exit)


def _status_of(command: Callable[[], object]) -> int:
    try:
        command()
    except (KeyboardInterrupt, Terminated):
        return COULD_NOT_GO_ON
    except SystemExit as ended:
        return ended.code if isinstance(ended.code, int) else COULD_NOT_GO_ON
    except BaseException as error:  # such as a dependency that cannot be imported, or a full disk
        sys.excepthook(type(error), error, error.__traceback__)
    return COULD_NOT_GO_ON


def _flush_and_exit(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    _exit_at_once(status)
