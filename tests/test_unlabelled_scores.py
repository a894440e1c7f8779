"""Further scores on unlabelled inputs, from the agent, the scorer or the judge."""

import random

import pytest
from pydantic import BaseModel
from recorded_runs import codes

import fairtrial as ft
from fairtrial.core.errors import InputError
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.results import report_view


class Config(BaseModel):
    loss: float = 0.0  # the share of inputs on which "cited" is lost
    reworded: float = 0.0  # the share of the others on which the output differs harmlessly


def draw(purpose, task):
    return random.Random(f"{purpose} {task['n']}").random()


def reporting_agent(config, task):
    """Its outputs always tie, so a loss shows only in the score that it reports."""
    return ft.Outcome(output=task["n"], scores={"cited": draw("loss", task) >= config.loss})


def citing_agent(config, task):
    if draw("loss", task) < config.loss:
        return f"{task['n']}"
    return f"{task['n']} [1]" + "." * (draw("wording", task) < config.reworded)


def score(task, output):
    quality = output.split()[0] == task["answer"] if "answer" in task else None
    return ft.Outcome(quality=quality, scores={"cited": "[1]" in output})


def judge(task, first, second):
    return [ft.Outcome(quality=1, scores={"cited": "[1]" in text}) for text in (first, second)]


def build(store, giver, *, seed=0, count=150, unlabelled=None, **options):
    inputs = [{"n": 1000 * (seed + 1) + n} for n in range(count)]
    source = {"judge": judge} if giver == "judge" else {}
    if giver != "agent":
        source["scored_by"] = {"cited": giver}
    defaults = {
        "agent": reporting_agent if giver == "agent" else citing_agent,
        "score": score if giver == "scorer" else None,
        "margin": 0.3,
        "margins": {"cited": 0.1},
        "minimize": False,
    }
    return ft.Study(
        baseline=Config(),
        held_out=ft.Unlabelled(inputs, **source | (unlabelled or {})),
        budget=ft.Budget(runs=2000),
        name="citing",
        store=store,
        **defaults | options,
    )


every_giver = pytest.mark.parametrize("giver", ["agent", "scorer", "judge"])


@every_giver
def test_a_kept_score_passes_and_verifies(tmp_path, giver):
    study = build(tmp_path, giver)
    result = study.prove(Config(reworded=0.1))
    assert result.verdict == "pass" and study.verify().ok
    cited = result.finding.scores["cited"]
    assert (cited.status, cited.difference) == ("proven", 0)
    # The judge sees no tie, so it gives no mean.
    assert cited.baseline == (None if giver == "judge" else 1)
    line = "change in cited: +0.0" if giver == "judge" else "cited 100.0% -> 100.0%"
    assert line in report_view(summary_report(result.summary)).plain
    assert "cited" in study.report().read_text()

    desk = study.desk()
    desk.submit(*study.evidence())
    assert desk.review()[0].score_means == {"cited": 0.5 if giver == "judge" else 1}


@every_giver
def test_a_lost_score_fails_although_quality_holds(tmp_path, giver):
    study = build(tmp_path, giver)
    result = study.prove(Config(loss=0.6))
    assert (result.verdict, result.finding.scores["cited"].status) == ("fail", "refuted")
    assert study.verify().ok


def test_a_score_that_the_agent_leaves_out_is_no_tie(tmp_path):
    def agent(config, task):
        is_hidden = draw("loss", task) < config.loss
        return ft.Outcome(output=task["n"], scores={} if is_hidden else {"cited": 1})

    result = build(tmp_path, "agent", agent=agent, count=80).prove(Config(loss=0.3))
    assert result.verdict == "inconclusive" and "score_unknown" in codes(result)


def test_the_agent_cannot_stand_in_for_the_judge(tmp_path):
    def boasting(config, task):
        return ft.Outcome(output=citing_agent(config, task), scores={"cited": 1})

    def unsure(task, first, second):
        return [ft.Outcome(quality=1, scores={"cited": None})] * 2

    study = build(tmp_path, "judge", agent=boasting, count=80, unlabelled={"judge": unsure})
    result = study.prove(Config(loss=0.3))
    assert result.verdict == "inconclusive" and "score_unknown" in codes(result)


@pytest.mark.slow
def test_search_uses_the_labelled_scorer_and_the_proof_the_judge(tmp_path):
    tasks = [{"n": n, "answer": str(n)} for n in range(20)]

    def agent(config, task):
        ft.charge(cost_usd=0.001 if config.reworded else 0.01)
        return citing_agent(config, task)

    options = {"agent": agent, "score": score, "tasks": tasks, "minimize": "cost_usd"}
    experts = [ft.search.Shortlist([{"reworded": 0.1}])]
    study = build(tmp_path, "judge", experts=experts, **options)
    assert "cited" in study.plan().power.score_chances
    assert study.run().verdict == "pass" and study.verify().ok


@pytest.mark.parametrize(
    ("giver", "unlabelled", "options", "message"),
    [
        ("judge", {"scored_by": None}, {}, "nothing says who gives"),
        ("scorer", {"scored_by": None}, {}, "nothing says who gives"),
        ("judge", {"same": lambda first, second: True}, {}, "same= cannot be combined"),
        ("judge", {"judge": None}, {}, "a judge="),
        ("judge", {}, {"margins": None}, "has no margin"),
        ("scorer", {}, {"score": None}, "Give the study score="),
        ("judge", {"scored_by": {"cited": "people"}}, {}, "scored_by is"),
    ],
)
def test_a_score_that_nobody_could_give_is_refused(tmp_path, giver, unlabelled, options, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, giver, unlabelled=unlabelled, **options)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        (1, "gave no such score"),
        (ft.Outcome(scores={"cited": 1}), "no quality"),
        (ft.Outcome(quality=1, scores={"cited": 1, "kind": 1}), "nothing would test"),
        (ft.Outcome(quality=1, scores={"cited": 1}, cost_usd=1), "ft.charge"),
    ],
)
def test_nothing_that_the_judge_returns_is_ignored(tmp_path, side, message):
    study = build(tmp_path, "judge", unlabelled={"judge": lambda task, first, second: (side, side)})
    with pytest.raises(InputError, match=message):
        study.prove(Config(reworded=1))


@pytest.mark.slow
@pytest.mark.parametrize("giver", ["agent", "judge"])
def test_a_loss_at_the_margin_rarely_passes(tmp_path, giver):
    options = {"alpha": 0.2, "margins": {"cited": 0.2}, "count": 40}
    verdicts = [
        build(tmp_path / str(seed), giver, seed=seed, **options).prove(Config(loss=0.2)).verdict
        for seed in range(30)
    ]
    assert verdicts.count("pass") <= 12  # 6 at the limit, plus 3 standard errors
