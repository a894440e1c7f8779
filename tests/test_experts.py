import itertools
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, model_validator

from fairtrial.core.draws import study_stream
from fairtrial.core.errors import InputError, StudyError
from fairtrial.core.goal import Goal
from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.space import Space, diff, patch
from fairtrial.search import (
    Crossover,
    Idea,
    Mutation,
    Shortlist,
    SpaceFilling,
    default_experts,
)
from fairtrial.search.admission import admit
from fairtrial.search.experts.panel import check_experts, consult
from fairtrial.search.tally import Tally
from fairtrial.search.trials import ExpertRequest

GOAL = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)


class Rerank(BaseModel):
    depth: int = Field(2, ge=1, le=30)


class Config(BaseModel):
    model: Literal["small", "medium", "large"] = "large"
    top_k: int = Field(8, ge=1, le=20)
    temperature: float = Field(0.0, ge=0, le=1)
    rerank: Rerank | None = None
    prompt: str = "Answer. " * 200

    @model_validator(mode="after")
    def _fits(self):
        if self.model == "small" and self.top_k > 10:
            raise ValueError("small cannot read so much")
        return self


SPACE = Space(Config())
LEADERS = [
    Config(model="small", top_k=3, temperature=0.5, rerank=Rerank(depth=9), prompt="Be brief."),
    Config(model="medium", top_k=17, temperature=0.9),
]


@dataclass
class Saying:
    name: str
    answer: Any

    def suggest(self, brief):
        return self.answer(brief) if callable(self.answer) else self.answer


def id_of(space=SPACE, **changes):
    return space.id(space.settle(changes))


def ask(*experts, space=SPACE, leaders=(), tried=(), index=1, seed=0, count=4):
    dumps = [space.dump(config) for config in (space.baseline, *leaders)]
    entrants = [Entrant(id=space.id(dump), config=dump, expert="", credit={}) for dump in dumps]
    standings = [Tally().estimate(entrant, tasks=0) for entrant in entrants]
    request = ExpertRequest(index, count, standings, {*tried, *(e.id for e in standings)}, list)
    return consult(experts, request, space=space, goal=GOAL, stream=study_stream(seed))


def configs(offer):
    assert [advice.error for advice in offer.advice if advice.error] == []
    return [patch(offer.baseline, o.changes) for advice in offer.advice for o in advice.offered]


def enter(offer, slots=3, tried=(), index=1, turn=0):
    return admit(offer, slots=slots, tried=tried, stream=study_stream(0), index=index, turn=turn)


@pytest.mark.slow
@given(st.integers(0, 2**32), st.integers(1, 1000))
def test_built_in_experts_offer_only_valid_new_configs_and_repeat_themselves(seed, index):
    options = {"leaders": LEADERS, "seed": seed, "index": index}
    offer = ask(*default_experts(), **options)
    assert all(advice.offered and not advice.invalid + advice.repeated for advice in offer.advice)
    for dump in configs(offer):
        assert Config(**dump) not in [Config(), *LEADERS]
    # No expert's draws depend on the others, or on what it was asked before.
    assert ask(*default_experts()[::-1], **options).advice == offer.advice[::-1]
    first = {each.id for advice in offer.advice for each in advice.offered}
    for advice in ask(*default_experts(), tried=first, **options).advice:
        assert not advice.repeated
        assert first.isdisjoint(each.id for each in advice.offered)


def test_seed_and_index_move_the_draws():
    offers = [ask(SpaceFilling(), seed=seed, index=index) for seed in (0, 1) for index in (1, 2)]
    assert len({each.id for offer in offers for each in offer.advice[0].offered}) == 16


