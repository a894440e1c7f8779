"""A study's settings, after they have been checked."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast, get_args

from pydantic import BaseModel

from fairtrial.core.address import address, canonical
from fairtrial.core.budget import Budget
from fairtrial.core.checks import number
from fairtrial.core.draws import Stream, keyed_order, study_stream
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import COST
from fairtrial.core.records.options import Canary, Thresholds
from fairtrial.core.space import Space
from fairtrial.core.tasks import Task, TaskSet
from fairtrial.execution.code import Code, Settings
from fairtrial.execution.outages import type_name
from fairtrial.identity import identify_methods
from fairtrial.rollout.log import adopted
from fairtrial.search.experts.builtin import Shortlist, default_experts
from fairtrial.search.experts.panel import check_experts
from fairtrial.search.experts.seam import Expert
from fairtrial.steps.cache import Resume
from fairtrial.steps.keys import PLATFORM_PART, fingerprint
from fairtrial.store import Store
from fairtrial.store.events import Subject

Errors = type[BaseException] | Iterable[type[BaseException]]


@dataclass(frozen=True, kw_only=True)
class Setup(Settings):
    """What `Study` was given. Inner code trusts it."""

    name: str
    agent: Callable[..., Any]
    score: Callable[..., Any] | None
    space: Space
    tasks: TaskSet
    held_out_share: float | None
    group_by: str | None
    goal: Goal
    budget: Budget | None
    limits: Limits | Callable[[Any], Limits | None] | None
    baseline_limits: Limits | None
    repetitions: int
    retry_on: tuple[type[BaseException], ...]
    retries: int
    fail_on: tuple[type[BaseException], ...]
    experts: tuple[Expert, ...]
    lookahead: int
    seed: int
    workers: int
    executor: Any
    timeout: float
    resume: Resume
    proof_shares_steps: bool
    store: str | Path
    thresholds: Thresholds
    canary: Canary
    shortlist: int
    synthetic: bool
    cache_condition: str
    versions: dict[str, str]
    files: tuple[Path, ...]
    packages: tuple[str, ...]

    @property
    def stream(self) -> Stream:
        return study_stream(self.seed)

    @property
    def baseline(self) -> dict[str, Any]:
        return self.space.dump(self.space.baseline)

    @property
    def real_failures(self) -> tuple[str, ...]:
        return tuple(sorted(map(type_name, self.fail_on)))

    @property
    def held_out(self) -> tuple[int, str]:
        """How many tasks are held out, and one address for them all."""
        ids = [task.id for task in self.tasks.held_out]
        return len(ids), address("tasks", ids)

    def adopting(self, store: Store | None) -> Self:
        """With the baseline that adoptions have led to, from the one that the study names."""
        setup = self
        for release in adopted(store, self.name) if store else ():
            if release.baseline.id == setup.space.baseline_id:
                space, limits = (
                    Space(setup.space.load(release.candidate.config)),
                    release.candidate.loaded_limits(),
                )
                setup = replace(setup, space=space, baseline_limits=limits)
        return setup

    def require_budget(self, instead: Budget | None = None) -> Budget:
        if (budget := self.budget or instead) is None:
            raise InputError("The study has no budget. Give it one: budget=ft.Budget(usd=50).")
        return budget

    def search_order(self) -> list[Task]:
        """The search tasks, in the order in which every config meets them."""
        by_id = {task.id: task for task in self.tasks.search}
        return [by_id[each] for each in keyed_order(self.stream, "search", by_id)]

    @property
    def code(self) -> Code:
        version = canonical(self.versions) if self.versions else None
        return Code(self.agent, self.score, self.space.model, version, self.files, self.packages)

    def subject(self, restarts: int) -> Subject:
        """Read from the code as it is now, which in a notebook may not be as it was."""
        identities = self.code.identities()
        bound = any(PLATFORM_PART in each.parts for each in identities)
        system = address(
            "system",
            {
                "code": [
                    each.address for each in (*identities, identify_methods(self.space.model))
                ],
                "platform": fingerprint() if bound else None,
                "stream": self.stream,
                **({"timeout": self.timeout} if math.isfinite(self.timeout) else {}),
                "restart": [self.name, restarts] if restarts else None,
            },
        )
        rules = [
            self.goal.to_json(),
            self.repetitions,
            self.group_by,
            self.real_failures,
            self.proof_shares_steps,
            self.thresholds.address_as("thresholds"),
            self.synthetic,
            self.cache_condition,
        ]
        limits = self._address(self.baseline_limits), self._address(self.limits)
        question = address("question", [system, self.baseline, limits, *rules])
        experts = [self._describe(expert) for expert in self.experts]
        design = address("design", [question, self.space.describe(), experts])
        baseline = self.space.baseline_id
        return Subject(
            system=system, baseline=baseline, limits=limits, question=question, design=design
        )

    def limits_of(self, config: BaseModel) -> Limits | None:
        """A candidate's limits."""
        if not callable(self.limits):
            return self.limits
        try:
            limits = self.limits(config.model_copy(deep=True))
        except Exception as error:
            raise InputError(f"limits= raised {error!r} for {config!r:.200}. Mend it.") from error
        return checked_limits(f"What limits= returns for {config!r:.120}", limits)

    def _address(self, limits: object) -> str | None:
        if isinstance(limits, Limits):
            return address("limits", limits.to_json())
        return None if limits is None else self.code.identity(limits).address

    def _describe(self, expert: Expert) -> object:
        listed = expert.check(self.space) if isinstance(expert, Shortlist) else None
        return [expert.name, listed, str(getattr(expert, "model", ""))]


