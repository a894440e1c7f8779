"""What a reply is priced at, through the real SDKs against a loopback provider.

Expected costs are in millionths of a dollar, worked out from the providers' list prices.
"""

import json

import pytest
from scripted_provider import KEY, USAGE, Provider, Reply, chat, message
from simulated import one_run, run_again

import fairtrial as ft
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter

HELLO = [{"role": "user", "content": "Hello."}]
GPT_4O = 1000 * 2.5 + 100 * 10
GPT_5 = 1000 * 1.25 + 100 * 10
MINE = ft.Price(input=1, output=2)
FREE = ft.Price(input=0, output=0)
UNKNOWN = None


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        provider.clients = provider.openai(), provider.anthropic()
        yield provider


@pytest.fixture
def cost(provider):
    """Gives the cost of one call that gets `reply`, or None if it is unknown."""

    def cost(reply, model, *, api="chat", prices=None, **request):
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        provider.replies = [reply]
        request |= {"model": model, "stream": reply.events is not None}
        client = ft.metered(provider.clients[api == "messages"], prices=prices)
        with inside(Attempt(meter := Meter(None))):
            if api == "responses":
                answer = client.responses.create(input="Hello.", **request)
            else:
                resource = client.beta.messages if api == "messages" else client.chat.completions
                answer = resource.create(messages=HELLO, max_tokens=100, **request)
            list(answer)
        return None if "cost_usd" in meter.unknown else pytest.approx(float(meter.spend) * 1e6)

    return cost


def upstream(dollars):
    return {"cost_details": {"upstream_inference_cost": dollars}}


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"cost": 0}, GPT_4O),
        ({"cost": -1}, GPT_4O),
        ({"cost": True}, GPT_4O),
        ({"cost": 0, "is_byok": True} | upstream(0.01), 10_000),
        ({"cost": 0} | upstream(0.01), 10_000),
        ({"cost": 0.0005, "is_byok": True} | upstream(0.01), 10_500),
        ({"cost": 0.0005, "is_byok": True} | upstream(None), 500 + GPT_4O),
        ({"cost": 0.01, "is_byok": False} | upstream(0.01), 10_000),
        ({"cost": 0.01} | upstream(0.01), 10_000),
        ({"cost": "0.02"}, 20_000),
        ({"cost": {"request_cost": 0.005, "total_cost": 0.006}}, 6000),
        ({"cost_in_usd_ticks": 70_000_000}, 7000),
        ({"estimated_cost": 0.008}, 8000),
    ],
)
def test_a_gateways_cost_is_read_and_its_zero_is_not_believed(cost, reported, expected):
    assert cost(chat("gpt-4o", USAGE | reported), "gpt-4o") == expected


@pytest.mark.parametrize(("header", "expected"), [("0.009", 9000), ("0.0", GPT_4O)])
def test_a_cost_in_a_header(cost, header, expected):
    assert cost(Reply(chat(), headers={"x-litellm-response-cost": header}), "gpt-4o") == expected


def test_only_a_model_that_is_priced_or_listed_at_zero_is_free(cost):
    zero = USAGE | {"cost": 0}
    assert cost(chat("mine", zero), "mine") is UNKNOWN
    assert cost(chat("mine", zero), "mine", prices={"mine": MINE}) == 1200
    assert cost(chat("mine", zero), "mine", prices={"mine": FREE}) == 0
    assert cost(chat("mine", None), "mine", prices={"mine": FREE}) == 0
    listed = "deepseek/deepseek-r1-distill-llama-70b"
    assert cost(chat(listed, zero), f"{listed}:free") == 0


@pytest.mark.parametrize(
    "usage",
    [
        dict.fromkeys(USAGE, 0),
        dict.fromkeys(USAGE, 0) | {"cost": 0},
        {"prompt_tokens": 1000},
        USAGE | {"completion_tokens": -1},
    ],
)
def test_usage_that_was_not_counted_is_unknown(cost, usage):
    assert cost(chat("gpt-4o", usage), "gpt-4o") is UNKNOWN


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ({"total_tokens": 1300}, GPT_4O + 200 * 10),
        ({"prompt_cache_hit_tokens": 400}, GPT_4O - 400 * 1.25),
        ({"prompt_tokens_details": {"cached_tokens": 5000}}, GPT_4O - 1000 * 1.25),
        ({"prompt_tokens_details": None, "input_tokens": 0, "output_tokens": 0}, GPT_4O),
    ],
)
def test_the_dialects_of_other_servers(cost, dialect, expected):
    assert cost(chat("gpt-4o", USAGE | dialect), "gpt-4o") == expected


