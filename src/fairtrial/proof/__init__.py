"""What held-out runs prove. Pure: values in, a verdict out."""

from fairtrial.proof.finding import ByArm, Effect, Finding, MetricEffect
from fairtrial.proof.sequential import Proof, judge
from fairtrial.proof.terms import Terms
from fairtrial.proof.units import Observation, Pair, Unit

__all__ = [
    "ByArm",
    "Effect",
    "Finding",
    "MetricEffect",
    "Observation",
    "Pair",
    "Proof",
    "Terms",
    "Unit",
    "judge",
]
