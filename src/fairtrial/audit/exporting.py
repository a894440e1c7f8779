"""Writes a study's record to one file, which is a store of its own."""

import tempfile
from itertools import islice
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.engine.replay.keeping import latest_check_key
from fairtrial.store import CHECK, ROLLOUT, Journal, Store, StoredResult, events
from fairtrial.store.history import read_events, recorded_runs

# Results that say how the ledger of looks and the study's keys are to be read. The ledger is the
# whole store's, and these hold nothing of other studies but hashes and declared versions.
_BOOKKEEPING = ("fingerprint", "key_rules")


def export(store: Store, study: str, file: Path) -> None:
    """Write the study's journals, runs, steps and evidence to `file`."""
    if file.exists() or not file.absolute().parent.is_dir():
        raise InputError(f"{file} exists already, or its folder does not. Name a new file.")
    journal = Journal(store, study)
    study_events = [event for _, event in read_events(journal)]
    checks = [Journal(store, name) for name in store.check_journals(study + CHECK)]
    study_events += [event for check in checks for _, event in read_events(check)]
    if not (journal.head or checks):
        raise InputError(f"The store {store} has no study named {study!r}. Run the study first.")
    with tempfile.TemporaryDirectory() as folder, Store(folder) as copy:
        for event in study_events:
            if isinstance(event, events.Worked):
                copy.write(results=_runs_and_steps(store, event))
            elif isinstance(event, events.Concluded) and event.evidence:
                copy.write(results=list(store.stored([event.evidence])))
            elif isinstance(event, events.Replayed):
                latest = store.find([latest_check_key(study, event.code)]).values()
                copy.write(results=[StoredResult.of(value) for _, value in latest])
        # Another command may have added entries since, whose results have not been copied.
        rows = [*islice(store.rows(study), journal.length), *store.rows(study + ROLLOUT)]
        for check in checks:
            rows += islice(store.rows(check.study), check.length)
        copy.write(rows, _bookkeeping(store), store.looks())
        copy.seal(study, journal.head, file)


def _bookkeeping(store: Store) -> list[StoredResult]:
    return [
        result for result in store.results() if (result.value() or {}).get("kind") in _BOOKKEEPING
    ]


def _runs_and_steps(store: Store, event: events.Worked) -> list[StoredResult]:
    """An event's runs, their steps, and the identities of those steps' code."""
    runs = recorded_runs(store, event.results).values()
    steps = store.find(step.key for run in runs for step in (*run.steps, *run.scorer_steps))
    code = store.find(value["origin"]["implementation"] for _, value in steps.values())
    return [
        *store.stored(address for _, address in event.results),
        *(StoredResult.of(value) for _, value in (*steps.values(), *code.values())),
    ]
