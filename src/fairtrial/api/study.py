"""The front door: `Study`."""

import copy
import dataclasses
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, Literal, Self

from fairtrial.api import options
from fairtrial.api.candidates import checked_candidate
from fairtrial.api.checking import Check, run_check
from fairtrial.api.goal_options import with_scores_and_slices
from fairtrial.api.results import (
    ConfigT,
    Found,
    Result,
    Summary,
    found_of,
    result_of,
    summary_of,
    summary_of_proof,
)
from fairtrial.api.sheets import ImportedLabels, export_sheet, import_sheet
from fairtrial.api.study_reports import default_folder, rows_of_runs, write_study_report
from fairtrial.api.study_state import (
    after_adoptions,
    current_space,
    in_store,
    reading,
    running,
    summary_in,
)
from fairtrial.api.task_options import Tasks, read_and_split
from fairtrial.api.unlabelled import check_suits_unlabelled, checked_unlabelled
from fairtrial.audit.explaining import Explainer, Explanation, PhaseName
from fairtrial.audit.exporting import export
from fairtrial.audit.pinning import Pinned, pin
from fairtrial.audit.verifying import Verification, verify
from fairtrial.core.budget import Budget
from fairtrial.core.checks import names, number, versions, whole
from fairtrial.core.errors import InputError
from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT
from fairtrial.core.limits import Limits
from fairtrial.core.records.changes import InputChange
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.options import Canary, Thresholds
from fairtrial.core.records.proposal import Proposal
from fairtrial.core.slice_fields import check_named_fields
from fairtrial.core.space import Space
from fairtrial.core.unlabelled import Unlabelled
from fairtrial.engine.doubts import changes_to_sign, doubts_about
from fairtrial.engine.planning import Plan, check_provable, check_provable_without_search, plan
from fairtrial.engine.progress import Watcher
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.replay.commands import declare_harmless, recheck
from fairtrial.engine.revisions.loading import home_of_caller, stop_if_loading
from fairtrial.engine.setup import Setup, checked_limits
from fairtrial.engine.subject import CodeAddresses
from fairtrial.engine.unlabelled.inputs import with_inputs_in_use
from fairtrial.engine.unlabelled.labelling import Labelling
from fairtrial.execution.pools.choosing import checked_executor
from fairtrial.integrations.metering.interception import HttpInterceptor
from fairtrial.integrations.metering.prices import Price, Prices
from fairtrial.report.csv_table import columns
from fairtrial.rollout import Desk
from fairtrial.search.experts.seam import Expert
from fairtrial.steps.cache import Resume
from fairtrial.store import Journal, Store, existing_store, store_exists
from fairtrial.store.history import History


