"""A candidate that the user names is proven with no search, on every unseen task."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel
from simulated import Config, price, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.api.candidates import changes_from_settings
from fairtrial.core.space import Space

MEDIUM = {"model": "medium"}


def listed(made):
    proposal, _ = made.evidence()
    return {task for unit in proposal.protocol.held_out for task in unit.tasks}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "verdict"), [("medium", "pass"), ("small", "fail")])
def test_a_candidate_is_proven_with_no_search(tmp_path, world, model, verdict):
    made, candidate = study(tmp_path, watched_agent, tasks=tasks(150)), Config(model=model)
    result = made.prove(candidate=candidate)
    assert (result.verdict, result.candidate) == (verdict, candidate)
    assert (result.summary.tried, result.summary.stale) == (0, False)
    assert len(listed(made)) == 150
    assert len(set(world.calls)) == result.spent.runs  # no run was paid for twice

    for again in (made.prove({"model": model}), made.prove()):
        assert (again.summary.proposal, again.spent.runs) == (
            result.summary.proposal,
            result.spent.runs,
        )
    assert made.status().verdict == made.verify().verdict == verdict
    assert verdict.upper() in made.report(tmp_path / "report.html").read_text()
    assert {*made.to_frame()["split"]} == {"held_out"}


@pytest.mark.slow
def test_the_units_that_set_the_caps_test_quality_and_not_the_saving(tmp_path):
    first_tasks = set()

    def agent(config, task):
        is_dear = config.model == "large" and task["n"] in first_tasks
        ft.charge(cost_usd=0.05 if is_dear else 0.01)
        return 1.0

    # The order depends on the seed and the tasks alone, so a first study shows it.
    first = study(tmp_path / "first", agent, tasks=tasks(100))
    first.prove(MEDIUM)
    protocol = first.evidence()[0].protocol
    numbers = {
        task.id: task.content["n"] for task in first._setup.proof_tasks(both_sides=True).values()
    }
    first_tasks.update(numbers[unit.id] for unit in protocol.held_out[: protocol.bounding_units])
    assert len(first_tasks) == 20

    result = study(tmp_path / "second", agent, tasks=tasks(100)).prove(MEDIUM)
    assert (result.finding.units, result.finding.quality.status) == (100, "proven")
    assert result.verdict == "inconclusive"


@pytest.mark.slow
def test_each_candidate_has_its_own_proof_on_tasks_that_no_other_saw(tmp_path):
    made = study(tmp_path, tasks=tasks(700))
    passed = made.prove(MEDIUM)
    revealed = {run.task for run in made.evidence()[1].parts[0].observations}
    assert made.run().summary.proposal == passed.summary.proposal

    failed = made.prove({"model": "small"})
    assert (passed.verdict, failed.verdict) == ("pass", "fail")
    assert listed(made).isdisjoint(revealed)
    assert made.with_options(budget=ft.Budget(runs=600)).run().summary.tried > 0

    again = made.prove(MEDIUM)
    assert (again.summary.proposal, again.verdict) == (passed.summary.proposal, "pass")
    assert made.verify().ok


@pytest.mark.slow
def test_it_resumes_to_the_same_finding(tmp_path, world):
    def interrupt(config, task):
        if len(world.calls) == 25:
            raise KeyboardInterrupt

    whole = study(tmp_path / "whole", watched_agent).prove(MEDIUM)
    world.calls.clear()
    world.hook = interrupt
    made = study(tmp_path / "cut", watched_agent)
    with pytest.raises(KeyboardInterrupt):
        made.prove(MEDIUM)
    assert made.status().stage == "proving"
    resumed = made.with_options(workers=4).run()
    assert (resumed.finding, resumed.summary.tried) == (whole.finding, 0)


@pytest.mark.slow
def test_it_goes_on_with_new_tasks_even_after_a_search_ran_its_old_ones(tmp_path):
    first = study(tmp_path, tasks=tasks(70)).prove({"top_k": 3})
    assert first.verdict == "inconclusive"
    study(tmp_path, tasks=tasks(70), name="other").search(budget=ft.Budget(runs=60))

    more = study(tmp_path, tasks=tasks(140))
    later = more.prove({"top_k": 3})
    assert later.summary.proposal == first.summary.proposal
    assert later.finding.units > first.finding.units
    assert "held_out_reused" not in [reason.code for reason in later.reasons]
    assert more.verify().ok


def test_a_user_s_own_held_out_tasks_are_the_only_ones_used(tmp_path):
    made = study(tmp_path, tasks=tasks(50), held_out=tasks(150)[50:])
    made.prove(MEDIUM)
    assert listed(made) == {task.id for task in made._setup.tasks.held_out}


class Prompted(BaseModel):
    prompt: str = "Answer."


def test_quality_alone_can_be_claimed_for_a_config_that_search_cannot_vary(tmp_path):
    made = study(
        tmp_path,
        lambda config, task: float(task["n"] % 5 > 0),
        baseline=Prompted(),
        minimize=False,
        margin=0.1,
        budget=ft.Budget(runs=400),
    )
    assert "nothing to aim at" in made.plan().refusal
    with pytest.raises(ft.InputError, match="name a candidate"):
        made.run()
    result = made.prove({"prompt": "Answer briefly."})
    assert (result.verdict, result.finding.metric) == ("pass", None)
    assert result.loss_bound <= 0.1


@pytest.mark.slow
def test_a_limit_is_the_cap_and_the_canary_s_limits_come_from_the_proof(tmp_path):
    made = study(tmp_path, limits=ft.Limits(max_cost_usd=0.02))
    assert made.prove(MEDIUM).verdict == "pass"
    desk = made.desk()
    desk.submit(*made.evidence())
    release, _ = desk.review()
    assert 10 <= release.bounds.max_cost_usd / price(Config()) <= 15


def test_a_candidate_that_cannot_run_is_no_fail_and_goes_on_once_it_can(tmp_path, world):
    def no_access(config, task):
        if config.model == "medium":
            raise PermissionError("no access to this model")

    made = study(tmp_path, watched_agent, tasks=tasks(150))
    world.hook = no_access
    with pytest.raises(ft.StudyError, match="no access to this model"):
        made.prove(MEDIUM)
    assert len({task for _, task, _ in world.calls}) == 5
    world.hook = lambda config, task: None
    assert made.prove(MEDIUM).verdict == made.verify().verdict == "pass"


@pytest.mark.slow
def test_an_agent_that_reports_no_cost_spends_few_tasks(tmp_path):
    with pytest.raises(ft.InputError, match="minimizes 'cost_usd'"):
        study(tmp_path, lambda config, task: 1.0).prove(MEDIUM)
    mended = study(tmp_path)
    assert mended.prove(MEDIUM).verdict == "pass"
    assert len(listed(mended)) == 395


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"modle": "small"}, "modle is not a field; those of Config are model, top_k"),
        ({"model": "tiny"}, "model: Input should be 'small', 'medium' or 'large'"),
        ({"top_k": 99}, "top_k: Input should be less than or equal to 12"),
        ({"top_k": 8}, "the same as the baseline"),
        ({}, "the same as the baseline"),
        (Prompted(), "it is a Prompted, not a Config"),
        ([MEDIUM], "it is a list"),
        ("absent.json", "absent.json"),
    ],
)
def test_a_bad_candidate_is_refused_before_anything_is_written(tmp_path, candidate, message):
    with pytest.raises(ft.InputError, match=message):
        study(tmp_path / "store").prove(candidate)
    assert not (tmp_path / "store").exists()


def test_strict_thresholds_need_a_search(tmp_path):
    with pytest.raises(ft.InputError, match="Shortlist"):
        study(tmp_path, thresholds="strict").prove(MEDIUM)


class Mixed(BaseModel):
    label: str = "a"
    size: Literal[4, 8] = 8
    fallback: str | None = "large"
    inner: Config = Config()


def test_a_setting_is_json_unless_the_field_wants_text(tmp_path):
    file = tmp_path / "winner.json"
    file.write_text(json.dumps({"size": 8, "inner": {"model": "small"}}), encoding="utf-8-sig")
    settings = ["label=1.50", "size=4", "fallback=None", "inner.top_k=3"]
    space = Space(Mixed())
    assert space.load(space.settle(changes_from_settings(space, settings, file))) == Mixed(
        label="1.50", size=4, fallback=None, inner=Config(model="small", top_k=3)
    )
    for bad, message in ((["size"], "FIELD=VALUE"), (["size=4", "size=8"], "twice")):
        with pytest.raises(ft.InputError, match=message):
            changes_from_settings(space, bad, None)
    file.write_text("[1]")
    with pytest.raises(ft.InputError, match="one JSON object"):
        changes_from_settings(space, [], file)
