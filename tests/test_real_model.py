"""Both SDKs against a real model. `.ci/model` starts one, and names it in FAIRTRIAL_TEST_MODEL."""

import os

import anthropic
import openai
import pytest
from fake_model import KEY, WAYS, ask
from pydantic import BaseModel, Field
from simulated import Config, agent, one_run, run_again, study

import fairtrial as ft

URL = os.environ.get("FAIRTRIAL_TEST_MODEL", "")
PRICES = {"smol": ft.Price(input=1, output=1)}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not URL, reason="needs a llama-server: see .ci/model"),
]


def client_of(kind):
    assert URL.startswith("http://127.0.0.1:")
    url = URL + ("" if kind in (anthropic.Anthropic, anthropic.AsyncAnthropic) else "/v1")
    return ft.metered(kind(base_url=url, api_key=KEY), prices=PRICES)


@pytest.mark.parametrize(("kind", "api", "stream"), WAYS)
def test_metering_reuse_and_denial(tmp_path, kind, api, stream):
    client = client_of(kind)

    def act(config, task):
        return ask(client, api, "smol", stream=stream, max_tokens=6)

    def score(task, output):
        return float(len(output) > 0)

    run, spend = one_run(tmp_path, act, score=score)
    assert run.quality == 1 and 10 < run.metrics["tokens"] <= run.trace[0].usage["tokens"]
    assert spend == pytest.approx(run.metrics["tokens"] / 1e6)
    again, spend = run_again(tmp_path, act, score=score)
    assert (again.output, spend, again.trace[1].dispatched) == (run.output, 0, False)
    denied, spend = one_run(tmp_path / "new", act, baseline_limits=ft.Limits(max_cost_usd=1e-5))
    assert (denied.status, spend) == ("stopped", 0)


@pytest.mark.parametrize("kind", [openai.OpenAI, anthropic.Anthropic])
@pytest.mark.exhaustive
def test_an_expert_is_heard_and_paid(tmp_path, kind):
    from fairtrial.store import Journal, Store
    from fairtrial.store.history import History

    expert = ft.ModelExpert(client_of(kind), "smol", max_tokens=90)
    study(tmp_path, agent, baseline=Config(top_k=12), experts=[expert]).search(
        budget=ft.Budget(runs=20)
    )
    with Store(tmp_path) as store:
        advice = History.read(Journal(store, "s")).search.rounds[1].offer.advice[0]
    assert advice.cost_usd > 0
    # The server holds only Chat Completions to a schema, and this model cannot keep to one unaided.
    astray = kind is anthropic.Anthropic and (advice.error or advice.invalid)
    assert advice.offered or advice.repeated or astray


class Prompted(BaseModel):
    # Left free, this model copies the prompt. The server holds a structured reply to these lengths.
    prompt: str = Field("Answer.", json_schema_extra={"minLength": 12, "maxLength": 40})


@pytest.mark.parametrize("kind", ["gepa", "model"])
@pytest.mark.exhaustive
def test_a_rewritten_prompt_is_run_in_a_study(tmp_path, kind):
    """This model is too small to improve a prompt. The test is that its text reaches the agent."""
    from fairtrial.store import Journal, Store
    from fairtrial.store.history import History

    def echo(config, task):
        ft.charge(cost_usd=0.001)
        quality = float(config.prompt != "Answer.")
        return ft.Outcome(quality=quality, output=f"{task} is easy.", feedback="Give the number.")

    client, options = client_of(openai.OpenAI), {"temperature": 0}
    if kind == "gepa":
        options["stop"] = ["\n\n"]  # or it would run on until its reply is refused as unfinished
        expert = ft.GepaExpert(
            client, "smol", fields="prompt", example_tokens=60, max_tokens=200, options=options
        )
    else:
        expert = ft.ModelExpert(client, "smol", example_tokens=60, max_tokens=60, options=options)
    sums = [f"{n} + 1" for n in range(60)]
    made = study(
        tmp_path, echo, baseline=Prompted(), tasks=sums, maximize="quality", experts=[expert]
    )
    found = made.search(budget=ft.Budget(runs=20))
    with Store(tmp_path) as store:
        advice = History.read(Journal(store, "s")).search.rounds[1].offer.advice[0]
    assert advice.offered and advice.cost_usd > 0, advice
    rewritten = {offered.changes["prompt"] for offered in advice.offered}
    assert rewritten & {leader.config.prompt for leader in found.leaders if leader.quality == 1}
