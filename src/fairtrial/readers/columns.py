"""Which column plays which role, by the names that people give them."""

import re
from collections.abc import Mapping

from fairtrial.core.errors import InputError
from fairtrial.readers.table import Table

_TIMES = "latency duration time elapsed runtime response_time total_time wall_time"
# For each role, names in tiers. Two columns of its first tier that has any are a question.
_NAMES = {
    "system": (
        "system",
        "model model_name model_id system_name agent variant config arm method",
        "provider",
    ),
    "task": (
        "task task_id sample_id instance_id question_id doc_id example_id problem_id "
        "case_id test_id item_id",
        "id case test test_case item sample problem example",
        "question input prompt",
    ),
    "repetition": ("repetition rep repeat epoch trial attempt",),
    "quality": (
        "quality",
        "score passed pass pass_fail correct is_correct success accuracy acc "
        "resolved solved reward exact_match",
        "result grade outcome",
    ),
    "output": ("output", "response completion prediction"),
    "cost_usd": ("cost_usd", "cost total_cost price usd total_cost_usd cost_eur"),
    "latency_ms": (
        "latency_ms",
        " ".join(f"{t}_{u}" for t in _TIMES.split() for u in ("ms", "s", "sec", "seconds")),
    ),
    "tokens": ("tokens", "total_tokens"),
    "model_calls": ("model_calls", "api_calls llm_calls"),
    "tool_calls": ("tool_calls",),
}
LABELS = ("system", "task", "repetition", "output", "group")


def plain(name: str) -> str:
    """`Task ID`, `taskId` and `metrics.task_id` are all task_id."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", re.sub(r"^(metrics|scores|usage)\.", "", name))
    return re.sub(r"[\W_]+", "_", words.lower()).strip("_")


def in_seconds(name: str) -> bool:
    return plain(name).endswith(("_s", "_sec", "_seconds"))


def roles(table: Table, chosen: Mapping[str, str], minimize: str | None) -> dict[str, str]:
    """Each role's column. `chosen` are the user's own choices."""
    found = {role: _named(table, role, name) for role, name in chosen.items()}
    # To minimize a column by its own name is to choose it.
    own = [name for name in table.columns if minimize and plain(name) == plain(minimize)]
    metric = minimize and role_of(minimize)
    if metric and len(own) == 1:
        found.setdefault(metric, own[0])
    if table.scores and "quality" not in (*found, *table.columns):
        if len(table.scores) > 1:
            raise _question(table, "quality", table.scores)
        found["quality"] = f"scores.{table.scores[0]}"
    taken = {name for role, name in found.items() if role != "group"}
    for role, tiers in _NAMES.items():
        for tier in map(str.split, tiers if role not in found else ()):
            free = (name for name in table.columns if name not in taken)
            names = [name for name in free if plain(name).replace("_", "") in _joined(tier)]
            if len(names) > 1 and role != "output":
                raise _question(table, role, names)
            if names:
                found[role] = names[0]
                break
    for role in ("task", "quality"):
        if role not in found:
            raise InputError(
                f"{table.path} has no column for the {role} among {[*table.columns]!s:.300}. Give "
                f"one row a run, and name the column with --column {role}=NAME."
            )
    if metric and metric not in found:
        found[metric] = _named(table, metric, metric)
    return found


def check_alike(role: str, first: Table, old: str, table: Table, new: str) -> None:
    """Refuse to compare two measures, where the files have one in common or name two currencies."""
    common = plain(old) != plain(new) and (old in table.columns or new in first.columns)
    signs = {sign for name in (old, new) for sign in re.findall("[$€£¥]", name)}
    if common or len(signs) > 1:
        raise InputError(
            f"The {role} would be {old!r} in {first.path} and {new!r} in {table.path}. Give both "
            f"the same measure, and name it with --column {role}=NAME."
        )


def chosen_roles(given: Mapping[str, str], minimize: str | None) -> dict[str, str]:
    """The user's choices, by role."""
    chosen, metric = {role_of(role): name for role, name in given.items()}, role_of(minimize or "")
    if unknown := chosen.keys() - _NAMES.keys() - {metric}:
        raise InputError(f"There is no role {min(unknown)!r}. Use one of {', '.join(_NAMES)}.")
    return chosen


def role_of(metric: str) -> str:
    """The role that a metric's name stands for, or the name itself."""
    usual = (role for role, tiers in _NAMES.items() if plain(metric) in " ".join(tiers).split())
    return next(usual, metric)


def _joined(names: list[str]) -> set[str]:
    return {name.replace("_", "") for name in names}


def _named(table: Table, role: str, name: str) -> str:
    like = [each for each in table.columns if plain(each) == plain(name)]
    if name not in table.columns and len(like) != 1:
        raise InputError(
            f"{table.path} has no column {name!r} for the {role}. It has {[*table.columns]!s:.300}."
        )
    return name if name in table.columns else like[0]


def _question(table: Table, role: str, names: list[str]) -> InputError:
    return InputError(
        f"{table.path}, {table.noun} {table.header_line}: the {role} could be any of the columns "
        f"{names}. Choose one with --column '{role}={names[0]}'."
    )
