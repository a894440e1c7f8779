"""Checks for what the claims cannot see: ways in which a true claim misleads about production.

    carry_over      a run that is cheaper or better because an earlier one had the same task
    unknown_usage   a claimed metric that the candidate's runs lack more often than the baseline's
    weak_baseline   a baseline that scores nothing, or far less than it did in search
    side_effects    failed runs, limits, and a rise in cost or latency that no claim covers
    weighting       a result over groups that does not hold over their tasks
    checks          gathers these for the gate
    estimates       means with standard errors

They look only at a finding that passes. Their tests use the normal approximation, which is enough
here: a check can withhold a pass or add a remark, and never grants one.
"""
