"""Keeps a search among few configs from taking tasks that the proof has more use for.

Every task that search runs is lost to the proof. Telling the best of c candidates from the others
takes a number of tasks that grows with log c. So with few candidates, search is given only the
start of its side of the split: a tenth of all tasks for each doubling of c. With one candidate
there is no choice to make, and `run` proves it without a search.

This shortens the list of tasks that a policy is given, and changes none of a policy's rules.
"""

import math
from contextlib import suppress
from typing import Any

from fairtrial.core.space import Rejected
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.search.experts.builtin import Crossover, Mutation, Shortlist, SpaceFilling
from fairtrial.store.events import Subject
from fairtrial.store.history import History

_MOST_CANDIDATES = 16
_SHARE_PER_DOUBLING = 0.1
_LEAST_TASKS = 20


def tasks_to_search(setup: Setup) -> tuple[Task, ...]:
    """The tasks that a new search may run, in its order."""
    candidates = _few_candidates(setup)
    if not candidates or not setup.tasks.held_out:  # with none held out, no proof is meant
        return setup.search_order
    all_tasks = len(setup.tasks.search) + len(setup.tasks.held_out)
    share = _SHARE_PER_DOUBLING * math.log2(max(len(candidates), 2))
    return setup.search_order[: max(round(share * all_tasks), _LEAST_TASKS)]


def tasks_of_search(setup: Setup, history: History, subject: Subject) -> tuple[Task, ...]:
    """The same, unless the study's search was begun on the whole search side. It keeps that."""
    whole_side = tuple(task.id for task in setup.search_order)
    for log in history.searches.values():
        if log.begun.subject == subject and log.begun.tasks == whole_side:
            return setup.search_order
    return tasks_to_search(setup)


def only_candidate(setup: Setup) -> dict[str, Any] | None:
    """The one config that a search could pick, if there is only one."""
    candidates = _few_candidates(setup)
    return candidates[0] if len(candidates) == 1 else None


def candidate_without_search(
    setup: Setup, history: History, subject: Subject
) -> dict[str, Any] | None:
    """The only candidate, which `run` proves at once. A search that has begun goes on instead."""
    has_begun = any(log.begun.subject == subject for log in history.searches.values())
    return None if has_begun else only_candidate(setup)


def tasks_that_run_searches(setup: Setup, history: History, subject: Subject) -> tuple[Task, ...]:
    """The tasks that `run` may spend before it proves."""
    if candidate_without_search(setup, history, subject) is not None:
        return ()
    return tasks_of_search(setup, history, subject)


def _few_candidates(setup: Setup) -> list[dict[str, Any]]:
    """Every config but the baseline that search could try. Empty unless they are known and few."""
    if not setup.splits_by_share or not setup.experts:  # a proof keeps to a user's own list
        return []
    # These learn more from search than a pick: forecasts, and the agent's own noise.
    if setup.thresholds.strict or setup.auto_repetitions:
        return []
    space = setup.space
    lists = [expert for expert in setup.experts if type(expert) is Shortlist]
    draws_from_space = all(
        type(expert) in (SpaceFilling, Mutation, Crossover) for expert in setup.experts
    )
    suggestions: list[object] = []
    if len(lists) == len(setup.experts):
        suggestions = [idea.config for shortlist in lists for idea in shortlist.ideas]
    elif draws_from_space and space.size <= _MOST_CANDIDATES + 1:
        suggestions = [space.nth(index) for index in range(int(space.size))]

    configs = {}
    for suggestion in suggestions:
        with suppress(Rejected):
            config = space.settle(suggestion)
            configs[space.id(config)] = config
    configs.pop(space.baseline_id, None)
    return list(configs.values()) if len(configs) <= _MOST_CANDIDATES else []
