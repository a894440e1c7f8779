"""`ft.compare`: checks its options, reads the results, and ranks the candidates."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fairtrial.api.attachment import Attachment
from fairtrial.api.goal_options import with_scores_and_slices
from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import LATENCY
from fairtrial.core.records.comparison import ComparisonRecord, Match
from fairtrial.engine.comparing import match
from fairtrial.engine.recorded.system import RecordedSystem
from fairtrial.engine.recorded.testing import Design
from fairtrial.engine.recorded.ties import check_comparable
from fairtrial.readers.columns import chosen_roles, in_seconds, role_of
from fairtrial.readers.directions import checked_directions
from fairtrial.readers.grades import checked_grades
from fairtrial.readers.results import ReadOptions, SystemRuns, read_results
from fairtrial.readers.text import checked_encoding
from fairtrial.report.files import is_page, notebook_html, write_report
from fairtrial.report.model import ReportData
from fairtrial.report.sources.comparison import comparison_report
from fairtrial.report.sources.comparison_details import (
    ComparedRuns,
    with_comparison_details,
    with_saved_losses,
)
from fairtrial.report.sources.tasks import FULL_PAGE, NOTEBOOK, PageSize

_VERDICT_ORDER = ("pass", "inconclusive", "fail")


class Comparison(ComparisonRecord):
    """The best match, and then all of them. Each is tested at `goal.alpha` over their number."""

    _runs: Attachment[ComparedRuns] = Attachment()

    def report(self, file: str | os.PathLike[str]) -> Path:
        """Write an offline page (.html), or a summary for a pull request (.md)."""
        path = Path(file)
        return write_report(
            self._page(FULL_PAGE) if is_page(path) else comparison_report(self), path
        )

    def _repr_html_(self) -> str:
        return notebook_html(self._page(NOTEBOOK))

    def _page(self, size: PageSize) -> ReportData:
        if self._runs.value is None:
            return with_saved_losses(comparison_report(self), self)
        return with_comparison_details(comparison_report(self), self._runs.value, size)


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
    planned: int | None = None,
    margins: Mapping[str, float] | None = None,
    slices: str | Iterable[str] | None = None,
    grades: Mapping[str, float | None] | None = None,
    better: Mapping[str, str] | None = None,
    encoding: str | None = None,
    ties: bool = False,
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
        planned: How many tasks, or groups, you expect in the end. They are then taken in file
            order, and you may append more and compare again as often as you like, with the same
            options. Without it, a comparison is a single look.
        margins: Columns of further scores, from 0 to 1 with higher better, and how much of each
            the candidate may lose. Each is one more claim.
        slices: Columns that describe the task. Proven harm in one of their slices blocks a pass.
        grades: The score of each grade that is a word, or None for one that means a missing run.
        better: "lower" or "higher" for a column of scores, as in `{"toxicity": "lower"}`.
        encoding: That of the text files, such as "cp1250". By default it is detected.
        ties: Count equal outputs as a tie, so that only tasks with differing outputs need scores.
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
    goal = with_scores_and_slices(goal, margins, slices)
    if ties and (goal.margins or goal.slices or planned is not None):
        raise InputError(
            "Ties cannot be combined with margins, slices or planned, since a tie has no known "
            "score. Leave those out, or score every run."
        )
    if bound is not None:
        bound = number("bound", bound, low=1e-300)
        if metric == LATENCY and in_seconds(str(minimize)):
            bound *= 1000
    if planned is not None:
        planned = whole("planned", planned, low=1)

    columns = columns or {}
    roles = chosen_roles(columns, minimize)
    if group_by:
        roles["group"] = group_by
    scale = number("scale", scale, low=1e-12)
    read_options = ReadOptions(
        columns=roles,
        decimal=decimal,
        scale=scale,
        seconds=tuple(column for role, column in columns.items() if in_seconds(role)),
        minimize=minimize,
        scores=tuple(goal.margins),
        slices=goal.slices,
        systems=tuple(str(name) for name in (baseline, candidate) if name is not None),
        grades=checked_grades(grades, scale),
        lower_is_better=checked_directions(better),
        encoding=checked_encoding(encoding),
        may_lack_scores=bool(ties),
    )
    systems, files = read_results(results, read_options)
    baseline_runs, candidates = _choose_systems(systems, baseline=baseline, candidate=candidate)

    # Any of the candidates could pass wrongly, so alpha is divided among them (Bonferroni).
    goal_of_match = goal.model_copy(update={"alpha": goal.alpha / len(candidates)})
    design = Design(
        goal=goal_of_match, bound=bound, planned=planned, group_by=group_by, ties=bool(ties)
    )
    baseline_system = _recorded(baseline_runs, design)
    matches: list[Match] = []
    for runs in candidates:
        system = _recorded(runs, design, baseline_system)
        matches.append(match(baseline_system, system, design))
        matches.sort(key=lambda result: _rank(result, metric))
        if matches[0].candidate.name == runs.name:
            best_runs = ComparedRuns(baseline_system, system, design)
    sliced = {effect.field for result in matches for effect in result.finding.slices}
    comparison = Comparison(
        **dict(matches[0]),
        goal=goal,
        baseline=baseline_system.summary,
        matches=tuple(matches),
        notes=tuple(note for file in files for note in file.worded(used_fields=sliced)),
        planned=planned,
        method=design.method.name,
    )
    comparison._runs = Attachment(best_runs)
    return comparison


def _recorded(
    runs: SystemRuns, design: Design, baseline: RecordedSystem | None = None
) -> RecordedSystem:
    system = RecordedSystem(runs, baseline)
    if design.ties:
        check_comparable(system)
        # The runs that have a score are no fair sample.
        system.summary = system.summary.model_copy(update={"quality": None, "scores": {}})
    return system


def _choose_systems(
    systems: list[SystemRuns], *, baseline: str | None, candidate: str | None
) -> tuple[SystemRuns, list[SystemRuns]]:
    """Picks out the baseline, and the candidates that are to be compared with it."""
    has_a_file_for_each = len({system.file for system in systems}) == len(systems)
    if baseline is None and has_a_file_for_each:
        baseline = systems[0].name
    baseline_runs = _find_system(systems, baseline, role="baseline")
    if candidate is not None:
        systems = [_find_system(systems, candidate, role="candidate")]
    candidates = [system for system in systems if system is not baseline_runs]
    if not candidates:
        raise InputError(
            f"There is nothing to compare {baseline_runs.name!r} with. Give another system's runs."
        )
    return baseline_runs, candidates


def _find_system(systems: list[SystemRuns], name: object, *, role: str) -> SystemRuns:
    """Finds a system by its name, by its tool's name for it, or by a file that holds no other."""
    by_name = {system.name: system for system in systems}
    wanted = str(name)
    if name is None:
        problem = f"Name the {role}"
    else:
        if wanted in by_name:
            return by_name[wanted]
        matching = [
            system
            for system in systems
            if wanted == system.alias or _names_file(wanted, system.file)
        ]
        if len(matching) == 1:
            return matching[0]
        problem = f"The {role} {wanted!r} is not in the results"
    similar_names = ", ".join(map(repr, get_close_matches(wanted, by_name, n=8, cutoff=0)))
    raise InputError(f"{problem}. The {len(by_name)} systems include {similar_names}.")


def _names_file(name: str, file: Path) -> bool:
    return name in (file.stem, file.name) or Path(name).absolute() == file


def _rank(result: Match, metric: str | None) -> tuple[int, float, float, str]:
    """Sorts passes first, with the lowest metric leading, and then by quality and by name."""
    system = result.candidate
    metric_if_passed = 0.0
    if metric and result.verdict == "pass":
        metric_if_passed = system.metrics.get(metric, 0.0)
    quality = system.quality or 0.0
    return _VERDICT_ORDER.index(result.verdict), metric_if_passed, -quality, system.name
