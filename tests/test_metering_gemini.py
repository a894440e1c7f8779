"""The Gemini API, through Google's SDK, against a loopback provider."""

import httpx2
import pytest
from scripted_provider import KEY, Provider, Reply
from simulated import one_run, run_again

import fairtrial as ft

MODEL = "gemini-2.5-flash"
USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 400,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 80,
    "totalTokenCount": 1100,
}
# It lists at $0.30, $0.03 cached and $2.50, and thinking is billed as output.
COST = (600 * 0.3 + 400 * 0.03 + 100 * 2.5) / 1e6


def part(text, usage, **more):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}} | more
    reply = {"responseId": "r", "modelVersion": MODEL, "candidates": [candidate]}
    return reply | {"usageMetadata": usage}


WHOLE = part("hello there", USAGE, finishReason="STOP")
PARTS = [part("hello ", {"promptTokenCount": 1000}), part("there", USAGE, finishReason="STOP")]


def client_of(provider):
    genai = pytest.importorskip("google.genai")
    options = {"base_url": provider.url, "httpx_client": ft.metered(httpx2.Client())}
    return genai.Client(api_key=KEY, vertexai=False, http_options=options)


def asking(client, stream=False, **config):
    def act(_, task):
        request = {"model": MODEL, "contents": "Say hello.", "config": config}
        if stream:
            parts = client.models.generate_content_stream(**request)
            return "".join(part.text or "" for part in parts)
        return client.models.generate_content(**request).text

    return act


def said(task, output):
    return float(output == "hello there")


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_priced_with_its_thinking_and_cached_tokens_and_reused(tmp_path, stream):
    with Provider(Reply(WHOLE, events=PARTS if stream else None)) as provider:
        act = asking(client_of(provider), stream)
        run, spend = one_run(tmp_path, act, score=said)
        assert (run.quality, run.metrics["tokens"]) == (1, 1100)
        assert run.metrics["cost_usd"] == spend == pytest.approx(COST)
        again, spend = run_again(tmp_path, act, score=said)
        assert (again.quality, spend, len(provider.requests)) == (1, 0, 1)


def test_the_output_cap_of_every_candidate_is_reserved(tmp_path):
    with Provider(Reply(WHOLE)) as provider:
        act = asking(client_of(provider), max_output_tokens=3000, candidate_count=2)
        run, _ = one_run(tmp_path, act, score=said, baseline_limits=ft.Limits(max_tokens=5000))
        assert run.status == "stopped" and not provider.requests


def test_a_cut_stream_is_an_outage_and_a_blocked_prompt_is_an_answer(tmp_path):
    blocked = {
        "promptFeedback": {"blockReason": "SAFETY"},
        "usageMetadata": {"promptTokenCount": 9},
    }
    cut = Reply(events=PARTS[:1], headers={"retry-after": "0"})
    with Provider(cut, Reply(events=[blocked])) as provider:
        run, _ = one_run(tmp_path, asking(client_of(provider), stream=True), score=said)
        assert (run.status, run.quality, run.retries) == ("completed", 0, 1)


@pytest.mark.parametrize("usage", [{"promptTokenCount": 2000}, None])
def test_embeddings_are_priced_and_are_never_free(tmp_path, usage):
    body = {"embeddings": [{"values": [1.0]}]} | ({"usageMetadata": usage} if usage else {})
    with Provider(Reply(body)) as provider:
        client = client_of(provider)

        def act(config, task):
            reply = client.models.embed_content(model="gemini-embedding-001", contents="text")
            return reply.embeddings[0].values[0]

        run, _ = one_run(tmp_path, act)
        assert run.metrics.get("cost_usd") == (pytest.approx(2000 * 0.15e-6) if usage else None)


@pytest.mark.parametrize("place", ["params", "headers"])
def test_the_key_is_not_stored_and_another_key_reuses_the_call(tmp_path, place):
    http = ft.metered(httpx2.Client())
    # Without alt=sse, a stream is one JSON list.
    with Provider(Reply([part(f"your key is {KEY}", USAGE, finishReason="STOP")])) as provider:
        url = f"{provider.url}/v1beta/models/{MODEL}:streamGenerateContent"
        for key in (KEY, "another-0123456789"):
            credential = {place: {"key" if place == "params" else "x-goog-api-key": key}}

            def act(config, task, credential=credential):
                return http.post(url, json={"contents": []}, **credential).text

            run, _ = run_again(tmp_path, act, score=said, name=key[:5])
            assert run.metrics["cost_usd"] == pytest.approx(COST)
        assert len(provider.requests) == 1
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"your key is" in stored and KEY.encode() not in stored
