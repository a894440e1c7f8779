"""A change to something that recorded runs depend on, and that no address covers."""

from typing import Literal

from fairtrial.core.record import Record

ChangeKind = Literal["file", "folder", "variable", "environment", "source", "behaviour"]
Reads = dict[str, str]  # a digest for each thing that was read; `reads/inputs.py` explains the keys
WRITTEN = "written"  # in place of a digest: the agent itself writes there

_WORDING = {
    "file": "the file {}",
    "folder": "the list of files in {}",
    "variable": "the environment variable {}",
    "environment": "an environment variable that {} names",
    "source": "the source of {}",
    "behaviour": "the behaviour of {}",
}


class InputChange(Record):
    """One thing that differs from what runs read. A reviewer signs these, digests included."""

    kind: ChangeKind
    name: str  # for source, the statements that differ
    in_step: bool  # it was read inside a stored step, where replay cannot see
    before: str
    now: str

    _released_fields = "kind name in_step before now"

    def __str__(self) -> str:
        return _WORDING[self.kind].format(self.name)


def listed(changes: tuple[InputChange, ...], most: int = 5) -> str:
    """The changes as a phrase."""
    phrases = list(dict.fromkeys(map(str, changes)))
    if len(phrases) > most:
        phrases[most:] = [f"{len(phrases) - most:,} more"]
    return "; ".join(phrases)
