"""What a proof is likely to show, found by simulating it before its first run.

    sample       paired runs on earlier tasks, and how much of their variance is the agent's noise
    candidate    the candidate to suppose: equally likely pairs of runs, for every claim
    simulation   draws units from those pairs, and has the method test them

Nothing here bears on a verdict. It informs the user, and sizes a proof before its freeze.
"""
