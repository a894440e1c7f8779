"""What an agent or a scorer reports is checked where it enters, and reaches the run."""

import math

import numpy as np
import pytest
from simulated import agent, one_run, study

import fairtrial as ft
from fairtrial.core.outcome import clip_rounding_error
from fairtrial.core.text import error_text
from fairtrial.search import Shortlist


@pytest.mark.parametrize(
    ("given", "taken"), [(1 + 2e-16, 1), (np.float32(1.0000004), 1), (-1e-9, 0), (0.25, 0.25)]
)
def test_a_rounding_error_is_clipped(given, taken):
    outcome = ft.Outcome(quality=given, scores={"tone": given})
    assert (outcome.quality, outcome.scores) == (taken, {"tone": taken})


def test_an_array_is_clipped_only_where_the_error_is_one_of_rounding():
    clipped = clip_rounding_error(np.array([1 + 1e-7, -1e-7, 1.01, -0.5, math.inf, math.nan]))
    np.testing.assert_array_equal(clipped, [1, 0, 1.01, -0.5, math.inf, math.nan])


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"tone": 1.01}, "The score 'tone' is 1.01.*Scale"),
        ({"tone": "good"}, "The score 'tone' is 'good'"),
        ({"tone": math.inf}, "The score 'tone' is inf"),
        ({"quality": 1}, "quality="),
        ({3: 1}, "map names to numbers"),
        ([0.5], "map names to numbers"),
    ],
)
def test_wrong_scores_are_refused(scores, words):
    with pytest.raises(ft.InputError, match=words):
        ft.Outcome(quality=1, scores=scores)


def test_scores_come_from_the_agent_and_the_scorer(tmp_path):
    @ft.step
    def act(config, task):
        return ft.Outcome(output="a", scores={"valid": True, "tone": 0.1, "cited": 1})

    def score(task, output):
        return ft.Outcome(quality=1, scores={"tone": 0.5, "cited": math.nan, "brief": None})

    run, _ = one_run(tmp_path, act, score=score)
    assert run.scores == {"valid": 1, "tone": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize("by_scorer", [False, True])
def test_a_rare_nan_is_an_unscored_run(tmp_path, by_scorer):
    def score(task, quality):
        return np.float32("nan") if task["n"] % 25 == 0 else quality

    options = {"margin": 0.12, "experts": [Shortlist([{"model": "medium"}])]}
    if by_scorer:
        made = study(tmp_path, score=score, **options)
    else:
        made = study(tmp_path, lambda config, task: score(task, agent(config, task)), **options)
    assert made.run().verdict == "pass"
    runs = made.to_frame()
    assert set(runs.status) == {"completed", "unscored"}
    assert runs[runs.status == "unscored"].error.str.contains("gave NaN").all()


def test_a_crash_keeps_its_message_when_a_framework_has_added_notes():
    error = ValueError("no such order")
    error.add_note("During task with name 'tools'")
    assert error_text(error) == "ValueError: no such order"
