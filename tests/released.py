"""A store in which a change has passed and been approved, under a clock that tests can set."""

from own_runner import CHEAPER, NOW, Case
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.rollout import Desk, make_key


class Config(BaseModel):
    n: int = -1


class Released:
    def __init__(
        self, folder, *, store=None, strict=False, start=True, now=NOW, case=None, **canary
    ):
        self.now, self.store, self.key = now, store or folder / "store", folder / "approver"
        self.trust = [make_key(self.key)]
        self.desk = Desk(self.store, study="support", clock=self.clock)
        # With no window, a canary can pass while the clock stands still.
        canary = {"share": 0.5, "window_seconds": 0} | canary
        self.case = (case or Case)(strict=strict, canary=canary, frozen_at=now - 3600)
        self.desk.submit(self.case.proposal, self.case.evidence())
        self.release, _ = self.desk.review()
        self.opened = []
        if start:
            self.approve()
            self.desk.start(trust=self.trust)

    def clock(self):
        return self.now

    def approve(self, release=None, **changes):
        given = {"yes": True, "key": self.key, "reviewer": "reviewer", "reference": "R-1"}
        return self.desk.approve(release or self.release, **given | {"scopes": ["eu"]} | changes)

    def adopt(self, key=None):
        return self.desk.adopt(key=key or self.key, reviewer="reviewer", reference="R-2")

    def rollout(self, **changes):
        given = {"study": "support", "scope": "eu", "trust": self.trust, "fallback": Config()}
        made = ft.Rollout(self.store, **given | {"clock": self.clock, "timeout": 10} | changes)
        self.opened.append(made)
        return made

    def ended(self):
        status = self.desk.status()
        return status.stage, status.reason and status.reason.code

    def close(self):
        for each in self.opened:
            each.close()


def serve(rollout, users, quality=lambda turn: 1.0, cost=0.004):
    """Each user's arm. A quality of None is never reported."""
    arms = []
    for user in users:
        with rollout.assign(user) as turn:
            if cost is not None:
                ft.charge(cost_usd=cost)
            if (score := quality(turn)) is not None:
                turn.report(quality=score)
        arms.append(turn.arm)
    return arms


def of_released_rules(case=Case):
    """A maker of cases whose canary is as a release that knew only `canary/1` froze it."""

    def make(**options):
        made = case(**options)
        unknown = dict.fromkeys(("rules", "window_seconds", "soft_limits"))
        canary = made.proposal.canary.model_copy(update=unknown)
        made.proposal = made.proposal.model_copy(update={"canary": canary})
        return made

    return make


def claiming(margins, mean=1.0):
    """A maker of cases whose goal has these `margins`, and whose runs all score `mean` in each."""

    def make(**options):
        case = Case(goal=CHEAPER.model_copy(update={"margins": margins}), **options)
        scores = dict.fromkeys(margins, mean)
        case.runs = [run.model_copy(update={"scores": scores}) for run in case.runs]
        return case

    return make


def set_provider(provider, domain):
    from openfeature import api

    # In the oldest SDK that is supported, `set_provider` itself waits.
    getattr(api, "set_provider_and_wait", api.set_provider)(provider, domain)


def losing(tasks):
    """A maker of cases in which the candidate fails this many of its 80 tasks."""

    def make(**options):
        case = Case(method="betting/2", **options)
        lost = {f"t{n}" for n in range(tasks)}
        case.runs = [
            run.model_copy(update={"quality": 0.0})
            if run.condition == "candidate" and run.task in lost
            else run
            for run in case.runs
        ]
        return case

    return make
