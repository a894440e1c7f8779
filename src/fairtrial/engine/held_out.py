"""The units that a proof may use, and which of them nobody has seen. A unit is a task or a group.

The split only limits what search may run. A task that no search ran and no proof revealed is
unseen on either side of it, unless the user listed the held-out tasks.

A proof is valid only on independent units whose results nobody has seen. Ids alone cannot ensure
that, because any edit gives a task a new id. So a held-out task is also left out of a new proof if
it is a near-copy of a task that was seen, or of a task in another unit. To know seen tasks again,
the store keeps a fingerprint of each beside the ledger of looks.

This only chooses what a proposal lists. Ids, the split and frozen proposals do not depend on it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from fairtrial.core.address import address
from fairtrial.core.collector import collector_paused
from fairtrial.core.draws import keyed_order
from fairtrial.core.fingerprints import Fingerprint
from fairtrial.core.records.proposal import Unit
from fairtrial.core.tasks import Task
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.store import Store, StoredResult

TasksByUnit = dict[str, list[Task]]


@collector_paused()
def units_left(setup: Setup, searched: Iterable[Task]) -> TasksByUnit:
    """The units that are left for a proof once search has run the tasks in `searched`."""
    spent = {task.unit for task in searched}
    units: TasksByUnit = defaultdict(list)
    for task in setup.proof_tasks(both_sides=True).values():
        if task.unit not in spent:
            units[task.unit].append(task)
    return units


@collector_paused()
def unseen_units(
    setup: Setup,
    store: Store | None,
    drawn: Set[str] = frozenset(),
    *,
    searched: Sequence[Task] | None = None,
) -> TasksByUnit:
    """The units of which no study in the store has seen a result.

    `drawn` has the ids of further tasks and groups that count as seen. So do the tasks in
    `searched`, which by default are all on the search side: give `()` once no search is to come.
    """
    if searched is None or not setup.splits_by_share:
        searched = setup.tasks.search
    seen = _seen_subjects(store) | drawn
    known = seen | seen_before_an_edit(setup, store) | {task.id for task in searched}
    for copies in setup.task_index.copies:
        if any(task.id in known for task in copies):
            known.update(task.id for task in copies)

    units = {}
    for unit, tasks in units_left(setup, searched).items():
        if unit in seen:
            continue
        # Conversations may share a greeting. A group that is mostly new loses only such tasks.
        new_tasks = [task for task in tasks if task.id not in known]
        if len(new_tasks) < len(tasks) and any(task.id in seen for task in tasks):
            continue
        if 2 * len(new_tasks) > len(tasks):
            units[unit] = new_tasks
    return _without_repeats(setup, units)


def seen_before_an_edit(setup: Setup, store: Store | None) -> set[str]:
    """The ids of the tasks that the store has seen under another id."""
    if store is None:
        return set()
    index = setup.task_index
    others = {subject for subject in _seen_subjects(store) if subject not in index}
    if others:
        others -= {task.unit for task in (*setup.tasks.search, *setup.tasks.held_out)}
    fingerprints = _stored_fingerprints(store, others)
    matched = index.ids_matching(list(fingerprints.values()))
    return matched | index.ids_formerly(others - fingerprints.keys())


def searched_tasks(setup: Setup, store: Store) -> tuple[str, ...]:
    """The ids of the search tasks that a new proposal names as used for choosing."""
    ids = [task.id for task in setup.tasks.search]
    if not setup.splits_by_share:
        return tuple(ids)
    searched = {look.subject for look in store.looks() if look.kind == "searched"}
    return tuple(task_id for task_id in ids if task_id in searched)


def in_proof_order(setup: Setup, units: TasksByUnit) -> list[Unit]:
    """The units in the keyed order in which a proof takes them."""
    return [
        Unit(unit, tuple(task.id for task in units[unit]))
        for unit in keyed_order(setup.stream, "proof", units)
    ]


def keep_fingerprints(setup: Setup, recorder: Recorder, task_ids: Iterable[str]) -> None:
    """Add these tasks' fingerprints to the commit that notes the look at them."""
    for task_id in task_ids:
        fingerprint = setup.task_index.fingerprint(task_id)
        value = {"kind": "fingerprint", "key": _key(task_id), "fingerprint": fingerprint._asdict()}
        recorder.keep(StoredResult.of(value))


def add_missing_fingerprints(setup: Setup, recorder: Recorder) -> None:
    """Fingerprint the study's tasks that were seen before stores kept fingerprints."""
    store = recorder.store
    seen = {subject for subject in _seen_subjects(store) if subject in setup.task_index}
    keep_fingerprints(setup, recorder, seen - _stored_fingerprints(store, seen).keys())
    recorder.commit()


def _seen_subjects(store: Store | None) -> set[str]:
    return {look.subject for look in store.looks()} if store else set()


def _without_repeats(setup: Setup, units: TasksByUnit) -> TasksByUnit:
    """The units, with each set of near-copies left in only one of them.

    That is the one with the lowest id. An id is a hash, so the choice favors no result, and of
    several copies of a whole group one stays whole.
    """
    repeats: list[Task] = []
    for copies in setup.task_index.copies:
        first = min((task.unit for task in copies if task.unit in units), default=None)
        repeats += [task for task in copies if task.unit != first]
    repeated_ids = {task.id for task in repeats}
    kept = dict(units)
    for unit in {task.unit for task in repeats} & units.keys():
        kept[unit] = [task for task in units[unit] if task.id not in repeated_ids]
        if not kept[unit]:
            del kept[unit]
    return kept


def _key(task_id: str) -> str:
    return address("fingerprint", task_id)


def _stored_fingerprints(store: Store, task_ids: Iterable[str]) -> dict[str, Fingerprint]:
    ids = {_key(task_id): task_id for task_id in task_ids}
    found = store.find(ids)
    return {ids[key]: Fingerprint(**value["fingerprint"]) for key, (_, value) in found.items()}
