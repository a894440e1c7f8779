"""Further scores and a minimum quality in a canary, as a service reports them."""

import json
import math
from typing import Literal

import pytest
from canary import serve_canaries, simulate_claims
from openfeature import api
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails
from own_runner import Case
from pydantic import BaseModel
from released import Released, claiming, of_released_rules, serve, set_provider

import fairtrial as ft
from fairtrial.integrations.openfeature import Provider
from fairtrial.report.sources.approval import approval_report
from fairtrial.report.terminal.results import canary_view, report_view
from fairtrial.rollout.outlook import chance
from fairtrial.store import ROLLOUT, Store

FAITHFUL = claiming({"faithful": 0.2})


class Choice(BaseModel):
    model: Literal["large", "small"] = "large"


@pytest.fixture
def released(tmp_path):
    made = []

    def make(**options):
        made.append(Released(tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


def report(rollout, users, scores):
    for user in users:
        with rollout.assign(user) as turn:
            turn.report(quality=1, scores=scores(turn))


def first_turn(rollout, arm="candidate"):
    """A user on that side, and the turn that admitted them."""
    turns = ((user, rollout.assign(user)) for user in range(1000, 1099))
    return next((user, turn) for user, turn in turns if turn.arm == arm)


def shown(view):
    return " ".join(view.plain.split())


def test_the_margins_are_shown_to_the_approver_and_signed(released):
    made = released(case=FAITHFUL, start=False, min_quality=0.5)
    screen = shown(report_view(approval_report(*made.desk.review())))
    assert "at most 20 points of faithful" in screen and "at least 0.5 in every run" in screen

    signed = made.approve()
    assert signed.is_valid("support", None)
    for weaker in (
        {"margins": {}},
        {"margins": {"faithful": 0.9}},
        {"bounds": made.release.bounds.model_copy(update={"min_quality": None})},
    ):
        release = made.release.model_copy(update=weaker)
        decision = signed.decision.model_copy(update={"release": release})
        assert not signed.model_copy(update={"decision": decision}).is_valid("support", None)


def test_a_canary_passes_when_every_claim_is_proven_and_shows_every_score(released):
    made = released(case=FAITHFUL)
    report(made.rollout(), range(200), lambda turn: {"faithful": 1 + 1e-9, "tone": 0.5})
    status = made.desk.status()
    assert status.stage == "passed" and "'faithful' is proven" in status.reason.message
    faithful, tone = status.scores["faithful"], status.scores["tone"]
    assert (faithful.status, faithful.candidate, faithful.missing) == ("proven", 1, 0)
    assert (tone.status, tone.margin, tone.control) == ("open", None, 0.5)
    assert "tone: 50.0% for" in shown(canary_view(status))
    assert made.adopt().stage == "adopted"


def test_harm_in_a_claimed_score_rolls_back_and_in_another_does_not(released):
    made = released(case=FAITHFUL)
    rollout = made.rollout()
    report(rollout, range(40), lambda turn: {"faithful": 1, "tone": turn.arm == "control"})
    assert made.ended() == ("running", None)
    report(rollout, range(40, 200), lambda turn: {"faithful": turn.arm == "control"})
    status = made.desk.status()
    assert made.ended() == ("rolled_back", "harm_proven") and "'faithful'" in status.reason.message
    assert status.scores["faithful"].status == "refuted"


@pytest.mark.parametrize("scores", [None, {"faithful": math.nan}, {"faithfull": 1}])
def test_a_claimed_score_that_never_comes_is_missing_and_earns_no_pass(released, scores):
    made = released(case=FAITHFUL, max_seconds=1000)
    report(made.rollout(), range(200), lambda turn: scores)
    status = made.desk.status()
    assert (status.stage, status.scores["faithful"].missing) == ("running", 200)
    assert "faithful is claimed, and is missing for every user" in shown(canary_view(status))
    made.now += 1000
    assert made.ended() == ("rolled_back", "too_many_missing")
    assert "'faithful' never came" in made.desk.status().reason.message


def test_scores_may_come_apart_and_the_first_value_of_each_counts(released):
    made = released(case=FAITHFUL)
    rollout = made.rollout()
    _, turn = first_turn(rollout)
    outcome = ft.Outcome(quality=math.nan, scores={"tone": 0.25, "faithful": None})
    assert turn.report(quality=outcome)
    assert made.desk.status().candidate.reported == 0
    assert rollout.report(turn.id, quality=0.75)
    assert rollout.report(turn.id, quality=0, scores={"faithful": 0.5, "tone": 1})
    assert not rollout.report(turn.id, quality=None, scores={"faithful": 1})
    status = made.desk.status()
    means = [status.scores[name].candidate for name in ("faithful", "tone")]
    assert (status.candidate.quality, means) == (0.75, [0.5, 0.25])
    for wrong in ({"scores": {"faithful": 4}}, {"scores": [1]}, {"quality": None}):
        with pytest.raises(ft.InputError):
            turn.report(**{"quality": 1} | wrong)


def test_an_outcome_gives_the_scores_and_the_cost_of_a_turn(released):
    made = released(case=FAITHFUL)
    rollout = made.rollout()
    _, turn = first_turn(rollout)
    with turn:
        assert turn.report(quality=ft.Outcome(quality=0.5, cost_usd=0.003))
    assert rollout.report(turn.id, quality=ft.Outcome(scores={"faithful": 0.25}))
    status = made.desk.status()
    assert (status.candidate.quality, status.scores["faithful"].candidate) == (0.5, 0.25)
    assert (status.runs, status.unmeasured_runs, status.spend_usd) == (1, 0, 0.003)

    with pytest.raises(ft.InputError, match="Put them in the Outcome"):
        turn.report(quality=ft.Outcome(quality=1), scores={"faithful": 1})
    with pytest.raises(ft.InputError, match="has no score"):
        rollout.report(turn.id, quality=ft.Outcome(output="an answer"))


def test_any_text_may_name_a_score(released):
    made = released()
    rollout = made.rollout()
    _, turn = first_turn(rollout)
    assert turn.report(quality=1, scores={"[red]t\u00f6ne\x1b[2J": 1, "half \ud83d": 0})
    status = made.desk.status()
    screen = canary_view(status).plain
    assert len(status.scores) == 2 and "[red]t\u00f6ne" in screen and "\x1b" not in screen
    assert len(json.loads(json.dumps(status.to_json()))["scores"]) == 2


def test_a_turn_that_raises_scores_zero_in_every_claim(released):
    made = released(case=FAITHFUL)
    rollout = made.rollout()
    with pytest.raises(ZeroDivisionError), first_turn(rollout)[1]:
        _ = 1 / 0
    rollout.close()
    status = made.desk.status()
    assert status.candidate.quality == status.scores["faithful"].candidate == 0


def test_openfeature_carries_scores_with_the_quality_or_after_it(released, monkeypatch):
    monkeypatch.setattr(Case, "limits", None)
    made = released(case=FAITHFUL)
    set_provider(Provider(made.rollout()), "scores")
    client = api.get_client("scores")
    for user in map(EvaluationContext, map(str, range(20))):
        client.get_integer_value("n", 99, user)
        client.track("quality", user, TrackingEventDetails(1, {"scores": {"tone": 0.5}}))
        client.track("quality", user, TrackingEventDetails(None, {"scores": {"faithful": 1}}))
    status = made.desk.status()
    assert status.scores["faithful"].missing == status.scores["tone"].missing == 0
    assert status.runs == status.candidate.admitted > 0


@pytest.mark.slow
def test_a_canary_of_the_released_rules_writes_only_the_released_fields(released):
    made = released(case=of_released_rules())
    serve(made.rollout(), range(400))
    made.adopt()
    with Store(made.store) as store:
        bodies = [row.body for row in store.rows("support" + ROLLOUT)]
        bodies += [result.body for result in store.results()]
    for added in ("margins", "score_means", "scores", "rules", "turn", "max_quality_regression"):
        assert not any(f'"{added}"' in body for body in bodies)
    release = json.loads(bodies[1])["event"]["signed"]["decision"]["release"]
    assert release["min_quality"] is None and "min_quality" not in release["bounds"]


@pytest.mark.slow
def test_error_rates_with_several_scores(released):
    case = of_released_rules(claiming({"faithful": 0.05, "polite": 0.05}, mean=0.8))
    release = released(case=case, start=False, max_admissions=400).release
    limit = 0.05 + 0.014  # two standard errors
    passed, _ = simulate_claims(release, (0.95, 0.95, 0.75), trials=1000, admissions=400)
    _, rolled_back = simulate_claims(release, (0.75, 0.75, 0.75), trials=1000, admissions=400)
    assert 0 < passed <= limit and 0 < rolled_back <= limit
    assert chance(release) < chance(release.model_copy(update={"margins": {}}))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_error_rates_with_several_scores_through_a_service(tmp_path):
    # At a rate of 5%, more than 5 of 40 has a chance of 1.4%.
    small = {"trials": 40, "admissions": 100}
    assert serve_canaries(tmp_path / "a", (0.99, 0.99, 0.75), **small)["passed"] <= 5
    assert serve_canaries(tmp_path / "b", (0.75, 0.75, 0.75), **small)["rolled_back"] <= 5
    # The same canaries are long enough to end either way.
    small["trials"] = 5
    assert serve_canaries(tmp_path / "c", (0.99, 0.99, 0.99), **small)["passed"] >= 4
    assert serve_canaries(tmp_path / "d", (0.99, 0.99, 0.3), **small)["rolled_back"] == 5


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(("strict", "minimum"), [(False, 0.5), (True, 0.99)])
def test_one_run_under_the_canarys_own_minimum_rolls_back(released, strict, minimum, later):
    made = released(strict=strict, min_quality=minimum)
    rollout = made.rollout()
    user, turn = first_turn(rollout)
    if later:
        rollout.report(turn.id, quality=minimum)
        assert made.ended() == ("running", None)
        turn = rollout.assign(user)
    rollout.report(turn.id, quality=minimum - 0.01)
    assert made.ended() == ("rolled_back", "run_failed")
    assert f"min_quality of {minimum}" in made.desk.status().reason.message


def test_the_minimum_binds_a_flag_clients_later_turns(released, monkeypatch):
    monkeypatch.setattr(Case, "limits", None)
    made = released(min_quality=0.5)
    rollout = made.rollout()
    set_provider(Provider(rollout), "minimum")
    client = api.get_client("minimum")
    user = EvaluationContext(str(first_turn(rollout)[0]))
    client.track("quality", user, TrackingEventDetails(1))
    assert made.ended() == ("running", None)
    client.track("quality", user, TrackingEventDetails(0.4))
    assert made.ended() == ("rolled_back", "run_failed")


def test_the_minimum_binds_no_control_and_makes_no_canary_strict(released):
    made = released(min_quality=0.5)
    serve(made.rollout(), range(200), lambda turn: turn.arm == "candidate", cost=None)
    assert made.ended() == ("passed", "quality_proven")


def test_a_minimum_that_is_weaker_than_the_reviewed_one_is_refused(released):
    with pytest.raises(ft.InputError, match=r"0\.9, which is weaker than the study's 0\.95"):
        released(strict=True, min_quality=0.9)
    with pytest.raises(ft.InputError, match=r"weaker .* Raise it, or leave it out"):
        ft.Study(
            lambda config, task: 1,
            baseline=Choice(),
            tasks=range(99),
            thresholds="strict",
            canary=ft.Canary(min_quality=0.9),
        )
