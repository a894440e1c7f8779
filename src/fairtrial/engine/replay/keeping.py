"""Keeps what a check found: in the journal if it is news, and otherwise only as the latest check.

Most checks find what the one before found. They decide nothing, so they stay out of the journal,
and a finished study that is run again adds no entry to it.
"""

from typing import NamedTuple

from fairtrial.core.address import address
from fairtrial.core.records.replay import ReplayCheck
from fairtrial.store import Store, StoredResult, events
from fairtrial.store.history import History


class LatestCheck(NamedTuple):
    check: ReplayCheck | None
    number: int  # how many there have been of this code


def is_news(history: History, event: events.Replayed) -> bool:
    """Whether the event says something that the journal does not."""
    check = event.check
    if check.outcome in ("restored", "harmless", "declared") or not history.replays:
        return True
    last = history.replays[-1]
    if (last.code, last.system) != (event.code, event.system):
        return True
    if last.unreplayed_proofs != event.unreplayed_proofs:
        return True
    tried = (other.unexplained for other in history.replays)
    if event.excused or set(event.unexplained).difference(*tried):
        return True
    if check.outcome != "same":
        return False
    known = [other.check for other in history.replays if other.system == event.system]
    if check.varies and not any(other.varies for other in known):
        return True
    return bool(set(check.unchecked).difference(*(other.unchecked for other in known)))


def latest_check(store: Store | None, study: str, code: str) -> LatestCheck:
    """The latest check that replayed runs of the code whose own address is `code`."""
    key = latest_check_key(study, code)
    found = store.find([key]) if store else {}
    if key not in found:
        return LatestCheck(None, 0)
    _, value = found[key]
    return LatestCheck(ReplayCheck.model_validate(value["check"]), value["number"])


def keep_as_latest(store: Store, study: str, event: events.Replayed) -> None:
    if not event.check.replayed:
        return
    key = latest_check_key(study, event.code)
    with store.transaction(key):
        number = latest_check(store, study, event.code).number + 1
        value = {"kind": "replay", "key": key, "check": event.check.to_json(), "number": number}
        store.forget([key])
        store.write(results=[StoredResult.of(value)])


def latest_check_key(study: str, code: str) -> str:
    """Where the store keeps the latest check of this study's code."""
    return address("replay", [study, code])
