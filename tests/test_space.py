import json
import math
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    computed_field,
    conint,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from fairtrial.core.errors import InputError
from fairtrial.core.space import Log, Rejected, Space, diff, patch


class Tone(Enum):
    PLAIN = "plain"
    WARM = "warm"


class Rerank(BaseModel):
    depth: int = Field(2, ge=1, le=3)
    model: Literal["a", "b"]


class Dense(BaseModel):
    kind: Literal["dense"] = "dense"
    width: Literal[64, 128] = 64


class Sparse(BaseModel):
    kind: Literal["sparse"] = "sparse"
    stem: bool = True


class Finite(BaseModel):
    tone: Tone = Tone.PLAIN
    model: Literal["small"] | Literal["large", "small"] = "large"
    cap: int | None = Field(None, gt=0, lt=16, multiple_of=5)
    rerank: Rerank | None = None
    index: Dense | Sparse = Field(Sparse(), discriminator="kind")


class Wide(Finite):
    temperature: float = Field(0, ge=0, le=2)
    rate: Annotated[float, Field(ge=1e-5, le=1), Log] = 0.01
    prompt: str = "Answer."
    seed: int = 7
    region: Literal["eu", "us"] = Field("eu", frozen=True)
    key: SecretStr = SecretStr("sk-hush")


def one(annotation, default):
    return Space(create_model("One", x=(annotation, default))())


def draws(space, count=2000):
    return [space.at([(n + 0.5) / count])["x"] for n in range(count)]


def test_dimensions_and_fixed_fields():
    space = Space(Wide())
    assert [each.path for each in space.dimensions] == [
        *("tone", "model", "cap", "rerank", "rerank.depth", "rerank.model"),
        *("index", "index.stem", "index.width", "temperature", "rate"),
    ]
    assert {path: why.split()[:2] for path, why in space.fixed.items()} == {
        "prompt": ["free", "text,"],
        "seed": ["a", "number"],
        "region": ["frozen,", "so"],
        "key": ["secret,", "so"],
    }
    assert space.size == math.inf


def test_a_finite_space_lists_each_config_once():
    space = Space(Finite())
    assert space.size == 2 * 2 * 4 * 7 * 4
    dumps = [space.nth(index) for index in range(space.size)]
    assert all(space.settle(dump) == dump for dump in dumps)
    ids = {space.id(dump) for dump in dumps}
    assert len(ids) == space.size
    assert space.baseline_id in ids


WIDE = Space(Wide())


@given(st.lists(st.floats(0, 1), min_size=11, max_size=11))
def test_any_point_is_a_config_that_survives_json(point):
    dump = WIDE.at(point)
    config = WIDE.load(json.loads(json.dumps(dump, sort_keys=True)))
    assert WIDE.id(WIDE.dump(config)) == WIDE.id(dump)
    assert (config.region, config.key.get_secret_value()) == ("eu", "sk-hush")
    baseline = WIDE.dump(WIDE.baseline)
    assert patch(baseline, {path: new for path, _, new in diff(baseline, dump)}) == dump


@pytest.mark.parametrize(
    ("annotation", "default", "values"),
    [
        (bool | None, None, {False, True, None}),
        (int, Field(2, gt=1, lt=5), {2, 3, 4}),
        (conint(ge=-4, le=4, multiple_of=3), 0, {-3, 0, 3}),
        (float, Field(0.1, gt=0, le=0.3, multiple_of=0.1), {0.1, 0.2, 0.3}),
        (Annotated[int, Field(ge=1, le=2)] | Literal["auto"], "auto", {1, 2, "auto"}),
        (str | None, "Be brief.", {None, "Be brief."}),
        (int | None, 500, {None, 500}),
        (Literal[Tone.PLAIN, Tone.WARM], Tone.WARM, {"plain", "warm"}),
        (Literal[0.5, math.inf], math.inf, {0.5, "inf"}),
    ],
)
def test_the_values_of_a_field(annotation, default, values):
    space = one(annotation, default)
    assert space.size == len(values)
    assert set(draws(space)) == values
    assert {space.settle({"x": each})["x"] for each in values} == values


def test_integers_are_drawn_evenly_ends_included():
    assert set(Counter(draws(one(int, Field(1, ge=1, le=4)))).values()) == {500}


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (Annotated[float, Field(ge=1, le=10_000), Log], 1),
        (float, Field(1, ge=1, le=10_000, json_schema_extra={"log": True})),
        (Annotated[float, Field(ge=1, le=10_000), Log] | None, 1),
    ],
)
def test_a_log_scale_is_even_in_ratios_and_readable(annotation, default):
    values = [each for each in draws(one(annotation, default)) if each is not None]
    assert np.quantile(values, [0.25, 0.5, 0.75]) == pytest.approx([10, 100, 1000], rel=0.02)
    assert all(float(f"{each:.3g}") == each for each in values)


