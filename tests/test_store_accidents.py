"""A store that is removed, replaced, read-only or behind a pooler, and one that is named badly."""

import os
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from released import Released
from simulated import study, tasks, watched_agent
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.core.connection_strings import without_password
from fairtrial.store import Journal, Store


def small_study(place, **options):
    return study(place, watched_agent, tasks=tasks(80), margin=0.2, workers=1, **options)


def at_call(world, number, act):
    def hook(config, task):
        time.sleep(0.004)  # quick runs share a commit
        if len(world.calls) == number:
            act()

    world.hook = hook


def write_entries(store, count, name="s"):
    journal = Journal(store, name)
    list(journal.read())
    for _ in range(count):
        journal.append({"padding": "x" * 5000})
        journal.commit()
    return journal


@pytest.mark.parametrize("accident", ["folder removed", "file removed", "replaced", "moved"])
def test_a_study_stops_when_its_store_goes(tmp_path, world, accident):
    folder, other = tmp_path / "store", tmp_path / "other"
    with Store(other) as store:
        write_entries(store, 3, "other")
    accidents = {
        "folder removed": lambda: shutil.rmtree(folder),
        "file removed": (folder / "store.sqlite").unlink,
        "replaced": lambda: (other / "store.sqlite").replace(folder / "store.sqlite"),
        "moved": lambda: (folder / "store.sqlite").replace(other / "store.sqlite"),
    }
    at_call(world, 15, accidents[accident])
    with pytest.raises(ft.StoreError, match="was removed or replaced"):
        small_study(folder).search()
    assert len(world.calls) == 15
    if accident == "replaced":  # the old file's log has not damaged the new one
        with Store(folder) as store:
            assert store.studies() == ["other"] and len(list(Journal(store, "other").read())) == 3
    if accident == "moved":
        assert small_study(other).status().spent.runs == 15


@pytest.mark.parametrize("entries", [1, 400])
def test_a_store_that_is_overwritten_in_place_takes_no_more_writes(tmp_path, entries):
    with Store(tmp_path / "other") as store:
        write_entries(store, entries, "other")
    with Store(tmp_path / "store") as store:
        write_entries(store, 20)
    with Store(tmp_path / "store") as store, store.hold("s"):
        journal = write_entries(store, 2)
        shutil.copyfile(tmp_path / "other/store.sqlite", tmp_path / "store/store.sqlite")
        journal.append({})
        with pytest.raises(ft.StoreError, match="was removed or replaced"):
            journal.commit()


def test_another_writers_checkpoints_are_not_taken_for_a_replacement(tmp_path):
    with Store(tmp_path) as store, store.hold("s"), Store(tmp_path) as other:
        for _ in range(3):
            write_entries(store, 2)
            write_entries(other, 20, "other")
            other._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert write_entries(store, 1).length == 7


def test_a_study_stops_when_its_tables_are_emptied(postgres, world):
    url = postgres.database()
    with psycopg.connect(url, autocommit=True) as db:
        at_call(world, 15, lambda: db.execute("TRUNCATE fairtrial_journal, fairtrial_results"))
        with pytest.raises(ft.StoreError, match="was emptied or replaced"):
            small_study(url).search()
    assert len(world.calls) == 15


