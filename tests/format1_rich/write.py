"""How the files in this folder were made, with the first release (commit 1c72a92) installed:

    PYTHONPATH=tests python tests/format1_rich/write.py

It is kept as a record. A later release must not write them again, so it refuses to overwrite.
"""

import csv
import gzip
import json
import platform
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import released_store as released
from released_store import KEPT

from fairtrial.rollout import make_key

CONCLUDED = ("passed", "failed", "maximized", "strict", "inconclusive", "in_canary", "adopted")
INTERRUPTED_AFTER_RUNS = {"half_searched": 450, "half_proven": 85}
UNFINISHED = ("inconclusive_with_more_tasks", *INTERRUPTED_AFTER_RUNS)


def run_until_interrupted(studies, study, runs):
    last = len(studies.AGENT_CALLS) + runs

    def interrupt():
        if len(studies.AGENT_CALLS) >= last:
            raise KeyboardInterrupt

    studies.HOOKS.get().append(interrupt)
    with suppress(KeyboardInterrupt):
        study.run()
    studies.HOOKS.get().clear()


def start_canary(studies, name, key, now):
    desk = released.desk(studies, name, now)
    desk.submit(*getattr(studies, name).evidence())
    release, _ = desk.review()
    signer = {"key": key, "reviewer": "reviewer", "reference": "R-1"}
    desk.approve(release, yes=True, scopes=["eu", "us"], days=3650, **signer)
    desk.start(trust=[released.PUBLIC_KEY])
    return desk


def write_store(folder):
    """Fills the store, and returns what the release says of it."""
    studies = released.load_studies(folder)
    for name in CONCLUDED:
        getattr(studies, name).run()
    for name, runs in INTERRUPTED_AFTER_RUNS.items():
        run_until_interrupted(studies, getattr(studies, name), runs)

    # The private key is thrown away with the folder.
    key, now = folder / "approver", time.time()
    shutil.copy(make_key(key), released.PUBLIC_KEY)
    running = start_canary(studies, "in_canary", key, now)
    with released.rollout(studies, "in_canary", "eu", now) as service:
        arms = released.serve(service, range(60))
    adopted = start_canary(studies, "adopted", key, now)
    with released.rollout(studies, "adopted", "eu", now) as service:
        released.serve(service, range(400))
    adopted.adopt(key=key, reviewer="reviewer", reference="R-2")

    executed = {"agents": studies.AGENT_CALLS, "steps": studies.STEP_CALLS}
    (KEPT / "executed.json.gz").write_bytes(gzip.compress(json.dumps(executed).encode()))
    stored = {}
    for name in (*CONCLUDED, *INTERRUPTED_AFTER_RUNS):
        study = getattr(studies, name)
        with study.report(folder / "runs.csv").open(encoding="utf-8", newline="") as stream:
            rows = list(csv.DictReader(stream))
        stored[name] = {
            "status": released.describe(study),
            "proposal": study.status().proposal,
            "report_rows": len(rows),
            "verification": study.verify().model_dump(mode="json"),
        }
    return {
        "python": platform.python_version(),
        "fairtrial": version("fairtrial"),
        "libraries": released.numeric_libraries(),
        "canary_clock": now,
        "stored": stored,
        "canaries": {
            "in_canary": released.describe_canary(running.status()),
            "adopted": released.describe_canary(adopted.status()),
        },
        "arms": " ".join(arms),
    }


def pack(folder):
    with closing(sqlite3.connect(folder / ".fairtrial/store.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(folder / "packed.sqlite")])
    (KEPT / "store.sqlite.gz").write_bytes(gzip.compress((folder / "packed.sqlite").read_bytes()))


def go_on(folder, now):
    """What the release reaches from a copy of the store, for everything that is unfinished."""
    reached = {}
    for name in UNFINISHED:
        studies = released.unpack(folder / name)
        study = getattr(studies, name)
        study.run()
        reached[name] = {
            "status": released.describe(study),
            "agent_calls": len(studies.AGENT_CALLS),
            "step_calls": len(studies.STEP_CALLS),
        }
    studies = released.unpack(folder / "in_canary")
    with released.rollout(studies, "in_canary", "us", now + 3600) as service:
        released.serve(service, range(60, 1000))
    status = released.desk(studies, "in_canary", now + 3600).status()
    reached["in_canary"] = released.describe_canary(status)
    return reached


if __name__ == "__main__":
    if (KEPT / "store.sqlite.gz").exists():
        raise SystemExit("The store exists, and must never change.")
    with tempfile.TemporaryDirectory() as temporary:
        report = write_store(Path(temporary))
        pack(Path(temporary))
        report["continued"] = go_on(Path(temporary), report["canary_clock"])
    (KEPT / "expected.json").write_text(json.dumps(report, indent=1) + "\n")
