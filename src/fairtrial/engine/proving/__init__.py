"""A proof as it runs: the freeze, the held-out runs, the evidence and the verdict."""
