"""How canaries end, in seeded simulations; then the speed of `assign`.

uv run python benchmarks/canary.py [TRIALS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fairtrial.rollout.bets import Bets

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from released import Released

ADMISSIONS = 2000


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


def speed(made):
    rollout = made.rollout()

    def each(users, act):
        began = time.perf_counter()
        for user in users:
            act(user)
        return (time.perf_counter() - began) / len(users)

    def turn(user):
        with rollout.assign(user) as turn:
            return turn.config

    admitting = each(range(10_000), turn)
    controls = [user for user in range(10_000) if rollout.assign(user).arm == "control"]
    assert 4000 < len(controls) < 6000
    quiet = each(controls * 10, turn)
    bare = each(controls * 10, lambda user: rollout.assign(user).config)
    print(f"assign {1e6 * bare:.0f} us; as a `with` block {1e6 * quiet:.0f} us")
    print(f"{1 / admitting:,.0f} admissions a second, from one thread")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Released(Path(folder), max_admissions=20_000)
        rates(made.release, int(sys.argv[1]) if sys.argv[1:] else 10_000)
        speed(made)
        made.close()
