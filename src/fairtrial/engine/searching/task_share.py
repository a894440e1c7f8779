"""Keeps a search from taking tasks that the proof has more use for.

Every task that search runs is lost to the proof. Telling the best of c candidates from the others
takes a number of tasks that grows with log c. So search is given only the start of its side of the
split: a tenth of all tasks for each doubling of c, up to three tenths. Beyond that, a better pick
no longer makes up for the weaker proof. With one candidate there is no choice to make. Search then
takes only enough to price both arms, to set the caps on their metrics, and to notice a broken agent
before a held-out task is spent.

This shortens the list of tasks that a policy is given, and changes none of a policy's rules.
"""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

from fairtrial.core.records.search import Estimate
from fairtrial.core.space import Rejected
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.search.experts.builtin import Crossover, Mutation, Shortlist, SpaceFilling
from fairtrial.search.trials import PILOT_TASKS
from fairtrial.store.events import SearchStopped, Subject
from fairtrial.store.history import History

_MOST_CANDIDATES = 8  # with more, search has its largest share
_SHARE_PER_DOUBLING = 0.1
_LARGEST_SHARE = 0.3
_DEFAULT_HELD_OUT = 0.5
_LEAST_TASKS = 20
_LEAST_CHANCE = 0.01  # of a pass, as search sees it


def tasks_to_search(setup: Setup) -> tuple[Task, ...]:
    """The tasks that a new search may run, in its order."""
    if not _may_be_shortened(setup):
        return setup.search_order
    candidates = _few_candidates(setup)
    if len(candidates) == 1:
        return _whole_units(setup.search_order, PILOT_TASKS)
    if candidates:
        share = min(_SHARE_PER_DOUBLING * math.log2(len(candidates)), _LARGEST_SHARE)
    elif (setup.held_out_share or 0) >= _DEFAULT_HELD_OUT:
        share = _LARGEST_SHARE
    else:
        return setup.search_order  # the user has asked for more search
    all_tasks = len(setup.tasks.search) + len(setup.tasks.held_out)
    return _whole_units(setup.search_order, max(round(share * all_tasks), _LEAST_TASKS))


def tasks_of_search(setup: Setup, history: History, subject: Subject) -> tuple[Task, ...]:
    """The same, unless the study's search was begun on the whole search side. It keeps that."""
    whole_side = tuple(task.id for task in setup.search_order)
    for log in history.searches.values():
        if log.begun.subject == subject and log.begun.tasks == whole_side:
            return setup.search_order
    return tasks_to_search(setup)


def only_candidate_with_a_chance(setup: Setup, stopped: SearchStopped) -> Estimate | None:
    """The study's only candidate, unless its few search tasks leave it next to no chance.

    Search is too doubtful after ten tasks to pick even an equal candidate a third of the time, and
    there is no other candidate to keep the held-out tasks for.
    """
    if not _may_be_shortened(setup) or len(_few_candidates(setup)) != 1:
        return None
    return next((leader for leader in stopped.leaders if leader.chance >= _LEAST_CHANCE), None)


def _may_be_shortened(setup: Setup) -> bool:
    # A proof keeps to a user's own list of held-out tasks. With none held out, no proof is meant.
    if not setup.splits_by_share or not setup.tasks.held_out:
        return False
    # These learn more from search than a pick: forecasts, and the agent's own noise.
    return not setup.thresholds.strict and not setup.auto_repetitions


def _whole_units(tasks: tuple[Task, ...], count: int) -> tuple[Task, ...]:
    """At least `count` of the tasks, in their order. One task of a group spends the whole group."""
    sizes = Counter(task.unit for task in tasks)
    units = set()
    for unit, size in sizes.items():
        if count <= 0:
            break
        units.add(unit)
        count -= size
    return tuple(task for task in tasks if task.unit in units)


def _few_candidates(setup: Setup) -> list[dict[str, Any]]:
    """Every config but the baseline that search could try. Empty unless they are known and few."""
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
