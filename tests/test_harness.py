"""A baseline that often crashes or goes unscored stops the study, and nothing is lost by it."""

import math
import random
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pytest
from simulated import WORLD, Config, agent, study, tasks

import fairtrial as ft
from fairtrial.core.outcome import Run
from fairtrial.core.tasks import Task
from fairtrial.engine.harness import BrokenHarness, HarnessCheck
from fairtrial.execution.runner import Job
from fairtrial.search import Shortlist

FIRST_HELD_OUT = 1000


def in_the_world(config, task):
    WORLD.get().meet(config, task)
    return agent(config, task)


def made(store, act=in_the_world, **options):
    defaults = {
        "tasks": tasks(60),
        "held_out": tasks(FIRST_HELD_OUT + 300)[FIRST_HELD_OUT:],
        "experts": [Shortlist([Config(model="medium")])],
        "budget": ft.Budget(usd=50),
    }
    return study(store, act, **defaults | options)


def crashing(share, *, where=lambda config, task: True):
    """A hook by which that share of the runs crash, most with one error and some with another."""

    def hook(config, task):
        luck = random.Random(f"{config} {task} {ft.repetition()}").random()
        if where(config, task) and luck < share:
            if luck < share / 5:
                raise KeyError("rare")
            raise PermissionError(f"the key has expired (request {task['n']})")

    return hook


def held_out(config, task):
    return task["n"] >= FIRST_HELD_OUT


def held_out_run(world):
    return {n for _, n, _ in world.calls if n >= FIRST_HELD_OUT}


def codes(result):
    return [reason.code for reason in result.reasons]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.4, 0.6, 0.9])
def test_frequent_crashes_stop_a_search_and_leave_no_mark(tmp_path, world, share):
    healthy = made(tmp_path / "healthy").run()
    world.__init__()
    world.hook = crashing(share)
    broken = made(tmp_path / "broken")
    for _ in range(2):  # to ask again is no way round it
        with pytest.raises(ft.StudyError, match="PermissionError: the key has expired"):
            broken.run()
    with pytest.raises(ft.InputError, match="no finished search"):
        broken.prove()
    assert not held_out_run(world)

    world.__init__()
    mended = broken.run()
    assert (mended.decisions, mended.finding) == (healthy.decisions, healthy.finding)
    assert mended.verdict == "pass" and broken.verify().ok


def test_no_other_study_reuses_the_crashes(tmp_path, world):
    healthy = made(tmp_path / "healthy").search()
    world.hook = crashing(0.6)
    with pytest.raises(ft.StudyError):
        made(tmp_path).run()
    world.__init__()
    assert made(tmp_path, name="other").search().decisions == healthy.decisions


def test_a_search_that_its_budget_ends_in_the_pilot_keeps_no_crash(tmp_path, world):
    world.hook = crashing(1)
    with pytest.raises(ft.StudyError, match="None of the baseline's first"):
        made(tmp_path).search(budget=ft.Budget(runs=6))
    world.__init__()
    assert made(tmp_path).search(budget=ft.Budget(runs=200)).baseline.quality > 0.6


def test_crashes_that_are_declared_normal_stop_nothing(tmp_path, world):
    world.hook = crashing(0.5, where=lambda config, task: config == Config())
    with pytest.raises(ft.StudyError, match="fail_on=PermissionError"):
        made(tmp_path).run()
    assert made(tmp_path, fail_on=(PermissionError, KeyError)).run().verdict == "pass"


@pytest.mark.slow
def test_rare_crashes_and_a_candidates_own_stop_nothing(tmp_path, world):
    world.hook = crashing(0.03)
    assert made(tmp_path / "rare", margin=0.15).run().verdict == "pass"
    world.hook = crashing(0.7, where=lambda config, task: config != Config() and task["n"] >= 1000)
    assert made(tmp_path / "own").run().verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.6, 1])
