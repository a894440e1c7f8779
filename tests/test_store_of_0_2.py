"""A store that release 0.2 wrote opens whole, verifies, goes on without paying twice, and serves.

release_0_2/expected.json holds what that release reported.
"""

import gzip
import platform
import time

import pytest
import released_store as released
from released_store import KEPT_0_2 as KEPT
from released_store import approximately, as_released

import fairtrial as ft

EXPECTED = released.expected(KEPT)
STORED, CONTINUED = EXPECTED["stored"], EXPECTED["continued"]
PAID = released.already_executed(KEPT)
TRUST = [KEPT / "approver.pub"]
CLOCK = EXPECTED["clock"] + 60
# Search's rounds are derived again, and an unfinished search goes on, only under these.
SAME_LIBRARIES = released.numeric_libraries() == EXPECTED["libraries"]


@pytest.fixture
def studies(tmp_path, monkeypatch):
    """A copy of the store, a minute after it was written, so that its evidence never expires."""
    started = time.monotonic()
    monkeypatch.setattr(time, "time", lambda: CLOCK + time.monotonic() - started)
    return released.unpack(tmp_path, KEPT)


def assert_same(found, recorded):
    assert as_released(found, recorded) == approximately(recorded)


def assert_new(calls, earlier):
    assert calls
    assert len(set(calls)) == len(calls)
    assert set(calls).isdisjoint(earlier)


def service(studies, name, scope="us", **options):
    return released.rollout(studies, name, scope, CLOCK, trust=TRUST, **options)


def service_of_file(studies, name):
    options = {"trust": TRUST, "fallback": studies.Config(), "adopted": KEPT / f"{name}.json"}
    return ft.Rollout(None, study=name, scope="eu", clock=lambda: CLOCK, **options)


@pytest.mark.slow
def test_each_study_opens_as_it_was_left(studies):
    for name, stored in STORED.items():
        study = getattr(studies, name)
        assert_same(released.describe(study), stored["status"])
        assert study.status().proposal == stored["proposal"]


@pytest.mark.parametrize("name", STORED)
def test_a_study_verifies(studies, name):
    found, recorded = getattr(studies, name).verify(), STORED[name]["verification"]
    assert found.ok, found.difference
    for field in ("verdict", "checks", "entries", "head", "results"):
        assert getattr(found, field) == recorded[field]
    if SAME_LIBRARIES:
        assert (found.rounds_derived, found.not_derived) == (recorded["rounds_derived"], ())
    elif recorded["rounds_derived"]:
        assert found.not_derived
    assert studies.AGENT_CALLS == studies.EXPERT_CALLS == []


@pytest.mark.slow
def test_a_finished_study_executes_nothing(studies):
    assert studies.searched.run().verdict == "pass"
    for name in ("named", "shared", "unlabelled"):
        study = getattr(studies, name)
        study.prove(studies.MEDIUM)
        assert_same(released.describe(study), STORED[name]["status"])
    assert studies.AGENT_CALLS == []


@pytest.mark.slow
def test_an_unfinished_search_pays_for_no_run_and_no_advice_twice(studies):
    result = studies.half_searched.run()
    assert result.verdict == "pass"
    assert_new(studies.AGENT_CALLS, PAID["agents"])
    if SAME_LIBRARIES:
        assert PAID["experts"]
        assert_new(studies.EXPERT_CALLS, PAID["experts"])
        assert_same(released.describe(studies.half_searched), CONTINUED["half_searched"])
    assert studies.half_searched.verify().verdict == "pass"


def test_metered_runs_replay_alike_from_their_stored_calls(studies):
    summary = studies.metered.recheck(everything=True)
    assert (summary.replay.outcome, summary.stale, summary.verdict) == ("same", False, "pass")
    assert summary.replay.replayed == len(studies.AGENT_CALLS) == len(PAID["models"])
    assert studies.MODEL_CALLS == []


def test_an_inconclusive_check_goes_on_with_a_larger_budget(studies):
    check = studies.checked.check(candidate=studies.MEDIUM)
    assert check.passed
    assert_same(released.describe_check(check), CONTINUED["check"])
    assert len(studies.AGENT_CALLS) == (
        check.spent.runs - EXPECTED["checks"]["unfinished"]["spent"]["runs"]
    )


def test_the_labels_that_are_owed_lead_to_a_pass(studies):
    pairs = STORED["unlabelled"]["status"]["finding"]["pairs"]
    assert pairs["labelled"] > 0
    assert released.label(studies, studies.unlabelled) == pairs["awaiting"] > 0
    assert_same(released.describe(studies.unlabelled), CONTINUED["unlabelled"])
    assert studies.unlabelled.verify().verdict == "pass"
    assert studies.AGENT_CALLS == []


def test_the_share_is_served_to_the_same_users_from_the_store_and_from_its_file(studies):
    arms = EXPECTED["arms"]["shared"].split()
    assert set(arms) == {"share", "baseline"}
    configs = [studies.MEDIUM if arm == "share" else studies.Config() for arm in arms]
    for rollout in (service(studies, "shared"), service_of_file(studies, "shared")):
        with rollout:
            assert [rollout.assign(user).config for user in range(len(arms))] == configs


@pytest.mark.slow
def test_the_canary_keeps_its_users_and_passes(studies):
    desk = released.desk(studies, "in_canary", CLOCK)
    assert desk.status().stage == "running"
    assert_same(released.describe_canary(desk.status()), EXPECTED["canaries"]["in_canary"])

    # A scope is tied to the Python and the fairtrial of its first service. No service joined "us".
    runtime = {"python": platform.python_version(), "fairtrial": ft.__version__}
    scope = "eu" if runtime.items() <= EXPECTED.items() else "us"
    arms = EXPECTED["arms"]["in_canary"].split()
    with service(studies, "in_canary", scope) as rollout:
        assert [rollout.assign(user).arm for user in range(len(arms))] == arms
        released.serve(rollout, range(len(arms), 600))
    assert desk.status().stage == "passed"
    assert_same(released.describe_canary(desk.status()), CONTINUED["in_canary"])


def test_the_adoption_is_served_from_the_store_and_from_its_file(studies):
    desk = released.desk(studies, "adopted", CLOCK)
    assert_same(released.describe_canary(desk.status()), EXPECTED["canaries"]["adopted"])
    for rollout in (service(studies, "adopted"), service_of_file(studies, "adopted")):
        with rollout:
            assert rollout.assign("a new user").config == studies.MEDIUM

    desk.undo()
    with service(studies, "adopted") as rollout:
        assert rollout.assign("a new user").config == studies.Config()


def test_the_store_holds_no_path_of_a_machine():
    stored = gzip.decompress((KEPT / "store.sqlite.gz").read_bytes())
    for part in (b"/tmp/", b"/home/", b"/root/", b"/Users/", b"site-packages"):
        assert part not in stored
