"""Which fields are sliced, and what the test of a slice finds in a table."""

import dataclasses
import enum
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel, SecretStr

from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.core.slice_fields import SliceReader, slices_of_columns, slices_of_tasks
from fairtrial.proof import slice_bets
from fairtrial.proof.slice_reasons import check_slices
from fairtrial.proof.slices import slice_effects, slice_tests
from fairtrial.proof.table import ArmRuns, PairedTable

GOAL = Goal(minimize=None, margin=0.05, alpha=0.05)
NAMED = GOAL.model_copy(update={"slices": ("language",)})
LANGUAGES = ["English", "German"] * 100


class Level(enum.Enum):
    EASY = 1
    HARD = 2


class Metadata(BaseModel):
    language: str
    key: SecretStr


@dataclasses.dataclass
class Ticket:
    text: str
    metadata: Metadata


def test_fields_with_a_few_values_are_chosen():
    tasks = [
        {
            "id": n,
            "question": f"question {n}",
            "instructions": "Answer well. " * 10 + str(n % 2),
            "source": "the same",
            "weight": n % 37,
            "messages": [{"role": "user"}],
            "api_key": f"key {n % 11}",
            "language": ["English", "German", "Basque"][n % 3],
            "language_code": ["en", "de", "eu"][n % 3],
            "urgent": n % 2 == 0,
            "turns": np.int64(n % 4) if n < 100 else float(n % 4),
            "level": Level.HARD if n % 5 else Level.EASY,
            "tags": [["billing"], ["refund", "billing"], [], ["login"], None, [], []][n % 7],
            "metadata": {"plan": "pro"} if n % 13 == 0 else {},
        }
        for n in range(300)
    ]
    chosen = {field: set(values) for field, values in slices_of_tasks(tasks).items()}
    assert chosen == {
        "language": {"English", "German", "Basque"},
        "urgent": {"true", "false"},
        "turns": {"0", "1", "2", "3"},
        "level": {"EASY", "HARD"},
        "tags": {"billing", ("billing", "refund"), "login", "(none)"},
        "metadata.plan": {"pro", "(none)"},
    }
    assert "language" not in slices_of_tasks(tasks, group_by="language")


def test_records_are_sliced_like_dicts_and_text_has_no_fields():
    tickets = [
        Ticket(f"text {n}", Metadata(language=language, key=SecretStr(str(n % 3))))
        for n, language in enumerate(LANGUAGES)
    ]
    assert slices_of_tasks(tickets) == {"metadata.language": LANGUAGES}
    assert slices_of_tasks([SimpleNamespace(lang=name) for name in LANGUAGES]) == {
        "lang": LANGUAGES
    }
    assert slices_of_tasks(LANGUAGES) == {}


def test_automatic_fields_are_capped_and_words_go_before_flags():
    flags = np.random.default_rng(0).random((20, 200)) < 0.5
    columns = {f"flag_{n}": column.tolist() for n, column in enumerate(flags)}
    chosen = slices_of_columns(columns | {"language": LANGUAGES}, named=["flag_9"])
    assert list(chosen)[:2] == ["flag_9", "language"]
    assert len(chosen) == 1 + 8


def test_values_are_short_and_hold_no_credentials(monkeypatch):
    monkeypatch.setenv("TENANT_TOKEN", "placeholder-1234")
    task = {"a": "sk-placeholder12345", "b": "for placeholder-1234", "c": "x" * 99, "d": "x" * 98}
    values = SliceReader(list(task)).values_of(task)
    assert (values["a"], values["b"]) == ("[secret]", "for [secret]")
    assert len(values["c"]) == 60
    assert values["c"] != values["d"]


def table_of(baseline, candidate, *, units=None, faithful=None):
    def arm(quality, further):
        scores = {"quality": np.array(quality, dtype=float), "faithful": np.array(further, float)}
        return ArmRuns(pair=tasks, scores=scores, metrics={}, late=np.zeros(len(tasks), bool))

    tasks = np.arange(len(baseline))
    return PairedTable(
        baseline=arm(baseline, baseline),
        candidate=arm(candidate, candidate if faithful is None else faithful),
        task_of_pair=tasks,
        unit_of_task=tasks if units is None else np.array(units),
        exact_sums=False,
    )