class Study(Generic[ConfigT]):
    """A search for a better config of `agent`, and a proof of it on held-out tasks.

    Args:
        agent: `agent(config, task)`, sync or async. Returns its output, or without `score` its
            quality or an `Outcome`.
        baseline: The config in production. Its pydantic class is the space.
        tasks: A file's path, or the tasks themselves. A named candidate on unlabelled inputs
            needs none.
        score: `score(task, output)`: a quality from 0 to 1, or an `Outcome`.
        minimize: The metric to lower, "cost_usd" unless `maximize` is given. With False, a
            named candidate need only keep its quality within the margin.
        maximize: "quality", to look for better quality instead.
        margin: How much mean quality a cheaper config may lose. `maximize` has no margin.
        ceiling: With `maximize`, one metric and what its mean must be below.
        guardrails: Other metrics, each with the share by which its mean may rise.
        margins: Further scores, each with how much of its mean may be lost. Each is a claim.
        slices: Task fields. Proven harm to the tasks with one of their values blocks a pass.
        budget: Caps all that is spent under the study's name. Raising it continues the study.
        name: By default the name of the file that makes the study.
        held_out: The share of tasks kept for the proof, tasks of its own, or `Unlabelled` inputs.
        encoding: That of the files of tasks, such as "cp1250". By default it is detected.
        group_by: A field whose equal values keep tasks on one side, and make them one unit.
        repetitions: Runs of each config on each task. With "auto" search makes one, and the
            proof as many as the agent's noise makes worthwhile, within the budget.
        alpha: The greatest chance of a wrong pass.
        metered: Meter, limit and reuse every model call that a run makes, with no client wrapped.
        prices: By a model's name, for those that have no listed price or cost you another.
        limits: Caps on each run of a candidate, or a function of its config that gives them.
        baseline_limits: The caps that the baseline has in production.
        retry_on: Exceptions that mean an outage, besides `Retry` and the common SDKs' own.
            A timeout is one only if it is named here; `TimeoutError` names them all.
        retries: How often a run is tried again through outages before it is missing.
        production_retries: Say so if production also tries again after an outage. Otherwise a
            candidate that needs significantly more retries than the baseline does not pass.
        fail_on: Exceptions that the baseline also raises in production. They score 0. Its other
            crashes are missing runs in a proof, and stop the study if they are frequent.
        experts: Who suggests configs; by default the built-in experts.
        lookahead: How many runs a search or a check asks for ahead of their outcomes.
        speculation: The share of the budget for runs that idle workers make before they are asked
            for. Search leaves it free at any worker count; 0 gives it back, and makes no such run.
        seed: Keys every random choice but the held-out split.
        workers: Runs at a time. It changes no decision.
        executor: "threads", "processes", a Dask client, or a Dask scheduler's address.
        timeout: The seconds after which a try of the agent or the scorer is ended, as a crash.
            On threads only an async one can be, but a sync agent's late answer is a crash too.
        resume: "auto" reuses stored work, "require" executes no step, and "forbid" reuses nothing.
        replay: Set it to False if the agent's own code must not run on recorded runs, to check
            that it still behaves as they show.
        proof_shares_steps: Set it to False if the agent puts timeouts on steps, or races them.
        store: A folder, by default beside the study's file, or a database URL.
        thresholds: What a pass needs besides the goal's claims.
        canary: The limits of the canary, which are frozen with the proposal.
        shortlist: How many candidates, up to 10, may be tested in turn, safest first.
        synthetic: Say so if the tasks or the outcomes are made up. Such a study cannot pass.
        cache_condition: Your label for the state of caches, such as "warm".
        version: Change it when the agent changes in a way that its code does not show. It may
            name several, as in `{"model": ..., "provider": ...}`.
        files: Data files that the agent or the scorer reads.
        packages: Packages whose version changes what the agent does.
        unwatched: Variables and files that runs read, but that never change a result. Each is a
            name, a path within the project, or a pattern with `*`.
        keep_text: The characters of each output and each feedback that a run keeps, and that a
            report shows. With 0 it keeps none. Outputs are compared whole all the same.
    """

    _has_replayed_all = False  # so that the steps of one approval do not each replay every run

    def __init__(
        self,
        agent: Callable[[ConfigT, Any], Any],
        *,
        baseline: ConfigT,
        tasks: Tasks | None = None,
        score: Callable[[Any, Any], Any] | None = None,
        minimize: str | Literal[False] | None = None,
        maximize: Literal["quality"] | None = None,
        margin: float = options.DEFAULT_MARGIN,
        ceiling: Mapping[str, float] | None = None,
        guardrails: Mapping[str, float] | None = None,
        margins: Mapping[str, float] | None = None,
        slices: str | Iterable[str] | None = None,
        budget: Budget | None = None,
        name: str | None = None,
        held_out: float | Tasks | Unlabelled = 0.5,
        encoding: str | None = None,
        group_by: str | None = None,
        repetitions: int | Literal["auto"] = 1,
        alpha: float = 0.05,
        metered: bool = False,
        prices: Mapping[str, Price] | None = None,
        limits: Limits | Callable[[ConfigT], Limits | None] | None = None,
        baseline_limits: Limits | None = None,
        retry_on: options.ErrorClasses | None = None,
        retries: int = 3,
        production_retries: bool = False,
        fail_on: options.ErrorClasses | None = None,
        experts: Iterable[Expert] | None = None,
        lookahead: int = 32,
        speculation: float = options.DEFAULT_SPECULATION,
        seed: int = 0,
        workers: int = 1,
        executor: Any = "threads",
        timeout: float | None = None,
        resume: Resume = "auto",
        replay: bool = True,
        proof_shares_steps: bool = True,
        store: str | os.PathLike[str] = ".fairtrial",
        thresholds: Thresholds | Literal["default", "strict"] = "default",
        canary: Canary | None = None,
        shortlist: int = 1,
        synthetic: bool = False,
        cache_condition: str = "unspecified",
        version: str | Mapping[str, str] | None = None,
        files: Iterable[str | os.PathLike[str]] = (),
        packages: Iterable[str] = (),
        unwatched: Iterable[str | os.PathLike[str]] = (),
        keep_text: int = DEFAULT_KEEP_TEXT,
    ) -> None:
        file = _calling_file()
        self._home = home_of_caller()
        self._folder = folder = file.parent if file else Path.cwd()
        if name is None:
            name = file.stem if file else getattr(agent, "__name__", "study")
        name = options.checked_name(name)
        space = Space(baseline)
        goal = options.checked_goal(minimize, maximize, margin, alpha, ceiling, guardrails)
        goal = with_scores_and_slices(goal, margins, slices)
        if isinstance(held_out, Unlabelled):
            held_out = checked_unlabelled(held_out, goal, has_scorer=score is not None)
        split = read_and_split(tasks, held_out, folder=folder, encoding=encoding, group_by=group_by)
        thresholds = options.checked_thresholds(thresholds)
        agent = options.checked_function("agent", agent, "config", "task")
        if score is not None:
            score = options.checked_function("score", score, "task", "output")
        if callable(limits):
            limits = options.checked_function("limits", limits, "config")
        else:
            limits = checked_limits("limits", limits)
        self._setup = Setup(
            name=name,
            agent=agent,
            score=score,
            space=space,
            tasks=split.tasks,
            inputs=split.inputs,
            held_out_share=split.held_out_share,
            group_by=group_by,
            goal=goal,
            unused_margin=options.unused_margin(goal, margin),
            budget=options.checked_budget(budget),
            interceptor=HttpInterceptor(options.checked_flag("metered", metered), Prices(prices)),
            limits=limits,
            baseline_limits=checked_limits("baseline_limits", baseline_limits),
            repetitions=options.checked_repetitions(repetitions),
            auto_repetitions=isinstance(repetitions, str),
            retry_on=options.checked_errors("retry_on", retry_on),
            retries=whole("retries", retries),
            production_retries=options.checked_flag("production_retries", production_retries),
            fail_on=options.checked_errors("fail_on", fail_on),
            experts=options.checked_experts(experts, space),
            lookahead=whole("lookahead", lookahead, low=1),
            speculation=number("speculation", speculation, high=0.5),
            seed=whole("seed", seed),
            workers=whole("workers", workers, low=1),
            executor=checked_executor(executor),
            timeout=math.inf if timeout is None else number("timeout", timeout, low=1e-3),
            resume=options.checked_resume(resume),
            replay=options.checked_flag("replay", replay),
            proof_shares_steps=bool(proof_shares_steps),
            store=options.checked_store(store, folder),
            thresholds=thresholds,
            canary=options.checked_canary(canary, goal, thresholds),
            shortlist=min(whole("shortlist", shortlist, low=1), 10),
            synthetic=bool(synthetic),
            cache_condition=str(cache_condition),
            versions=versions(version),
            files=tuple(folder / path for path in names("files", files)),
            packages=names("packages", packages),
            unwatched=names("unwatched", unwatched),
            keep_text=options.checked_keep_text(keep_text),
            file=file,
        )
        check_suits_unlabelled(self._setup)
        options.check_suits_worked_examples(self._setup)
        tested = self._setup.tasks.held_out or self._setup.tasks.search
        check_named_fields([task.content for task in tested], goal.slices, group_by=group_by)

    def __repr__(self) -> str:
        return f"Study(name={self.name!r})"

    @property
    def name(self) -> str:
        """What its budget, its journal and its rollout are kept under."""
        return self._setup.name

    def with_options(
        self,
        *,
        workers: int | None = None,
        executor: Any = None,
        store: str | os.PathLike[str] | None = None,
        budget: Budget | None = None,
        resume: Resume | None = None,
        replay: bool | None = None,
    ) -> Self:
        """The same study with these options changed."""
        changes: dict[str, Any] = {}
        if workers is not None:
            changes["workers"] = whole("workers", workers, low=1)
        if executor:
            changes["executor"] = checked_executor(executor)
        if store is not None:
            changes["store"] = options.checked_store(store, Path.cwd())
        if budget is not None:
            changes["budget"] = options.checked_budget(budget)
        if resume:
            changes["resume"] = options.checked_resume(resume)
        if replay is not None:
            changes["replay"] = options.checked_flag("replay", replay)
        study = copy.copy(self)
        study._setup = dataclasses.replace(self._setup, **changes)
        return study

    def plan(self) -> Plan:
        """What the budget buys, and the chance of a proof. Runs nothing and writes nothing."""
        with reading(self._setup) as (store, history):
            return plan(after_adoptions(in_store(self._setup, store), store), store, history)

    def status(self) -> Summary:
        """Where the study stands, even while another command runs it. Calls no agent."""
        with reading(self._setup) as (store, history):
            return summary_of(summary_in(self._setup, store, history))

    def recheck(self, *, everything: bool = False) -> Summary:
        """`status`, after replaying a few recorded runs, or all of them. Pays for nothing."""
        if not store_exists(self._setup.store):
            return self.status()
        with Store(self._setup.store) as store:
            setup = in_store(self._setup, store)
            history, code = recheck(setup, store, everything=everything)
            self._has_replayed_all |= everything
            return summary_of(summary_in(self._setup, store, history, code))

    def declare_harmless(self, *, reviewer: str, reason: str) -> Summary:
        """Record that the last edit changes no result, and carry the earlier runs over it.

        It is for an edit that replay cannot judge, and is refused if a replay shows a change.
        """
        with existing_store(self._setup.store) as store:
            setup = in_store(self._setup, store)
            history, code = declare_harmless(setup, store, reviewer, reason)
            return summary_of(summary_in(self._setup, store, history, code))

    def report(self, file: str | os.PathLike[str] | None = None) -> Path:
        """Write an offline page (.html), a summary (.md) or the runs (.csv), and say where.

        By default it is a page beside the store, or in the working folder if that is read-only.
        """
        return self._report(file, replay=True)

    def _report(self, file: str | os.PathLike[str] | None, *, replay: bool) -> Path:
        file = file or default_folder(self._setup, self._folder) / f"{self._file_name}.html"
        return write_study_report(self._setup, Path(file), replay=replay)

    def to_frame(self) -> Any:
        """The runs of the latest search and proof, as a pandas data frame."""
        try:
            import pandas
        except ImportError:
            raise InputError(
                "A data frame needs pandas. Install it, or use report('runs.csv')."
            ) from None
        rows = rows_of_runs(self._setup)
        return pandas.DataFrame(rows, columns=columns(rows))

    def search(
        self, *, budget: Budget | None = None, watch: Watcher | None = None
    ) -> Found[ConfigT]:
        """Search, or go on searching. `budget` is search's part of the study's."""
        budget = options.checked_budget(budget)
        if budget is None:
            self._setup.require_budget()
        with running(self._setup, watch, searches=True) as engine:
            return found_of(self._setup, engine.search(budget))

    def prove(
        self,
        candidate: ConfigT | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        *,
        watch: Watcher | None = None,
    ) -> Result[ConfigT]:
        """Prove `candidate` on every unseen task, with no search, or go on with its proof.

        It is a config, a dict of changes to the baseline, or a JSON file of either. It must not
        have been tuned on those tasks. Without it, the latest proof goes on, or the pick of a
        finished search is proven.
        """
        if candidate is None:
            check_provable_without_search(self._setup)
            with running(self._setup, watch, searches=False) as engine:
                return result_of(self._setup, engine.prove_pick())
        if self._setup.thresholds.strict:
            raise InputError(
                "Strict thresholds check forecasts that are made from search's runs, so a proof "
                "with no search could not pass. List the candidate as "
                "experts=[fairtrial.search.Shortlist([...])], and use `run`."
            )
        config = checked_candidate(self._current_space(), candidate)
        check_provable_without_search(self._setup)
        with running(self._setup, watch, searches=False) as engine:
            return result_of(self._setup, engine.prove(config))

    def run(self, *, watch: Watcher | None = None) -> Result[ConfigT]:
        """Search, then prove. Running it again resumes, and repeats no finished run."""
        with reading(self._setup) as (_, history):
            has_proof = history.proof is not None
        if has_proof:
            check_provable_without_search(self._setup)
        else:
            check_provable(self._setup)
        with running(self._setup, watch, searches=True) as engine:
            return result_of(self._setup, engine.run())

    def export_labels(self, file: str | os.PathLike[str]) -> int:
        """Write the pairs that await a label to a new .csv or .xlsx sheet, and say how many."""
        with self._labelling() as labelling:
            return export_sheet(labelling, Path(file))

    def import_labels(
        self, file: str | os.PathLike[str], *, reviewer: str | None = None
    ) -> ImportedLabels:
        """Journal the answers in a sheet, and give the verdict that they lead to.

        `reviewer` is who labelled the rows that name nobody. No new input is run.
        """
        with self._labelling() as labelling:
            recorded, notes = import_sheet(labelling, file, reviewer)
        return ImportedLabels(recorded=recorded, notes=notes, summary=self._take_labels())

    def _take_labels(self) -> Summary:
        with running(self._setup, None, searches=False) as engine:
            return summary_of_proof(self._setup, engine.take_labels())

    @contextmanager
    def _labelling(self) -> Iterator[Labelling]:
        stop_if_loading(self._setup)
        with existing_store(self._setup.store) as store, store.hold(self.name):
            yield Labelling(in_store(self._setup, store), store)

    def check(
        self,
        *,
        against: str | None = None,
        candidate: ConfigT | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        minimize: str | None = None,
        margin: float | None = None,
        margins: Mapping[str, float] | None = None,
        slices: str | Iterable[str] | None = None,
        deterministic: bool = False,
        budget: Budget | None = None,
        watch: Watcher | None = None,
    ) -> Check:
        """Test, with fresh runs, whether a change stays within the margins on these tasks.

        Args:
            against: The git revision that is the baseline. The candidate is the working tree.
            candidate: Another config of the working tree's code, as for `prove`.
            minimize: A metric that must also be proven lower. The study's own is not claimed.
            margin: In place of the study's, as are `margins` and `slices`.
            deterministic: Say so if a run always gives the same result. One sweep then decides.
            budget: Caps this check; by default the study's does. Raising it continues the check.
        """
        stop_if_loading(self._setup)
        return run_check(
            self._setup,
            self._home,
            against=against,
            candidate=candidate,
            minimize=minimize,
            margin=margin,
            margins=margins,
            slices=slices,
            deterministic=deterministic,
            budget=budget,
            watch=watch,
        )

    def explain(
        self,
        *,
        config: str | None = None,
        task: int | str = 1,
        repetition: int = 0,
        phase: PhaseName | None = None,
    ) -> Explanation:
        """A run's steps, and why each that ran was not reused. Of a proof or a check, both arms'.

        Args:
            config: "baseline", "best" or the start of a config's id.
            task: A number from 1, or the start of an id, as a report gives them.
            repetition: From 0.
            phase: The latest "search", "proof" or "check". By default it is the first of those
                that has run; and for an id, the one that has the task.
        """
        if phase not in (None, "search", "proof", "check"):
            raise InputError(
                f'phase is {phase!r:.80}, but it must be "search", "proof" or "check".'
            )
        if not isinstance(task, str):
            task = whole("task", task, low=1)
        repetition = whole("repetition", repetition)
        with existing_store(self._setup.store) as store:
            history = History.read(Journal(store, self.name))
            setup = with_inputs_in_use(self._setup, store)
            explainer = Explainer(setup, store, history, config=config, repetition=repetition)
            return explainer.explain(task, phase)

    def evidence(self) -> tuple[Proposal, Evidence]:
        """The latest proposal and its sealed evidence, from which `assess` gives the verdict."""
        with reading(self._setup) as (store, history):
            address = history.concluded.evidence if history.concluded else None
            if not (store and history.proof and address):
                raise InputError(f"The study {self.name!r} has no finished proof. Run it first.")
            return history.proof.frozen.proposal, stored_evidence(store, address)

    def desk(self) -> Desk:
        """Where this study's evidence is approved, and its canary started, stopped and adopted."""
        desk = Desk(self._setup.store, study=self.name)
        desk._find_changes = self._changes_since
        return desk

    def verify(self) -> Verification:
        """Check the record, and derive the decisions and the verdict again. Calls no agent."""
        with existing_store(self._setup.store) as store:
            return verify(store, self.name)

    def export(self, file: str | os.PathLike[str]) -> None:
        """Write the study's record to one new file, which verifies and replays anywhere."""
        with existing_store(self._setup.store) as store:
            export(store, self.name, Path(file))

    def pin(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        check: bool = False,
        accept: bool = False,
        reset: bool = False,
    ) -> Pinned:
        """Run the baseline on three tasks, and record each step's key and output in `file`.

        `check` compares instead. `accept` says that changed outputs are meant, and `reset` starts
        the file anew. By default it is NAME.pins.json beside the study.
        """
        stop_if_loading(self._setup)
        path = Path(file) if file else self._folder / f"{self._file_name}.pins.json"
        return pin(self._setup, path, check=check, accept=accept, reset=reset)

    @property
    def _file_name(self) -> str:
        return re.sub(r"[^\w.-]+", "-", self.name)

    def _changes_since(self, proposal: str) -> tuple[InputChange, ...]:
        """What has changed that the runs of a proof depend on, and that replay cannot excuse."""
        with existing_store(self._setup.store) as store:
            history = History.read(Journal(store, self.name))
            if proposal not in history.proofs:
                return ()
            setup = in_store(self._setup, store)
            code = CodeAddresses.of(setup, history.restarts)
            doubts = doubts_about(setup, history, history.proofs[proposal])
            if not self._has_replayed_all or (doubts.changes and doubts.await_replay):
                history, code = recheck(setup, store, everything=True)
                self._has_replayed_all = True
            return changes_to_sign(setup, history, history.proofs[proposal], code.system)

    def _current_space(self) -> Space:
        return current_space(self._setup)


def _calling_file() -> Path | None:
    """The file whose code is making a study; None in a notebook or at a prompt."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "typing"):
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).absolute() if isinstance(file, str) and Path(file).is_file() else None
