"""Metered SDK clients, against a loopback server."""

import asyncio
import json
import threading
import time
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
from fake_model import KEY, PRICES, SMALL_CALL, WAYS, ask
from pydantic import BaseModel, Field, model_validator
from simulated import Config, agent, decided, one_run, run_again, study, tasks

import fairtrial as ft
from fairtrial.core.loop import wait_for
from fairtrial.integrations.metering.wire import ReplyReader
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter


def said(task, output):
    return float(output == "hello there")


def asking(client, api="chat", stream=False, model="small"):
    return lambda config, task: ask(client, api, model, stream=stream)


@pytest.mark.parametrize(("kind", "api", "stream"), WAYS)
def test_a_call_is_priced_reused_and_denied(tmp_path, server, kind, api, stream):
    act = asking(server.client(kind), api, stream)
    run, spend = one_run(tmp_path, act, score=said)
    assert (run.quality, run.metrics["tokens"], run.metrics["model_calls"]) == (1, 110, 1)
    assert run.metrics["cost_usd"] == spend == pytest.approx(SMALL_CALL)
    assert run.cost_basis == ("calculated",) and run.trace[1].usage_id and run.trace[1].dispatched
    again, spend = run_again(tmp_path, act, score=said)
    assert (again.quality, again.metrics["cost_usd"], spend) == (1, run.metrics["cost_usd"], 0)
    denied, _ = one_run(tmp_path, act, name="denied", baseline_limits=ft.Limits(max_tokens=50))
    assert denied.status == "stopped" and len(denied.trace) == 2 and len(server.requests) == 1


@pytest.mark.parametrize(("kind", "api", "stream"), WAYS)
def test_outside_a_study_it_relays_and_in_service_it_meters(server, kind, api, stream):
    def call():
        reply = ask(server.client(kind), api, "small", stream=stream)
        return reply if isinstance(reply, str) else wait_for(reply)

    assert call() == "hello there" and "stream_options" not in server.requests[0]
    with inside(Attempt(meter := Meter(None))):
        assert call() == call() == "hello there"
    assert float(meter.spend) == pytest.approx(2 * SMALL_CALL) and len(server.requests) == 3


@pytest.mark.slow
def test_listed_prices_cache_writes_and_reported_costs(tmp_path, server):
    def cost(name, client, *how):
        run, _ = one_run(tmp_path / name, asking(client, *how), score=said)
        return pytest.approx(run.metrics["cost_usd"] * 1e6), run.cost_basis

    # gpt-4o lists at $2.50, $1.25 cached and $10; Sonnet 4.5 at $3, $0.30, $3.75 written and $15.
    assert cost("a", server.client(), "chat", False, "gpt-4o") == (150 + 50 + 100, ("calculated",))
    server.usage = {"cache_creation_input_tokens": 20}
    sonnet = cost("b", server.client(anthropic.Anthropic), "messages", True, "claude-sonnet-4-5")
    assert sonnet[0] == 180 + 12 + 75 + 150
    server.usage = {"cost": 0.5}
    assert cost("c", server.client()) == (500_000, ("provider_reported",))


def test_a_new_price_or_key_pays_for_nothing_and_serves_no_old_cost(tmp_path, server):
    one_run(tmp_path, asking(server.client().with_options(timeout=9)), score=said)
    other = openai.OpenAI(base_url=f"{server.url}/v1", api_key="another-credential")
    dearer = ft.metered(other, prices={"small": ft.Price(input=1e4, output=0)}).with_options(
        timeout=9
    )
    run, spend = one_run(tmp_path, asking(dearer), score=said, name="b")
    assert (run.metrics["cost_usd"], spend, len(server.requests)) == (1, 0, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"budget": ft.Budget(usd=1)},
        {"baseline_limits": ft.Limits(max_cost_usd=1)},
        {"minimize": "cost_usd"},
    ],
)
def test_dollars_that_cannot_be_measured_are_refused_before_any_call(tmp_path, server, options):
    act = asking(server.client(), model="mine")
    with pytest.raises(ft.InputError, match=r"prices=\{'mine': ft.Price\("):
        one_run(tmp_path, act, score=said, **options)
    assert not server.requests
    run, _ = one_run(tmp_path, act, score=said, name="b")
    assert (run.metrics["tokens"], run.cost_basis) == (
        110,
        ("unknown",),
    ) and "cost_usd" not in run.metrics


@pytest.mark.parametrize("stream", [False, True])
def test_missing_usage_is_unknown_and_keeps_its_reservation(tmp_path, server, stream):
    server.fault = lambda body: "no usage"
    run, spend = one_run(tmp_path, asking(server.client(), stream=stream), score=said)
    assert run.quality == 1 and run.metrics.keys() == {"model_calls", "latency_ms"}
    assert spend == run.trace[0].usage["cost_usd"] > SMALL_CALL


