"""How soon a new process serves a canary with a long journal, and the speed of `assign`.

uv run python benchmarks/serving.py [TURNS]

The canary has the default limits and is full: 2,000 candidate users and about 8,000 controls, of
whom 60% have a score. The turns are the candidate users' later ones. They are written in bulk, as
the entries that `assign` would write. A start is timed in the CPU time of the whole process, and
`assign` in that of the request's thread.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fairtrial as ft
from fairtrial.rollout import checkpoint, events
from fairtrial.rollout.assignment import side_of, user_digest
from fairtrial.rollout.log import RolloutLog
from fairtrial.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from released import Config, Released, losing

PROCESSES = 5


def fill(made):
    """Admits users until the canary is full. Returns the entry of one run of the candidate."""
    with Store(made.store) as store, (log := RolloutLog(store, "support")).writing():
        canary, user = log.latest_canary, 0
        where = {"canary": canary.id, "at": made.now}
        while canary.has_room("candidate"):
            user += 1
            if side := side_of(canary, str(user)):
                digest = user_digest(canary, str(user))
                log.record(events.Admitted(**where, user=digest, side=side))
                if user % 5 < 3:
                    log.record(events.Reported(**where, user=digest, quality=1))
    return events.Ran(**where, cost_usd=1e-5, latency_ms=600).addressed_content(keep_none=True)


def append(journal, entry, count):
    for number in range(1, count + 1):
        journal.append(entry)
        if number % 20_000 == 0 or number == count:
            journal.commit()


def first_turn(store, trust, user):
    """Runs in a new process, which has imported fairtrial."""
    rollout_class = ft.Rollout
    cpu, wall = time.process_time(), time.perf_counter()
    rollout = rollout_class(
        store, study="support", scope="eu", trust=trust, fallback=Config(), timeout=900
    )
    made = time.process_time()
    assert rollout.assign(user).arm == "candidate"
    print(json.dumps([made - cpu, time.process_time() - made, time.perf_counter() - wall]))


def start(made, user, processes):
    command = [sys.executable, __file__, "--start", made.store, made.trust[0], user]
    times = [json.loads(subprocess.check_output(command)) for _ in range(processes)]
    making, opening, wall = map(statistics.median, zip(*times, strict=True))
    return f"Rollout() {making:.3f} s, first turn {opening:.3f} s; {wall:.2f} s on the clock"


def starts(folder, turns):
    made = Released(folder, now=time.time(), share=0.1, window_seconds=3600)
    entry = fill(made)
    with Store(made.store) as store:
        log = RolloutLog(store, "support")
        log.catch_up()
        users = map(str, range(1, 999))
        user = next(user for user in users if side_of(log.latest_canary, user) == "candidate")
        append(log.journal, entry, turns)
        print(f"{log.journal.length:,} entries, with no checkpoint: {start(made, user, 1)}")
        print(f"from a checkpoint: {start(made, user, PROCESSES)}")
        journal = checkpoint.restore(store, "support").journal
        list(journal.read_new())
        append(journal, entry, checkpoint.INTERVAL - 10)
        print(f"just before the next one: {start(made, user, PROCESSES)}")
        print(f"its size: {len(store.checkpoint(journal.study)) / 1e6:.1f} MB")


def microseconds(rollout, arm):
    users = [user for user in range(2000) if rollout.assign(user).arm == arm]
    users = (users * 100)[:20_000]
    began = time.thread_time()
    for user in users:
        with rollout.assign(user) as turn:
            _ = turn.config
    return f"{arm} {1e6 * (time.thread_time() - began) / len(users):.0f} us"


def speeds(folder):
    made = Released(folder, case=losing(2), start=False, share=0.1)
    made.approve()
    made.desk.adopt_share(0.4, key=made.key, reviewer="reviewer", reference="R-2")
    with made.rollout() as rollout:
        print("with a share:", *(microseconds(rollout, arm) for arm in ("share", "baseline")))
    made.desk.start(trust=made.trust)
    with made.rollout() as rollout:
        arms = ("share", "baseline", "control", "candidate")
        print("and a canary:", *(microseconds(rollout, arm) for arm in arms))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--start"]:
        first_turn(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            speeds(Path(folder) / "share")
            starts(Path(folder) / "long", int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
