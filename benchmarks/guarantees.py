"""Error rates and power of the proof on simulated runs, as Markdown tables.

    uv run python benchmarks/guarantees.py [TRIALS]

Many proofs are played side by side. The tests check that each ends as it does under the method.
"""

import sys
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.methods.betting_1.bettor import Bettor
from fairtrial.proof.methods.betting_2.caps import overrun_cap
from fairtrial.proof.methods.betting_2.claim_tests import ClaimTests, Rows
from fairtrial.proof.methods.betting_2.uncapped import UncappedCheck

ALPHA = MARGIN = 0.05
SIZES = (20, 100, 250, 500)


class Runs(NamedTuple):
    """Arrays of tasks by trials, for the baseline (old) and the candidate (new). NaN is missing.

    `scores` has the baseline's and the candidate's values of each further score that is claimed.
    There NaN is a run that did not report it. A bound is one number, or one for each trial, and so
    is the `largest_overrun` in search, if the case has one. With a `rise`, the cost is a guardrail.
    """

    old: np.ndarray
    new: np.ndarray
    old_cost: np.ndarray
    new_cost: np.ndarray
    old_bound: float | np.ndarray
    new_bound: float | np.ndarray
    scores: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    largest_overrun: np.ndarray | None = None
    rise: float = 0.0

    def terms(self, trial=0):
        def in_trial(values):
            return float(np.broadcast_to(values, self.old.shape[1:])[trial])

        margins = {f"score {number}": MARGIN for number in range(len(self.scores))}
        claimed = {"minimize": "cost_usd"}
        if self.rise:
            claimed = {"minimize": None, "guardrails": {"cost_usd": self.rise}}
        overruns = {}
        if self.largest_overrun is not None:
            overruns["cost_usd"] = in_trial(self.largest_overrun)
        return Terms(
            goal=Goal(margin=MARGIN, alpha=ALPHA, margins=margins, **claimed),
            baseline_bound=in_trial(self.old_bound),
            candidate_bound=in_trial(self.new_bound),
            guard_bounds={"cost_usd": (in_trial(self.old_bound), in_trial(self.new_bound))},
            largest_overruns=overruns,
            planned=len(self.old),
        )

    @property
    def settled(self):
        pairs = [(self.old, self.new), *self.scores]
        return ~np.isnan(sum(old + new for old, new in pairs))


def distinct_trials(*arrays):
    """The arrays, cut to their first trial if all trials are alike, so that it is played once."""
    if all((values == values[:, :1]).all() for values in arrays):
        return [values[:, :1] for values in arrays]
    return arrays


def proven(runs, gains, slack, pass_or_fail, planned):
    """Whether a claim is proven by each task of each trial."""
    gains, settled, pass_or_fail = distinct_trials(gains, runs.settled, pass_or_fail)
    tasks, trials = gains.shape
    tests = ClaimTests(np.full(trials, slack), alpha=ALPHA, planned=planned or tasks)
    path = tests.play(Rows(gains, settled, np.ones((tasks, 1), dtype=bool), pass_or_fail))
    return np.maximum.accumulate(path) >= tests.target


def score_proven(runs, old, new, margin, planned):
    gains = np.nan_to_num(new, nan=0) - np.nan_to_num(old, nan=1)
    return proven(runs, gains, margin, np.isin(old, (0, 1)) & np.isin(new, (0, 1)), planned)


