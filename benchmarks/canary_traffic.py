"""How canaries end under traffic as services have it, in seeded simulations.

uv run python benchmarks/canary_traffic.py [TRIALS]

Each canary is the state machine that services run, fed with the events that they would record.
Only the store is left out.
"""

import math
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairtrial.rollout import events
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.rules.users import is_scored

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from released import Released

CONTROLS = 4
USERS_BETWEEN_LOOKS = 100  # a proof is found at the next look, wherever it fell between two


@dataclass(frozen=True)
class Traffic:
    """One second passes with each user. `baseline` takes the share of the canary that is over."""

    loss: float = 0.0
    baseline: Callable[[float], float] = lambda progress: 0.8
    scored_users: int = 250  # on the candidate
    scored: float = 1.0
    missing: tuple[float, float] = (0.0, 0.0)  # of the candidate's scores, and of the controls'
    turns: int = 1  # 40 seconds apart
    raises: float = 0.0  # the chance of an exception in a turn, on both sides
    answers: Callable[[str, bool], float] | None = None  # by side and success, if voluntary


def falls_halfway(progress):
    return 0.9 if progress < 0.5 else 0.5


def daily_cycle(progress):
    return 0.7 + 0.2 * math.sin(2 * math.pi * 7 * progress)


def started(approval, traffic):
    """The start of a canary for this traffic, after a proof in which the baseline scored 80%."""
    release = approval.decision.release
    bounds = {
        "controls": CONTROLS,
        "max_admissions": round(traffic.scored_users / traffic.scored),
        "scored": traffic.scored,
        "voluntary": traffic.answers is not None,
        "window_seconds": 40 * traffic.turns,
    }
    release = release.model_copy(
        update={"quality": 0.8, "bounds": release.bounds.model_copy(update=bounds)}
    )
    decision = approval.decision.model_copy(update={"release": release})
    approval = approval.model_copy(update={"decision": decision})
    return events.Started(canary="c", at=decision.valid_from, approval=approval)


def play(start, traffic, rng):
    """Returns the move that ends one canary. Harm that is proven after a pass is not awaited."""
    canary = CanaryState(start)
    expected_users = canary.bounds.max_admissions * (1 + CONTROLS)
    turns_at = {}
    second = 0
    while canary.has_room("candidate") or turns_at:
        second += 1
        now = start.at + second
        if canary.has_room("candidate"):
            user = f"{rng.getrandbits(128):032x}"
            side = "control" if rng.randrange(1 + CONTROLS) else "candidate"
            canary.apply(events.Admitted(canary="c", at=now, user=user, side=side))
            if is_scored(user, traffic.scored):
                # Half of a user's later turns repeat the luck of their first.
                luck = rng.random()
                for number in range(traffic.turns):
                    draw = rng.random() if number and rng.random() < 0.5 else luck
                    turn = (user, side, f"w{number}" if number else "", draw)
                    turns_at.setdefault(second + 40 * number, []).append(turn)
        baseline = traffic.baseline(second / expected_users)
        for user, side, name, draw in turns_at.pop(second, ()):
            succeeds = draw < baseline - traffic.loss * (side == "candidate")
            run_turn(canary, traffic, rng, (user, side, name), succeeds, now)
        if second % USERS_BETWEEN_LOOKS == 0 and (due := canary.due_move(now)):
            return due.move
    due = canary.due_move(start.at + second + canary.bounds.window_seconds)
    return due.move if due else "lapse"


def run_turn(canary, traffic, rng, turn, succeeds, now):
    user, side, name = turn
    common = {"canary": "c", "at": now, "user": user}
    if name:
        canary.apply(events.Began(**common, turn=name))
    if rng.random() < traffic.raises:
        canary.apply(events.Incident(**common, what="failure"))
        canary.apply(events.Reported(**common, turn=name, quality=0, raised=True))
        return
    reporting = 1 - traffic.missing[side == "control"]
    if traffic.answers:
        reporting = traffic.answers(side, succeeds)
    if rng.random() < reporting:
        canary.apply(events.Reported(**common, turn=name, quality=float(succeeds)))


def simulate(approval, traffic, trials):
    """The shares of canaries that pass, and that are rolled back before their deadline."""
    start, rng = started(approval, traffic), random.Random(7)
    ends = Counter(play(start, traffic, rng) for _ in range(trials))
    return ends["clear"] / trials, ends["roll_back"] / trials


def signed_approval():
    with tempfile.TemporaryDirectory() as folder:
        return Released(Path(folder), start=False).approve()


FELL = {"loss": 0.3, "scored_users": 200}
ROWS = {
    "equal": Traffic(),
    "equal; a fifth scored": Traffic(scored=0.2),
    "50%, in 200 scored users; a fifth scored": Traffic(**FELL, scored=0.2),
    "50%; 40% of all scores missing": Traffic(**FELL, missing=(0.4, 0.4)),
    "50%; 40% of the candidate's missing": Traffic(**FELL, missing=(0.4, 0)),
    "at the margin": Traffic(loss=0.05),
    "at the margin; both fall from 90% to 50% halfway": Traffic(0.05, falls_halfway),
    "at the margin; seven cycles from 50% to 90%": Traffic(0.05, daily_cycle),
    "at the margin; three turns, of which 3% raise": Traffic(0.05, turns=3, raises=0.03),
    "equal; both fall halfway, 40% of the candidate's missing": Traffic(
        baseline=falls_halfway, missing=(0.4, 0)
    ),
    "60%; voluntary, but only 15% of its failures answer": Traffic(
        loss=0.2,
        scored_users=500,
        answers=lambda side, succeeds: 0.5 if succeeds or side == "control" else 0.15,
    ),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 400
    approval = signed_approval()
    print("| candidate and traffic | passed | rolled back |\n|---|---|---|")
    for title, traffic in ROWS.items():
        passed, rolled_back = simulate(approval, traffic, trials)
        print(f"| {title} | {passed:.1%} | {rolled_back:.1%} |", flush=True)
