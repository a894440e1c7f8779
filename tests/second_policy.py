"""A second search policy, which shares no rule with race/1: plain successive halving.

A bracket admits some of the experts' suggestions and runs them on a few tasks. The better third
goes on to three times as many, until one has run every task. There is no model and no look-ahead.
"""

import math
from collections import defaultdict
from statistics import NormalDist, fmean, pvariance
from typing import ClassVar

import numpy as np

from fairtrial.core.draws import study_stream
from fairtrial.core.records.search import Round
from fairtrial.search.admission import admit, baseline_entrant, listed_entrants
from fairtrial.search.tally import Tally
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest

FIRST_RUNG = 7  # tasks; neither it nor 21, 63 or 189 is a rung of race/1
RATE = 3  # by which tasks grow and configs shrink from one rung to the next
BRACKETS = 3  # more follow only while the user's listed configs keep coming
SLOTS = 9  # in a bracket, besides the listed configs
SUGGESTIONS = 5  # asked of each expert
LEAST_VARIANCE = 0.01  # of a paired difference, since a few ties do not show that all are ties


class SecondPolicy:
    """Successive halving behind the seam of `fairtrial.search.policies.seam.Policy`."""

    versions: ClassVar[dict[str, str]] = {"policy": "test/2"}

    def __init__(self, state, power):
        self._state = state
        self._power = power
        self._problem = state.problem
        self._baseline = baseline_entrant(state.problem)
        self._results = defaultdict(dict)  # by config, then by task and repetition
        self._survivors = []  # the candidates of the last round that have tasks left
        self._brackets = 0
        self._admitted = 0
        self._finished = False
        self._outlook = None  # of the request that awaits its answer

    def ask(self, outlook):
        if self._state.pending:
            return None
        if not self._state.tasks_asked[self._baseline.id]:
            return self._round(outlook, [], PILOT_TASKS)
        if self._survivors:
            ranked = self._ranked(self._survivors, outlook)
            promoted = ranked[: math.ceil(len(ranked) / RATE)]
            stop = RATE * self._state.tasks_asked[promoted[0].id]
            return self._round(outlook, [estimate.id for estimate in promoted], stop)
        if self._finished:
            return None
        self._outlook = outlook
        standings = self.standings(outlook)
        return ExpertRequest(
            index=self._brackets + 1,
            count=SUGGESTIONS,
            standings=standings[:4],
            known=self._state.entrants,
            history=lambda: standings,
        )

    def answer(self, offer):
        entrants = {entrant.id: entrant for entrant in listed_entrants(offer)}
        admission = admit(
            offer,
            slots=SLOTS,
            tried=self._state.entrants,
            stream=study_stream(self._problem.seed),
            index=self._brackets + 1,
            turn=self._admitted,
        )
        if admission is None:
            return self._round(self._outlook, [], 0, offer=offer)
        entrants |= {entrant.id: entrant for entrant in admission.entrants}
        return self._round(
            self._outlook,
            list(entrants),
            FIRST_RUNG,
            offer=offer,
            allocation=admission.allocation,
            entrants=tuple(entrants.values()),
        )

    def apply(self, decided):
        self._survivors = [
            config
            for config, _, stop in decided.legs
            if config != self._baseline.id and stop < self._problem.tasks
        ]
        if decided.offer is not None:
            self._brackets += 1
            self._admitted += len(decided.entrants)
            enough = self._brackets >= BRACKETS and not any(listed_entrants(decided.offer))
            self._finished = enough or not decided.entrants

    def tell(self, trial, result):
        self._results[trial.config][trial.task, trial.repetition] = result

    def standings(self, outlook):
        candidates = self._ranked(self._state.entrants, outlook)
        scored = [estimate for estimate in candidates if estimate.quality is not None]
        return [self._estimate(self._baseline), *scored]

    def best(self, outlook):
        enough = min(PILOT_TASKS, self._problem.tasks)
        candidates = self.standings(outlook)[1:]
        worthy = [c for c in candidates if c.tasks >= enough and c.worth > 0.001]
        return max(worthy, key=lambda estimate: (estimate.tasks, estimate.worth), default=None)

    def _round(self, outlook, candidates, stop, **fields):
        """The round that brings the baseline and `candidates` up to `stop` tasks."""
        stop = min(stop, self._problem.tasks)
        asked = self._state.tasks_asked
        configs = [self._baseline.id, *candidates]
        legs = tuple((config, asked[config], stop) for config in configs if asked[config] < stop)
        best = self.best(outlook)
        leader = best.id if best else None
        return Round(told=self._state.told, outlook=outlook, legs=legs, leader=leader, **fields)

    def _ranked(self, candidates, outlook):
        estimates = [
            self._estimate(self._state.entrants[config], **self._judge(config, outlook))
            for config in candidates
        ]
        return sorted(estimates, key=lambda estimate: (-estimate.worth, -estimate.change))

    def _estimate(self, entrant, **judgement):
        results = self._results[entrant.id]
        tally = Tally()
        tally.add(results.values())
        tasks = math.ceil(len(results) / self._problem.repetitions)
        return tally.estimate(entrant, tasks=tasks, **judgement)

    def _judge(self, config, outlook):
        """A candidate's change, chance and worth, from its runs beside the baseline's."""
        goal = self._problem.goal
        baseline = self._results[self._baseline.id]
        pairs = [
            (baseline[run], result)
            for run, result in self._results[config].items()
            if result.quality is not None and baseline[run].quality is not None
        ]
        if not pairs:
            return {}
        differences = [new.quality - old.quality for old, new in pairs]
        change = fmean(differences)
        variance = max(pvariance(differences), LEAST_VARIANCE)
        change_sd = math.sqrt(variance / len(pairs))
        proof_error = math.sqrt(variance / outlook.proof_units)
        slack = self._power.required_slack(
            np.array([proof_error]), alpha=goal.alpha, units=outlook.proof_units, worst_loss=1.0
        ).item()
        chance = NormalDist(slack, math.hypot(change_sd, proof_error)).cdf(change + goal.margin)

        def means(metric):
            """The baseline's and the candidate's. A run that lacks the metric is never cheap."""
            old = fmean(old.metrics.get(metric, 0.0) for old, _ in pairs)
            new = fmean(new.metrics.get(metric, math.inf) for _, new in pairs)
            return old, new

        gain = change
        if goal.minimize:
            old, new = means(goal.minimize)
            gain = 1 - new / old if old else 0.0
        if goal.ceiling:
            metric, ceiling = goal.ceiling
            _, new = means(metric)
            if new >= ceiling:
                chance = 0.0
        for metric, rise in goal.guardrails.items():
            old, new = means(metric)
            if new > (1 + rise) * old:
                chance = 0.0
        worth = max(gain, 0.0) * chance
        return {"change": change, "change_sd": change_sd, "chance": chance, "worth": worth}
