import asyncio
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openfeature import api
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails
from opentelemetry.sdk.trace import TracerProvider
from own_runner import Case
from released import Config, Released, serve, set_provider

import fairtrial as ft
from fairtrial.integrations.openfeature import Provider
from fairtrial.rollout import events, make_key
from fairtrial.rollout.decisions import Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.search import Shortlist
from fairtrial.store import Store

DAY = 86_400


@pytest.fixture
def released(tmp_path):
    made = []

    def make(**options):
        made.append(Released(tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


def a_candidate(rollout):
    return next(user for user in range(99) if rollout.assign(user).arm == "candidate")


def eventually(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def write(made, event):
    with Store(made.store) as store, (log := RolloutLog(store, "support")).writing():
        log.record(event)


def forged(made, **changes):
    signed = made.approve(yes=False)
    return signed.model_copy(update={"decision": signed.decision.model_copy(update=changes)})


def resigned(made, **changes):
    decision = forged(made, yes=True, **changes).decision
    write(made, events.Decided(signed=Signed.by(made.key, None, decision)))


@pytest.mark.parametrize(
    ("why", "act"),
    [
        ("no trusted key", lambda made: None),
        ("said no", lambda made: (made.approve(), made.approve(yes=False))),
        ("said no", lambda made: write(made, events.Decided(signed=forged(made, yes=True)))),
        ("no trusted key", lambda m: m.approve(key=make_key(m.key.with_name("x")).with_suffix(""))),
        ("no trusted key", lambda m: m.approve(m.release.model_copy(update={"proposal": "other"}))),
        ("other evidence", lambda m: m.approve(m.release.model_copy(update={"evidence": "other"}))),
        ("has expired", lambda m: (m.approve(days=1), setattr(m, "now", m.now + DAY))),
        ("in the future", lambda made: resigned(made, valid_from=made.now + 60)),
        ("older than the evidence", lambda made: resigned(made, valid_from=made.now - 60)),
        ("frozen 31 days ago", lambda m: (m.approve(days=99), setattr(m, "now", m.now + 31 * DAY))),
    ],
)
def test_these_start_nothing(released, why, act):
    made = released(start=False)
    act(made)
    with pytest.raises(ft.InputError, match=why):
        made.desk.start(trust=made.trust)
    assert made.desk.status() is None and set(serve(made.rollout(), range(20))) == {"baseline"}


@pytest.mark.parametrize(
    "wrong", [{"scopes": []}, {"scopes": map(str, range(65))}, {"days": 1e99}, {"reviewer": " "}]
)
def test_an_approval_has_scopes_a_reviewer_and_an_end(released, wrong):
    with pytest.raises(ft.InputError):
        released(start=False).approve(**wrong)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH")
def test_a_key_of_openssh_signs_with_its_passphrase(released, tmp_path):
    key, made = tmp_path / "id", released(start=False)
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "secret", "-f", key], check=True
    )
    for passphrase, message in ((None, "needs its passphrase"), ("wrong", "passphrase is wrong")):
        with pytest.raises(ft.InputError, match=message):
            made.approve(key=key, passphrase=passphrase)
    made.approve(key=key, passphrase="secret")
    keys = tmp_path / "allowed"
    keys.write_text(f"# reviewers\r\nsomeone {key.with_suffix('.pub').read_text()}", "utf-16")
    assert made.desk.start(trust=keys).stage == "running"
    ours = subprocess.check_output(["ssh-keygen", "-y", "-f", made.key], text=True)
    assert ours.split()[1] in made.trust[0].read_text()


def test_assignment_is_sticky_and_only_for_a_trusting_approved_scope_that_opted_in(
    released, caplog
):
    made = released(share=0.2)
    arms = serve(made.rollout(), range(300), lambda turn: None)
    assert 40 < arms.count("candidate") < 80 and set(arms) == {"candidate", "control"}
    assert serve(made.rollout(), range(300), lambda turn: None) == arms
    stranger = make_key(made.key.with_name("stranger"))
    for other in (
        {"scope": "us"},
        {"opt_in": False},
        {"trust": stranger},
        {"study": "typo"},
        {"trust": "lost.pub"},
    ):
        assert set(serve(made.rollout(**other), range(30))) == {"baseline"}
    assert all(
        each in caplog.text for each in ("not 'us'", "trusted key", "lost.pub", "no study 'typo'")
    )
    assert made.ended() == ("running", None)


def test_a_service_serves_no_config_that_was_not_signed(released):
    made = released(start=False)
    edited = forged(made, yes=True)
    write(made, events.Started(canary=made.release.proposal[:16], at=made.now, approval=edited))
    assert set(serve(made.rollout(), range(30))) == {"baseline"}


def test_the_cap_holds_under_concurrency(released):
    made = released(max_admissions=15)
    rollouts = [made.rollout() for _ in range(4)]
    with ThreadPoolExecutor(16) as pool:
        arms = [*pool.map(lambda n: rollouts[n % 4].assign(n).arm, range(300))]
    assert arms.count("candidate") == 15 and arms.count("control") < 50


@pytest.mark.slow
def test_a_pass_returns_to_the_baseline_until_it_is_adopted_and_can_be_undone(released):
    made = released()
    rollout = made.rollout()
    with pytest.raises(ft.InputError, match="is running"):
        made.adopt()
    assert serve(rollout, range(400))[-1] == "baseline"
    assert made.ended() == ("passed", "quality_proven") and rollout.assign(1).config.n == -1
    with pytest.raises(ft.InputError, match="its one canary"):
        made.desk.start(trust=made.trust)
    stranger = make_key(made.key.with_name("x"))
    with pytest.raises(ft.InputError, match="would ignore"):
        made.adopt(key=stranger.with_suffix(""))
    made.adopt()
    assert made.rollout(trust=stranger).assign(1).config.n == -1
    trusting = made.rollout()
    with pytest.raises(ft.LimitReached), trusting.assign(1) as turn:
        assert turn.config.n == 0
        ft.charge(cost_usd=1)
    assert made.desk.undo().stage == "undone"
    eventually(lambda: trusting.assign(1).config.n == -1)


def test_harm_rolls_back_for_good_and_late_outcomes_still_count(released):
    made = released()
    rollout = made.rollout()
    waiting = [rollout.assign(f"slow {n}").id for n in range(6)]
    serve(rollout, range(150), lambda turn: float(turn.arm != "candidate"))
    before = made.desk.status()
    assert made.ended() == ("rolled_back", "harm_proven") and before.candidate.admitted < 30
    assert all(made.rollout().report(id, quality=1) for id in waiting)
    assert not rollout.report(waiting[0], quality=0) and not rollout.report("no.such", quality=0)
    after = made.desk.status()
    assert after.stage == "rolled_back"
    assert (
        after.candidate.reported + after.control.reported
        == 6 + before.candidate.reported + before.control.reported
    )


def test_outcomes_that_never_come_are_no_success(released):
    made = released(max_seconds=100)
    serve(made.rollout(), range(400), lambda turn: None if turn.arm == "candidate" else 1)
    assert made.ended() == ("running", None)
    made.now += 100  # with no traffic
    assert made.ended() == ("rolled_back", "too_many_missing")


def test_one_user_gives_one_score(released):
    made = released()
    serve(made.rollout(), [*range(10)] * 40)
    status = made.desk.status()
    assert status.stage == "running" and status.candidate.reported + status.control.reported == 10


@pytest.mark.parametrize(
    ("ended", "limits", "act"),
    [
        ("inconclusive not_proven", {"max_seconds": 9}, lambda m: setattr(m, "now", m.now + 9)),
        ("inconclusive not_proven", {"max_admissions": 5}, lambda m: serve(m.rollout(), range(60))),
        ("rolled_back stopped", {}, lambda made: made.desk.stop()),
        ("rolled_back stopped", {}, lambda made: made.approve(yes=False)),
        ("rolled_back clock_went_backwards", {}, lambda m: setattr(m, "now", m.now - 61)),
        (
            "rolled_back evidence_expired",
            {"max_seconds": 40 * DAY},
            lambda m: setattr(m, "now", m.now + 30 * DAY),
        ),
        (
            "rolled_back limit_breached",
            {"max_cost_usd": 0.003},
            lambda m: serve(m.rollout(), range(9)),
        ),
        (
            "rolled_back limit_breached",
            {"max_latency_ms": 1e-6},
            lambda m: serve(m.rollout(), range(9)),
        ),
        (
            "rolled_back limit_breached",
            {"max_spend_usd": 0.01},
            lambda m: serve(m.rollout(), range(30), cost=None),
        ),
        (
            "rolled_back runtime_changed",
            {},
            lambda m: m.rollout(version={"model": "m2"}).assign(1).arm,
        ),
        ("rolled_back runtime_changed", {}, lambda m: m.rollout(workload="sales").assign(1).arm),
        (
            "rolled_back runtime_changed",
            {},
            lambda m: [m.rollout(version=v).assign(1).arm for v in "12"],
        ),
        (
            "rolled_back run_failed",
            {"strict": True},
            lambda m: serve(m.rollout(), range(9), cost=None),
        ),
        (
            "rolled_back run_failed",
            {"strict": True},
            lambda m: serve(m.rollout(), range(9), lambda t: 0.9),
        ),
    ],
)
def test_each_way_to_end(released, ended, limits, act):
    made = released(**limits)
    act(made)
    made.close()
    assert made.ended() == tuple(ended.split())
    assert set(serve(made.rollout(), range(20))) == {"baseline"}


def test_an_approval_that_expires_rolls_back_and_a_little_skew_does_not(released):
    made = released(start=False)
    made.approve(days=1)
    made.desk.start(trust=made.trust)
    assert "candidate" in serve(made.rollout(clock=lambda: made.now - 30), range(20))
    made.now += DAY
    assert made.ended() == ("rolled_back", "approval_expired")


@pytest.mark.slow
def test_strict_waits_for_every_admission(released):
    made = released(strict=True)
    rollout = made.rollout()
    late = rollout.assign("late").id
    serve(rollout, range(500))
    assert made.ended() == ("running", None)
    assert rollout.report(late, quality=1) and made.ended()[0] == "passed"
    with pytest.raises(ft.InputError, match="1,000 admissions"):
        ft.Study(
            lambda config, task: 1,
            baseline=Config(),
            tasks=range(9),
            experts=[Shortlist([])],
            thresholds="strict",
            canary=ft.Canary(max_admissions=1001),
        )


def test_a_turn_enforces_the_limits_meters_steps_and_scores_a_crash_as_zero(released):
    made, calls = released(), []
    rollout = made.rollout()

    @ft.step
    def think():
        with ft.model_call(max_cost_usd=0.003) as call:
            calls.append(ft.draw("luck"))
            call.report(cost_usd=0.003)

    async def turns():
        for user in range(99):
            async with rollout.assign(user) as turn:
                for _ in range(3 * (turn.arm == "candidate")):
                    think()

    with pytest.raises(ft.LimitReached):
        asyncio.run(turns())
    rollout.close()
    status = made.desk.status()
    assert (len({*calls}), status.spend_usd, status.candidate.quality) == (2, 0.006, 0)


def test_a_metered_client_is_counted_and_raises_its_own_errors(released, server):
    made = released()
    rollout, client = made.rollout(), server.client().with_options(max_retries=0)
    ask = {"model": "small", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 9}
    with rollout.assign(a_candidate(rollout)):
        client.chat.completions.create(**ask)
        server.fault = lambda body: 429
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(**ask)
    rollout.close()
    assert 0 < made.desk.status().spend_usd < 0.004


def gone(file):
    shutil.rmtree(file.parent)


def damaged(file):
    for each in file.parent.glob("store.sqlite*"):
        each.unlink()
    file.write_bytes(b"not a database" * 999)


def edited(file):
    with sqlite3.connect(file) as db:
        db.execute("UPDATE fairtrial_journal SET address = 'x'")


@pytest.mark.slow
@pytest.mark.parametrize("befall", [gone, damaged, edited])
def test_a_broken_store_gives_the_fallback_and_a_line_in_the_log(released, befall, caplog):
    made = released()
    rollout = made.rollout(fallback=Config(n=7), timeout=1)
    user = a_candidate(rollout)
    befall(made.store / "store.sqlite")
    eventually(lambda: rollout.assign(user).arm == "fallback")
    for each in (rollout, made.rollout(fallback=Config(n=7), timeout=1)):
        with each.assign(user) as turn:
            assert turn.config.n == 7 and turn.report(quality=1)
    assert "Serving the fallback" in caplog.text and made.store.exists() == (befall is not gone)


@pytest.mark.slow
def test_a_locked_store_gives_the_fallback_and_then_recovers(released):
    made = released()
    rollout = made.rollout(timeout=1)
    waiting = rollout.assign("first").id
    db = sqlite3.connect(made.store / "store.sqlite", isolation_level=None)
    db.execute("BEGIN IMMEDIATE")
    assert set(serve(rollout, range(500))) == {"fallback"} and not rollout.report(
        waiting, quality=1
    )
    db.close()
    eventually(lambda: rollout.assign("first").arm != "fallback")
    rollout.close()
    status = made.desk.status()
    assert status.candidate.reported + status.control.reported == 1
    assert status.candidate.admitted + status.control.admitted == 1


def test_a_turn_marks_the_current_span(released):
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        (arm,) = serve(released().rollout(), [1])
    assert span.attributes["feature_flag.result.variant"] == arm != "baseline"


@pytest.mark.parametrize("limited", [False, True])
def test_openfeature_serves_and_tracks_but_never_drops_limits(released, limited, monkeypatch):
    if not limited:
        monkeypatch.setattr(Case, "limits", None)
    made = released()
    set_provider(Provider(made.rollout()), domain := f"test {limited}")
    client, seen = api.get_client(domain), set()
    for user in map(EvaluationContext, map(str, range(30))):
        found = client.get_integer_details("n", 99, user)
        assert client.get_object_value("support", {}, user) == {"n": found.value}
        seen.add((found.variant, found.value))
        client.track("quality", user, TrackingEventDetails(1, {"cost_usd": 0.001}))
    assert seen == ({("baseline", -1)} if limited else {("candidate", 0), ("control", -1)})
    status = made.desk.status()
    assert status.candidate.reported + status.control.reported == 30 * (not limited)
    assert status.spend_usd == pytest.approx(0.001 * status.candidate.admitted)
    errors = (("m", user), ("n", None), ("support", user))
    assert [client.get_integer_details(key, 9, who).error_code.value for key, who in errors] == [
        "FLAG_NOT_FOUND",
        "TARGETING_KEY_MISSING",
        "TYPE_MISMATCH",
    ]


def test_evidence_on_tasks_that_the_store_has_seen_is_refused(released):
    made = released()
    again = Case(frozen_at=made.now - 100)
    with pytest.raises(ft.InputError, match="held_out_reused"):
        made.desk.submit(again.proposal, again.evidence())


@pytest.mark.slow
def test_serving_imports_neither_scipy_nor_scikit_learn(released):
    made = released(now=time.time())
    code = f"""
import sys, pydantic, fairtrial as ft
Config = pydantic.create_model("Config", n=(int, -1))
rollout = ft.Rollout({str(made.store)!r}, study="support", scope="eu", timeout=20,
                     trust={str(made.trust[0])!r}, fallback=Config())
with rollout.assign(1) as turn:
    ft.step(lambda: ft.charge(cost_usd=0.001))()
print(turn.report(quality=1), turn.arm != "fallback", {{"scipy", "sklearn"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True True set()\n"


def test_a_breach_by_a_run_that_was_under_way_undoes_a_pass(released):
    made = released(max_cost_usd=1)
    rollout = made.rollout()
    with rollout.assign(a_candidate(rollout)) as turn:
        serve(rollout, range(100, 600))
        assert made.ended()[0] == "passed"
    turn.report(quality=1, cost_usd=500)
    assert made.ended() == ("rolled_back", "limit_breached")


def test_a_candidate_that_times_out_is_rolled_back(released):
    made = released()
    rollout = made.rollout()

    async def visit(user):
        async with rollout.assign(user) as turn:
            if turn.arm == "candidate":
                asyncio.current_task().cancel()
                await asyncio.sleep(9)
            turn.report(quality=1)

    async def traffic():
        for user in range(80):
            await asyncio.gather(visit(user), return_exceptions=True)

    asyncio.run(traffic())
    assert made.ended() == ("rolled_back", "harm_proven")


@pytest.mark.slow
def test_a_child_that_is_forked_after_use_serves_the_canary(released):
    made = released(now=time.time())
    code = f"""
import os, time, pydantic, fairtrial as ft
Config = pydantic.create_model("Config", n=(int, -1))
rollout = ft.Rollout({str(made.store)!r}, study="support", scope="eu", timeout=20,
                     trust={str(made.trust[0])!r}, fallback=Config())
rollout.assign(0).arm
if not os.fork():
    for user in range(1, 30):
        print(rollout.assign(user).arm, flush=True)
        time.sleep(0.02)"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True
    ) as parent:
        arms = {made.desk.status() and line.strip() for line in parent.stdout}
    assert arms == {"candidate", "control"}
