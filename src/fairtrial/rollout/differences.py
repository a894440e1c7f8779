"""Whether two proposals are of the same candidate, and what else differs between them."""

from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.core.records.proposal import Arm, Proposal, Protocol

_ConfigJson = Mapping[str, Any]

_CODE = {"code": "the agent's code", "scorer": "the scorer"}
# Fields of the protocol, by the names of the options that set them.
_PROTOCOL_OPTIONS = {
    "seed": "seed",
    "repetitions": "repetitions",
    "grouped": "grouping",
    "real_failures": "fail_on",
    "cache_conditions": "cache_condition",
    "synthetic": "synthetic",
    "method": "method",
}


def is_same_candidate(
    first: tuple[_ConfigJson, _ConfigJson], second: tuple[_ConfigJson, _ConfigJson]
) -> bool:
    """Whether two candidates, each given after its baseline, are one config.

    The config's class may have gained or lost fields in between. Such a field does not make another
    candidate unless the candidate changes it.
    """
    first_values, second_values = dict(_leaves(first[1])), dict(_leaves(second[1]))
    if len(first_values) < len(second_values):
        return is_same_candidate(second, first)
    baseline_values = dict(_leaves(first[0]))
    added = {path: baseline_values.get(path) for path in first_values.keys() - second_values.keys()}
    return first_values == second_values | added


def differences(then: Proposal, candidate: Arm, now: Proposal, config: _ConfigJson) -> list[str]:
    """How an earlier proposal of `candidate` differs from the present one, which is of `config`."""
    if then == now:
        return []
    found = []
    for field, option in _PROTOCOL_OPTIONS.items():
        found += _change(option, getattr(then.protocol, field), getattr(now.protocol, field))
    for old_options, new_options in ((then.goal, now.goal), (then.thresholds, now.thresholds)):
        for option, value in old_options:
            found += _change(option, value, getattr(new_options, option))
    found += _changed_versions(then.protocol.versions, now.protocol.versions)

    if candidate.config != config:
        found.append("the config's fields")
    baselines = [(arm.config, arm.config) for arm in (then.baseline, now.baseline)]
    if not is_same_candidate(*baselines) or then.baseline.limits != now.baseline.limits:
        found.append("the baseline")
    if any(arm.config == config and arm.limits != candidate.limits for arm in now.candidates):
        found.append("the candidate's limits")
    if _tasks_differ(then.protocol, now.protocol):
        found.append("the tasks or their split")
    return found


def _tasks_differ(then: Protocol, now: Protocol) -> bool:
    """Two searches of the same tasks may run different ones, and a later proof lists fewer."""
    if set(then.search_tasks) == set(now.search_tasks) and then.search_tasks:
        return False
    first, second = (
        {*protocol.search_tasks, *(task for unit in protocol.held_out for task in unit.tasks)}
        for protocol in (then, now)
    )
    return not (first <= second or second <= first)


def _changed_versions(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(then.keys() | now.keys()):
        if name not in _CODE:
            yield from _change(name, then.get(name), now.get(name))
        elif then.get(name) != now.get(name):
            scores_itself = then.get("scorer") == then.get("code")
            if name == "code" or not scores_itself:
                yield _CODE[name]


def _change(name: str, then: object, now: object) -> list[str]:
    if then == now:
        return []
    return [f"{name} was {then!r:.80} and is {now!r:.80}"]


def _leaves(
    config: _ConfigJson, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value
