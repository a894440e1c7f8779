"""What follows for a run that made a model call around the meter, or made none at all.

A run may account for such a call itself: with `ft.charge`, with `ft.model_call`, or by returning
its cost. Otherwise its cost is unknown. That stops the study if the goal or a limit needs the
cost, since the config that hides most would win. Elsewhere it is a warning.

Only a run that completes can stop the study. One that crashes may not have reached its `ft.charge`.
"""

from collections.abc import Collection, Iterable

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST
from fairtrial.core.trace import UnmeteredCall
from fairtrial.metering.context import Frame, Interceptor

_USED_BY_MODEL_CALLS = (COST, "tokens", "model_calls")


def unaccounted_call(root: Frame) -> UnmeteredCall | None:
    """A call that the attempt made around the meter, unless the attempt has charged a cost."""
    if COST in charged_metrics(root):
        return None
    return root.unmetered or root.attempt.stray_call


def charged_metrics(root: Frame) -> set[str]:
    """The metrics that the attempt has given to `ft.charge`."""
    return {name for call in root.calls if call.boundary == "charge" for name in call.usage}


def check_not_needed(
    call: UnmeteredCall, needed: Iterable[str], reported: Collection[str], *, metered: bool
) -> None:
    """Stop the study if it needs a metric that the call used, and that the run has not reported."""
    for metric in needed:
        if metric in _USED_BY_MODEL_CALLS and metric not in reported:
            raise InputError(
                f"{_describe('agent', call)}, so the run's {metric} is unknown, and the study's "
                f"goal or a limit depends on it. {_remedy(call, metered)}"
            )


def unmetered_warning(who: str, call: UnmeteredCall, *, metered: bool) -> str:
    return (
        f"{_describe(who, call)}. What it costs is unknown, and is missing from the study's "
        f"spend and its budget. {_remedy(call, metered)}"
    )


def reply_cache_warnings(metrics: Collection[str], interceptor: Interceptor) -> list[str]:
    """For a run that shows no model call and no cost, a warning for each reply cache that is on."""
    if any(name in metrics for name in _USED_BY_MODEL_CALLS):
        return []
    return [
        f"A run made no model call. The likely cause is {framework}'s reply cache, which makes "
        f"configs look free and repetitions identical. Turn it off with {switch}; the study "
        "reuses metered calls itself."
        for framework, switch in interceptor.reply_caches().items()
    ]


def _describe(who: str, call: UnmeteredCall) -> str:
    return f"The {who} called {call.endpoint} around the meter, from {call.line}"


def _remedy(call: UnmeteredCall, metered: bool) -> str:
    if call.by_program:
        return (
            "Have the program take its base URL from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
            "GOOGLE_GEMINI_BASE_URL, and set that variable to the provider's. Or have it print "
            "its cost, and call it from a function that gives that to ft.charge."
        )
    by_hand = "report the call's cost with ft.charge or ft.model_call"
    if metered:
        return (
            "metered=True does not reach that call. Make it with an SDK, httpx, aiohttp, "
            f"requests or urllib, on a thread that the run starts, or {by_hand}."
        )
    return f"Give the study metered=True, wrap the client in ft.metered, or {by_hand}."
