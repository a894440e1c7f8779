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
from fairtrial.execution.pools.channel import Process

try:
    import distributed
except ImportError:
    raise missing_extra("A Dask executor", "dask") from None

_TICK = 0.2
_BEGUN, _END, _GONE = b"begun", b"end", b"gone"


def connected(executor: Any, stack: ExitStack) -> tuple[Any, int]:
    """The client, and how many runs its cluster can take at once."""
    client = executor
    if isinstance(executor, str):
        try:
            client = stack.enter_context(
                distributed.Client(executor, set_as_default=False, timeout=15)
            )
        except (OSError, ValueError) as error:
            raise StudyError(
                f"No Dask scheduler answers at {executor}: {error}. Start one."
            ) from None
    if not (threads := sum(client.nthreads().values())):
        raise InputError("The Dask cluster has no workers. Start some, and run the command again.")
    return client, threads


class Relayed:
    """A `Channel` through two of the scheduler's queues."""

    def __init__(self, client: Any) -> None:
        name = f"fairtrial-{uuid.uuid4().hex}"
        self._to, self._from = (
            distributed.Queue(f"{name}-{end}", client) for end in ("to", "from")
        )
        self._task = client.submit(_relay, name, key=name, retries=0)
        self._begun = False
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: bytes) -> None:
        with suppress(Exception):  # `receive` will tell
            self._to.put(message)

    def receive(self, timeout: float) -> bytes | None:
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            if self._task.done():
                raise EOFError("its Dask task ended") from None
            return None
        if message == _GONE:
            raise StudyError("The Dask scheduler is gone. Start it, and run the command again.")
        if message == _END or (message == _BEGUN and self._begun):
            raise EOFError("on the Dask cluster")
        self._begun = True
        return None if message == _BEGUN else message

    def kill(self) -> None:
        self.send(_END)
        self._listener.join(5 * self._begun)
        with suppress(Exception):
            self._task.cancel()
            self._from.put(_END)
            self._listener.join(1)
            self._to.close()
            self._from.close()

    def _listen(self) -> None:
        # With no timeout, since the scheduler logs each one as an error.
        begun = 0
        try:
            while begun < 2 and (message := self._from.get()) != _END:
                self._inbox.put(message)
                begun += message == _BEGUN
            self._inbox.put(_END)
        except (Exception, CancelledError):
            self._inbox.put(_GONE)


def _relay(name: str) -> None:
    client, tasks = distributed.get_client(), distributed.get_worker().state.tasks
    inbox, outbox = (distributed.Queue(f"{name}-{end}", client) for end in ("to", "from"))
    process = Process()

    def downwards() -> None:
        with suppress(Exception, CancelledError):
            while (message := inbox.get()) != _END:
                process.send(message)
        process.kill()

    outbox.put(_BEGUN)
    threading.Thread(target=downwards, daemon=True).start()
    try:
        # It is cancelled if the study's process dies.
        while name in tasks and tasks[name].state != "cancelled":
            if (message := process.receive(_TICK)) is not None:
                outbox.put(message)
    except EOFError:
        pass
    finally:
        process.kill()
        for each in (outbox, inbox):
            each.put(_END)
            each.close()
