"""How the files in this folder were made, with release 0.2.0 installed:

    PYTHONPATH=tests python tests/release_0_2/write.py

It is kept as a record. A later release must not write them again, so it refuses to overwrite.
"""

import getpass
import gzip
import json
import platform
import re
import shutil
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import released_store as released
from format1_rich.write import run_until_interrupted
from released_store import KEPT_0_2 as KEPT

import fairtrial as ft
from fairtrial.rollout import make_key

PROVEN = ("named", "metered", "unlabelled", "shared", "in_canary", "adopted")
TRUST = [KEPT / "approver.pub"]


def run_studies(studies):
    """Runs every study as far as it is kept, and returns the results of the checks."""
    studies.searched.run()
    run_until_interrupted(studies, studies.half_searched, 50)
    for name in PROVEN:
        getattr(studies, name).prove(studies.MEDIUM)
    released.label(studies, studies.unlabelled, 5)
    failed = studies.checked.check(candidate=studies.SMALL)
    unfinished = studies.checked.check(candidate=studies.MEDIUM, budget=ft.Budget(runs=24))
    return {
        "failed": released.describe_check(failed),
        "unfinished": released.describe_check(unfinished),
    }


def serve(studies, name, scope, now, users):
    with released.rollout(studies, name, scope, now, trust=TRUST) as service:
        return " ".join(released.serve(service, users))


def roll_out(studies, key, now):
    """Adopts a share, starts a canary and adopts a candidate, each in a study of its own."""
    shutil.copy(make_key(key), TRUST[0])
    signer = {"key": key, "reviewer": "reviewer", "reference": "R-1"}
    desks = {name: released.desk(studies, name, now) for name in ("shared", "in_canary", "adopted")}
    for name, desk in desks.items():
        desk.submit(*getattr(studies, name).evidence())
        release, _ = desk.review()
        desk.approve(release, yes=True, scopes=["eu", "us"], days=3650, **signer)

    desks["shared"].adopt_share(0.3, **signer)
    desks["in_canary"].start(trust=TRUST)
    desks["adopted"].start(trust=TRUST)
    arms = {name: serve(studies, name, "eu", now, range(30)) for name in ("shared", "in_canary")}
    serve(studies, "adopted", "eu", now, range(300))
    desks["adopted"].adopt(**signer)
    for name in ("shared", "adopted"):
        desks[name].write_adoptions(KEPT / f"{name}.json")
    canaries = {
        name: released.describe_canary(desks[name].status()) for name in ("in_canary", "adopted")
    }
    return {"canaries": canaries, "arms": arms}


def write_store(folder):
    """Fills the store, and returns what the release says of it."""
    studies = released.load_studies(folder, KEPT)
    checks = run_studies(studies)
    now = time.time()
    # The private key is thrown away with the folder.
    rollouts = roll_out(studies, folder / "approver", now)

    executed = {
        "agents": studies.AGENT_CALLS,
        "experts": studies.EXPERT_CALLS,
        "models": studies.MODEL_CALLS,
    }
    (KEPT / "executed.json.gz").write_bytes(gzip.compress(json.dumps(executed).encode()))
    stored = {}
    for name in ("searched", "half_searched", "checked", *PROVEN):
        study = getattr(studies, name)
        stored[name] = {
            "status": released.describe(study),
            "proposal": study.status().proposal,
            "verification": study.verify().model_dump(mode="json"),
        }
    return {
        "python": platform.python_version(),
        "fairtrial": ft.__version__,
        "libraries": released.numeric_libraries(),
        "clock": now,
        "stored": stored,
        "checks": checks,
        **rollouts,
    }


def pack(folder):
    """Keeps the store, unless it names the machine on which it was written."""
    with closing(sqlite3.connect(folder / ".fairtrial/store.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(folder / "packed.sqlite")])
    packed = (folder / "packed.sqlite").read_bytes()
    places = (tempfile.gettempdir(), Path.home(), KEPT.parents[1], sys.prefix, sys.base_prefix)
    for private in (*map(str, places), socket.gethostname(), getpass.getuser()):
        # A short name can be part of a signature by chance, so only whole words count.
        if re.search(rb"(?<!\w)" + re.escape(private.encode()) + rb"(?!\w)", packed):
            raise SystemExit(f"The store holds {private!r}, so it was not kept.")
    (KEPT / "store.sqlite.gz").write_bytes(gzip.compress(packed))


def go_on(folder, now):
    """What the release reaches from a copy of the store, for everything that is unfinished."""
    studies = released.unpack(folder, KEPT)
    studies.half_searched.run()
    released.label(studies, studies.unlabelled)
    serve(studies, "in_canary", "us", now + 60, range(30, 600))
    return {
        "half_searched": released.describe(studies.half_searched),
        "unlabelled": released.describe(studies.unlabelled),
        "check": released.describe_check(studies.checked.check(candidate=studies.MEDIUM)),
        "in_canary": released.describe_canary(
            released.desk(studies, "in_canary", now + 60).status()
        ),
    }


if __name__ == "__main__":
    if (KEPT / "store.sqlite.gz").exists():
        raise SystemExit("The store exists, and must never change.")
    with tempfile.TemporaryDirectory() as temporary:
        report = write_store(Path(temporary))
        pack(Path(temporary))
        report["continued"] = go_on(Path(temporary) / "copy", report["clock"])
    (KEPT / "expected.json").write_text(json.dumps(report, indent=1) + "\n")
