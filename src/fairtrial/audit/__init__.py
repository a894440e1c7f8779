"""Looks back at a study's record: verify, export, explain and pin."""
