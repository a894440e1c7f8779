"""A study's settings, after they have been checked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fairtrial.core.address import address, canonical
from fairtrial.core.budget import Amount, Budget
from fairtrial.core.draws import Stream, keyed_order, study_stream
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT
from fairtrial.core.limits import Limits
from fairtrial.core.records.labels import LabelPlan
from fairtrial.core.records.options import Canary, Thresholds
from fairtrial.core.records.proposal import Arm
from fairtrial.core.space import Space
from fairtrial.core.task_index import TaskIndex
from fairtrial.core.tasks import Task, TaskSet
from fairtrial.core.unlabelled import InputLog
from fairtrial.execution.code import DEFAULT_KEY_RULES, Code, KeyRules, Settings
from fairtrial.execution.outages import type_name
from fairtrial.metering.context import Interceptor
from fairtrial.search.experts.seam import Expert
from fairtrial.steps.cache import Resume


@dataclass(frozen=True, kw_only=True)
class Setup(Settings):
    """What `Study` was given. Its docstring describes each option."""

    name: str
    agent: Callable[..., Any]
    score: Callable[..., Any] | None
    space: Space
    tasks: TaskSet
    held_out_share: float | None
    group_by: str | None
    goal: Goal
    unused_margin: float | None  # one that was given beside `maximize`
    budget: Budget | None
    limits: Limits | Callable[[Any], Limits | None] | None
    baseline_limits: Limits | None
    repetitions: int  # under "auto", search's
    auto_repetitions: bool = False
    retry_on: tuple[type[BaseException], ...]
    retries: int
    production_retries: bool
    fail_on: tuple[type[BaseException], ...]
    experts: tuple[Expert, ...]
    lookahead: int
    speculation: float
    seed: int
    workers: int
    executor: Any
    timeout: float
    resume: Resume
    replay: bool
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
    interceptor: Interceptor
    key_rules: KeyRules = DEFAULT_KEY_RULES  # no option; see `released_keys`
    unwatched: tuple[str, ...] = ()
    keep_text: int = DEFAULT_KEEP_TEXT
    file: Path | None = None  # the one whose code made the study
    inputs: InputLog | None = None  # if they are unlabelled; `tasks` holds out a pool of them

    @property
    def stream(self) -> Stream:
        return study_stream(self.seed)

    @property
    def baseline(self) -> dict[str, Any]:
        """The baseline's config as JSON."""
        return self.space.dump(self.space.baseline)

    @property
    def real_failures(self) -> tuple[str, ...]:
        """The names under which runs record the exceptions in `fail_on`."""
        return tuple(sorted(map(type_name, self.fail_on)))

    @property
    def held_out(self) -> tuple[int, str]:
        """How many tasks are held out, and one address for them all."""
        if self.inputs is not None:
            return 0, "unlabelled"  # a log grows, which changes nothing about a verdict
        ids = [task.id for task in self.tasks.held_out]
        return len(ids), address("tasks", ids)

    @property
    def label_plan(self) -> LabelPlan | None:
        if self.inputs is None:
            return None
        same, judge = (
            self.code.identity(function).address if function else None
            for function in (self.inputs.same, self.inputs.judge)
        )
        return LabelPlan(
            same=same, judge=judge, labels=self.inputs.labels, scored_by=dict(self.inputs.scored_by)
        )

    @property
    def splits_by_share(self) -> bool:
        """Whether chance made the split, so that a proof may take unseen tasks from either side.

        A user's own list of held-out tasks says that the others are not fit for a proof. They may
        be of another kind, or the candidate may have been tuned on them.
        """
        return self.held_out_share is not None

    def proof_tasks(self, *, both_sides: bool) -> Mapping[str, Task]:
        """The tasks that a proof may hold, by id, whether or not they have been seen."""
        if both_sides and self.splits_by_share:
            return self._tasks_by_id
        return {task.id: task for task in self.tasks.held_out}

    @cached_property
    def _tasks_by_id(self) -> dict[str, Task]:
        return {task.id: task for task in (*self.tasks.held_out, *self.tasks.search)}

    @cached_property
    def task_index(self) -> TaskIndex:
        return TaskIndex(self.tasks, self.group_by)

    @property
    def code(self) -> Code:
        version = canonical(self.versions) if self.versions else None
        return Code(
            self.agent,
            self.score,
            self.space.model,
            version,
            self.files,
            self.packages,
            self.key_rules,
        )

    def speculative_part(self, budget: Amount) -> Amount:
        """What may go to runs that are made before they are asked for."""
        if not self.speculation or self.resume == "require":
            return Amount()
        return budget * self.speculation

    def require_budget(self) -> Budget:
        if self.budget is None:
            raise InputError("The study has no budget. Give it one: budget=ft.Budget(usd=50).")
        return self.budget

    @property
    def can_search(self) -> bool:
        has_aim = self.goal.minimize is not None or not self.goal.margin
        return has_aim and bool(self.experts)

    def check_searchable(self) -> None:
        """Refuse a search that has no aim, or nothing to try. Such a study can still prove."""
        name_one = "name a candidate, with `fairtrial prove --set FIELD=VALUE` or prove(candidate=)"
        if self.goal.minimize is None and self.goal.margin:
            raise InputError(
                "With minimize=False, a search has nothing to aim at. Give minimize= a metric, or "
                f"{name_one}."
            )
        if self.inputs is not None and not self.tasks.search:
            raise InputError(f"Search needs labelled tasks. Give the study tasks=, or {name_one}.")
        if not self.experts:
            raise InputError(
                f"{self.space.model.__name__} has nothing to vary. Give a field choices, as in "
                'Literal["small", "large"], or both bounds, as in Field(8, ge=1, le=20); or list '
                f"configs yourself with experts=[fairtrial.search.Shortlist([...])]; or {name_one}."
            )

    @cached_property
    def search_order(self) -> tuple[Task, ...]:
        """The search tasks, in the order in which every config meets them."""
        by_id = {task.id: task for task in self.tasks.search}
        return tuple(by_id[task_id] for task_id in keyed_order(self.stream, "search", by_id))

    def limits_of(self, config: BaseModel) -> Limits | None:
        """The limits that a candidate with this config runs under."""
        if not callable(self.limits):
            return self.limits
        try:
            limits = self.limits(config.model_copy(deep=True))
        except Exception as error:
            raise InputError(f"limits= raised {error!r} for {config!r:.200}. Mend it.") from error
        return checked_limits(f"What limits= returns for {config!r:.120}", limits)


def after_adopting(setup: Setup, adoptions: Iterable[tuple[str, Arm]]) -> Setup:
    """The setup with the baseline that adoptions have led to, from the one that it names.

    Each adoption is the id of a baseline, and what took its place.
    """
    for replaced, adopted in adoptions:
        if replaced == setup.space.baseline_id:
            space = Space(setup.space.load(adopted.config))
            setup = replace(setup, space=space, baseline_limits=adopted.loaded_limits())
    return setup


def checked_limits(name: str, limits: object) -> Limits | None:
    if limits is not None and not isinstance(limits, Limits):
        raise InputError(
            f"{name} is {limits!r:.80}, but it must be an ft.Limits, such as "
            "ft.Limits(max_cost_usd=0.10)."
        )
    return limits
