"""Breaks a study in many ways. After each it must give the uninterrupted result, or a clear error.

uv run python benchmarks/faults.py [KILLS]
"""

import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import INITDB, Server

WORKERS = 3
STUDY = """
import time
from pydantic import BaseModel, Field
import fairtrial as ft

class Config(BaseModel):
    effort: int = Field(12, ge=1, le=12)

def agent(config, task):
    with open("calls", "a") as file:
        file.write(f"{config.effort}/{task}\\n")
    time.sleep(0.01)
    ft.charge(cost_usd=0.001 * config.effort)
    return float(ft.draw("hard") < min(0.8, 0.2 * config.effort))

study = ft.Study(agent, baseline=Config(), tasks=range(TASKS), budget=ft.Budget(usd=1000),
                 retry_on=ft.WorkerLost, retries=20, workers=WORKERS)
"""


class Victim:
    def __init__(self, folder, tasks, *flags):
        self.folder, self.flags = Path(folder), flags
        self.folder.mkdir(exist_ok=True)
        (self.folder / "study.py").write_text(f"TASKS, WORKERS = {tasks}, {WORKERS}{STUDY}")
        (self.folder / "calls").touch()

    @property
    def calls(self):
        return (self.folder / "calls").read_text().split()

    def start(self, command="run", **options):
        flags = self.flags if command == "run" else self.flags[: 2 * ("--store" in self.flags)]
        line = [sys.executable, "-m", "fairtrial", command, "--json", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(line, cwd=self.folder, **pipes, **options)

    def started(self, more):
        """A process that has made so many calls, or has ended."""
        goal, process = len(self.calls) + more, self.start()
        while len(self.calls) < goal and process.poll() is None:
            time.sleep(0.005)
        return process

    def ended(self, process=None):
        process = process or self.start()
        return json.loads(process.communicate()[0]) | {"status": process.returncode}

    def check(self, expected):
        found = self.ended()
        assert [found[n] for n in ("decisions", "verdict", "finding")] == [
            expected[n] for n in ("decisions", "verdict", "finding")
        ], found
        assert self.ended(self.start("verify"))["ok"]
        return found


def refused(found, words):
    assert found["status"] == 4 and words in found["error"], found


def kills(victim, expected, count, rng):
    for _ in range(count):
        with victim.started(rng.randint(1, max(expected["spent"]["runs"] // count, 2))) as process:
            time.sleep(rng.random() * 0.02)
            assert process.poll() is None
            process.kill()
    spent, calls = victim.check(expected)["spent"], victim.calls
    repeated = len(calls) - len({*calls})
    assert repeated <= count * WORKERS * 6 and spent["runs"] >= len(calls)
    assert spent["usd"] >= 0.999 * sum(0.001 * int(each.partition("/")[0]) for each in calls)
    return (
        f"{count} kills: {repeated} of {len(calls)} runs were made again, and all are in the spend"
    )


def killed_workers(victim, expected, count, rng):
    process, killed = victim.started(15), 0
    while killed < count and process.poll() is None:
        with suppress(psutil.Error, IndexError):
            rng.choice(psutil.Process(process.pid).children()).kill()
            killed += 1
        time.sleep(1)
    assert victim.ended(process)["status"] == 0 < killed
    victim.check(expected)
    return f"{killed} killed workers"


def full_disk(victim, expected):
    """Writes fail beyond a size, as they do on a full disk."""
    limit = (resource.RLIMIT_FSIZE, (900_000, 900_000))
    refused(
        victim.ended(victim.start(preexec_fn=lambda: resource.setrlimit(*limit))), "Check the disk"
    )
    assert victim.calls
    victim.check(expected)
    return "a full disk"


def restarted(victim, expected, server):
    process = victim.started(40)
    server.control("restart")
    refused(victim.ended(process), "cannot be used")
    victim.check(expected)
    return "a restarted database"


def truncated(victim):
    file = victim.folder / ".fairtrial/store.sqlite"
    file.write_bytes(left := file.read_bytes()[: file.stat().st_size // 2])
    calls = victim.calls
    refused(victim.ended(), "backup")
    assert (file.read_bytes(), victim.calls) == (left, calls)
    return "a truncated file"


def crowded(victim, expected, count):
    ends = [victim.ended(process) for process in [victim.start() for _ in range(count)]]
    for each in ends:
        if each["status"]:
            refused(each, "is being run by")
    victim.check(expected)
    assert len(victim.calls) == len({*victim.calls})
    return (
        f"{count} commands at once: {sum(bool(each['status']) for each in ends)} were turned away"
    )


def faults(folder, *, count=100, commands=32, tasks=600):
    rng = random.Random(0)

    def victim(name, *flags):
        return Victim(Path(folder) / name, tasks, *flags)

    expected = (first := victim("undisturbed")).ended()
    assert expected["verdict"] == "pass"
    yield kills(victim("kills"), expected, count, rng)
    yield killed_workers(victim("workers", "--executor", "processes"), expected, min(count, 5), rng)
    yield full_disk(victim("disk"), expected)
    yield truncated(first)
    yield crowded(victim("crowd"), expected, commands)
    if INITDB:
        with Server() as server:
            yield restarted(victim("database", "--store", server.database()), expected, server)


if __name__ == "__main__":
    place = tempfile.mkdtemp()
    for survived in faults(place, count=int(sys.argv[1]) if sys.argv[1:] else 100):
        print(survived, flush=True)
    shutil.rmtree(place)
