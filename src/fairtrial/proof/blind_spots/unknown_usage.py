"""Withholds a pass when the candidate's runs lack a claimed metric more often than the baseline's.

A method counts an unknown value at the candidate's cap, which comes from its known values. That is
sound when values are lost at random, as by a gateway that now and then reports no usage. But if
the candidate alone has such gaps, they mark another kind of run, such as an escalation to a dearer
model or a hang, and the known runs say nothing of its size.
"""

import math

from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import ByArm, Finding
from fairtrial.core.records.terms import Terms

_LEVEL = 0.02  # six gaps against none reach it


def check_unknown_usage(terms: Terms, finding: Finding) -> list[Reason]:
    reasons = []
    for metric in finding.metrics:
        if metric.kind != "guardrail" and terms.candidate_enforced:
            continue  # no run can pass its limit, so the cap really is the worst case
        gaps = metric.unmeasured
        if _chance_of_so_many(gaps) <= _LEVEL:
            message = (
                f"{gaps.candidate:,} of the candidate's runs have no {metric.name}, against "
                f"{gaps.baseline:,} of the baseline's. They may be its largest, and its other "
                "runs cannot show how large."
            )
            remedy = (
                f"Report {metric.name} for every run, even where it is 0. In a study, what is "
                "reported with ft.charge is kept even if the run then crashes."
            )
            reasons.append(Reason.of("candidate_usage_unknown", message, remedy))
    return reasons


def _chance_of_so_many(gaps: ByArm) -> float:
    """The one-sided sign test: each gap is as likely to be the baseline's as the candidate's."""
    if gaps.candidate <= gaps.baseline:
        return 1.0
    # The binomial tail in logarithms, since a file may have a million gaps.
    log_total = math.lgamma(gaps.total + 1) - gaps.total * math.log(2)
    return math.fsum(
        math.exp(log_total - math.lgamma(count + 1) - math.lgamma(gaps.total - count + 1))
        for count in range(gaps.baseline + 1)
    )
