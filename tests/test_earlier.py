"""Every other verdict and rollback of a candidate is shown with its result and at approval."""

import json
import os
import sqlite3
import subprocess
import sys
from typing import Literal

import pytest
import released_store
from own_runner import NOW
from pydantic import BaseModel
from released import Released

import fairtrial as ft
from fairtrial.rollout import Desk, make_key
from fairtrial.rollout.differences import is_same_candidate
from fairtrial.rollout.track_record import CandidateInQuestion, track_record
from fairtrial.search import Shortlist
from fairtrial.store import Store


class Choice(BaseModel):
    model: Literal["large", "medium", "small"] = "large"


def agent(config, task):
    """The small model is wrong on the tasks from 100 to 199, and on no others."""
    lost = config.model == "small" and 100 <= task < 200
    cost = {"large": 0.01, "medium": 0.006, "small": 0.002}[config.model]
    return ft.Outcome(quality=float(not lost), cost_usd=cost)


def edited_agent(config, task):
    return agent(config, int(task))


HARD, EASY, MORE = range(100, 200), range(200, 300), range(300, 400)


def study(store, held_out, act=agent, **options):
    defaults = {
        "baseline": Choice(),
        "tasks": range(12),
        "margin": 0.2,
        "experts": [Shortlist([{"model": "small"}])],
        "budget": ft.Budget(runs=3000),
        "name": "s",
    }
    return ft.Study(act, store=store, held_out=list(held_out), **defaults | options)


def notes(reasons):
    return [reason.message for reason in reasons if reason.code == "earlier_verdict"]


def outcomes(result):
    return [(verdict.kind, verdict.outcome, verdict.study) for verdict in result.earlier]


def start_canary(made, folder):
    trust = [make_key(folder / "key")]
    desk = made.desk()
    desk.submit(*made.evidence())
    release, _ = desk.review()
    desk.approve(release, yes=True, key=folder / "key", reviewer="r", reference="1", scopes=["eu"])
    desk.start(trust=trust)
    return desk


class Wider(Choice):
    prompt: str = "Answer."


@pytest.mark.parametrize(
    ("options", "differences"),
    [
        ({"seed": 1}, ["seed was 0 and is 1"]),
        ({"name": "renamed"}, []),
        ({"margin": 0.25}, ["margin was 0.2 and is 0.25"]),
        ({"tasks": range(13)}, ["the tasks or their split"]),
        ({"act": edited_agent}, ["the agent's code"]),
        ({"baseline": Choice(model="medium")}, ["the baseline"]),
        ({"baseline": Wider()}, ["the config's fields"]),
        ({"limits": ft.Limits(max_tool_calls=9)}, ["the candidate's limits"]),
    ],
    ids=lambda value: next(iter(value), ""),
)
def test_a_pass_names_the_fail_before_it_and_what_differed(tmp_path, options, differences):
    first = study(tmp_path, HARD).run()
    assert (first.verdict, first.earlier, notes(first.reasons)) == ("fail", [], [])
    again = study(tmp_path, EASY, **options)
    second = again.run()
    assert outcomes(second) == [("proof", "fail", "s")]
    assert list(second.earlier[0].differences) == differences
    note = notes(second.reasons)[-1]
    assert "'fail'" in note and first.reasons[0].message in note
    assert again.status().reasons == tuple(second.reasons) and again.verify().ok


def test_another_candidates_verdict_is_not_shown(tmp_path):
    study(tmp_path, HARD).run()
    other = study(tmp_path, EASY, name="b", experts=[Shortlist([{"model": "medium"}])]).run()
    assert (other.verdict, other.earlier) == ("pass", [])


@pytest.mark.slow
def test_a_proof_that_goes_on_is_one_verdict(tmp_path):
    mixed = [*EASY[:40], *HARD[:8]]
    assert study(tmp_path, mixed).run().verdict == "inconclusive"
    assert outcomes(study(tmp_path, MORE, name="b").run()) == [("proof", "inconclusive", "s")]
    went_on = study(tmp_path, [*mixed, *range(400, 600)]).run()
    assert (went_on.verdict, outcomes(went_on)) == ("pass", [("proof", "pass", "b")])
    assert outcomes(study(tmp_path, MORE, name="b").status()) == [("proof", "pass", "s")]


def test_a_fail_further_down_a_shortlist_is_found(tmp_path):
    def act(config, task):  # the small model looks a little less safe in search
        outcome = agent(config, task)
        quality = 0.0 if (config.model, task) == ("small", 3) else outcome.quality
        return ft.Outcome(quality=quality, cost_usd=outcome.cost_usd)

    both = [Shortlist([{"model": "medium"}, {"model": "small"}])]
    first = study(tmp_path, HARD, act, experts=both, shortlist=2).run()
    assert [verdict for _, verdict in first.summary.assessment.diagnostics.shortlist] == [
        "pass",
        "fail",
    ]
    assert outcomes(study(tmp_path, EASY, act, name="b").run()) == [("proof", "fail", "s")]


@pytest.mark.slow
def test_a_rollback_is_shown_with_its_own_pass_and_with_the_next(tmp_path):
    first = study(tmp_path, EASY)
    first.run()
    desk = start_canary(first, tmp_path)
    assert not first.status().earlier
    desk.stop(why="Users complained.")
    assert outcomes(first.run()) == [("canary", "rolled_back", "s")]

    second = study(tmp_path, MORE, name="b", seed=2)
    result = second.run()
    assert outcomes(result) == [("proof", "pass", "s"), ("canary", "rolled_back", "s")]
    assert "was rolled back" in notes(result.reasons)[1]
    second.desk().submit(*second.evidence())
    _, assessment = Desk(tmp_path, study="b").review()
    assert notes(assessment.reasons) == notes(result.reasons)
    for file in ("r.md", "r.html"):
        assert "Users complained." in second.report(tmp_path / file).read_text()


