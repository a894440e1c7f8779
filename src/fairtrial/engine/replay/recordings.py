"""Finds the recorded runs that a study would use under a system address, and samples them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from fairtrial.core.errors import StoreError
from fairtrial.core.outcome import Run
from fairtrial.core.records.labels import JUDGE
from fairtrial.core.space import Rejected
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import subject_under
from fairtrial.store import Journal, Store
from fairtrial.store.history import History, SearchLog

# How many runs of one config a sample takes.
_OF_PROOF_ARM = 6
_OF_SEARCH_ARM = 3  # the baseline, and the pick
_OF_OTHER_CONFIG = 1
_MOST_OTHER_CONFIGS = 6
_READ_FOR_EACH_TAKEN = 8  # so that runs which cannot be replayed leave the sample its size


class Recording(NamedTuple):
    """A run, with the config and the task that it was given."""

    run: Run
    config: BaseModel
    task: Task
    phase: int  # tells the searches and proofs apart


@dataclass(eq=False)
class _Source:
    """The runs of one search or proof."""

    addresses: list[str]  # of their results
    configs: Mapping[str, Mapping[str, Any]]
    sample_sizes: Mapping[str, int]  # by config id
    proof: str | None = None  # its course


class Recordings:
    """The runs under `system`: the study's own, and other studies' search runs on its tasks."""

    def __init__(self, setup: Setup, store: Store, history: History, system: str) -> None:
        self._setup = setup
        self._store = store
        self._history = history
        self._system = system
        self._tasks = {task.id: task for task in (*setup.tasks.search, *setup.tasks.held_out)}

    @cached_property
    def count(self) -> int:
        """How many there are at most. Some may be of tasks or configs that the study has lost."""
        return len({address for source in self._sources for address in source.addresses})

    @cached_property
    def proofs_out_of_reach(self) -> frozenset[str]:
        """The proofs with a run that cannot be replayed, for want of its task or its config."""
        proofs = set()
        for source in self._sources:
            if source.proof is not None:
                configs = self._configs_of(source)
                if not all(self._is_in_reach(run, configs) for run in self._runs(source.addresses)):
                    proofs.add(source.proof)
        return frozenset(proofs)

    def everything(self) -> Iterator[Recording]:
        """Each of them once, the latest proof's first."""
        seen: set[str] = set()
        for source in self._sources:
            unseen = [address for address in source.addresses if address not in seen]
            seen.update(unseen)
            yield from self._read(source, unseen)

    def sample(self, turn: int) -> Iterator[tuple[int, list[Recording]]]:
        """For each arm, how many runs to replay, and runs to take them from in order.

        Another `turn` gives other runs, so that repeated checks cover more of the record.
        """
        taken: set[tuple[bool, str]] = set()
        for source in self._sources:
            is_proof = _OF_PROOF_ARM in source.sample_sizes.values()
            by_config = defaultdict(list)
            for recording in self._read(source, _window(source, turn)):
                by_config[recording.run.config].append(recording)
            others = [config for config in by_config if config not in source.sample_sizes]
            sizes = dict.fromkeys(_rotated(others, turn)[:_MOST_OTHER_CONFIGS], _OF_OTHER_CONFIG)
            for config, size in {**source.sample_sizes, **sizes}.items():
                if by_config[config] and (is_proof, config) not in taken:
                    taken.add((is_proof, config))
                    yield size, _rotated(by_config[config], turn * size)

    def predecessors(self, recording: Recording) -> list[Recording]:
        """The earlier runs that may have left something in the agent's memory for this one.

        They are the first of each phase, the first of its config, and those on its task.
        """
        run = recording.run
        firsts: dict[object, Recording] = {}
        same_task = []
        for other in self._in_order:
            if other.run.began >= run.began:
                break
            firsts.setdefault(other.phase, other)
            if other.run.config == run.config:
                firsts.setdefault((other.phase, run.config), other)
            if other.run.task == run.task:
                same_task.append(other)
        return list({other.run.key: other for other in (*firsts.values(), *same_task)}.values())

    def is_first(self, recording: Recording) -> bool:
        """Whether it began before any other run of its config had ended, in its phase."""
        return not any(
            other.run.ended <= recording.run.began
            for other in self._in_order
            if (other.phase, other.run.config) == (recording.phase, recording.run.config)
        )

    @cached_property
    def _in_order(self) -> list[Recording]:
        return sorted(self.everything(), key=lambda recording: recording.run.began)

    @cached_property
    def _sources(self) -> list[_Source]:
        sources = []
        for course, proof in reversed(self._history.proofs.items()):
            if proof.frozen.subject.system == self._system:
                arms = (proof.frozen.proposal.baseline, *proof.frozen.proposal.candidates)
                configs = {arm.id: arm.config for arm in arms}
                sizes = dict.fromkeys(configs, _OF_PROOF_ARM)
                sources.append(_Source(list(proof.results.values()), configs, sizes, course))
        for history in (self._history, *self._other_histories()):
            for search in reversed(history.searches.values()):
                if search.begun.subject.system == self._system:
                    sources.append(self._search_source(search))
        if not any(source.addresses for source in sources):
            sources.append(self._baseline_by_key())
        return sources

    def _search_source(self, search: SearchLog) -> _Source:
        sizes = {search.begun.problem.baseline_id: _OF_SEARCH_ARM}
        if search.stopped and search.stopped.best:
            sizes[search.stopped.best.id] = _OF_SEARCH_ARM
        return _Source(list(search.results.values()), search.configs, sizes)

    def _other_histories(self) -> Iterator[History]:
        for name in self._store.studies():
            if name == self._setup.name:
                continue
            if any(self._system in str(row.body) for row in self._store.rows(name)):
                try:
                    yield History.read(Journal(self._store, name))
                except StoreError:
                    continue  # a new name is the remedy for a damaged journal

    def _baseline_by_key(self) -> _Source:
        """The baseline's search runs that no intact journal names."""
        setup = self._setup
        subject = subject_under(setup, self._system)
        baseline = setup.space.baseline_id
        tasks = setup.search_order[: _OF_SEARCH_ARM * _READ_FOR_EACH_TAKEN]
        found = self._store.find(subject.run_key("search", baseline, task.id, 0) for task in tasks)
        addresses = [address for address, _ in found.values()]
        return _Source(addresses, {baseline: setup.baseline}, {baseline: _OF_SEARCH_ARM})

    def _read(self, source: _Source, addresses: list[str]) -> Iterator[Recording]:
        """The runs at these addresses that the study could use. Damage is for others to report."""
        configs = self._configs_of(source)
        phase = self._sources.index(source)
        for run in self._runs(addresses):
            if self._is_in_reach(run, configs):
                yield Recording(run, configs[run.config], self._tasks[run.task], phase)

    def _is_in_reach(self, run: Run, configs: Mapping[str, BaseModel]) -> bool:
        return run.task in self._tasks and run.config in configs

    def _configs_of(self, source: _Source) -> dict[str, BaseModel]:
        configs = {}
        for config_id, dump in source.configs.items():
            try:
                configs[config_id] = self._setup.space.load(dump)
            except Rejected:
                continue
        return configs

    def _runs(self, addresses: list[str]) -> Iterator[Run]:
        unread = iter(addresses)
        while batch := list(islice(unread, 200)):
            runs = map(Run.model_validate, self._store.fetch(batch).values())
            for run in sorted(runs, key=lambda run: run.began):
                if run.status != "missing" and run.config != JUDGE:
                    yield run


def _window(source: _Source, turn: int) -> list[str]:
    """Addresses spread evenly over a long phase, so that a sample need not read all of it."""
    wanted = sum(source.sample_sizes.values()) + _MOST_OTHER_CONFIGS
    most = wanted * _READ_FOR_EACH_TAKEN
    if len(source.addresses) <= most:
        return source.addresses
    # Addresses are hashes, so their order favours no arm and no task.
    return _rotated(sorted(source.addresses), turn * most)[:most]


def _rotated(items: list[Any], by: int) -> list[Any]:
    start = by % len(items) if items else 0
    return items[start:] + items[:start]
