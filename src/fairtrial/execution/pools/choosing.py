"""The pool that `executor=` names."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.execution.pools import Pool
from fairtrial.execution.pools.channel import Channel, Process
from fairtrial.execution.pools.remote import Remotes
from fairtrial.execution.pools.threads import Threads
from fairtrial.execution.pools.worker_spec import WorkerSpec
from fairtrial.execution.runner import Runner


def checked_executor(executor: Any) -> Any:
    named = isinstance(executor, str) and (executor in ("threads", "processes") or ":" in executor)
    if not (named or hasattr(executor, "nthreads")):
        raise InputError(
            f'executor is {executor!r:.80}. Give "threads", which suits async agents too, '
            '"processes", a Dask client, or a Dask scheduler\'s address.'
        )
    return executor


def open_pool(
    executor: Any, workers: int, runner: Runner, worker_spec: Callable[[], WorkerSpec]
) -> Pool:
    if executor == "threads":
        return Threads(runner, workers)
    packed, stack = worker_spec().packed(), ExitStack()
    connect: Callable[[], Channel] = Process
    if executor != "processes":
        from fairtrial.execution.pools.cluster import Relayed, connected

        client, threads = connected(executor, stack)
        connect, workers = partial(Relayed, client), min(workers, threads)
    remotes = Remotes(runner, packed, connect)
    stack.callback(remotes.close)
    return Threads(remotes, workers, stack.close)
