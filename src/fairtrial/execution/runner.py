"""Executes one run: the agent, then the scorer, each attempted again through outages.

`attempts` says how an attempt can end. A run's quality is that of its last attempt, and its metrics
are those of all the agent's attempts; see `tries`. An outage of the scorer is no part of them, and
the agent is not called again for one. A result is returned even after a fault, so that no spend is
lost.
"""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from fairtrial.core.errors import InputError, NoScore, Overtime, StudyError
from fairtrial.core.outcome import COST, Outcome, Run, RunStatus
from fairtrial.core.text import without_known_secrets
from fairtrial.execution import unmetered
from fairtrial.execution.attempts import AttemptRunner, StopRequested
from fairtrial.execution.comparing import judge_run, read_output, with_whole_output
from fairtrial.execution.jobs import AgentPart, Answer, Job, JobResult, PairToJudge
from fairtrial.execution.outages import reached_limit
from fairtrial.execution.returned import (
    check_agreement,
    check_covers_charges,
    check_not_negative,
    with_quality,
    without_quality,
)
from fairtrial.execution.run_builder import RunBuilder
from fairtrial.execution.streams import for_scorer, read_to_end
from fairtrial.execution.tries import lost_tries
from fairtrial.reads.inputs import WHOLE_STUDY
from fairtrial.steps.codec import Unstorable

__all__ = ["Job", "JobResult", "Runner"]


