import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Each full garbage collection would otherwise walk every library that the tests import."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded runs and result files, which belong to others."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the recorded runs in ../shared, which are not part of the project")
    return folder


@pytest.fixture
def newest_python(monkeypatch):
    """The newest Python that the package is tested on, with only the required dependencies."""
    folder = os.environ.get("FAIRTRIAL_TEST_ENVIRONMENTS")
    if folder is None:
        pytest.skip("needs what .ci/environments installs, in FAIRTRIAL_TEST_ENVIRONMENTS")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "src"))
    return str(Path(folder) / "newest/bin/python")


@pytest.fixture(params=["this Python", "newest Python"])
def python(request):
    if request.param == "this Python":
        return sys.executable
    return request.getfixturevalue("newest_python")


@pytest.fixture
def world():
    """The calls that `simulated.watched_agent` gets, and a hook that runs before each."""
    from simulated import WORLD

    WORLD.get().__init__()
    return WORLD.get()


@pytest.fixture
def server():
    from fake_model import Server

    with Server() as running:
        yield running
        running.shutdown()


@pytest.fixture(scope="session")
def postgres():
    from postgres import INITDB, Server

    if INITDB is None:
        pytest.skip("needs PostgreSQL's initdb on the PATH, or in FAIRTRIAL_TEST_POSTGRES")
    with Server() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "store")
    return request.getfixturevalue("postgres").database()


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **local) as client:
        yield client