def play(runs, planned=None):
    """Each trial's verdict, and the tasks it took."""
    tasks = len(runs.old)
    no_old, no_new = np.isnan(runs.old), np.isnan(runs.new)
    scores = [(runs.old, runs.new), *runs.scores]
    alpha_to_refute = ALPHA / (len(scores) + 1)

    def refuted(values, low, high):
        values, settled = distinct_trials(values, runs.settled)
        path = Bettor(low, high, alpha_to_refute, planned or tasks).play(values, settled)
        return np.maximum.accumulate(path) >= -np.log(alpha_to_refute)

    allowed, old_bound = (1 + runs.rise) * runs.old_cost, (1 + runs.rise) * runs.old_bound
    new_bound = np.maximum(runs.new_bound, old_bound) if runs.rise else runs.new_bound
    old_cost, new_cost = np.minimum(allowed, old_bound), np.minimum(runs.new_cost, new_bound)
    saving = np.where(no_old, 0, old_cost) - np.where(no_new, new_bound, new_cost)
    uncapped = np.where(no_old, 0, allowed) - np.where(no_new, new_bound, runs.new_cost)
    known = np.where(no_old | no_new, 0, allowed - runs.new_cost)
    worst_loss = new_bound
    if runs.largest_overrun is not None:
        worst_loss = np.vectorize(overrun_cap)(runs.largest_overrun, run_cap=new_bound)
    gains = np.maximum(saving / worst_loss, -1)
    passed = proven(runs, gains, 0.0, np.zeros_like(no_old), planned)
    passed = passed & UncappedCheck(ALPHA).add(*distinct_trials(uncapped, known))

    extra = np.where(no_new, 0, new_cost) - np.where(no_old, old_bound, old_cost)
    failed = refuted(extra, -old_bound, new_bound)

    for old, new in scores:
        loss = np.nan_to_num(old, nan=0) - np.nan_to_num(new, nan=1) - MARGIN
        passed = passed & score_proven(runs, old, new, MARGIN, planned)
        failed = failed | refuted(loss, -1 - MARGIN, 1 - MARGIN)

    passed, failed = (np.broadcast_to(flags, runs.old.shape) for flags in (passed, failed))
    decided = passed | failed
    last = np.where(decided.any(axis=0), decided.argmax(axis=0), tasks - 1)
    at = last, np.arange(len(last))
    return np.select([failed[at], passed[at]], ["fail", "pass"], "inconclusive"), last + 1


def bound_misses(runs, true_loss, planned=None):
    """Whether each trial's loss bound, where its proof stopped, is below the true loss."""
    _, tasks = play(runs, planned)
    proves_less = score_proven(runs, runs.old, runs.new, true_loss - 0.0001, planned)
    return np.broadcast_to(proves_less, runs.old.shape)[tasks - 1, np.arange(len(tasks))]


def t_test(runs):
    """Whether one-sided paired t-tests pass both claims, with missing runs dropped."""
    known = ~np.isnan(runs.old + runs.new)
    count = known.sum(axis=0)
    passed = np.ones(len(count), dtype=bool)
    for values in (runs.new - runs.old + MARGIN, runs.old_cost - runs.new_cost):
        error = values.std(axis=0, ddof=1, where=known) / np.sqrt(count)
        passed &= values.mean(axis=0, where=known) > student.ppf(1 - ALPHA, count - 1) * error
    return passed


def disagreeing(rng, shape, worse, better):
    """A free candidate, so that quality alone decides."""
    draw = rng.random(shape)
    old, new = 1.0 * (draw < 1 - better), 1.0 * (draw >= worse)
    return Runs(old, new, np.ones(shape), np.zeros(shape), 2, 0.1)


def costing(old_cost, new_cost, old_bound, new_bound):
    """A candidate that wins every task, so that cost alone decides."""
    shape = old_cost.shape
    return Runs(np.zeros(shape), np.ones(shape), old_cost, new_cost, old_bound, new_bound)


def spikes(rng, shape):
    """Mean 1 when capped at 10: nearly always 0.55, and now and then far beyond the cap."""
    return np.where(rng.random(shape) < 0.45 / 9.45, 10 + rng.pareto(1.5, shape), 0.55)


def hidden(runs, old=False, new=False):
    return runs._replace(old=np.where(old, np.nan, runs.old), new=np.where(new, np.nan, runs.new))


def rare_losses(rng, shape):
    return disagreeing(rng, shape, MARGIN, 0)


def wins_and_losses(rng, shape):
    return disagreeing(rng, shape, 0.1 + MARGIN, 0.1)