READER = """
import sys
sys.path.append({tests!r})
import fairtrial as ft
from simulated import study, tasks
made = study({store!r}, tasks=tasks(80), margin=0.2)
assert made.status().stage == "concluded" and made.verify().ok and made.explain()
assert made.report().is_file() and made.plan()
made.export("exported")
try:
    made.run()
except ft.StoreError as error:
    print(error)
from fairtrial.store import Journal, Store
for copy in {copies!r}:
    with Store(copy) as store:
        print(len(list(Journal(store, "s").read())))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It needs file modes, and as root setpriv.")
def test_a_read_only_store_is_read_whole_and_left_as_it_is(tmp_path):
    folder = tmp_path / "a store?"
    study(folder, tasks=tasks(80), margin=0.2).run()
    copies = [tmp_path / name for name in ("in use", "no index", "in a writable folder")]
    with Store(tmp_path / "live") as live:
        write_entries(live, 3)
        for copy in copies[:2]:
            shutil.copytree(tmp_path / "live", copy)
    shutil.copytree(tmp_path / "live", copies[2])
    (copies[1] / "store.sqlite-shm").unlink()
    files = [file for store in (folder, *copies) for file in store.iterdir()]
    for path in (*files, folder, *copies[:2]):
        path.chmod(0o555)
    before = {file: file.read_bytes() for file in files}

    names = {"tests": str(Path(__file__).parent), "store": str(folder)}
    command = [sys.executable, "-c", READER.format(**names, copies=[*map(str, copies)])]
    if os.geteuid() == 0:  # who could write whatever the modes say
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    refusal, *lengths = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert "is read-only" in refusal and lengths == ["3"] * 3
    after = {file: file.read_bytes() for store in (folder, *copies) for file in store.iterdir()}
    assert after == before


def test_a_read_only_database_is_read_and_not_run(postgres, tmp_path):
    url = postgres.database()
    small_study(url).search(budget=ft.Budget(runs=40))
    made = small_study(f"{url}?options=-c%20default_transaction_read_only%3Don")
    assert made.verify().ok and made.recheck().stage == "searched"
    assert made.report(tmp_path / "report.md").is_file()
    with pytest.raises(ft.StoreError, match="is read-only"):
        made.run()


def test_a_canary_that_has_run_out_of_time_shows_that_on_a_read_only_store(postgres, tmp_path):
    url = postgres.database()
    made = Released(tmp_path, store=url, max_seconds=9)
    made.now += 9
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_read_only = on")
    assert made.ended() == ("inconclusive", "not_proven")


@pytest.fixture(scope="module")
def pooler(postgres):
    from postgres import PGBOUNCER, Pooler

    if PGBOUNCER is None:
        pytest.skip("needs pgbouncer on the PATH")
    with Pooler(postgres) as running:
        yield running


def test_behind_a_pooler_one_command_holds_a_study_and_all_can_use_the_store(pooler):
    url = pooler.database()
    with Store(url) as first, Store(url) as second:
        with first.hold("s"):
            for _ in range(12):  # psycopg would prepare a statement at its fifth use
                refused = pytest.raises(ft.StoreError, match=f"process {os.getpid()} on")
                with refused, second.hold("s"):
                    pass
                write_entries(first, 1)
                write_entries(second, 1, "another")
        with second.hold("s"):
            assert write_entries(second, 1).length == 13


@pytest.mark.parametrize("route", ["postgres", "pooler"])
def test_a_lock_outlasts_the_servers_idle_limit_and_its_loss_stops_the_writes(request, route):
    server = request.getfixturevalue("postgres")
    url = request.getfixturevalue(route).database()
    name = url.rpartition("/")[2]
    holder = f"FROM pg_stat_activity WHERE datname = '{name}' AND state = 'idle in transaction'"
    with closing(psycopg.connect(f"{server.url}/postgres", autocommit=True)) as db:
        db.execute(f"ALTER DATABASE {name} SET idle_in_transaction_session_timeout = 500")
        with Store(url) as store, store.hold("s"):
            time.sleep(0.7)
            write_entries(store, 1)
            # It has no snapshot, which would keep the server from vacuuming.
            assert db.execute(f"SELECT backend_xmin {holder}").fetchall() == [(None,)]
            db.execute(f"SELECT pg_terminate_backend(pid, 5000) {holder}")
            with pytest.raises(ft.StoreError, match="cannot be used"):
                write_entries(store, 1)


@pytest.fixture
def badly_named(postgres):
    """Places with the password Hunter. However they are split, they lead to the tests' server."""
    server = f"127.0.0.1:{postgres.port}"
    return [
        f"postgresql://u:Hunter@{server}/d",
        f"postgresql://u:50%Hunter@{server}/d",
        f"postgresql://u:%ffHunter@{server}/d",
        f"postgresql://u:a Hunter@{server}/d",
        f"postgresql://me@srv:Hunter@{server}/d",
        f"postgresql://u:a@Hunter@{server}/d",
        f"postgresql://127.0.0.1:Hunter/x@{server}/d",
        f"postgresql://{server}/Hunter@{server}/d",
        f"postgresql://u:a?Hunter@{server}/d",
        "postgresql://127.0.0.1:Hunter/d",
        f"postgresql://{server}/d?pass%77ord=Hunter",
        f"postgresql://{server}/d?password=a&Hunter",
        f"postgresql://{server}/d?password=a@Hunter",
        f"postgresql://{server}/d&password=Hunter",
        f"postgresql:/u:Hunter@{server}/d",
        f" postgresql://u:Hunter@{server}/d",
        f"u:Hunter@{server}/d",
        f"mysql://u:Hunter@{server}/d",
        f"host=127.0.0.1 port={postgres.port} password=Hunter",
        f"host=127.0.0.1 port={postgres.port} password='Hunter://a'",
        f"application_name=a password = Hunter host=127.0.0.1 port={postgres.port}",
    ]


@pytest.mark.slow
def test_no_error_repeats_a_password(badly_named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = badly_named[0]
    for place in (*badly_named, Path(url), url.encode()):
        with pytest.raises(ft.FairtrialError) as raised:
            small_study(place).search()
        assert "Hunter" not in "".join(traceback.format_exception(raised.value)), place
    for place in badly_named:
        for arguments in (
            ["verify", place],
            ["status", place],
            ["status", "study.py", place],
            ["run", "--workers", place],
            ["canary", "status", "s", f"--store={place}"],
            [place],
        ):
            done = CliRunner().invoke(app, arguments)
            assert done.exit_code in (2, 4) and "Hunter" not in done.output, arguments
    assert not list(tmp_path.iterdir())


@given(st.text(":/?@&=%#; [],1a\n", max_size=6), st.text(":/?@&=%#; [],1a\n", max_size=6))
def test_a_password_of_any_characters_is_hidden(before, after):
    password = f"{before}Hunter{after}"
    for url in (f"postgresql://u:{password}@host/d", f"postgresql://u@host/d?password={password}"):
        assert "Hunter" not in without_password(url)


def test_messages_still_name_the_database_and_folders_keep_their_names(tmp_path, monkeypatch):
    assert without_password("postgresql://u:p@[::1]:5/d?a=b") == "postgresql://u:***@[::1]:5/d"
    assert without_password("postgresql://u@host:5/d") == "postgresql://u@host:5/d"
    monkeypatch.chdir(tmp_path)
    Path("user=made").mkdir()
    for folder in ("runs/user=me", "me@work", "user=made"):
        Store(folder).close()
        assert (tmp_path / folder / "store.sqlite").is_file()
