"""The least margin that the bets prove, and the share of traffic that keeps within the goal's."""

import numpy as np

from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, score_claim
from fairtrial.proof.methods.betting_1.bettor import Bettor
from fairtrial.proof.methods.betting_1.gains import unit_values
from fairtrial.proof.table import PairedTable

_MOST_MARGINS_LOST = 3  # by the users in a share
_MARGINS = np.concatenate([np.arange(0, 200, 5), np.arange(200, 1000, 50)]) / 1000


def loss_bound(terms: Terms, finding: Finding, table: PairedTable) -> float:
    """The least of some round margins that is proven, together with every one above it."""
    margin = terms.goal.margin
    is_proven = finding.quality.status == "proven"
    margins = _MARGINS[(margin > _MARGINS) if is_proven else (margin < _MARGINS)]
    bound = margin if is_proven else 1.0
    if not table.units or not len(margins):
        return bound
    values = unit_values([score_claim(QUALITY, margin=margin)], table)
    gains = values.by_claim[QUALITY].capped.worst[:, np.newaxis]
    bettor = Bettor(margins - 1, margins + 1, terms.goal.alpha, terms.planned)
    peaks = bettor.play(gains + margins, values.settled[:, np.newaxis]).max(axis=0)
    for lower_margin, peak in zip(margins[::-1], peaks[::-1], strict=True):
        if peak < bettor.target:
            break
        bound = float(lower_margin)
    return bound


def safe_share(margin: float, bound: float) -> float:
    """The share of traffic on which a loss of `bound` is a loss of `margin` overall, or 0."""
    if bound <= margin:
        return 1.0
    if round(bound - _MOST_MARGINS_LOST * margin, 12) > 0:
        return 0.0
    return margin / bound
