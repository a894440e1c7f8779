"""Breaks a study in many ways. After each it must give the uninterrupted result, or a clear error.

uv run python benchmarks/faults.py [KILLS]

It needs Linux. The faults of a database need PostgreSQL's initdb, and those of a pooler pgbouncer.
"""

import json
import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import INITDB, PGBOUNCER, Pooler, Server

WORKERS = 3
STUDY = """
import os, time
from pydantic import BaseModel, Field
import fairtrial as ft

class Config(BaseModel):
    effort: int = Field(12, ge=1, le=12)

def agent(config, task):
    with open("calls", "a") as file:
        file.write(line := f"{config.effort}/{task}\\n")
        file.flush()
        number = file.tell()
    print("working", flush=True)
    time.sleep(0.01)
    ACCIDENT
    ft.charge(cost_usd=0.001 * config.effort)
    return float(ft.draw("hard") < min(0.8, 0.2 * config.effort))

study = ft.Study(agent, baseline=Config(), tasks=range(TASKS), retries=20, workers=WORKERS,
                 **dict(budget=ft.Budget(usd=1000), retry_on=ft.WorkerLost) | OPTIONS)
"""


class Victim:
    """A study in a folder of its own. Its agent runs `accident` once, some way into the search."""

    def __init__(self, folder, tasks, *flags, accident="pass", options="{}"):
        self.folder, self.flags = Path(folder), flags
        self.folder.mkdir(exist_ok=True)
        code = STUDY.replace("ACCIDENT", f"if 300 < number <= 300 + len(line): {accident}")
        header = f"TASKS, WORKERS = {tasks}, {WORKERS}"
        (self.folder / "study.py").write_text(header + code.replace("OPTIONS", options))
        (self.folder / "calls").touch()

    @property
    def calls(self):
        return (self.folder / "calls").read_text().split()

    def start(self, command="run", **options):
        flags = self.flags if command == "run" else self.flags[: 2 * ("--store" in self.flags)]
        line = [sys.executable, "-m", "fairtrial", command, "--json", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(line, cwd=self.folder, **pipes | options)

    def started(self, more, **options):
        """A process that has made so many calls, or has ended."""
        goal, process = len(self.calls) + more, self.start(**options)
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


def nothing_is_paid_twice(victim, expected):
    spent = victim.check(expected)["spent"]
    assert spent["runs"] == len(victim.calls) == len({*victim.calls}), spent


def signalled(victim, expected, executor):
    """Each signal goes to every process of the command, as a service manager sends it."""
    numbers = [signal.SIGTERM, signal.SIGHUP] * 2
    for number in numbers:
        process = victim.started(25)
        command = psutil.Process(process.pid)
        for member in (*command.children(recursive=True), command):
            member.send_signal(number)
        refused(victim.ended(process), f"Stopped by {number.name}")
    spent = victim.check(expected)["spent"]
    # A run that was reserved for a worker still starting up counts, although it never began.
    assert spent["runs"] >= len(victim.calls) == len({*victim.calls}), spent
    return f"{len(numbers)} of SIGTERM and SIGHUP on {executor}: no run was made again"


def closed_terminal(victim, expected, executor):
    """Output fails from then on, the agent's too, and the kernel sends SIGHUP."""
    ours, its = pty.openpty()
    streams = {"stdin": its, "stdout": its, "stderr": its}
    process = victim.start(preexec_fn=lambda: os.login_tty(os.dup(0)), **streams)
    while len(victim.calls) < 40:
        os.read(ours, 65536)
    os.close(ours)
    os.close(its)
    assert process.wait() == 4
    nothing_is_paid_twice(victim, expected)
    return f"a closed terminal on {executor}: no run was made again"


def under_nohup(victim, expected):
    process = victim.started(25, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    assert victim.ended(process)["status"] == 0
    nothing_is_paid_twice(victim, expected)
    return "SIGHUP under nohup"


def hung_past_the_timeout(victim):
    found = victim.ended()
    assert found["verdict"] == "pass" and found["spent"]["runs"] == len(victim.calls), found
    assert victim.ended(victim.start("verify"))["ok"]
    return "a thread that hangs past timeout="


def hung_past_the_budget(victim):
    found = victim.ended()
    assert found["stopped"] == "time" and found["status"] in (0, 3), found
    assert victim.ended(victim.start("verify"))["ok"]
    return f"a thread that hangs past Budget(seconds=12): over in {found['spent']['seconds']:.0f} s"


def stopped_by_the_agent(victim, expected, words):
    refused(victim.ended(), words)
    victim.check(expected)
    assert len(victim.calls) == len({*victim.calls}) + 1
    return f"{words} in the agent: only its own run was made again"


def store_lost(victim, expected, how):
    process, folder = victim.started(40), victim.folder / ".fairtrial"
    if how == "removed":
        shutil.rmtree(folder)
    else:
        (victim.folder / "new").touch()
        (victim.folder / "new").replace(folder / "store.sqlite")
    before = len(victim.calls)
    refused(victim.ended(process), "was removed or replaced")
    later = len(victim.calls) - before
    assert later <= 6 * WORKERS, later  # quick runs may share a commit for 50 ms
    victim.check(expected)
    return f"a store that is {how}: {later} runs began after that"


def read_only(victim):
    folder = victim.folder / ".fairtrial"
    # Root may write whatever the modes say, unless it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    paths = [folder, *folder.iterdir()]
    for path in paths:
        path.chmod(0o555)
    for command in ("status", "report", "verify", "explain", "export -o copy", "run"):
        line = [*prefix, sys.executable, "-m", "fairtrial", *command.split()]
        done = subprocess.run(line, cwd=victim.folder, capture_output=True, text=True)
        assert done.returncode == (4 if command == "run" else 0), done
    for path in paths:
        path.chmod(0o755)
    return "a read-only store"


def pooler_restarted(victim, expected, pooler):
    process = victim.started(40)
    pooler.kill()
    pooler.start()
    refused(victim.ended(process), "cannot be used")
    victim.check(expected)
    return "a restarted pooler"


def accidents(folder, *, commands=8, tasks=200):
    """The faults that need no kill: signals, hangs, exits, a lost store, and a pooler."""

    def victim(name, *flags, **changes):
        return Victim(Path(folder) / name, tasks, *flags, **changes)

    expected = (first := victim("undisturbed and short")).ended()
    assert expected["verdict"] == "pass"
    yield signalled(victim("signals"), expected, "threads")
    # A worker that the signal ended would show as a crash, since it is not tried again here.
    on_processes = victim("signals far", "--executor", "processes", options="{'retry_on': ()}")
    yield signalled(on_processes, expected, "processes")
    for executor in ("threads", "processes"):
        in_a_terminal = victim(f"terminal {executor}", "--executor", executor)
        yield closed_terminal(in_a_terminal, expected, executor)
    yield under_nohup(victim("nohup"), expected)
    hang = "time.sleep(3600)"
    yield hung_past_the_timeout(victim("timeout", accident=hang, options="{'timeout': 2}"))
    seconds = "{'budget': ft.Budget(seconds=12)}"
    yield hung_past_the_budget(victim("seconds", accident=hang, options=seconds))
    for words, accident in (("BaseException", "raise BaseException"), ("os._exit", "os._exit(0)")):
        yield stopped_by_the_agent(victim(words, accident=accident), expected, words)
    for how in ("removed", "replaced"):
        yield store_lost(victim(how), expected, how)
    yield read_only(first)
    if not (INITDB and PGBOUNCER):
        yield "SKIPPED: PgBouncer"
        return
    with Server() as server, Pooler(server) as pooler:

        def pooled(name):
            return victim(name, "--store", pooler.database())

        yield f"behind PgBouncer, {crowded(pooled('pooled crowd'), expected, commands)}"
        yield f"behind PgBouncer, {kills(pooled('pooled kills'), expected, 5, random.Random(0))}"
        yield pooler_restarted(pooled("pooler"), expected, pooler)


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
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    for survived in chain(accidents(place), faults(place, count=count)):
        print(survived, flush=True)
    shutil.rmtree(place)
