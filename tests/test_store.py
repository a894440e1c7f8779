"""One contract for every kind of store."""

import gzip
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from released import Released, serve
from simulated import study, watched_agent

import fairtrial as ft
from fairtrial.store import Journal, Store, StoredLook, StoredResult


def result(key, value=0):
    return StoredResult.of({"key": key, "value": value})


def events(store, name="s"):
    return [entry.event for entry in Journal(store, name).read()]


@pytest.mark.slow
def test_what_is_written_is_read_back_whole(place):
    text = "'; DROP TABLE x; -- ? %s \0 \ud800 é"
    with Store(place) as store:
        journal = Journal(store, "s ? %s é")
        for n in range(5003):
            journal.append({"n": n, "text": text})
        journal.look(look := StoredLook("task", "searched", "s", "c", 1e9 + 0.123456))
        journal.look(look._replace(time=2e9))
        for n in range(1200):
            journal.keep(result(f"k{n}", text))
        journal.commit()
    with Store(place) as store:
        assert events(store, journal.study) == [{"n": n, "text": text} for n in range(5003)]
        assert (store.studies(), store.looks()) == ([journal.study], [look])
        assert len(store.find(f"k{n}" for n in range(1300))) == len([*store.results()]) == 1200


def test_a_write_is_all_or_nothing_and_no_entry_is_written_twice(place):
    with Store(place) as store:
        first, second = Journal(store, "s"), Journal(store, "s")
        for journal, key in ((first, "a"), (second, "b")):
            journal.append({"by": key})
            journal.keep(result(key))
        first.commit()
        with pytest.raises(ft.StoreError) as error:
            second.commit()
        assert events(store) == [{"by": "a"}] and [*store.find("ab")] == ["a"]
        assert "secret" not in str(error.value)


def test_a_damaged_or_forgotten_result_is_a_miss_until_it_is_written_again(place):
    with Store(place) as store:
        store.write(results=[result("a")._replace(body="{}"), result("b")])
        store.forget(["b"])
        assert not store.find("ab") and store.fetch([result("b").address])
        store.write(results=[result("a"), result("b")])
        assert len(store.find("ab")) == 2


def test_32_writers_open_a_new_store_and_share_one_journal(place):
    def write(n):
        with Store(place) as store:
            journal = Journal(store, "s")
            for _ in range(5):
                with store.transaction("s"):
                    [*journal.read_new()]
                    journal.append({"n": journal.length})
                    journal.commit()
                store.write(results=[result(f"k{(n + i) % 9}") for i in range(9)])

    with ThreadPoolExecutor(32) as pool:
        [*pool.map(write, range(32))]
    with Store(place) as store:
        assert events(store) == [{"n": n} for n in range(160)]


def test_a_second_holder_is_told_who_holds_and_a_dead_ones_lock_frees_itself(place):
    code = f"""
from fairtrial.store import Store
with Store({place!r}) as store, store.hold("s"):
    input("holding\\n")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder, Store(place) as store:
        holder.stdout.readline()
        with pytest.raises(ft.StoreError, match=f"process {holder.pid} on"), store.hold("s"):
            pass
        with store.hold("another"):
            holder.kill()
            holder.wait()
        threading.Event().wait(0.3)
        with store.hold("s"):
            pass


def test_a_newer_format_is_refused_by_name(place):
    with Store(place) as store:
        store._db.execute("UPDATE fairtrial_meta SET value = '2'")
    with pytest.raises(ft.StoreError, match=r"has format 2.*Upgrade"):
        Store(place)


@pytest.mark.slow
def test_status_and_report_work_while_a_study_runs_and_it_exports(place, world, tmp_path):
    made, seen = study(place, watched_agent), []

    def look(config, task):
        if len(world.calls) == 200:
            seen.append(
                (made.status().stage, "under way" in made.report(tmp_path / "r.html").read_text())
            )
            with pytest.raises(ft.StoreError, match="is being run by"):
                made.run()

    world.hook = look
    assert made.run().verdict == "pass" and seen == [("searching", True)]
    made.export(tmp_path / "copy")
    assert made.verify() == made.with_options(store=tmp_path / "copy").verify()


def test_a_canary_runs_on_it(place, tmp_path):
    made = Released(tmp_path, store=place, max_admissions=10)
    rollouts = [made.rollout() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        arms = [*pool.map(lambda n: serve(rollouts[n % 4], [n])[0], range(80))]
    made.close()
    assert arms.count("candidate") == made.desk.status().candidate.reported == 10


def test_the_store_of_the_first_release_opens_verifies_and_resumes(tmp_path):
    kept = Path(__file__).parent / "format1"
    shutil.copy(kept / "study.py", tmp_path)
    (tmp_path / ".fairtrial").mkdir()
    stored = gzip.decompress((kept / "store.sqlite.gz").read_bytes())
    (tmp_path / ".fairtrial/store.sqlite").write_bytes(stored)
    from fairtrial.cli.loading import load_study

    proven, halfway = (load_study(f"{tmp_path}/study.py:{name}") for name in ("proven", "halfway"))
    assert proven.verify().verdict == "pass" and halfway.verify().ok
    assert proven.desk().status().stage == "adopted" and not halfway.status().stale
    before = halfway.status().spent.runs
    after = halfway.run()
    assert (after.verdict, halfway.verify().ok) == ("pass", True)
    assert 0 < after.spent.runs - before < before  # it went on, and did not start over
