"""What a step promises inside one study."""

import asyncio
import dataclasses
import enum
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator
from simulated import WORLD, Config, agent, decided, price, study, tasks

import fairtrial as ft
from fairtrial.core import loop
from fairtrial.identity import identify
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter
from fairtrial.steps.cache import StepCache
from fairtrial.store import Store

NONE, PARAM = ft.SeedSource.NONE, ft.SeedSource.PARAM
EXECUTOR, KEYED = ft.SeedSource.EXECUTOR, ft.SeedSource.KEYED


@pytest.fixture
def within(tmp_path):
    """Calls a function as a run would. `within.reopen()` forgets all but the store."""
    with Store(tmp_path / "steps") as store:

        def call(work, task="t", repetition=0, seed=0, limits=None):
            stream = ("sha256-u53-v1", "e", 0, seed)
            call.meter = Meter(limits)
            with inside(
                Attempt(call.meter, stream, task, repetition, step_cache=call.step_cache)
            ) as frame:
                call.frame = frame
                return work()

        def reopen():
            store.write(results=call.step_cache.drain())
            call.step_cache = StepCache(store, "auto", identify)

        call.step_cache, call.reopen = StepCache(store, "auto", identify), reopen
        yield call


def ran(world):
    return len(world.calls)


def note(name="call"):
    WORLD.get().calls.append(name)
    return len(WORLD.get().calls)


@ft.step
def ask(prompt, temperature=1.0):
    ft.charge(cost_usd=0.25, model_calls=1)
    return note()


T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Page(BaseModel, Generic[T]):
    items: list[T]
    colour: Colour = Colour.RED
    title: str = ""

    @field_validator("title")
    @classmethod
    def exclaim(cls, title):
        return title + "!"


@dataclasses.dataclass(frozen=True, slots=True)
class Span:
    ends: tuple
    page: Page | None = None


class Hit(NamedTuple):
    name: str
    score: float


VALUES = [
    {"b": [1, 2.0, None, True], "a": "\0\ud800é", "\0": {"\0": ["tuple", []]}},
    {1: (2, (3,)), (4, 5): b"\xff"},
    [{1, 2}, frozenset("a"), Counter("aab"), 10**30, float("inf"), -0.0, 1j, Decimal("0.10")],
    [date(2026, 1, 2), datetime(2026, 1, 2, tzinfo=UTC), timedelta(3), Path("a/b")],
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("UTC")),
    np.arange(6, dtype=">f4").reshape(2, 3).T,
    np.array([(1, "ab")], dtype=[("n", "i2"), ("s", "U2")]),
    [np.empty((0, 3)), np.array(2), np.float32(0.1), np.str_("x"), np.datetime64("2026-01")],
    Span((1, [2]), Page[int](items=[1], title="once")),
    [Hit("a", 0.5), Colour.RED, ft.Outcome(quality=1, metrics={"x": 2})],
]


@pytest.mark.parametrize("index", range(len(VALUES)))
def test_a_hit_and_a_miss_return_equal_values_of_one_type(within, world, index):
    @ft.step
    def make():
        note()
        return WORLD.get().value

    world.value = VALUES[index]
    miss = within(make)
    within.reopen()
    assert repr(within(make)) == repr(miss) == repr(VALUES[index])
    assert type(miss) is type(VALUES[index]) and ran(world) == 1


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | LEAVES, inner),
    max_leaves=8,
)


@given(TREES, TREES)
def test_values_survive_and_different_arguments_never_share_a_text(a, b):
    code = StepCache(None, "auto", identify).implementations
    assert repr(code.decode(code.results.text(a), identify(note))) == repr(a)
    assert (code.arguments.text(a) == code.arguments.text(b)) == (repr(a) == repr(b))


def test_mutating_a_result_cannot_harm_the_store(within):
    @ft.step(seed=NONE)
    def make():
        return {"list": [1], "array": np.zeros(2)}

    for _ in range(3):
        value = within(make)
        assert value["list"] == [1] and not value["array"].any()
        value["list"].append(2)
        value["array"] += 1


