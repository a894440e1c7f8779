"""The one event loop on which async agents run.

An async client stays bound to the loop that first used it. So there is a single loop, on a thread
of its own, and it outlives every study. Nothing that an agent raises may stop it.
"""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import Any

_BLOCKED_AFTER_SECONDS = 3  # without a heartbeat, after which the loop counts as blocked

_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()


def wait_for(work: Awaitable[Any]) -> Any:
    """The result of `work`, run in the caller's context. Blocks the calling thread."""
    value, error = asyncio.run_coroutine_threadsafe(_caught(work), _running_loop()).result()
    if error is not None:
        raise error
    return value


def is_blocked(seconds: float) -> bool:
    """Whether the loop, if there is one, does nothing else for this long, or for three seconds."""
    if _loop is None:
        return False
    heartbeat = threading.Event()
    _loop.call_soon_threadsafe(heartbeat.set)
    return not heartbeat.wait(max(seconds, _BLOCKED_AFTER_SECONDS))


async def _caught(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await work, None
    except BaseException as error:  # SystemExit and KeyboardInterrupt would end the loop
        return None, error


def _running_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_keep_running, args=(_loop,), daemon=True).start()
        return _loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):  # from a task that an agent started
            continue


async def finished(work: Future[None]) -> bool:
    """Wait for `work`. False if it may never end, because the agents' loop is blocked on us."""
    waiter = asyncio.wrap_future(work)
    while True:
        heartbeat = threading.Event()
        if _loop is not None:
            _loop.call_soon_threadsafe(heartbeat.set)
        done, _ = await asyncio.wait([waiter], timeout=_BLOCKED_AFTER_SECONDS)
        if done:
            return True
        on_another_loop = _loop is not None and _loop is not asyncio.get_running_loop()
        if on_another_loop and not heartbeat.is_set():
            return False