def losses_go_missing(rng, shape):
    runs = wins_and_losses(rng, shape)
    lost, draw = runs.new < runs.old, rng.random(shape)
    return hidden(runs, old=lost & (draw < 0.4), new=lost & (draw > 0.6))


def missing_at_random(rng, shape):
    old, new = rng.random((2, *shape)) < 0.01
    return hidden(wins_and_losses(rng, shape), old, new)


def fractional_losses(rng, shape):
    """At the margin, with one score in a hundred a hair above 0. Each of those is a loss."""
    runs = disagreeing(rng, shape, 0.05 + MARGIN + 0.01 * 0.001, 0.05)
    is_fraction = (runs.new == 0) & (rng.random(shape) < 0.01 / 0.10001)
    return runs._replace(new=np.where(is_fraction, 0.001, runs.new))


def partial_losses(rng, shape):
    """At the margin, by total losses and, on one task in twenty, losses that round to a tie."""
    runs = disagreeing(rng, shape, 0.05 + MARGIN - 0.05 * 0.45, 0.05)
    is_partial = (runs.old == runs.new) & (rng.random(shape) < 0.05 / 0.8725)
    return runs._replace(new=np.where(is_partial, 0.55, runs.new))


def partial_wins(rng, shape):
    """At the margin, and on one task in twenty it wins by what rounds to a whole win."""
    runs = disagreeing(rng, shape, MARGIN + 0.05 * 0.55, 0.05)
    return runs._replace(new=np.where(runs.old == 0, 0.55, runs.new))


def graded(rng, shape, loss=MARGIN):
    """Each arm's score is the mean of three runs that pass or fail, on tasks of any difficulty."""
    chance = rng.beta(0.4, 0.1, shape)  # whose mean is 0.8
    old, new = rng.binomial(3, chance) / 3, rng.binomial(3, chance * (1 - loss / 0.8)) / 3
    return Runs(old, new, np.ones(shape), np.zeros(shape), 2, 0.1)


def graded_equal(rng, shape):
    return graded(rng, shape, loss=0)


def after_search(costs, rise=0.0):
    """A case whose caps come from 50 search tasks, as in a study. Its quality always matches."""

    def case(rng, shape):
        old_seen, new_seen = costs(rng, (50, shape[1]))
        bounds = 2 * old_seen.max(axis=0), 2 * new_seen.max(axis=0)
        overrun = np.maximum((new_seen - old_seen).max(axis=0), 0)
        ones = np.ones(shape)
        return Runs(ones, ones, *costs(rng, shape), *bounds, largest_overrun=overrun, rise=rise)

    return case


def log_normal(ratio, by_task, by_run):
    """Both arms' costs: a task's size times each run's noise, with these two sigmas."""

    def costs(rng, shape):
        old, new = rng.lognormal(0, by_task, shape) * rng.lognormal(0, by_run, (2, *shape))
        return old, ratio * new

    return costs


def cost_spikes(rng, shape):
    return costing(np.ones(shape), spikes(rng, shape), 2, 10)


def pareto_costs(rng, shape):
    return costing(*rng.pareto(1.2, (2, *shape)), 10, 10)


def spikes_go_missing(rng, shape):
    runs = cost_spikes(rng, shape)
    return hidden(runs, new=runs.new_cost > 1)


def rare_wins(rng, shape):
    """At the margin and at equal cost, but it nearly always looks worse on both."""
    won = rng.random(shape) < 0.05
    old, new = np.where(won, 0, 1.0), np.where(won, 1, 1 - 0.1 / 0.95)
    return Runs(old, new, spikes(rng, shape), np.ones(shape), 10, 2)


def both_noisy(rng, shape):
    old_cost, new_cost = rng.pareto(1.2, (2, *shape))
    return Runs(*wins_and_losses(rng, shape)[:2], old_cost, new_cost, 10, 10)


def wins_go_missing(rng, shape):
    runs = rare_wins(rng, shape)
    return hidden(runs, old=runs.old_cost > 1, new=runs.new > runs.old)


