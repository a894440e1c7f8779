"""What is declared of a step, and how a call's arguments bind to it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.metering.context import FRAME, SeedSource
from fairtrial.steps.entry import StepEntry

RNG = "rng"
Reprice = Callable[[tuple[Any, ...], StepEntry], StepEntry]


class Step:
    """A function with its declaration."""

    def __init__(self, function: Callable[..., Any], declared: dict[str, Any]) -> None:
        if isinstance(function, classmethod | staticmethod | property):
            raise InputError(f"@ft.step is above @{type(function).__name__}. Swap the two.")
        if not callable(function) or isinstance(function, type):
            raise InputError(
                f"@ft.step was given {function!r:.80}, but it goes directly on a function. Options "
                "are keywords, as in @ft.step(seed=ft.SeedSource.NONE)."
            )
        self.function = self.wrapper = function
        self.name: str = declared["name"] or getattr(function, "__name__", type(function).__name__)
        self.seed = SeedSource(declared["seed"])
        self.made_in_run = FRAME.get() is not None
        self.reprice: Reprice | None = None  # only a metered call has one
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"The step {self.name} yields, which cannot be stored. Return a list.")
        parameters = dict(inspect.signature(function).parameters)
        self._ignored = frozenset(declared["ignore"])
        self._check(parameters)
        if self.seed is SeedSource.EXECUTOR:
            del parameters[RNG]
        self._signature = inspect.Signature(list(parameters.values()))
        self._names = tuple(parameters)
        self._plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        self._more = next(
            (n for n, each in parameters.items() if each.kind is each.VAR_KEYWORD), ""
        )
        self.owner = self._names[0] if self._names[:1] in (("self",), ("cls",)) else None

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each argument that bears on the result, by name, with defaults applied."""
        if self._plain and not kwargs and len(args) == len(self._names):
            bound = dict(zip(self._names, args, strict=True))
        else:
            try:
                call = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
            call.apply_defaults()
            bound = call.arguments
            if self._more:
                bound[self._more] = dict(sorted(bound[self._more].items()))
        for name in self._ignored:
            bound.pop(name, None)
        return bound

    def unstudied(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keywords for a call outside a study."""
        if self.seed is SeedSource.EXECUTOR and RNG not in kwargs:
            return kwargs | {RNG: np.random.default_rng()}
        return kwargs

    def _check(self, parameters: dict[str, inspect.Parameter]) -> None:
        if unknown := self._ignored - parameters.keys():
            raise InputError(
                f"ignore= names {min(unknown)!r}, but the step {self.name} takes only "
                f"({', '.join(parameters)}). Correct the name."
            )
        last = RNG in parameters and (
            parameters[RNG].kind is inspect.Parameter.KEYWORD_ONLY or [*parameters][-1] == RNG
        )
        if self.seed is SeedSource.EXECUTOR and not last:
            raise InputError(
                f"The step {self.name} has seed=EXECUTOR, so it is handed a generator. End its "
                "parameters with `*, rng`."
            )
        seeds = [name for name in parameters if name not in self._ignored]
        if self.seed is SeedSource.PARAM and not any("seed" in name.lower() for name in seeds):
            raise InputError(
                f"The step {self.name} has seed=PARAM, but none of its parameters has `seed` in "
                "its name. Add one, or if it has no randomness declare seed=ft.SeedSource.NONE."
            )