def test_space_filling_puts_one_draw_in_each_stratum():
    class Square(BaseModel):
        x: int = Field(0, ge=0, le=999)
        y: int = Field(0, ge=0, le=999)

    dumps = configs(ask(SpaceFilling(), space=Space(Square()), count=10))
    for axis in "xy":
        assert sorted(dump[axis] // 100 for dump in dumps) == list(range(10))


@pytest.mark.slow
def test_space_filling_exhausts_a_space_whose_validator_rejects_nearly_all():
    class Diagonal(BaseModel):
        x: int = Field(0, ge=0, le=29)
        y: int = Field(0, ge=0, le=29)

        @model_validator(mode="after")
        def _on_it(self):
            assert self.x == self.y
            return self

    space, tried = Space(Diagonal()), set()
    for index in range(1, 9):
        offered = ask(SpaceFilling(), space=space, tried=tried, index=index).advice[0].offered
        assert len(offered) == min(4, 29 - len(tried))
        tried |= {each.id for each in offered}
    assert tried == {id_of(space, x=n, y=n) for n in range(1, 30)}
    last = ask(*default_experts(), space=space, tried=tried, index=9)
    assert (configs(last), enter(last)) == ([], None)


@pytest.mark.parametrize(("of", "parents"), [("baseline", [Config()]), ("leaders", LEADERS)])
def test_mutation_stays_near_its_parent_and_reaches_every_field(of, parents):
    by_id = {SPACE.id(SPACE.dump(each)): SPACE.dump(each) for each in parents}
    paths, sizes, used = set(), Counter(), Counter()
    for index in range(1, 41):
        offer = ask(Mutation(of), leaders=LEADERS, index=index)
        for each, dump in zip(offer.advice[0].offered, configs(offer), strict=True):
            changes = diff(by_id[each.parent], dump)
            paths |= {path for path, _, _ in changes}
            sizes[len(changes)] += 1
            used[each.parent] += 1
    nested = {"rerank.depth"} if of == "leaders" else set()
    assert paths == {"model", "top_k", "temperature", "rerank"} | nested
    assert sizes[1] > sizes.total() / 2
    assert [id for id, _ in used.most_common()] == list(by_id)


def test_a_small_mutation_of_ordered_choices_takes_a_neighbour():
    class Capped(BaseModel):
        cap: Literal[5, 90, 10, 60, 20, 40, None] = 20

    space = Space(Capped())
    offered = [ask(Mutation(), space=space, index=i, count=1).advice[0].offered for i in range(80)]
    assert {o.changes["cap"] for (o,) in offered if o.scale == "small"} == {10, 40}
    assert {o.changes["cap"] for (o,) in offered} == {5, 10, 40, 60, 90, None}


def test_crossover_takes_every_value_from_a_parent_text_included():
    assert configs(ask(Crossover())) == []
    a, b = SPACE.dump(Config()), SPACE.dump(LEADERS[0])
    children = configs(ask(Crossover(), leaders=LEADERS[:1], count=20))
    assert len(children) == 20
    assert all(child[name] in (a[name], b[name]) for child in children for name in a)
    assert {child["prompt"] for child in children} == {a["prompt"], b["prompt"]}


def test_a_shortlist_is_offered_in_order_until_all_of_it_is_tried():
    shortlist = Shortlist(iter([Config(top_k=1), {}, {"top_k": 2}, {"top_k": 3}]))
    assert shortlist.check(SPACE) == [id_of(top_k=k) for k in (1, 8, 2, 3)]
    assert [dump["top_k"] for dump in configs(ask(shortlist, count=2))] == [1, 2]
    tried = {id_of(top_k=1), id_of(top_k=2)}
    assert [dump["top_k"] for dump in configs(ask(shortlist, count=2, tried=tried))] == [3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Shortlist([{}, {"model": "small", "top_k": 20}])], "Entry 2.*cannot read"),
        (lambda: [Shortlist({"top_k": 2})], "must be a list"),
        (lambda: [Mutation("best")], "Use 'baseline' or 'leaders'"),
        (lambda: [Mutation], "is not an expert"),
        (lambda: [Saying("", [])], "name of the expert Saying"),
        (lambda: [Crossover(), Saying("crossover", [])], "2 experts are named 'crossover'"),
    ],
)
def test_wrong_experts_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        check_experts(make(), SPACE)


