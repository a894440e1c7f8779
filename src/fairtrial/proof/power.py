"""What a proof can be expected to show, before anything is spent. `prospects` works it out."""

from fairtrial.core.record import Record


class Power(Record):
    """The chance of a pass on `units`, and of proving each claim, give or take 0.04.

    `units_for_80` at the same margin, or `margin_for_80` on the same units, would make a pass 80%
    likely. Each is None if no sensible value would. That margin is quality's: those of further
    scores stay as they are.

    Half of all proofs end with a bound of `loss_bound` or less, and half with a share of
    `safe_share` or more. `share_chance` is that of a pass or of any share at all.
    """

    units: int
    chance: float
    quality_chance: float
    metric_chance: float | None
    units_for_80: int | None
    margin_for_80: float | None
    score_chances: dict[str, float] = {}  # noqa: RUF012 (of each score that has a margin)
    guardrail_chances: dict[str, float] = {}  # noqa: RUF012
    strict_chance: float | None = None  # of meeting the strict thresholds, once runs show it
    loss_bound: float | None = None
    safe_share: float = 0.0
    share_chance: float = 0.0
