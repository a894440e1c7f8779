"""Reads tasks and recorded results from files as people really save them."""

from fairtrial.readers.tasks import read_tasks

__all__ = ["read_tasks"]
