"""A check's verdict: the test of its claims, through the gate, with the reasons."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.records.check import CheckAssessment, CheckTerms
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.blind_spots.unknown_usage import check_unknown_usage
from fairtrial.proof.blind_spots.weak_baseline import check_baseline_scores
from fairtrial.proof.gates import GateChecks, decide
from fairtrial.proof.retries import RetryCounts, check_retries
from fairtrial.proof.suite.claim_test import ClaimTest
from fairtrial.proof.suite.effects import suite_finding
from fairtrial.proof.suite.follow_up import FollowUp
from fairtrial.proof.suite.method import SuiteTest
from fairtrial.proof.suite.pairs import SuitePair, SuiteRun, WantedPair

OUT_OF_BUDGET = "suite_budget_spent"
RUNS_MISSING = "suite_runs_missing"

RunsOfPair = Callable[[WantedPair], tuple[SuiteRun, SuiteRun]]


def assess_suite(
    test: SuiteTest, follow_up: FollowUp, doubts: Sequence[Reason] = ()
) -> CheckAssessment:
    """`doubts` are those that the runs cannot show, such as an edit while they were made."""
    terms = test.terms
    finding = suite_finding(test)
    finding = finding.model_copy(update={"reasons": tuple(_claim_reasons(test))})
    checks = GateChecks(
        withhold_pass={
            "doubts": doubts,
            "slices": list(_slice_reasons(test, finding)),
            "baseline": check_baseline_scores(terms.goal, finding),
            "usage": check_unknown_usage(Terms(goal=terms.goal, planned=finding.planned), finding),
            "retries": check_retries(
                _retry_counts(test.pairs), terms.goal, production_retries=terms.production_retries
            ),
            "synthetic": [_synthetic()] if terms.synthetic else [],
        },
        remarks={"runs": list(_remarks_on_runs(test))},
    )
    ruling = decide(test.verdict, checks, finding_reasons=finding.reasons)
    return CheckAssessment(
        verdict=ruling.verdict,
        reasons=ruling.reasons,
        finding=finding,
        tested_pairs=len(test.pairs),
        follow_up_pairs=len(follow_up.pairs),
        exact=test.is_exact,
        tasks=tuple(follow_up.findings()),
    )


def play(
    terms: CheckTerms, runs_of: RunsOfPair, *, tested_pairs: int, follow_up_pairs: int
) -> tuple[SuiteTest, FollowUp]:
    """Tell a new test and its follow-up their runs, up to these many pairs."""
    test = SuiteTest(terms)
    _tell(test, runs_of, tested_pairs)
    follow_up = FollowUp(test)
    _tell(follow_up, runs_of, follow_up_pairs)
    return test, follow_up


def _tell(test: SuiteTest | FollowUp, runs_of: RunsOfPair, most_pairs: int) -> None:
    wanted: list[WantedPair] = []
    while not test.done and len(test.pairs) < most_pairs:
        wanted += test.ask()
        test.tell(*runs_of(wanted[len(test.pairs)]))


def _claim_reasons(test: SuiteTest) -> Iterator[Reason]:
    pairs = f"{len(test.pairs):,} pairs of runs"
    if test.verdict == "fail":
        for tested in test.claim_tests:
            if tested.status == "refuted":
                message = f"The claim on {tested.claim.column} is refuted on these tasks."
                yield Reason.of("suite_claim_refuted", message)
    elif test.verdict == "pass" or test.gave_up:
        return
    elif not test.done:
        yield Reason.of(
            "suite_budget_spent",
            f"The budget ended after {pairs}, before the claims were decided.",
            "Raise the budget and run the same command: the check goes on from here.",
        )
    else:
        for tested in test.claim_tests:
            if tested.status == "open":
                yield _why_open(tested, pairs)


def _why_open(tested: ClaimTest, pairs: str) -> Reason:
    name = tested.claim.column
    if not tested.cap:
        return Reason.of(
            "suite_metric_unmeasured",
            f"No pair of the first sweep has {name} in both arms and above 0 in either, so the "
            "claim on it cannot be tested.",
            f"Have the agent report {name}, or leave it out of the claims.",
        )
    if tested.exact_range is not None:
        return Reason.of(
            "suite_at_margin",
            f"The change in {name} is exactly at what is allowed, or missing runs leave it on "
            "either side.",
            "Look at the tasks that changed, and mend them or widen the margin.",
        )
    return Reason.of(
        "suite_at_margin",
        f"After {pairs}, the change in {name} is still too near to what is allowed to tell.",
        "Look at the tasks that changed, and mend them or widen the margin.",
    )


def _slice_reasons(test: SuiteTest, finding: Finding) -> Iterator[Reason]:
    for effect in finding.slices:
        if effect.status == "harmed":
            yield Reason.of(
                "suite_slice_harmed",
                f"Where {effect.field} is {effect.value}, {effect.score} is proven to fall by more "
                "than the margin.",
            )
    if test.verdict == "pass" and not test.done:
        yield Reason.of(
            "suite_budget_spent",
            "The budget ended while a slice that looks harmed was still being tested.",
            "Raise the budget and run the same command: the check goes on from here.",
        )


def _remarks_on_runs(test: SuiteTest) -> Iterator[Reason]:
    if test.unrepeatable is not None:
        yield Reason.of(
            "not_deterministic",
            "The agent is declared deterministic, but a task that was run again did not give the "
            "same result. The suite was repeated as for any other agent.",
            "Leave out `deterministic`, or remove the randomness.",
        )
    pairs = test.pairs
    arms = {
        "baseline": [pair.baseline for pair in pairs],
        "candidate": [pair.candidate for pair in pairs],
    }
    for arm, runs in arms.items():
        if missing := [run for run in runs if run.score is None]:
            yield Reason.of(
                "suite_runs_missing",
                f"{len(missing):,} of the {arm}'s {len(runs):,} runs have no result, most often "
                f"with: {_commonest_error(missing)}. They count against a pass and a fail alike.",
                "Mend the cause. If the baseline fails like this in production too, name the "
                "exception in fail_on=; if it is an outage, in retry_on=.",
            )
    if failed := [run for run in arms["candidate"] if run.status in ("crashed", "stopped")]:
        yield Reason.of(
            "suite_runs_failed",
            f"{len(failed):,} of the candidate's {len(pairs):,} runs failed and scored 0, most "
            f"often with: {_commonest_error(failed)}.",
        )


def _commonest_error(runs: Sequence[SuiteRun]) -> str:
    ((error, _),) = Counter(run.error for run in runs).most_common(1)
    return f"{error or 'no error':.300}".rstrip(".")


def _retry_counts(pairs: Sequence[SuitePair]) -> RetryCounts:
    return RetryCounts(
        units=len(pairs),
        baseline=sum(pair.baseline.retries for pair in pairs),
        candidate=sum(pair.candidate.retries for pair in pairs),
        baseline_needed_more=sum(pair.baseline.retries > pair.candidate.retries for pair in pairs),
        candidate_needed_more=sum(pair.candidate.retries > pair.baseline.retries for pair in pairs),
    )


def _synthetic() -> Reason:
    return Reason.of(
        "suite_synthetic",
        "The study says that its tasks or outcomes are made up, so it cannot pass.",
        "Leave out synthetic=True once they are real.",
    )
