"""Other tuners on the search problems, all with the same estimate of worth and final pick.

`PEERS[name](problem, shared, seed, budgets)` gives the config returned at each budget. No peer
knows its budget, so one search serves them all. A run already made is never paid for twice.
"""

import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import optuna
from problems import MARGIN, MOST_RUNS, PROOF_TASKS
from scipy.special import ndtr

MOST_TRIALS, SMAC_SECONDS = 400, 75
FEWEST_TASKS = 25  # for the final pick: SMAC leaves hundreds of configs with a lucky run or two
RACING_RUNGS = (25, 50, 100, 200)
PRIOR_MEAN, PRIOR_SD = -0.1, 0.1  # an untried config is probably worse than the baseline
QUALITY_PRICE = 3  # for SMAC: a point of quality is worth 3% of the baseline's cost


class Spent(Exception):
    """The search is over."""


class Ledger:
    """Pays for runs, estimates worth, and notes the pick just before each budget is exceeded."""

    def __init__(self, problem, shared, seed, budgets, *, proof_tasks=None, most_runs=MOST_RUNS):
        """With `proof_tasks`, the problem's tasks are a sample, and not all that there are."""
        self.proof_tasks, self.most_runs = proof_tasks or PROOF_TASKS, most_runs
        self.population = np.inf if proof_tasks else problem.tasks
        self.problem, self.pay, self.budgets = problem, problem.payer(shared), budgets
        self.order = np.random.default_rng(seed).permutation(problem.tasks)
        self.one_pass, self.old = problem.one_pass, problem.outcomes(problem.baseline)
        self.spend, self.runs, self.made, self.worth, self.picks = 0.0, 0, {}, {}, {}

    def key(self, config):
        return tuple(config[name] for name in self.problem.choices)

    def pick(self):
        best = max(self.worth, key=self.worth.get, default=self.key(self.problem.baseline))
        return dict(zip(self.problem.choices, best, strict=True))

    def buy(self, config, tasks):
        made = self.made.setdefault(self.key(config), np.zeros(self.problem.tasks, bool))
        new = tasks[~made[tasks]]
        made[new] = True
        self.runs += len(new)
        self.spend += self.pay(config, new).sum() / self.one_pass
        for budget in self.budgets:
            if budget not in self.picks and (self.spend > budget or self.runs > self.most_runs):
                self.picks[budget] = self.pick()
        if all(budget in self.picks for budget in self.budgets):
            raise Spent

    def run(self, config, tasks):
        """Run the config and the baseline on these tasks; the estimate from all its runs."""
        self.buy(self.problem.baseline, tasks)
        self.buy(config, tasks)
        worth = self.estimate(config)
        if self.made[self.key(config)].sum() >= FEWEST_TASKS:
            self.worth[self.key(config)] = worth
        return worth

    def estimate(self, config, optimism=0):
        """Expected worth after shrinking the difference in quality towards the prior."""
        seen = self.made[self.key(config)]
        quality, cost = (column[seen] for column in self.problem.outcomes(config))
        d, n = quality - self.old[0][seen], len(quality)
        variance = (n * d.var() + 2 * 0.25) / (n + 2)  # a few ties do not show that d is steady
        noise = variance / n * (1 - n / self.population)
        trust = PRIOR_SD**2 / (PRIOR_SD**2 + noise)
        mean = PRIOR_MEAN + trust * (d.mean() - PRIOR_MEAN) + optimism * (trust * noise) ** 0.5
        error = max(variance**0.5, 0.1) / self.proof_tasks**0.5
        chance = ndtr((mean + MARGIN - 1.645 * error) / (error**2 + trust * noise) ** 0.5)
        saving = 1 - cost.sum() / max(self.old[1][seen].sum(), 1e-12)
        # Dearer configs keep their order instead of tying at zero, which guides the sampler.
        return float(saving * chance if saving > 0 else saving)

    def results(self):
        return [self.picks.get(budget) or self.pick() for budget in self.budgets]


def tpe(problem, shared, seed, budgets, rungs):
    """Optuna's TPE. A trial climbs the rungs (numbers of tasks) while it may beat the leader."""
    return tpe_with(Ledger(problem, shared, seed, budgets), seed, rungs)


