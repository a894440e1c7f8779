"""Sets what a study's runs read against what is there today.

`reads` records and compares. This module says what a difference means for a study:

- A search or a proof whose runs read something else no longer stands, so running the study makes
  it again. A run or a step whose own reads still hold is reused.
- Until then its verdict is doubtful, and is not shown as a pass.
- A difference is excused by a replay of all runs, if it lies outside every step, and otherwise only
  on someone's word. Until replay has had its try, the study is stale, as after any edit.
"""

import inspect
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.goal import Reason
from fairtrial.core.records.changes import InputChange, listed
from fairtrial.engine.setup import Setup
from fairtrial.identity.objects import definition_of, innermost
from fairtrial.identity.ownership import Ownership, folder_of, project_of
from fairtrial.identity.space import space_classes
from fairtrial.reads.inputs import IN_STEP, Difference, Inputs
from fairtrial.reads.places import owner_of
from fairtrial.reads.statements import STUDY_CODE
from fairtrial.store.history import History, PhaseLog, ProofLog


class Doubts(NamedTuple):
    """The changes since a phase's runs."""

    changes: tuple[InputChange, ...] = ()
    await_replay: bool = False  # a replay could excuse them all, and has not been tried

    @property
    def rule_out_reuse(self) -> bool:
        return bool(self.changes) and not self.await_replay


def inputs_of(setup: Setup, history: History, system: str) -> Inputs:
    """What the study depends on today, with what has been excused for the runs under `system`."""
    files: list[str] = []
    names: list[str] = []
    for function in filter(None, (setup.agent, setup.score)):
        definition = definition_of(innermost(function))
        files += _files_of(definition)
        names.append(definition.__qualname__.partition(".")[0])
        if definition is not function or not definition.__qualname__.isidentifier():
            names.append(STUDY_CODE)  # only the study's own call shows what it was made from
    if setup.file is not None:
        files.append(os.path.normpath(setup.file))
    files += _files_of(setup.space.model)
    config_classes = filter(
        Ownership(setup.space.model, None).owns, space_classes(setup.space.model)
    )
    return Inputs(
        project=os.path.normpath(project_of(folder_of(innermost(setup.agent)))),
        files=tuple(file for file in dict.fromkeys(files) if owner_of(file) != "fairtrial"),
        names=tuple(names),
        config_classes=tuple(config_class.__name__ for config_class in config_classes),
        unwatched=setup.unwatched,
        excused=set(_excused(history, system)),
        written=history.written,
    )


def differences_under(history: History, inputs: Inputs, system: str) -> list[Difference]:
    """How today differs from what any search or proof under `system` read."""
    return inputs.differences({read for log in history.logs_under(system) for read in log.reads})


def outside_steps(differences: Iterable[Difference]) -> list[Difference]:
    """Those that a replay can see."""
    return [difference for difference in differences if not difference.key.startswith(IN_STEP)]


def doubts_about(setup: Setup, history: History, log: PhaseLog) -> Doubts:
    if not log.reads:
        return Doubts()
    inputs = inputs_of(setup, history, log.system)
    differences = inputs.differences(log.reads)
    tried = {difference for event in history.replays for difference in event.unexplained}
    has_steps = bool(history.reuse.steps or history.reuse.steps_run)
    return Doubts(
        changes=tuple(inputs.describe(difference, history.sources) for difference in differences),
        await_replay=setup.replay
        and has_steps
        and outside_steps(differences) == differences
        and not tried.issuperset(differences),
    )


def changes_to_sign(
    setup: Setup, history: History, proof: ProofLog, code: str
) -> tuple[InputChange, ...]:
    """What an approver must vouch for. `code` is the own address of the study's code."""
    changes = doubts_about(setup, history, proof).changes
    system = history.system_of(code)
    was_changed = system != proof.system and any(
        event.system == system and event.check.outcome in ("changed", "edited")
        for event in history.replays
    )
    is_unreplayed = proof.frozen.course in history.unreplayed_proofs(proof.system)
    if changes or not (was_changed or is_unreplayed):
        return changes
    # Nothing that was read explains it, as after the upgrade of a library.
    name = "the agent or the scorer"
    return (
        InputChange(kind="behaviour", name=name, in_step=False, before=proof.system, now=system),
    )


def doubt_reason(doubts: Doubts) -> Reason:
    changed = f"What the runs depend on has changed since they were made: {listed(doubts.changes)}."
    if doubts.await_replay:
        return Reason.of(
            "inputs_unchecked",
            changed,
            "`fairtrial run` replays the recorded runs at no cost, and keeps them if they come out "
            "the same.",
        )
    return Reason.of(
        "inputs_changed",
        f"{changed} Replay cannot tell whether that matters, so the result is in doubt.",
        "`fairtrial run` makes again what the change could have touched, with a new proof on "
        "unseen tasks. If it changes no result, say so first with `fairtrial harmless`, or sign "
        "for it with `fairtrial approve --harmless`. Name in unwatched= whatever never matters.",
    )


def _excused(history: History, system: str) -> Iterator[tuple[str, str, str]]:
    for event in history.replays:
        if event.system == system:
            yield from event.excused
            if event.check.outcome == "declared":  # then undoing the edit is harmless too
                yield from ((key, now, before) for key, before, now in event.excused)


def _files_of(definition: object) -> list[str]:
    """The file that defines a function or a class. A notebook's cell has none."""
    try:
        file = inspect.getfile(definition)  # type: ignore[arg-type]
    except (TypeError, OSError):
        return []
    is_source = file.endswith(".py") and Path(file).is_file() and owner_of(file) != "python"
    return [os.path.normpath(Path(file).absolute())] if is_source else []
