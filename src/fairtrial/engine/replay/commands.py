"""The replay check for commands that run nothing else."""

from contextlib import ExitStack

from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.text import masked
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.replay.deciding import ReplayChecker
from fairtrial.engine.replay.keeping import is_news, keep_as_latest
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import CodeAddresses
from fairtrial.store import Store
from fairtrial.store.history import History


def recheck(
    setup: Setup, store: Store, *, everything: bool = False
) -> tuple[History, CodeAddresses]:
    """The study's history after a check, and the code that was checked.

    The finding is journaled, unless another command is running the study or the store is read-only
    or an export.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(store.hold(setup.name))
        except StoreError:
            may_write = False
        else:
            may_write = store.sealed_head(setup.name) is None
        recorder = Recorder(store, setup.name)
        history = recorder.history
        code = CodeAddresses.of(setup, history.restarts)
        if not (history.searches or history.proofs):
            return history, code
        replayed = ReplayChecker(setup, store, history, code).check(everything=everything)
        is_finding = replayed.check.outcome not in ("skipped", "off") or replayed.unexplained
        if is_finding and is_news(history, replayed):
            recorder.record(replayed)
            if may_write:
                recorder.commit()
        if may_write:
            keep_as_latest(store, setup.name, replayed)
        return history, code


def declare_harmless(
    setup: Setup, store: Store, reviewer: object, reason: object
) -> tuple[History, CodeAddresses]:
    """Journal the declaration. Returns the history after it, and the code that it is about."""
    reviewer = _checked_text("reviewer", reviewer, "who declares the edit harmless")
    reason = _checked_text("reason", reason, "why the edit changes no result")
    with store.hold(setup.name):
        recorder = Recorder(store, setup.name)
        code = CodeAddresses.of(setup, recorder.history.restarts)
        checker = ReplayChecker(setup, store, recorder.history, code)
        recorder.record(checker.declare(reviewer, reason))
        recorder.commit()
        return recorder.history, code


def _checked_text(name: str, value: object, meaning: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} is {value!r:.80}, but it must say {meaning}.")
    return masked(value.strip())