def test_a_value_with_no_stored_form_is_named_even_if_the_agent_swallows_it(tmp_path):
    @ft.step
    def make():
        return {"deep": [threading.Lock()]}

    def act(config, task):
        try:
            make()
        except Exception:
            return 0.0

    with pytest.raises(ft.InputError, match=r"make returned <unlocked .*lock.*Return JSON values"):
        study(tmp_path, act).search()


def test_an_opaque_argument_is_refused_unless_ignored(within, world):
    def work(log, text):
        return note()

    with pytest.raises(ft.InputError, match=r"argument log.*ignore=\['log'\]"):
        within(lambda: ft.step(work)(object(), "a"))
    quiet = ft.step(ignore=["log"])(work)
    assert within(lambda: quiet(object(), "a")) == within(lambda: quiet(object(), "a"))


def test_defaults_and_keywords_make_one_key(within, world):
    for call in (lambda: ask("p"), lambda: ask("p", 1.0), lambda: ask(temperature=1.0, prompt="p")):
        assert within(call) == 1
    assert within(lambda: ask("p", 1)) == 2


def test_a_hit_adds_its_cost_and_calls_and_nothing_to_spend(within):
    within(lambda: ask("p"))
    assert within.meter.spend == Decimal("0.25")
    within(lambda: ask("p"))
    assert within.meter.used == {"cost_usd": Decimal("0.25"), "model_calls": 1}
    assert within.meter.spend == 0


def test_a_hit_adds_its_duration_and_overlapping_steps_count_once(within):
    @ft.step
    async def slow(n):
        await asyncio.sleep(0.05)

    async def several():
        return await asyncio.gather(*map(slow, range(4)))

    began = time.perf_counter()
    within(lambda: asyncio.run(several()))
    wall = time.perf_counter() - began
    within(lambda: asyncio.run(several()))
    assert 0.045 < within.meter.replayed_seconds <= wall
    assert within.frame.skipped_seconds > 0


def test_votes_and_repetitions_each_make_a_call_and_a_second_run_makes_none(within, world):
    def votes():
        return [ask("p") for _ in range(5)]

    first = [within(votes, repetition=r) for r in range(5)]
    assert ran(world) == 25
    within.reopen()
    assert [within(votes, repetition=r, seed=9) for r in range(5)] == first
    within(votes, task="other")
    assert ran(world) == 30


def test_identical_calls_stay_distinct_through_a_reused_outer_step(within, world):
    @ft.step
    def outer():
        return ask("p")

    assert within(outer) == 1
    assert within(lambda: (outer(), ask("p"), outer())) == (1, 2, 3)
    assert within(lambda: (ask("p"), outer())) == (1, 2)
    assert ran(world) == 3


def test_pure_and_seeded_steps_are_shared_across_tasks(within, world):
    pure = ft.step(seed=NONE)(lambda text: note())
    seeded = ft.step(seed=PARAM)(lambda seed: note())
    results = {
        within(lambda: (pure("a"), seeded(1)), t, r, s) for t in "ab" for r, s in enumerate((3, 4))
    }
    assert results == {(1, 2)} and within(lambda: seeded(2)) == 3


@pytest.mark.parametrize("work", [lambda: ft.draw("x"), ft.repetition, ft.stream, lambda: ask("p")])
@pytest.mark.parametrize("seed", [NONE, PARAM])
def test_a_shared_step_may_not_reach_for_luck(within, seed, work):
    shared = ft.step(seed=seed)(lambda seed: work())
    with pytest.raises(ft.InputError, match=f"seed={seed.name}"):
        within(lambda: shared(1))


