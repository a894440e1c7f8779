"""Checks the options of a study once, where they enter. Inner code trusts what these return."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, cast, get_args

from fairtrial.core.budget import Budget
from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal, maximizes
from fairtrial.core.outcome import COST
from fairtrial.core.records.options import Canary, Thresholds
from fairtrial.core.space import Space
from fairtrial.engine.searching.examples import plain
from fairtrial.engine.setup import Setup
from fairtrial.search.experts.builtin import default_experts
from fairtrial.search.experts.panel import check_experts
from fairtrial.search.experts.seam import Expert
from fairtrial.search.experts.worked_examples import WorkedExamples
from fairtrial.steps.cache import Resume
from fairtrial.store import database_file, local_path

ErrorClasses = type[BaseException] | Iterable[type[BaseException]]


class _DefaultMargin(float):
    """Tells the default from the same number when a user gives it."""


DEFAULT_SPECULATION = 0.2
DEFAULT_MARGIN = _DefaultMargin(0.05)


def unused_margin(goal: Goal, margin: object) -> float | None:
    """The margin that a user gave, if the goal is to maximize and so has no use for it."""
    if goal.minimize is not None or goal.margin or isinstance(margin, _DefaultMargin):
        return None
    if isinstance(margin, Real) and margin:
        return float(margin)
    return None


def checked_goal(
    minimize: object,
    maximize: object,
    margin: object,
    alpha: object,
    ceiling: object,
    guardrails: object,
) -> Goal:
    """The goal that these options state."""
    ceilings = _by_metric("ceiling", ceiling)
    rises = _by_metric("guardrails", guardrails)
    if len(ceilings) > 1 or (ceilings and maximize is None):
        raise InputError(
            f'ceiling is {ceiling!r}, but it caps one metric under maximize="quality". To hold '
            "other metrics near the baseline's, use guardrails=."
        )
    level = number("alpha", alpha, high=0.5)
    if level == 0:
        raise InputError("alpha is 0, at which nothing can be proven. The usual level is 0.05.")
    if maximize is None:
        metric = None if minimize is False else _checked_metric(minimize)
        return Goal(minimize=metric, margin=_checked_margin(margin), alpha=level, guardrails=rises)
    if maximize != "quality" or minimize is not None:
        raise InputError(
            f"maximize={maximize!r} with minimize={minimize!r} is not a goal. Give either "
            'minimize= a metric, such as "cost_usd", or maximize="quality".'
        )
    only_ceiling = next(iter(ceilings.items()), None)
    return Goal(minimize=None, margin=0.0, alpha=level, ceiling=only_ceiling, guardrails=rises)


def _checked_metric(minimize: object) -> str:
    if minimize is None:
        return COST
    if not isinstance(minimize, str) or minimize in ("", "quality"):
        raise InputError(
            f"minimize is {minimize!r}, but it must name a metric, such as "
            '"cost_usd", "latency_ms" or "tokens". For better quality, use maximize="quality". '
            "To claim only that quality holds, use minimize=False."
        )
    return minimize


def _checked_margin(margin: object) -> float:
    try:
        return number("margin", margin, high=0.99)
    except InputError as error:
        raise InputError(f"{error} It is a loss of quality: 0.05 is five points.") from None


def _by_metric(option: str, given: object) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and name != "quality" for name in given
    ):
        raise InputError(f'{option} is {given!r:.80}, but it must be like {{"cost_usd": 0.1}}.')
    return {name: number(f"{option}[{name!r}]", value) for name, value in given.items()}


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InputError(f"name is {name!r:.80}, but it must be one line of text.")
    return name


def checked_store(store: object, folder: Path) -> str | Path:
    """A database URL, or a folder. A relative one is taken from `folder`."""
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        # An object that stands for a URL would show its password.
        shown = repr(store) if isinstance(store, str | int | None) else f"a {type(store).__name__}"
        raise InputError(f"store is {shown}, but it must be a folder or a database URL.")
    place: str = os.fspath(store)
    if "://" not in place:
        return local_path(place, folder)
    file = database_file(place)
    return f"sqlite:///{file}" if file else place


def checked_function(role: str, function: object, *arguments: str) -> Callable[..., Any]:
    """`function`, if it can be called with `arguments`."""
    wanted = f"def {role}({', '.join(arguments)})"
    if not callable(function):
        raise InputError(f"The {role} is {function!r:.80}, but it must be a function: {wanted}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"The {role} yields, but it must return its result. Wrap it: {wanted}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C, with no signature to read
        return function
    if not _accepts(signature, arguments):
        raise InputError(
            f"The {role} takes ({', '.join(signature.parameters)}), but it is called with "
            f"{' and '.join(arguments)}. Write it as {wanted}."
        )
    return function


def _accepts(signature: inspect.Signature, arguments: tuple[str, ...]) -> bool:
    """Whether it takes that many arguments, and does not name two of them the wrong way round."""
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    first_two = tuple(signature.parameters)[:2]
    return len(arguments) < 2 or first_two != arguments[::-1]


def checked_errors(name: str, given: ErrorClasses | None) -> tuple[type[BaseException], ...]:
    """One exception class or several, as a tuple."""
    if not given:
        return ()
    kinds = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InputError(
            f"{name} is {given!r:.80}, but it must be exception classes, such as "
            "(TimeoutError, ConnectionError)."
        )
    return kinds


def checked_flag(name: str, value: object) -> bool:
    """For a declaration that relaxes a check, where a truthy "no" must not count as True."""
    if not isinstance(value, bool):
        raise InputError(f"{name} is {value!r:.80}, but it must be True or False.")
    return value


def checked_keep_text(keep_text: object) -> int:
    try:
        if isinstance(keep_text, bool):  # True would keep one character
            raise InputError
        return whole("keep_text", keep_text)
    except InputError:
        raise InputError(
            f"keep_text is {keep_text!r:.80}, but it must be a number of characters, such as "
            "50_000, or 0 to keep none."
        ) from None


def checked_resume(resume: object) -> Resume:
    if resume not in get_args(Resume):
        raise InputError(f"resume is {resume!r:.80}. Use 'auto', 'require' or 'forbid'.")
    return cast(Resume, resume)


def checked_repetitions(repetitions: object) -> int:
    """How often search runs each task."""
    if not isinstance(repetitions, str):
        return whole("repetitions", repetitions, low=1)
    if repetitions != "auto":
        raise InputError(
            f'repetitions is {repetitions!r:.80}, but it must be a whole number or "auto".'
        )
    return 1


def checked_budget(budget: object) -> Budget | None:
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(
            f"budget is {budget!r:.80}, but it must be an ft.Budget, such as ft.Budget(usd=50) "
            "or ft.Budget(runs=2000)."
        )
    return budget


def checked_experts(given: Iterable[Expert] | None, space: Space) -> tuple[Expert, ...]:
    """The experts, if each can be told from the others. A space with no choices has none."""
    if given is None:
        return tuple(default_experts()) if space.dimensions else ()
    experts = tuple(given) if isinstance(given, Iterable) else (given,)
    if not experts:
        raise InputError("experts is empty. Leave it out to use the built-in ones.")
    check_experts(experts, space)
    return experts


def check_suits_worked_examples(setup: Setup) -> None:
    """Refuse now what would otherwise show only after search had paid for its first runs."""
    for expert in setup.experts:
        if isinstance(expert, WorkedExamples):
            expert._check_tasks(plain(task.content) for task in setup.tasks.search)


def checked_thresholds(given: object) -> Thresholds:
    if given in (None, "default", "strict"):
        return Thresholds(strict=given == "strict")
    if not isinstance(given, Thresholds):
        raise InputError(f'thresholds is {given!r:.80}. Give "strict", or an ft.Thresholds.')
    return given


def checked_canary(given: object, goal: Goal, thresholds: Thresholds) -> Canary:
    canary = Canary() if given is None else given
    if not isinstance(canary, Canary):
        raise InputError(f"canary is {given!r:.80}. Give one such as ft.Canary(share=0.1).")
    least = thresholds.min_quality if thresholds.strict else 0.0
    problem = canary.problem(
        margin=goal.margin, strict=thresholds.strict, min_quality=least, maximize=maximizes(goal)
    )
    if problem:
        raise InputError(problem)
    return canary
