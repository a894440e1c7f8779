"""A record verifies without its code, and any edit to it is named."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc

import pytest
from simulated import Config, price, study

import fairtrial as ft
from fairtrial.audit.verifying import verify
from fairtrial.store import Journal, Store, StoredResult
from fairtrial.store.history import History


@ft.step
def think(model):
    ft.charge(cost_usd=price(Config(model=model)))
    return float(ft.draw("difficulty") < (0.5 if model == "small" else 0.8))


def act(config, task):
    return think(config.model)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    assert study(folder, act).run().verdict == "pass"
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


def forge(folder, edit):
    """Edits events as someone would who also mends the chain."""
    with Store(folder) as store:
        events = [entry.event for entry in Journal(store, "s").read()]
        journal = Journal(store, "forged")
        edit({event["kind"]: event for event in events}, events, store)
        for event in events:
            journal.append(event)
        journal.commit()
        return verify(store, "forged")


@pytest.mark.slow
def test_an_untouched_study_verifies_in_full(folder):
    checked = study(folder, lambda config, task: 1 / 0).verify()
    assert (checked.ok, checked.verdict, checked.not_derived) == (True, "pass", ())
    assert checked.rounds_derived > 10 and forge(folder, lambda *_: None).ok


@pytest.mark.slow
def test_an_export_verifies_and_replays_elsewhere(folder, tmp_path):
    (away := tmp_path / "away").mkdir()
    first = study(folder, act).run()
    study(folder, act).export(away / "study.fairtrial")
    shutil.rmtree(folder)
    command = [sys.executable, "-m", "fairtrial", "verify", "study.fairtrial", "--json"]
    checked = json.loads(subprocess.check_output(command, cwd=away))
    assert checked["ok"] and checked["studies"][0]["verdict"] == "pass"
    assert [each.name for each in away.iterdir()] == ["study.fairtrial"]

    def edited(config, task):
        return 0.5 * act(config, task)

    replay = study(away / "study.fairtrial", edited, name="again", resume="require")
    assert replay.search(budget=ft.Budget(runs=100)).spent.usd == 0 < first.spent.usd
    with sqlite3.connect(away / "study.fairtrial") as db:
        db.execute("DELETE FROM fairtrial_journal WHERE body LIKE '%\"concluded\"%'")
    done = subprocess.run(command[:-1], cwd=away, capture_output=True, text=True)
    assert done.returncode == 1 and "does not end where it did" in done.stdout


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE fairtrial_journal SET body = body || ' ' WHERE number IN (7, 9)", "Entry 7 "),
        ("DELETE FROM fairtrial_journal WHERE number = 1", "Entry 1 "),
        ("DELETE FROM fairtrial_results WHERE body LIKE '%\"run\"%'", "lost or damaged"),
        ("UPDATE fairtrial_results SET body = '{}' WHERE body LIKE '%\"origin\"%'", "its address"),
    ],
)
def test_damage_is_named(folder, damage, words):
    with sqlite3.connect(folder / "store.sqlite") as db:
        db.execute(damage)
    assert words in study(folder, act).verify().difference


@pytest.mark.slow
def test_a_damaged_step_is_run_again_and_never_used(folder):
    clean = study(folder, act, name="clean", version="2").search()
    with sqlite3.connect(folder / "store.sqlite") as db:
        edit = ('"value":"0.0"', '"value":"1.0"')
        db.execute("UPDATE fairtrial_results SET body = replace(body, ?, ?)", edit)
    again = study(folder, act, name="again", version="3").search()
    assert again.spent.usd > 0 and again.baseline.quality == clean.baseline.quality


def worsen_the_candidate(last, events, store):
    for event in events:
        if event["kind"] == "worked" and event["course"] == last["frozen"]["course"]:
            for pair in event["results"]:
                run = store.fetch([pair[1]])[pair[1]]
                if run["config"] == last["frozen"]["pick"]:
                    store.write(results=[result := StoredResult.of(run | {"quality": 0.0})])
                    pair[1] = result.address


def take_back_a_run_twice(last, events, _):
    course, [(key, _), *_] = last["worked"]["course"], last["worked"]["results"]
    events += 2 * [{"kind": "rewound", "course": course, "told": 0, "keys": [key]}]


def drop_a_search_run(_, events, __):
    next(event for event in events if event.get("results"))["results"].pop()


def decide_the_first_round_from_a_run(_, events, __):
    next(event for event in events if event["kind"] == "decided")["round"].update(told=1)


FORGERIES = {
    "is not what its run gave": worsen_the_candidate,
    "not that of its assessment": lambda last, *_: last["concluded"].update(verdict="fail"),
    "proof's quality": lambda last, *_: last["concluded"]["assessment"]["finding"][
        "quality"
    ].update(low=0.0),
    "match its address": lambda last, *_: last["frozen"]["proposal"]["protocol"].update(planned=61),
    "is not what its outcomes lead to": lambda last, *_: last["decided"]["round"].update(
        leader="x"
    ),
    "search's pick": lambda last, *_: last["search_stopped"].update(best=None),
    "its largest run": lambda last, *_: last["search_stopped"]["baseline"].update(
        tasks=0, largest={}
    ),
    "does not fit the entries before": take_back_a_run_twice,
    "is not in the record": drop_a_search_run,
    "never asked for": decide_the_first_round_from_a_run,
    "out of the protocol's order": lambda last, *_: last["drawn"].update(
        tasks=last["search_begun"]["tasks"][:1]
    ),
}


@pytest.mark.parametrize("words", FORGERIES)
def test_a_forgery_with_a_mended_chain_is_named(folder, words):
    assert words in forge(folder, FORGERIES[words]).difference


@pytest.mark.slow
def test_a_figure_that_the_record_s_release_did_not_have_is_not_held_against_it(tmp_path):
    def drop_the_figure(last, *_):
        assert last["concluded"]["assessment"]["finding"].pop("guardrails")

    def with_tokens(config, task):
        ft.charge(tokens=100 * price(config))
        return think(config.model)

    assert study(tmp_path, with_tokens, guardrails={"tokens": 0.5}).run().finding.guardrails
    assert forge(tmp_path, drop_the_figure).ok


def peak_megabytes(function):
    tracemalloc.start()
    try:
        assert function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_neither_runs_nor_large_results_are_held_in_memory(folder):
    with Store(folder) as store:
        journal = Journal(store, "s")
        worked = [entry.event for entry in journal.read() if entry.event.get("results")][-1]
        (run,) = store.fetch([worked["results"][0][1]]).values()
        for batch in range(30):
            runs = [run | {"key": f"{batch} {n}", "output": "x" * 4000} for n in range(100)]
            results = list(map(StoredResult.of, runs))
            results.append(StoredResult.of({"key": f"step {batch}", "value": "x" * 10**6}))
            store.write(results=results)
            named = [(result.key, result.address) for result in results[:-1]]
            journal.append(
                {"kind": "worked", "course": worked["course"], "seconds": 1, "results": named}
            )
        journal.commit()
        assert len(History.read(journal).proof.results) > 3000
        assert peak_megabytes(lambda: verify(store, "s").results > 3030) < 15  # of 45
