"""The policy race/1: configs race up a ladder of task counts, as in successive halving.

A candidate's worth is its gain, times the chance that the proof will confirm it. In reading order:

    results      each config's results by task, up to the rung that it has reached
    references   for each config, the most similar one among those that have run more tasks
    estimates    each config's scores and metrics, estimated from its differences to that one
    worth        from those estimates to the chance of a pass, and to worth
    snapshot     all of the above at one moment: the leader, and the configs that could still win
    kernel       how similar two configs are, from their fields alone
    newcomers    which of the experts' suggestions enter next
    schedule     which configs get their next batch of tasks, so that the rungs share the spend
    policy       ask and tell: it puts rounds together, and says when search is over

`verify` derives every round again, so each constant, and the order of floating-point operations,
is part of the name race/1. A change to either needs a new name.
"""
