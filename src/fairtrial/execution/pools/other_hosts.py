"""Adjusts what a worker reports, since its host may have another clock and other variables."""

import time

from fairtrial.core.outcome import Run
from fairtrial.execution.jobs import Answer, Job
from fairtrial.reads.inputs import Inputs


def on_our_clock(run: Run, job: Job, sent_at: float) -> Run:
    """Shift a run's times if another host's clock put it before its freeze, or in the future."""
    if job.answer is not None and run.began == job.answer.agent.began:  # that is on our clock
        return run.model_copy(update={"ended": time.time()})
    if sent_at <= run.began and run.ended <= time.time():
        return run
    shift = sent_at - run.began
    trace = tuple(record._replace(time=record.time + shift) for record in run.trace)
    return run.model_copy(update={"began": sent_at, "ended": run.ended + shift, "trace": trace})


def answer_on_our_clock(answer: Answer, job: Job, sent_at: float) -> Answer:
    """Shift an answer's times, as `on_our_clock` does a run's."""
    agent = answer.agent
    if job.answer is not None or sent_at <= agent.began <= time.time():
        return answer
    shift = sent_at - agent.began
    trace = tuple(record._replace(time=record.time + shift) for record in agent.trace)
    shifted = agent.model_copy(update={"began": sent_at, "trace": trace})
    return answer.model_copy(update={"agent": shifted})


def in_our_environment(run: Run, inputs: Inputs | None) -> Run:
    """A run is later compared with the study's variables, which another host need not share."""
    if inputs is None:
        return run
    return run.model_copy(update={"reads": inputs.with_own_variables(run.reads)})
