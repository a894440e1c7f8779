"""Slices in a real study: what is named, what blocks a pass, and where the proof stops."""

from dataclasses import dataclass
from typing import Literal

import pytest
from own_runner import CHEAPER, Case
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.audit.verifying import verify
from fairtrial.core.errors import InputError
from fairtrial.engine.proving import slicing
from fairtrial.proof.live import LiveProof
from fairtrial.store import Store


class Choice(BaseModel):
    model: Literal["large", "small"] = "large"


def agent(config, task):
    is_small = config.model == "small"
    lost = is_small and task["language"] == "Basque" and task["hard"].startswith("yes")
    return ft.Outcome(quality=float(not lost), cost_usd=0.004 if is_small else 0.01)


def tasks_of(*, harmed, count=600):
    """A tenth of the tasks are in Basque. If `harmed`, the small model fails 60% of those."""
    return [
        {
            "hard": f"{'yes' if harmed and n % 50 < 30 else 'no'} {n}",
            "language": "Basque" if n % 10 == 0 else "English",
        }
        for n in range(count)
    ]


def study_of(store, *, harmed, agent=agent, **options):
    defaults = {"tasks": tasks_of(harmed=harmed), "budget": ft.Budget(usd=50), "margin": 0.1}
    defaults |= {"baseline": Choice(), "held_out": 0.85}
    return ft.Study(agent, store=store, name="s", **defaults | options)


def statuses(result):
    return {effect.value: effect.status for effect in result.finding.slices}


def codes(result):
    return [reason.code for reason in result.reasons]


@pytest.mark.slow
def test_a_harmed_slice_is_named_with_no_option_set(tmp_path):
    result = study_of(tmp_path, harmed=True).run()
    assert result.verdict == "pass"
    assert statuses(result) == {"Basque": "harmed", "English": "within_margin"}
    assert codes(result)[0] == "slice_harm_noted"
    assert result.finding.stopped_early
    with Store(tmp_path) as store:
        assert verify(store, "s").verdict == "pass"


def test_harm_in_a_named_field_withholds_the_pass_and_stops_the_spending(tmp_path):
    study = study_of(tmp_path / "a", harmed=True, slices=["language"], margin=0.07)
    result = study.run()
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "slice_harmed")
    assert result.finding.units < result.finding.planned / 2
    assert result.finding.units_needed is None
    assert not {"more_units_needed", "pass_unlikely"} & set(codes(result))
    again = study.run()
    assert (again.finding, again.spent.usd) == (result.finding, result.spent.usd)


@pytest.mark.slow
def test_neither_workers_nor_an_interruption_move_the_stop(tmp_path):
    expected = study_of(tmp_path / "a", harmed=False, slices=["language"]).run().finding
    study = study_of(tmp_path / "b", harmed=False, slices=["language"], workers=4)
    with pytest.MonkeyPatch.context() as patch:
        add = LiveProof.add

        def interrupted(proof, unit, runs):
            if proof.units == expected.units - 20:
                raise RuntimeError("interrupted")
            add(proof, unit, runs)

        patch.setattr(LiveProof, "add", interrupted)
        with pytest.raises(RuntimeError, match="interrupted"):
            study.run()
    assert study.run().finding == expected
    assert {effect.status for effect in expected.slices} == {"within_margin"}
    assert expected.stopped_early


@pytest.mark.slow
def test_healthy_automatic_slices_cost_nothing_at_the_default_margin(tmp_path, monkeypatch):
    sliced = study_of(tmp_path / "a", harmed=False, margin=0.05).run()
    monkeypatch.setattr(slicing, "slice_sizes", lambda *_: {})
    unsliced = study_of(tmp_path / "b", harmed=False, margin=0.05).run()
    assert sliced.finding.slices
    assert sliced.finding.model_copy(update={"slices": ()}) == unsliced.finding


def test_a_proof_that_is_won_at_once_goes_on_a_little_to_meet_its_slices(tmp_path):
    finding = study_of(tmp_path, harmed=False, margin=0.3).run().finding
    assert min(effect.units for effect in finding.slices) >= 6 or finding.units >= 50
    assert finding.units < 60


