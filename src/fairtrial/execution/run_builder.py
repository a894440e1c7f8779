"""Combines what the meter counted with what the agent and the scorer report, into a `Run`."""

import time
from decimal import Decimal

from fairtrial.core.budget import exact
from fairtrial.core.errors import Overtime
from fairtrial.core.outcome import (
    COST,
    LATENCY,
    TRACED,
    LostTries,
    Outcome,
    Run,
    RunStatus,
    known_scores,
)
from fairtrial.core.trace import CallRecord
from fairtrial.execution.jobs import AgentPart, Job
from fairtrial.execution.outages import recorded_types
from fairtrial.execution.unmetered import unaccounted_call
from fairtrial.metering.context import Frame
from fairtrial.metering.meter import Meter


class RunBuilder:
    """One job's run in the making. Set `scorer` to the root frame of the scorer's last try."""

    def __init__(self, job: Job, agent: AgentPart) -> None:
        self.job = job
        self.agent = agent
        self.scorer: Frame | None = None
        self.warnings: list[str] = []

    def add_reported(self, outcome: Outcome) -> Decimal:
        """Take an outcome's scores; and its metrics, which are totals, in place of the meter's.

        Returns the dollars that it reports beyond those that were counted already.
        """
        agent = self.agent
        reported = outcome.reported()
        uncharged = exact(reported.get(COST, 0.0)) - agent.cost
        further_spend = max(uncharged, Decimal(0))
        cost_bases = agent.cost_bases
        if COST in reported and (uncharged != 0 or COST not in agent.metrics):
            cost_bases = ("user_reported",)
        changes = {
            "cost": agent.cost + further_spend,
            "cost_bases": cost_bases,
            "metrics": agent.metrics | reported,
            "unmetered": None if COST in reported else agent.unmetered,
            "self_reported": tuple(sorted({*agent.self_reported, *reported})),
            # The scorer comes last, and so has the last word.
            "scores": known_scores({**agent.scores, **outcome.scores}),
        }
        self.agent = agent.model_copy(update=changes)
        return further_spend

    def build(
        self,
        status: RunStatus,
        *,
        error: BaseException | None = None,
        quality: float | None = None,
        output: object = None,
        feedback: object = None,
        to_resume: LostTries | None = None,
    ) -> Run:
        """The run. If every try of the agent met an outage, `to_resume` is their sum."""
        job = self.job
        agent = self.agent
        of_last_try = dict(agent.metrics)
        of_last_try.setdefault(LATENCY, round(1000 * agent.seconds, 3))
        metrics = _with_lost_tries(of_last_try, agent.lost)
        if status == "missing":
            metrics = {}
        elif status == "crashed" and isinstance(error, Overtime):
            # What it had used so far would make it look cheap.
            metrics = {name: value for name, value in metrics.items() if name.endswith("_calls")}

        charged = agent.cost + exact(agent.lost.usage.get(COST, 0.0))
        scorer_steps = []
        unmetered = ["agent"] if agent.unmetered else []
        if self.scorer is not None:
            charged += self.scorer.attempt.meter.used.get(COST, 0)
            scorer_steps = self.scorer.steps
            if unaccounted_call(self.scorer):
                unmetered.append("scorer")
        trace = self._trace()
        kept_output = job.kept(output)
        kept_feedback = job.kept(feedback)
        return Run(
            key=job.key,
            config=job.config_id,
            task=job.task.id,
            repetition=job.repetition,
            began=agent.began,
            ended=time.time(),
            status=status,
            quality=quality,
            scores=agent.scores if status == "completed" else {},
            output=kept_output.text,
            feedback=kept_feedback.text,
            keep_text=job.keep_text,
            output_cut=kept_output.cut,
            feedback_cut=kept_feedback.cut,
            error=job.kept_error(error),
            error_types=() if error is None else recorded_types(error),
            metrics=metrics,
            charged_usd=float(charged),
            cost_basis=agent.cost_bases,
            limits=job.limits.to_json() if job.limits else None,
            trace=trace,
            steps=agent.steps,
            scorer_steps=tuple(scorer_steps),
            retries=agent.lost.count,
            to_resume=to_resume,
            unmetered=tuple(unmetered),
            warnings=tuple(self.warnings),
            reads=self.scorer.reads | agent.reads if self.scorer else agent.reads,
        )

    def _trace(self) -> tuple[CallRecord, ...]:
        """The last try's calls. Under limits, further records make them add up to the metrics."""
        agent = self.agent
        if not self.job.limits:
            return agent.trace
        meter = Meter.restored(self.job.limits, agent.metered, agent.trace)
        meter.trace_reported(_traced(agent.metrics))
        # Each lost try was held to the limits by a meter of its own.
        meter.trace_usage(_traced(agent.lost.usage))
        return tuple(meter.trace)


def _traced(usage: dict[str, float]) -> dict[str, float]:
    return {name: usage[name] for name in TRACED if name in usage}


def _with_lost_tries(of_last_try: dict[str, float], lost: LostTries) -> dict[str, float]:
    """The run's totals. A metric that is unknown in any try is unknown, but a count starts at 0."""
    metrics = dict(of_last_try)
    for name, amount in lost.usage.items():
        if name in metrics or name.endswith("_calls"):
            metrics[name] = float(exact(metrics.get(name, 0.0)) + exact(amount))
    return {name: total for name, total in metrics.items() if name not in lost.unknown}