@dataclass(frozen=True, kw_only=True)
class Runner(AttemptRunner):
    """Turns jobs into runs. May be called from several threads."""

    agent: Callable[..., Any]
    score: Callable[..., Any] | None

    def __call__(self, job: Job) -> JobResult:
        """Execute the job. Never raises, since the caller must learn what was spent."""
        result = JobResult(job)
        try:
            self._set_up_process()
            self.outages.rate_limits.wait_before_start(job.config_id)
            result.run = self._run(result)
        except StopRequested:
            pass
        except InputError as fault:
            result.fault = InputError(f"{fault} This was on the task {job.task.content!r:.120}.")
        except BaseException as fault:
            result.fault = fault
        return result

    def _set_up_process(self) -> None:
        """Do what a process needs once, which would otherwise count as its first attempt's time."""
        if self.interceptor is not None:
            self.interceptor.install()
        if self.step_cache.inputs is not None:
            self.step_cache.inputs.fixed_reads(WHOLE_STUDY)  # which parses the user's source

    def _run(self, result: JobResult) -> Run:
        job = result.job
        if job.to_judge is not None:
            return self._judge(result, job.to_judge)
        if job.answer is not None:
            implementations = self.step_cache.implementations
            try:
                output = implementations.decode(job.answer.output, implementations.of(self.agent))
            except Unstorable:  # its class is gone, so only the agent can make it again
                pass
            else:
                result.answer = job.answer
                return self._score(result, RunBuilder(job, job.answer.agent), output)

        # Each attempt gets copies, so that one which edits them cannot change what others get.
        def call_agent() -> Any:
            value = self.agent(copy.deepcopy(job.config), copy.deepcopy(job.task.content))
            return read_to_end(value)

        began = time.time()
        agent = self.attempt(result, "agent", call_agent)
        lost = lost_tries(agent.earlier, agent.frame, before=job.lost)
        builder = RunBuilder(job, AgentPart.of(agent.frame, lost, began))
        if agent.outage is not None:
            to_resume = lost_tries([*agent.earlier, agent.frame], None, before=job.lost)
            return builder.build("missing", error=agent.error, to_resume=to_resume)
        if agent.error is not None:
            status: RunStatus = "stopped" if reached_limit(agent.error) else "crashed"
            return builder.build(status, error=agent.error, quality=0.0)

        output = agent.value
        if isinstance(agent.value, Outcome):
            output = agent.value.output
            if COST in self.claimed:
                check_covers_charges(agent.value, builder.agent)
            result.spend += builder.add_reported(agent.value)
            # At once, in case the scorer takes the worker process down.
            self.spend_tracker.raise_reservation(job.key, result.spend, force=True)
        overtime = Overtime(self.timeout)
        if builder.agent.seconds > self.timeout and self.outages.cause(overtime) is None:
            # A thread is given a moment longer, and reused steps return at once, but production
            # would not have waited for this answer.
            return builder.build("crashed", error=overtime, quality=0.0)
        if not job.task.labelled:
            if isinstance(agent.value, Outcome) and output is None:
                raise InputError(
                    "The agent returned an Outcome with no output, so there is nothing to compare "
                    "on an unlabelled input. Return ft.Outcome(output=...)."
                )
            if not job.task.scored:
                return self._finish(builder, Outcome(), output)
        if self.score is not None:
            return self._score(result, builder, output)
        remedy = "Give the study a score= function, or return"
        outcome = with_quality(agent.value, who="The agent", remedy=remedy)
        return self._finish(builder, outcome, outcome.output)

    def _score(self, result: JobResult, builder: RunBuilder, output: Any) -> Run:
        job = result.job
        score = cast(Callable[..., Any], self.score)

        def keep_answer() -> None:
            """Store the agent's work, in case the study stops before the scorer is back."""
            if result.answer is None:
                result.answer = self._answer(job, builder.agent, output)
                if result.answer is not None:
                    self.step_cache.keep(result.answer.to_json())

        def call_scorer() -> Any:
            return score(copy.deepcopy(job.task.content), for_scorer(output))

        self.listener.scoring_begins(lambda: self._answer(job, builder.agent, output))
        try:
            scorer = self.attempt(result, "scorer", call_scorer, on_outage=keep_answer)
        except StudyError:  # such as a judge with no quota left, or no room in the budget
            keep_answer()
            raise
        builder.scorer = scorer.frame
        if scorer.error is not None:
            status: RunStatus = "unscored" if scorer.outage is None else "missing"
            return builder.build(status, error=scorer.error, output=output)
        if job.task.labelled:
            outcome = with_quality(scorer.value, who="The scorer", remedy="Return")
        else:
            outcome = without_quality(scorer.value)
        check_agreement(outcome, builder.agent.metrics)
        result.spend += builder.add_reported(outcome)
        return self._finish(builder, outcome, output)

    def _finish(self, builder: RunBuilder, outcome: Outcome, output: Any) -> Run:
        check_not_negative(builder.agent.metrics, self.claimed)
        self._review_unmetered(builder)
        if outcome.quality is not None and math.isnan(outcome.quality):
            who = "agent" if self.score is None else "scorer"
            error = NoScore(f"The {who} gave NaN as the quality")
            return builder.build("unscored", error=error, output=output, feedback=outcome.feedback)
        run = builder.build(
            "completed", quality=outcome.quality, output=output, feedback=outcome.feedback
        )
        if not builder.job.task.keeps_output:
            return run
        return with_whole_output(run, output, self.step_cache.implementations)

    def _judge(self, result: JobResult, pair: PairToJudge) -> Run:
        job = result.job

        def call_judge() -> Any:
            implementations = self.step_cache.implementations
            first = read_output(pair.first, implementations, self.agent)
            second = read_output(pair.second, implementations, self.agent)
            return pair.judge(
                copy.deepcopy(job.task.content), for_scorer(first), for_scorer(second)
            )

        began = time.time()
        judged = self.attempt(result, "scorer", call_judge)
        return judge_run(job, pair.scores, judged.frame, judged.value, judged.error, began)

    def _review_unmetered(self, builder: RunBuilder) -> None:
        """Stop or warn if the run may have used a model in a way that it does not show."""
        if self.interceptor is None:
            return
        metered = self.interceptor.metered
        agent = builder.agent
        call = agent.unmetered
        if call is None:
            builder.warnings += unmetered.reply_cache_warnings(agent.metrics, self.interceptor)
        elif call.answered:  # after a timeout there was no usage to report
            limits = builder.job.limits
            needed = [*self.claimed, *(limits.caps if limits else ())]
            unmetered.check_not_needed(call, needed, agent.self_reported, metered=metered)
            builder.warnings.append(unmetered.unmetered_warning("agent", call, metered=metered))
        if builder.scorer is not None and (call := unmetered.unaccounted_call(builder.scorer)):
            builder.warnings.append(unmetered.unmetered_warning("scorer", call, metered=metered))

    def _answer(self, job: Job, agent: AgentPart, output: Any) -> Answer | None:
        """The agent's work in a form to store, unless its output has none or holds a credential."""
        try:
            text = self.step_cache.implementations.results.text(output)
        except Unstorable:
            return None
        if without_known_secrets(text) != text:
            return None
        return Answer(key=Answer.key_for(job.key), output=text, agent=agent)
