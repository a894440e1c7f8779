import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import InputError
from fairtrial.search import Allocation, Suggestion, allocate

VECTORS = json.loads((Path(__file__).parent / "vectors/cold_start.json").read_text("utf-8"))
METHODS = ("stratified", "low_discrepancy")


def from_vector(case, method):
    request = [Suggestion(id=i, expert=e, rank=r) for i, e, r in case["proposals"]]
    index = case["decision_index"]
    return allocate(request, slots=case["slots"], method=method, decision_index=index)


def lanes(**sizes):
    return [
        Suggestion(id=f"{name}{rank}", expert=name, rank=rank)
        for name, size in sizes.items()
        for rank in range(1, size + 1)
    ]


def decide(request, **options):
    defaults = {"slots": 2, "method": "low_discrepancy", "decision_index": 1}
    return allocate(request, **defaults | options)


@pytest.mark.parametrize("method", METHODS)
def test_every_vector_is_reproduced(method):
    assert len(VECTORS["cases"]) == 200
    for case in VECTORS["cases"]:
        made = from_vector(case, method)
        got = {"quotas": made.quotas, "selected": made.selected}
        assert got == case["expected"][method], case["id"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", VECTORS["refused"], ids=lambda case: case["why"])
def test_what_the_vectors_refuse_is_refused(case, method):
    with pytest.raises(InputError):
        from_vector(case, method)


def test_one_slot_visits_six_ranks_in_low_discrepancy_order():
    members = [decide(lanes(a=6), slots=1, decision_index=d).members[0] for d in range(1, 8)]
    assert [member.rank for member in members] == [1, 4, 2, 5, 3, 6, 1]
    assert [member.place for member in members] == [0, 3, 1, 4, 2, 5, 0]


def test_left_alone_the_rule_rewards_flooding():
    made = decide(lanes(flood=100, a=10, b=10, c=10), slots=20)
    assert made.quotas == {"flood": 17, "a": 1, "b": 1, "c": 1}


def test_coverage_counts_the_labels_of_the_selected_only():
    request = [
        Suggestion(id="1", expert="a", rank=1, role="explore", parent="p", cell="x"),
        Suggestion(id="2", expert="a", rank=2, role="other", parent="q", scale="large"),
        Suggestion(id="3", expert="b", rank=1, role="mutate", parent="p"),
    ]
    expected = {"experts": 2, "roles": 2, "parents": 1, "scales": 0, "cells": 1}
    assert decide(request).coverage.to_json() == expected


def test_the_address_binds_every_part_of_the_request():
    request = lanes(a=3, b=2)
    edits = [{"rank": 9}, *({name: "z"} for name in ("id", "config", "role", "parent", "cell"))]
    others = [[*request[:-1], replace(request[-1], **edit)] for edit in edits]
    options = [{}, {"scope": "eu"}, {"decision_index": 7}, {"method": "stratified"}, {"slots": 3}]
    made = [*map(decide, others), *(decide(request, **each) for each in options)]
    assert len({each.address for each in made}) == len(made)
    assert decide(request).address.startswith("4eb8fe2c4a49f8f66108796e")
    for other in others:
        with pytest.raises(InputError, match="differs in request"):
            decide(request).check(other)


@pytest.mark.parametrize(
    "edit", [{"quotas": {"a": 2, "b": 0}}, {"version": 2}, {"scope": "us"}, {"decision_index": 2}]
)
def test_an_altered_record_fails_its_check(edit):
    altered = Allocation.model_validate(decide(lanes(a=3, b=2)).to_json() | edit)
    with pytest.raises(InputError, match="does not follow"):
        altered.check(lanes(a=3, b=2))


def test_wrong_requests_say_what_is_wrong():
    with pytest.raises(InputError, match="2 suggestions have the config 'c'"):
        decide([replace(each, config="c") for each in lanes(a=1, b=1)])
    with pytest.raises(InputError, match="'random' is unknown"):
        decide(lanes(a=2), method="random")
    with pytest.raises(InputError, match="is not a Suggestion"):
        decide([("p1", "a", 1)])
    with pytest.raises(InputError, match="expert is ''"):
        Suggestion(id="p1", expert="", rank=1)


@given(
    st.dictionaries(st.sampled_from("abcde"), st.integers(1, 12), min_size=1),
    st.sampled_from(METHODS),
    st.integers(1, 10**12),
    st.randoms(use_true_random=False),
)
def test_invariants(sizes, method, index, rng):
    request = lanes(**sizes)
    options = {"slots": rng.randint(1, len(request)), "method": method, "decision_index": index}
    made = allocate(request, **options)
    assert len(set(made.selected)) == sum(made.quotas.values()) == options["slots"]
    assert made.coverage.experts == min(options["slots"], len(sizes))

    rng.shuffle(request)
    stored = Allocation.model_validate_json(json.dumps(made.to_json(), sort_keys=True))
    stored.check(request)
    assert allocate(request, **options).address == stored.address == made.address

    # Ranks are never compared across experts, so stretching one expert's changes nothing.
    stretched = [replace(s, rank=100 * s.rank) if s.expert == min(sizes) else s for s in request]
    assert allocate(stretched, **options).selected == made.selected


def test_up_to_eight_parents_count_in_coverage_and_in_the_request():
    def allocated(**labels):
        request = [
            Suggestion(id="a", expert="e", rank=1, **labels),
            Suggestion(id="b", expert="e", rank=2, parent="p0"),
        ]
        return allocate(request, slots=2, method="stratified", decision_index=1)

    eight = [f"p{number}" for number in range(8)]
    assert allocated(parents=eight).coverage.parents == 8
    assert allocated(parent="p9", parents=["p0", "p1", "p1"]).coverage.parents == 3
    assert allocated(parents=eight) == allocated(parents=eight[::-1])
    assert allocated(parents=eight).request != allocated(parents=eight[1:]).request
    with pytest.raises(InputError, match="9 parents, and at most 8"):
        allocated(parent="p8", parents=eight)
    with pytest.raises(InputError, match="list of ids"):
        allocated(parents="p0")
