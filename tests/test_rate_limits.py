"""A busy provider gets fewer runs at once, then more again, and holds up no other provider."""

import threading
import time

import pytest
from fake_model import Server
from simulated import Config, study, tasks, watched_agent

import fairtrial as ft
from fairtrial.engine import speculation
from fairtrial.execution.abandoning import Deadline
from fairtrial.execution.rate_limits import RateLimits, TurnedAway
from fairtrial.proof import pairing
from fairtrial.search import Shortlist


def room(limits, config):
    """How many more runs of a config may start."""
    started = []
    while len(started) < 100 and limits.may_start(config):
        started.append(f"probe {len(started)}")
        limits.began(started[-1], config)
    for key in started:
        limits._active.pop(key)
    return len(started)


def turned_away(limits, keys, refusal):
    threads = [threading.Thread(target=limits.wait_for_turn, args=(key, refusal)) for key in keys]
    for thread in threads:
        thread.start()
    while limits.waiting < len(keys):
        time.sleep(0.001)
    return threads


def test_one_overload_halves_the_limit_once_and_it_grows_back():
    limits = RateLimits(threading.Event(), Deadline())
    keys = [f"run {number}" for number in range(16)]
    for key in keys:
        limits.began(key, "large")
    began = time.monotonic()
    threads = turned_away(limits, keys[:6], TurnedAway("one", 0.5, by_scorer=False))
    assert (room(limits, "large"), room(limits, "small")) == (0, 100)

    for key in keys[6:]:
        limits.ended(key)
    for thread in threads:
        thread.join()
    assert time.monotonic() - began >= 0.5 and room(limits, "large") == 8 - 6

    for key in keys[:6] + ["later"] * 100:
        if key == "later":
            limits.began(key, "large")
        limits.ended(key)
    assert room(limits, "large") >= 16


def test_a_scorers_provider_limits_every_config_and_a_stop_ends_the_wait():
    stopping = threading.Event()
    limits = RateLimits(stopping, Deadline())
    limits.began("run", "large")
    (thread,) = turned_away(limits, ["run"], TurnedAway("judge", 600, by_scorer=True))
    assert room(limits, "small") == 0
    stopping.set()
    thread.join()


class Capacity:
    """Turns a request away while `most` are being answered."""

    def __init__(self, most):
        self.most, self.now, self.refused = most, 0, 0
        self.lock = threading.Lock()

    def __call__(self, body):
        with self.lock:
            if self.now >= self.most:
                self.refused += 1
                return 429
            self.now += 1
        time.sleep(0.2)
        with self.lock:
            self.now -= 1
        return None


def asking(urls):
    def act(config, task):
        import openai
        from fake_model import KEY, PRICES

        client = openai.OpenAI(base_url=urls[config.model] + "/v1", api_key=KEY)
        messages = [{"role": "user", "content": f"{task['n']} {config.top_k}"}]
        ft.metered(client, prices=PRICES).chat.completions.create(
            model=config.model, messages=messages
        )
        return 1.0

    return act


@pytest.mark.slow
def test_worker_processes_share_the_limit_of_a_provider_that_takes_one_at_once(tmp_path, server):
    server.fault = capacity = Capacity(1)
    options = {"held_out": 0, "tasks": tasks(10), "budget": ft.Budget(runs=99), "workers": 3}
    act = asking({"large": server.url})
    made = study(
        tmp_path, act, experts=[Shortlist([])], executor="processes", minimize="tokens", **options
    )
    made.search()
    assert set(made.to_frame().status) == {"completed"}
    assert 0 < capacity.refused < 10


def test_runs_on_another_provider_go_on_during_a_long_wait(tmp_path, server):
    other = Server()
    clients = {"large": server.client(), "medium": other.client()}
    went_on = threading.Event()
    refused_at = []

    def act(config, task):
        if config.model == "large" and len(server.requests) >= 10 and not refused_at:
            refused_at.append(len(other.requests))
            raise ft.Retry("Slow down.", after=600)
        messages = [{"role": "user", "content": str(task["n"])}]
        clients[config.model].chat.completions.create(model=config.model, messages=messages)
        return 1.0

    def watch(progress):
        # In about half of the pairs that a proof has asked for, the other provider's arm is first.
        if refused_at and len(other.requests) >= refused_at[0] + 5:
            went_on.set()
            raise InterruptedError

    made = study(tmp_path, act, workers=4, replay=False, budget=ft.Budget(runs=900))
    with other, pytest.raises(InterruptedError):
        made.prove(Config(model="medium"), watch=watch)
    assert went_on.is_set() and len(server.requests) < 15


@pytest.mark.slow
def test_a_limit_on_one_arm_keeps_each_pair_in_order(tmp_path, world, monkeypatch):
    def hook(config, task):
        if config.model == "large":
            if not one_at_once.acquire(blocking=False):
                raise ft.Retry("Slow down.", after=0.01)
            time.sleep(0.03)
            one_at_once.release()

    monkeypatch.setattr(pairing, "SLACK", 0.05)  # in proportion to these runs
    monkeypatch.setattr(speculation, "_LEAST_RUN_SECONDS", 0)
    one_at_once, world.hook = threading.Lock(), hook
    options = {"tasks": tasks(600), "budget": ft.Budget(runs=900), "margin": 0.1, "retries": 50}
    result = study(tmp_path, watched_agent, workers=16, **options).prove(Config(model="medium"))
    assert result.verdict == "pass", result.reasons
