"""Idle workers make runs ahead of need, and that changes no decision and passes no cap."""

import io
import threading
import time
from collections import Counter

import pytest
from rich.console import Console
from simulated import WORLD, Config, decided, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.core.tasks import task_id
from fairtrial.engine import speculation
from fairtrial.engine.recorder import Recorder
from fairtrial.report.terminal import progress
from fairtrial.search.prediction import Prediction
from fairtrial.search.trials import Trial
from fairtrial.store import Journal, Store
from fairtrial.store.history import History, recorded_runs

GOOD = Config(model="medium", top_k=4)


@pytest.fixture(autouse=True)
def quick_runs_count_as_slow(monkeypatch):
    monkeypatch.setattr(speculation, "_LEAST_RUN_SECONDS", 0)
    monkeypatch.setattr(speculation, "_MOST_TIME_PREDICTING", 0.9)


@pytest.fixture
def slow_world(world):
    """Every 60th run is slow enough for all that was asked for to end before it."""

    def hook(config, task):
        if len(world.calls) % 60 == 0:
            time.sleep(0.25)

    world.hook = hook
    return world


def history(store):
    with Store(store) as opened:
        return History.read(Journal(opened, "s"))


def speculated(store):
    """How many runs each phase made before it asked for them."""
    with Store(store) as opened:
        events = [entry.event for entry in Journal(opened, "s").read()]
    made = Counter()
    for event in events:
        made[event.get("course")] += len(event.get("speculative", ()))
    return made


@pytest.mark.slow
@pytest.mark.parametrize("budget", [ft.Budget(runs=600), ft.Budget(usd=12)], ids=["runs", "usd"])
def test_the_decisions_are_those_of_one_worker_even_where_the_budget_ends_both_phases(
    tmp_path, slow_world, budget
):
    options = {"budget": budget, "tasks": tasks(900), "margin": 0.03}
    alone = study(tmp_path / "one", **options).run()
    made = study(tmp_path / "many", watched_agent, workers=16, **options)
    together = made.run()

    one, many = history(tmp_path / "one"), history(tmp_path / "many")
    assert one.search.stopped.why == "budget"
    assert speculated(tmp_path / "many")[many.search.begun.course] > 0
    assert decided(together) == decided(alone)
    assert many.proof.frozen.proposal.protocol.planned == one.proof.frozen.proposal.protocol.planned
    assert [drawn.unit for drawn in many.proof.drawn] == [drawn.unit for drawn in one.proof.drawn]
    assert many.total.within(budget.amount) and many.total.runs == len(slow_world.calls)
    assert many.search.speculative_spend.runs <= many.search.stopped.set_aside[1]
    assert made.verify().ok


@pytest.mark.slow
def test_a_share_of_zero_makes_no_run_ahead_and_gives_search_the_money(tmp_path, slow_world):
    options = {"budget": ft.Budget(runs=500), "tasks": tasks(300)}
    study(tmp_path / "default", **options).search()
    study(tmp_path / "zero", watched_agent, workers=16, speculation=0, **options).run()

    assert not +speculated(tmp_path / "zero")
    told = [history(tmp_path / name).search.stopped.told for name in ("default", "zero")]
    assert told[1] / told[0] == pytest.approx(0.95 / 0.8, abs=0.02)


@pytest.mark.parametrize("share", [-0.1, 0.8, "some", None])
def test_the_share_is_checked(tmp_path, share):
    with pytest.raises(ft.InputError, match=r"speculation is .* from 0 to 0\.5"):
        study(tmp_path, speculation=share)


