"""`@ft.step`."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast, overload

from fairtrial.core.checks import names
from fairtrial.core.errors import InputError
from fairtrial.metering.context import FRAME, Frame, SeedSource, current
from fairtrial.steps.cache import StepCache
from fairtrial.steps.call import StepCall
from fairtrial.steps.declaration import Reprice, Step

F = TypeVar("F", bound=Callable[..., Any])


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *,
    seed: SeedSource = ...,
    name: str | None = ...,
    version: str | None = ...,
    files: Iterable[str | os.PathLike[str]] = ...,
    packages: Iterable[str] = ...,
    platform: bool = ...,
    ignore: Iterable[str] = ...,
) -> Callable[[F], F]: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    seed: SeedSource = SeedSource.EXTERNAL,
    name: str | None = None,
    version: str | None = None,
    files: Iterable[str | os.PathLike[str]] = (),
    packages: Iterable[str] = (),
    platform: bool = False,
    ignore: Iterable[str] = (),
) -> Any:
    """Make a function a step: inside a study, each piece of its work is paid for once.

    A reused step does not run, so it must have no side effect that the agent relies on. Outside a
    study it is the plain function.

    Args:
        seed: Where its randomness comes from, which decides who may share its result.
        name: By default the function's.
        version: Change it when the step changes in a way that its code does not show.
        files: Data files that it reads.
        packages: Packages whose version changes what it does.
        platform: Whether its bytes depend on the operating system or the processor.
        ignore: Parameters that have no bearing on its result, such as a logger.
    """
    if not isinstance(seed, SeedSource):
        raise InputError(
            f"seed is {seed!r}, but it says where a step's randomness comes from. Give one of "
            f"{', '.join(f'ft.SeedSource.{each.name}' for each in SeedSource)}."
        )
    declared = {
        "seed": seed.value,
        "name": name,
        "version": version,
        "files": names("files", files),
        "packages": names("packages", packages),
        "platform": bool(platform),
        "ignore": names("ignore", ignore),
    }

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        return _wrap(Step(function, declared), declared)

    return decorate if function is None else decorate(function)


def model_step(reprice: Reprice) -> Callable[[F], F]:
    """For a metered call, sync or async. Its parameter `means` is no part of its key."""
    declared = {"seed": SeedSource.EXTERNAL.value, "name": "model call", "ignore": ("means",)}

    def decorate(function: F) -> F:
        function.__name__ = "model_call"  # its identity, so both kinds share their results
        made = Step(function, declared)
        made.reprice = reprice
        return cast(F, _wrap(made, declared))

    return decorate


def _wrap(made: Step, declared: dict[str, Any]) -> Callable[..., Any]:
    function = made.function
    made.wrapper = _async(made) if inspect.iscoroutinefunction(function) else _sync(made)
    functools.update_wrapper(made.wrapper, function)
    vars(made.wrapper)["__fairtrial_declared__"] = declared
    return made.wrapper


def _finder(step: Step) -> Callable[[], Frame | None]:
    """In a thread of no run, a pure step just runs. An outside call would be paid for twice."""
    return current if step.seed is SeedSource.EXTERNAL else FRAME.get


def _sync(step: Step) -> Callable[..., Any]:
    find_frame = _finder(step)

    def call(*args: Any, **kwargs: Any) -> Any:
        frame = find_frame()
        if (
            frame is None
            or frame.attempt.ended
            or not isinstance(frame.attempt.step_cache, StepCache)
        ):
            return step.function(*args, **step.unstudied(kwargs))
        return StepCall(frame.attempt.step_cache, step, frame, args, kwargs).result()

    return call


def _async(step: Step) -> Callable[..., Any]:
    find_frame = _finder(step)

    async def call(*args: Any, **kwargs: Any) -> Any:
        frame = find_frame()
        if (
            frame is None
            or frame.attempt.ended
            or not isinstance(frame.attempt.step_cache, StepCache)
        ):
            return await step.function(*args, **step.unstudied(kwargs))
        return await StepCall(frame.attempt.step_cache, step, frame, args, kwargs).awaited()

    return call
