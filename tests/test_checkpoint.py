"""A process that starts from a checkpoint is in the state that the whole journal gives."""

import json
import random
import sqlite3
import time

import pytest
from released import Released, claiming, of_released_rules, serve

from fairtrial.rollout import checkpoint, state_codec
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.status import status_of
from fairtrial.store import Store


@pytest.fixture(autouse=True)
def short_interval(monkeypatch):
    monkeypatch.setattr(checkpoint, "INTERVAL", 20)


def whole_log(store):
    log = RolloutLog(store, "support")
    log.catch_up()
    return log


def plain(value):
    """The value as nested built-ins, written without the codec."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [*map(plain, value)]
    if hasattr(value, "tolist"):
        return value.tolist()
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", None)
    return (type(value), {name: plain(getattr(value, name)) for name in names}) if names else value


@pytest.mark.slow
@pytest.mark.parametrize("rules", [lambda case: case, of_released_rules])
def test_reading_on_from_a_checkpoint_gives_the_same_state(tmp_path, rules):
    made = Released(tmp_path, case=rules(claiming({"tone": 0.1}, 0.8)), window_seconds=30)
    rng = random.Random(1)

    def traffic():
        with made.rollout() as rollout:
            for _ in range(80):
                made.now += 1
                with rollout.assign(rng.randrange(50)) as turn:
                    if rng.random() < 0.9:
                        turn.report(quality=rng.random(), scores={"tone": rng.random()})

    traffic()
    with Store(made.store) as store:
        restored = checkpoint.restore(store, "support")
        assert restored.journal.length > 80
        traffic()
        restored.catch_up()
        whole = whole_log(store)
    assert restored.latest_canary is restored.canaries[restored.latest_canary.id]
    statuses = [status_of("support", log.latest_canary, made.now) for log in (restored, whole)]
    assert statuses[0] == statuses[1] and statuses[0].stage == "running"
    assert plain(restored.latest_canary.users) == plain(whole.latest_canary.users)


def test_the_codec_keeps_every_field_and_shared_object(tmp_path):
    made = Released(tmp_path)
    with made.rollout() as rollout:
        serve(rollout, range(30))
    with Store(made.store) as store:
        canary = whole_log(store).latest_canary
    inner = [1, 1.0, True, None, float("inf")]
    value = {"canary": canary, (1, "a"): [[inner], inner, {2}], "again": inner}
    decoded = state_codec.decode(json.loads(json.dumps(state_codec.encode(value))))
    assert plain(decoded) == plain(value)
    assert decoded["again"] is decoded[1, "a"][0][0] is decoded[1, "a"][1]


def test_the_codec_builds_no_class_from_elsewhere():
    group = {"kind": "instance", "attributes": [], "count": 1, "columns": []}
    for name in (["pathlib", "Path"], ["fairtrial.rollout.checkpoint", "Path"]):
        with pytest.raises(TypeError, match="cannot hold"):
            state_codec.decode([group | {"class": name}])


def test_a_running_service_renews_it_and_the_next_reads_little(tmp_path, monkeypatch):
    made = Released(tmp_path)
    arms = serve(made.rollout(), range(30))
    with Store(made.store) as store:
        deadline = time.monotonic() + 20
        while checkpoint.restore(store, "support") is None:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    made.close()
    applied, apply = [], RolloutLog._apply
    monkeypatch.setattr(RolloutLog, "_apply", lambda *args: (applied.append(1), apply(*args)))
    with made.rollout() as rollout:
        assert [rollout.assign(user).arm for user in range(30)] == arms
    assert len(applied) < checkpoint.INTERVAL


@pytest.mark.parametrize("fault", ["damaged", "other code", "ahead", "unsigned terms"])
def test_a_checkpoint_that_does_not_fit_is_ignored(tmp_path, monkeypatch, fault):
    made = Released(tmp_path)
    with made.rollout() as rollout:
        arms = serve(rollout, range(20))
    with Store(made.store) as store, sqlite3.connect(made.store / "store.sqlite") as db:
        assert checkpoint.restore(store, "support") is not None
        if fault == "damaged":
            name = whole_log(store).journal.study
            store.keep_checkpoint(name, store.checkpoint(name)[:-40])
        elif fault == "other code":
            monkeypatch.setattr(checkpoint, "_code_version", lambda: "other")
        elif fault == "ahead":
            db.execute("DELETE FROM fairtrial_journal WHERE number > 9")
            db.commit()
        else:
            log = whole_log(store)
            log.latest_canary.bounds = log.latest_canary.bounds.model_copy(update={"share": 1.0})
            checkpoint.save(log)
        assert checkpoint.restore(store, "support") is None
    with made.rollout() as rollout:
        assert [rollout.assign(user).arm for user in range(20)] == arms
