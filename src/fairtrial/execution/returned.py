"""Checks on what an agent or a scorer returns. Each refusal stops the study as wrong input."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST, Outcome
from fairtrial.execution.jobs import AgentPart

# An agent may round its total, so that it is a little below the sum of its charges.
_LEAST_SHARE_OF_CHARGES = 0.9
_ROUNDING_USD = 0.00005


def with_quality(value: Any, *, who: str, remedy: str) -> Outcome:
    """What the agent or the scorer returned, as an outcome that has a quality."""
    if isinstance(value, Outcome):
        if value.quality is not None:
            return value
    elif hasattr(value, "__float__"):
        return Outcome(quality=value)
    raise InputError(
        f"{who} returned {value!r:.120}, which holds no quality. "
        f"{remedy} a number from 0 to 1 or ft.Outcome(quality=...)."
    )


def check_agreement(scorer_outcome: Outcome, agent_metrics: dict[str, float]) -> None:
    for name, value in scorer_outcome.reported().items():
        if name in agent_metrics and abs(agent_metrics[name] - value) > 1e-9 * abs(value):
            raise InputError(
                f"The scorer reports {name}={value:g} for a run in which the agent reported "
                f"{agent_metrics[name]:g}. An Outcome's metrics are the agent's: leave {name} out, "
                "and report a judge's own bill with ft.charge inside the scorer."
            )


def check_covers_charges(outcome: Outcome, agent: AgentPart) -> None:
    """Refuses a total that is below the agent's own charges, which it would silently replace."""
    charged = agent.metrics.get(COST)
    # A total may well undercut the list price of metered calls, by a discount.
    if charged is None or agent.cost_bases != ("user_reported",):
        return
    total = outcome.reported().get(COST)
    if total is not None and total < _LEAST_SHARE_OF_CHARGES * charged - _ROUNDING_USD:
        raise InputError(
            f"The agent returned an Outcome with cost_usd={total:g}, but it had charged "
            f"{charged:g} in that run. An Outcome's cost is the run's total, and is not added to "
            "the charges: report every cost with ft.charge, and leave cost_usd out."
        )


def check_not_negative(metrics: dict[str, float], claimed: Sequence[str]) -> None:
    for name in claimed:
        if metrics.get(name, 0) < 0:
            raise InputError(
                f"{name} is {metrics[name]}, but a metric in the goal cannot be negative. "
                "Shift it so that its least value is 0."
            )


def without_quality(value: object) -> Outcome:
    """What a scorer returned for an unlabelled input, where a label or the judge gives quality."""
    if not isinstance(value, Outcome):
        raise InputError(
            f"The scorer returned {value!r:.80} for an unlabelled input, but scored_by has it give "
            "further scores there. Return ft.Outcome(scores={...})."
        )
    return dataclasses.replace(value, quality=None)