def checked_goal(
    minimize: object,
    maximize: object,
    margin: object,
    alpha: object,
    ceiling: object,
    guardrails: object,
) -> Goal:
    """The goal that these options state."""
    ceilings, rises = _by_metric("ceiling", ceiling), _by_metric("guardrails", guardrails)
    if len(ceilings) > (maximize is not None):
        raise InputError(
            f'ceiling is {ceiling!r}, but it caps one metric under maximize="quality". To hold '
            "other metrics near the baseline's, use guardrails=."
        )
    if (level := number("alpha", alpha, high=0.5)) == 0:
        raise InputError("alpha is 0, at which nothing can be proven. The usual level is 0.05.")
    if maximize is not None:
        if maximize != "quality" or minimize is not None:
            raise InputError(
                f"maximize={maximize!r} with minimize={minimize!r} is not a goal. Give either "
                'minimize= a metric, such as "cost_usd", or maximize="quality".'
            )
        return Goal(
            minimize=None,
            margin=0.0,
            alpha=level,
            ceiling=next(iter(ceilings.items()), None),
            guardrails=rises,
        )
    minimize = COST if minimize is None else minimize
    if not isinstance(minimize, str) or minimize in ("", "quality"):
        raise InputError(
            f"minimize is {minimize!r}, but it must name a metric, such as "
            '"cost_usd", "latency_ms" or "tokens". For quality, use maximize="quality".'
        )
    try:
        loss = number("margin", margin, high=0.99)
    except InputError as error:
        raise InputError(f"{error} It is a loss of quality: 0.05 is five points.") from None
    return Goal(minimize=minimize, margin=loss, alpha=level, guardrails=rises)


def _by_metric(option: str, given: object) -> dict[str, float]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(
        isinstance(n, str) and n != "quality" for n in given
    ):
        raise InputError(f'{option} is {given!r:.80}, but it must be like {{"cost_usd": 0.1}}.')
    return {name: number(f"{option}[{name!r}]", value) for name, value in given.items()}


def checked_function(role: str, function: object, *arguments: str) -> Callable[..., Any]:
    """`function`, if it can be called with `arguments`."""
    wanted = f"def {role}({', '.join(arguments)})"
    if not callable(function):
        raise InputError(f"The {role} is {function!r:.80}, but it must be a function: {wanted}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"The {role} yields, but it must return its result. Wrap it: {wanted}.")
    try:
        signature = inspect.signature(function)
        signature.bind(*arguments)
        if arguments[1:] and [*signature.parameters][:2] == [*arguments][::-1]:
            raise TypeError
    except ValueError:  # written in C, with no signature to read
        pass
    except TypeError:
        raise InputError(
            f"The {role} takes ({', '.join(signature.parameters)}), but it is called with "
            f"{' and '.join(arguments)}. Write it as {wanted}."
        ) from None
    return function


def checked_errors(name: str, given: Errors | None) -> tuple[type[BaseException], ...]:
    """One exception class or several, as a tuple."""
    kinds = tuple(given) if isinstance(given, Iterable) else (given,) if given else ()
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InputError(
            f"{name} is {given!r:.80}, but it must be exception classes, such as "
            "(TimeoutError, ConnectionError)."
        )
    return kinds


def checked_limits(name: str, limits: object) -> Limits | None:
    if limits is not None and not isinstance(limits, Limits):
        raise InputError(
            f"{name} is {limits!r:.80}, but it must be an ft.Limits, such as "
            "ft.Limits(max_cost_usd=0.10)."
        )
    return limits


def checked_resume(resume: object) -> Resume:
    if resume not in get_args(Resume):
        raise InputError(f"resume is {resume!r:.80}. Use 'auto', 'require' or 'forbid'.")
    return cast(Resume, resume)


def checked_budget(budget: object) -> Budget | None:
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(
            f"budget is {budget!r:.80}, but it must be an ft.Budget, such as ft.Budget(usd=50) "
            "or ft.Budget(runs=2000)."
        )
    return budget


def checked_experts(given: Iterable[Expert] | None, space: Space) -> tuple[Expert, ...]:
    """The experts, if each can be told from the others and there is something to suggest."""
    if given is None:
        if not space.dimensions:
            raise InputError(
                f"{space.model.__name__} has nothing to vary. Give a field choices, as in "
                'Literal["small", "large"], or both bounds, as in Field(8, ge=1, le=20); or list '
                "configs yourself with experts=[fairtrial.search.Shortlist([...])]."
            )
        return tuple(default_experts())
    experts = tuple(given) if isinstance(given, Iterable) else (given,)
    if not experts:
        raise InputError("experts is empty. Leave it out to use the built-in ones.")
    check_experts(experts, space)
    return experts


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
    if problem := canary.problem(margin=goal.margin, strict=thresholds.strict):
        raise InputError(problem)
    return canary
