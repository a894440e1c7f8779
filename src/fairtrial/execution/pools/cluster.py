"""Workers on a Dask cluster.

A Dask task only relays messages to a process of its own. So a run can be ended with its children,
and Dask, which would start a lost task again, has no run to repeat.
"""

import queue
import threading
import uuid
from asyncio import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

from fairtrial.core.errors import InputError, StudyError, missing_extra
from fairtrial.execution.pools.channel import ProcessChannel

try:
    import distributed
except ImportError:
    raise missing_extra("A Dask executor", "dask") from None

_POLL_SECONDS = 0.2

# These travel on the queues among the worker's messages, which are pickles and so never equal them.
_RELAY_BEGAN = b"begun"  # a second one means that Dask lost the task and started it again
_END = b"end"
_SCHEDULER_GONE = b"gone"


def dask_client(executor: Any, cleanup: ExitStack) -> Any:
    """The user's own client, or one for a scheduler's address, which `cleanup` will close."""
    if not isinstance(executor, str):
        return executor
    try:
        return cleanup.enter_context(distributed.Client(executor, set_as_default=False, timeout=15))
    except (OSError, ValueError) as error:
        raise StudyError(f"No Dask scheduler answers at {executor}: {error}. Start one.") from None


def cluster_capacity(client: Any) -> int:
    """How many runs the cluster can take at once."""
    threads: int = sum(client.nthreads().values())
    if threads == 0:
        raise InputError("The Dask cluster has no workers. Start some, and run the command again.")
    return threads


class DaskChannel:
    """A `Channel` to a new worker process on the cluster, through two of the scheduler's queues."""

    def __init__(self, client: Any) -> None:
        name = f"fairtrial-{uuid.uuid4().hex}"
        self._to_worker, self._from_worker = _queues(name, client)
        self._task = client.submit(_relay, name, key=name, retries=0)
        self._relay_began = False
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: bytes) -> None:
        with suppress(Exception):  # `receive` will tell
            self._to_worker.put(message)

    def receive(self, timeout: float) -> bytes | None:
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            if self._task.done():
                raise EOFError("its Dask task ended") from None
            return None
        if message == _SCHEDULER_GONE:
            raise StudyError("The Dask scheduler is gone. Start it, and run the command again.")
        restarted = message == _RELAY_BEGAN and self._relay_began
        if message == _END or restarted:
            raise EOFError("on the Dask cluster")
        if message == _RELAY_BEGAN:
            self._relay_began = True
            return None
        return message

    def kill(self) -> None:
        self.send(_END)
        if self._relay_began:  # give it time to kill its process, which it confirms with `_END`
            self._listener.join(5)
        with suppress(Exception):
            self._task.cancel()
            self._from_worker.put(_END)  # wakes the listener, if the relay has not
            self._listener.join(1)
            self._to_worker.close()
            self._from_worker.close()

    def _listen(self) -> None:
        relays_begun = 0
        try:
            # With no timeout, since the scheduler logs each one as an error.
            while relays_begun < 2 and (message := self._from_worker.get()) != _END:
                self._inbox.put(message)
                if message == _RELAY_BEGAN:
                    relays_begun += 1
            self._inbox.put(_END)
        except (Exception, CancelledError):
            self._inbox.put(_SCHEDULER_GONE)


def _queues(name: str, client: Any) -> tuple[Any, Any]:
    """The queues to the worker and from it."""
    return distributed.Queue(f"{name}-to", client), distributed.Queue(f"{name}-from", client)


def _relay(name: str) -> None:
    """The Dask task: start a worker process, and pass messages between it and the queues."""
    tasks = distributed.get_worker().state.tasks
    to_worker, from_worker = _queues(name, distributed.get_client())
    process = ProcessChannel()

    def pass_to_worker() -> None:
        with suppress(Exception, CancelledError):
            while (message := to_worker.get()) != _END:
                process.send(message)
        process.kill()

    from_worker.put(_RELAY_BEGAN)
    threading.Thread(target=pass_to_worker, daemon=True).start()
    try:
        # The task is cancelled if the study's process dies.
        while name in tasks and tasks[name].state != "cancelled":
            message = process.receive(_POLL_SECONDS)
            if message is not None:
                from_worker.put(message)
    except EOFError:
        pass
    finally:
        process.kill()
        for dask_queue in (from_worker, to_worker):
            dask_queue.put(_END)
            dask_queue.close()
