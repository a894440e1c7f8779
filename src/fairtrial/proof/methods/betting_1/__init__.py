"""The method betting/1, which tests each claim by betting on the capped gain of every unit.

    method      the `Method` itself, with the rule for bounds
    gains       caps runs, fills in unknown values, and gives each unit's gain
    bettor      the test by betting, and its stakes
    referee     bets for and against every claim, and says when that is a pass or a fail
    intervals   the confidence intervals that are shown
    effects     the figures of a finding
    power       the chance of a pass, by simulating the same bets

This package is FROZEN. Stored verdicts name it, and `verify` derives them again with this code, so
a change to any constant or formula here would make intact stores fail. That includes the order of
floating-point operations. tests/test_methods.py pins its results to those of the first release.
To decide in another way, add a method under a new name. It may reuse these modules as they are.
"""
