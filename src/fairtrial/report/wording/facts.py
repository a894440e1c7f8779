"""The labelled statements under a headline, and what each kind of result must put into words."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from fairtrial.report.differences import DiffLine


class FactKind(StrEnum):
    """What a fact is about. Views place and select facts by this, and show its value as a label."""

    STALE = "Stale"
    HARM = "Harm"
    EARLIER = "Earlier"
    CHANGE = "Change"
    BASELINE = "Baseline"
    CANDIDATE = "Candidate"
    NEAREST = "Nearest"
    EFFECT = "Effect"
    USAGE = "Usage"
    TASKS = "Tasks"
    WORSE = "Worse"
    BETTER = "Better"
    UNSETTLED = "Unsettled"
    BOUND = "Bound"
    SLICES = "Slices"
    HOW_SURE = "How sure"
    SHORTLIST = "Shortlist"
    NOTE = "Note"
    WHY = "Why"
    SPENT = "Spent"
    EXPERTS = "Experts"
    REUSED = "Reused"
    REPLAY = "Replay"
    ROLLOUT = "Rollout"
    NEXT = "Next"
    SYSTEMS = "Systems"
    EVIDENCE = "Evidence"
    CANARY = "Canary"
    CHANCE = "Chance"
    CONTROL = "Control"
    SCOPES = "Scopes"
    WARNING = "Warning"
    ENDS = "Ends"


class Fact(NamedTuple):
    kind: FactKind
    text: str
    diff: Sequence[DiffLine] = ()  # of a changed text, to be shown under the sentence


class Wording(Protocol):
    """The sentences that depend on the kind of result. All are plain text, not yet escaped."""

    def title(self) -> str:
        """What the result is of, in a few words."""

    def headline(self) -> str:
        """The verdict, or the stage if there is none yet. It says no more than was proven."""

    def standings(self) -> Iterable[Fact]:
        """The means of the baseline and the candidate, where those are worth showing."""

    def confidence(self) -> Iterable[Fact]:
        """What the verdict rests on, and how often such a verdict is wrong."""

    def closing(self) -> Iterable[Fact]:
        """What follows the reasons, such as the spend and what to do next."""
