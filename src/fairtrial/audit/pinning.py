"""Pins each step's key and output on a few tasks, so that a refactor cannot move them unseen."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fairtrial.core.address import address_of_text
from fairtrial.core.errors import InputError, StudyError
from fairtrial.core.record import Record
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.execution.outages import Outages
from fairtrial.execution.runner import Job, Runner
from fairtrial.identity import Identity
from fairtrial.steps import keys
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import without_modules
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.keys import Origin

_TASKS = 3


class Pin(Record):
    key: str
    arguments: str
    output: str | None  # None until the step has run on that platform


class PinFile(Record):
    """`platforms` maps each fingerprint to its pins, by "task/step#call"."""

    format: Literal[1] = 1
    tasks: tuple[str, ...]
    dependencies: dict[str, str]
    platforms: dict[str, dict[str, Pin]]


class Pinned(Record):
    """What `pin` did. With `problems`, the check failed or nothing was written."""

    file: str
    platform: str
    steps: int
    other_platforms: tuple[str, ...]
    spent_usd: float
    written: bool
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


def pin(setup: Setup, file: Path, *, check: bool, accept: bool, reset: bool) -> Pinned:
    if check and (accept or reset or not file.exists()):
        raise InputError(f"A check only reads {file}, which must exist. Write it with `pin` first.")
    old = None if reset else _read(file)
    local = _Local(setup, _tasks(setup, old))
    here = keys.fingerprint()
    platforms = old.platforms if old else {}
    problems = [*_dependencies(old, local.dependencies), *local.unstable]
    new = {here: local.pins}
    if not problems:
        for name in platforms.keys() - {here}:
            new[name] = dict(local.derived(name, platforms[name], platforms.get(here, {})))
        if check:
            problems += _stale(platforms, new, here)
        if not accept:
            problems += _moved(platforms.get(here, {}), local.pins)
    if written := not (check or problems):
        pins = PinFile(tasks=local.tasks, dependencies=local.dependencies, platforms=new)
        _write(file, json.dumps(pins.to_json(), indent=1, sort_keys=True) + "\n")
    return Pinned(
        file=str(file),
        platform=here,
        steps=len(local.pins),
        other_platforms=tuple(sorted(platforms.keys() - {here})),
        spent_usd=local.spent,
        written=written,
        problems=tuple(problems),
    )


class _Local:
    """The baseline's steps on `tasks`, executed here with nothing reused."""

    def __init__(self, setup: Setup, tasks: list[Task]) -> None:
        self.tasks = tuple(task.id for task in tasks)
        self.pins: dict[str, Pin] = {}
        self.spent = 0.0
        self._origins: dict[str, Origin] = {}
        code: dict[str, tuple[object, bool]] = {}

        def identify(function: object, local: bool) -> Identity:
            identity = setup.code.identity(function, local=local)
            code[identity.address] = function, local
            return identity

        step_cache = StepCache(None, "forbid", identify)
        outages = Outages(setup.retry_on, setup.retries)
        runner = Runner(setup.agent, setup.score, setup.stream, outages, (), step_cache)
        for task in tasks:
            self._execute(runner, Job("", "", setup.space.baseline, task, 0, setup.baseline_limits))
        if not self.pins:
            raise InputError(
                "The baseline calls no step, so there is nothing to pin. Use @ft.step."
            )
        afresh = {
            old: setup.code.identity(each, local=local) for old, (each, local) in code.items()
        }
        self.unstable = [
            f"{label}: the key derived from its code is not the one that it ran under, so "
            "something that it refers to changes while it runs. Pass that in as an argument."
            for label, origin in self._origins.items()
            if origin._replace(implementation=afresh[origin.implementation].address).key
            != self.pins[label].key
        ]
        self.dependencies = {
            label.removeprefix("package "): version
            for identity in (
                setup.code.identity(setup.agent, packages=setup.packages),
                *afresh.values(),
            )
            for label, version in identity.parts.items()
            if label.startswith("package ")
        }

    def derived(
        self, platform: str, theirs: dict[str, Pin], ours: dict[str, Pin]
    ) -> Iterator[tuple[str, Pin]]:
        """Another platform's pins under today's code. `ours` are this platform's old ones."""
        for label, origin in self._origins.items():
            pinned = theirs.get(label)
            # Arguments that came from a platform's own bytes stay that platform's.
            if pinned and (label not in ours or pinned.arguments != ours[label].arguments):
                origin = origin._replace(arguments=pinned.arguments)
            key = origin._replace(platform=origin.platform and platform).key
            yield (
                label,
                Pin(key=key, arguments=origin.arguments, output=pinned.output if pinned else None),
            )

    def _execute(self, runner: Runner, job: Job) -> None:
        done = runner(job)
        self.spent += float(done.spend)
        if done.run is None or done.run.status != "completed":
            raise done.fault or StudyError(
                f"The baseline did not complete a pinned task: {done.run and done.run.error}. Mend "
                "that, then pin again."
            )
        values = (result.value() or {} for result in runner.step_cache.drain())
        entries = {v["key"]: StepEntry.from_json(v) for v in values if v["kind"] == "step"}
        calls: Counter[str] = Counter()
        for step in (*done.run.steps, *done.run.scorer_steps):
            if entry := entries.get(step.key):
                calls[step.name] += 1
                label = f"{job.task.id[:8]}/{step.name}#{calls[step.name]}"
                output = address_of_text("output", without_modules(entry.value))[:16]
                self.pins[label] = Pin(
                    key=step.key, arguments=entry.origin.arguments, output=output
                )
                self._origins[label] = entry.origin