def test_a_proof_stops_early_and_goes_on_alike_with_any_workers(tmp_path, world, share):
    outcomes = []
    for workers in (1, 8):
        world.__init__()
        world.hook = crashing(share, where=held_out)
        broken = made(tmp_path / str(workers), workers=workers)
        with pytest.raises(ft.StudyError, match=r"held-out runs.*the key has expired") as stop:
            broken.run()
        assert len(held_out_run(world)) < 60
        worked = [call for call in world.calls if call[1] >= FIRST_HELD_OUT]

        world.__init__()
        mended = broken.run()
        assert mended.verdict == "pass" and not mended.finding.missing.total
        assert mended.finding.quality.difference == 0  # no crash stayed, as a score of 0
        assert len(set(world.calls) & set(worked)) <= min(share + 0.2, 1) * len(worked)
        assert broken.verify().ok
        outcomes.append((str(stop.value), mended.finding))
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
def test_after_an_edit_a_stopped_proof_leaves_most_tasks_to_the_next(tmp_path, world):
    world.hook = crashing(0.6, where=held_out)
    with pytest.raises(ft.StudyError):
        made(tmp_path).run()
    revealed = held_out_run(world)
    world.__init__()
    edited = made(tmp_path, version="mended")
    assert edited.plan().unseen_units > 240
    assert edited.run().verdict == "pass"
    assert revealed.isdisjoint(held_out_run(world))


@pytest.mark.slow
def test_a_candidates_crashes_from_before_the_fault_get_no_second_chance(tmp_path, world):
    own = []

    def hook(config, task):
        begun = len(held_out_run(world))
        if config != Config() and begun in (3, 6):
            own.append(task["n"])
            raise PermissionError("its own")
        if begun > 30:
            crashing(0.7)(config, task)

    world.hook = hook
    broken = made(tmp_path)
    with pytest.raises(ft.StudyError, match="of its last"):
        broken.run()
    world.__init__()
    finding = broken.run().finding
    assert len(own) == 2 and held_out_run(world).isdisjoint(own)
    assert finding.quality.difference < 0 and not finding.missing.total


@ft.step
def call_model(config, task):
    return in_the_world(config, task)


@pytest.mark.slow
@pytest.mark.parametrize("stepped", [False, True])
def test_resuming_again_and_again_does_not_wear_a_candidates_timeouts_away(
    tmp_path, world, stepped
):
    luck = random.Random(0)

    def hook(config, task):
        if held_out(config, task) and luck.random() < (0.85 if config == Config() else 0.3):
            raise TimeoutError

    def act(config, task):
        return call_model(config, task) if stepped else in_the_world(config, task)

    world.hook = hook
    flaky = made(tmp_path, act, held_out=tasks(1080)[1000:], margin=0.1, tasks=tasks(20))
    for _ in range(60):
        with suppress(ft.StudyError):
            result = flaky.run()
            if result.verdict != "inconclusive" or not result.finding.missing.total:
                break
    assert result.verdict != "pass"
    assert result.finding.quality.candidate < 0.7  # it is 0.8 without the timeouts
    assert flaky.verify().ok


@ft.step
def judge(n, quality):
    """NaN while the world fails it, as a judge whose own errors are swallowed gives."""
    try:
        WORLD.get().hook(None, {"n": n})
    except (PermissionError, KeyError):
        return math.nan
    return quality


def by_quality(task, output):
    return judge(task["n"], output)


def by_further_score(task, output):
    return ft.Outcome(quality=output, scores={"faithful": judge(task["n"], output)})