@pytest.mark.slow
def test_a_slice_that_lost_in_search_is_run_until_it_is_cleared(tmp_path):
    """Basque is so rare among the held-out tasks that the claims are won before it is met."""
    search = tasks_of(harmed=True, count=100)
    held_out = [{"hard": f"no {n}.", "language": "English"} for n in range(480)]
    held_out += [{"hard": f"no {n}..", "language": "Basque"} for n in range(20)]
    study = study_of(tmp_path, harmed=True, tasks=search, held_out=held_out, margin=0.15)
    basque, _ = study.run().finding.slices
    proposal, _ = study.evidence()
    assert proposal.candidates[0].suspect_slices == (("language", "Basque"),)
    assert 9 <= basque.units < 20
    assert study.verify().ok


def test_the_pass_stands_if_the_budget_ends_first(tmp_path):
    budget = ft.Budget(usd=1.5)
    result = study_of(tmp_path, harmed=False, slices="language", budget=budget).run()
    assert result.verdict == "pass"
    assert statuses(result)["Basque"] == "too_small"
    assert "language=Basque" in result.reasons[codes(result).index("slices_too_small")].message


@pytest.mark.parametrize(
    ("field", "words"),
    [("lang", "no task to be tested has a value"), ("hard", "too many to test")],
)
def test_a_field_that_cannot_be_sliced_is_refused_at_once(tmp_path, field, words):
    with pytest.raises(InputError, match=f"{words}.* fields are 'hard', 'language'"):
        study_of(tmp_path, harmed=False, slices=[field])


def test_a_blank_field_and_the_field_of_the_groups_are_refused(tmp_path):
    tasks = [{"n": n, "customer": n % 90, "note": " "} for n in range(400)]
    with pytest.raises(InputError, match="no task to be tested has a value"):
        study_of(tmp_path, harmed=False, tasks=tasks, slices="note")
    with pytest.raises(InputError, match="slices and group_by both name 'customer'"):
        study_of(tmp_path, harmed=False, tasks=tasks, slices="customer", group_by="customer")


def test_evidence_without_the_values_of_a_named_field_cannot_pass():
    assessment = Case(goal=CHEAPER.model_copy(update={"slices": ("language",)})).assess()
    assert assessment.verdict == "inconclusive"
    assert "'language'" in assessment.reasons[0].message


@pytest.mark.slow
def test_naming_the_field_after_a_pass_withdraws_it_at_no_cost(tmp_path):
    passed = study_of(tmp_path, harmed=True).run()
    study = study_of(tmp_path, harmed=True, slices="language")
    assert study.status().stale
    result = study.run()
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "slice_harmed_earlier")
    assert "language is Basque" in result.reasons[0].message
    assert result.spent.usd == passed.spent.usd
    assert study.verify().ok


@pytest.mark.slow
def test_naming_a_field_after_a_clean_pass_takes_a_new_proof(tmp_path):
    first = study_of(tmp_path, harmed=False).run()
    second = study_of(tmp_path, harmed=False, slices="language").run()
    assert second.summary.proposal != first.summary.proposal
    assert (second.verdict, statuses(second)["Basque"]) == ("pass", "within_margin")


@pytest.mark.slow
def test_harm_is_still_named_once_the_field_is_not(tmp_path):
    """The first proof spends so many of the Basque tasks that the second could not show it."""
    english = [{"hard": f"no {n}", "language": "English"} for n in range(400)]
    basque = [{"hard": f"yes {n}", "language": "Basque"} for n in range(12)]
    options = {"harmed": True, "tasks": english[:40], "margin": 0.15}
    first = study_of(tmp_path, held_out=basque + english[40:100], slices="language", **options)
    assert codes(first.run())[0] == "slice_harmed"
    result = study_of(tmp_path, held_out=basque + english[40:], **options).run()
    assert result.verdict == "pass"
    assert "slice_harmed_earlier" in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize("usd", [1.45, 2])
