"""Further scores: each margin is a claim, and every reported score is shown."""

import pytest
from own_runner import CHEAPER, Case

from fairtrial.proof.live import LiveProof
from fairtrial.proof.reasons import OF_CLAIMS

FAITHFUL = {"faithful": 0.05}


def scored(baseline, candidate, *, margins=FAITHFUL, **options):
    """A case in which each arm's runs report the given scores."""
    case = Case(goal=CHEAPER.model_copy(update={"margins": margins}), **options)
    scores = {"baseline": baseline, "candidate": candidate}
    case.runs = [run.model_copy(update={"scores": scores[run.condition]}) for run in case.runs]
    return case


def change_candidate(case, tasks, **fields):
    for place, run in enumerate(case.runs):
        if run.condition == "candidate" and run.task in tasks:
            case.runs[place] = run.model_copy(update=fields)


def reasons_of(result):
    return {reason.code: reason for reason in result.reasons}


def test_a_score_that_holds_is_proven():
    assessment = scored({"faithful": 0.9}, {"faithful": 0.9}).assess()
    effect = assessment.finding.scores["faithful"]
    assert (assessment.verdict, effect.status, effect.margin) == ("pass", "proven", 0.05)
    assert "faithful" in reasons_of(assessment)["score_proven"].message


def test_a_score_that_halves_fails_and_stops_the_proof():
    case = scored({"faithful": 0.9}, {"faithful": 0.45})
    assessment = case.assess()
    assert (assessment.verdict, assessment.finding.quality.status) == ("fail", "proven")
    assert assessment.reasons[0].code == "score_ineligible"
    assert assessment.reasons[0].code.endswith(OF_CLAIMS)

    proof, runs = LiveProof(case.proposal, case.candidate), {run.slot: run for run in case.runs}
    for unit in case.proposal.protocol.held_out[:30]:
        proof.add(unit, runs)
    assert proof.decided


@pytest.mark.parametrize(("value", "named"), [(0.45, True), (0.8, True), (0.85, False), (1, False)])
def test_an_unclaimed_score_is_shown_and_a_clear_fall_is_named(value, named):
    assessment = scored({"faithful": 0.9}, {"faithful": value}, margins={}).assess()
    effect = assessment.finding.scores["faithful"]
    assert (assessment.verdict, effect.status, effect.margin) == ("pass", "open", None)
    assert (effect.baseline, effect.candidate) == pytest.approx((0.9, value))
    assert effect.low < value - 0.9 < effect.high
    assert ("unclaimed_score_fell" in reasons_of(assessment)) == named
    if named:
        assert "margins={'faithful': 0.05}" in reasons_of(assessment)["unclaimed_score_fell"].remedy


def test_an_unclaimed_score_changes_no_bet_even_where_it_is_unknown():
    finding = scored({"tone": 1.0}, {}, margins={}).assess().finding
    assert finding.scores["tone"].unmeasured.candidate == 80
    assert finding.model_copy(update={"scores": {}}) == Case().assess().finding


@pytest.mark.parametrize("status", ["crashed", "stopped"])
def test_a_failed_run_has_zero_on_every_score(status):
    case = scored({"faithful": 1, "tone": 1}, {"faithful": 1, "tone": 1})
    change_candidate(case, {"t0", "t1"}, status=status, scores={"tone": 1})
    scores = case.assess().finding.scores
    assert [effect.candidate for effect in scores.values()] == [78 / 80, 78 / 80]
    assert not scores["faithful"].unmeasured.total


def test_a_score_that_a_run_lacks_counts_against_a_pass_and_never_towards_a_fail():
    case = scored({"faithful": 1}, {"faithful": 1})
    change_candidate(case, {f"t{n}" for n in range(0, 80, 2)}, scores={})
    assessment = case.assess()
    assert assessment.verdict == "inconclusive"
    assert "40 of the candidate's" in reasons_of(assessment)["score_unknown"].message
    assert scored({}, {}).assess().verdict == "inconclusive"


def test_a_score_may_share_its_name_with_a_metric():
    assessment = scored({"cost_usd": 1}, {"cost_usd": 0}, margins={"cost_usd": 0.05}).assess()
    finding = assessment.finding
    assert (finding.scores["cost_usd"].status, finding.metric.status) == ("refuted", "proven")
    assert assessment.reasons[0].code == "score_ineligible"
