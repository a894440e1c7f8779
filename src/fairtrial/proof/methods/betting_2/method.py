"""The method betting/2, as the rest of fairtrial sees it."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.methods.betting_1.gains import unit_values
from fairtrial.proof.methods.betting_1.method import Betting1
from fairtrial.proof.methods.betting_1.referee import Referee
from fairtrial.proof.methods.betting_2.caps import is_provable, with_refutable_cap
from fairtrial.proof.methods.betting_2.loss_bound import loss_bound, safe_share
from fairtrial.proof.methods.betting_2.reasons import guardrails_like_scores, unprovable
from fairtrial.proof.reasons import OUTLOOK_CODES
from fairtrial.proof.table import PairedTable


class Betting2(Betting1):
    """Bets as betting/1 does, and never proves a claim that no data could refute."""

    name = "betting/2"

    def judge(self, terms: Terms, claims: Sequence[Claim], table: PairedTable) -> Finding:
        finding = super().judge(terms, claims, table)
        reasons = [*finding.reasons, *guardrails_like_scores(finding, table)]
        units_needed = finding.units_needed
        obstacles = self.obstacles(terms, claims)
        if obstacles and finding.verdict == "inconclusive":
            # No number of further units would help, so the obstacles replace that advice.
            others = [reason for reason in reasons if reason.code not in OUTLOOK_CODES]
            reasons = [*obstacles, *others]
            units_needed = None
        bound = loss_bound(terms, finding, table)
        share = float(finding.verdict == "pass")
        if finding.verdict == "inconclusive" and bound > terms.goal.margin:
            referee = self.start(terms, claims)
            referee.bet_on(unit_values(referee.claims, table), stop_at_decision=False)
            if all(
                referee.bets_on(claim).status == "proven" and referee.holds_uncapped(claim)
                for claim in referee.claims
                if claim.name != QUALITY
            ):
                share = safe_share(terms.goal.margin, bound)
        return finding.model_copy(
            update={
                "reasons": tuple(reasons),
                "units_needed": units_needed,
                "loss_bound": bound,
                "safe_share": share,
            }
        )

    def start(self, terms: Terms, claims: Sequence[Claim]) -> Referee:
        tested = []
        for claim in self.capped(terms, claims):
            if claim.candidate_bound:
                tested.append(claim)
            else:
                # Every run would count as 0. No unit tests the claim, and so it stays open.
                tested.append(replace(claim, skipped_units=sys.maxsize))
        return Referee(tested, alpha=terms.goal.alpha, planned=terms.planned, stakes=self.stakes)

    def capped(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        return [with_refutable_cap(terms, claim) for claim in claims]

    def obstacles(self, terms: Terms, claims: Sequence[Claim]) -> list[Reason]:
        capped = self.capped(terms, claims)
        return [unprovable(terms, claim) for claim in capped if not is_provable(claim)]
