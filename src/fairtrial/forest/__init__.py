"""A quantile forest that draws from its caller's uniforms."""

from fairtrial.forest.model import QuantileForest

__all__ = ["QuantileForest"]