@pytest.mark.slow
def test_a_proof_runs_ahead_without_spending_those_tasks(tmp_path, slow_world):
    options = {"tasks": tasks(1500), "budget": ft.Budget(runs=3000), "margin": 0.03}
    alone = study(tmp_path / "one", **options).prove(GOOD)
    made = study(tmp_path / "many", watched_agent, workers=16, lookahead=800, **options)
    together = made.prove(GOOD)

    one, many = history(tmp_path / "one").proof, history(tmp_path / "many").proof
    assert together.verdict == "pass" and together.summary.finding == alone.summary.finding
    assert speculated(tmp_path / "many")[many.frozen.course] > 50
    assert len(many.drawn) == len(one.drawn)
    assert len(slow_world.calls) < 1.5 * alone.spent.runs
    with Store(tmp_path / "many") as store:
        assert len({look.subject for look in store.looks()}) == len(many.drawn)
    assert len(made.to_frame()) <= 2 * len(many.drawn)


@pytest.mark.slow
def test_a_shortlist_runs_ahead_only_for_its_last_candidate(tmp_path, slow_world):
    options = {"tasks": tasks(700), "budget": ft.Budget(runs=700), "margin": 0.05, "shortlist": 3}
    study(tmp_path, watched_agent, workers=16, **options).run()

    proof = history(tmp_path).proof
    assert len(proof.frozen.proposal.candidates) > 1
    with Store(tmp_path) as store:
        events = [entry.event for entry in Journal(store, "s").read()]
        of_proof = [event for event in events if event.get("course") == proof.frozen.course]
        ahead = [tuple(result) for event in of_proof for result in event.get("speculative", ())]
        configs = {run.config for run in recorded_runs(store, ahead).values()}
    assert configs <= {proof.frozen.proposal.baseline.id, proof.frozen.proposal.candidates[-1].id}


def interrupt_with_runs_made_ahead(made, world):
    def hook(config, task):
        if len(world.calls) >= 100 and first.acquire(blocking=False):
            interrupted.wait(30)

    def watch(progress):
        if len(world.calls) >= 170:  # more than the proof has asked for
            interrupted.set()
            raise InterruptedError

    first, interrupted, world.hook = threading.Lock(), threading.Event(), hook
    with pytest.raises(InterruptedError):
        made.prove(GOOD, watch=watch)


@pytest.mark.slow
def test_runs_made_ahead_outlive_an_interruption(tmp_path, world):
    options = {"tasks": tasks(1500), "budget": ft.Budget(runs=3000), "margin": 0.02}
    interrupt_with_runs_made_ahead(study(tmp_path, watched_agent, workers=16, **options), world)
    assert history(tmp_path).proof.speculative

    result = study(tmp_path, watched_agent, **options).prove(GOOD)
    assert result.verdict == "pass" and result.spent.runs == len(world.calls)
    assert max(Counter(world.calls).values()) == 1
    assert not history(tmp_path).proof.speculative and not history(tmp_path).reuse.runs


def test_a_fault_in_a_run_that_is_never_asked_for_stops_nothing(tmp_path, world, monkeypatch):
    def never_asked_for(prediction):
        yield Trial(prediction._search.state.problem.baseline_id, task=0, repetition=7)

    def hook(config, task):
        if ft.repetition() == 7:
            met_fault.set()
            raise ft.InputError("This run is not meant to be made.")
        if len(world.calls) >= 60 and first.acquire(blocking=False):
            met_fault.wait(30)

    monkeypatch.setattr(Prediction, "trials", never_asked_for)
    first, met_fault, world.hook = threading.Lock(), threading.Event(), hook
    options = {"tasks": tasks(200), "budget": ft.Budget(runs=450)}
    alone = study(tmp_path / "one", **options).search()
    together = study(tmp_path / "many", watched_agent, workers=16, **options).search()
    assert met_fault.is_set() and together.summary.decisions == alone.summary.decisions