def _tasks(setup: Setup, old: PinFile | None) -> list[Task]:
    """The pinned tasks that are left, made up with others. None is held out."""
    kept = set(old.tasks if old else ())
    chosen = sorted(setup.tasks.search, key=lambda task: task.id not in kept)[:_TASKS]
    return sorted(chosen, key=lambda task: task.id)


def _dependencies(old: PinFile | None, installed: dict[str, str]) -> Iterator[str]:
    for name, version in old.dependencies.items() if old else ():
        if installed.get(name, version) != version:
            yield (
                f"{name} {installed[name]} is installed, but the pins were made with {version}. "
                "Install that, or start the file anew, without other platforms, with --reset."
            )


def _stale(old: dict[str, dict[str, Pin]], new: dict[str, dict[str, Pin]], here: str) -> list[str]:
    if here not in old:
        return [f"The platform {here} has no pins. Run `fairtrial pin` on it."]
    problems = []
    for platform in sorted(old):
        for label in sorted(old[platform].keys() | new[platform].keys()):
            was, now = old[platform].get(label), new[platform].get(label)
            if was is None or now is None or was.key != now.key:
                what = (
                    "is not pinned" if was is None else "is no longer called" if now is None else ""
                )
                problems.append(f"{label} on {platform} {what or 'has a stale key'}. Pin again.")
    return problems


def _moved(old: dict[str, Pin], new: dict[str, Pin]) -> list[str]:
    return [
        f"{label} has another output than the pinned one. If that is meant, pin with --accept."
        for label, pinned in sorted(old.items())
        if label in new and pinned.output not in (None, new[label].output)
    ]


def _read(file: Path) -> PinFile | None:
    try:
        return PinFile.model_validate(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        why = (
            "it has other fields or a newer format" if isinstance(error, ValidationError) else error
        )
        raise InputError(
            f"{file} cannot be read as pins: {why}. Restore it, or write it anew with --reset."
        ) from None


def _write(file: Path, text: str) -> None:
    draft = file.with_name(f"{file.name}.new")
    try:
        draft.write_bytes(text.encode())
        draft.replace(file)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}. Name another.") from None
