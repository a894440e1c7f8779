"""Caps on one run."""

from dataclasses import dataclass, fields
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from fairtrial.core.address import address
from fairtrial.core.budget import exact
from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError

Mode = Literal["off", "shadow", "enforce"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Caps on one run. A call that would pass one is denied before it is made.

    In mode "enforce" the denial raises `LimitReached`. In "shadow" it is only recorded, and "off"
    checks nothing. `max_seconds` denies calls that would start after it.
    """

    max_model_calls: int | None = None
    max_tool_calls: int | None = None
    max_iterations: int | None = None
    max_retries: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    mode: Mode = "enforce"

    _released_fields = """
        max_model_calls max_tool_calls max_iterations max_retries max_tokens max_cost_usd
        max_seconds mode
    """

    def __post_init__(self) -> None:
        if self.mode not in ("off", "shadow", "enforce"):
            raise InputError(
                f"The limits' mode is {self.mode!r}. Use 'off', 'shadow' or 'enforce'."
            )
        for name, value in self.to_json().items():
            if name != "mode":
                check = number if name in ("max_cost_usd", "max_seconds") else whole
                object.__setattr__(self, name, check(name, value))

    def to_json(self) -> dict[str, Any]:
        """The mode and the caps that are set."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in given.items() if value is not None}

    @cached_property
    def address(self) -> str:
        """The caps' address. It omits the mode, so a shadow trial matches an enforced one."""
        return address("limits", self.to_json() | {"mode": None})

    @cached_property
    def caps(self) -> dict[str, Decimal]:
        """Each cap that is checked, by the name of the metric that it caps."""
        if self.mode == "off":
            return {}
        return {
            name.removeprefix("max_"): exact(cap)
            for name, cap in self.to_json().items()
            if name != "mode"
        }

    def enforced(self, metric: str) -> float | None:
        """The cap that holds every run's `metric`, if there is one."""
        # `max_seconds` only denies calls that start late, so a run may last longer than it.
        if self.mode != "enforce" or metric == "seconds" or metric not in self.caps:
            return None
        return float(self.caps[metric])
