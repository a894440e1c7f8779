"""What the agent and the scorer refer to that is not part of their identity, for the plan."""

from typing import Literal

from fairtrial.core.record import Record
from fairtrial.execution.code import Code
from fairtrial.identity.gaps import Gap

_REMEDIES = {
    "object": "When one changes, change version=, or name the file that it comes from in files=.",
    "state": "Keep settings in a constant that no run writes to.",
    "import": "Make it importable where the study is loaded, or name its file in files=.",
}
# They hold nothing that could bear on an answer.
_PLUMBING_PACKAGES = frozenset({"logging", "thread", "threading", "asyncio", "concurrent"})


class OutsideIdentity(Record):
    """Something whose content does not count in the code's identity."""

    name: str  # as the code refers to it
    kind: Literal["object", "state", "import"]
    type: str | None  # of an object
    remedy: str


def outside_identity(code: Code) -> tuple[OutsideIdentity, ...]:
    gaps = {gap for identity in code.identities() for gap in identity.gaps}
    described = {_describe(gap) for gap in gaps if _may_matter(gap)}
    return tuple(sorted(described, key=lambda found: (found.kind, found.name, found.type or "")))


def _may_matter(gap: Gap) -> bool:
    return (gap.type or "").partition(".")[0] not in _PLUMBING_PACKAGES


def _describe(gap: Gap) -> OutsideIdentity:
    name = gap.label
    for noun in ("constant ", "variable ", "module "):
        name = name.removeprefix(noun)
    return OutsideIdentity(name=name, kind=gap.kind, type=gap.type, remedy=_REMEDIES[gap.kind])
