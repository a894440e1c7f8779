"""The check's side of the two arms' processes.

The candidate has processes of its own too. So it is the working tree as it is on disk, whatever
this process imported earlier, and the arms' times and timeouts are measured alike.
"""

import dataclasses
import pickle
import sys
from contextlib import ExitStack
from decimal import Decimal
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.records.check import ArmName
from fairtrial.engine.revisions.arm import ArmLoaded, ArmOrder, agent_name
from fairtrial.engine.revisions.revision import Revision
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
from fairtrial.store import Store

_ARM_COMMAND = "from fairtrial.engine.revisions.arm import main; main()"
_ARMS: tuple[ArmName, ...] = ("candidate", "baseline")
_POLL_SECONDS = 0.05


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
        own, moved = own_surroundings(), baseline_surroundings(revision.checkout)
        candidate = _order(setup, revision, "candidate", own, config)
        orders = {
            "candidate": (candidate, own),
            "baseline": (_order(setup, revision, "baseline", moved, None), moved),
        }
        if setup.score is not None:
            orders["scorer"] = (candidate._replace(only_scores=True), own)
        with ExitStack() as on_failure:
            on_failure.callback(self._cleanup.close)
            processes = {role: self._start(role, *order) for role, order in orders.items()}
            self.loaded = {arm: processes[arm].wait_until_loaded() for arm in _ARMS}
            _check_loaded(setup, revision, self.loaded)
            on_failure.pop_all()

    def pool(self) -> Pool:
        if self._pool is None:
            self._pool = ThreadPool(self._execute, self.count)
        return self._pool

    def close(self) -> None:
        super().close()
        self._cleanup.close()

    def _start(self, role: str, order: ArmOrder, surroundings: Surroundings) -> _ArmProcesses:
        processes = _ArmProcesses(order, surroundings)
        self._cleanup.callback(processes.kill_first)
        self._remote[role] = RemoteWorkers(self.runner, processes.packed_order, processes.connect)
        self._cleanup.callback(self._remote[role].close)
        return processes

    def _execute(self, job: Job) -> JobResult:
        if job.answer is not None:
            return self._remote["scorer"](job)
        result = self._remote[job.config_id](job)
        if result.run is not None or result.fault is not None or result.answer is None:
            return result
        scored = self._remote["scorer"](result.job._replace(answer=result.answer), result.spend)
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
        only_scores=False,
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
