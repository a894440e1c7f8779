"""The pool that `executor=` names."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.execution.pools import Pool
from fairtrial.execution.pools.channel import Channel, ProcessChannel
from fairtrial.execution.pools.remote import RemoteWorkers
from fairtrial.execution.pools.threads import ThreadPool
from fairtrial.execution.pools.worker_spec import WorkerSpec
from fairtrial.execution.runner import Runner


def checked_executor(executor: Any) -> Any:
    """`executor`, if it names a pool."""
    if isinstance(executor, str):
        is_scheduler_address = ":" in executor
        if executor in ("threads", "processes") or is_scheduler_address:
            return executor
    elif hasattr(executor, "nthreads"):  # a Dask client, told without importing Dask
        return executor
    raise InputError(
        f'executor is {executor!r:.80}. Give "threads", which suits async agents too, '
        '"processes", a Dask client, or a Dask scheduler\'s address.'
    )


def open_pool(
    executor: Any, workers: int, runner: Runner, worker_spec: Callable[[], WorkerSpec]
) -> Pool:
    """Open the pool. `worker_spec` is called only for a pool with worker processes."""
    if executor == "threads":
        return ThreadPool(runner, workers)
    packed_spec = worker_spec().packed()
    cleanup = ExitStack()
    connect: Callable[[], Channel] = ProcessChannel
    if executor != "processes":
        # Dask is an optional dependency, and slow to import.
        from fairtrial.execution.pools.cluster import DaskChannel, cluster_capacity, dask_client

        client = dask_client(executor, cleanup)
        workers = min(workers, cluster_capacity(client))
        connect = partial(DaskChannel, client)
    remote_workers = RemoteWorkers(runner, packed_spec, connect)
    cleanup.callback(remote_workers.close)
    return ThreadPool(remote_workers, workers, on_close=cleanup.close)
