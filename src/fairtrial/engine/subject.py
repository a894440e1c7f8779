"""The addresses that say what a study is about, and so which stored work still applies to it.

There are three, each covering the one before:

- the *system* is all that determines a run besides its config, task and limits. While it stands,
  stored runs are reused.
- the *question* adds the baseline, the goal and the rules of evidence. While it stands, so does a
  proof.
- the *design* adds the space and the experts. While it stands, so does a search.

Each hashes an explicit list, which is frozen. A new option may enter an address only when a user
sets it, as `timeout` does below, so that a study which does not set it keeps its addresses.

The system address comes from the code's identity, unless replay has moved it (`replay.deciding`).
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from fairtrial.core.address import address
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import LATENCY
from fairtrial.core.records.proposal import UNSPECIFIED
from fairtrial.engine.setup import Setup
from fairtrial.identity import identify_methods
from fairtrial.search.experts.builtin import Shortlist
from fairtrial.search.experts.seam import Expert
from fairtrial.steps.keys import PLATFORM_PART, fingerprint
from fairtrial.store.events import Frozen, Subject
from fairtrial.store.history import History

_DECLARED_LABELS = ("version", "file ", "package ")


@dataclass(frozen=True)
class CodeAddresses:
    """The study's code as its identity has it. Read it before any run, which may change it."""

    content: dict[str, Any]  # what `system` hashes
    declarations: str  # the address of its versions, files and packages
    versions: dict[str, str] | None  # the study's own; None if anything else is declared too

    @classmethod
    def of(cls, setup: Setup, restarts: int) -> Self:
        """`restarts` counts the times that the study has set its earlier runs aside."""
        identities = setup.code.identities()
        depends_on_platform = any(PLATFORM_PART in identity.parts for identity in identities)
        config_methods = identify_methods(setup.space.model, setup.key_rules.dialect)
        content: dict[str, Any] = {
            "code": [identity.address for identity in (*identities, config_methods)],
            "platform": fingerprint() if depends_on_platform else None,
            "stream": setup.stream,
            "restart": [setup.name, restarts] if restarts else None,
        }
        if math.isfinite(setup.timeout):
            content["timeout"] = setup.timeout
        if setup.interceptor.address is not None:
            content["metering"] = setup.interceptor.address
        declared = sorted(
            (label, value)
            for identity in identities
            for label, value in identity.parts.items()
            if label.startswith(_DECLARED_LABELS)
        )
        declares_more = any(label != "version" for label, _ in declared)
        return cls(
            content, address("declarations", declared), None if declares_more else setup.versions
        )

    @property
    def system(self) -> str:
        """The code's own system address."""
        return address("system", self.content)

    @property
    def conditions(self) -> str:
        """The address of all in `system` that is not code."""
        return address("conditions", self.content | {"code": None})

    def may_follow(self, frozen: Frozen) -> bool:
        """Whether only code sets this apart from a proof whose journal has no `Replayed` event."""
        versions = dict(frozen.proposal.protocol.versions)
        *functions, config_methods = self.content["code"]
        code_then = [versions.pop("code"), versions.pop("scorer")][: len(functions)]
        system_then = address("system", self.content | {"code": [*code_then, config_methods]})
        del versions["environment"]
        declared_then = {name: text for name, text in versions.items() if text != UNSPECIFIED}
        return system_then == frozen.subject.system and declared_then == self.versions


def subject_of(setup: Setup, restarts: int) -> Subject:
    """The study's addresses by its code's identity alone, as it is at this moment."""
    return subject_under(setup, CodeAddresses.of(setup, restarts).system)


def current_subject(setup: Setup, history: History, code: CodeAddresses | None = None) -> Subject:
    """The study's addresses, after all that replay has found."""
    own = (code or CodeAddresses.of(setup, history.restarts)).system
    # Replay cannot measure time, so a claim about it is a new question after each edit.
    needs_own_proof = claims_time(setup) and history.is_carried_over(own)
    return subject_under(setup, history.system_of(own), own if needs_own_proof else None)


def claims_time(setup: Setup) -> bool:
    return LATENCY in setup.goal.metrics or setup.thresholds.needs_shadow


def moved_system(own: str, moves: int) -> str:
    """The address of code whose behaviour has changed that many times under one identity."""
    return address("system", [own, moves]) if moves else own


def subject_under(setup: Setup, system: str, timed_code: str | None = None) -> Subject:
    limits = (_limits_address(setup, setup.baseline_limits), _limits_address(setup, setup.limits))
    content = [
        system,
        setup.baseline,
        limits,
        setup.goal.addressed_content(keep_none=True),
        "auto" if setup.auto_repetitions else setup.repetitions,
        setup.group_by,
        setup.real_failures,
        setup.proof_shares_steps,
        setup.thresholds.address_as("thresholds"),
        setup.synthetic,
        setup.cache_condition,
    ]
    if (plan := setup.label_plan) is not None:
        content.append({"same": plan.same, "judge": plan.judge})
    if timed_code is not None:
        content.append(timed_code)
    question = address("question", content)
    experts = [_describe_expert(setup, expert) for expert in setup.experts]
    return Subject(
        system=system,
        baseline=setup.space.baseline_id,
        limits=limits,
        question=question,
        design=address("design", [question, setup.space.describe(), experts]),
    )


def _limits_address(setup: Setup, limits: object) -> str | None:
    if limits is None:
        return None
    if isinstance(limits, Limits):
        return address("limits", limits.to_json())
    return setup.code.identity(limits).address


def _describe_expert(setup: Setup, expert: Expert) -> object:
    listed = expert.check(setup.space) if isinstance(expert, Shortlist) else None
    return [expert.name, listed, str(getattr(expert, "model", ""))]