def test_invalid_and_repeated_suggestions_are_dropped_and_counted():
    wrong = {"model": "small", "top_k": 11}
    said = [wrong, {"top_k": 2}, Config(top_k=2), {}, {"top_k": 3}, wrong, 7]
    said.append(Idea({"prompt": "Hi."}, role="rewrite"))
    (advice,) = ask(Saying("a", said), tried={id_of(top_k=3)}).advice
    assert [(o.changes, o.role) for o in advice.offered] == [
        ({"top_k": 2}, None),
        ({"prompt": "Hi."}, "rewrite"),
    ]
    assert (advice.invalid, advice.repeated, len(advice.messages)) == (3, 3, 2)
    assert advice.messages[0] == "small cannot read so much"


def test_a_failing_expert_is_recorded_and_the_rest_are_heard():
    def halfway(brief):
        yield {"top_k": 2}
        raise RuntimeError("no reply")

    experts = [
        Saying("halfway", halfway),
        Saying("single", {"top_k": 2}),
        Saying("careless", lambda brief: [brief.space.load({"top_k": 0})]),
        Saying("endless", itertools.repeat({})),
        SpaceFilling(),
    ]
    advice = ask(*experts).advice
    assert [len(each.offered) for each in advice] == [1, 0, 0, 0, 4]
    kinds = [each.error and each.error.split(":")[0] for each in advice]
    assert kinds == ["RuntimeError", "TypeError", "Rejected", None, None]


def test_a_fairtrial_error_from_an_expert_stops_the_study():
    def broke(brief):
        raise StudyError("The key was refused.")

    with pytest.raises(StudyError):
        ask(Saying("a", broke))


def lane(name, start, size):
    return Saying(name, [{"temperature": (start + n) / 1000} for n in range(1, size + 1)])


def test_flooding_gains_nothing():
    offer = ask(lane("flood", 0, 100), lane("a", 200, 4), lane("b", 300, 4), lane("c", 400, 4))
    assert set(enter(offer, slots=8).allocation.quotas.values()) == {2}


def test_equal_configs_merge_by_a_draw_and_credit_everyone():
    shared = {"top_k": 2}
    offer = ask(Saying("a", [shared]), Saying("b", [{"top_k": 3}, {"top_k": 4}, shared]))
    backwards = Offer(baseline=offer.baseline, advice=offer.advice[::-1])
    owners = Counter()
    for index in range(1, 201):
        admission = enter(offer, slots=9, index=index)
        assert admission == enter(backwards, slots=9, index=index)
        (entrant,) = (each for each in admission.entrants if each.id == id_of(**shared))
        assert entrant.credit == {"a": 1, "b": 3}
        owners[entrant.expert] += 1
    assert 75 < owners["a"] < 125  # by rank it would be 200


@given(st.lists(st.integers(0, 4), min_size=1, max_size=7).filter(any), st.integers(1, 4))
def test_no_expert_starves(sizes, slots):
    offer = ask(*(lane(f"e{n}", 10 * n, size) for n, size in enumerate(sizes)))
    turn, served = 0, set()
    for index in range(1, -(-len(sizes) // slots) + 1):
        entrants = enter(offer, slots=slots, index=index, turn=turn).entrants
        assert len(entrants) == min(slots, sum(sizes))
        served |= {each.expert for each in entrants}
        turn += len(entrants)
    assert served == {f"e{n}" for n, size in enumerate(sizes) if size}


def test_what_was_tried_since_the_offer_is_not_admitted():
    offer = ask(Saying("a", [{"top_k": 2}, {"top_k": 3}]))
    assert enter(offer, tried={id_of(top_k=2)}).allocation.selected == [id_of(top_k=3)]
    assert enter(offer, tried={id_of(top_k=2), id_of(top_k=3)}) is None


def test_a_journaled_offer_is_compact_and_admits_the_same():
    offer = ask(*default_experts(), leaders=LEADERS)
    text = json.dumps(offer.to_json(), sort_keys=True)
    assert text.count(Config().prompt) == 1
    assert "invalid" not in text
    admission = enter(Offer.model_validate_json(text), slots=16)
    assert admission == enter(offer, slots=16)
    for entrant in admission.entrants:
        assert SPACE.id(entrant.config) == SPACE.id(SPACE.dump(SPACE.load(entrant.config)))
        assert SPACE.id(entrant.config) == entrant.id