def equal(rng, shape):
    return disagreeing(rng, shape, 0.05, 0.05)


def matching(rng, shape):
    return disagreeing(rng, shape, 0, 0)


def equal_with_missing(rng, shape):
    return hidden(equal(rng, shape), new=rng.random(shape) < 0.01)


def skewed_saving(rng, shape):
    """Log-normal costs with sigma 1, and bounds at twice their 99th percentiles."""
    old_cost = rng.lognormal(0, 1, shape)
    return costing(old_cost, 0.7 * old_cost * rng.lognormal(-0.125, 0.5, shape), 20.5, 16.6)


def better(rng, shape):
    return disagreeing(rng, shape, 0.05, 0.15)


def worse(rng, shape):
    return disagreeing(rng, shape, 0.3, 0.05)


def with_scores(quality, *further):
    """The runs of `quality`, with the quality of each of `further` as a further score."""
    return quality._replace(scores=tuple((runs.old, runs.new) for runs in further))


def sure_win(rng, shape):
    return disagreeing(rng, shape, 0, 1)


def one_score_at_the_margin(rng, shape):
    """The worst case for a pass: every other claim is proven at once."""
    sure = sure_win(rng, shape)
    return with_scores(sure, sure, sure, wins_and_losses(rng, shape))


def one_score_rarely_lost(rng, shape):
    sure = sure_win(rng, shape)
    return with_scores(sure, sure, sure, rare_losses(rng, shape))


def one_score_hides_its_losses(rng, shape):
    sure = sure_win(rng, shape)
    return with_scores(sure, sure, sure, losses_go_missing(rng, shape))


def every_score_at_the_margin(rng, shape):
    return with_scores(*(wins_and_losses(rng, shape) for _ in range(4)))


def every_score_equal(rng, shape):
    return with_scores(*(equal(rng, shape) for _ in range(4)))


def one_score_worse(rng, shape):
    return with_scores(*(equal(rng, shape) for _ in range(3)), worse(rng, shape))


NO_PASS = {
    "At the margin, by rare total losses": rare_losses,
    "At the margin, winning 10% and losing 15%": wins_and_losses,
    "The same, 1% of runs missing": missing_at_random,
    "The same, most losses missing": losses_go_missing,
    "At the margin, 1% of scores just above 0": fractional_losses,
    "At the margin, 5% of tasks lost in part": partial_losses,
    "At the margin, 5% of tasks won in part": partial_wins,
    "At the margin, means of three runs": graded,
    "Equal cost, by rare spikes": cost_spikes,
    "The same, the spikes missing": spikes_go_missing,
    "Equal cost, Pareto tails": pareto_costs,
}
NO_FAIL = {
    "At the margin and equal cost, by rare wins": rare_wins,
    "The same, the wins missing": wins_go_missing,
    "At the margin and equal cost, both noisy": both_noisy,
    "At the margin, 5% of tasks lost in part": partial_losses,
}
POWER = {
    "Equal, disagreeing on 10%: pass": (equal, "pass"),
    "The same, 1% of its runs missing: pass": (equal_with_missing, "pass"),
    "Equal, means of three runs: pass": (graded_equal, "pass"),
    "Matching on every task: pass": (matching, "pass"),
    "Better by 0.1: pass": (better, "pass"),
    "30% cheaper, skewed costs: pass": (skewed_saving, "pass"),
    "Worse by 0.25: fail": (worse, "fail"),
}
METRICS = {
    "15% cheaper; sigma 1 by task, 0.25 by run": after_search(log_normal(0.85, 1, 0.25)),
    "15% cheaper; sigma 0.5 by run": after_search(log_normal(0.85, 0, 0.5)),
    "Guardrail of 10%, no change; 0.5 and 0.25": after_search(log_normal(1, 0.5, 0.25), 0.1),
    "Guardrail of 10%, no change; 0.5 by run": after_search(log_normal(1, 0, 0.5), 0.1),
    "No saving; 1 and 0.25": after_search(log_normal(1, 1, 0.25)),
    "No saving; Pareto tails": after_search(lambda rng, shape: rng.pareto(1.2, (2, *shape))),
    "No saving; spikes on 5% of tasks": after_search(
        lambda rng, shape: (np.ones(shape), np.where(rng.random(shape) < 0.05, 10.5, 0.5))
    ),
}
# Each has the true loss, and how many times the planned tasks the proof may go on to.
BOUNDS = {
    "Losing 2 points": (lambda rng, shape: disagreeing(rng, shape, 0.07, 0.05), 0.02, 1),
    "Losing 5, by rare total losses": (rare_losses, 0.05, 1),
    "Losing 5, most losses missing": (losses_go_missing, 0.05, 1),
    "Losing 5, 5% of tasks lost in part": (partial_losses, 0.05, 1),
    "Losing 8, means of three runs": (lambda rng, shape: graded(rng, shape, 0.08), 0.08, 1),
    "Losing 8, going on to three times the plan": (
        lambda rng, shape: disagreeing(rng, shape, 0.13, 0.05),
        0.08,
        3,
    ),
}
SEVERAL_SCORES = {
    "One at the margin, the rest sure: false pass": (one_score_at_the_margin, "pass"),
    "The same, by rare total losses: false pass": (one_score_rarely_lost, "pass"),
    "The same, most of its losses unreported: false pass": (one_score_hides_its_losses, "pass"),
    "All at the margin: false fail": (every_score_at_the_margin, "fail"),
    "All equal, each disagreeing on 10%: pass": (every_score_equal, "pass"),
    "One worse by 0.25: fail": (one_score_worse, "fail"),
}


