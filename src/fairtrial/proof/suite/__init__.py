"""The test of a suite claim: on these tasks, the candidate is within its margins of the baseline.

The tasks are fixed, so only the agent's own randomness is tested. Like the rest of `proof`, this
package is pure: it says which pairs of runs it wants, and is told their results.

    pairs        a pair of runs, and what it says of one claim
    noise        estimates of how flaky each task is
    bets         bounds on a mean over fixed tasks, valid at any time
    claim_test   one claim's bets, on the suite or on a slice
    method       the order of the pairs, and when to stop
    follow_up    tells the tasks that changed from those that are flaky
    assessment   the finding, the checks and the verdict

A released method is frozen, because `verify` derives stored verdicts with it. Any change to what
these modules decide needs a new name in `method.METHOD`, with the old code kept.
"""
