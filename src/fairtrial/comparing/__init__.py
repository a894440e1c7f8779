"""Verdicts on results that were recorded elsewhere."""

from fairtrial.comparing.comparing import compare
from fairtrial.comparing.records import Comparison

__all__ = ["Comparison", "compare"]
