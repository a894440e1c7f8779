"""What is declared of a step, and how a call's arguments bind to it."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.metering.context import FRAME, SeedSource
from fairtrial.steps.entry import StepEntry

RNG_PARAMETER = "rng"

# Takes a stored model call and the arguments of the call at hand. Gives the entry at today's price.
Reprice = Callable[..., StepEntry]


class StepDeclaration:
    """A function with the options that `@ft.step` was given for it, checked against each other."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: dict[str, Any],
        reprice: Reprice | None = None,
        timeout: Callable[..., float] | None = None,
    ) -> None:
        _check_is_function(function)
        self.function = function
        self.wrapper = function  # the decorator puts in the function that users call
        self.name: str = options["name"] or getattr(function, "__name__", type(function).__name__)
        self.qualified_name: str = getattr(function, "__qualname__", None) or self.name
        self.seed = SeedSource(options["seed"])
        self.made_in_run = FRAME.get() is not None  # then its closure may hold the config
        self.reprice = reprice
        self.timeout = timeout  # gives a model call's, from its arguments
        self.is_model_call = reprice is not None  # a single request of a metered client
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"The step {self.name} yields, which cannot be stored. Return a list.")

        parameters = dict(inspect.signature(function).parameters)
        self._ignored = frozenset(options["ignore"])
        self._check_ignored(parameters)
        if self.seed is SeedSource.PARAM:
            self._check_takes_seed(parameters)
        if self.seed is SeedSource.EXECUTOR:
            self._check_takes_generator(parameters)
            del parameters[RNG_PARAMETER]

        self._signature = inspect.Signature(list(parameters.values()))
        self._names = tuple(parameters)
        self._all_positional = all(
            parameter.kind is Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters.values()
        )
        self._var_keyword: str | None = None
        for name, parameter in parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                self._var_keyword = name
        self.owner_parameter: str | None = None
        if self._names and self._names[0] in ("self", "cls"):
            self.owner_parameter = self._names[0]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each argument that bears on the result, by name, with defaults applied."""
        if self._all_positional and not kwargs and len(args) == len(self._names):
            # The commonest call skips `Signature.bind`, which is slow beside the rest of a hit.
            arguments = dict(zip(self._names, args, strict=True))
        else:
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
            bound.apply_defaults()
            arguments = bound.arguments
            if self._var_keyword is not None:  # the order of keywords must not change the key
                arguments[self._var_keyword] = dict(sorted(arguments[self._var_keyword].items()))
        for name in self._ignored:
            arguments.pop(name, None)
        return arguments

    def call_directly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function as it is called outside a study, with nothing stored or reused."""
        if self.seed is SeedSource.EXECUTOR and RNG_PARAMETER not in kwargs:
            kwargs = kwargs | {RNG_PARAMETER: np.random.default_rng()}
        return self.function(*args, **kwargs)

    def _check_ignored(self, parameters: dict[str, Parameter]) -> None:
        if unknown := self._ignored - parameters.keys():
            raise InputError(
                f"ignore= names {min(unknown)!r}, but the step {self.name} takes only "
                f"({', '.join(parameters)}). Correct the name."
            )

    def _check_takes_seed(self, parameters: dict[str, Parameter]) -> None:
        if not any("seed" in name.lower() for name in parameters.keys() - self._ignored):
            raise InputError(
                f"The step {self.name} has seed=PARAM, but none of its parameters has `seed` in "
                "its name. Add one, or if it has no randomness declare seed=ft.SeedSource.NONE."
            )

    def _check_takes_generator(self, parameters: dict[str, Parameter]) -> None:
        if RNG_PARAMETER in parameters:
            # Anywhere else, it would take one of the caller's positional arguments.
            is_last = list(parameters)[-1] == RNG_PARAMETER
            if is_last or parameters[RNG_PARAMETER].kind is Parameter.KEYWORD_ONLY:
                return
        raise InputError(
            f"The step {self.name} has seed=EXECUTOR, so it is handed a generator. End its "
            "parameters with `*, rng`."
        )


def _check_is_function(function: object) -> None:
    if isinstance(function, classmethod | staticmethod | property):
        raise InputError(f"@ft.step is above @{type(function).__name__}. Swap the two.")
    if not callable(function) or isinstance(function, type):
        raise InputError(
            f"@ft.step was given {function!r:.80}, but it goes directly on a function. Options "
            "are keywords, as in @ft.step(seed=ft.SeedSource.NONE)."
        )