def test_a_budget_that_ends_on_the_way_to_harm_gives_no_pass(tmp_path, usd):
    options = {"harmed": True, "slices": "language", "margin": 0.22}
    cut = study_of(tmp_path, budget=ft.Budget(usd=usd), **options)
    result = cut.run()
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "slice_cut_short")
    assert cut.verify().ok
    finished = study_of(tmp_path, **options).run()
    assert finished.summary.proposal == result.summary.proposal
    assert (finished.verdict, codes(finished)[0]) == ("inconclusive", "slice_harmed")


@pytest.mark.slow
def test_a_proof_that_goes_on_with_added_tasks_settles_their_slices(tmp_path):
    def stumbling(config, task):
        if task["hard"] == "stumble":
            return ft.Outcome(quality=float(config.model == "large"), cost_usd=0.004)
        return agent(config, task)

    search = [{"hard": f"no search {n}", "language": "English"} for n in range(40)]
    held_out = [{"hard": f"no first {n}", "language": "English"} for n in range(25)]
    held_out += [{"hard": "stumble", "language": "English", "n": n} for n in range(4)]
    options = {"harmed": True, "agent": stumbling, "tasks": search, "slices": "language"}
    first = study_of(tmp_path, held_out=held_out, margin=0.15, **options).run()
    assert first.verdict == "inconclusive"
    study = study_of(tmp_path, held_out=held_out + tasks_of(harmed=True), margin=0.15, **options)
    result = study.run()
    assert result.summary.proposal == first.summary.proposal
    assert (result.verdict, statuses(result)["Basque"]) == ("inconclusive", "harmed")
    assert study.verify().ok


@dataclass
class PlainTicket:
    number: int
    customer: int
    language: str | None


class ModelTicket(BaseModel):
    number: int
    customer: int
    language: str | None


def ticket_agent(config, task):
    is_small = config.model == "small"
    lost = is_small and task.language is None and task.customer % 80 < 70
    return ft.Outcome(quality=float(not lost), cost_usd=0.004 if is_small else 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("ticket", [PlainTicket, ModelTicket])
def test_records_with_missing_values_in_groups_with_repetitions(tmp_path, ticket):
    tasks = [
        ticket(number=n, customer=n // 2, language="English" if n // 2 % 10 else None)
        for n in range(500)
    ]
    options = {"group_by": "customer", "repetitions": 2, "slices": "language", "margin": 0.2}
    study = study_of(tmp_path, harmed=True, agent=ticket_agent, tasks=tasks, **options)
    result = study.run()
    assert (result.verdict, statuses(result)["(none)"]) == ("inconclusive", "harmed")
    assert sum(effect.units for effect in result.finding.slices) == result.finding.units
    assert study.verify().ok


class Ladder(BaseModel):
    model: Literal["large", "medium", "small"] = "large"


def ladder_agent(config, task):
    if config.model == "medium":
        return ft.Outcome(quality=1.0, cost_usd=0.007)
    return agent(config, task)


@pytest.mark.slow
def test_a_shortlist_ends_at_the_last_candidate_that_harms_no_named_slice(tmp_path):
    options = {"agent": ladder_agent, "baseline": Ladder(), "shortlist": 2, "margin": 0.15}
    study = study_of(tmp_path, harmed=True, slices="language", **options)
    result = study.run()
    verdicts = [verdict for _, verdict in result.summary.assessment.diagnostics.shortlist]
    assert (verdicts, result.candidate.model) == (["pass", "inconclusive"], "medium")
    assert study.verify().ok


@pytest.mark.slow
def test_a_shortlist_gives_a_harmful_pick_no_second_chance(tmp_path):
    options = {"agent": ladder_agent, "baseline": Ladder(), "shortlist": 2, "margin": 0.15}
    assert study_of(tmp_path, harmed=True, **options).run().candidate.model == "small"
    study = study_of(tmp_path, harmed=True, slices="language", **options)
    result = study.run()
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "slice_harmed_earlier")
    assert study.verify().ok
