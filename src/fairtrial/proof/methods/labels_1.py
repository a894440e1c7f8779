"""The method labels/1: betting/2 for pairs that people label, in any order and as far as they like.

A tie has a gain of 0, and a pair without a label counts at its worst. The verdict is looked at
before the first label and again after each, and people choose which pairs to skip. If a stake
depended on earlier labels, each of those looks would be another test, and their errors would add.

The invariant is that NO STAKE DEPENDS ON A LABEL, except through the wealth, in which betting/2 is
monotone. Stakes on quality follow only how many of the earlier pairs were no tie. So the wealth
with any labels withheld is at most the wealth with all of them, and that is one valid test. For the
same reason there is no exact test, which the first labels would choose. Metrics and further scores
are measured on the runs themselves, so no label moves the bets on them.

The bets aim to be won by the planned number of labels, or of units if those run out first.
Once released this module is frozen.
"""

import math
from collections.abc import Sequence

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.methods.betting_1.gains import UnitValues
from fairtrial.proof.methods.betting_2.bettor import HorizonBettor, RoundStakes
from fairtrial.proof.methods.betting_2.claim_tests import ClaimTests
from fairtrial.proof.methods.betting_2.method import Betting2
from fairtrial.proof.methods.betting_2.referee import ExactReferee, UnitFlags
from fairtrial.proof.methods.betting_2.rounds import Rounds

# These bear on power, and never on validity.
DECISIVE_SHARE = 0.5  # of differing pairs, in which just one output is taken to be right
MOST_VARIANCE = 0.2  # free text nearly always differs, and is mostly as good
_PRIOR_SHARE = 0.25  # of pairs that differ, before any is seen
_PRIOR_ROWS = 12

_QUALITY_COLUMN = 0  # `claims_of` lists quality first


class Labels1(Betting2):
    """The `Method` of a proof on unlabelled inputs that has no judge."""

    name = "labels/1"

    def start(self, terms: Terms, claims: Sequence[Claim]) -> ExactReferee:
        return _LabelReferee(
            self.tested(terms, claims),
            alpha=terms.goal.alpha,
            planned=terms.planned,
            labels=terms.labels or terms.planned,
        )


class _LabelReferee(ExactReferee):
    def __init__(self, claims: Sequence[Claim], *, alpha: float, planned: int, labels: int) -> None:
        assert claims[_QUALITY_COLUMN].name == QUALITY
        super().__init__(claims, alpha=alpha, planned=planned)
        slack = self._slack / self._worst_loss
        self._tests = _LabelTests(slack, alpha=alpha, planned=planned, labels=labels)

    def _flags(self, values: UnitValues) -> UnitFlags:
        """In the column of quality, `settled` marks the units that are no tie, to count them."""
        table = values.table
        unsettled = table.baseline.late | table.baseline.missing
        unsettled |= table.candidate.late | table.candidate.missing
        # A run that is retried must not move a stake either, so it stays no tie for good.
        no_tie = unsettled | (True if table.tied is None else ~table.tied)
        for claim in self.claims:
            if claim.name != QUALITY:
                of_claim = values.by_claim[claim.name]
                unsettled |= np.isnan(of_claim.baseline_runs + of_claim.candidate_runs)

        settled = np.ones((table.units, len(self.claims)), dtype=np.bool_)
        settled[table.units_of(table.baseline, unsettled)] = False
        settled[:, _QUALITY_COLUMN] = False
        settled_against = settled.copy()  # those bets keep to their prior on quality
        settled[table.units_of(table.baseline, no_tie), _QUALITY_COLUMN] = True
        return UnitFlags(settled, settled_against, pass_or_fail=np.zeros_like(settled))


class _LabelTests(ClaimTests):
    def __init__(self, slack: Floats, *, alpha: float, planned: int, labels: int) -> None:
        self._labels = labels
        super().__init__(slack, alpha=alpha, planned=planned)

    def _new_bettor(self, slack: Floats, column: int | None) -> HorizonBettor:
        columns = np.arange(len(slack)) if column is None else np.array([column])
        return _LabelBettor(
            slack,
            alpha=self._alpha,
            planned=self._planned,
            labels=self._labels,
            is_quality=columns == _QUALITY_COLUMN,
        )


class _LabelBettor(HorizonBettor):
    def __init__(
        self, slack: Floats, *, alpha: float, planned: int, labels: int, is_quality: Flags
    ) -> None:
        super().__init__(slack, alpha=alpha, planned=planned)
        self._labels = labels
        self._is_quality = is_quality

    def _stakes(self, rounds: Rounds) -> RoundStakes:
        strategy = self._strategy
        played = rounds.start[:, np.newaxis]
        differing = rounds.known
        share = (differing + _PRIOR_SHARE * _PRIOR_ROWS) / (played + _PRIOR_ROWS)
        spread = np.sqrt(np.minimum(DECISIVE_SHARE * share, MOST_VARIANCE))
        rows_left = np.minimum((self._labels - differing) / share, self._planned - played)
        rows_left = np.maximum(rows_left, 1) + strategy.spare_rows

        aimed = math.sqrt(2 * self.target) / spread
        patient = aimed / np.sqrt(strategy.patient_horizon * (played + rows_left))
        # Past the planned labels, what is left in the main account follows the patient one.
        in_plan = differing < self._labels
        on_quality = RoundStakes(
            curve_scale=in_plan * strategy.boldness / (spread * np.sqrt(rows_left)),
            least=~in_plan * patient,
            quick=aimed / math.sqrt(strategy.quick_horizon),
            patient=patient,
        )
        pairs = zip(on_quality, super()._stakes(rounds), strict=True)
        return RoundStakes(*(np.where(self._is_quality, own, usual) for own, usual in pairs))
