"""The policy worth/1: Bayesian optimization over a ladder of task counts.

A candidate's worth is its gain, times the chance that the proof will confirm it. In reading order:

    observations   each config's results, as means up to each rung of the ladder
    kernel         how similar two configs are, from their fields
    pool           the configs that the experts have suggested
    posterior      a Gaussian process for the quality and the cost of each, tried or not
    scores         the chance that each config keeps the further scores that have a margin
    value          from the posterior to each config's worth and expected improvement
    snapshot       all of the above at one moment
    reuse          which batches are cheap because their steps are stored
    acquisition    which configs get their next batch of tasks
    policy         ask and tell: it puts rounds together, and says when search is over

`verify` derives every round again, so each constant, and the order of floating-point operations,
is part of the name worth/1. A change to either needs a new name.
"""
