"""The check's side of the two arms' processes.

The candidate has processes of its own too. So it is the working tree as it is on disk, whatever
this process imported earlier, and the arms' times and timeouts are measured alike.
"""

import dataclasses
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.check import ArmName
from fairtrial.core.records.proposal import Arm
from fairtrial.engine.revisions.arm import ArmLoaded, ArmOrder, agent_name
from fairtrial.engine.revisions.checkout import Checkout, check_out, repository_of
from fairtrial.engine.revisions.guards import check_no_workspace_link
from fairtrial.engine.revisions.loading import StudyHome, with_variable
from fairtrial.engine.revisions.surroundings import (
    Surroundings,
    baseline_surroundings,
    own_surroundings,
)
from fairtrial.engine.setup import Setup
from fairtrial.engine.workers import Workers
from fairtrial.execution.pools import Pool
from fairtrial.execution.pools.channel import Channel, ProcessChannel
from fairtrial.execution.pools.messages import LoadFailed
from fairtrial.execution.pools.remote import RemoteWorkers
from fairtrial.execution.pools.threads import ThreadPool
from fairtrial.execution.runner import Job, JobResult
from fairtrial.reads import hooks
from fairtrial.reads.places import owner_of
from fairtrial.store import Store

_ARM_COMMAND = "from fairtrial.engine.revisions.arm import main; main()"
_POLL_SECONDS = 0.05
# Files that Python reads itself, where the read is seen. Native code may read any other kind.
_SEEN_SUFFIXES = (
    ".py",
    ".txt",
    ".md",
    ".rst",
    ".j2",
    ".jinja",
    ".jinja2",
    ".prompt",
    ".yaml",
    ".yml",
)
_DEPENDENCY_FILES = (
    "requirements",
    "uv.lock",
    "poetry.lock",
    "Pipfile",
    "package-lock",
    "yarn.lock",
)
_ENVIRONMENT_NAMES = (".", "venv", "env", "node_modules")


@dataclasses.dataclass(frozen=True)
class Revision:
    """A baseline that has been checked out, and where the study is found in it."""

    checkout: Checkout
    home: StudyHome
    adoptions: Sequence[tuple[str, Arm]]
    named_baseline: str  # the id of the config that the study names, before any adoption

    @property
    def may_share_steps(self) -> bool:
        """Whether a step that depends on the change is sure to be seen doing so."""
        differing = self.checkout.changed | self.checkout.added
        return all(name.endswith(_SEEN_SUFFIXES) for name in differing)

    def remarks(self, setup: Setup) -> Iterator[Reason]:
        """What the two arms have in common, although the user may think that it was tested."""
        checkout = self.checkout
        differing = sorted(checkout.changed | checkout.added)
        if not differing:
            message = f"No tracked file of the working tree differs from {checkout.ref}."
            yield Reason.of("nothing_changed", message)
        if self.home.file.relative_to(checkout.root).as_posix() not in checkout.files:
            yield Reason.of(
                "study_not_in_revision",
                f"{checkout.ref} has no {self.home.file.name}, so the working tree's was used with "
                "that revision's other files.",
            )
        if locks := [name for name in differing if Path(name).name.startswith(_DEPENDENCY_FILES)]:
            yield Reason.of(
                "packages_shared",
                f"{locks[0]} has changed, but both arms ran with the packages that are installed "
                "now. A change of their versions was not tested.",
            )
        shared = [
            name
            for name in checkout.linked
            if not Path(name).name.startswith(_ENVIRONMENT_NAMES) and not name.endswith("-info")
        ]
        if shared:
            more = f" and {len(shared) - 3:,} more" if len(shared) > 3 else ""
            yield Reason.of(
                "ignored_files_shared",
                f"Git ignores {', '.join(shared[:3])}{more}, so both arms had the working tree's. "
                "A change there was not tested.",
            )
        if setup.score is None:
            yield Reason.of(
                "agent_scores_itself",
                "The study has no score=, so each revision's agent judged its own runs.",
            )


@contextmanager
def checked_out(
    setup: Setup, home: StudyHome | None, ref: str, adoptions: Sequence[tuple[str, Arm]]
) -> Iterator[Revision]:
    """The revision `ref` of the repository that holds the study, for as long as the block runs."""
    if home is None or owner_of(str(home.file)) != "user":
        raise InputError(
            "The study's agent cannot be found at another revision, because the study was not "
            "made while a file of yours was imported. Put `study = ft.Study(...)` at the top level "
            "of a file in the repository, and import it from there."
        )
    root = repository_of(home.file.parent)
    if root is None or not home.file.is_relative_to(root):
        raise InputError(
            f"{home.file} is in no git repository, so there is no revision {ref!r} to check "
            "against. Keep the study in the agent's repository, or compare two configs with --set."
        )
    with tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True) as temporary:
        checkout = check_out(root, ref, Path(temporary))
        check_no_workspace_link(checkout)
        study_file = checkout.copy / home.file.relative_to(root)
        if not study_file.exists():
            _lend_study(home.file, checkout)
        yield Revision(checkout, with_variable(home, setup), adoptions, setup.space.baseline_id)


def _lend_study(file: Path, checkout: Checkout) -> None:
    """Give a revision from before the study was written the study's file, and its tasks."""
    for lent in (file, *(Path(path).resolve() for path in hooks.tasks_files)):
        if lent.is_file() and lent.is_relative_to(checkout.root):
            target = checkout.copy / lent.relative_to(checkout.root)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(lent, target)


