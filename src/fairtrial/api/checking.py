"""What `Study.check` does with its options, and the result that it returns."""

import dataclasses
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairtrial.api import options
from fairtrial.api.attachment import Attachment
from fairtrial.api.candidates import checked_candidate
from fairtrial.api.goal_options import with_scores_and_slices
from fairtrial.api.study_state import adoptions_in
from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.check import CheckRecord
from fairtrial.engine.checking.checker import Checker
from fairtrial.engine.progress import Watcher
from fairtrial.engine.revisions.loading import StudyHome
from fairtrial.engine.revisions.revision import checked_out
from fairtrial.engine.setup import Setup, after_adopting
from fairtrial.report import files
from fairtrial.report.model import ReportData
from fairtrial.report.sources.check import check_report
from fairtrial.report.sources.check_details import with_check_details, with_saved_tasks
from fairtrial.report.sources.tasks import FULL_PAGE, NOTEBOOK, PageSize
from fairtrial.report.wording import overview
from fairtrial.report.wording.changes import plain_lines
from fairtrial.store import Store, store_exists


class Check(CheckRecord):
    """The result of `Study.check`. It is true only on a pass, so a test can assert it."""

    _setup: Attachment[Setup] = Attachment()

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        report = check_report(self)
        facts = (f"  {line}" for fact in overview.facts(report) for line in plain_lines(fact))
        return "\n".join([overview.headline(report), *facts])

    def __repr__(self) -> str:
        return f"<{overview.headline(check_report(self))}>"

    def report(self, file: str | os.PathLike[str], *, allow_inconclusive: bool = False) -> Path:
        """Write a page (.html), a summary (.md) or JUnit XML (.xml), and say where.

        With `allow_inconclusive`, the XML has a failure only for a proven regression.
        """
        path = Path(file)
        report = self._page(FULL_PAGE) if files.is_page(path) else check_report(self)
        return files.write_check(report, path, allow_inconclusive=allow_inconclusive)

    def _repr_html_(self) -> str:
        return files.notebook_html(self._page(NOTEBOOK))

    def _page(self, size: PageSize) -> ReportData:
        setup = self._setup.value
        if setup is None or not store_exists(setup.store):
            return with_saved_tasks(check_report(self), self, size)
        with Store(setup.store) as store:
            return with_check_details(check_report(self), self, setup, store, size)


def run_check(
    setup: Setup,
    home: StudyHome | None,
    *,
    against: object,
    candidate: object,
    minimize: object,
    margin: object,
    margins: object,
    slices: object,
    deterministic: object,
    budget: Budget | None,
    watch: Watcher | None,
) -> Check:
    if against is None and candidate is None:
        raise InputError(
            "A check needs something to compare. Name a git revision, as in `--against main` or "
            'check(against="main"), or another config, with `--set FIELD=VALUE` or candidate=.'
        )
    if against is not None and (not isinstance(against, str) or not against.isprintable()):
        raise InputError(f'against is {against!r:.80}, but it must name a revision, like "main".')
    if setup.resume == "require":
        raise InputError("A check needs fresh runs, which resume='require' forbids. Leave it out.")
    # Whether the study can search decides the suite, and depends on its own goal.
    setup = dataclasses.replace(
        setup,
        goal=_goal_of_check(setup, minimize, margin, margins, slices),
        experts=setup.experts if setup.can_search else (),
        budget=options.checked_budget(budget) or setup.require_budget(),
    )
    is_deterministic = options.checked_flag("deterministic", deterministic)

    with ExitStack() as stack:
        store = stack.enter_context(Store(setup.store))
        adoptions = adoptions_in(store, setup.name)
        adopted_setup = after_adopting(setup, adoptions)
        config: dict[str, Any] | None = None
        if candidate is not None:
            config = checked_candidate(adopted_setup.space, candidate, action="check")
        revision = None
        if against is not None:
            revision = stack.enter_context(checked_out(setup, home, against, adoptions))
        checker = Checker(
            adopted_setup,
            store,
            revision=revision,
            config=config,
            deterministic=is_deterministic,
            watch=watch,
        )
        check = Check(**dict(checker.run()))
    check._setup = Attachment(setup)
    return check


def _goal_of_check(
    setup: Setup, minimize: object, margin: object, margins: object, slices: object
) -> Goal:
    """The study's margins, guardrails and slices. What its search aims at is no part of a check."""
    goal = setup.goal
    if margin is None:
        margin = goal.margin
        if goal.minimize is None and not goal.margin:  # a study that maximizes has no margin
            margin = setup.unused_margin or options.DEFAULT_MARGIN
    claimed = options.checked_goal(
        False if minimize is None else minimize, None, margin, goal.alpha, None, goal.guardrails
    )
    return with_scores_and_slices(
        claimed,
        goal.margins if margins is None else margins,
        goal.slices if slices is None else slices,
    )