@given(st.floats(1e-9, 1e9), st.floats(1e-6, 1e6), st.booleans(), st.floats(0, 1))
def test_floats_stay_inside_open_bounds(low, ratio, log, u):
    high = low * (1 + ratio)
    field = Field((low + high) / 2, gt=low, lt=high, json_schema_extra={"log": log})
    space = one(float, field)
    assert low < space.at([0])["x"] <= space.at([u])["x"] <= space.at([1])["x"] < high
    assert space.at([0.25]) != space.at([0.75])


def test_a_log_scale_needs_a_positive_bound():
    with pytest.raises(InputError, match=r"'x' is on a log scale.*lower bound is 0"):
        one(Annotated[float, Field(gt=0, le=1), Log], 0.5)


class Awkward(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel)
    top_k: int = Field(8, ge=1, le=20)
    depth: int = Field(1, ge=1, le=3, validation_alias=AliasPath("deep", 0))
    tone: Tone = Tone.PLAIN
    stops: tuple[str, ...] = ("\n",)
    tools: frozenset[str] = frozenset("cab")
    folder: Path = Path("docs")
    url: HttpUrl = HttpUrl("http://127.0.0.1/v1")
    wait: timedelta = timedelta(seconds=3)
    price: Decimal = Decimal("0.10")
    weights: dict[int, float] = Field({1: 0.5})

    @computed_field
    def twice(self) -> int:
        return 2 * self.top_k

    @field_serializer("top_k")
    def _shown(self, value):
        return f"top {value}"


def test_aliases_strictness_serializers_and_computed_fields_round_trip():
    space = Space(Awkward(topK=3))
    assert space.load(space.dump(space.baseline)) == space.baseline
    changed = Awkward(topK=5, deep=[2], tone=Tone.WARM, stops=("a",), folder=Path("x"), weights={})
    dump = space.settle(changed)
    assert (dump["top_k"], dump["tools"], "twice" in dump) == (5, ["a", "b", "c"], False)
    assert space.load(json.loads(json.dumps(dump))) == changed


def test_extra_fields_subclasses_and_recursion_round_trip():
    class Stemmer(Sparse):
        language: Literal["en", "de"] = "en"

    class Chain(BaseModel, extra="allow"):
        index: Sparse = Sparse()
        then: "Chain | None" = None

    space = Space(Chain(index=Stemmer(), then=Chain(), note="kept"))
    assert space.load(space.dump(space.baseline)) == space.baseline
    config = space.load(space.settle({"index.language": "de", "then": None}))
    assert config == Chain(index=Stemmer(language="de"), note="kept")


def test_a_model_that_cannot_be_drawn_is_left_to_experts():
    class Critic(BaseModel):
        prompt: str
        harsh: bool = False

    space = one(Critic | None, None)
    assert (space.dimensions, space.size, list(space.fixed)) == ((), 1, ["x"])
    assert space.settle({"x.prompt": "Check."}) == {"x": {"prompt": "Check.", "harsh": False}}


def test_changes_may_be_nested_dotted_or_python_values():
    space = Space(Finite(rerank=Rerank(model="b")))
    expected = space.dump(Finite(tone=Tone.WARM, rerank=Rerank(model="b", depth=3)))
    assert space.settle({"tone": "warm", "rerank": {"depth": 3}}) == expected
    assert space.settle({"tone": Tone.WARM, "rerank.depth": np.int64(3)}) == expected
    assert space.settle({"index": {"kind": "dense"}})["index"] == {"kind": "dense", "width": 64}


def test_the_id_is_of_the_validated_config():
    class Tidy(BaseModel):
        rerank: bool = False
        depth: int = Field(1, ge=1, le=9)
        temperature: float = Field(0, ge=0, le=1)  # an int, until it is validated

        @model_validator(mode="after")
        def _unused(self):
            self.depth = self.depth if self.rerank else 1
            return self

    space = Space(Tidy())
    dumps = [space.dump(Tidy()), space.settle({"depth": 5}), space.settle({"temperature": -0.0})]
    assert {space.id(dump) for dump in dumps} == {space.baseline_id}