@pytest.mark.slow
@pytest.mark.parametrize("in_proof", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"score": by_quality}, {"score": by_further_score, "margins": {"faithful": 0.1}}],
    ids=["quality", "further"],
)
def test_frequent_nans_stop_a_study_until_the_judge_is_mended(tmp_path, world, options, in_proof):
    world.hook = crashing(0.6, where=lambda config, task: held_out(config, task) == in_proof)
    broken = made(tmp_path, agent, **options)
    with pytest.raises(ft.StudyError, match=r"could not be scored.*NaN"):
        broken.run()
    assert broken.status().stage == ("proving" if in_proof else "searching")
    world.__init__()
    mended = broken.run()
    assert mended.verdict == "pass" and not mended.finding.missing.total
    assert broken.verify().ok


@pytest.mark.slow
def test_a_judge_that_gave_only_nan_at_first_is_asked_again(tmp_path, world):
    world.hook = crashing(1)
    broken = made(tmp_path, agent, score=by_further_score, margins={"faithful": 0.1})
    with pytest.raises(ft.InputError, match="margins names the score 'faithful'"):
        broken.run()
    world.__init__()
    assert broken.run().verdict == "pass"


@pytest.mark.slow
def test_nans_in_a_score_that_is_not_claimed_stop_nothing(tmp_path, world):
    world.hook = crashing(0.9)
    assert made(tmp_path, agent, score=by_further_score).run().verdict == "pass"


@pytest.mark.parametrize("nan", [math.nan, np.float16("nan"), Decimal("NaN")], ids=repr)
def test_a_rare_nan_of_any_type_is_an_unscored_run(tmp_path, nan):
    def score(task, output):
        return nan if task["n"] % 25 == 0 else output

    result = made(tmp_path, agent, score=score, margin=0.15).run()
    assert result.verdict == "pass" and result.finding.missing.total


@pytest.mark.slow
@pytest.mark.parametrize("further", [False, True])
def test_a_candidate_cannot_pass_on_bad_answers_that_go_unscored(tmp_path, further):
    def act(config, task):
        agent(config, task)
        return "" if config != Config() and held_out(config, task) and task["n"] % 5 == 0 else "a"

    def score(task, output):
        value = 1.0 if output else math.nan
        return ft.Outcome(quality=1, scores={"faithful": value}) if further else value

    margins = {"faithful": 0.05} if further else None
    assert made(tmp_path, act, score=score, margins=margins).run().verdict == "inconclusive"


def tasks_until_stop(stage, crashes, *, repetitions=1):
    """After how many tasks the check stops a baseline that crashes on those marked, or None."""
    check = HarnessCheck(stage, baseline="b", real_failures=(), claimed_scores=())
    common = {"key": "", "config": "b", "task": "", "repetition": 0, "began": 0, "ended": 0}
    worked = Run(status="completed", **common)
    crashed = Run(status="crashed", error="E", error_types=("E",), **common)
    count = 0
    try:
        for count, crash in enumerate(crashes, 1):
            job = Job("", "b", Config(), Task(str(count), None, str(count)), 0)
            for _ in range(repetitions):
                check.see(job, crashed if crash else worked)
                check.check()
        if stage == "search":
            check.check_whole_search()
    except BrokenHarness:
        return count
    return None


def stops(stage, rate, count, *, healthy_first=0):
    crashes = np.random.default_rng(0).random((400, healthy_first + count)) < rate
    crashes[:, :healthy_first] = False
    found = (tasks_until_stop(stage, row) for row in crashes.tolist())
    return [stop - healthy_first for stop in found if stop is not None]


@pytest.mark.slow
def test_how_often_and_how_soon_it_stops():
    """The figures in docs/benchmarks.md."""
    assert len(stops("search", 0.1, 40)) <= 4
    assert len(stops("search", 0.5, 40)) >= 392
    assert len(stops("proof", 0.1, 150)) <= 1
    late = stops("proof", 0.6, 100, healthy_first=50)
    assert len(late) >= 396 and np.median(late) <= 22
    assert set(stops("proof", 1, 20)) == {8}


def test_repetitions_make_one_bad_task_no_worse():
    assert tasks_until_stop("search", [True, True] + [False] * 8, repetitions=20) is None