def table(title, cases, cell, trials):
    print(f"| {title} | {' | '.join(f'{size} tasks' for size in SIZES)} |")
    print("|---" * (1 + len(SIZES)) + "|")
    for name, case in cases.items():
        rng = np.random.default_rng(2024)
        print(
            f"| {name} | {' | '.join(cell(case, rng, (size, trials)) for size in SIZES)} |",
            flush=True,
        )
    print()


def main(trials=2000):
    def false_pass(case, rng, shape):
        runs = case(rng, shape)
        return f"{np.mean(play(runs)[0] == 'pass'):.1%}"

    def false_fail(case, rng, shape):
        return f"{np.mean(play(case(rng, shape))[0] == 'fail'):.1%}"

    def power(case, rng, shape):
        verdicts, tasks = play(case[0](rng, shape))
        return f"{np.mean(verdicts == case[1]):.0%} ({tasks.mean():.0f})"

    def share(case, rng, shape):
        runs_of, verdict = case
        return f"{np.mean(play(runs_of(rng, shape))[0] == verdict):.1%}"

    def continued(case, rng, shape):
        verdicts, _ = play(case(rng, (1500, shape[1] // 4)), planned=shape[0])
        return f"{np.mean(verdicts == 'pass'):.0%}"

    def beside_t_test(case, rng, shape):
        runs = case(rng, shape)
        allowed = runs._replace(old_cost=(1 + runs.rise) * runs.old_cost)
        return f"{np.mean(play(runs)[0] == 'pass'):.1%} ({t_test(allowed).mean():.0%})"

    def missed(case, rng, shape):
        runs_of, true_loss, times = case
        runs = runs_of(rng, (times * shape[0], shape[1]))
        return f"{bound_misses(runs, true_loss, planned=shape[0]).mean():.1%}"

    table("False passes", NO_PASS, false_pass, trials)
    table("False fails", NO_FAIL, false_fail, trials)
    table("Right verdicts (mean tasks used)", POWER, power, trials)
    cases = {"Equal, disagreeing on 10%": equal, "At the margin": wins_and_losses}
    table("Passes by task 1,500, when planned for", cases, continued, trials)
    table("Passes, with caps from search (t-test)", METRICS, beside_t_test, trials // 2)
    table("The bound is below the true loss", BOUNDS, missed, trials // 2)
    table("Quality and three further scores", SEVERAL_SCORES, share, trials // 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