@pytest.mark.slow
def test_a_later_fail_is_shown_and_moves_no_signature_or_verification(tmp_path):
    first = study(tmp_path, EASY)
    first.run()
    desk = start_canary(first, tmp_path)
    before = (desk.review()[0], first.verify().head)
    assert study(tmp_path, HARD, name="b").run().verdict == "fail"
    release, assessment = desk.review()
    assert "'fail'" in notes(assessment.reasons)[0]
    assert first.run().verdict == "pass" and first.verify().ok
    assert (release, first.verify().head) == before
    first.export(tmp_path / "alone.sqlite")
    assert first.with_options(store=tmp_path / "alone.sqlite").verify().ok


def test_a_rollback_that_is_due_counts_before_anyone_records_it(tmp_path):
    first = Released(tmp_path, max_seconds=90 * 86_400)
    later = NOW + 31 * 86_400  # the approval has expired
    release = first.release
    wanted = CandidateInQuestion(release.baseline.config, release.candidate.config, None, None)
    with Store(first.store) as store:
        verdicts = track_record(store, wanted, now=later).verdicts
    assert [(verdict.kind, verdict.outcome) for verdict in verdicts] == [
        ("proof", "pass"),  # evidence from a runner of the user's own
        ("canary", "rolled_back"),
    ]


def test_a_damaged_journal_is_named_and_hides_no_other(tmp_path):
    study(tmp_path, HARD).run()
    study(tmp_path, MORE, name="damaged").run()
    with sqlite3.connect(tmp_path / "store.sqlite") as db:
        db.execute("DELETE FROM fairtrial_journal WHERE study = 'damaged' AND number = 3")
    result = study(tmp_path, EASY, name="b").run()
    assert (result.verdict, outcomes(result)) == ("pass", [("proof", "fail", "s")])
    assert result.reasons[-1].code == "earlier_verdicts_unreadable"


@pytest.mark.parametrize(
    "options",
    [{"seed": 1}, {"name": "b"}, {"name": "b", "seed": 1, "resume": "forbid"}],
    ids=["seed", "name", "restart"],
)
def test_no_seed_or_name_makes_a_seen_task_unseen(tmp_path, options):
    first = study(tmp_path, EASY)
    first.run()
    _, evidence = first.evidence()
    seen = {run.task for run in evidence.parts[0].observations}
    # The searched tasks are now offered as held out, too.
    second = study(tmp_path, [*range(12), *EASY], tasks=range(20, 32), **options)
    assert second.run().verdict == "pass"
    proposal, _ = second.evidence()
    assert seen.isdisjoint(task for unit in proposal.protocol.held_out for task in unit.tasks)


def test_verdicts_that_the_first_release_stored_are_found(tmp_path):
    studies = released_store.unpack(tmp_path)
    status = studies.adopted.status()
    found = {(verdict.study, verdict.kind, verdict.outcome) for verdict in status.earlier}
    expected = {
        (name, "proof", entry["status"]["verdict"])
        for name, entry in released_store.expected()["stored"].items()
        if entry["status"]["candidate"] == status.candidate and entry["status"]["verdict"]
    }
    assert found >= expected - {("adopted", "proof", "pass")}
    assert ("failed", "proof", "fail") in found


@pytest.mark.parametrize(
    ("baseline", "candidate", "same"),
    [
        ({"llm": {"model": "l"}}, {"llm": {"model": "s"}}, True),
        ({"llm": {"model": "l", "t": 0}}, {"llm": {"model": "s", "t": 0}}, True),
        ({"llm": {"model": "l", "t": 0}}, {"llm": {"model": "s", "t": 1}}, False),
        ({"llm": {"model": "l"}}, {"llm": {"model": "m"}}, False),
        ({"k": 1}, {"k": 2}, False),
        ({"k": 1, "j": 1}, {"k": 1, "j": 1}, False),
    ],
)
def test_a_field_that_a_candidate_leaves_alone_makes_no_other_candidate(baseline, candidate, same):
    first = ({"llm": {"model": "l"}}, {"llm": {"model": "s"}})
    assert is_same_candidate(first, (baseline, candidate)) is same
    assert is_same_candidate((baseline, candidate), first) is same


STUDY_FILE = """
from test_earlier import EASY, study as made
study = made({store!r}, EASY, seed=1)
"""


@pytest.mark.slow
def test_the_commands_show_it(tmp_path):
    study(tmp_path, HARD).run()
    (tmp_path / "again.py").write_text(STUDY_FILE.format(store=str(tmp_path)))

    def call(line):
        paths = {"PYTHONPATH": os.pathsep.join(sys.path), "COLUMNS": "400"}
        command = [sys.executable, "-m", "fairtrial", *line.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    (earlier,) = json.loads(call("run again.py --json"))["earlier"]
    assert (earlier["outcome"], earlier["study"]) == ("fail", "s")
    assert "seed was 0 and is 1" in earlier["differences"]
    screen = call("approve again.py --no --scope eu --reviewer r --reference 1 --key k --make-key")
    assert "Earlier" in screen and "ended in 'fail'" in screen
