"""A store that the first release wrote opens whole, verifies, and goes on without paying twice.

format1_rich/expected.json holds what that release reported.
"""

import csv

import pytest
import released_store as released
from released_store import approximately, as_released

import fairtrial as ft
from fairtrial.evidence import assess

EXPECTED = released.expected()
STORED, CONTINUED = EXPECTED["stored"], EXPECTED["continued"]
CONCLUDED = [name for name, entry in STORED.items() if entry["status"]["verdict"]]
CANARY_CLOCK = EXPECTED["canary_clock"] + 3600
# Notes on a study's options that the release did not give. They are no part of a verdict.
LATER_NOTES = {"margin_ignored", "replay_off"}


@pytest.fixture
def studies(tmp_path):
    return released.unpack(tmp_path)


def assert_stands_as(study, recorded):
    found = released.describe(study)
    found["reasons"] = [code for code in found["reasons"] if code not in LATER_NOTES]
    assert as_released(found, recorded) == approximately(recorded)


@pytest.mark.parametrize("name", STORED)
def test_a_study_opens_as_it_was_left(studies, name):
    study = getattr(studies, name)
    assert not study.status().stale
    assert_stands_as(study, STORED[name]["status"])
    assert study.status().proposal == STORED[name]["proposal"]


@pytest.mark.parametrize("name", STORED)
def test_a_study_verifies_with_its_verdict_derived_again(studies, name):
    found, recorded = getattr(studies, name).verify(), STORED[name]["verification"]
    assert found.ok, found.difference
    for field in ("verdict", "entries", "head", "results"):
        assert getattr(found, field) == recorded[field]
    (why,) = found.not_derived
    assert found.rounds_derived == 0 and "worth/1" in why
    assert studies.AGENT_CALLS == []


@pytest.mark.parametrize("name", CONCLUDED)
def test_sealed_evidence_gives_the_same_finding(studies, name):
    proposal, evidence = getattr(studies, name).evidence()
    assessment, recorded = assess(proposal, evidence), STORED[name]["status"]
    assert proposal.address == STORED[name]["proposal"]
    assert assessment.verdict == recorded["verdict"]
    finding = assessment.finding.model_dump(mode="json", exclude={"reasons"})
    assert as_released(finding, recorded["finding"]) == approximately(recorded["finding"])


@pytest.mark.parametrize("name", STORED)
def test_a_study_writes_its_reports(studies, name, tmp_path):
    study = getattr(studies, name)
    verdict = STORED[name]["status"]["verdict"]
    headline = verdict.upper() if verdict else "under way"
    for file in ("report.html", "report.md"):
        assert headline in study.report(tmp_path / file).read_text(encoding="utf-8")
    with study.report(tmp_path / "runs.csv").open(encoding="utf-8", newline="") as stream:
        assert len(list(csv.DictReader(stream))) == STORED[name]["report_rows"]


@pytest.mark.parametrize("name", ["passed", "failed", "maximized", "strict", "in_canary"])
def test_a_finished_study_executes_nothing(studies, name):
    study = getattr(studies, name).with_options(replay=False)
    assert study.run().verdict == STORED[name]["status"]["verdict"]
    assert studies.AGENT_CALLS == studies.STEP_CALLS == []
    assert_stands_as(study, STORED[name]["status"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inconclusive_with_more_tasks", "half_proven", "half_searched"])
def test_an_unfinished_study_goes_on_with_nothing_paid_twice(studies, name):
    study, paid = getattr(studies, name).with_options(replay=False), released.already_executed()
    result = study.run()
    for calls, earlier in (
        (studies.AGENT_CALLS, paid["agents"]),
        (studies.STEP_CALLS, paid["steps"]),
    ):
        assert set(calls).isdisjoint(earlier)
        assert len(set(calls)) == len(calls)
    verification = study.verify()
    assert verification.ok and verification.verdict == result.verdict
    assert studies.AGENT_CALLS

    # Today's policy may lead a search elsewhere, but a proof that is frozen ends where it did.
    reached = CONTINUED[name]
    assert result.verdict == reached["status"]["verdict"]
    if name != "half_searched":
        assert_stands_as(study, reached["status"])
        assert len(studies.AGENT_CALLS) == reached["agent_calls"]
        assert len(studies.STEP_CALLS) == reached["step_calls"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["passed", "half_proven"])
def test_its_runs_replay_alike_and_no_step_is_paid_for_again(studies, name):
    study = getattr(studies, name)
    summary = study.recheck(everything=True)
    assert (summary.replay.outcome, summary.stale) == ("same", False)
    assert len(studies.AGENT_CALLS) == summary.replay.replayed > 0
    assert studies.STEP_CALLS == []
    assert summary.spent.usd == pytest.approx(STORED[name]["status"]["spent"]["usd"])
    assert study.run().summary.proposal == STORED[name]["proposal"]
    assert set(studies.STEP_CALLS).isdisjoint(released.already_executed()["steps"])
    assert study.verify().ok


def test_the_canary_keeps_running_and_passes(studies):
    desk = released.desk(studies, "in_canary", CANARY_CLOCK)
    assert released.describe_canary(desk.status()) == approximately(
        EXPECTED["canaries"]["in_canary"]
    )
    assert desk.status().stage == "running"

    # A scope is tied to the Python and the fairtrial of its first service. No service joined "us".
    with released.rollout(studies, "in_canary", "us", CANARY_CLOCK) as service:
        released.serve(service, range(60, 1000))
    assert released.describe_canary(desk.status()) == approximately(CONTINUED["in_canary"])
    assert desk.status().stage == "passed"


def test_users_of_the_canary_keep_their_arms(studies):
    with released.rollout(studies, "in_canary", "us", CANARY_CLOCK) as service:
        assert released.serve(service, range(60)) == EXPECTED["arms"].split()
    status = released.desk(studies, "in_canary", CANARY_CLOCK).status()
    assert status.stage == "running"
    assert status.candidate.admitted == EXPECTED["arms"].split().count("candidate")


def test_an_upgraded_service_rolls_back_the_canary_that_the_release_served(studies):
    assert ft.__version__ != EXPECTED["fairtrial"]
    with released.rollout(studies, "in_canary", "eu", CANARY_CLOCK) as service:
        assert set(released.serve(service, range(60))) == {"baseline"}
    status = released.desk(studies, "in_canary", CANARY_CLOCK).status()
    assert (status.stage, status.reason.code) == ("rolled_back", "runtime_changed")


def test_the_adoption_is_still_served(studies):
    desk = released.desk(studies, "adopted", CANARY_CLOCK)
    assert released.describe_canary(desk.status()) == approximately(EXPECTED["canaries"]["adopted"])
    with released.rollout(studies, "adopted", "eu", CANARY_CLOCK) as service:
        turn = service.assign("a new user")
        assert (turn.arm, turn.config) == ("baseline", studies.Config(model="medium"))

    desk.undo()
    with released.rollout(studies, "adopted", "eu", CANARY_CLOCK) as service:
        assert service.assign("a new user").config == studies.Config()
