"""The manual's table of frameworks: each real library, against a provider with its own ledger.

The agents are in `frameworks/`. Those of heavy frameworks run in an environment of their own, whose
Python is named by FAIRTRIAL_TEST_FRAMEWORKS; `.ci/run` makes it from `.ci/frameworks.txt`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ledger_provider import PRICES, LedgerProvider

import fairtrial as ft

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent / "frameworks"
NODE_AGENT = Path(__file__).parent / "node" / "agent.mjs"
IN_THIS_ENVIRONMENT = ("openai", "anthropic", "pydantic_ai", "node")
HEAVY = ("langgraph", "agents_sdk", "litellm", "dspy", "google_genai")


def run_study(agent, provider, folder):
    python = sys.executable
    if agent not in IN_THIS_ENVIRONMENT:
        python = os.environ.get("FAIRTRIAL_TEST_FRAMEWORKS")
        if not python:
            pytest.skip("needs a Python with .ci/frameworks.txt, in FAIRTRIAL_TEST_FRAMEWORKS")
    if agent == "node" and not (
        shutil.which("node") and (NODE_AGENT.parent / "node_modules").exists()
    ):
        pytest.skip("needs Node.js, and `npm install` in tests/node")
    # Little is inherited, so no real key, base URL or proxy can reach the frameworks.
    environment = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(ft.__file__).parents[1]),
        "OMP_NUM_THREADS": "1",
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "ANTHROPIC_API_BASE": provider.url,
        "GOOGLE_GEMINI_BASE_URL": provider.url,
        "OPENAI_API_KEY": "placeholder",
        "ANTHROPIC_API_KEY": "placeholder",
        "GEMINI_API_KEY": "placeholder",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
        "DO_NOT_TRACK": "1",
    }
    command = [
        python,
        FOLDER / "run_study.py",
        NODE_AGENT if agent == "node" else f"with_{agent}",
        folder / "store",
        json.dumps(PRICES),
    ]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("agent", IN_THIS_ENVIRONMENT + HEAVY)
def test_spend_equals_the_providers_ledger(tmp_path, agent):
    source = NODE_AGENT if agent == "node" else FOLDER / f"with_{agent}.py"
    assert "fairtrial" not in source.read_text()
    with LedgerProvider() as provider:
        ended = run_study(agent, provider, tmp_path)
    assert ended.returncode == 0, ended.stderr[-3000:]
    study = json.loads(ended.stdout.splitlines()[-1])
    runs, ledger = study["runs"], provider.ledger
    assert {(run["quality"], run["error"], *run["warnings"]) for run in runs} == {(1, None)}
    assert study["spent"] == pytest.approx(float(sum(bill.usd for bill in ledger)), rel=1e-9)
    # Runs that share a call each show its cost, so theirs can add up to more, but never to less.
    assert sum(run["metrics"]["cost_usd"] for run in runs) >= study["spent"] * (1 - 1e-9)
    assert len({bill.model for bill in ledger}) == 2 and provider.rate_limited
    assert {bill.streamed for bill in ledger} == {True, False}
    assert any(bill.called_tool for bill in ledger)


def test_each_reply_cache_that_is_on_is_named(tmp_path):
    with LedgerProvider() as provider:
        ended = run_study("reply_caches", provider, tmp_path)
    error = ended.stderr.rpartition("InputError")[2]
    for framework in ("DSPy", "LiteLLM", "LangChain"):
        assert f"The likely cause is {framework}'s reply cache" in error
