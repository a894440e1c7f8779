"""A phase is a search or a proof, as the dispatcher sees it: a source of jobs under a budget."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from fairtrial.core.budget import Amount
from fairtrial.core.outcome import Run
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.progress import Progress
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.store.events import Stop


class SpendingCaps(NamedTuple):
    """How far a phase may go. It ends at the first of these that it reaches."""

    logical: Amount  # of the phase's own ledger
    real: Amount  # of what the whole study has really spent
    seconds: float  # of the whole study


class BackgroundWork(Protocol):
    """What a phase has under way beside its runs, such as a costly expert's answer."""

    @property
    def is_busy(self) -> bool:
        """Whether any of it is under way. The phase does not end before that has been recorded."""

    @property
    def is_awaited(self) -> bool:
        """Whether the phase needs some of it now. It must then be asked again, and told nothing."""

    def attend(self) -> None:
        """Start what is to be started, and record what has been spent or has ended. Never waits."""

    def wait(self, seconds: float) -> None:
        """`attend`, after waiting this long at most for some to end. No run may be in flight."""


class Phase(Protocol):
    """Asks for jobs, and is told their runs in the order in which it asked."""

    id: str  # the journal calls it the course
    ledger: Ledger
    watchdog: Watchdog
    journaled: dict[str, Run]  # by key: runs that an earlier command got, and never told it

    @property
    def asked(self) -> list[str]:
        """The key of every run that it has asked for, in order."""

    @property
    def caps(self) -> SpendingCaps:
        """They may move as the phase learns what its runs cost."""

    @property
    def speculative_cap(self) -> Amount:
        """The most that runs which it has not asked for may cost. Reaching it ends nothing."""

    @property
    def background(self) -> BackgroundWork | None: ...

    @property
    def decided(self) -> bool:
        """Whether the runs still pending are no longer wanted."""

    def ask(self) -> list[Job]:
        """All the jobs that can be asked for before the next run is told."""

    def tell(self, job: Job, run: Run) -> None:
        """Take the run of the oldest pending job, and charge it to the ledger."""

    def likely_jobs(self, untold: Mapping[str, Run]) -> Iterator[Job]:
        """Jobs that it may well ask for later, the likeliest first. This changes no decision.

        `untold` has, by key, the runs that have ended and that it has not been told. The iterator
        may still be read after further runs have been told.
        """

    def progress(self) -> Progress: ...


Drive = Callable[[Phase], Stop]
"""Runs a phase until it is done or out of budget, and says which."""
