"""Files as people really save them, read into plain values."""

from fairtrial.readers.tasks import read_tasks

__all__ = ["read_tasks"]
