"""Writes a study's page, its summary in Markdown, or its runs."""

import os
from pathlib import Path
from typing import Any

from fairtrial.api.study_state import in_store, reading, summary_in
from fairtrial.engine.replay.commands import recheck
from fairtrial.engine.setup import Setup
from fairtrial.engine.unlabelled.inputs import with_inputs_in_use
from fairtrial.report import files
from fairtrial.report.sources.runs import run_rows
from fairtrial.report.sources.study import summary_report, with_details
from fairtrial.rollout import Desk
from fairtrial.store import Journal, database_file, existing_store
from fairtrial.store.history import History


def default_folder(setup: Setup, study_folder: Path) -> Path:
    """Beside the store, or the working folder if that place is read-only."""
    database = database_file(setup.store)
    folder = database.parent if database else study_folder / ".fairtrial"
    if folder.exists() and not os.access(folder, os.W_OK):
        return Path.cwd()
    return folder


def write_study_report(setup: Setup, file: Path, *, replay: bool) -> Path:
    """With `replay`, the code is first checked against a few of its recorded runs."""
    if file.suffix.lower() == ".csv":
        return files.write_runs(rows_of_runs(setup), file)
    with existing_store(setup.store) as store:
        if replay:
            history, code = recheck(in_store(setup, store), store)
        else:
            history, code = History.read(Journal(store, setup.name)), None
        summary = summary_in(setup, store, history, code)
        report = summary_report(summary, Desk(setup.store, study=setup.name).status())
        if files.is_page(file):
            report = with_details(report, with_inputs_in_use(setup, store), store, history, summary)
    return files.write_report(report, file)


def rows_of_runs(setup: Setup) -> list[dict[str, Any]]:
    """A row for each run of the latest search and proof."""
    with reading(setup) as (store, history):
        if store is None:
            return []
        return list(run_rows(with_inputs_in_use(setup, store), store, history))
