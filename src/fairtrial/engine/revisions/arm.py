"""A worker process for one arm of a check against a revision.

It follows the protocol of `execution/pools/messages.py`, but loads the study from its own tree
instead of being sent the code, and says what it found before it says that it is ready.

An arm's process runs only the agent, and hands back its answer. Further processes of the working
tree score the answers of both arms, and never run an agent. So nothing that the candidate leaves in
memory can be taken for the baseline's work.
"""

import os
import pickle
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.draws import Stream
from fairtrial.core.errors import InputError
from fairtrial.core.limits import Limits
from fairtrial.core.records.check import ArmName
from fairtrial.core.records.proposal import Arm
from fairtrial.core.space import Rejected
from fairtrial.engine.doubts import inputs_of
from fairtrial.engine.revisions.checkout import Checkout
from fairtrial.engine.revisions.guards import (
    ArmInputs,
    TreeFinder,
    WorkingTreeGuard,
    check_no_installed_copy,
)
from fairtrial.engine.revisions.loading import StudyHome, load_setup
from fairtrial.engine.revisions.runners import AgentRunner, ScoringRunner
from fairtrial.engine.setup import Setup, after_adopting
from fairtrial.execution.pools.worker import StudyConnection, serve
from fairtrial.execution.pools.worker_spec import WorkerSpec
from fairtrial.identity.objects import definition_of, innermost, peek
from fairtrial.metering.context import Interceptor
from fairtrial.reads.places import owner_of
from fairtrial.steps.cache import Resume
from fairtrial.store.history import History

# Programs that run the source in their working folder, although no argument names a file.
_LAUNCHERS = re.compile(
    r"(python[\d.]*|uv|poetry|node|npm|npx|pnpm|yarn|bun|deno|go|cargo|dotnet|make|sh|bash)(\.exe)?"
)


class ArmOrder(NamedTuple):
    """What an arm's process is told first. The options here are the working tree's."""

    arm: ArmName
    only_scores: bool
    checkout: Checkout
    home: StudyHome
    study: str
    import_path: list[str]
    command_line: list[str]
    adoptions: Sequence[tuple[str, Arm]]  # a baseline's id, and what took its place
    config: dict[str, Any] | None  # in place of the study's baseline
    stream: Stream
    claimed: Sequence[str]
    retries: int
    resume: Resume
    interceptor: Interceptor


class ArmLoaded(NamedTuple):
    """What an arm's process found."""

    agent: str  # its qualified name
    baseline_id: str  # of the config that the study names
    config: dict[str, Any]
    limits: Limits | None
    has_scorer: bool
    has_file: bool  # whether a file of its tree defines the agent, or is its program


def main() -> None:
    """Execute jobs until the check kills this process, or is gone."""
    study = StudyConnection()
    order: ArmOrder = pickle.loads(study.packed_spec)
    checkout = order.checkout
    tree = checkout.copy if order.arm == "baseline" else checkout.root
    sys.path[:] = order.import_path
    sys.argv[:] = order.command_line
    sys.meta_path.insert(0, TreeFinder(checkout, tree))
    guard = None
    if order.arm == "baseline":
        guard = WorkingTreeGuard(checkout)
        sys.addaudithook(guard)

    with study.reporting_failure_to_load():
        setup, loaded = _load(order, tree, guard)
    study.send(loaded)  # type: ignore[arg-type]  # only a check's pool expects it

    spec = WorkerSpec(
        code=setup.code,
        addresses=[],
        stream=order.stream,
        claimed=order.claimed,
        retry_on=setup.retry_on,
        retries=order.retries,
        resume=order.resume,
        interceptor=order.interceptor,
        inputs=_arm_inputs(setup, order, tree),
    )
    if order.only_scores:
        serve(study, spec, partial(ScoringRunner, checkout=checkout))
    else:
        config = setup.space.baseline if order.config is None else setup.space.load(order.config)
        serve(study, spec, partial(AgentRunner, config=config, guard=guard))