def statuses(effects):
    return {(effect.value, effect.score): effect.status for effect in effects}


GERMAN_HALVED = [1, 0, 1, 1] * 50


def test_harm_withholds_a_pass_only_in_a_named_field():
    table = table_of([1] * 200, GERMAN_HALVED)
    english, german = slice_effects(table, {"language": LANGUAGES}, GOAL)
    assert (english.status, german.status) == ("within_margin", "harmed")
    assert (german.units, german.baseline, german.candidate) == (100, 1, 0.5)
    assert german.low < german.difference == -0.5 < german.high <= -0.05
    reasons = check_slices([english, german], Terms(goal=GOAL, planned=200))
    assert not reasons.withhold_pass
    assert 'slices=["language"]' in reasons.remarks[0].remedy

    effects = slice_effects(table, {"language": LANGUAGES}, NAMED, expected={"language": ["Thai"]})
    (reason,) = check_slices(effects, Terms(goal=NAMED, planned=200)).withhold_pass
    assert reason.code == "slice_harmed"
    assert "German" in reason.message
    assert statuses(effects)["Thai", "quality"] == "too_small"


def test_a_score_is_tested_at_its_own_margin():
    table = table_of([1] * 200, [1] * 200, faithful=GERMAN_HALVED)
    for margin, is_harmed in ((0.05, True), (0.5, False)):
        goal = GOAL.model_copy(update={"margins": {"faithful": margin}})
        found = statuses(slice_effects(table, {"language": LANGUAGES}, goal))
        assert (found["German", "faithful"] == "harmed") == is_harmed
        assert found["German", "quality"] == "within_margin"


def test_missing_runs_prove_neither_harm_nor_safety():
    half_missing = [1, np.nan, 1, 1] * 50
    for table in (table_of([1] * 200, half_missing), table_of(half_missing, GERMAN_HALVED)):
        _, german = slice_effects(table, {"language": LANGUAGES}, GOAL)
        assert (german.status, german.difference) == ("open", 0)


def test_a_unit_is_a_groups_tasks_within_the_slice():
    table = table_of([1] * 200, GERMAN_HALVED, units=np.arange(200) // 40)
    english, german = slice_effects(table, {"language": LANGUAGES}, GOAL)
    assert (english.units, english.difference) == (5, 0)
    assert (german.units, german.difference, german.status) == (5, -0.5, "too_small")


def test_a_task_is_in_the_slice_of_each_of_its_tags():
    tags = ["billing", ("billing", "refund")] * 100
    effects = slice_effects(table_of([1] * 200, GERMAN_HALVED), {"tags": tags}, GOAL)
    found = [(effect.value, effect.units, effect.difference) for effect in effects]
    assert found == [("billing", 200, -0.25), ("refund", 100, -0.5)]


def test_alpha_is_divided_among_all_tests_and_mostly_to_named_fields():
    goal = NAMED.model_copy(update={"margins": {"faithful": 0.1}})
    values = {"language": LANGUAGES, "topic": [str(n % 20) for n in range(200)]}
    tests = list(slice_tests(table_of([1] * 200, [1] * 200), values, goal))
    assert len(tests) == 44
    assert sum(test.harm_alpha for test in tests) == pytest.approx(0.05)
    assert sum(test.harm_alpha for test in tests if test.blocks_pass) == pytest.approx(0.04)


def test_the_frozen_bets_are_their_formula_on_short_and_long_slices():
    stakes = np.array([0.9, 0.6, 0.3, 0.1, 0.02])
    shares = np.array([0.7, 0.15, 0.09, 0.045, 0.015])
    for units in (30, 3000):
        outcomes = np.random.default_rng(units).uniform(-0.3, 0.31, units)
        wealth = np.cumprod(1 + np.outer(outcomes, stakes), axis=0) @ shares
        found = slice_bets.bet_on(outcomes)
        assert found.last == pytest.approx(np.log(wealth[-1]))
        assert np.log(wealth[:1024].max()) - 1e-9 <= found.peak <= np.log(max(*wealth, 1)) + 1e-9
