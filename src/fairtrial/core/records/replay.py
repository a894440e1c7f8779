"""What a replay of recorded runs found out about the study's code."""

from typing import Literal

from fairtrial.core.record import Record

ReplayOutcome = Literal[
    "same",  # the code still does what the recorded runs show
    "changed",  # it does not, so those runs are set aside
    "restored",  # it again does what earlier runs show, so those are used again
    "harmless",  # it was edited, and every recorded run replays alike
    "declared",  # it was edited, and someone declared the edit harmless
    "edited",  # it was edited, and replay cannot tell whether that matters
    "skipped",  # no recorded run could be replayed
    "off",  # the check was turned off
]

# The codes of the reasons that report on a check. None of them stands in the way of a pass.
REPLAY_NOTES = (
    "behaviour_changed",
    "edit_not_replayable",
    "edit_harmless",
    "edit_declared_harmless",
    "latency_not_carried_over",
    "runs_vary",
    "replay_incomplete",
    "replay_off",
)


class ReplayCheck(Record):
    """One check of the agent and the scorer against their recorded runs."""

    at: float
    outcome: ReplayOutcome
    replayed: int = 0  # runs
    recorded: int = 0  # the runs that could have been, had all been chosen and free to replay
    complete: bool = False  # every recorded run was replayed and scored, and none differed
    difference: str | None = None  # what differed, or why replay cannot tell
    varies: str | None = None  # an example of what differs on every run
    unchecked: tuple[str, ...] = ()  # what varies so freely that an edit to it would not show
    reviewer: str | None = None  # who declared an edit harmless
    reason: str | None = None  # and why
