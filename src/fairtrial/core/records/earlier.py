"""What else a store records of a candidate: its other proofs, and its canaries."""

import time
from typing import Literal

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record

EARLIER_VERDICT = "earlier_verdict"
EARLIER_UNREADABLE = "earlier_verdicts_unreadable"

EarlierOutcome = Literal["pass", "fail", "inconclusive", "rolled_back", "undone"]

_OUTCOMES: dict[EarlierOutcome, str] = {
    "pass": "ended in 'pass'",
    "fail": "ended in 'fail'",
    "inconclusive": "ended in 'inconclusive'",
    "rolled_back": "was rolled back",
    "undone": "passed, and its adoption was undone",
}


class EarlierVerdict(Record):
    """How one proof or canary of the same candidate ended."""

    kind: Literal["proof", "canary"]
    outcome: EarlierOutcome
    study: str
    at: float  # in Unix seconds
    proposal: str  # its address
    why: str = ""  # the deciding reason, unless it passed
    differences: tuple[str, ...] = ()  # from the present proposal, in words

    def reason(self) -> Reason:
        day = time.strftime("%Y-%m-%d", time.gmtime(self.at))
        sentences = [
            f"A {self.kind} of this candidate {_OUTCOMES[self.outcome]} on {day}, in the study "
            f"{self.study!r}.",
            self.why,
        ]
        if self.differences:
            sentences.append(f"What differed: {'; '.join(self.differences)}.")
        return Reason.of(EARLIER_VERDICT, " ".join(filter(None, sentences)))


class TrackRecord(Record):
    """A candidate's other verdicts, oldest first, and the studies that could not be read whole."""

    verdicts: tuple[EarlierVerdict, ...] = ()
    unreadable: tuple[str, ...] = ()

    def reasons(self) -> tuple[Reason, ...]:
        reasons = [verdict.reason() for verdict in self.verdicts]
        for study in self.unreadable:
            message = (
                f"The record of the study {study!r} is damaged or of a newer fairtrial, so it may "
                "hold verdicts on this candidate that are not shown."
            )
            reasons.append(Reason.of(EARLIER_UNREADABLE, message))
        return tuple(reasons)
