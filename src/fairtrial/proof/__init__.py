"""What held-out runs prove. Pure: values in, a verdict out."""

from fairtrial.proof.finding import ByArm, Effect, Finding, MetricEffect
from fairtrial.proof.sequential import Proof, judge
from fairtrial.proof.terms import Terms
from fairtrial.proof.units import Pair, Reading, Unit

__all__ = [
    "ByArm",
    "Effect",
    "Finding",
    "MetricEffect",
    "Pair",
    "Proof",
    "Reading",
    "Terms",
    "Unit",
    "judge",
]
