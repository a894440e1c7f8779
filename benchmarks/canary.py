"""How canaries of the rules `canary/1` end, in seeded simulations; and the speed of `assign`.

uv run python benchmarks/canary.py [TRIALS]
"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from fairtrial.rollout import Desk
from fairtrial.rollout.bets import Bets, of_all_claims

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from released import Released, claiming, of_released_rules

ADMISSIONS = 2000
SERVED_ADMISSIONS = 200
THREE_CLAIMS = claiming({"faithful": 0.05, "polite": 0.05}, mean=0.8)


def simulate(release, quality, controls, trials, admissions=ADMISSIONS):
    """Against controls that are right 80% of the time: the user at each pass, and at each harm."""
    bounds = release.bounds.model_copy(update={"controls": controls, "max_admissions": admissions})
    bets = Bets(release.model_copy(update={"bounds": bounds, "quality": 0.8}))
    rng, shape = np.random.default_rng(7), (admissions, 500)
    ends = [
        bets.simulate(
            rng.binomial(1, quality, shape) - rng.binomial(controls, 0.8, shape) / controls
        )
        for _ in range(trials // 500)
    ]
    passed, harmed = np.hstack(ends)
    return np.where(passed < harmed, passed, np.inf), np.where(harmed <= passed, harmed, np.inf)


def rates(release, trials):
    print("| candidate | controls | passed | rolled back | rolled back within 200 users |")
    print("|---" * 5 + "|")
    for quality in (0.8, 0.75, 0.5):
        for controls in (1, 4):
            passed, harmed = simulate(release, quality, controls, trials)
            shares = (passed < np.inf, harmed < np.inf, harmed <= 200)
            print(
                f"| {quality:.0%} | {controls} | {' | '.join(f'{s.mean():.1%}' for s in shares)} |"
            )
    for controls in (1, 4):
        chances = {
            users: f"{np.mean(simulate(release, 0.8, controls, trials, users)[0] < np.inf):.0%}"
            for users in (250, 500, 1000)
        }
        print(f"An equal candidate passes, with {controls} controls, by max_admissions: {chances}")


def simulate_claims(release, means, trials, admissions=ADMISSIONS):
    """The shares that pass and that are rolled back, with independent scores of these `means`.

    The first is quality's, and the others are those of the release's further scores. Each
    candidate user has one control, whose every score is 1 with a chance of 80%.
    """
    bounds = release.bounds.model_copy(update={"controls": 1, "max_admissions": admissions})
    release = release.model_copy(update={"bounds": bounds, "quality": 0.8})
    rng, shape = np.random.default_rng(7), (admissions, 500)
    ends = []
    for _ in range(trials // 500):
        times = []
        for name, mean in zip((None, *release.margins), means, strict=True):
            gains = 1.0 * (rng.random(shape) < mean) - (rng.random(shape) < 0.8)
            times.append(Bets(release, name).simulate(gains))
        ends.append(of_all_claims(times))
    passed, harmed = np.hstack(ends)
    # Harm that is proven after a pass still rolls back, so it counts in both.
    return np.mean(passed < harmed), np.mean(harmed < np.inf)


def serve_canaries(folder, means, trials, admissions, case=THREE_CLAIMS):
    """Counts the ends of canaries like those of `simulate_claims`, each in a store of its own.

    Every user goes through `Rollout.assign` and `Turn.report`, as in a service.
    """
    folder.mkdir()
    made = Released(folder, case=case, max_admissions=admissions)
    started = made.store
    rng = np.random.default_rng(7)
    means_by_arm = {"candidate": means, "control": (0.8, 0.8, 0.8)}
    ends = Counter()
    for trial in range(trials):
        made.store = shutil.copytree(started, folder / str(trial))
        with made.rollout(timeout=60) as rollout:
            # Once a side is full its later users get the baseline, and so do all after the end.
            for user in range(3 * admissions):
                with rollout.assign(user) as turn:
                    if turn.arm in means_by_arm:
                        quality, faithful, polite = rng.random(3) < means_by_arm[turn.arm]
                        scores = {"faithful": faithful, "polite": polite}
                        turn.report(quality=quality, scores=scores)
        ends[Desk(made.store, study="support", clock=made.clock).status().stage] += 1
        shutil.rmtree(made.store)
    return ends


def rates_with_scores(folder, trials, served_trials):
    case = of_released_rules(THREE_CLAIMS)
    release = Released(folder, case=case, start=False).release
    print("| quality | further scores | passed | rolled back | served: passed | rolled back |")
    print("|---" * 6 + "|")
    rows = ((0.8, 0.8, 0.8), (0.95, 0.95, 0.75), (0.75, 0.75, 0.75), (0.8, 0.8, 0.5))
    for row, means in enumerate(rows):
        passed, harmed = simulate_claims(release, means, trials)
        ends = serve_canaries(folder / str(row), means, served_trials, SERVED_ADMISSIONS, case)
        shares = (passed, harmed, *(ends[end] / served_trials for end in ("passed", "rolled_back")))
        cells = " | ".join(f"{share:.1%}" for share in shares)
        print(f"| {means[0]:.0%} | {means[1]:.0%}, {means[2]:.0%} | {cells} |", flush=True)


def speed(made, users=10_000):
    """The CPU time of the request's own thread. The store is written by another."""
    rollout = made.rollout(timeout=120)

    def microseconds(users, act):
        began = time.thread_time()
        for user in users:
            act(user)
        seconds = time.thread_time() - began
        with rollout.assign(users[0]) as turn:
            turn.report(quality=1)  # waits for the queue, so that the next figure starts afresh
        return f"{1e6 * seconds / len(users):.0f} us"

    def turn(user):
        with rollout.assign(user) as turn:
            return turn.config

    def bare(user):
        return rollout.assign(user).config

    began = time.perf_counter()
    arms = [rollout.assign(user).arm for user in range(users)]
    print(f"{users / (time.perf_counter() - began):,.0f} admissions a second, from one thread")
    for window in ("in", "after"):
        for side in ("control", "candidate"):
            returning = [user for user, arm in enumerate(arms) if arm == side] * 3
            times = [microseconds(returning, act) for act in (bare, turn)]
            print(f"A {side}, {window} the window: assign {times[0]}; as a block {times[1]}")
        made.now += made.release.bounds.window_seconds


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory() as folder:
        made = Released(Path(folder), max_admissions=20_000, window_seconds=60)
        rates(made.release, trials)
        speed(made)
        made.close()
    with tempfile.TemporaryDirectory() as folder:
        rates_with_scores(Path(folder), trials // 2, served_trials=max(trials // 50, 1))
