"""`ft.compare`."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fairtrial.core.checks import number
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import LATENCY
from fairtrial.core.records.comparison import ComparisonRecord, Match
from fairtrial.engine.comparing import Arm, match
from fairtrial.readers.columns import chosen_roles, in_seconds, role_of
from fairtrial.readers.results import Reading, Runs, read_results
from fairtrial.report import files


class Comparison(ComparisonRecord):
    """The best match, and then all of them. Each is tested at `goal.alpha` over their number."""

    def report(self, file: str | os.PathLike[str]) -> Path:
        """Write an offline page (.html), or a summary for a pull request (.md)."""
        return files.write(self, Path(file))

    def _repr_html_(self) -> str:
        return files.fragment(self)


def compare(
    results: Any,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    minimize: str | None = None,
    margin: float = 0.05,
    alpha: float = 0.05,
    bound: float | None = None,
    group_by: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    scale: float = 1,
) -> Comparison:
    """The proof's verdict on recorded runs, paired by task.

    Args:
        results: A file, several files, rows as dicts, or a data frame.
        baseline: The system in production. With a file for each, by default the first.
        candidate: Without it every other system is tested, and `alpha` is divided among them.
        minimize: A metric that must be proven lower. Without it, quality is judged alone.
        margin: How much mean quality the candidate may lose. At 0 it must be better.
        alpha: The greatest chance of a wrong pass.
        bound: The most that one run of the metric counts for, chosen before seeing the results.
        group_by: A column whose equal values make tasks one unit.
        columns: The column for a role, as in `{"quality": "f1"}`, where its name does not tell.
        decimal: The decimal mark, "." or ",", where the file does not tell.
        scale: The highest possible score, if that is not 1.
    """
    metric = role_of(str(minimize)) if minimize else None
    if metric in ("quality", "system", "task", "repetition", "output"):
        raise InputError(f"minimize is {minimize!r}, but it must name a metric, such as cost_usd.")
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal is {decimal!r}, but it must be "." or ",".')
    goal = Goal(
        minimize=metric,
        margin=number("margin", margin, high=0.99),
        alpha=number("alpha", alpha, low=1e-12, high=0.5),
    )
    bound = None if bound is None else number("bound", bound, low=1e-300)
    chosen = chosen_roles(columns or {}, minimize)
    chosen |= {"group": group_by} if group_by else {}
    if bound and metric == LATENCY and in_seconds(str(minimize)):
        bound *= 1000
    seconds = tuple(name for role, name in (columns or {}).items() if in_seconds(role))
    how = Reading(chosen, decimal, number("scale", scale, low=1e-12), seconds, minimize)
    systems, notes = read_results(results, how)
    if baseline is None and len({each.file for each in systems}) == len(systems):
        baseline = systems[0].name
    old = _named(systems, "baseline", baseline)
    others = systems if candidate is None else [_named(systems, "candidate", candidate)]
    if not (others := [each for each in others if each is not old]):
        raise InputError(
            f"There is nothing to compare {old.name!r} with. Give another system's runs."
        )
    each_goal, arm = goal.model_copy(update={"alpha": goal.alpha / len(others)}), Arm(old)
    matches = [match(arm, Arm(each), each_goal, bound) for each in others]
    matches.sort(key=lambda each: _rank(each, metric))
    return Comparison(
        **dict(matches[0]),
        goal=goal,
        baseline=arm.system,
        matches=tuple(matches),
        notes=tuple(notes),
    )


def _named(systems: list[Runs], role: str, name: object) -> Runs:
    """By its own name, or by that of a file which holds no other."""
    by_name = {each.name: each for each in systems}
    given = str(name)
    filed = [
        s
        for s in systems
        if given in (s.file.stem, s.file.name) or Path(given).absolute() == s.file
    ]
    if name is not None and (given in by_name or len(filed) == 1):
        return by_name.get(given) or filed[0]
    near = get_close_matches(given, by_name, n=8, cutoff=0)
    problem = f"Name the {role}" if name is None else f"The {role} {given!r} is not in the results"
    raise InputError(f"{problem}. The {len(by_name)} systems include {', '.join(map(repr, near))}.")


def _rank(found: Match, metric: str | None) -> tuple[int, float, float, str]:
    saving = found.candidate.metrics.get(metric or "", 0.0) * (found.verdict == "pass")
    order = ("pass", "inconclusive", "fail").index(found.verdict)
    return order, saving, -(found.candidate.quality or 0), found.candidate.name
