import json
import random
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.draws import generator, keyed_order, keyed_uniform, uniform

VECTORS = json.loads((Path(__file__).parent / "vectors/keyed_uniform.json").read_text("utf-8"))
STREAM = ("sha256-u53-v1", "experiment", 0, 42)
CONTAINERS = {"tuple": tuple, "list": list}
ERRORS = {each.__name__: each for each in (TypeError, ValueError, UnicodeEncodeError)}
KINDS = {
    **{kind.__name__: kind for kind in (bool, int, str, float, list, tuple, dict)},
    "none": lambda _: None,
    "float_special": float,
    "bytes_hex": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "decimal": Decimal,
    "date": date.fromisoformat,
    "np.datetime64": lambda parts: np.datetime64(*parts),
    "np.timedelta64": lambda parts: np.timedelta64(*parts),
    "str_codepoints": lambda points: "".join(map(chr, points)),
    "int_pow10": lambda power: 10**power,
}


def coordinates(case):
    return [
        getattr(np, kind[3:])(value) if kind not in KINDS else KINDS[kind](value)
        for kind, value in case["key"]
    ]


def test_every_vector_is_reproduced_bit_for_bit():
    assert len(VECTORS["cases"]) == 300
    for case in VECTORS["cases"]:
        (draw,) = keyed_uniform(stream=tuple(case["stream"]), keys=[tuple(coordinates(case))])
        by_column = [[part] for part in coordinates(case)]
        as_arrays = [np.array(part) if type(part[0]) is int else part for part in by_column]
        for columns in (by_column, as_arrays, coordinates(case)):
            assert keyed_uniform(stream=tuple(case["stream"]), columns=columns).tolist() == [draw]
        assert draw == uniform(tuple(case["stream"]), *coordinates(case))
        assert draw == float.fromhex(case["u_hex"]) == case["u53"] / 2**53, case["id"]


@pytest.mark.parametrize("case", VECTORS["refused"], ids=lambda case: case["why"])
def test_what_the_vectors_refuse_is_refused(case):
    stream = CONTAINERS[case["stream_container"]](case["stream"])
    key = CONTAINERS[case["key_container"]](coordinates(case))
    with pytest.raises(ERRORS[case["error"]]):
        keyed_uniform(stream=stream, keys=[key])


@pytest.mark.parametrize("count", [0, 3])
def test_the_result_is_a_read_only_float64_array(count):
    draws = keyed_uniform(stream=STREAM, keys=((each,) for each in range(count)))
    assert (draws.dtype, draws.shape) == (np.float64, (count,))
    with pytest.raises(ValueError, match="read-only"):
        draws[:] = 0


def test_numpy_scalars_equal_their_python_values():
    key = (np.int8(7), np.uint64(2**63), np.float32(0.5), np.bool_(True), np.str_("é"))
    assert uniform(STREAM, *key) == uniform(STREAM, 7, 2**63, 0.5, True, "é")


def test_types_are_told_apart_but_zeros_are_not():
    assert len({uniform(STREAM, each) for each in (1, 1.0, True, "1")}) == 4
    assert uniform(STREAM, -0.0) == uniform(STREAM, 0.0)


def test_no_generator_is_read_or_moved():
    def states():
        legacy = np.random.get_state()
        return random.getstate(), legacy[1].tolist(), legacy[2]

    before = states()
    first = uniform(STREAM, "a"), generator(STREAM, "a").random()
    keyed_uniform(stream=STREAM, keys=[("a",)])
    assert states() == before
    random.random(), np.random.random()
    assert (uniform(STREAM, "a"), generator(STREAM, "a").random()) == first


@pytest.mark.slow
@given(st.lists(st.text(), unique=True), st.randoms(use_true_random=False))
def test_draws_and_order_do_not_depend_on_the_other_keys(ids, rng):
    some = rng.sample(ids, len(ids) // 2)
    draws = keyed_uniform(stream=STREAM, keys=[(each,) for each in ids])
    assert draws.tolist() == [uniform(STREAM, each) for each in ids]
    whole = keyed_order(STREAM, "order", ids)
    assert keyed_order(STREAM, "order", some) == [each for each in whole if each in some]


COORDINATES = [
    st.booleans(),
    st.integers(),
    st.text(),
    st.floats(allow_nan=False, allow_infinity=False),
]
COLUMN_KINDS = st.lists(
    st.sampled_from([*COORDINATES, st.one_of(COORDINATES)]), min_size=1, max_size=4
)


@given(COLUMN_KINDS.flatmap(lambda kinds: st.lists(st.tuples(*kinds), min_size=1)), st.text())
def test_every_path_gives_the_same_bits(keys, scalar):
    stream = ("sha256-u53-v1", "100%d", 0, 1)
    one_by_one = [uniform(stream, *key, scalar) for key in keys]
    assert (
        keyed_uniform(stream=stream, keys=[(*key, scalar) for key in keys]).tolist() == one_by_one
    )
    columns = [list(column) for column in zip(*keys, strict=True)]
    assert keyed_uniform(stream=stream, columns=[*columns, scalar]).tolist() == one_by_one


@pytest.mark.parametrize(
    "column",
    [
        np.arange(-5000, 5000, dtype=np.int16),
        np.array([2**64 - 1, 0], dtype=np.uint64),
        np.array(["a b", "", "é", "%s"]),
        np.array(['quo"te', "new\nline"]),
        np.array(["x", 1, 1.0, True], dtype=object),
        np.array([True, False]),
        np.array([-128, -100, -128], dtype=np.int8),
        np.array(["a", "b"] * 40 + ["c"]),
        np.array([0.1, -0.0], dtype=np.float32),
        np.array([], dtype=int),
    ],
)
def test_an_array_draws_as_its_values_do(column):
    stream = ("sha256-u53-v1", "e", 0, 1)
    drawn = keyed_uniform(stream=stream, columns=[column, "50%", np.int8(3)])
    assert drawn.tolist() == [uniform(stream, each, "50%", 3) for each in column.tolist()]
    assert not drawn.flags.writeable


@pytest.mark.parametrize(
    "columns",
    [
        [],
        "ids",
        [[1, 2], [1]],
        [np.zeros((2, 2), int)],
        [np.array([np.nan])],
        [np.array(["2026"], dtype="datetime64[ns]")],
        [np.array([b"x"])],
        [[1], None],
    ],
)
def test_columns_that_are_no_keys_are_refused(columns):
    with pytest.raises((TypeError, ValueError)):
        keyed_uniform(stream=("sha256-u53-v1", "e", 0, 1), columns=columns)