def _load(order: ArmOrder, tree: Path, guard: WorkingTreeGuard | None) -> tuple[Setup, ArmLoaded]:
    checkout = order.checkout
    where = f"at {checkout.ref}" if order.arm == "baseline" else "in the working tree"
    name = order.home.file.relative_to(checkout.root)
    try:
        setup = load_setup(order.home, tree / name, order.study, where=where)
    finally:
        if guard is not None and guard.fault is not None:
            raise guard.fault
    check_no_installed_copy(checkout)
    _check_agent_is_of_tree(setup, order, tree, where)

    named_baseline = setup.space.baseline_id
    setup = after_adopting(setup, order.adoptions)
    config, limits = setup.baseline, setup.baseline_limits
    if order.config is not None:
        try:
            config, limits = order.config, setup.limits_of(setup.space.load(order.config))
        except Rejected as error:
            raise InputError(f"The candidate is not a valid config {where}: {error.why}.") from None
    return setup, ArmLoaded(
        agent=agent_name(setup),
        baseline_id=named_baseline,
        config=config,
        limits=limits,
        has_scorer=setup.score is not None,
        has_file=bool(_defining_files(innermost(setup.agent))),
    )


def agent_name(setup: Setup) -> str:
    return str(definition_of(innermost(setup.agent)).__qualname__)


def _check_agent_is_of_tree(setup: Setup, order: ArmOrder, tree: Path, where: str) -> None:
    """Refuses an agent that would be the same in both arms, whatever has changed."""
    agent, checkout = innermost(setup.agent), order.checkout
    files = [Path(file) for file in _defining_files(agent)]
    command = _declared_command(agent).get("command")
    if command and not files and not _LAUNCHERS.fullmatch(command[0]):
        raise InputError(
            f"The study's agent cannot be found {where}: `{command[0]}` is an installed program, "
            "so both arms would run the same one. Give ft.Command a script that git tracks, which "
            "builds or starts it from its source. Nothing was run."
        )
    for file in files:
        real = file.resolve()
        is_shared = any(real.is_relative_to(checkout.root / name) for name in checkout.linked)
        is_new_study = real == checkout.copy / order.home.file.relative_to(checkout.root) and (
            real.relative_to(checkout.copy).as_posix() not in checkout.files
        )
        if is_new_study:
            raise InputError(
                f"The study's agent cannot be found {where}: it is defined in {file.name}, which "
                "that revision does not have. Commit it first, or compare two configs with --set."
            )
        if is_shared or not real.is_relative_to(tree):
            raise InputError(
                f"The study's agent cannot be found {where}: it comes from {real}, which git does "
                "not track here, so both arms would run the same code. Commit it, and install "
                "your package as editable, as with `pip install -e .`. Nothing was run."
            )


def _defining_files(agent: object) -> list[str]:
    """The file of a function or of an object's class, or the first on a command's line."""
    if declared := _declared_command(agent):
        return [str(file) for file in declared["files"][:1]]
    definition = definition_of(agent)
    code = getattr(definition, "__code__", None)
    file = code.co_filename if code else getattr(sys.modules[definition.__module__], "__file__", "")
    return [] if owner_of(file) == "fairtrial" else [file]


def _declared_command(agent: object) -> dict[str, Any]:
    """What an `ft.Command` says of itself. It is empty for any other agent."""
    declared = peek(agent, "__fairtrial_declared__")
    return declared if isinstance(declared, dict) and "command" in declared else {}


def _arm_inputs(setup: Setup, order: ArmOrder, tree: Path) -> ArmInputs:
    """Names are relative to the repository, so that the two arms' reads can be compared."""
    inputs = inputs_of(setup, History(), system="")
    return ArmInputs(
        project=os.path.normpath(tree),
        files=inputs.files,
        names=inputs.names,
        config_classes=inputs.config_classes,
        unwatched=inputs.unwatched,
        arm=order.arm,
        differing=order.checkout.changed | order.checkout.added,
    )