def test_an_executor_step_gets_a_generator_from_its_own_key(within):
    @ft.step(seed=EXECUTOR)
    def noise(size, *, rng):
        return rng.random()

    first = within(lambda: (noise(1), noise(2), noise(1)))
    others = [within(lambda: noise(1), **place) for place in ({"task": "u"}, {"seed": 1})]
    within.step_cache = StepCache(None, "auto", identify)
    assert within(lambda: (noise(2), noise(1))) == (first[1], first[0])
    assert len({*first, *others}) == 5 and 0 <= noise(1) < 1


def test_a_keyed_step_depends_on_the_stream_and_its_coordinates_alone(within, world):
    @ft.step(seed=KEYED)
    def rows(ids):
        note()
        return ft.keyed_uniform(stream=ft.stream(), keys=[(i,) for i in ids]).tolist()

    both = within(lambda: rows([1, 2]))
    assert within(lambda: rows([1, 2]), task="other") == both and ran(world) == 1
    assert within(lambda: rows([2])) == both[1:] != within(lambda: rows([2]), seed=1)


@pytest.mark.parametrize("seed", [KEYED, ft.SeedSource.EXTERNAL])
def test_a_step_that_draws_is_served_only_to_the_same_luck(within, world, seed):
    inner = ft.step(seed=KEYED)(lambda: (note(), ft.draw("x"))[1])
    outer = ft.step(seed=seed)(lambda: inner())
    for _ in range(2):
        for place in ({}, {"seed": 1}, {"task": "u"}, {"repetition": 1}):
            assert within(outer, **place) == within(lambda: ft.draw("x"), **place)
        within.reopen()
    assert ran(world) == 4


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: ft.step(seed="none"), "SeedSource.NONE"),
        (lambda: ft.step(NONE), "Options are keywords"),
        (lambda: ft.step(seed=EXECUTOR)(lambda x: x), r"\*, rng"),
        (lambda: ft.step(seed=PARAM)(lambda x: x), "`seed` in its name"),
        (lambda: ft.step(ignore="y")(lambda x: x), "takes only"),
        (lambda: ft.step(lambda: (yield)), "Return a list"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(declare, words):
    with pytest.raises(ft.InputError, match=words):
        declare()


def test_a_step_that_failed_is_not_stored(within, world):
    @ft.step
    def flaky():
        return 1 / (note() - 1)

    with pytest.raises(ZeroDivisionError):
        within(flaky)
    assert within(flaky) == within(flaky) == 1


def test_recorded_calls_are_played_against_the_limits(within, world):
    @ft.step
    def chain():
        note("body")
        try:
            return [ask("a"), ask("b")]
        except ft.LimitReached:
            return "cut short"

    whole = within(chain)
    assert within(chain, limits=ft.Limits(max_model_calls=2)) == whole
    assert within(chain, limits=ft.Limits(max_model_calls=1, mode="shadow")) == whole
    assert [each.decision for each in within.meter.trace[::2]] == ["allowed", "would_deny"]
    assert world.calls.count("body") == 1
    assert within(chain, limits=ft.Limits(max_model_calls=1)) == "cut short"
    assert within(chain, "u", limits=ft.Limits(max_model_calls=1)) == "cut short"
    assert within(chain) == whole and within(chain, "u") != "cut short"


def test_rebinding_what_a_step_reads_is_noticed_at_once(within):
    settings, factor = {"offset": 0}, 1
    scale = ft.step(seed=NONE)(lambda x: x * factor + settings["offset"])
    assert within(lambda: scale(2)) == 2
    factor = 3
    assert within(lambda: scale(2)) == 6
    settings["offset"] = 1
    assert within(lambda: scale(2)) == 7


def test_a_method_counts_its_instance_and_an_argument_its_code(within, world):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ft.step(seed=NONE)
        def apply(self, function, x):
            note()
            return function(x) * self.factor

    one = Scaler(2)
    assert (
        within(lambda: [one.apply(abs, -1), Scaler(2).apply(abs, -1)]) == [2, 2] and ran(world) == 1
    )
    one.factor = 3
    assert within(lambda: [one.apply(abs, -1), one.apply(lambda x: x, -1)]) == [3, -3]


@ft.step
def think(model, n):
    note((model, n))
    time.sleep(0.001)
    ft.charge(cost_usd=price(Config(model=model)))
    return ft.draw("difficulty") < (0.5 if model == "small" else 0.8)


@ft.step
async def think_async(model, n):
    await asyncio.sleep(0.001)
    note(("async", model, n))
    return await asyncio.to_thread(think, model, n)


def stepped(config, task):
    return float(think(config.model, task["n"]))


async def stepped_async(config, task):
    return float(await think_async(config.model, task["n"]))


@pytest.mark.parametrize("act", [stepped, stepped_async])
@pytest.mark.slow
def test_workers_compute_a_step_once_and_decide_alike(tmp_path, world, act):
    options = {"budget": ft.Budget(usd=6), "tasks": tasks(200), "margin": 0.1}
    alone = study(tmp_path / "1", act, **options).run()
    world.calls.clear()
    crowd = study(tmp_path / "8", act, workers=8, **options).run()
    assert decided(crowd) == decided(alone) and crowd.verdict == "pass"
    assert len(world.calls) == len(set(world.calls))
    paid = sum(price(Config(model=call[0])) for call in world.calls if call[0] != "async")
    assert crowd.spent.usd == pytest.approx(paid)
    assert crowd.summary.reuse.saved["cost_usd"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("minimize", "calls"), [("cost_usd", 1), ("latency_ms", 2)])
def test_a_proof_reuses_nothing_older_and_shares_unless_it_is_timed(
    tmp_path, world, minimize, calls
):
    @ft.step
    def common():  # with no argument, so that only its place tells calls apart
        return note("common")

    def act(config, task):
        common()
        quality = agent(config, task)
        return ft.Outcome(quality=quality, latency_ms=price(config))

    made = study(tmp_path, act, minimize=minimize)
    searched = made.search().spent.runs
    world.calls.clear()
    runs = made.prove().spent.runs - searched
    assert ran(world) in (runs * calls // 2, (runs + 1) * calls // 2)


def test_steps_that_share_a_counter_keep_their_keys(tmp_path):
    counts = {"a": 0, "b": 0}

    @ft.step
    def first():
        counts["a"] += 1

    @ft.step
    def second():
        counts["b"] += 1

    def act(config, task):
        first(), second()
        return agent(config, task)

    study(tmp_path, act, tasks=tasks(10), held_out=0).search(budget=ft.Budget(runs=50))
    assert counts == {"a": 10, "b": 10}


def test_resume_policies(tmp_path, world):
    part = ft.Budget(runs=60)
    for act in (stepped, agent):
        with pytest.raises(ft.StudyError, match="require"):
            study(tmp_path, act, name="empty", resume="require").search(budget=part)
    assert not world.calls
    first = study(tmp_path, stepped).search(budget=part)
    world.calls.clear()
    rescored = study(tmp_path, stepped, name="b", score=lambda task, out: out, resume="require")
    assert rescored.search(budget=part).decisions == first.decisions and not world.calls
    fresh = study(tmp_path, stepped, resume="forbid").search(budget=ft.Budget(runs=120))
    assert ran(world) == fresh.spent.runs - first.spent.runs >= 60
    assert study(tmp_path, stepped).verify().ok


def test_outside_a_study_a_step_is_the_plain_function(world):
    assert (ask("p"), ask("p")) == (1, 2) and ask.__name__ == "ask"


@pytest.mark.slow
@pytest.mark.parametrize("error", [ValueError("bad JSON"), ft.Retry(after=0)])
def test_the_later_arm_gets_no_second_chance_at_a_step_that_fails(tmp_path, error):
    luck = random.Random(0)

    @ft.step
    def flaky(n):
        if luck.random() < 0.5:
            raise error
        return 1.0

    def act(config, task):
        ft.charge(cost_usd=price(config))
        time.sleep(0.003 * (config != Config()))
        try:
            return flaky(task["n"])
        except Exception:
            return 0.0

    finding = study(tmp_path, act, workers=4, retries=20).run().finding
    assert finding.quality.difference == 0 and finding.units > 50


@pytest.mark.slow
def test_what_a_run_made_from_its_config_counts_even_if_the_step_may_write_it(tmp_path):
    calls = []

    class Lazy:
        def __init__(self, model):
            self.model = model

        @ft.step
        def ask(self):
            if self.model is None:
                self.model = "large"
            return self.model

    def act(config, task):
        messages = [config.model]

        @ft.step
        def chat():
            calls.append(1)
            messages.append("hello")
            return messages[0]

        if not Lazy(config.model).ask() == chat() == config.model:
            raise ft.InputError("stale")
        return agent(config, task)

    study(tmp_path, act, tasks=tasks(10), held_out=0).search(budget=ft.Budget(runs=150))
    assert len(calls) == 30


def test_settings_that_the_caller_puts_aside_for_a_step_count(within):
    chosen, local = ContextVar("chosen"), threading.local()

    class Bot:
        def __init__(self):
            self.options = {}

        @ft.step
        def ask(self):
            return [self.options["model"], chosen.get(), local.model]

    def work(a, b, c):
        bot.options["model"], local.model = a, c
        chosen.set(b)
        return bot.ask()

    bot = Bot()
    for values in ("aaa", "baa", "aba", "aab"):
        assert within(lambda values=values: work(*values)) == list(values)


def test_overlapping_steps_with_one_inner_call_are_all_reused(within, world):
    check = ft.step(lambda: note())

    @ft.step
    async def persona(delay):
        note()
        await asyncio.sleep(delay)
        return check()

    async def both():
        return await asyncio.gather(persona(0.01), persona(0))

    assert within(lambda: asyncio.run(both())) == within(lambda: asyncio.run(both()))
    assert ran(world) == 4


def test_cost_that_a_step_returns_is_paid_once(tmp_path):
    once = ft.step(lambda: ft.Outcome(quality=1, cost_usd=0.05))
    made = study(tmp_path, lambda config, task: once(), tasks=tasks(8), held_out=0)
    found = made.search(budget=ft.Budget(runs=50))
    assert (found.spent.usd, found.baseline.metrics["cost_usd"]) == pytest.approx((0.4, 0.05))


def test_a_step_in_a_stray_thread_or_one_that_edits_its_argument_is_refused(within):
    with ThreadPoolExecutor() as pool, pytest.raises(ft.InputError, match="copy_context"):
        within(lambda: pool.submit(ft.step(lambda: 1)).result())
    with pytest.raises(ft.InputError, match="changed its argument messages"):
        within(lambda: ft.step(lambda messages: messages.append(1))([]))


def test_blocking_the_loop_on_a_step_under_way_ends(within, monkeypatch):
    monkeypatch.setattr(loop, "_BLOCKED_AFTER_SECONDS", 0.05)

    @ft.step(seed=NONE)
    async def embed():
        await asyncio.sleep(0.01)
        return 1

    async def act():
        first = asyncio.create_task(embed())
        await asyncio.sleep(0)
        with ThreadPoolExecutor() as pool:
            return pool.submit(copy_context().run, asyncio.run, embed()).result(5) + await first

    assert within(lambda: loop.wait_for(act())) == 2


def test_a_result_of_fairtrials_own_class_is_read_under_its_released_module():
    # As the first release stored ft.SeedSource.NONE, from a module that it has since left.
    stored = '{"\\u0000":["enum",["fairtrial.running.context","SeedSource",[]],"none"]}'
    implementations = StepCache(None, "auto", identify).implementations
    assert implementations.decode(stored, identify(lambda: None)) is ft.SeedSource.NONE
