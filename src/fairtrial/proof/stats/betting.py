"""The test by betting on one bounded mean, for code that needs it without a whole proof."""

from fairtrial.proof.methods.betting_1.bettor import Bettor

__all__ = ["Bettor"]
