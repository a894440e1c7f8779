"""The method betting/2: bets that give a bound, and an exact test for pass or fail scores.

    method       the `Method` itself, with the loss bound and the safe share
    caps         caps a metric's overruns, and raises each cap that would make its claim true
    rounds       gathers units into rounds, so that a long proof takes few steps
    bettor       the bets for a claim, whose wealth rises with the margin
    exact        the exact test of wins and losses
    exact_tests  counts wins and losses as units come, and says when that test rejects
    claim_tests  divides alpha between bets and exact tests, and finds the least margin proven
    uncapped     the t-test that a metric must also pass without its caps
    referee      tests for and against every claim, and says when that is a pass or a fail
    effects      the figures of a finding, with intervals that agree with the verdict
    reasons      says which claims cannot be proven, and which guardrails look like scores
    power        the chance of a pass, by simulating the same tests

The bets against a claim, and the treatment of unknown values, are those of betting_1.
Once released this package is frozen, for the same reason. tests/test_methods.py pins its results.
"""