@pytest.mark.slow
@pytest.mark.parametrize("fault", [429, 500, 529, "cut"])
@pytest.mark.parametrize(
    ("kind", "api"), [(openai.OpenAI, "chat"), (anthropic.Anthropic, "messages")]
)
def test_an_outage_is_retried_and_is_never_an_answer(tmp_path, server, kind, api, fault):
    client = server.client(kind)

    def act(config, task):
        try:
            return [ask(client, api, "small", f"turn {n}", stream=True) for n in range(6)][-1]
        except Exception:
            return "a fallback that would score 0"

    server.fault = lambda body: fault if len(server.requests) % 2 else None
    run, spend = one_run(tmp_path, act, score=said, retries=1)
    assert (run.quality, run.metrics["model_calls"], len(server.requests)) == (1, 6, 12)
    assert (spend > 6.001 * SMALL_CALL) == (fault == "cut")
    server.fault = lambda body: fault
    with pytest.raises(ft.StudyError, match="outage") as caught:
        one_run(tmp_path / "down", act, score=said, retries=1)
    assert KEY not in str(caught.value)


@pytest.mark.slow
def test_the_sdk_retries_a_timeout_itself_and_it_may_have_been_billed(tmp_path, server):
    server.fault = lambda body: time.sleep(0.5 * (len(server.requests) == 1))
    run, spend = one_run(tmp_path, asking(server.client().with_options(timeout=0.25)), score=said)
    assert run.quality == 1 and spend > 2 * SMALL_CALL
    assert (run.retries, run.metrics["model_calls"], "cost_usd" in run.metrics) == (0, 2, False)


def modelled(client):
    def act(config, task):
        ask(client, "chat", config.model, f"question {task['n']}")
        return float(ft.draw("difficulty") < (0.5 if config.model == "small" else 0.8))

    return act


@pytest.mark.slow
@pytest.mark.parametrize("fault", [401, 403, (400, "usage limit"), (429, "insufficient_quota")])
def test_a_bad_key_or_no_quota_stops_the_study_and_it_resumes(tmp_path, server, fault):
    part, act = ft.Budget(runs=80), modelled(server.client())
    server.fault = lambda body: fault if len(server.requests) > 15 else None
    with pytest.raises(ft.StudyError, match="refused the key") as caught:
        study(tmp_path / "hit", act).search(budget=part)
    assert len(server.requests) == 16
    server.fault = lambda body: None
    resumed = study(tmp_path / "hit", act).search(budget=part)
    assert resumed.decisions == study(tmp_path / "calm", act).search(budget=part).decisions
    assert KEY not in str(caught.value)


def test_no_key_reaches_the_store(tmp_path, server):
    server.fault = lambda body: 400 if body["model"] == "small" else None
    server.answer = lambda body: f"your key is {KEY}"
    client = server.client()
    found = study(
        tmp_path, lambda config, task: ask(client, "chat", config.model), score=lambda t, o: 1
    )
    found.search(budget=ft.Budget(runs=100))
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"BadRequestError" in stored and b"your key is" in stored and KEY.encode() not in stored


@pytest.mark.parametrize("usd", [0.004, 0.011, 0.03])
def test_eight_workers_never_take_spend_past_the_budget(tmp_path, server, usd):
    client = server.client()

    def act(config, task):  # the baseline is cheap, so its bills say nothing of the others'
        model, calls = ("small", 1) if config == Config() else ("large", 5)
        return [ask(client, "chat", model, f"{config} {task} {n}") for n in range(calls)][-1]

    found = study(tmp_path, act, score=said, workers=8, budget=None).search(
        budget=ft.Budget(usd=usd)
    )
    billed = sum(SMALL_CALL * PRICES[each["model"]].input for each in server.requests)
    assert found.spent.usd == pytest.approx(billed) and usd / 2 < billed <= usd
    assert len({json.dumps(each) for each in server.requests}) == len(server.requests)


def test_a_call_from_a_stray_thread_is_refused(tmp_path, server):
    client = server.client()

    def act(config, task):
        def work():
            with suppress(Exception):
                ask(client, "chat", "small")

        (thread := threading.Thread(target=work)).start()
        thread.join()
        return 1.0

    with pytest.raises(ft.InputError, match="copy_context"):
        one_run(tmp_path, act)
    assert not server.requests


