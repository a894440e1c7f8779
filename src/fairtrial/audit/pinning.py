"""Pins each step's key and output on a few tasks, so that a refactor cannot move them unseen.

A key that moves makes users pay for a step again. An output that moves under the same key means
that stored results are stale. The pin file, which users commit, shows either in review.

A key can depend on the platform, so the file has a set of pins for each one. Only the local
platform can be run. The others' keys are derived from the local calls, and their outputs are left
as they were. If anything is in doubt, the file is not written at all.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fairtrial.audit.sampling_steps import StepSample, sample_steps
from fairtrial.core.errors import InputError
from fairtrial.core.record import Record
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.steps import keys

_TASK_COUNT = 3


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


_PinsByLabel = dict[str, Pin]


def pin(setup: Setup, file: Path, *, check: bool, accept: bool, reset: bool) -> Pinned:
    """Runs the baseline and writes `file`, or with `check` only compares with it."""
    if check and (accept or reset or not file.exists()):
        raise InputError(f"A check only reads {file}, which must exist. Write it with `pin` first.")
    old_file = PinFile(tasks=(), dependencies={}, platforms={})
    if not reset:
        old_file = _read(file) or old_file

    tasks = _tasks_to_pin(setup, old_file)
    sample = sample_steps(setup, tasks)
    if not sample.calls:
        raise InputError("The baseline calls no step, so there is nothing to pin. Use @ft.step.")

    local = keys.fingerprint()
    other_platforms = sorted(old_file.platforms.keys() - {local})
    old_local_pins = old_file.platforms.get(local, {})
    platforms = {local: _local_pins(sample)}
    for platform in other_platforms:
        old_pins = old_file.platforms[platform]
        platforms[platform] = _derived_pins(sample, platform, old_pins, old_local_pins)

    # Under other dependencies or with unstable keys, differences from the file mean nothing.
    problems = [*_changed_dependencies(old_file, sample.dependencies), *_unstable_keys(sample)]
    if not problems:
        if check:
            problems += _stale_keys(old_file.platforms, platforms, local)
        if not accept:
            problems += _changed_outputs(old_local_pins, platforms[local])

    written = not check and not problems
    if written:
        task_ids = tuple(task.id for task in tasks)
        _write(file, PinFile(tasks=task_ids, dependencies=sample.dependencies, platforms=platforms))
    return Pinned(
        file=str(file),
        platform=local,
        steps=len(sample.calls),
        other_platforms=tuple(other_platforms),
        spent_usd=sample.spent_usd,
        written=written,
        problems=tuple(problems),
    )


def _tasks_to_pin(setup: Setup, old_file: PinFile) -> list[Task]:
    """The pinned tasks that are still in the study, made up with others. None is held out."""
    pinned_first = sorted(setup.tasks.search, key=lambda task: task.id not in old_file.tasks)
    return sorted(pinned_first[:_TASK_COUNT], key=lambda task: task.id)


def _local_pins(sample: StepSample) -> _PinsByLabel:
    return {
        label: Pin(key=call.key, arguments=call.origin.arguments, output=call.output_digest)
        for label, call in sample.calls.items()
    }


def _derived_pins(
    sample: StepSample, platform: str, old_pins: _PinsByLabel, old_local_pins: _PinsByLabel
) -> _PinsByLabel:
    """Another platform's pins under the present code, given what it and this one had pinned."""
    pins = {}
    for label, call in sample.calls.items():
        origin = call.origin
        if origin.platform:
            origin = origin._replace(platform=platform)
        output = None
        if label in old_pins:
            old_pin = old_pins[label]
            output = old_pin.output
            # Arguments that differed between the platforms came from their own bytes, so they stay.
            old_local_pin = old_local_pins.get(label)
            if old_local_pin is None or old_local_pin.arguments != old_pin.arguments:
                origin = origin._replace(arguments=old_pin.arguments)
        pins[label] = Pin(key=origin.key, arguments=origin.arguments, output=output)
    return pins


def _changed_dependencies(old_file: PinFile, installed: Mapping[str, str]) -> Iterator[str]:
    for name, version in old_file.dependencies.items():
        if name in installed and installed[name] != version:
            yield (
                f"{name} {installed[name]} is installed, but the pins were made with {version}. "
                "Install that, or start the file anew, without other platforms, with --reset."
            )


def _unstable_keys(sample: StepSample) -> Iterator[str]:
    for label in sample.unstable:
        yield (
            f"{label}: the key derived from its code is not the one that it ran under, so "
            "something that it refers to changes while it runs. Pass that in as an argument."
        )


def _stale_keys(
    old: Mapping[str, _PinsByLabel], new: Mapping[str, _PinsByLabel], local: str
) -> Iterator[str]:
    if local not in old:
        yield f"The platform {local} has no pins. Run `fairtrial pin` on it."
        return
    for platform in sorted(old):
        old_pins = old[platform]
        new_pins = new[platform]
        for label in sorted(old_pins.keys() | new_pins.keys()):
            if label not in old_pins:
                yield f"{label} on {platform} is not pinned. Pin again."
            elif label not in new_pins:
                yield f"{label} on {platform} is no longer called. Pin again."
            elif old_pins[label].key != new_pins[label].key:
                yield f"{label} on {platform} has a stale key. Pin again."


def _changed_outputs(old_pins: _PinsByLabel, new_pins: _PinsByLabel) -> Iterator[str]:
    for label, old_pin in sorted(old_pins.items()):
        if label not in new_pins or old_pin.output is None:
            continue
        if old_pin.output != new_pins[label].output:
            yield (
                f"{label} has another output than the pinned one. If that is meant, pin with "
                "--accept."
            )


def _read(file: Path) -> PinFile | None:
    try:
        # From bytes, json also detects UTF-16 and a byte order mark, as editors on Windows write.
        return PinFile.model_validate(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except ValidationError:
        cause = "it has other fields or a newer format"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise InputError(
        f"{file} cannot be read as pins: {cause}. Restore it, or write it anew with --reset."
    )


def _write(file: Path, pins: PinFile) -> None:
    """Replaces the file at once, with the same bytes on every platform."""
    text = json.dumps(pins.to_json(), indent=1, sort_keys=True) + "\n"
    draft = file.with_name(f"{file.name}.new")
    try:
        draft.write_bytes(text.encode())
        draft.replace(file)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}. Name another.") from None
