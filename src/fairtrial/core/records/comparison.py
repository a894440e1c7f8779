"""What a comparison hands back."""

from fairtrial.core.goal import Goal, Loss, Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.finding import Finding


class System(Record):
    """A system's means over the cells that are filled, with tasks weighted equally."""

    name: str
    tasks: int
    runs: int
    empty_cells: int  # of quality
    quality: float | None
    cost_usd: float | None
    latency_ms: float | None
    tokens: float | None
    metrics: dict[str, float]  # those three, and any others
    scores: dict[str, float] = {}  # noqa: RUF012 (the further scores)


class Match(Record):
    """One candidate against the baseline, on every task that either has."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    tasks: int
    unpaired: int  # tasks that only one of them has
    candidate: System
    finding: Finding
    worse: int  # tasks
    better: int
    losses: tuple[Loss, ...]  # the largest
    waiting: int = 0  # tasks at the end of the file that were left for a later look
    loss_bound: float | None = None  # the most quality that the candidate loses: see `Finding`
    safe_share: float = 0.0  # of traffic, that it can serve within the margin


class ComparisonRecord(Match):
    """The best match, and then all of them. Each is tested at `goal.alpha` over their number."""

    goal: Goal
    baseline: System
    matches: tuple[Match, ...]
    notes: tuple[str, ...]  # on how the files were read
    planned: int | None = None  # the units planned, if the file may be looked at as it grows
    method: str = "betting/1"  # that decided; the first release had no other, and did not say
