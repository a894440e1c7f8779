"""What a study hands back, with configs as the user's own objects."""

import time
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from fairtrial.core.budget import Spent
from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.records.earlier import EarlierVerdict
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.search import Estimate
from fairtrial.engine.setup import Setup
from fairtrial.engine.summary import StudySummary
from fairtrial.report.files import notebook_html
from fairtrial.report.sources.study import summary_report
from fairtrial.rollout.proofs import stop_serving_refuted, stop_serving_relabelled
from fairtrial.rollout.track_record import CandidateInQuestion, track_record
from fairtrial.store import existing_store

ConfigT = TypeVar("ConfigT", bound=BaseModel)


class Summary(StudySummary):
    """Where a study stands, as `--json` prints it. Configs are JSON objects here."""

    def _repr_html_(self) -> str:
        return notebook_html(summary_report(self))


@dataclass(frozen=True)
class Point(Generic[ConfigT]):
    """A config's means on the search tasks that it ran. A winner's are optimistic."""

    config: ConfigT
    tasks: int
    quality: float | None
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # rough, at 95%
    scores: dict[str, float] = field(default_factory=dict)  # every further score


@dataclass(frozen=True)
class Found(Generic[ConfigT]):
    """What a search found. `best` is the baseline if no config wins. None of it is proven."""

    best: ConfigT
    baseline: Point[ConfigT]
    leaders: list[Point[ConfigT]]
    front: list[Point[ConfigT]]
    spent: Spent
    decisions: str
    summary: Summary = field(repr=False)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()


@dataclass(frozen=True)
class Result(Generic[ConfigT]):
    """A study's verdict on `candidate`, which is None if nothing was put to the proof."""

    verdict: Verdict
    candidate: ConfigT | None
    reasons: list[Reason]
    spent: Spent
    decisions: str | None
    finding: Finding | None
    summary: Summary = field(repr=False)

    @property
    def loss_bound(self) -> float | None:
        """The most mean quality that the candidate loses, with chance 1 - alpha."""
        return self.summary.loss_bound

    @property
    def safe_share(self) -> float:
        """The share of traffic that the candidate can serve within the margin. A pass has 1."""
        return self.summary.safe_share

    @property
    def earlier(self) -> list[EarlierVerdict]:
        """The candidate's other verdicts and rollbacks in the store, oldest first."""
        return list(self.summary.earlier)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()


def with_track_record(setup: Setup, state: StudySummary) -> StudySummary:
    """The summary, with the other verdicts on its candidate or else on search's pick."""
    config = state.candidate or state.best
    if config is None or config == state.baseline:
        return state
    evidence = state.assessment.evidence if state.assessment else None
    candidate = CandidateInQuestion(state.baseline, config, state.proposal, evidence)
    with existing_store(setup.store) as store:
        record = track_record(store, candidate, now=time.time())
    reasons = (*state.reasons, *record.reasons())
    return state.model_copy(update={"earlier": record.verdicts, "reasons": reasons})


def summary_of(state: StudySummary) -> Summary:
    return Summary(**dict(state))


def found_of(setup: Setup, state: StudySummary) -> Found[Any]:
    def point(estimate: Estimate) -> Point[Any]:
        return Point(
            config=setup.space.load(estimate.config),
            tasks=estimate.tasks,
            quality=estimate.quality,
            metrics=estimate.metrics,
            intervals=estimate.intervals,
            scores=estimate.scores,
        )

    summary = summary_of(with_track_record(setup, state))
    assert summary.best is not None and summary.decisions is not None
    baseline, *leaders = map(point, summary.standings)
    return Found(
        best=setup.space.load(summary.best),
        baseline=baseline,
        leaders=leaders,
        front=[point(estimate) for estimate in summary.front],
        spent=summary.spent,
        decisions=summary.decisions,
        summary=summary,
    )


def summary_of_proof(setup: Setup, state: StudySummary) -> Summary:
    """The summary after a proof has moved. It also takes back what the proof no longer earns."""
    if state.proposal is not None:
        with existing_store(setup.store) as store:
            if state.verdict == "fail":
                stop_serving_refuted(store, setup.name, state.proposal, now=time.time())
            elif setup.inputs is not None:
                stop_serving_relabelled(
                    store,
                    setup.name,
                    state.proposal,
                    still_earned=state.safe_share,
                    now=time.time(),
                )
    return summary_of(with_track_record(setup, state))


def result_of(setup: Setup, state: StudySummary) -> Result[Any]:
    summary = summary_of_proof(setup, state)
    assert summary.verdict is not None
    return Result(
        verdict=summary.verdict,
        candidate=None if summary.candidate is None else setup.space.load(summary.candidate),
        reasons=list(summary.reasons),
        spent=summary.spent,
        decisions=summary.decisions,
        finding=summary.finding,
        summary=summary,
    )
