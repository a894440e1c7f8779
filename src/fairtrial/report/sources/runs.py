"""A study's runs as rows, for a CSV file or a data frame."""

from collections.abc import Iterator
from typing import Any

from fairtrial.audit.visibility import blind_tasks, drawn_tasks
from fairtrial.core.outcome import Run
from fairtrial.core.records.labels import JUDGE
from fairtrial.core.text import stored_text
from fairtrial.engine.setup import Setup
from fairtrial.store import Store
from fairtrial.store.history import History, each_run


def run_rows(setup: Setup, store: Store, history: History) -> Iterator[dict[str, Any]]:
    """A row for each run of the latest search and proof, with the columns that `compare` reads."""
    configs: dict[str, dict[str, Any]] = {}
    baseline_id = None
    if history.search:
        configs = history.search.configs
        baseline_id = history.search.begun.problem.baseline_id
    if history.proof:
        proposal = history.proof.frozen.proposal
        configs |= {arm.id: arm.config for arm in (proposal.baseline, *proposal.candidates)}
        baseline_id = proposal.baseline.id
    contents = {task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)}

    shown: set[str] = set()
    if history.proof:
        shown = set(drawn_tasks(history.proof)) - blind_tasks(store, history.proof)

    for split, log in (("search", history.search), ("held_out", history.proof)):
        if log is None:
            continue
        for run in each_run(store, log.results.items()):
            if run.config == JUDGE or (split == "held_out" and run.task not in shown):
                continue
            config = configs.get(run.config, {})
            yield {
                **dict(sorted(run.metrics.items())),
                "system": _system_name(run, split, baseline_id),
                "task": run.task,
                "repetition": run.repetition,
                "quality": run.quality,
                "split": split,
                "status": run.status,
                **{f"score.{name}": value for name, value in sorted(run.scores.items())},
                "retries": run.retries,
                **{f"config.{name}": value for name, value in config.items()},
                "input": stored_text(contents.get(run.task)) if setup.keep_text else None,
                "output": _output_cell(run),
                "feedback": run.feedback,
                "error": run.error,
            }


def _output_cell(run: Run) -> str | None:
    """A cut output ends in its digest, so that `compare` ties only outputs that are equal whole."""
    if (cut := run.output_cut) is None:
        return run.output
    return f"{run.output or ''}[cut: {cut.length} characters, digest {cut.digest[:32]}]"


def _system_name(run: Run, split: str, baseline_id: str | None) -> str:
    if run.config != baseline_id:
        return run.config[:12]
    # A proof's shadow arm runs the baseline's config, so only its limits tell it apart.
    if split == "held_out" and run.limits and run.limits.get("mode") == "shadow":
        return "shadow"
    return "baseline"
