"""Runs the baseline on a few tasks with nothing reused, and records the steps that it calls."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairtrial.core.address import address_of_text
from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.execution.outages import Outages
from fairtrial.execution.runner import Job, JobResult, Runner
from fairtrial.identity import Identity
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import without_modules
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.keys import Origin


class SampledCall(NamedTuple):
    """One call of a step."""

    key: str
    origin: Origin  # what the key is a hash of
    output_digest: str


class StepSample(NamedTuple):
    """Calls are labelled "task/step#call", which stays the same when a step's code changes."""

    calls: dict[str, SampledCall]
    unstable: list[str]  # the labels of calls whose code had another identity after the runs
    dependencies: dict[str, str]  # the version of each package that the code depends on
    spent_usd: float


def sample_steps(setup: Setup, tasks: Iterable[Task]) -> StepSample:
    # A pin is about a step's own code, and holds whatever version the study declares.
    rules = dataclasses.replace(setup.key_rules, steps_follow_study=False)
    setup = dataclasses.replace(setup, key_rules=rules)
    implementations: dict[str, tuple[object, bool]] = {}  # by the address that each ran under

    def identify(function: object, local: bool) -> Identity:
        identity = setup.code.identity(function, local=local)
        implementations[identity.address] = (function, local)
        return identity

    runner = Runner(
        agent=setup.agent,
        score=setup.score,
        stream=setup.stream,
        outages=Outages(setup.retry_on, setup.retries),
        claimed=(),
        step_cache=StepCache(None, "forbid", identify),
        interceptor=setup.interceptor,
    )
    calls: dict[str, SampledCall] = {}
    spent_usd = 0.0
    for task in tasks:
        job = Job(
            key="",  # the run is never stored
            config_id="",
            config=setup.space.baseline,
            task=task,
            repetition=0,
            limits=setup.baseline_limits,
        )
        result = runner(job)
        spent_usd += float(result.spend)
        calls.update(_labelled_calls(task, _completed_run(result), runner.step_cache))

    # Code that changes its own state as it runs has a key that no later process would derive.
    identities_after = {
        address: setup.code.identity(function, local=local)
        for address, (function, local) in implementations.items()
    }
    unstable = []
    for label, call in calls.items():
        address_after = identities_after[call.origin.implementation].address
        if call.origin._replace(implementation=address_after).key != call.key:
            unstable.append(label)

    agent_identity = setup.code.identity(setup.agent, packages=setup.packages)
    dependencies = _package_versions([agent_identity, *identities_after.values()])
    return StepSample(calls, unstable, dependencies, spent_usd)


def _completed_run(result: JobResult) -> Run:
    if result.run is not None and result.run.status == "completed":
        return result.run
    if result.fault:
        raise result.fault
    error = result.run.error if result.run else None
    raise StudyError(
        f"The baseline did not complete a pinned task: {error}. Mend that, then pin again."
    )


def _labelled_calls(
    task: Task, run: Run, step_cache: StepCache
) -> Iterator[tuple[str, SampledCall]]:
    """The run's calls that gave a result which could be stored."""
    entries = {}
    for result in step_cache.drain():
        value = result.value() or {}
        if value["kind"] == "step":
            entries[value["key"]] = StepEntry.from_json(value)

    call_counts: Counter[str] = Counter()
    for step in (*run.steps, *run.scorer_steps):
        entry = entries.get(step.key)
        if entry is None:
            continue
        call_counts[step.name] += 1
        label = f"{task.id[:8]}/{step.name}#{call_counts[step.name]}"
        # Moving an output's class to another module is a refactor, and must not change the digest.
        output_digest = address_of_text("output", without_modules(entry.value))[:16]
        yield label, SampledCall(step.key, entry.origin, output_digest)


def _package_versions(identities: Iterable[Identity]) -> dict[str, str]:
    return {
        label.removeprefix("package "): version
        for identity in identities
        for label, version in identity.parts.items()
        if label.startswith("package ")
    }