@pytest.mark.parametrize("kind", [ValueError, AssertionError, KeyError, InputError])
def test_a_validator_rejects_by_raising_anything(kind):
    class Picky(BaseModel):
        fast: bool = False

        @model_validator(mode="after")
        def _never_fast(self):
            if self.fast:
                raise kind("too hasty")
            return self

    with pytest.raises(Rejected, match="too hasty"):
        Space(Picky()).load({"fast": True})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"cap": 7}, "cap: Input should be a multiple of 5"),
        ({"modle": "small"}, "modle is not a field; those of Wide are tone, model"),
        ({"rerank.dept": 1}, "rerank.dept is not a field"),
        ({"region": "us"}, "region is frozen"),
        ({"key": "sk-other"}, "key is secret"),
        ({"prompt": object()}, "cannot be written as JSON"),
        (Wide().model_copy(update={"temperature": 9}), "less than or equal to 2"),
        (Dense(), "it is a Dense, not a Wide"),
        ("small", "it is a str"),
    ],
)
def test_what_is_not_in_the_space(config, message):
    with pytest.raises(Rejected, match=message):
        WIDE.settle(config)


def test_a_validator_that_never_settles():
    class Growing(BaseModel):
        prompt: str = ""

        @field_validator("prompt")
        @classmethod
        def _longer(cls, value):
            return value and value + "!"

    with pytest.raises(InputError, match="prompt is 'Go!', but comes back as 'Go!!'"):
        Space(Growing(prompt="Go"))
    with pytest.raises(Rejected, match="changes prompt again"):
        Space(Growing()).settle({"prompt": "Go"})


class Provider(BaseModel):
    name: str = "a"
    token: SecretStr = SecretStr("hush-1")


class Private(BaseModel):
    fast: bool = False
    key: SecretStr | None = "hush-2"  # a default is not validated
    main: Provider = Provider()
    spares: list[Provider] = Field([Provider()])
    headers: dict[str, SecretStr] = Field({"auth": SecretStr("hush-3")})
    internal: str = Field("hush-4", exclude=True)
    hook: Callable = Field(len, exclude=True)


def test_secrets_reach_no_dump_or_error_and_are_restored():
    space = Space(Private())
    dump = space.settle({"fast": True, "main": {"name": "b"}})
    with pytest.raises(Rejected) as caught:
        space.load({"fast": "maybe"})
    shown = [dump, space.describe(), traceback.format_exception(caught.value)]
    assert "hush" not in json.dumps(shown)
    config = space.load(dump)
    secrets = config.main.token, config.key, config.headers["auth"], config.spares[0].token
    assert [each.get_secret_value()[-1] for each in secrets] == list("1231")
    assert (config.main.name, config.internal, config.hook) == ("b", "hush-4", len)
    with pytest.raises(Rejected, match="spares is secret"):
        space.settle({"spares": [Provider(name="b")]})  # the mask would become its token


def test_a_new_secret_keeps_the_id_and_a_new_excluded_value_does_not():
    id = Space(Private()).baseline_id
    assert Space(Private(key="rotated")).baseline_id == id
    assert Space(Private(internal="other")).baseline_id != id


def test_configs_share_no_lists():
    space = one(list[str], ["a"])
    space.load({}).x.append("b")
    assert space.load({}).x == space.baseline.x == ["a"]


@dataclass
class Plain:
    k: int = 1


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (Finite, r"the class Finite.*Finite\(\)"),
        ({"k": 1}, "is a dict.*pydantic model"),
        (Plain(), "is a Plain.*pydantic model"),
        (create_model("M", k=(int, Field(0, ge=1, le=3)))(), "k: Input should be greater"),
        (create_model("M", hook=(Callable, len))(), "'hook' of M holds a builtin"),
    ],
)
def test_a_wrong_baseline_gets_a_clear_error(baseline, message):
    with pytest.raises(InputError, match=message):
        Space(baseline)


def test_the_description_follows_content_and_not_names():
    def described(name="A", default=2, **bounds):
        model = create_model(name, __module__=name, k=(int, Field(default, ge=1, **bounds)))
        return json.dumps(Space(model()).describe())

    assert described(le=5) == described("B", le=5)
    assert len({described(le=5), described(le=6), described(default=3, le=5), described()}) == 4
    assert Space.id({"k": 1}).startswith("a90a9ed9b427132c7b4c3317")


def test_diff():
    a = {"k": 1, "r": {"d": 1, "m": "a"}, "o": None, "w": {"a.b": 1}}
    b = {"k": True, "r": {"d": 2, "m": "a"}, "o": {"d": 1}, "w": {"a.b": 2}}
    assert diff(a, b) == [
        ("k", 1, True),
        ("r.d", 1, 2),
        ("o", None, {"d": 1}),
        ("w", {"a.b": 1}, {"a.b": 2}),
    ]
