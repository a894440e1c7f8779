"""The rules by which a canary is judged. The name in its signed bounds selects them.

A canary that is running must end as it would have when it was approved, so rules that have been
released never change. A better method gets a new name.
"""

from collections.abc import Callable

from fairtrial.rollout.decisions import Release
from fairtrial.rollout.rules.first_turn import FirstTurnTrial
from fairtrial.rollout.rules.seam import CanaryTrial
from fairtrial.rollout.rules.windowed import WindowedTrial

_TRIALS: dict[str, Callable[[Release], CanaryTrial]] = {
    "canary/1": FirstTurnTrial,
    "canary/2": WindowedTrial,
}


def trial_of(release: Release) -> CanaryTrial:
    """Returns a trial with no users yet, under the release's rules."""
    return _TRIALS[release.bounds.rules](release)
