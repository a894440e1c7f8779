"""A search as it runs: the policy decides, and these modules pay, run and record."""