@pytest.mark.slow
@pytest.mark.parametrize("through", ["sdk", "http"])
def test_pydantic_ai_is_metered_and_denied(tmp_path, server, through):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    if through == "sdk":
        provider = OpenAIProvider(openai_client=server.client(openai.AsyncOpenAI))
    else:
        http = ft.metered(httpx2.AsyncClient(), prices=PRICES)
        provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key=KEY, http_client=http)

    async def act(config, task):
        helper = Agent(OpenAIChatModel("small", provider=provider))
        return (await asyncio.gather(helper.run("a"), helper.run("b")))[0].output

    run, spend = one_run(tmp_path, act, score=said)
    assert run.quality == 1 and spend == pytest.approx(2 * SMALL_CALL)
    denied, _ = one_run(tmp_path, act, name="b", baseline_limits=ft.Limits(max_model_calls=0))
    assert denied.status == "stopped" and len(server.requests) == 2


class Prompted(BaseModel):
    prompt: str = Field("Think at great length.", description="What the model is told first")
    top_k: int = Field(8, ge=1, le=12)

    @model_validator(mode="after")
    def polite(self):
        if "rude" in self.prompt:
            raise ValueError("the prompt must be polite")
        return self


def prompted(config, task):
    ft.charge(cost_usd=len(config.prompt) / 1000)
    right = task["n"] % 5 > 0
    return ft.Outcome(quality=right, output=f"output {task['n']}", feedback=f"feedback {task['n']}")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [openai.OpenAI, anthropic.AsyncAnthropic])
def test_a_model_expert_rewrites_text_and_hears_what_went_wrong(tmp_path, server, kind):
    replies = [[{"prompt": "rude"}, {}, {"prompt": "Think a while."}], [{"prompt": "Go."}]]
    server.answer = lambda body: json.dumps({"configs": replies[min(len(server.requests), 2) - 1]})
    options = {"baseline": Prompted(), "held_out": [{"n": n} for n in range(9000, 9200)]}
    options |= {"experts": [ft.ModelExpert(server.client(kind), "small")]}
    made = study(tmp_path, prompted, **options)
    result = made.run()
    assert (result.verdict, result.candidate.prompt) == ("pass", "Go.")
    first, second = map(json.dumps, server.requests[:2])
    assert (
        "What the model is told first" in first and "json_schema" in first and "feedback" in first
    )
    assert "must be polite" in second and "Think a while." in second
    assert not any(f"output {n}" in json.dumps(server.requests) for n in range(9000, 9200))
    runs = result.spent.usd - len(server.requests) * SMALL_CALL
    assert runs * 1000 == pytest.approx(round(runs * 1000), abs=1e-6)

    server.requests.clear()
    assert made.verify().ok and decided(made.run()) == decided(result) and not server.requests


@pytest.mark.slow
@pytest.mark.parametrize("fault", [401, 500, 400, None])
def test_a_failing_expert_does_not_stop_the_study(tmp_path, server, fault):
    from fairtrial.search import default_experts

    server.fault = lambda body: fault
    experts = [*default_experts(), ft.ModelExpert(server.client(), "small")]
    made = study(tmp_path, agent, tasks=tasks(), experts=experts, retries=0, seed=1)
    assert made.run().verdict == "pass" and 1 <= len(server.requests) <= 6
    assert KEY.encode() not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_calls_beside_one_that_meets_an_outage_finish_and_are_paid_once(tmp_path, server):
    client = server.client(openai.AsyncOpenAI)

    async def act(config, task):
        async with asyncio.TaskGroup() as group:
            calls = [group.create_task(ask(client, "chat", "small", str(n))) for n in range(4)]
        return calls[0].result()

    first = iter([429])
    server.fault = lambda body: next(first, None) or time.sleep(0.1)
    run, spend = one_run(tmp_path, act, score=said)
    assert (run.quality, len(server.requests), spend) == (1, 5, pytest.approx(4 * SMALL_CALL))


def test_a_call_whose_cost_cannot_be_read_is_never_free(tmp_path, server):
    client = server.client()
    with pytest.raises(ft.InputError, match="cannot be read"):
        one_run(tmp_path, lambda c, t: client.images.generate(prompt="x"), minimize="cost_usd")

    def bare(config, task):
        with ft.model_call():
            return said(task, ask(client, "chat", "small"))

    assert "cost_usd" not in one_run(tmp_path, bare, name="b")[0].metrics


def test_output_without_a_cap_is_not_reserved_and_a_placeholder_key_is_no_secret(tmp_path, server):
    plain = openai.OpenAI(base_url=f"{server.url}/v1", api_key="anything")
    server.answer = lambda body: "anything else?"

    def act(config, task):
        return ask(ft.metered(plain, prices=PRICES), "chat", "small", max_tokens=None)

    run, _ = one_run(tmp_path, act, score=said, baseline_limits=ft.Limits(max_cost_usd=1))
    assert run.output == "anything else?" and not run.is_reserved("cost_usd")


def test_a_failure_inside_a_choice_is_an_error():
    reading = ReplyReader("completions", streamed=False)
    reading.feed(b'{"choices": [{"finish_reason": "error", "message": {"content": "hel"}}]}')
    reading.end()
    assert reading.error
