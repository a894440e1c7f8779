"""Decides which column plays which role, from the names that people give their columns.

A role is what a column is for: a label such as the system or the task, the quality, or a metric.
Where two columns fit a role equally well, the user is asked to choose.
"""

import re
from collections.abc import Collection, Mapping

from fairtrial.core.errors import InputError
from fairtrial.readers.table import Table

# The other roles hold numbers.
LABEL_ROLES = ("system", "task", "repetition", "output", "group", "content")

_WORDS_FOR_TIME = "latency duration time elapsed runtime response_time total_time wall_time"
_CURRENCY_SIGNS = {"usd": "$", "eur": "€", "gbp": "£", "jpy": "¥"}
_TIME_UNITS = ("ms", "s", "sec", "seconds")
# Each role has tiers of names, best first. A tier is one string, with spaces between its names.
_NAME_TIERS = {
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
        "user_input query",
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
        " ".join(f"{word}_{unit}" for word in _WORDS_FOR_TIME.split() for unit in _TIME_UNITS),
    ),
    "tokens": ("tokens", "total_tokens"),
    "model_calls": ("model_calls", "api_calls llm_calls"),
    "tool_calls": ("tool_calls",),
}


def normalized(name: str) -> str:
    """Returns a name in snake case: `Task ID`, `taskId` and `metrics.task_id` give task_id."""
    unprefixed = re.sub(r"^(metrics|scores|usage)\.", "", name)
    split_at_capitals = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", unprefixed)
    return re.sub(r"[\W_]+", "_", split_at_capitals.lower()).strip("_")


def in_seconds(name: str) -> bool:
    """Says whether a column's name gives its unit as seconds."""
    return normalized(name).endswith(("_s", "_sec", "_seconds"))


def names_question(name: str) -> bool:
    """Says whether a column of tasks holds their wording, as opposed to their ids."""
    return normalized(name) in " ".join(_NAME_TIERS["task"][-2:]).split()


def role_of(metric: str) -> str:
    """Returns the role that a metric's name stands for, or the name itself if it has none."""
    name = normalized(metric)
    for role, tiers in _NAME_TIERS.items():
        if any(name in tier.split() for tier in tiers):
            return role
    return metric


def chosen_roles(given: Mapping[str, str], minimize: str | None) -> dict[str, str]:
    """Checks the user's choices of columns, and returns them by role."""
    chosen = {role_of(role): column for role, column in given.items()}
    unknown = chosen.keys() - _NAME_TIERS.keys() - {"content", role_of(minimize or "")}
    if unknown:
        raise InputError(
            f"There is no role {min(unknown)!r}. Use one of {', '.join(_NAME_TIERS)}, content."
        )
    return chosen


def has_column_for(table: Table, role: str) -> bool:
    return any(role_of(column) == role for column in table.columns)


def lacks_quality(table: Table) -> bool:
    return not table.score_names and _guess_column(table, "quality", list(table.columns)) is None


def assign_roles(
    table: Table, chosen: Mapping[str, str], minimize: str | None, claimed: Collection[str]
) -> dict[str, str]:
    """Returns the column of each role that the table has. The user's `chosen` ones come first.

    The `claimed` columns are further scores, so no role is guessed for them.
    """
    roles = {role: _requested_column(table, role, name) for role, name in chosen.items()}
    if minimize:
        # To minimize a column by its own name is to choose it.
        namesakes = columns_named_like(table, minimize)
        if len(namesakes) == 1:
            roles.setdefault(role_of(minimize), namesakes[0])
    for role, name in roles.items():
        if name in claimed:
            raise InputError(
                f"margins names {name!r}, but that column is the {role}. Give margins for "
                "further scores only, and --margin for the quality."
            )
    if table.score_names and "quality" not in roles and "quality" not in table.columns:
        names = [name for name in table.score_names if f"scores.{name}" not in claimed]
        if len(names) > 1:
            raise _ambiguous(table, "quality", names)
        if names:
            roles["quality"] = f"scores.{names[0]}"

    # The columns that group the tasks and that hold their content may have another role too.
    taken = {column for role, column in roles.items() if role not in ("group", "content")}
    taken.update(claimed)
    free_columns = [column for column in table.columns if column not in taken]
    if table.score_names:  # a log's score may have any name, such as `quality` or `tokens`
        free_columns = [column for column in free_columns if not column.startswith("scores.")]
    for role in _NAME_TIERS:
        if role not in roles:
            column = _guess_column(table, role, free_columns)
            if column is not None:
                roles[role] = column

    for role in ("task", "quality"):
        if role not in roles:
            raise _no_column(table, role, roles, claimed)
    if minimize:
        metric = role_of(minimize)
        if metric not in roles:
            roles[metric] = _requested_column(table, metric, metric)
    return roles


