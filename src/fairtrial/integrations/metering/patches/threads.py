"""Carries a run into the threads that work for it.

Python gives a new thread an empty context, so a call made in a framework's thread pool would
belong to no run. A thread therefore takes the run of the code that starts it, and an executor's
work item the run of the code that submits it, since one pool may serve many runs. Event loops need
nothing: a coroutine that is handed to another thread's loop takes its context along.

Only fairtrial's own variables are carried, so the user's code sees the context that it would see
in production. `FRAME` is carried only under `metered=True`. Without it, a thread still cannot
charge to the run, but a call that it makes around the meter is traced to the run.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import wraps
from typing import Any

from fairtrial.metering.context import FRAME
from fairtrial.metering.unmetered import COUNTED, STARTED_FROM, caller_frame

_Variables = dict[ContextVar[Any], Any]


def patch() -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_in_run(thread: threading.Thread) -> None:
        if variables := _run_variables():
            vars(thread)["run"] = _with_variables(variables, thread.run)
        start(thread)

    @wraps(submit)
    def submit_in_run(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        variables = _run_variables()
        if not variables:
            return submit(pool, work, *args, **kwargs)
        # The pool may start a thread now, which must not keep this run for other callers' work.
        submit_outside = _with_variables(dict.fromkeys(variables), submit)
        return submit_outside(pool, _with_variables(variables, work), *args, **kwargs)

    threading.Thread.start = start_in_run  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_run  # type: ignore[method-assign,assignment]


def _run_variables() -> _Variables:
    """What a thread needs in order to work for the caller's run. Empty outside a run."""
    frame = caller_frame()
    if frame is None or frame.attempt.interceptor is None:
        return {}
    charges_to = frame if frame.attempt.interceptor.metered else None
    return {FRAME: charges_to, STARTED_FROM: frame, COUNTED: COUNTED.get()}


def _with_variables(variables: _Variables, work: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        tokens = [variable.set(value) for variable, value in variables.items()]
        try:
            return work(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return call
