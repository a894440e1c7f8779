"""The quantile forest: its regimes, its invariances, and its draws against known truths."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import agent, study, tasks

import fairtrial as ft
from fairtrial.forest import QuantileForest
from fairtrial.forest.target import choose
from fairtrial.forest.trees import Trees, grow

STREAM = ("sha256-u53-v1", "test", 0, 1)
REGIMES = [(-1, 0, 1), (0, 1), (-1, 0), (-1, 1), (1,), (-1,), (0,)]


def fit(x, y, weights=None, trees=20, **options):
    model = QuantileForest(trees=trees, **options)
    return model.fit({"x": x, "y": y}, predictors=["x"], targets=["y"], weights=weights)


def draw(model, x, quantiles, signs):
    quantiles, signs = (np.broadcast_to(each, len(x)) for each in (quantiles, signs))
    return model.predict_from_uniforms({"x": x}, quantiles={"y": quantiles}, signs={"y": signs})[
        "y"
    ]


def population(model, x, count=40_000):
    u, v = np.random.default_rng(9).random((2, count))
    return draw(model, np.resize(x, count), u, v)


@cache
def regime(signs):
    rng = np.random.default_rng(0)
    x = rng.random(400)
    y = rng.choice(signs, 400) * (1 + x + rng.random(400)) + rng.uniform(-1e-6, 1e-6, 400)
    return fit(x, y).to_bytes()


@pytest.mark.parametrize("signs", REGIMES)
def test_each_regime_draws_its_signs_and_nothing_in_the_gap(signs):
    model, x = QuantileForest.from_bytes(regime(signs)), np.linspace(0, 1, 500)
    assert model.regimes["y"] == tuple(("zero", "positive", "negative")[sign] for sign in signs)
    twin = np.random.default_rng(0)
    for _ in range(2):
        v, u = twin.random(500), twin.random(500)
        fed = draw(model, x, u, v)
        assert np.array_equal(model.predict({"x": x})["y"], fed)
    assert set(np.sign(fed)) == set(signs) and ((fed == 0) | (np.abs(fed) > 0.99)).all()
    empty = model.predict({"x": []})["y"]
    assert (empty.shape, empty.dtype) == ((0,), np.float64)


UNIFORM = st.floats(0, 1, exclude_max=True)
ROWS = st.lists(st.tuples(st.floats(-1, 2), UNIFORM, UNIFORM), min_size=1, max_size=30)


@given(ROWS, st.randoms(use_true_random=False), st.sampled_from(REGIMES))
def test_order_and_chunks_change_no_row(rows, random, signs):
    model, table = QuantileForest.from_bytes(regime(signs)), np.array(rows)
    whole = draw(model, *table.T)
    order = random.sample(range(len(rows)), len(rows))
    parts = np.split(table[order], [random.randint(0, len(rows))])
    assert np.array_equal(np.concatenate([draw(model, *part.T) for part in parts]), whole[order])
    assert np.array_equal(draw(model, *np.tile(table, (90, 1)).T), np.tile(whole, 90))


@given(st.floats(-1, 2), UNIFORM, st.lists(UNIFORM, min_size=2), st.sampled_from(REGIMES))
def test_within_a_sign_a_draw_never_falls(x, v, levels, signs):
    model = QuantileForest.from_bytes(regime(signs))
    drawn = draw(model, [x] * len(levels), sorted(levels), v)
    assert (np.diff(drawn) >= 0).all() and len(set(np.sign(drawn))) == 1
    assert (np.diff(model.predict_quantiles({"x": [x]}, [*sorted(levels), 1])) >= 0).all()


def test_the_sign_is_the_first_class_strictly_above_and_never_an_impossible_one():
    levels = np.array([[0, 0.25, 0.5, np.nextafter(1, 0)]])
    for chances, expected in (
        ([0.25, 0.25, 0.5], [0, 1, 2, 2]),
        ([0, 0.5, 0.5], [1, 1, 2, 2]),
        ([0.5, 0, 0.5], [0, 0, 2, 2]),
        ([0.5, 0.5 - 1e-12, 0], [0, 0, 1, 1]),
    ):
        assert choose(np.array([chances]), levels).tolist() == [expected]


@pytest.mark.slow
def test_shares_and_quantiles_match_a_known_weighted_truth():
    rng = np.random.default_rng(1)
    x, sign = rng.integers(2, size=12_000), rng.choice([-1, 0, 1], 12_000)
    size = rng.uniform(1, 2, 12_000)
    # Weighting by size - 1 makes its distribution function (size - 1)^2.
    model = fit(x, sign * size * (1 + x), (size - 1) * np.where((sign == 0) & (x == 1), 6, 1))
    for group, zeros in ((0, 1 / 3), (1, 0.75)):
        drawn = population(model, [group])
        assert np.mean(drawn == 0) == pytest.approx(zeros, abs=0.025)
        levels = np.array([0.1, 0.5, 0.9])
        sizes = np.quantile(drawn[drawn > 0], levels) / (1 + group)
        assert sizes == pytest.approx(1 + np.sqrt(levels), abs=0.03)
        read = model.predict_quantiles({"x": [group]}, [0.05, 0.5, 0.95])[0]
        assert read == pytest.approx(np.quantile(drawn, [0.05, 0.5, 0.95]), abs=0.06)


@pytest.mark.slow
def test_it_follows_a_smooth_gate_and_a_changing_spread():
    rng = np.random.default_rng(2)
    x = rng.random(6000)
    model = fit(x, (rng.random(6000) < x) * (10 + (1 + 2 * x) * rng.normal(size=6000)), trees=40)
    for middle in (0.2, 0.8):
        drawn = population(model, np.linspace(middle - 0.1, middle + 0.1, 99), 10_000)
        assert np.mean(drawn != 0) == pytest.approx(middle, abs=0.04)
        assert drawn[drawn != 0].std() == pytest.approx(1 + 2 * middle, rel=0.12)


def test_targets_are_chained():
    rng = np.random.default_rng(3)
    a = rng.choice([0.0, 1.0, 2.0], 900)
    table = pd.DataFrame({"kind": rng.choice(["p", "q"], 900), "a": a, "b": -10 * a}, index=a)
    model = QuantileForest(trees=20).fit(table, predictors=["kind"], targets=["a", "b"])
    drawn = model.predict(table)
    assert np.array_equal(drawn["b"], -10 * drawn["a"]) and set(drawn["a"]) == {0, 1, 2}
    assert np.array_equal(model.predict_quantiles(table, [0.5], target="b")[:, 0], table["b"])


def test_one_positive_row_and_a_sign_with_no_weight():
    x, y = np.random.default_rng(4).random(20_000), np.zeros(20_000)
    y[:2] = 7, -3
    model = fit(x, y, np.arange(20_000) != 1, trees=5)
    assert model.regimes["y"] == ("zero", "positive")
    assert set(population(model, x, 200_000)) == {0, 7}
    assert fit([1.0], [2.0]).predict({"x": [5]})["y"] == [2]


def test_a_discrete_target_stays_in_its_set_and_a_top_code_takes_no_room():
    rng = np.random.default_rng(5)
    x = rng.random(5000)
    assert set(population(fit(x, rng.choice([1, 2, 5], 5000)), x, 5000)) == {1, 2, 5}
    y = np.exp(3 * x + rng.normal(size=5000) / 5)
    plain, capped = (len(fit(x, each, min_leaf=5).to_bytes()) for each in (y, np.minimum(y, 4)))
    assert capped <= plain


def test_shuffling_the_training_rows_changes_nothing():
    rng = np.random.default_rng(6)
    rows = np.column_stack([rng.integers(5, size=600), rng.integers(-2, 3, 600), rng.random(600)])
    assert fit(*rows.T) == fit(*rng.permutation(rows).T) != fit(*rows.T, seed=1)


@pytest.mark.parametrize("seed", range(3))
def test_on_pure_noise_the_gate_stays_near_the_truth(seed):
    rng = np.random.default_rng(seed)
    table = {name: rng.random(3000) for name in "abc"} | {"y": rng.integers(2, size=3000)}
    model = QuantileForest(trees=30).fit(table, predictors=[*"abc"], targets=["y"])
    assert (model.predict_quantiles(table, [0.44, 0.56]) == [0, 1]).all()


def test_the_arrays_walk_as_scikit_learn_does():
    rng = np.random.default_rng(7)
    x = (1 + rng.integers(40, size=(500, 3)) * 2.0**-21).astype(np.float32)
    grown = [tree for tree, _ in grow(x, rng.random(500), np.ones(500), 3, 1, rng)]
    between = (1 + rng.integers(160, size=(500, 3)) * 2.0**-23).astype(np.float32)
    numbers = np.cumsum(np.concatenate([tree.children_left < 0 for tree in grown])) - 1
    starts = np.cumsum([0, *(tree.node_count for tree in grown[:-1])])
    expected = numbers[np.column_stack([tree.apply(between) for tree in grown]) + starts]
    assert np.array_equal(Trees.of(grown).leaves(between), expected)


def test_keyed_draws_follow_the_row_and_move_no_generator():
    model = QuantileForest.from_bytes(regime((-1, 0, 1)))
    table = pd.DataFrame({"x": np.linspace(0, 1, 50), "id": [f"p{n}" for n in range(50)]})
    whole = model.predict_keyed(table, stream=STREAM, ids="id")["y"]
    assert np.array_equal(
        model.predict_keyed(table[::-7], stream=STREAM, ids="id")["y"], whole[::-7]
    )
    u, v = ft.keyed_uniform(stream=STREAM, keys=[("p0", "y", "quantile"), ("p0", "y", "sign")])
    assert draw(model, [0], u, v) == whole[0] and model.to_bytes() == regime((-1, 0, 1))


@pytest.mark.parametrize(
    ("quantiles", "words"),
    [
        ({}, "exactly"),
        ({"y": [0.5, 0.5], "z": [0.5, 0.5]}, "exactly"),
        ({"y": [0.5]}, "shape"),
        ({"y": [[0.5], [0.5]]}, "shape"),
        ({"y": [0.5, np.nan]}, "nan in row 1"),
        ({"y": [0.5, 1]}, "below 1"),
        ({"y": [-1e-9, 0]}, "at least 0"),
        ({"y": ["0.1", "0.2"]}, "numbers"),
    ],
)
def test_wrong_uniforms_are_refused_even_where_they_would_go_unused(quantiles, words):
    model, fine = QuantileForest.from_bytes(regime((0,))), {"y": [0.5, 0.5]}
    for u, v in ((quantiles, fine), (fine, quantiles)):
        with pytest.raises(ValueError, match=words):
            model.predict_from_uniforms({"x": [1, 2]}, quantiles=u, signs=v)


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: fit([1, None], [1, 2]), "'x' has nan in row 1"),
        (lambda: fit([1, 2], [1]), "same length"),
        (lambda: fit([1, 2], [1, 2], [0, 0]), "weighs more than 0"),
        (lambda: fit([1, 2], [1, 2], [1, -1]), "none negative"),
        (lambda: fit([], []), "0 rows"),
        (lambda: fit([1], [1]).predict({"z": [1]}), "no column 'x'"),
        (lambda: fit(["a"], [1]).predict({"x": ["b"]}), "did not have"),
        (lambda: QuantileForest().predict({"x": [1]}), "not fitted"),
        (lambda: QuantileForest.from_bytes(regime((1,))[:-99]), "not a whole"),
        (lambda: QuantileForest.from_bytes(b"text"), "no NumPy archive"),
    ],
)
def test_wrong_input_is_explained(work, words):
    with pytest.raises(ft.InputError, match=words):
        work()


def test_it_saves_without_pickle_and_refuses_trees_that_loop(tmp_path):
    model = QuantileForest.from_bytes(regime((-1, 0, 1)))
    model.predict({"x": [0.5]})
    model.save(tmp_path / "model")
    table = {"x": np.linspace(0, 1, 99)}
    assert np.array_equal(
        QuantileForest.load(tmp_path / "model").predict(table)["y"], model.predict(table)["y"]
    )
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        arrays = dict(archive)
    arrays["0.1.child"][0] = 0
    np.savez(broken := io.BytesIO(), **arrays)
    with pytest.raises(ft.InputError, match="hold together"):
        QuantileForest.from_bytes(broken.getvalue())


def test_a_fitted_forest_can_be_a_steps_result(tmp_path):
    fits, models = [], []

    @ft.step(seed=ft.SeedSource.PARAM)
    def fitted(seed):
        fits.append(seed)
        return fit([1, 2, 3], [0, 1, -1], trees=3, seed=seed)

    def act(config, task):
        models.append(fitted(1))
        return agent(config, task)

    for name in "ab":
        study(tmp_path, act, tasks=tasks(9), name=name, version=name).search(
            budget=ft.Budget(runs=4)
        )
    assert fits == [1] and all(
        each == fit([1, 2, 3], [0, 1, -1], trees=3, seed=1) for each in models
    )
