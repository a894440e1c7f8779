"""Turns two runs on an unlabelled input into observations, for a live proof and for `verify`.

The invariant is that a pair has qualities only from a label or a judgement of these very outputs,
given blind. So a pair's id covers both outputs, and a run that is made again starts a new pair.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from fairtrial.core.address import address
from fairtrial.core.draws import study_stream, uniform
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.labels import ANSWER_QUALITIES, JUDGE, SIDES, PairState, score_of_side
from fairtrial.store.history import ProofLog

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class OutputPair:
    """Both arms' runs on one input."""

    log: ProofLog
    baseline: Observation
    candidate: Observation

    @property
    def task(self) -> str:
        return self.baseline.task

    @property
    def id(self) -> str:
        """It starts with a letter, so that no spreadsheet takes it for a number."""
        content = [self.log.frozen.course, self.task, self.baseline.output, self.candidate.output]
        return "p" + address("pair", content)[:15]

    @property
    def has_outputs(self) -> bool:
        return self.baseline.status == self.candidate.status == "completed"

    @property
    def is_equal(self) -> bool:
        return self.has_outputs and self.baseline.output == self.candidate.output

    @property
    def differs(self) -> bool:
        """Whether evidence has it as a pair that takes a label."""
        return self.has_outputs and self.candidate.pair != "tie"

    @property
    def candidate_is_first(self) -> bool:
        stream = study_stream(self.log.frozen.proposal.protocol.seed)
        return uniform(stream, "side", self.task) < 0.5

    @property
    def run_keys(self) -> list[str]:
        """The keys of its runs, in the order in which their outputs are shown."""
        frozen = self.log.frozen
        (candidate,) = frozen.proposal.candidates
        sides = (self.baseline, self.candidate)[:: -1 if self.candidate_is_first else 1]
        return [frozen.run_key(candidate, run.condition, self.task, 0) for run in sides]

    @property
    def judge_key(self) -> str:
        return self.log.frozen.subject.run_key(self.id, JUDGE, self.task, 0)

    def by_arm(self, first: _Value, second: _Value) -> tuple[_Value, _Value]:
        """The values of the two sides, as the baseline's and the candidate's."""
        return (second, first) if self.candidate_is_first else (first, second)

    def compared(self, *, is_tie: bool, runs: Mapping[str, Run]) -> list[Observation]:
        """The baseline's and the candidate's observation. `runs` has the judge's, by key."""
        state: PairState = "unknown"
        qualities = None
        late = False
        judgement: Mapping[str, float] = {}
        if self.has_outputs and is_tie:
            state = "tie"
        elif self.has_outputs and self.log.is_judged:
            judged = runs[self.judge_key]
            late = self.log.was_missing(judged)
            if judged.status == "completed":
                judgement = judged.scores
                qualities = self.by_arm(*(judgement[side] for side in SIDES))
        elif self.has_outputs:
            if answer := self.log.labels.counted(self.id):
                qualities = self.by_arm(*ANSWER_QUALITIES[answer])
            elif self.log.labels.awaits(self.id, self.task):
                state = "awaiting"

        if qualities is not None:
            state = "labelled"
        observations = []
        sides = self.by_arm(*SIDES)
        for arm, run in enumerate((self.baseline, self.candidate)):
            update: dict[str, object] = {"pair": state, "late": run.late or late}
            update["scores"] = self._scores_of(run, sides[arm], judgement)
            if self.has_outputs:
                update["quality"] = qualities[arm] if qualities else None
            observations.append(run.model_copy(update=update))
        return observations

    def _scores_of(
        self, run: Observation, side: str, judgement: Mapping[str, float]
    ) -> dict[str, float]:
        """A run's further scores. One that is the judge's to give is taken from nobody else."""
        plan = self.log.frozen.proposal.protocol.unlabelled
        assert plan is not None
        scores = dict(run.scores)
        for name in plan.judged_scores:
            scores.pop(name, None)
            if score_of_side(side, name) in judgement:
                scores[name] = judgement[score_of_side(side, name)]
        return scores


def pairs_among(log: ProofLog, observations: Iterable[Observation]) -> list[OutputPair]:
    """The held-out observations in pairs, in the order of the proof."""
    held_out = [run for run in observations if run.split == "held_out"]
    baseline = {run.task: run for run in held_out if run.condition == "baseline"}
    return [
        OutputPair(log, baseline[run.task], run) for run in held_out if run.condition == "candidate"
    ]
