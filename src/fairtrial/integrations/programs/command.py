"""`ft.Command`."""

import inspect
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic_core

from fairtrial.core.errors import CommandFailed, InputError, Overtime
from fairtrial.core.text import stored_text
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.proxy import ProxyRoute
from fairtrial.integrations.programs.command_line import CommandLine
from fairtrial.integrations.programs.connections import watching
from fairtrial.integrations.programs.process import RunningProgram, started
from fairtrial.metering.context import Attempt, Frame, current

_POLL_SECONDS = 0.05


class Command:
    """An agent that is a program, in any language: `ft.Command(["node", "agent.mjs"])`.

    The program is started for each run. It reads `{"config": ..., "task": ...}` on standard input,
    and prints its output as JSON. Its model calls are metered through the base URL variables, and
    the files that its command line names are part of its identity.

    It runs in the folder of the file that makes the command, or in the working folder if that is
    where the named files are.
    """

    def __init__(self, arguments: Sequence[str | os.PathLike[str]]) -> None:
        self._line = CommandLine(arguments, folders=[_calling_folder(), Path.cwd()])
        self.__fairtrial_folder__ = self._line.folder
        # The identity of the command, in the form in which a step declares its own.
        self.__fairtrial_declared__ = {
            "command": tuple(self._line.portable),
            "files": tuple(self._line.files),
        }

    def __repr__(self) -> str:
        return f"Command({self._line.arguments!r})"

    def __call__(self, config: Any, task: Any) -> Any:
        """Run the program, and return what it printed."""
        request = _request(config, task)
        frame = current()
        if frame is None:
            with started(self._line, request, os.environ) as program:
                while (status := program.wait(_POLL_SECONDS)) is None:
                    pass
                return self._output(program, status, cause=None)
        return self._call_in_run(frame, request)

    def _call_in_run(self, frame: Frame, request: bytes) -> Any:
        attempt = frame.attempt
        if attempt.fault is not None:
            raise attempt.fault
        with (
            ProxyRoute(frame, Prices(None), os.environ) as route,
            started(self._line, request, _environment(route.base_urls)) as program,
            attempt.if_abandoned(program.kill),
            watching(program.pid, route.upstreams.values(), frame, self._line.name),
        ):
            while (status := program.wait(_POLL_SECONDS)) is None:
                _check_may_go_on(attempt, route)
            return self._output(program, status, cause=route.timeout)

    def _output(self, program: RunningProgram, status: int, cause: BaseException | None) -> Any:
        if status > 0:
            problem = f"exited with status {status}"
        elif status < 0:
            problem = f"was ended by signal {-status}"
        else:
            printed = program.output()
            try:
                return json.loads(printed)
            except (ValueError, RecursionError):
                shown = stored_text(printed.decode(errors="replace"))
                problem = (
                    f"printed {shown!r:.200}, which is not one JSON value (send logs to "
                    "standard error)"
                )
        errors = program.end_of_errors()
        details = f"Its standard error ends:\n{errors}" if errors else "Its standard error is empty"
        failure = CommandFailed(f"`{self._line.name}` {problem}. {details}")
        failure.returncode = status
        raise failure from cause


def _check_may_go_on(attempt: Attempt, route: ProxyRoute) -> None:
    """Raise if the program is out of time, or if its run is lost whatever it does."""
    for error in (route.ending, attempt.fault, attempt.outage):
        if error is not None:
            raise error
    if time.monotonic() - attempt.began > attempt.time_limit:
        raise Overtime(attempt.time_limit)


def _request(config: Any, task: Any) -> bytes:
    try:
        request = {"config": config, "task": task}
        return pydantic_core.to_json(request, by_alias=False, inf_nan_mode="null") + b"\n"
    except ValueError as error:
        raise InputError(
            f"ft.Command cannot write the config and the task as JSON: {error}. Give tasks that "
            "hold only text, numbers, lists and dicts."
        ) from None


def _environment(base_urls: Mapping[str, str]) -> dict[str, str]:
    """This process's, with the base URLs, which a company's forward proxy could not reach."""
    environment = {**os.environ, **base_urls}
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        exempt = f"{exempt},127.0.0.1" if exempt else "127.0.0.1"
    return environment | {"no_proxy": exempt, "NO_PROXY": exempt}


def _calling_folder() -> Path:
    """The folder of the file whose code is making a command; in a notebook, the working one."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    if isinstance(file, str) and Path(file).is_file():
        return Path(file).absolute().parent
    return Path.cwd()
