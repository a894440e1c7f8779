"""From a safe share to everyone, and adoptions that outlast their store."""

import hashlib
import json
import shutil
import time

import pytest
from released import Config, Released, losing, serve

import fairtrial as ft
from fairtrial.rollout import events, make_key
from fairtrial.rollout.decisions import Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.store import Store

USERS = range(1000)


@pytest.fixture
def made(tmp_path):
    made = Released(tmp_path, case=losing(2), start=False, share=0.1, max_missing=1)
    made.approve()
    yield made
    made.close()


def adopt_share(made, share=0.4, **changes):
    made.now += 1
    signing = {"key": made.key, "reviewer": "reviewer", "reference": "R-2"}
    return made.desk.adopt_share(share, **signing | changes)


def on_candidate(rollout, users=USERS):
    with rollout:
        return {user for user in users if rollout.assign(user).config.n == 0}


def write(made, event):
    with Store(made.store) as store, (log := RolloutLog(store, "support")).writing():
        log.record(event)


def signed_share(made):
    with Store(made.store) as store:
        log = RolloutLog(store, "support")
        log.catch_up()
    return log.share.latest


def eventually(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_bound_and_the_share_are_signed_and_an_approval_serves_nobody(made):
    finding, release = made.case.assess().finding, made.release
    assert finding.verdict == "inconclusive" and 0.4 < finding.safe_share < 0.9
    assert (release.safe_share, release.loss_bound) == (finding.safe_share, finding.loss_bound)
    for field in ("safe_share", "loss_bound"):
        edited = made.approve().to_json()
        edited["decision"]["release"][field] = 0.99
        assert not Signed(**edited).is_valid("support", None)
    assert not on_candidate(made.rollout(), range(50))
    with pytest.raises(ft.InputError, match="adopt --share"):
        made.adopt()


def test_a_result_with_no_share_is_not_approved_and_a_pass_needs_its_canary(tmp_path):
    with pytest.raises(ft.InputError, match="so the baseline stays"):
        Released(tmp_path / "wide", case=losing(9))
    with pytest.raises(ft.InputError, match="once its canary has passed"):
        adopt_share(Released(tmp_path / "passed"))


def test_a_canary_is_kept_within_the_share(tmp_path):
    release = Released(tmp_path, case=losing(4), start=False).release
    assert release.bounds.share == release.safe_share < 0.5 and release.bounds.margin == 0.05


def test_a_share_is_sticky_nested_and_drawn_as_the_manual_says(made):
    adopt_share(made, 0.2)
    few = on_candidate(made.rollout())
    adopt_share(made, 0.4)
    more = on_candidate(made.rollout())
    assert few < more and 350 < len(more) < 450

    def draw(user):
        text = f"fairtrial/share/1\0{made.release.proposal}:{user}"
        return int(hashlib.sha256(text.encode()).hexdigest()[:13], 16) / 2**52

    assert more == {user for user in USERS if draw(user) < 0.4}
    assert made.rollout().assign(min(more)).arm == "share"
    stranger = make_key(made.key.with_name("stranger"))
    assert not on_candidate(made.rollout(scope="us")) | on_candidate(made.rollout(trust=stranger))


def test_these_adopt_no_share(made):
    for share in (0, made.release.safe_share + 0.001, 1, 40, float("nan")):
        with pytest.raises(ft.InputError, match="share is"):
            adopt_share(made, share)
    other = make_key(made.key.with_name("other")).with_suffix("")
    with pytest.raises(ft.InputError, match="no trusted key"):
        adopt_share(made, key=other)
    assert made.desk.share() is None
    assert adopt_share(made, key=other, trust=made.trust).stage == "shared"
    made.approve(yes=False)
    assert made.desk.share().stage == "withdrawn"
    with pytest.raises(ft.InputError, match="said no"):
        adopt_share(made)


def test_nothing_but_a_new_signature_widens_a_share_or_brings_it_back(made):
    adopt_share(made)
    first = signed_share(made)
    assert made.desk.undo().stage == "withdrawn"
    wider = first.decision.model_copy(update={"share": 0.41})
    too_wide = first.decision.model_copy(update={"share": 0.95})
    edited = first.model_copy(update={"decision": wider})
    for signed in (first, edited, Signed.by(made.key, None, too_wide), made.approve()):
        write(made, events.Shared(adoption=signed))
        assert not on_candidate(made.rollout(), range(50))


@pytest.mark.parametrize("share", [0.05, 0.15, 0.4])
def test_a_canary_counts_towards_the_share_and_its_controls_get_the_baseline(made, share):
    adopt_share(made, share)
    before = on_candidate(made.rollout())
    made.desk.start(trust=made.trust)
    with made.rollout() as rollout:
        turns = {user: rollout.assign(user) for user in USERS}
        served = {user: (turn.arm, turn.config.n) for user, turn in turns.items()}
    assert {n for arm, n in served.values() if arm == "control"} == {-1}
    assert {user for user, (arm, _) in served.items() if arm == "share"} <= before
    exposed = sum(n == 0 for _, n in served.values()) / len(USERS)
    assert exposed < max(share, 0.1) + 0.03
    controls = [user for user, (arm, _) in served.items() if arm == "control"]
    assert not on_candidate(made.rollout(opt_in=False), controls)


def test_harm_in_the_canary_ends_the_share_for_good(made):
    adopt_share(made)
    made.desk.start(trust=made.trust)
    serve(made.rollout(), range(500), lambda turn: float(turn.arm != "candidate"))
    assert made.desk.share().reason.code == "harm_proven" and not on_candidate(made.rollout())
    with pytest.raises(ft.InputError, match="showed harm"):
        adopt_share(made)


def test_a_share_outlasts_an_inconclusive_canary_until_late_scores_show_harm(made):
    adopt_share(made)
    made.desk.start(trust=made.trust)
    rollout = made.rollout()
    turns = [(turn.id, turn.arm) for turn in map(rollout.assign, range(400))]
    made.now += made.release.bounds.max_seconds
    assert made.ended()[0] == "inconclusive" and made.desk.share().stage == "shared"
    with pytest.raises(ft.InputError, match="needs a new one"):
        adopt_share(made)
    for turn, arm in turns:
        rollout.report(turn, quality=float(arm != "candidate"))
    assert made.desk.share().reason.code == "harm_proven"


def test_a_share_ends_when_its_proof_goes_on_and_fails(tmp_path):
    def agent(config, task):
        is_wrong = config.n == 0 and task >= 1000
        return ft.Outcome(quality=float(not is_wrong), cost_usd=0.01)

    def study(tasks):
        options = {"minimize": False, "budget": ft.Budget(usd=50), "store": tmp_path}
        return ft.Study(agent, baseline=Config(), tasks=tasks, name="support", **options)

    first = study(range(40))
    assert 0.4 < first.prove({"n": 0}).safe_share < 1
    make_key(tmp_path / "key")
    signing = {"key": tmp_path / "key", "reviewer": "reviewer", "reference": "R-1"}
    desk = first.desk()
    desk.submit(*first.evidence())
    release, _ = desk.review()
    desk.approve(release, yes=True, scopes=["eu"], **signing)
    assert desk.adopt_share(0.4, **signing).stage == "shared"

    assert study([*range(40), *range(1000, 1100)]).prove({"n": 0}).verdict == "fail"
    assert (desk.share().stage, desk.share().reason.code) == ("withdrawn", "proof_failed")


def test_a_file_is_served_with_no_store_and_only_as_it_was_signed(made, tmp_path, caplog):
    file = tmp_path / "adopted.json"
    adopt_share(made)
    made.desk.write_adoptions(file)
    users = on_candidate(made.rollout())
    made.store = None
    assert on_candidate(made.rollout(adopted=file)) == users
    assert made.rollout(adopted=file).assign(min(users)).report(quality=1)

    text = file.read_text()
    file.write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    assert on_candidate(made.rollout(adopted=file)) == users
    content = json.loads(text)
    as_full = json.dumps(content | {"adoptions": [content["share"]], "share": None})
    for bad in (text.replace('"share": 0.4', '"share": 0.41'), as_full, text[:99], "[]"):
        file.write_text(bad)
        caplog.clear()
        assert not on_candidate(made.rollout(adopted=file), range(50)) and caplog.text
    with pytest.raises(ft.InputError, match="left as it is"):
        made.desk.write_adoptions(file)
    with pytest.raises(ft.InputError, match="no store and no adopted"):
        made.rollout()


@pytest.mark.slow
def test_an_adoption_outlasts_its_store_which_has_the_last_word(tmp_path):
    made, file = Released(tmp_path), tmp_path / "adopted.json"
    serve(made.rollout(), range(400))
    made.adopt()
    made.desk.write_adoptions(file)
    (adoption,) = json.loads(file.read_text())["adoptions"]
    assert adoption["decision"]["release"]["candidate"]["config"] == {"n": 0}
    running = made.rollout()
    assert running.assign(1).config == Config(n=0)

    shutil.move(made.store, tmp_path / "away")
    eventually(lambda: running.assign(1).arm == "fallback")
    cold = made.rollout(adopted=file, timeout=0.05)
    for rollout in (running, cold):
        with pytest.raises(ft.LimitReached), rollout.assign(1) as turn:
            assert (turn.arm, turn.config.n) == ("fallback", 0)
            ft.charge(cost_usd=1)

    shutil.move(tmp_path / "away", made.store)
    made.desk.undo()
    eventually(lambda: running.assign(1).config.n == cold.assign(1).config.n == -1)
    made.close()


def test_an_outage_keeps_a_share_unless_a_canary_could_withdraw_it(made, tmp_path):
    adopt_share(made)
    alone = made.rollout()
    users = on_candidate(alone)
    assert users and on_candidate(alone) == users  # a closed rollout serves as in an outage
    made.desk.start(trust=made.trust)
    beside = made.rollout()
    assert on_candidate(beside, range(50)) and not on_candidate(beside)
