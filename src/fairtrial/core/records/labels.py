"""The records of a proof on unlabelled inputs, in which only differing outputs are labelled."""

from typing import Literal

from pydantic import Field

from fairtrial.core.record import Options, Record

# Which of a pair's two outputs is right, by the side on which each was shown.
PairAnswer = Literal["first", "second", "both", "neither", "skip"]

# How a pair stands. It is "unknown" if it was skipped, if its label was changed too late, if the
# judge gave none, or if one of its runs has no output.
PairState = Literal["tie", "labelled", "awaiting", "unknown"]

# Who gives a further score on an unlabelled input. The first two give it on every run.
ScoreSource = Literal["agent", "scorer", "judge"]

JUDGE = "judge"  # stands where a config's id does, in the runs of a judge
SIDES = ("first", "second")  # the names of the two qualities among such a run's scores

# The quality of the first and of the second output.
ANSWER_QUALITIES: dict[PairAnswer, tuple[float, float]] = {
    "first": (1.0, 0.0),
    "second": (0.0, 1.0),
    "both": (1.0, 1.0),
    "neither": (0.0, 0.0),
}


class LabelPlan(Options):
    """How a proof's pairs are to be compared. `same` and `judge` are addresses of code."""

    same: str | None = None
    judge: str | None = None
    labels: int = Field(ge=1)  # by people, which the bets are sized for
    scored_by: dict[str, ScoreSource] = {}  # noqa: RUF012 (of each claimed further score)

    _released_fields = "same judge labels"

    @property
    def judged_scores(self) -> tuple[str, ...]:
        """The further scores that only differing pairs get, and in which a tie has a gain of 0."""
        return tuple(score for score, giver in self.scored_by.items() if giver == "judge")


def score_of_side(side: str, score: str) -> str:
    """The name under which a judge's run keeps one output's further score."""
    return f"{side}.{score}"


class PairCounts(Record):
    """How many of the pairs that were tested stand in each `PairState`."""

    ties: int = 0
    labelled: int = 0
    awaiting: int = 0
    unknown: int = 0

    @property
    def total(self) -> int:
        return self.ties + self.labelled + self.awaiting + self.unknown
