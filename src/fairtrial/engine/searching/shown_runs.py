"""The runs that experts are shown: those of a parent, and the best on each task.

Only runs that a search was told come here, so nothing comes from a held-out task, and a resumed
search shows the same as one left alone.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from fairtrial.core.draws import uniform
from fairtrial.core.outcome import Run
from fairtrial.engine.searching.examples import KeptRun
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Job
from fairtrial.search.experts.fitting import fit
from fairtrial.search.experts.parents import ParetoParents
from fairtrial.search.experts.seam import Brief, Example, Failure, Standing
from fairtrial.steps.cache import StepCache

# Of each config, since a search may try a thousand and a run may hold 40,000 characters.
_FAILURES_KEPT = 16
_SUCCESSES_KEPT = 3
_TEXT_IS_KEPT = (
    "keep_text is 0, but an expert reads runs, so search's runs keep their outputs and feedback in "
    "the store. Held-out runs keep none. To keep none at all, set the expert's reads_runs to False."
)


@dataclass
class _ConfigRuns:
    """A config's totals, its worst failures and its latest successes, with one run a task."""

    config: BaseModel
    tasks: set[str] = field(default_factory=set)
    qualities: list[float] = field(default_factory=list)
    metric_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    metric_runs: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    failures: dict[str, KeptRun] = field(default_factory=dict)  # by task, oldest first
    successes: dict[str, KeptRun] = field(default_factory=dict)

    def add(self, scored: KeptRun, metrics: dict[str, float]) -> None:
        self.tasks.add(scored.task.id)
        self.qualities.append(scored.quality)
        for name, value in metrics.items():
            self.metric_sums[name] += value
            self.metric_runs[name] += 1
        kept, most = self.successes, _SUCCESSES_KEPT
        if scored.quality < 1:
            kept, most = self.failures, _FAILURES_KEPT
        kept[scored.task.id] = scored
        if len(kept) > most:
            del kept[max(kept, key=lambda task: kept[task].quality)]

    def standing(self, id: str) -> Standing:
        """For a config that the policy no longer ranks."""
        metrics = {name: total / self.metric_runs[name] for name, total in self.metric_sums.items()}
        quality = sum(self.qualities) / len(self.qualities)
        return Standing(id, self.config, len(self.tasks), quality, metrics, worth=0.0)


class RunsToShow:
    """Is told each run of a search, and adds runs to the brief of an expert that reads them."""

    def __init__(self, setup: Setup, step_cache: StepCache) -> None:
        if setup.keep_text == 0:
            warnings.warn(_TEXT_IS_KEPT, stacklevel=1)
        self._setup = setup
        self._step_cache = step_cache
        self._parents = ParetoParents(setup.goal, setup.space.baseline_id)
        self._by_config: dict[str, _ConfigRuns] = {}
        self._best_by_task: dict[str, KeptRun] = {}

    def see(self, job: Job, run: Run) -> None:
        if run.quality is None:
            return
        scored = KeptRun.of(job.task, run)
        metric = run.metrics.get(self._setup.goal.metric or "")
        self._parents.see(job.config_id, job.task.id, run.quality, metric)
        if job.config_id not in self._by_config:
            self._by_config[job.config_id] = _ConfigRuns(job.config)
        self._by_config[job.config_id].add(scored, run.metrics)
        best = self._best_by_task.get(job.task.id)
        if best is None or scored.quality > best.quality:
            self._best_by_task[job.task.id] = scored

    def add_to(self, brief: Brief, expert: str, tokens: int) -> Brief:
        """`brief` with a parent and its runs. Runs that are told later do not change it."""
        key = (expert, brief.index)
        parent_id = self._parents.choose(uniform(self._setup.stream, "parent", *key))
        runs = self._by_config.get(parent_id)
        if runs is None:  # the baseline, before any of its runs has been scored
            return replace(brief, parent=brief.standings[0])

        def in_keyed_order(by_task: dict[str, KeptRun]) -> Iterator[Example]:
            def draw(task: str) -> float:
                return uniform(self._setup.stream, "example", *key, task)

            return (by_task[task].example(self._step_cache) for task in sorted(by_task, key=draw))

        examples = fit(in_keyed_order(runs.failures), in_keyed_order(runs.successes), tokens)
        best = tuple(self._best_by_task.values())
        parent = _find(parent_id, brief.standings) or _find(parent_id, brief.history())
        return replace(
            brief,
            parent=parent or runs.standing(parent_id),
            examples=tuple(examples),
            failures=tuple(_as_failure(example) for example in examples if example.quality < 1),
            successes=lambda: tuple(scored.example(self._step_cache) for scored in best),
        )


def _find(id: str, standings: Iterable[Standing]) -> Standing | None:
    return next((standing for standing in standings if standing.id == id), None)


def _as_failure(example: Example) -> Failure:
    task = _as_text(example.task) or ""
    return Failure(task, example.quality, _as_text(example.output), example.feedback)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
