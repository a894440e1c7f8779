"""Opens a study's store, and reads the study as that store has it.

A `Setup` holds what the user declared. The store can change three things about it: the rules of
its step keys, the unlabelled inputs that are in use, and the baseline after an adoption.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from fairtrial.api.results import with_track_record
from fairtrial.core.records.proposal import Arm
from fairtrial.core.space import Space
from fairtrial.engine.engine import Engine
from fairtrial.engine.progress import Watcher
from fairtrial.engine.released_keys import with_key_rules
from fairtrial.engine.revisions.loading import stop_if_loading
from fairtrial.engine.setup import Setup, after_adopting
from fairtrial.engine.subject import CodeAddresses
from fairtrial.engine.summary import StudySummary, summarize
from fairtrial.engine.unlabelled.inputs import with_inputs_in_use
from fairtrial.rollout.log import adopted
from fairtrial.store import Journal, Store, store_exists
from fairtrial.store.history import History


@contextmanager
def reading(setup: Setup) -> Iterator[tuple[Store | None, History]]:
    """The store and the study's history. It makes no store where there is none."""
    if not store_exists(setup.store):
        yield None, History()
        return
    with Store(setup.store) as store:
        yield store, History.read(Journal(store, setup.name))


@contextmanager
def running(setup: Setup, watch: Watcher | None, *, searches: bool) -> Iterator[Engine]:
    """The study's engine, under the study's lock."""
    stop_if_loading(setup)
    restart = searches and setup.resume == "forbid"
    with Store(setup.store) as store, store.hold(setup.name):
        current = after_adoptions(in_store(setup, store, remember=True), store)
        with Engine(current, store, watch, restart=restart).running() as engine:
            yield engine


def summary_in(
    setup: Setup, store: Store | None, history: History, code: CodeAddresses | None = None
) -> StudySummary:
    """Where the study stands. After an adoption its record may be about either baseline."""
    stored = in_store(setup, store)
    code = code or CodeAddresses.of(stored, history.restarts)
    summary = summarize(stored, store, history, code)
    if summary.stale and (current := after_adoptions(stored, store)) is not stored:
        summary = summarize(current, store, history, code)
    return with_track_record(setup, summary)


def current_space(setup: Setup) -> Space:
    """The space around the baseline that adoptions have led to."""
    if not store_exists(setup.store):
        return setup.space
    with Store(setup.store) as store:
        return after_adoptions(setup, store).space


def in_store(setup: Setup, store: Store | None, *, remember: bool = False) -> Setup:
    """The setup with the key rules and the unlabelled inputs that this store calls for."""
    return with_key_rules(with_inputs_in_use(setup, store), store, remember=remember)


def after_adoptions(setup: Setup, store: Store | None) -> Setup:
    """The setup with the baseline that adoptions have led to, from the one that it names."""
    if store is None:
        return setup
    return after_adopting(setup, adoptions_in(store, setup.name))


def adoptions_in(store: Store, study: str) -> list[tuple[str, Arm]]:
    """The id of each baseline that an adoption replaced, with what took its place."""
    return [(release.baseline.id, release.candidate) for release in adopted(store, study)]
