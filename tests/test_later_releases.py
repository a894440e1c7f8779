"""What a later release may do, tried on a store of the first: a new option, method or policy."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import released_store as released
from second_method import SecondMethod
from second_policy import FIRST_RUNG, SecondPolicy
from simulated import study

import fairtrial as ft
from fairtrial.proof import methods
from fairtrial.search import policies
from fairtrial.store import Journal, Store
from fairtrial.store.history import History

STORED, CONTINUED = released.expected()["stored"], released.expected()["continued"]
FINISHED = ["passed", "failed", "maximized", "strict"]

# One that defaults to None and one that does not, in each record that a proof's address covers.
NEW_FIELDS = "    slice_by: str | None = None\n    weight: float = 1.0\n"
WITH_NEW_FIELDS = """
import sys
from dataclasses import replace
from pathlib import Path

import released_store as released
from fairtrial.engine.subject import subject_of

studies = released.unpack(Path(sys.argv[1]))
for name, stored in released.expected()["stored"].items():
    study = getattr(studies, name)
    assert study.status().goal.weight == 1.0
    assert not study.status().stale, name
    assert study.status().proposal == stored["proposal"], name
checked = studies.passed.verify()
assert checked.verdict == studies.passed.with_options(replay=False).run().verdict == "pass", checked
studies.half_searched.search()
assert set(studies.AGENT_CALLS).isdisjoint(released.already_executed()["agents"])
halfway = released.expected()["stored"]["half_searched"]["status"]
assert studies.half_searched.status().tried > halfway["tried"]
assert released.desk(studies, "in_canary", released.expected()["canary_clock"]).review()

setup = studies.passed._setup
proposal, _ = studies.passed.evidence()
for change in ({"slice_by": "language"}, {"weight": 2.0}, {"weight": None}):
    goal = setup.goal.model_copy(update=change)
    assert subject_of(replace(setup, goal=goal), 0).question != subject_of(setup, 0).question
    assert proposal.model_copy(update={"goal": goal}).address != proposal.address
