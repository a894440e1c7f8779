"""`@ft.step`, and its variant for the requests of a metered client."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast, overload

from fairtrial.core.checks import names
from fairtrial.core.errors import InputError
from fairtrial.metering.context import FRAME, SeedSource, current
from fairtrial.steps.cache import StepCache
from fairtrial.steps.call import StepCall
from fairtrial.steps.declaration import Reprice, StepDeclaration
from fairtrial.steps.result import async_result_of, result_of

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
            f"{', '.join(f'ft.SeedSource.{source.name}' for source in SeedSource)}."
        )
    # These are hashed into the step's identity, so a new option must be left out when unset.
    options = {
        "seed": seed.value,
        "name": name,
        "version": version,
        "files": names("files", files),
        "packages": names("packages", packages),
        "platform": bool(platform),
        "ignore": names("ignore", ignore),
    }

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        return _wrap(StepDeclaration(function, options), options)

    return decorate if function is None else decorate(function)


def model_step(reprice: Reprice, timeout: Callable[..., float]) -> Callable[[F], F]:
    """Make a step of the function that sends a metered request, sync or async.

    The function's parameter `means` carries the connection, and is no part of the key. That name,
    those of its other parameters and the names below are all in the key of every stored reply.
    `timeout` takes the same arguments, and gives the seconds that the client will wait.
    """
    options = {"seed": SeedSource.EXTERNAL.value, "name": "model call", "ignore": ("means",)}

    def decorate(function: F) -> F:
        # fairtrial's functions are identified by name, so sync and async clients share replies.
        function.__name__ = "model_call"
        return cast(F, _wrap(StepDeclaration(function, options, reprice, timeout), options))

    return decorate


def _wrap(declaration: StepDeclaration, options: dict[str, Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        step_call = _begin_call(declaration, args, kwargs)
        if step_call is None:
            return declaration.call_directly(args, kwargs)
        return result_of(step_call)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        step_call = _begin_call(declaration, args, kwargs)
        if step_call is None:
            return await declaration.call_directly(args, kwargs)
        return await async_result_of(step_call)

    wrapper = call_async if inspect.iscoroutinefunction(declaration.function) else call
    functools.update_wrapper(wrapper, declaration.function)
    vars(wrapper)["__fairtrial_declared__"] = options
    declaration.wrapper = wrapper
    return wrapper


def _begin_call(
    declaration: StepDeclaration, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> StepCall | None:
    """The call as a step of the current run, or None outside a study."""
    # In a thread of no run, a pure step just runs. An external one would be paid for twice, and
    # `current` refuses it.
    frame = current() if declaration.seed is SeedSource.EXTERNAL else FRAME.get()
    if frame is None or frame.attempt.ended:
        return None
    cache = frame.attempt.step_cache
    if not isinstance(cache, StepCache):
        return None
    return StepCall(cache, declaration, frame, args, kwargs)