def check_same_measure(
    role: str, *, first_table: Table, first_column: str, table: Table, column: str
) -> None:
    """Refuses two files whose columns for one role are evidently different measures.

    Different names alone are allowed, since two tools may name one measure differently. They are
    refused if either file also has the other's column, or if they name two currencies.
    """
    names_differ = normalized(first_column) != normalized(column)
    one_has_both = first_column in table.columns or column in first_table.columns
    currencies = _currencies(first_column) | _currencies(column)
    if (names_differ and one_has_both) or len(currencies) > 1:
        raise InputError(
            f"The {role} would be {first_column!r} in {first_table.path} and {column!r} in "
            f"{table.path}. Give both the same measure, and name it with --column {role}=NAME."
        )


def _currencies(column: str) -> set[str]:
    """Returns the signs of the currencies that a column's name has, as a sign or as a code."""
    words = normalized(column).split("_")
    return {sign for code, sign in _CURRENCY_SIGNS.items() if code in words or sign in column}


def _guess_column(table: Table, role: str, free_columns: list[str]) -> str | None:
    """Returns the column that matches the role's best tier, if any tier has a match."""
    for tier in _NAME_TIERS[role]:
        names = tier.replace("_", "").split()
        matches = [
            column for column in free_columns if normalized(column).replace("_", "") in names
        ]
        # An output is only shown, so a wrong guess at it cannot change a verdict.
        if len(matches) > 1 and role != "output":
            raise _ambiguous(table, role, matches)
        if matches:
            return matches[0]
    return None


def _requested_column(table: Table, role: str, name: str) -> str:
    """Finds a column that the user has named, exactly or in another spelling."""
    if name in table.columns:
        return name
    if f"scores.{name}" in table.columns:
        return f"scores.{name}"
    similar = columns_named_like(table, name)
    if len(similar) != 1:
        raise InputError(
            f"{table.path} has no column {name!r} for the {role}. It has {[*table.columns]!s:.300}."
        )
    return similar[0]


def columns_named_like(table: Table, name: str) -> list[str]:
    """The columns whose names differ from `name` in case, spacing and punctuation at most."""
    return [column for column in table.columns if normalized(column) == normalized(name)]


def _ambiguous(table: Table, role: str, columns: list[str]) -> InputError:
    return InputError(
        f"{table.path}, {table.row_noun} {table.header_line}: the {role} could be any of the "
        f"columns {columns}. Choose one with --column '{role}={columns[0]}'."
    )


def _no_column(
    table: Table, role: str, roles: Mapping[str, str], claimed: Collection[str]
) -> InputError:
    if role == "quality" and (column := _guess_column(table, role, list(claimed))):
        return InputError(
            f"margins names {column!r}, but no other column of {table.path} could be the "
            "quality. Give its margin with --margin, or name the quality's column with "
            "--column quality=NAME."
        )
    remedy = f"Give one row a run, and name the column with --column {role}=NAME."
    if role == "quality" and "system" not in roles:
        remedy += " If each system has a column of its own, name one with --baseline."
    return InputError(
        f"{table.path} has no column for the {role} among {[*table.columns]!s:.300}. {remedy}"
    )
