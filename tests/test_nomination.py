"""A proposal is frozen from a nomination, which need not come from a search."""

import pytest
from simulated import Config, price, study, tasks, watched_agent

from fairtrial.core.budget import Amount
from fairtrial.engine.engine import Engine
from fairtrial.engine.proving.nomination import Nomination, Nominee
from fairtrial.store import Store
from fairtrial.store.events import Bill


def prove_without_search(made, candidate):
    setup = made._setup

    def nominee(config):
        dump, largest = setup.space.dump(config), 1.5 * price(config)
        bill = Bill(mean=price(config), largest=largest)
        return Nominee(setup.space.id(dump), dump, bill, {"cost_usd": largest})

    pick = nominee(candidate)
    nomination = Nomination(nominee(Config()), [pick], pick=pick.id, used=Amount())
    with Store(setup.store) as store, Engine(setup, store, None, restart=False).running() as engine:
        return engine.prove(nomination)


@pytest.mark.parametrize(("model", "verdict"), [("medium", "pass"), ("small", "fail")])
def test_a_candidate_is_proven_with_no_search(tmp_path, world, model, verdict):
    made, candidate = study(tmp_path, watched_agent), Config(model=model)
    summary = prove_without_search(made, candidate)
    assert (summary.verdict, summary.tried, summary.stale) == (verdict, 0, False)
    assert summary.candidate == candidate.model_dump()
    held_out = {task.content["n"] for task in made._setup.tasks.held_out}
    assert {task for _, task, _ in world.calls} <= held_out

    calls = len(world.calls)
    assert prove_without_search(made, candidate).proposal == summary.proposal
    assert len(world.calls) == calls
    assert made.status().verdict == made.verify().verdict == verdict
    assert verdict.upper() in made.report(tmp_path / "report.html").read_text()
    assert {*made.to_frame()["system"]} == {"baseline", summary.assessment.candidate[:12]}


def test_one_candidate_s_proof_is_no_answer_for_another_or_for_a_search(tmp_path):
    made = study(tmp_path, tasks=tasks(900))
    passed = prove_without_search(made, Config(model="medium"))
    failed = prove_without_search(made, Config(model="small"))
    assert (passed.verdict, failed.verdict, failed.candidate["model"]) == ("pass", "fail", "small")
    assert made.run().summary.tried > 0

    again = prove_without_search(made, Config(model="medium"))
    assert (again.proposal, again.verdict, again.tried) == (passed.proposal, "pass", 0)
    assert made.verify().ok