"""


@pytest.fixture
def studies(tmp_path):
    return released.unpack(tmp_path)


@pytest.fixture
def second_method(monkeypatch):
    monkeypatch.setitem(methods.METHODS, "test/2", SecondMethod())
    monkeypatch.setattr(methods, "DEFAULT_METHOD", "test/2")


@pytest.fixture
def second_policy(monkeypatch):
    """It takes the place of the released policy, which is removed."""
    monkeypatch.delitem(policies.POLICIES, "race/1")
    monkeypatch.setitem(policies.POLICIES, "test/2", SecondPolicy)
    monkeypatch.setattr(policies, "DEFAULT_POLICY", "test/2")


def history_of(studies, name):
    with Store(released.store_of(studies)) as store:
        return History.read(Journal(store, name))


@pytest.mark.slow
def test_a_new_field_moves_no_address_until_it_is_set(tmp_path):
    package = tmp_path / "later/fairtrial"
    shutil.copytree(Path(ft.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    records = ("core/records/options", "core/records/proposal", "core/records/evidence")
    for module in ("core/goal", *records, "rollout/decisions"):
        file = package / f"{module}.py"
        source = file.read_text()
        assert "    _released_fields = " in source
        file.write_text(
            source.replace("    _released_fields = ", f"{NEW_FIELDS}    _released_fields = ")
        )
    path = os.pathsep.join([str(package.parent), str(Path(__file__).parent)])
    finished = subprocess.run(
        [sys.executable, "-c", WITH_NEW_FIELDS, tmp_path / "studies"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr


@pytest.mark.usefixtures("second_method")
class TestUnderASecondMethod:
    @pytest.mark.parametrize("name", FINISHED)
    def test_a_verdict_stands_and_verifies(self, studies, name):
        stored = getattr(studies, name).with_options(replay=False)
        assert stored.run().verdict == stored.verify().verdict == STORED[name]["status"]["verdict"]
        assert studies.AGENT_CALLS == []

    @pytest.mark.slow
    def test_a_proof_goes_on_under_the_method_that_it_was_frozen_with(self, studies):
        finding = studies.half_proven.run().finding
        expected = CONTINUED["half_proven"]["status"]["finding"]
        assert finding.units == expected["units"]
        assert finding.quality.evidence == pytest.approx(expected["quality"]["evidence"])
        assert studies.half_proven.verify().ok

    @pytest.mark.slow
    def test_a_search_goes_on_and_its_pick_is_proven_by_the_new_method(self, studies, monkeypatch):
        result = studies.half_searched.run()
        assert len(history_of(studies, "half_searched").searches) == 2
        assert set(studies.AGENT_CALLS).isdisjoint(released.already_executed()["agents"])
        proposal, _ = studies.half_searched.evidence()
        largest = result.summary.standings[0].largest["cost_usd"]
        baseline_bound, _ = proposal.candidates[0].bounds["cost_usd"]
        assert proposal.protocol.method == "test/2"
        assert baseline_bound == SecondMethod().bound(largest=largest, limit=None) != 2 * largest

        monkeypatch.setattr(methods, "DEFAULT_METHOD", "betting/1")
        assert studies.half_searched.verify().verdict == result.verdict
        monkeypatch.delitem(methods.METHODS, "test/2")
        with pytest.raises(ft.InputError, match=r"'test/2'.*Upgrade fairtrial"):
            studies.half_searched.verify()


@pytest.mark.usefixtures("second_policy")
class TestUnderASecondPolicy:
    @pytest.mark.parametrize("name", FINISHED)
    def test_a_finished_search_and_its_verdict_stand(self, studies, name):
        stored, recorded = getattr(studies, name).with_options(replay=False), STORED[name]["status"]
        assert stored.search().decisions == recorded["decisions"]
        assert stored.run().verdict == recorded["verdict"]
        assert studies.AGENT_CALLS == []
        checked = stored.verify()
        assert (checked.verdict, checked.rounds_derived) == (recorded["verdict"], 0)
        (why,) = checked.not_derived
        assert "decided by" in why and "worth/1" in why and "test/2" in why

    @pytest.mark.slow
    def test_an_unfinished_search_starts_anew_and_reuses_every_run(self, studies):
        result = studies.half_searched.run()
        old, new = history_of(studies, "half_searched").searches.values()
        assert (old.policy, new.policy) == ("worth/1", "test/2")

        # Every config is on the new ladder, and each of its runs there has been made.
        tasks_asked = {config: stop for done in new.rounds for config, _, stop in done.legs}
        assert min(tasks_asked.values()) == FIRST_RUNG
        assert set(tasks_asked.values()) <= {FIRST_RUNG, 3 * FIRST_RUNG, len(new.begun.tasks)}
        assert len(new.results) == sum(tasks_asked.values())

        in_both = old.results.keys() & new.results.keys()
        assert in_both and in_both.isdisjoint(new.executed)
        assert set(studies.AGENT_CALLS).isdisjoint(released.already_executed()["agents"])
        assert max(Counter(studies.AGENT_CALLS).values()) == 1

        checked = studies.half_searched.verify()
        assert (checked.verdict, checked.rounds_derived) == (result.verdict, len(new.rounds))
        calls = len(studies.AGENT_CALLS)
        assert studies.half_searched.run().decisions == result.decisions
        assert len(studies.AGENT_CALLS) == calls


@pytest.mark.slow
def test_a_finished_search_starts_anew_under_a_second_policy_once_it_gets_more(tmp_path, request):
    first = study(tmp_path).search(budget=ft.Budget(runs=60))
    request.getfixturevalue("second_policy")
    assert study(tmp_path).search(budget=ft.Budget(runs=60)).decisions == first.decisions

    larger = ft.Budget(runs=400)
    resumed = study(tmp_path).search(budget=larger)
    fresh = study(tmp_path / "fresh").search(budget=larger)
    assert resumed.summary.reuse.runs >= 10
    assert resumed.decisions == fresh.decisions != first.decisions
    assert study(tmp_path).verify().ok
