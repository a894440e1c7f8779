"""Gathers the runs that start and end between two commits into one journal entry.

No run may start before its reservation is on disk, or a kill would lose track of money that was
spent. That would take one commit for each run, which costs more than a quick run does. So while
runs are quick, a block of budget is reserved ahead of time: the *advance*. Runs draw on it with no
commit, and the next entry repays it and lists them. A kill forfeits the advance, so it is small.
"""

import time
from dataclasses import dataclass, field
from decimal import Decimal

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import COST, Run
from fairtrial.engine.recorder import Recorder
from fairtrial.execution.runner import JobResult
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import StepCache
from fairtrial.store import StoredResult
from fairtrial.store.events import Reuse, Worked

TICK = 0.05  # seconds: the longest that finished work waits for a commit
_QUICK_RUN_SECONDS = 0.003
_MOST_RUNS_ADVANCED = 32
_MOST_SHARE_ADVANCED = 0.002  # of the budget
_ADVANCE_HEADROOM = Decimal("1.2")  # times the mean reservation of the last batch
_NO_REUSE = Reuse()


@dataclass
class _Uncommitted:
    """The fields of the next `Worked` event."""

    started: list[tuple[str, float]] = field(default_factory=list)
    reserved_usd: Decimal = Decimal(0)  # the sum over `started`
    ended: list[tuple[str, float]] = field(default_factory=list)
    # A key with its address, or with a run that the commit is to store. Serializing many runs in a
    # row is quicker than serializing each between other work.
    results: list[tuple[str, str | Run]] = field(default_factory=list)
    speculative: list[tuple[str, str]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    reads: set[tuple[str, str]] = field(default_factory=set)
    reuse: Reuse = field(default_factory=lambda: _NO_REUSE)


class JournalBatch:
    """A phase's work since the last commit, and the rule for when the next commit is due."""

    def __init__(
        self, phase: str, recorder: Recorder, spend: SpendTracker, step_cache: StepCache
    ) -> None:
        self._phase = phase
        self._recorder = recorder
        self._spend = spend
        self._step_cache = step_cache
        self._work = _Uncommitted()
        self._advance = Amount()
        self._committed_at = time.monotonic()

    @property
    def runs_started(self) -> float:
        """How many runs the study has started, over all commands."""
        return self._recorder.history.total.runs - self._advance.runs + len(self._work.started)

    def add_started(self, key: str, usd: Decimal) -> None:
        self._work.started.append((key, float(usd)))
        self._work.reserved_usd += usd

    def add_reused(self, run: Run, address: str) -> None:
        """Note a run that was found in the store, under the result's `address`."""
        self._work.results.append((run.key, address))
        self._work.reads.update(run.reads.items())
        # A run that this phase made itself, and took back or had not yet asked for, saved nothing.
        log = self._recorder.history.log(self._phase)
        if run.key not in log.once_missing and run.key not in log.speculative:
            self._work.reuse += Reuse(runs=1, saved=run.metrics | {COST: run.charged_usd})

    def add_ended(self, result: JobResult, *, speculative: bool = False) -> str | None:
        """Note what a job spent, and keep its run. Returns the address of a speculative one."""
        work, key, run = self._work, result.job.key, result.run
        work.ended.append((key, float(result.spend)))
        if run is None:
            return None
        address = None
        if speculative:
            address = self._store(run)
            work.speculative.append((key, address))
        else:
            self.add_result(run)
        states = [step.state for step in (*run.steps, *run.scorer_steps)]
        if states:
            reused = states.count("reused")
            saved = {metric: float(total) for metric, total in result.reused.items()}
            work.reuse += Reuse(steps=reused, steps_run=len(states) - reused, saved=saved)
        return address

    def add_result(self, run: Run, address: str | None = None) -> None:
        """Make a run that this command executed a result of the phase, which has asked for it.

        Without an `address`, the next commit stores it.
        """
        self._work.results.append((run.key, address or run))
        if run.status == "missing":
            self._work.missing.append(run.key)
        else:
            self._work.reads.update(run.reads.items())

    def commit_if_due(self, cap: Amount) -> None:
        """Commit, unless the advance covers what has started. `cap` is that of real spend."""
        elapsed = time.monotonic() - self._committed_at
        # A look must be on disk before the run whose result it is about.
        may_wait = elapsed < TICK and not self._recorder.has_uncommitted_looks
        if may_wait and self._advance_covers_started():
            return
        runs_are_quick = elapsed < _QUICK_RUN_SECONDS * len(self._work.ended)
        if runs_are_quick and self._work.started:
            self._commit(self._next_advance(cap))
        else:
            self.commit()

    def commit(self) -> None:
        """Write all that was recorded, with the steps that have finished meanwhile."""
        self._commit(Amount())

    def _store(self, run: Run) -> str:
        stored = StoredResult.of(run.to_json(), reusable=run.status != "missing")
        self._recorder.keep(stored)
        return stored.address

    def _advance_covers_started(self) -> bool:
        started = Amount(self._work.reserved_usd, len(self._work.started))
        return self._advance.runs > 0 and started.within(self._advance)

    def _next_advance(self, cap: Amount) -> Amount:
        price = Amount(self._work.reserved_usd / len(self._work.started) * _ADVANCE_HEADROOM, 1)
        unspent = cap - Amount(self._spend.used, self.runs_started)
        room = unspent.least(cap * _MOST_SHARE_ADVANCED)
        return price * int(min(room.buys(price), _MOST_RUNS_ADVANCED))

    def _commit(self, advance: Amount) -> None:
        work, raised, late_usd = self._work, self._spend.raised(), self._spend.late()
        if work.started or raised or late_usd or work.ended or work.results or self._advance.runs:
            results = tuple(
                (key, self._store(result) if isinstance(result, Run) else result)
                for key, result in work.results
            )
            history, inputs = self._recorder.history, self._step_cache.inputs
            reads = sorted(work.reads - history.log(self._phase).reads)
            sources = inputs.sources(reads) if inputs else {}
            self._recorder.record(
                Worked(
                    course=self._phase,
                    seconds=round(self._recorder.seconds, 4),
                    started=tuple(work.started),
                    raised=tuple(raised),
                    ended=tuple(work.ended),
                    late_usd=late_usd,
                    results=results,
                    speculative=tuple(work.speculative),
                    missing=tuple(work.missing),
                    reuse=work.reuse,
                    advance=(float(advance.usd), int(advance.runs)),
                    repaid=(float(self._advance.usd), int(self._advance.runs)),
                    reads=tuple(reads),
                    sources={new: sources[new] for new in sources.keys() - history.sources.keys()},
                )
            )
            # Rounded as the journal has it, so that the repayment cancels it exactly.
            self._advance = Amount(exact(float(advance.usd)), advance.runs)
            self._work = _Uncommitted()
        for step_result in self._step_cache.drain():
            self._recorder.keep(step_result)
        self._recorder.commit()
        self._committed_at = time.monotonic()
