"""A second method of proof, which really decides otherwise than betting/1.

Register it with `monkeypatch.setitem(METHODS, SecondMethod.name, SecondMethod())`. To freeze new
proofs under it, also set `fairtrial.proof.methods.DEFAULT_METHOD` to its name.
"""

from dataclasses import replace

from fairtrial.proof.methods.betting_1.method import Betting1


class SecondMethod(Betting1):
    """Bets with lower stakes, and caps a run at three times its arm's largest."""

    name = "test/2"
    stakes = replace(Betting1.stakes, boldest=0.6, boldest_for_growth=0.5)

    def bound(self, *, largest, limit):
        return 3 * largest if limit is None else limit
