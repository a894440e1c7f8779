"""A canary under traffic as services have it: sampled, voluntary, late and of several turns."""

from contextlib import suppress

import pytest
from canary_traffic import FELL, Traffic, falls_halfway, signed_approval, simulate
from own_runner import CHEAPER, Case
from released import Config, Released, serve

import fairtrial as ft
from fairtrial.report.sources.approval import approval_report
from fairtrial.report.terminal.results import canary_view, report_view
from fairtrial.rollout.outlook import chance


@pytest.fixture
def released(tmp_path):
    made = []

    def make(**options):
        made.append(Released(tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


def shown(view):
    return " ".join(view.plain.split())


def approval_screen(made):
    return shown(report_view(approval_report(*made.desk.review())))


def warnings(made):
    return [warning.code for warning in made.desk.status().warnings]


def test_only_the_drawn_users_owe_a_score(released):
    made = released(scored=0.5)
    assert made.release.bounds.max_admissions == 4000
    assert "A drawn 50% of its users must give a score" in approval_screen(made)
    serve(made.rollout(), range(100), lambda turn: 1 if turn.scored else None)
    status = made.desk.status()
    owing = status.candidate.scored + status.control.scored
    assert 30 < owing == status.candidate.reported + status.control.reported < 70
    serve(made.rollout(), range(100, 700), lambda turn: 1 if turn.scored else None)
    assert made.ended() == ("passed", "quality_proven")


def test_a_pass_waits_for_the_windows_and_needs_no_traffic_then(released):
    made = released(window_seconds=60, max_seconds=100)
    serve(made.rollout(), range(260))
    assert made.ended() == ("running", None)
    made.now += 500
    assert made.ended() == ("passed", "quality_proven") and made.adopt().stage == "adopted"


@pytest.mark.parametrize(("later", "stage"), [(1, "passed"), (None, "running"), (0, "rolled_back")])
def test_every_turn_in_the_window_counts(released, later, stage):
    made = released(window_seconds=60)
    rollout = made.rollout()
    serve(rollout, range(260))
    serve(rollout, range(260), lambda turn: later if turn.arm == "candidate" else 1)
    rollout.close()
    made.now += 60
    assert made.ended()[0] == stage


def test_the_default_window_closes_with_traffic(released):
    made = released(window_seconds=None)
    assert "or until 100 more such users have come" in approval_screen(made)
    serve(made.rollout(), range(420))
    assert made.ended() == ("passed", "quality_proven")


def test_poor_scores_after_the_windows_withhold_a_pass(released):
    made = released(window_seconds=60)
    rollout = made.rollout()
    for user in range(360):
        serve(rollout, [user])
        made.now += 61
        serve(rollout, [user], lambda turn: 0.89 if turn.arm == "candidate" else 1)
    assert made.ended() == ("running", None) and "scores_lower" in warnings(made)


def test_a_report_after_the_window_is_kept_once(released):
    made = released(window_seconds=60)
    rollout = made.rollout()
    (arm,) = serve(rollout, ["user"])
    made.now += 60
    turn = rollout.assign("user")
    assert not turn.scored and rollout.report(turn.id, quality=0)
    assert not rollout.report(turn.id, quality=0)
    assert getattr(made.desk.status(), arm).quality == 0.5


@pytest.mark.parametrize(("arms", "stage"), [(1, "rolled_back"), (2, "running")])
def test_exceptions_of_unscored_later_turns_count_against_the_controls(released, arms, stage):
    made = released(scored=0.01)
    rollout = made.rollout()
    for user in range(60):
        serve(rollout, [user], lambda turn: None)
        with suppress(RuntimeError), rollout.assign(user) as turn:
            if turn.arm in ("candidate", "control")[:arms]:
                raise RuntimeError
    rollout.close()
    assert made.ended()[0] == stage and made.desk.status().candidate.failed > 5


def test_missing_scores_do_not_delay_a_rollback(released):
    made = released()
    rollout = made.rollout()
    for user in range(80):
        serve(rollout, [user], lambda turn, n=user: turn.arm == "control" if n % 2 else None)
    assert made.ended() == ("rolled_back", "harm_proven")
    made.approve(made.desk.review()[0])
    with pytest.raises(ft.InputError, match="showed harm"):
        made.desk.start(trust=made.trust)


def test_voluntary_feedback_is_signed_and_its_claim_says_so(released):
    made = released(voluntary=True, max_admissions=400)
    assert "a claim about the users who answer" in approval_screen(made)
    rollout = made.rollout()
    for user in range(500):
        serve(rollout, [user], lambda turn, n=user: 1 if n % 2 else None)
    assert made.ended()[0] == "passed"
    assert "among the users who answered" in made.desk.status().reason.message


def test_a_voluntary_pass_is_withheld_if_the_sides_answer_at_different_rates(released):
    made = released(voluntary=True, max_admissions=400, max_seconds=100)
    rollout = made.rollout()
    for user in range(300):
        serve(rollout, [user], lambda t, n=user: 1 if t.arm == "candidate" or n % 2 else None)
    assert "answer_rates_differ" in warnings(made)
    made.now += 100
    assert made.ended() == ("inconclusive", "answer_rates_differ")


@pytest.mark.parametrize(("arms", "ended"), [(1, "limit_breached"), (2, None)])
def test_dear_runs_are_judged_against_the_controls(released, arms, ended):
    made = released()
    rollout = made.rollout()
    for user in range(60):
        with rollout.assign(user) as turn:
            is_dear = turn.arm in ("candidate", "control")[:arms]
            turn.report(quality=1, cost_usd=0.5 if is_dear else 0.004)
    rollout.close()
    assert made.ended()[1] == ended and made.desk.status().candidate.overran > 5
    assert "had a run above $" in shown(canary_view(made.desk.status()))


@pytest.mark.parametrize(
    ("seconds", "missing_every", "expected"),
    [(60, 999, []), (60, 5, ["scores_missing"]), (12 * 86_400, 999, ["too_few_users"])],
)
def test_status_gives_the_chance_at_the_present_rates(released, seconds, missing_every, expected):
    made = released()
    assert made.desk.status().chance_now is None
    rollout = made.rollout()
    for user in range(1, 51):
        serve(rollout, [user], lambda turn, n=user: 1 if n % missing_every else None)
    made.now += seconds
    status = made.desk.status()
    assert warnings(made) == expected and status.seconds_left == 14 * 86_400 - seconds
    assert status.chance_now < 0.05 if expected else status.chance_now > 0.9
    assert ("Warning" in shown(canary_view(status))) == bool(expected)


def test_an_end_without_harm_allows_a_second_canary_on_a_new_approval(released):
    made = released(max_seconds=100)
    made.now += 100
    with pytest.raises(ft.InputError, match="needs a new"):
        made.desk.start(trust=made.trust)
    screen = approval_screen(made)
    assert "canary number 2" in screen and "was not proven" in screen
    made.approve(made.desk.review()[0])
    assert made.desk.start(trust=made.trust).candidate.admitted == 0
    serve(made.rollout(), range(260))
    assert made.adopt().release.attempt == 2
    assert made.rollout().assign("anyone").config.n == 0


def test_a_study_that_maximizes_gives_its_canary_a_margin(released):
    def case(canary, **options):
        goal = CHEAPER.model_copy(update={"minimize": None, "margin": 0})
        made = Case(goal=goal, margin=0, **options)
        made.proposal = made.proposal.model_copy(update={"canary": ft.Canary()})
        made.runs = [
            run.model_copy(update={"quality": float(run.condition == "candidate" or n % 3 > 0)})
            for n, run in enumerate(made.runs)
        ]
        return made

    release = released(case=case, start=False).release
    assert release.bounds.margin == 0.05 and chance(release) > 0.9
    options = {"baseline": Config(), "tasks": range(99), "canary": ft.Canary(margin=0.1)}
    with pytest.raises(ft.InputError, match="weaker than the study's"):
        ft.Study(lambda config, task: 1, **options)
    ft.Study(lambda config, task: 1, maximize="quality", **options)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"window_seconds": 9, "max_seconds": 9}, "before any user's window"),
        ({"strict": True, "scored": 0.5}, "every user of a canary owes"),
        ({"strict": True, "voluntary": True}, "every user of a canary owes"),
    ],
)
def test_options_that_cannot_work_are_refused(released, limits, message):
    with pytest.raises(ft.InputError, match=message):
        released(**limits)


@pytest.mark.slow
def test_error_rates_under_drift_and_missing_scores():
    approval = signed_approval()
    at_the_margin = Traffic(0.05, falls_halfway, scored_users=100)
    assert max(simulate(approval, at_the_margin, trials=200)) <= 0.08  # two standard errors
    assert simulate(approval, Traffic(**FELL, missing=(0.4, 0.4)), trials=200)[1] >= 0.92


@pytest.mark.parametrize(("estimate", "text"), [(1.0, "Over 99%"), (0.994, "99%")])
def test_an_estimated_chance_is_never_shown_as_certain(released, estimate, text):
    status = released().desk.status().model_copy(update={"chance_now": estimate})
    assert f"Chance {text} that" in shown(canary_view(status))
