import enum
import json
import math
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.core.tasks import split_tasks

NUMBERED = [{"n": n, "user": n // 10} for n in range(400)]
Pair = namedtuple("Pair", "a b")
Colour = enum.Enum("Colour", "RED BLUE")


class Question(BaseModel):
    text: str
    user: int = 7
    hidden: int = Field(0, exclude=True)


@dataclass
class Add:
    a: int
    b: int


@dataclass
class Multiply(Add):
    pass


def split(tasks, held_out=0.5, group_by=None):
    return split_tasks(tasks, held_out=held_out, group_by=group_by)


def id_of(content):
    return split([content], 0).search[0].id


def ids(tasks):
    return [task.id for task in tasks]


def test_a_task_keeps_the_users_object_under_the_address_of_its_content():
    content = {"question": "why?", "tags": [1, None, 2.5]}
    (task,) = split([content], 0).search
    assert task.content is content
    assert task.id == task.unit == address("task", content)


def test_the_split_is_pinned():
    # A change here would hold out tasks that existing stores have searched.
    assert sorted(task.content for task in split(range(12)).held_out) == [1, 5, 6, 8, 9, 10, 11]
    held = split(NUMBERED[:120], group_by="user").held_out
    assert sorted({task.content["user"] for task in held}) == [0, 2, 3, 5, 7, 9, 10]
    assert id_of([date(2024, 1, 2), b"x", {1: {"b", "a"}}])[:16] == "1fc9d651bbb6a488"


def test_the_share_is_kept_and_each_side_is_sorted():
    tasks = split(range(4000), 0.3)
    assert len(tasks.held_out) == pytest.approx(1200, abs=90)  # three standard errors
    assert len(tasks.search) + len(tasks.held_out) == 4000
    assert ids(tasks.search) == sorted(ids(tasks.search))
    assert ids(tasks.held_out) == sorted(ids(tasks.held_out))


@given(st.permutations(NUMBERED[:80]), st.integers(80, 200), st.sampled_from([None, "user"]))
def test_reordering_and_adding_tasks_moves_none_across(shuffled, count, group_by):
    before = split(NUMBERED[:80], group_by=group_by)
    after = split(NUMBERED[80:count] + shuffled, group_by=group_by)
    assert set(before.search) <= set(after.search)
    assert set(before.held_out) <= set(after.held_out)
    assert not {task.unit for task in after.search} & {task.unit for task in after.held_out}


@pytest.mark.parametrize(
    "same",
    [
        [
            {"a": 1, "b": 2},
            {"b": 2.0, "a": np.int8(1)},
            OrderedDict(b=2, a=1),
            {np.str_("a"): 1, "b": 2},
        ],
        [[1, 2], (1, 2), np.array([1.0, 2.0]), range(1, 3)],
        [math.nan, np.float32("nan"), np.datetime64("NaT", "s")],
        [0, -0.0, np.array(0)],
        [{1, "a", (2, 3)}, frozenset([(2, 3), "a", 1.0])],
        [{1: "a", (2,): "b"}, {(2,): "b", 1.0: "a"}],
        [Question(text="a"), Question(text="a", user=7)],
    ],
)
def test_identical_tasks_count_once(same):
    tasks = split(same, 0)
    assert (len(tasks.search), tasks.duplicates) == (1, len(same) - 1)


def test_different_content_never_shares_an_id():
    different = [
        *(None, True, 1, "1", b"1", [1], {1}, {1: 1}, {"1": 1}, Decimal(1), Path("1"), 1j),
        *(math.nan, "nan", math.inf, -math.inf, {"\0": ["float", "nan"]}, 2**53, 2**53 + 1),
        *(date(2024, 1, 1), "2024-01-01", datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)),
        *(timedelta(1), np.datetime64(1, "ns"), np.array([1], "M8[ns]"), np.array([1], "m8[ns]")),
        *(Add(1, 2), Multiply(1, 2), Pair(1, 2), (1, 2), {"a": 1, "b": 2}, Colour.RED, Colour.BLUE),
        *(Question(text="a"), Question(text="a", hidden=1), [], {}, set(), "", b""),
        *(np.zeros(5000), np.eye(1, 5000, 2500)[0], np.zeros((2, 3)), np.zeros((3, 2))),
    ]
    assert split(different, 0).duplicates == 0


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("\0ab", max_size=2), inner),
    max_leaves=6,
)


@given(JSON, JSON)
def test_an_id_survives_json_and_tells_values_apart(one, other):
    assert id_of(json.loads(json.dumps(one))) == id_of(one)
    if one != other and "nan" not in repr(one):
        assert id_of(one) != id_of(other)


def test_a_group_is_the_same_as_a_number_and_as_text():
    tasks = [{"user": 7}, {"user": 7.0, "n": 1}, {"user": "7"}, Question(text="a"), {"user": "007"}]
    units = [split([task], 0, "user").search[0].unit for task in tasks]
    assert units == [address("group", ["user", "7"])] * 4 + [address("group", ["user", "007"])]


def test_the_users_own_held_out_tasks_are_taken_as_given():
    tasks = split(["a", "b", "a"], ["c", "c"])
    assert {task.content for task in tasks.search} == {"a", "b"}
    assert [task.content for task in tasks.held_out] == ["c"]
    assert tasks.duplicates == 2


def circular():
    task = []
    task.append(task)
    return task


@pytest.mark.parametrize(
    ("tasks", "held_out", "group_by", "message"),
    [
        ([], 0.5, None, "list of tasks is empty"),
        ([1], [], None, "list of held-out tasks is empty"),
        *[([1], bad, None, "at least 0 and below 1") for bad in (1, -0.1, math.nan, False, "0.5")],
        ([1, 2], 0.999999, None, "none is left to search on"),
        ([{"a": 1}], [{"a": 1.0}], None, r"task \{'a': 1.0\} is among both"),
        ([{"u": 7, "n": 1}], [{"u": "7"}], "u", "group u='7' is among both"),
        ([{"u": 1}, {"user": 2}], 0, "u", "Task 2, .* has no field 'u'.* fields are 'user'"),
        (["text"], 0, "title", "It has no fields"),
        *[([{"u": bad}], 0, "u", "Give every task a group") for bad in (None, " ", math.nan)],
        ([{"u": 1}], 0, ["u"], "name of one field"),
        ([1, {"tool": len}], 0, None, "Task 2, .* holds <built-in function len>"),
        ([1], [object()], None, "Held-out task 1, .* type object has no stable content"),
        ([circular()], 0, None, "Task 1 contains itself"),
    ],
)
def test_wrong_input_is_explained(tasks, held_out, group_by, message):
    with pytest.raises(InputError, match=message):
        split(tasks, held_out, group_by)
