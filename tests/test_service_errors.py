"""How a study reacts to a provider's errors, through the real SDKs, metered and not."""

import time

import anthropic
import httpx2
import openai
import pytest
from scripted_provider import Provider, Reply, chat, message
from simulated import one_run

import fairtrial as ft
from fairtrial.execution.outages import Outages, recorded_types
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter

HELLO = [{"role": "user", "content": "Hello."}]
ECHO = "insufficient_quota: Your credit balance is too low, flagged by moderation. invalid_request"
CLAUDE = message("claude-haiku-4-5", {"input_tokens": 10, "output_tokens": 1})
NOW = {"retry-after": "0"}


def error(status, headers=None, /, **fields):
    return Reply({"error": {"message": f"It said: {ECHO}"} | fields}, status, headers)


def midway(**fields):
    """Errors in the middle of a stream, from OpenAI and from Anthropic."""
    failure = {"error": {"message": f"It said: {ECHO}"} | fields}
    start = {"type": "message_start", "message": CLAUDE}
    return {
        "openai": Reply(events=[failure]),
        "anthropic": Reply(events=[start, {"type": "error"} | failure]),
    }


OUTAGES = [
    *(error(status) for status in (408, 409, 429, 500, 502, 503, 529)),
    Reply("Bad gateway", 502),
    error(402, NOW, code=402, metadata={"limit_source": "openrouter_in_flight_budget"}),
    error(400, {"x-should-retry": "true"}),
    error(503, type="invalid_request_error"),
    midway(type="overloaded_error"),
    midway(code="server_is_overloaded"),
    midway(code=502),
]
REFUSALS = [
    error(400, code="tool_use_failed", failed_generation=ECHO),
    error(400, code="content_filter"),
    error(404, code="model_not_found"),
    error(403, code=403),
    error(403, code=403, metadata={"error_type": "permission_denied", "patterns": ["x"]}),
    error(403, type="permission_error", code="content_policy_violation"),
    error(403, code="guardrail_blocked"),
    error(500, code="content_filter"),
    error(500, type="exceed_context_size_error"),
    error(503, {"x-should-retry": "false"}),
    midway(type="invalid_request_error"),
    midway(code="content_filter"),
    midway(code=403, metadata={"reasons": ["violence"]}),
]
DEAD_KEYS = [
    error(401),
    error(402),
    error(403, type="permission_error"),
    error(403, code=403, status="PERMISSION_DENIED"),
    error(403, code=403, metadata={"limit_source": "openrouter_guardrail_budget"}),
    Reply("Forbidden", 403),
    error(429, type="insufficient_quota", code="credit_balance_exhausted"),
    error(429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
    error(400, type="invalid_request_error", message="Your credit balance is too low to go on."),
    error(400, code=400, status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}]),
    midway(type="billing_error"),
]


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        provider.clients = {"openai": provider.openai(), "anthropic": provider.anthropic()}
        yield provider


def ask(client, stream=False):
    if isinstance(client, openai.OpenAI):
        resource, model = client.chat.completions, "gpt-4o"
    else:
        resource, model = client.messages, CLAUDE["model"]
    list(resource.create(model=model, messages=HELLO, max_tokens=9, stream=stream))
    return 1.0


def script(provider, sdk, failure):
    """Have the provider fail once and then answer. Returns whether the replies are streams."""
    provider.requests.clear()
    if isinstance(failure, Reply):
        provider.replies = [failure, Reply(chat() if sdk == "openai" else CLAUDE)]
        return False
    whole = [{"type": "message_start", "message": CLAUDE}, {"type": "message_stop"}]
    provider.replies = [failure[sdk], Reply(events=[chat()] if sdk == "openai" else whole)]
    return True


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(Outages, "back_off", lambda *_, **__: None)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("failure", OUTAGES + REFUSALS)
def test_an_unmetered_error_is_judged_alike_live_wrapped_and_stored(provider, sdk, failure):
    stream = script(provider, sdk, failure)
    with pytest.raises((openai.APIError, anthropic.APIError)) as caught:
        ask(provider.clients[sdk], stream)
    wrapped = RuntimeError("a framework's own error")
    wrapped.__cause__ = caught.value
    outages = Outages((), 3)
    for raised in (caught.value, wrapped):
        assert outages.cause(raised) is (caught.value if failure in OUTAGES else None)
        assert outages.covers(recorded_types(raised)) == (failure in OUTAGES)