@pytest.mark.parametrize(
    ("requested", "named", "prices", "expected"),
    [
        ("gpt-4o-mini", "gpt-4o-2024-11-20", None, GPT_4O),
        ("gpt-4o", "gpt-4o-2024-05-13", None, 1000 * 5 + 100 * 15),
        ("gpt-4o", "openai/gpt-4o", None, GPT_4O),
        ("gpt-4o", "", None, GPT_4O),
        ("gpt-4o", "another-model", None, UNKNOWN),
        ("production", "gpt-4o", {"production": MINE}, 1200),
        ("gpt-4o-mini", "gpt-4o-2024-11-20", {"gpt-4o": MINE}, 1200),
        ("small", "large", {"small": FREE, "large": MINE}, 1200),
    ],
)
def test_the_model_that_the_reply_names_is_priced(cost, requested, named, prices, expected):
    assert cost(chat(named), requested, prices=prices) == expected


@pytest.mark.parametrize(
    ("requested", "served", "expected"),
    [
        ("flex", "flex", GPT_5 / 2),
        ("auto", "priority", GPT_5 * 2),
        ("priority", "default", GPT_5),
        ("priority", None, GPT_5 * 2),
        ("flex", None, GPT_5),
        ("auto", "scale", UNKNOWN),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_tier_that_served_it_is_priced(cost, requested, served, expected, stream):
    body = chat("gpt-5", service_tier=served)
    reply = Reply(body, events=[body] if stream else None)
    assert cost(reply, "gpt-5", service_tier=requested) == expected


def test_a_users_price_holds_at_every_tier_that_has_none_of_its_own(cost):
    prices = {"gpt-5": MINE, "gpt-5@priority": ft.Price(input=3, output=6)}
    assert cost(chat("gpt-5", service_tier="scale"), "gpt-5", prices=prices) == 1200
    assert cost(chat("gpt-5", service_tier="priority"), "gpt-5", prices=prices) == 3600


def test_audio_has_its_own_rate_or_is_unknown(cost, caplog):
    usage = USAGE | {"prompt_tokens_details": {"audio_tokens": 800}}
    usage |= {"completion_tokens_details": {"audio_tokens": 90}}
    assert cost(chat("gpt-audio", usage), "gpt-audio") == 200 * 2.5 + 800 * 32 + 10 * 10 + 90 * 64
    assert cost(chat("gpt-4o", usage), "gpt-4o") is UNKNOWN
    assert "no price for the input audio tokens of 'gpt-4o'" in caplog.text


def tokens(input, output, **more):
    return {"input_tokens": input, "output_tokens": output} | more


OPUS, HAIKU = "claude-opus-4-8", "claude-haiku-4-5"  # at $5 and $25, and at $1 and $5
TURN = tokens(1000, 100, type="message")


@pytest.mark.parametrize(
    ("model", "more", "expected"),
    [
        (OPUS, {"service_tier": "standard", "speed": "standard", "inference_geo": "global"}, 7500),
        (OPUS, {"speed": "fast"}, 15_000),
        (HAIKU, {"speed": "fast"}, UNKNOWN),
        (OPUS, {"service_tier": "priority"}, UNKNOWN),
        (OPUS, {"iterations": [TURN]}, 7500),
        (OPUS, {"iterations": [tokens(180_000, 3500, type="compaction"), TURN]}, 995_000),
        (OPUS, {"iterations": [{"type": "compaction"}, TURN]}, UNKNOWN),
        (HAIKU, {"iterations": [TURN, TURN | {"type": "advisor_message", "model": OPUS}]}, 9000),
        (HAIKU, {"iterations": [TURN, TURN | {"type": "advisor_message", "model": "x"}]}, UNKNOWN),
        (
            HAIKU,
            {"iterations": [TURN | {"model": OPUS}, TURN | {"type": "fallback_message"}]},
            9000,
        ),
        (OPUS, {"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 5}}, 27_500),
        (OPUS, {"server_tool_use": {"new_tool_requests": 1}}, UNKNOWN),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_all_that_anthropic_bills_is_counted(cost, model, more, expected, stream):
    usage = tokens(1000, 100) | more
    events = [
        {"type": "message_start", "message": message(model, tokens(1000, 1))},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    reply = Reply(message(model, usage), events=events if stream else None)
    assert cost(reply, model, api="messages") == expected


def test_a_users_price_for_one_model_is_not_its_advisors(cost):
    usage = tokens(1000, 100, iterations=[TURN, TURN | {"type": "advisor_message", "model": OPUS}])
    assert cost(message(HAIKU, usage), HAIKU, api="messages", prices={HAIKU: MINE}) == 1200 + 7500


@pytest.mark.parametrize(
    ("call", "prices", "expected"),
    [
        ({"type": "function_call"}, None, GPT_5),
        ({"type": "web_search_call", "action": {"type": "search"}}, None, GPT_5 + 10_000),
        ({"type": "web_search_call", "action": {"type": "open_page"}}, None, GPT_5),
        ({"type": "file_search_call"}, {"gpt-5": MINE}, 1200 + 2500),
        ({"type": "image_generation_call"}, None, UNKNOWN),
        ({"type": "code_interpreter_call"}, {"gpt-5": MINE}, UNKNOWN),
    ],
)
def test_a_providers_own_tool_is_priced_or_unknown(cost, call, prices, expected):
    body = {"id": "r", "model": "gpt-5", "output": [call], "usage": tokens(1000, 100)}
    assert cost(body, "gpt-5", api="responses", prices=prices) == expected


def asking(client, model="gpt-4o", **request):
    def act(config, task):
        reply = client.chat.completions.create(
            model=model, messages=HELLO, max_tokens=100, **request
        )
        return reply.choices[0].message.content

    return act


def anything(task, output):
    return 1.0


def test_a_dearer_tier_is_reserved_before_the_call(tmp_path, provider):
    provider.replies = [Reply(chat("gpt-5"))]
    client, limits = ft.metered(provider.clients[0]), ft.Limits(max_cost_usd=0.002)
    for tier, status in [("default", "completed"), ("priority", "stopped")]:
        act = asking(client, "gpt-5", service_tier=tier)
        run, _ = one_run(tmp_path / tier, act, score=anything, baseline_limits=limits)
        assert run.status == status


def test_a_reused_call_costs_what_it_did(tmp_path, provider):
    provider.replies = [Reply(chat("gpt-5", USAGE | {"cost": 0}, service_tier="flex"))]
    act = asking(ft.metered(provider.clients[0]))
    for name, paid in [("1", GPT_5 / 2e6), ("2", 0)]:
        run, spend = run_again(tmp_path, act, score=anything, name=name)
        assert (run.metrics["cost_usd"], spend) == pytest.approx((GPT_5 / 2e6, paid))


ROUTING = [
    "x-portkey-config",
    "x-portkey-provider",
    "x-portkey-virtual-key",
    "helicone-target-url",
    "azureml-model-deployment",
    "x-litellm-tags",
    "x-assigned-model",
    "x-lane",
]
NOT_ROUTING = [
    "x-portkey-api-key",
    "x-portkey-trace-id",
    "x-provider-api-key",
    "helicone-auth",
    "traceparent",
    "x-request-id",
    "x-title",
    "http-referer",
    "openai-organization",
    "user-agent",
    "idempotency-key",
]


@pytest.mark.slow
def test_headers_that_route_are_in_the_key_and_their_values_are_not_stored(tmp_path):
    with Provider(Reply(chat())) as provider:
        client = ft.metered(provider.openai())

        def run(name, headers):
            def act(config, task):
                return [asking(client, extra_headers=sent)(config, task) for sent in headers]

            run_again(tmp_path, act, score=anything, name=name)
            return len(provider.requests)

        secret = json.dumps({"api_key": KEY[::-1]})
        assert run("1", [{}, *({name: secret} for name in ROUTING)]) == 1 + len(ROUTING)
        for name in NOT_ROUTING:
            assert run(name, [{name: "other"}, {name: "other", "x-lane": secret}]) == 9, name
        assert run("2", [{name: "other"} for name in ROUTING]) == 1 + 2 * len(ROUTING)
    assert KEY[::-1].encode() not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_stored_without_a_bill_is_reused_and_priced_anew(tmp_path, monkeypatch, stream):
    from fairtrial.integrations.metering.exchange import Exchange

    stored_reply = Exchange.stored_reply

    def in_the_first_format(self, response):
        reply = stored_reply(self, response)
        del reply["bill"]
        return reply | {"tokens": [1000, 100, 0, 0, 0], "billed": 0.0}

    body = chat("gpt-5", USAGE | {"cost": 0}, service_tier="flex")
    events = [body | {"usage": None}, body | {"choices": []}] if stream else None
    with Provider(Reply(body, events=events)) as provider:
        client = ft.metered(provider.openai())

        def act(config, task):
            list(client.chat.completions.create(model="gpt-4o", messages=HELLO, stream=stream))
            return 1.0

        with monkeypatch.context() as patch:
            patch.setattr(Exchange, "stored_reply", in_the_first_format)
            one_run(tmp_path, act)
        run, spend = run_again(tmp_path, act)
        assert (run.metrics["cost_usd"], spend) == (pytest.approx(GPT_5 / 2e6), 0)
        assert len(provider.requests) == 1
