"""The state machine and its bets, with no store."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from canary import simulate
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from released import Released, of_released_rules

from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Bets, chance
from fairtrial.rollout.machine import MOVES, CanaryState


@cache
def approval(rules="canary/1"):
    case = of_released_rules() if rules == "canary/1" else None
    limits = {"max_admissions": 90, "max_seconds": 1000, "max_spend_usd": 1}
    with tempfile.TemporaryDirectory() as folder:
        return Released(Path(folder), start=False, case=case, **limits).approve()


def release():
    return approval().decision.release


@pytest.mark.slow
@pytest.mark.parametrize("controls", [1, 4])
def test_error_rates(controls):
    def ends(quality):
        return simulate(release(), quality, controls, trials=1000)

    assert np.mean(ends(0.8)[1] < np.inf) <= 0.05
    assert np.mean(ends(0.5)[1] <= 200) >= 0.95
    assert np.mean(ends(0.7499)[0] < np.inf) <= 0.05 + 0.014  # two standard errors


def test_the_live_bets_end_where_the_simulated_ones_do_in_any_order_of_reports():
    rng, ended = np.random.default_rng(0), set()
    for quality in (0.3, 0.8, 1.0) * 5:
        own, control = rng.random(90) < quality, rng.random(90) < 0.8
        expected = tuple(
            each[0] < np.inf for each in Bets(release()).simulate((1.0 * own - control)[:, None])
        )
        live = Bets(release())
        for place in rng.permutation(180):
            side, scores = ("candidate", own) if place < 90 else ("control", control)
            live.score(side, place % 90, float(scores[place % 90]))
            assert all(final or not now for now, final in zip(live.proven(), expected, strict=True))
        assert live.proven() == expected
        ended.add(expected)
    assert len(ended) == 3


def test_the_stated_chance_is_the_simulated_one():
    bounds = release().bounds.model_copy(update={"max_admissions": 500, "max_spend_usd": 99})
    stated = chance(release().model_copy(update={"quality": 0.8, "bounds": bounds}))
    assert stated == pytest.approx(
        np.mean(simulate(release(), 0.8, 1, 2000, 500)[0] < np.inf), abs=0.07
    )


def scores(canary):
    return [canary.trial.values("quality", side) for side in ("candidate", "control")]


class Canaries(RuleBasedStateMachine):
    @initialize(rules=st.sampled_from(["canary/1", "canary/2"]))
    def it_starts(self, rules):
        self.now = approval(rules).decision.valid_from
        self.record = [events.Started(canary="c", at=self.now, approval=approval(rules))]
        self.canary, self.users = CanaryState(self.record[0]), 0

    def take(self, kind, **fields):
        self.settle()
        self.apply(kind(canary="c", at=self.now, **fields))
        self.settle()

    def apply(self, event):
        before, admitted = self.canary.stage, len(self.canary.users)
        self.record.append(event)
        self.canary.apply(event)
        move = getattr(event, "move", None)
        assert self.canary.stage == MOVES[before].get(move, before)
        assert before == "running" or len(self.canary.users) == admitted

    def settle(self):
        if due := self.canary.due_move(self.now):
            assert due.move in MOVES[self.canary.stage]
            if due.move == "clear":
                assert not self.canary.showed_harm() and self.canary.is_live(self.now)
                assert self.canary.spend <= 1 and len(scores(self.canary)[0]) >= 20
            self.apply(events.Moved(canary="c", at=self.now, move=due.move, reason=due.reason))

    @rule(count=st.sampled_from([1, 45]), own=st.sampled_from([None, 0, 1, 1]))
    def users_come(self, count, own):
        for _ in range(count):
            for side, quality in (("candidate", own), ("control", 0.9)):
                self.users += 1
                self.take(events.Admitted, user=str(self.users), side=side)
                if quality is not None:
                    self.take(events.Reported, user=str(self.users), quality=quality)

    @rule(user=st.integers(0, 9), quality=st.floats(0, 1))
    def a_report_comes_late_or_again(self, user, quality):
        self.take(events.Reported, user=str(user), quality=quality)
        first = scores(self.canary)
        self.take(events.Reported, user=str(user), quality=1 - quality)
        assert scores(self.canary) == first

    @rule(cost=st.sampled_from([None, 0.01, 5]))
    def a_run_ends(self, cost):
        self.take(events.Ran, cost_usd=cost, latency_ms=1)
        assert cost != 5 or self.canary.stage != "running"

    @rule(seconds=st.sampled_from([-100, -5, 1, 600]))
    def time_passes(self, seconds):
        self.now += seconds
        self.settle()

    @rule(move=st.sampled_from(["roll_back", "adopt", "undo"]))
    def someone_acts(self, move):
        self.take(events.Moved, move=move, reason=Reason.of("by_hand", ""))

    @invariant()
    def it_is_bounded_and_its_record_gives_it_back(self):
        assert max(self.canary.admitted.values()) <= 90
        assert self.canary.stage != "running" or self.canary.is_live(self.now)
        again = CanaryState(self.record[0])
        for event in self.record[1:]:
            again.apply(event)
        assert (again.stage, scores(again), again.spend) == (
            self.canary.stage,
            scores(self.canary),
            self.canary.spend,
        )


TestCanaries = Canaries.TestCase
TestCanaries.settings = settings(stateful_step_count=12)


def test_only_a_pass_leads_to_adoption_and_nothing_leaves_a_rollback():
    assert [stage for stage, moves in MOVES.items() if "adopted" in moves.values()] == ["passed"]
    assert not MOVES["rolled_back"] and all("running" not in m.values() for m in MOVES.values())
