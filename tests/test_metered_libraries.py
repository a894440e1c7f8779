"""`metered=True` with the HTTP libraries whose calls are translated: aiohttp, requests, urllib."""

import asyncio
import json
import time
import urllib.error
import urllib.request

import aiohttp
import pytest
import requests
from fake_model import KEY, PRICES, SMALL_CALL
from simulated import one_run

import fairtrial as ft
from fairtrial.integrations.metering.interception import HttpInterceptor
from fairtrial.integrations.metering.prices import Prices
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter

METERED = {"metered": True, "prices": PRICES}
HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}


def with_requests(url, body, timeout):
    reply = requests.post(url, json=body, headers=HEADERS, timeout=timeout, stream=body["stream"])
    reply.raise_for_status()
    return b"\n".join(reply.iter_lines()).decode() if body["stream"] else reply.text


def with_urllib(url, body, timeout):
    request = urllib.request.Request(url, json.dumps(body).encode(), HEADERS)
    with urllib.request.urlopen(request, timeout=timeout) as reply:
        return b"".join(reply).decode()


def with_aiohttp(url, body, timeout):
    async def post():
        options = {"timeout": aiohttp.ClientTimeout(total=timeout), "raise_for_status": True}
        async with (
            aiohttp.ClientSession(headers=HEADERS, **options) as session,
            session.post(url, json=body) as reply,
        ):
            if body["stream"]:
                return b"".join([line async for line in reply.content]).decode()
            return json.dumps(await reply.json())

    return asyncio.run(post())


# Each library's errors for a refused request, and for a timeout.
LIBRARIES = {
    with_requests: (requests.HTTPError, requests.Timeout),
    with_urllib: (urllib.error.HTTPError, TimeoutError),
    with_aiohttp: (aiohttp.ClientResponseError, TimeoutError),
}
pytestmark = pytest.mark.parametrize("post", LIBRARIES)


def calling(post, server, *, stream=False, timeout=30, catch=()):
    url = f"{server.url}/v1/chat/completions"
    body = {"model": "small", "messages": [], "max_tokens": 12, "stream": stream}

    def act(config, task):
        try:
            return float("hello there" in post(url, body, timeout))
        except catch:
            return 0.5

    return act


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_tried_again_priced_and_reused(tmp_path, server, post, stream):
    server.fault = lambda body: 429 if len(server.requests) == 1 else None
    act = calling(post, server, stream=stream)
    run, spend = one_run(tmp_path, act, **METERED)
    assert (run.quality, run.retries, run.warnings) == (1, 1, ())
    assert run.metrics["cost_usd"] == spend == pytest.approx(SMALL_CALL)
    again, spend = one_run(tmp_path, act, name="again", **METERED)
    assert (again.quality, spend, len(server.requests)) == (1, 0, 2)


def test_a_refusal_and_a_timeout_are_the_librarys_own_errors(tmp_path, server, post):
    refused, timed_out = LIBRARIES[post]
    server.fault = lambda body: 400
    run, _ = one_run(tmp_path / "a", calling(post, server, catch=refused), **METERED)
    assert run.quality == 0.5
    server.fault = lambda body: time.sleep(0.5)
    run, _ = one_run(tmp_path / "b", calling(post, server, timeout=0.1, catch=timed_out), **METERED)
    assert (run.quality, run.retries) == (0.5, 0) and "cost_usd" not in run.metrics


def test_a_turns_stream_is_metered_as_it_passes(server, post):
    attempt = Attempt(Meter(None), interceptor=HttpInterceptor(True, Prices(PRICES)))
    with inside(attempt):
        assert calling(post, server, stream=True)(None, None) == 1
    assert float(attempt.meter.spend) == pytest.approx(SMALL_CALL)


def test_without_the_option_the_call_stops_a_study_of_cost(tmp_path, server, post):
    with pytest.raises(ft.InputError, match=r"from .*test_metered_libraries\.py:\d+.*metered=True"):
        one_run(tmp_path, calling(post, server), minimize="cost_usd")
