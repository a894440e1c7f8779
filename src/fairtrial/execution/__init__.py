"""Executes runs: the agent and the scorer, on threads, processes or a cluster."""