def tpe_with(ledger, seed, rungs):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    problem = ledger.problem
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    space = {
        name: optuna.distributions.CategoricalDistribution(values)
        for name, values in problem.choices.items()
    }
    with suppress(Spent):
        for _ in range(MOST_TRIALS):
            trial = study.ask(space)
            config = trial.params
            if not problem.allows(config):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)  # free, and ranked last
                continue
            for size in rungs:
                worth = ledger.run(config, ledger.order[:size])
                if ledger.estimate(config, optimism=1) < max(0.02, *ledger.worth.values()):
                    break
            study.tell(trial, worth)
    return ledger.results()


def random_search(problem, shared, seed, budgets):
    """Allowed configs in a random order, on 100 tasks each."""
    ledger, rng = Ledger(problem, shared, seed, budgets), np.random.default_rng([seed, 1])
    shape = [len(values) for values in problem.choices.values()]
    with suppress(Spent):
        for index in rng.permutation(np.prod(shape)):
            places = zip(problem.choices.items(), np.unravel_index(index, shape), strict=True)
            config = {name: values[place] for (name, values), place in places}
            if problem.allows(config):
                ledger.run(config, ledger.order[:100])
    return ledger.results()


def smac(problem, shared, seed, budgets):
    """SMAC3 with tasks as instances. A budget not reached in SMAC_SECONDS gives None.

    SMAC races on the mean of a loss per instance, which worth is not, so it is told a linear
    stand-in. The final pick is by estimated worth, as for every peer.
    """
    import ConfigSpace as cs
    from joblib import parallel_config
    from smac import AlgorithmConfigurationFacade, Scenario
    from smac.main.exceptions import ConfigurationSpaceExhaustedException
    from smac.runhistory import TrialValue

    ledger, space = Ledger(problem, shared, seed, budgets), cs.ConfigurationSpace(seed=seed)
    for name, values in problem.choices.items():
        default = values.index(problem.baseline[name])
        space.add(cs.Categorical(name, list(range(len(values))), default=default))
    for places in np.ndindex(*map(len, problem.choices.values())):
        named = dict(zip(problem.choices, places, strict=True))
        if not problem.allows({name: problem.choices[name][i] for name, i in named.items()}):
            clauses = (cs.ForbiddenEqualsClause(space[name], i) for name, i in named.items())
            space.add(cs.ForbiddenAndConjunction(*clauses))
    # Left alone, SMAC's forest takes every core and mostly waits for its workers.
    with tempfile.TemporaryDirectory() as folder, parallel_config("sequential"), suppress(Spent):
        scenario = Scenario(
            space,
            deterministic=True,
            instances=[str(task) for task in ledger.order],
            n_trials=MOST_RUNS,
            n_workers=1,
            output_directory=Path(folder),
            seed=seed,
        )
        # Refitting after every 8 configs, the default, is too slow to reach these budgets.
        selector = AlgorithmConfigurationFacade.get_config_selector(scenario, retrain_after=32)
        tuner = AlgorithmConfigurationFacade(
            scenario, lambda config, instance, seed: 0, config_selector=selector, logging_level=40
        )
        end = time.process_time() + SMAC_SECONDS
        while time.process_time() < end:
            try:
                trial = tuner.ask()
            except ConfigurationSpaceExhaustedException:  # it found nothing new to try
                return ledger.results()
            config = {name: problem.choices[name][i] for name, i in trial.config.items()}
            task = int(trial.instance)
            ledger.run(config, np.array([task]))
            quality, cost = (column[task] for column in problem.outcomes(config))
            loss = (cost - ledger.old[1][task]) / ledger.one_pass * problem.tasks
            loss -= QUALITY_PRICE * (quality - ledger.old[0][task])
            tuner.tell(trial, TrialValue(cost=float(loss)), save=False)
        print(f"smac stopped after {ledger.runs} runs and {ledger.spend:.2f} passes")
    return [ledger.picks.get(budget) for budget in budgets]


PEERS = {
    "optuna-all": partial(tpe, rungs=(None,)),
    "optuna-100": partial(tpe, rungs=(100,)),
    "optuna-racing": partial(tpe, rungs=RACING_RUNGS),
    "random": random_search,
    "smac": smac,
}
