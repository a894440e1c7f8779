"""Lets a study go on under the keys that fairtrial's first release gave to its stored work.

That release made keys differently in two ways. It described code in the dialect of whichever
Python ran it (see `identity.dialect`), and it left a study's `version=` and `files=` out of the
keys of steps. So where a store holds its work, two things have to be decided:

- The study's dialect: the one in which today's code has a system address that the release
  recorded. If the code has been edited since, it is that of the Python which probably ran it.
- Whether the release ran under today's `version=` and `files=`. Only then do the steps keep their
  old keys. A recorded system address shows it, since it covers both, and so do the versions in a
  proof if no files are declared. Without such evidence the steps run again, which is the safe side.

Each decision is stored before the command journals anything, and is never made again. Later
entries of the journal look like the release's, and would make any new version pass for an old one.
"""

import dataclasses
import re
import sys
from contextlib import suppress
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import StoreError
from fairtrial.core.record import Record
from fairtrial.core.records.proposal import UNSPECIFIED
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import CodeAddresses
from fairtrial.execution.code import KeyRules
from fairtrial.identity.dialect import DIALECTS, PORTABLE, Dialect
from fairtrial.store import Journal, Store, StoredResult

_AUTOMATIC_VERSIONS = ("code", "scorer", "environment")  # in a proof's protocol


class _ReleasedWork(Record):
    """What the release left in one study's journal. This is a stored format."""

    systems: tuple[str, ...] = ()  # of its searches and proofs, the latest first
    versions: tuple[dict[str, str], ...] = ()  # that its proofs declared
    restarts: int = 0
    dialect: int | None = None  # until it is decided, that of the Python of its latest proof


def with_key_rules(setup: Setup, store: Store | None, *, remember: bool = False) -> Setup:
    """The setup with the rules by which its work is keyed in this store.

    A command that may run the agent must `remember` them.
    """
    if store is None:
        return setup
    decisions: list[dict[str, Any]] = []

    work = _stored_work(store, setup.name)
    if work is None:
        work = _read_journal(store, setup.name)
        work = work.model_copy(update={"dialect": _choose_dialect(setup, store, work).minor})
        decisions.append({"key": _work_key(setup.name), "work": work.model_dump(mode="json")})
    setup = _with_rules(setup, KeyRules(Dialect(work.dialect or PORTABLE.minor)))

    if declared := setup.code.declared_for_steps:
        key = address("key rules", [setup.name, declared])
        if stored := store.find([key]):
            _, decision = stored[key]
        else:
            decision = {"key": key, "released": _release_ran_as_declared(setup, store, work)}
            decisions.append(decision)
        rules = KeyRules(setup.key_rules.dialect, steps_follow_study=not decision["released"])
        setup = _with_rules(setup, rules)

    if remember and decisions:
        store.write(results=[StoredResult.of({"kind": "key_rules"} | new) for new in decisions])
    return setup


def _choose_dialect(setup: Setup, store: Store, own: _ReleasedWork) -> Dialect:
    # Studies share runs and steps, so a new one takes after those that are in the store.
    works = [own] if own.systems else _work_of_others(store, setup.name)
    if not works:
        return PORTABLE
    likely = [Dialect(work.dialect or sys.version_info.minor) for work in works]
    candidates = [dialect for dialect in dict.fromkeys([*likely, *DIALECTS]) if dialect in DIALECTS]
    recorded = {system for work in works for system in work.systems}
    for dialect in candidates:
        code = CodeAddresses.of(_with_rules(setup, KeyRules(dialect)), own.restarts)
        if code.system in recorded:
            return dialect
    return candidates[0]


def _release_ran_as_declared(setup: Setup, store: Store, own: _ReleasedWork) -> bool:
    if not setup.files and setup.versions in own.versions:
        return True
    # Another study's version "2" is not this one's, unless the two have the same code.
    works = [own] if own.systems else _work_of_others(store, setup.name)
    recorded = {system for work in works for system in work.systems}
    return bool(recorded) and CodeAddresses.of(setup, own.restarts).system in recorded


def _work_of_others(store: Store, study: str) -> list[_ReleasedWork]:
    others = sorted(set(store.journals()) - {study})
    works = [_stored_work(store, name) or _read_journal(store, name) for name in others]
    return [work for work in works if work.systems]


def _stored_work(store: Store, study: str) -> _ReleasedWork | None:
    key = _work_key(study)
    stored = store.find([key])
    return _ReleasedWork.model_validate(stored[key][1]["work"]) if stored else None


def _read_journal(store: Store, study: str) -> _ReleasedWork:
    """The work in a journal that only the release has written to."""
    systems: list[str] = []
    versions = []
    restarts = 0
    minor = None
    with suppress(StoreError):  # the damage is reported when that study is opened
        for entry in Journal(store, study).read():
            event = entry.event
            kind = event.get("kind")
            if kind == "restarted":
                restarts += 1
            if kind in ("search_begun", "frozen"):
                systems.append(event["subject"]["system"])
            if kind == "frozen":
                recorded = event["proposal"]["protocol"]["versions"]
                versions.append(_declared_versions(recorded))
                if python := re.search(r"Python 3\.(\d+)", recorded.get("environment", "")):
                    minor = int(python[1])
    return _ReleasedWork(
        systems=tuple(dict.fromkeys(reversed(systems))),
        versions=tuple(versions),
        restarts=restarts,
        dialect=minor,
    )


def _declared_versions(recorded: dict[str, str]) -> dict[str, str]:
    return {
        name: text
        for name, text in recorded.items()
        if name not in _AUTOMATIC_VERSIONS and text != UNSPECIFIED
    }


def _work_key(study: str) -> str:
    return address("key rules", study)


def _with_rules(setup: Setup, rules: KeyRules) -> Setup:
    return setup if rules == setup.key_rules else dataclasses.replace(setup, key_rules=rules)