@pytest.mark.parametrize("failure", OUTAGES)
def test_a_metered_outage_is_tried_again(tmp_path, provider, no_waits, failure):
    stream = script(provider, "anthropic", failure)
    client = ft.metered(provider.clients["anthropic"])
    run, _ = one_run(tmp_path, lambda config, task: ask(client, stream))
    assert (run.quality, run.retries) == (1, 1)


@pytest.mark.parametrize("failure", REFUSALS)
def test_a_metered_refusal_reaches_the_agent_and_is_not_retried(tmp_path, provider, failure):
    stream = script(provider, "openai", failure)
    client = ft.metered(provider.clients["openai"]).with_options(max_retries=2)

    def act(config, task):
        try:
            return ask(client, stream)
        except openai.APIError as refusal:
            assert Outages((), 3).cause(refusal) is None
            return 0.5

    run, _ = one_run(tmp_path, act)
    assert (run.quality, run.retries, len(provider.requests)) == (0.5, 0, 1)


@pytest.mark.parametrize("failure", DEAD_KEYS)
def test_a_dead_key_stops_the_study(tmp_path, provider, failure):
    stream = script(provider, "openai", failure)
    client = ft.metered(provider.clients["openai"])
    with pytest.raises(ft.StudyError, match="refused the key"):
        one_run(tmp_path, lambda config, task: ask(client, stream))


@pytest.mark.filterwarnings("ignore:.*around the meter")
def test_an_unmetered_overload_in_a_stream_is_tried_again(tmp_path, provider, no_waits):
    script(provider, "anthropic", midway(type="overloaded_error"))
    client = provider.clients["anthropic"]
    run, _ = one_run(tmp_path, lambda config, task: ask(client, stream=True))
    assert (run.quality, run.retries) == (1, 1)


@pytest.mark.filterwarnings("ignore:.*around the meter")
@pytest.mark.parametrize("wrap", [ft.metered, lambda client: client])
def test_a_402_with_retry_after_waits(tmp_path, provider, wrap):
    script(provider, "openai", error(402, {"retry-after-ms": "300"}))
    client, began = wrap(provider.clients["openai"]), []

    def act(config, task):
        began.append(time.monotonic())
        return ask(client)

    assert one_run(tmp_path, act)[0].quality == 1
    assert began[1] - began[0] >= 0.3


@pytest.mark.parametrize(("status", "is_outage"), [(429, True), (503, True), (400, False)])
def test_the_errors_of_googles_sdk(status, is_outage):
    errors = pytest.importorskip("google.genai.errors")
    response = httpx2.Response(status, json={"error": {"code": status, "message": ECHO}})
    with pytest.raises(errors.APIError) as caught:
        errors.APIError.raise_for_response(response)
    assert (Outages((), 3).cause(caught.value) is not None) == is_outage


def test_retry_on_covers_the_cause_of_a_stored_crash():
    wrapped = RuntimeError()
    wrapped.__cause__ = ConnectionResetError()
    for retry_on, expected in [(ConnectionError, True), (KeyError, False)]:
        outages = Outages([retry_on], 3)
        assert (outages.cause(wrapped) is not None) == expected
        assert outages.covers(recorded_types(wrapped)) == expected
    assert "ConnectionError" not in recorded_types(wrapped)  # so `fail_on` does not match it


def test_a_denial_that_a_library_takes_for_a_broken_connection_is_no_outage(provider):
    client = ft.metered(provider.clients["openai"])
    with inside(Attempt(Meter(ft.Limits(max_model_calls=0)))), pytest.raises(ft.LimitReached) as no:
        ask(client)
    wrapped = openai.APIConnectionError(request=httpx2.Request("POST", provider.url))
    wrapped.__cause__ = no.value
    outages = Outages([Exception], 3)
    assert outages.cause(wrapped) is None and not outages.covers(recorded_types(wrapped))


@pytest.mark.slow
def test_a_dead_key_stops_a_study_on_worker_processes(tmp_path, provider):
    script(provider, "openai", error(401))
    url = f"{provider.url}/v1"

    def act(config, task):
        client = ft.metered(openai.OpenAI(base_url=url, api_key="placeholder", max_retries=0))
        client.chat.completions.create(model="gpt-4o", messages=HELLO, max_tokens=9)
        return 1.0

    with pytest.raises(ft.StudyError, match="refused the key"):
        one_run(tmp_path, act, executor="processes")
