"""Executes runs: the agent and the scorer, on threads, processes or a cluster.

One of the `pools` hands each of the `jobs` to a `runner`, which makes `attempts` at the agent and
the scorer. `outages` says which failures are attempted again, and `run_builder` makes the record.
"""
