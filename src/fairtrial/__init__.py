"""Find a better config of an AI agent, prove it on held-out tasks, and roll it out safely."""

from importlib import import_module
from typing import TYPE_CHECKING

from fairtrial.core.version import VERSION
from fairtrial.reads import hooks as _hooks

if TYPE_CHECKING:
    from fairtrial.api.checking import Check
    from fairtrial.api.comparing import Comparison, compare
    from fairtrial.api.results import Found, Result, Summary
    from fairtrial.api.serving import Rollout
    from fairtrial.api.study import Study
    from fairtrial.core.budget import Budget, Spent
    from fairtrial.core.draws import keyed_uniform
    from fairtrial.core.errors import (
        FairtrialError,
        InputError,
        LimitReached,
        Retry,
        StoreError,
        StudyError,
        WorkerLost,
    )
    from fairtrial.core.goal import Reason
    from fairtrial.core.limits import Limits
    from fairtrial.core.outcome import Outcome
    from fairtrial.core.records.options import Canary, Thresholds
    from fairtrial.core.space import Log
    from fairtrial.core.unlabelled import Unlabelled
    from fairtrial.engine.planning import Plan
    from fairtrial.integrations.gepa_expert import GepaExpert
    from fairtrial.integrations.metering.client import metered
    from fairtrial.integrations.metering.prices import Price
    from fairtrial.integrations.model_expert import ModelExpert
    from fairtrial.integrations.optuna_expert import OptunaExpert
    from fairtrial.integrations.programs.command import Command
    from fairtrial.metering.calls import charge, iteration, model_call, retrying, tool
    from fairtrial.metering.context import SeedSource
    from fairtrial.steps.decorator import step
    from fairtrial.steps.draws import draw, draw_seed, repetition, stream

__version__ = VERSION

# From here on, so that what the rest of the user's module reads as it loads is seen.
_hooks.install()

# Loaded on first use, so that a service or `--help` pays only for what it needs.
_HOMES = {
    "api.checking": ("Check",),
    "api.comparing": ("Comparison", "compare"),
    "core.budget": ("Budget", "Spent"),
    "core.draws": ("keyed_uniform",),
    "core.errors": (
        "FairtrialError",
        "InputError",
        "LimitReached",
        "Retry",
        "StoreError",
        "StudyError",
        "WorkerLost",
    ),
    "core.records.options": ("Canary", "Thresholds"),
    "core.goal": ("Reason",),
    "core.outcome": ("Outcome",),
    "core.space": ("Log",),
    "core.unlabelled": ("Unlabelled",),
    "integrations.gepa_expert": ("GepaExpert",),
    "integrations.optuna_expert": ("OptunaExpert",),
    "integrations.programs.command": ("Command",),
    "metering.calls": ("charge", "iteration", "model_call", "retrying", "tool"),
    "core.limits": ("Limits",),
    "integrations.metering.client": ("metered",),
    "integrations.metering.prices": ("Price",),
    "integrations.model_expert": ("ModelExpert",),
    "api.serving": ("Rollout",),
    "metering.context": ("SeedSource",),
    "steps.draws": ("draw", "draw_seed", "repetition", "stream"),
    "steps.decorator": ("step",),
    "engine.planning": ("Plan",),
    "api.results": ("Found", "Result", "Summary"),
    "api.study": ("Study",),
}

__all__ = [
    "Budget",
    "Canary",
    "Check",
    "Command",
    "Comparison",
    "FairtrialError",
    "Found",
    "GepaExpert",
    "InputError",
    "LimitReached",
    "Limits",
    "Log",
    "ModelExpert",
    "OptunaExpert",
    "Outcome",
    "Plan",
    "Price",
    "Reason",
    "Result",
    "Retry",
    "Rollout",
    "SeedSource",
    "Spent",
    "StoreError",
    "Study",
    "StudyError",
    "Summary",
    "Thresholds",
    "Unlabelled",
    "WorkerLost",
    "charge",
    "compare",
    "draw",
    "draw_seed",
    "iteration",
    "keyed_uniform",
    "metered",
    "model_call",
    "repetition",
    "retrying",
    "step",
    "stream",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
