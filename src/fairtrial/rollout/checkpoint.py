"""A saved fold of a rollout's journal, from which a new process reads on instead of from the start.

The journal stays the truth, and a checkpoint is only a cache of it:

- It is used only by the very code that wrote it, since its fields are whatever that code's are.
- It counts only if the journal still has the entry at which it was made. One that is damaged or
  does not fit is ignored, and the journal is read in full.
- Signatures are checked as before, and a canary's terms must be those that were signed. So whoever
  can write a checkpoint can do no more than by writing to the journal.
- Only services use one. `Desk` reads every entry, so an adoption never rests on a checkpoint.
"""

import base64
import hashlib
import json
import threading
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from fairtrial.core.collector import collector_paused
from fairtrial.core.version import VERSION
from fairtrial.rollout import state_codec
from fairtrial.rollout.decisions import Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.routing import logger
from fairtrial.store import Store, existing_store

INTERVAL = 1000  # entries; a new process folds this many in a few hundredths of a second
_REST_PER_SECOND_OF_WORK = 19  # so checkpoints take a twentieth of a core at most


def save(log: RolloutLog) -> None:
    """Stores the log, all of whose events must be committed, in place of the last checkpoint."""
    journal = log.journal
    state = {name: value for name, value in vars(log).items() if name != "journal"}
    text = json.dumps([journal.length, journal.head, state_codec.encode(state)])
    packed = base64.b64encode(zlib.compress(text.encode(), level=1)).decode()
    journal.store.keep_checkpoint(journal.study, f"{_code_version()} {packed}")


def restore(store: Store, study: str) -> RolloutLog | None:
    """Returns the log as it was at the checkpoint, or None if there is none that can be used."""
    log = RolloutLog(store, study)
    stored = store.checkpoint(log.journal.study)
    if stored is None:
        return None
    try:
        version, packed = stored.split()
        if version != _code_version():
            return None
        length, head, groups = json.loads(zlib.decompress(base64.b64decode(packed)))
        if not log.journal.resume_after(length, head):
            return None
        with collector_paused():
            state = state_codec.decode(groups)
        vars(log).update(state, study=study, journal=log.journal)
        for canary in (*log.canaries.values(), log.latest_canary):
            if canary is not None and not _has_signed_terms(canary):
                raise ValueError("a canary's terms are not those of its approval")
    except Exception as error:  # whatever is wrong with it, the journal has the same state
        logger.warning("The checkpoint of %r is ignored: %s", study, error)
        return None
    return log


class CheckpointWriter:
    """Renews the checkpoint for one process.

    It has its own thread, connection and log, so that no request waits for it.
    """

    def __init__(self, study: str, clock: Callable[[], float]) -> None:
        self.is_due = False
        self._clock = clock
        self._study = study
        self._not_before = 0.0  # by `time.monotonic`
        self._thread: threading.Thread | None = None

    def note_written(self, *, before: int, after: int) -> None:
        """Takes the journal's lengths around a write. Of all processes, one passes each mark."""
        self.is_due |= before // INTERVAL < after // INTERVAL

    def renew_if_due(self, place: str) -> None:
        is_busy = self._thread is not None and self._thread.is_alive()
        if self.is_due and not is_busy and time.monotonic() >= self._not_before:
            self.is_due = False
            self._thread = threading.Thread(
                target=self._renew, args=(place,), name="fairtrial-checkpoint", daemon=True
            )
            self._thread.start()

    def save_now(self, log: RolloutLog) -> None:
        """Saves the process's own log, at a time when it is serving no canary from it."""
        try:
            self._save(log)
        except Exception as error:  # a service may have no right to write it
            self._warn(error)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for a renewal that is under way, and so for its connection to be closed."""
        if self._thread is not None:
            self._thread.join(timeout)

    def finish(self, log: RolloutLog) -> None:
        """Leaves a recent checkpoint behind, before the store is closed."""
        self.wait()
        if self.is_due:
            self.save_now(log)

    def _renew(self, place: str) -> None:
        began = time.thread_time()
        try:
            with existing_store(place) as store:
                log = restore(store, self._study) or RolloutLog(store, self._study)
                log.catch_up()
                self._save(log)
        except Exception as error:  # the service goes on without it
            self._warn(error)
        work = time.thread_time() - began
        self._not_before = time.monotonic() + _REST_PER_SECOND_OF_WORK * work

    def _save(self, log: RolloutLog) -> None:
        # Asking brings the tests' sums up to date, which each new process would otherwise redo.
        log.has_due_move(self._clock())
        save(log)

    def _warn(self, error: Exception) -> None:
        logger.warning("No checkpoint of %r was written: %s", self._study, error)


def _has_signed_terms(canary: CanaryState) -> bool:
    if type(canary) is not CanaryState or type(canary.approval) is not Signed:
        return False
    decision = canary.approval.decision
    return (
        canary.release == decision.release
        and canary.bounds == decision.release.bounds
        and canary.ends_at <= min(decision.valid_until, decision.release.expires_at)
    )


@cache
def _code_version() -> str:
    digest = hashlib.sha256(VERSION.encode())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]
