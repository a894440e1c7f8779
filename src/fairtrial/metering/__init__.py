"""Counts what a run uses, and holds it to its limits and to the budget."""