@pytest.mark.slow
def test_runs_made_ahead_in_an_outage_are_made_again(tmp_path, world):
    def hook(config, task):
        if len(world.calls) >= 150:
            ran_ahead.set()
        if len(world.calls) >= 100:
            if first.acquire(blocking=False):
                ran_ahead.wait(30)
            raise RuntimeError("The key has expired.")

    first, ran_ahead = threading.Lock(), threading.Event()
    options = {"tasks": tasks(1500), "budget": ft.Budget(runs=3000), "margin": 0.02}
    alone = study(tmp_path / "one", **options).prove(GOOD)
    world.hook = hook
    with pytest.raises(ft.StudyError, match="expired"):
        study(tmp_path / "many", watched_agent, workers=16, **options).prove(GOOD)
    assert history(tmp_path / "many").proof.speculative

    world.hook = lambda config, task: None
    resumed = study(tmp_path / "many", watched_agent, **options).prove(GOOD)
    assert resumed.verdict == alone.verdict == "pass"
    assert set(study(tmp_path / "many", watched_agent, **options).to_frame().status) == {
        "completed"
    }


@ft.step
def answer(model, n):
    return watched_agent(Config(model=model), {"n": n})


def agent_with_a_step(config, task):
    return answer(config.model, task["n"])


@pytest.mark.slow
def test_an_edit_carries_over_no_run_that_replay_has_not_seen(tmp_path, world):
    def edited(config, task):
        quality = agent_with_a_step(config, task)
        return 0.0 if config.model == "medium" and task["n"] not in asked else quality

    options = {"tasks": tasks(1500), "budget": ft.Budget(runs=3000), "margin": 0.02}
    interrupt_with_runs_made_ahead(study(tmp_path, agent_with_a_step, workers=16, **options), world)
    before = history(tmp_path).proof
    drawn = {task for unit in before.drawn for task in unit.tasks}
    asked = {task["n"] for task in options["tasks"] if task_id(task) in drawn}

    study(tmp_path, edited, **options).prove(GOOD)
    after = history(tmp_path).proof
    assert after.frozen.course == before.frozen.course
    with Store(tmp_path) as store:
        runs = recorded_runs(store, after.results.items()).values()
    later = [run for run in runs if run.task not in drawn and run.config == after.frozen.pick]
    assert before.speculative and {run.quality for run in later} == {0}


@pytest.mark.slow
def test_forgotten_runs_are_not_replayed_from_their_steps(tmp_path, world):
    options = {"tasks": tasks(1500), "budget": ft.Budget(runs=3000), "margin": 0.02}
    interrupt_with_runs_made_ahead(study(tmp_path, agent_with_a_step, workers=16, **options), world)
    with Store(tmp_path) as store:
        recorder = Recorder(store, "s")
        log = recorder.history.proof
        made_ahead = len(log.speculative)
        recorder.forget_speculative_runs(log.frozen.course)

    study(tmp_path, agent_with_a_step, **options).prove(GOOD)
    assert sum(count == 2 for count in Counter(world.calls).values()) == made_ahead > 0


def test_a_users_expert_is_not_heard_for_a_prediction(tmp_path, slow_world):
    class Counting(ft.search.SpaceFilling):
        def suggest(self, brief):
            WORLD.get().heard.append(brief.index)
            return super().suggest(brief)

    slow_world.heard = []
    options = {"experts": [Counting()], "tasks": tasks(300), "budget": ft.Budget(runs=700)}
    study(tmp_path, watched_agent, workers=16, **options).search()
    assert +speculated(tmp_path)
    assert slow_world.heard == list(range(1, len(slow_world.heard) + 1))


@pytest.mark.slow
def test_piped_progress_is_plain_lines_with_the_workers_and_the_effect(
    tmp_path, slow_world, monkeypatch
):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    piped, seen = io.StringIO(), []
    with progress.live_progress(Console(file=piped)) as show:

        def watch(now):
            seen.append(now)
            show(now)

        study(tmp_path, watched_agent, workers=4).prove(GOOD, watch=watch)

    last = seen[-1]
    assert (last.workers, last.quality_change, last.metric) == (4, 0, "cost_usd")
    assert last.metric_change == pytest.approx(-0.7, abs=0.01) and 0 < last.busy < 1
    line = piped.getvalue().splitlines()[-1]
    assert line.startswith("Proof ") and "\x1b" not in piped.getvalue()
    assert "so far: quality +0.0 points, cost -70%; 4 workers, " in line
