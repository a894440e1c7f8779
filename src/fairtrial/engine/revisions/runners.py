"""The two halves of a run, for a check in which the agent and the scorer are of two revisions."""

import filecmp
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import Run
from fairtrial.engine.revisions.checkout import Checkout
from fairtrial.engine.revisions.guards import WorkingTreeGuard
from fairtrial.execution.jobs import Job
from fairtrial.execution.run_builder import RunBuilder
from fairtrial.execution.runner import JobResult, Runner
from fairtrial.reads.inputs import bare
from fairtrial.steps.codec import STORABLE_KINDS, Unstorable


class _Answered(Exception):
    """The agent has answered, and another process is to score that."""


@dataclass(frozen=True, kw_only=True)
class AgentRunner(Runner):
    """Runs the agent with its own `config`. If there is a scorer, it keeps the answer instead."""

    config: BaseModel
    guard: WorkingTreeGuard | None

    def __call__(self, job: Job) -> JobResult:
        if self.guard is not None:
            self.guard.task_text = repr(job.task.content)
        result = super().__call__(job._replace(config=self.config))
        if self.guard is not None and self.guard.fault is not None:  # such as in a thread
            return JobResult(job, spend=result.spend, fault=self.guard.fault)
        if isinstance(result.fault, _Answered):
            result.fault = None
        return result

    def _score(self, result: JobResult, builder: RunBuilder, output: Any) -> Run:
        answer = self._answer(result.job, builder.agent, output)
        if answer is None:
            raise InputError(
                f"The {result.job.config_id}'s output, of type {type(output).__name__}, cannot be "
                f"passed to the scorer's process. It may hold only {STORABLE_KINDS}, and no "
                "credential."
            )
        self.step_cache.keep(answer.to_json())
        raise _Answered


@dataclass(frozen=True, kw_only=True)
class ScoringRunner(Runner):
    """Scores a job's answer. Its agent is never called, since it may be the other arm's."""

    checkout: Checkout

    def _run(self, result: JobResult) -> Run:
        job = result.job
        assert job.answer is not None
        implementations = self.step_cache.implementations
        identity = implementations.of(self.agent)
        try:
            output = implementations.decode_by_name(job.answer.output, identity)
        except Unstorable as error:
            raise InputError(
                f"The {job.config_id}'s output holds a {error.value}, a class that the working "
                "tree's study does not load, so its scorer cannot be given it. Import that class "
                "there, or return plain data."
            ) from None
        result.answer = job.answer
        builder = RunBuilder(job, job.answer.agent)
        run = self._score(result, builder, output)
        if job.config_id == "baseline" and builder.scorer is not None:
            for key in builder.scorer.reads:
                self._check_not_written_by_baseline(bare(key).removeprefix("file:"))
        return run

    def _check_not_written_by_baseline(self, name: str) -> None:
        """Refuse a file of the working tree if the baseline wrote its own under that name."""
        written, read = self.checkout.copy / name, self.checkout.root / name
        if not written.is_file() or name in self.checkout.files:
            return
        if not (read.is_file() and filecmp.cmp(written, read, shallow=False)):
            raise InputError(
                f"The scorer reads {name} in the working tree, but the baseline wrote that file in "
                "its own copy, so it would be judged by the candidate's work. Have the agent "
                "return the file's content, or its absolute path."
            )
