"""Slices in a real study: what is named, what blocks a pass, and where the proof stops."""

from typing import Literal

import pytest
from own_runner import CHEAPER, Case
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.audit.verifying import verify
from fairtrial.core.errors import InputError
from fairtrial.engine.proving import freezing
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


def study_of(store, *, harmed, **options):
    defaults = {"tasks": tasks_of(harmed=harmed), "budget": ft.Budget(usd=50), "margin": 0.1}
    return ft.Study(
        agent, baseline=Choice(), held_out=0.85, store=store, name="s", **defaults | options
    )


def statuses(result):
    return {effect.value: effect.status for effect in result.finding.slices}


def codes(result):
    return [reason.code for reason in result.reasons]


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


def test_healthy_automatic_slices_cost_nothing(tmp_path, monkeypatch):
    sliced = study_of(tmp_path / "a", harmed=False).run()
    monkeypatch.setattr(freezing, "planned_slices", lambda *_: {})
    unsliced = study_of(tmp_path / "b", harmed=False).run()
    assert sliced.finding.slices
    assert sliced.finding.model_copy(update={"slices": ()}) == unsliced.finding


def test_the_pass_stands_if_the_budget_ends_first(tmp_path):
    budget = ft.Budget(usd=2.5)
    result = study_of(tmp_path, harmed=False, slices="language", budget=budget).run()
    assert result.verdict == "pass"
    assert statuses(result)["Basque"] == "too_small"
    assert "language=Basque" in result.reasons[codes(result).index("slices_too_small")].message


@pytest.mark.parametrize(
    ("field", "words"),
    [("lang", "Their fields are 'hard', 'language'"), ("hard", "too many to test")],
)
def test_a_field_that_cannot_be_sliced_is_refused_at_once(tmp_path, field, words):
    with pytest.raises(InputError, match=words):
        study_of(tmp_path, harmed=False, slices=[field])


def test_evidence_without_the_values_of_a_named_field_cannot_pass():
    assessment = Case(goal=CHEAPER.model_copy(update={"slices": ("language",)})).assess()
    assert assessment.verdict == "inconclusive"
    assert "'language'" in assessment.reasons[0].message
