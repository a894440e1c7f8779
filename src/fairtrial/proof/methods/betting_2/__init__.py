"""The method betting/2: the bets of betting/1, on claims that data could refute.

    method      the `Method` itself
    caps        raises each cap that would make its claim true whatever the candidate does
    reasons     says which claims cannot be proven, and which guardrails look like scores

It changes nothing in betting_1. Other bets go in through `Betting2.start`, which `judge` also uses.
Once released it is frozen, for the same reason as betting_1.
"""
