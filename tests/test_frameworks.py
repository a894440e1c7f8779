"""The manual's table of frameworks: each real library, against a provider with its own ledger.

The agents are in `frameworks/`. Some run in the environments that `.ci/environments` makes: one of
the heavy frameworks, one of CrewAI, and one with every dependency at its lower bound.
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
# Each agent with its environment. None is the one that runs the tests.
ROWS = [
    ("openai", None),
    ("anthropic", None),
    ("pydantic_ai", None),
    ("node", None),
    ("langgraph", "frameworks"),
    ("agents_sdk", "frameworks"),
    ("litellm", "frameworks"),
    ("dspy", "frameworks"),
    ("google_genai", "frameworks"),
    ("crewai", "crewai"),
    ("openai", "lowest"),
    ("anthropic", "lowest"),
]
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, fairtrial
for module in pkgutil.walk_packages(fairtrial.__path__, "fairtrial."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


def python_of(environment):
    if environment is None:
        return sys.executable
    folder = os.environ.get("FAIRTRIAL_TEST_ENVIRONMENTS")
    if not folder:
        pytest.skip("needs the folder that .ci/environments makes, in FAIRTRIAL_TEST_ENVIRONMENTS")
    return Path(folder, environment, "bin", "python")


def run_study(python, agent, provider, folder):
    has_node = shutil.which("node") and (NODE_AGENT.parent / "node_modules").exists()
    if agent == "node" and not has_node:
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
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_TRACKING": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
    }
    command = [
        python,
        FOLDER / "run_study.py",
        NODE_AGENT if agent == "node" else f"with_{agent}",
        folder / "store",
        json.dumps(PRICES),
    ]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(("agent", "environment"), ROWS)
def test_spend_equals_the_providers_ledger(tmp_path, agent, environment):
    source = NODE_AGENT if agent == "node" else FOLDER / f"with_{agent}.py"
    assert "fairtrial" not in source.read_text()
    with LedgerProvider() as provider:
        ended = run_study(python_of(environment), agent, provider, tmp_path)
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
        ended = run_study(python_of("frameworks"), "reply_caches", provider, tmp_path)
    error = ended.stderr.rpartition("InputError")[2]
    for framework in ("DSPy", "LiteLLM", "LangChain"):
        assert f"The likely cause is {framework}'s reply cache" in error


def test_every_module_imports_at_the_lower_bounds():
    environment = {"PYTHONPATH": str(Path(ft.__file__).parents[1])}
    command = [python_of("lowest"), "-c", IMPORT_EVERY_MODULE]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-3000:]