class _ArmProcesses:
    """Starts one arm's processes. The first is started at once, to learn whether it loads."""

    def __init__(self, order: ArmOrder, surroundings: Surroundings) -> None:
        self.packed_order = pickle.dumps(order)
        self._order = order
        self._surroundings = surroundings
        self._first: _StartedChannel | None = _StartedChannel(self._start(), self.packed_order)
        self.kill_first = self._first.kill

    def wait_until_loaded(self) -> ArmLoaded:
        assert self._first is not None
        try:
            while (pickled := self._first.receive(_POLL_SECONDS)) is None:
                pass
        except EOFError as death:
            raise InputError(
                f"The {self._order.arm}'s process ended as it imported the study ({death}). See "
                "its output. Nothing was run."
            ) from None
        message = pickle.loads(pickled).message
        if isinstance(message, LoadFailed):
            raise message.error
        loaded: ArmLoaded = message
        return loaded

    def connect(self) -> Channel:
        first = vars(self).pop("_first", None)  # in one step, since several threads may ask
        return first or self._start()

    def _start(self) -> Channel:
        folder, _, variables = self._surroundings
        return ProcessChannel(_ARM_COMMAND, folder=folder, variables=variables)


class _StartedChannel:
    """A `Channel` that has been sent its order already, and so drops the pool's."""

    def __init__(self, channel: Channel, order: bytes) -> None:
        channel.send(order)
        self._channel = channel
        self._order = order

    def send(self, message: bytes) -> None:
        if message is not self._order:
            self._channel.send(message)

    def receive(self, timeout: float) -> bytes | None:
        return self._channel.receive(timeout)

    def kill(self) -> None:
        self._channel.kill()


class RevisionWorkers(Workers):
    """Executes each job in a process of its arm. Making one raises if either arm does not load."""

    def __init__(
        self,
        setup: Setup,
        store: Store,
        spent_usd: Decimal,
        revision: Revision,
        config: dict[str, Any] | None,
    ) -> None:
        """`config` is the candidate's, if that is not the baseline of the working tree's study."""
        super().__init__(dataclasses.replace(setup, executor="threads"), store, spent_usd)
        self._cleanup = ExitStack()
        self._remote: dict[str, RemoteWorkers] = {}
        surroundings: dict[ArmName, Surroundings] = {
            "candidate": own_surroundings(),
            "baseline": baseline_surroundings(revision.checkout),
        }
        with ExitStack() as on_failure:
            on_failure.callback(self._cleanup.close)
            processes = {}
            for arm, around in surroundings.items():
                order = _order(setup, revision, arm, around, config if arm == "candidate" else None)
                processes[arm] = started = _ArmProcesses(order, around)
                self._cleanup.callback(started.kill_first)
                self._add_arm(arm, started.packed_order, started.connect)
            self.loaded = {arm: started.wait_until_loaded() for arm, started in processes.items()}
            _check_loaded(setup, revision, self.loaded)
            on_failure.pop_all()

    def pool(self) -> Pool:
        if self._pool is None:
            self._pool = ThreadPool(self._execute, self.count)
        return self._pool

    def close(self) -> None:
        super().close()
        self._cleanup.close()

    def _add_arm(self, arm: ArmName, order: bytes, connect: Callable[[], Channel]) -> None:
        self._remote[arm] = RemoteWorkers(self.runner, order, connect)
        self._cleanup.callback(self._remote[arm].close)

    def _execute(self, job: Job) -> JobResult:
        if job.config_id == "candidate" or job.answer is not None:
            return self._remote["candidate"](job)
        result = self._remote["baseline"](job)
        if result.run is not None or result.fault is not None or result.answer is None:
            return result
        scored = self._remote["candidate"](result.job._replace(answer=result.answer), result.spend)
        for metric, total in result.reused.items():
            scored.reused[metric] = scored.reused.get(metric, 0) + total
        return scored


def _order(
    setup: Setup,
    revision: Revision,
    arm: ArmName,
    surroundings: Surroundings,
    config: dict[str, Any] | None,
) -> ArmOrder:
    return ArmOrder(
        arm=arm,
        checkout=revision.checkout,
        home=revision.home,
        study=setup.name,
        import_path=surroundings.import_path,
        command_line=sys.argv,
        adoptions=revision.adoptions,
        config=config,
        stream=setup.stream,
        claimed=setup.goal.metrics,
        retries=setup.retries,
        resume=setup.resume,
        interceptor=setup.interceptor,
    )


def _check_loaded(setup: Setup, revision: Revision, loaded: dict[ArmName, ArmLoaded]) -> None:
    candidate, ref = loaded["candidate"], revision.checkout.ref
    found = (candidate.agent, candidate.baseline_id, candidate.has_scorer)
    if found != (agent_name(setup), revision.named_baseline, setup.score is not None):
        raise InputError(
            f"The study's agent cannot be found in the working tree: importing "
            f"{revision.home.file.name} makes another agent or baseline than this study has. Make "
            "the study at the top level of that file, and if the code was edited, import it again."
        )
    if candidate.has_file and not loaded["baseline"].has_file:
        raise InputError(
            f"The study's agent cannot be found at {ref}: that revision lacks its program. If git "
            "ignores it as a build, give ft.Command a tracked script that builds and starts it."
        )
    if candidate.has_scorer != loaded["baseline"].has_scorer:
        raise InputError(
            f"The study has a score= function in only one of {ref} and the working tree, so one "
            "scorer cannot judge both. Check against a revision from after that change."
        )
