import json
import subprocess
import sys
from statistics import fmean

import pytest
from pydantic import ValidationError

from fairtrial import demo
from fairtrial.core.errors import InputError
from fairtrial.demo import corpus, pipeline
from fairtrial.demo.finder import Config, Reranker, agent, score
from fairtrial.demo.lookups import lookups


@pytest.fixture(scope="module")
def tasks():
    return lookups()


@pytest.fixture
def charges(monkeypatch):
    charged = []
    monkeypatch.setattr(pipeline, "charge", lambda tokens: charged.append(tokens))
    return charged


def quality(config, tasks):
    return fmean(score(task, agent(config, task)) for task in tasks)


@pytest.mark.slow
def test_there_are_many_look_ups_and_hardly_any_quotes_its_docstring(tasks):
    assert len(tasks) >= 1500
    texts = corpus.docstrings()
    quoted = [task for task in tasks if task["query"] in " ".join(texts[task["answer"]])]
    assert len(quoted) < 0.02 * len(tasks)


@pytest.mark.slow
def test_some_cheap_configs_are_within_the_margin_and_some_are_not(tasks):
    sample = tasks[::3]
    baseline = quality(Config(), sample)
    assert 0.7 < baseline < 0.9
    assert quality(Config(top_k=20, reranker=None, passage_words=40), sample) > baseline - 0.04
    for too_cheap in (
        Config(top_k=2, reranker=None),
        Config(passage_words=15),
        Config(reranker=Reranker(skim_words=10, keep=2)),
    ):
        assert quality(too_cheap, sample) < baseline - 0.06


@pytest.mark.parametrize("retriever", ["words", "prefixes", "trigrams"])
def test_a_misspelt_phrase_finds_its_function(retriever):
    task = {"query": "remove any comomn leading whitepsace from every line"}
    assert agent(Config(retriever=retriever), task) in {"textwrap.dedent", "inspect.cleandoc"}


def test_a_stage_charges_the_words_that_it_reads(charges):
    names = ["textwrap.dedent", "json.dumps"]
    pipeline.retrieve("leading whitespace", "words", 5)
    assert pipeline.rerank("leading whitespace", names[::-1], 10, 1) == names[:1]
    pipeline.read("leading whitespace", names, 10_000)
    assert charges == [2 + 20, 2 + sum(len(corpus.docstrings()[name]) for name in names)]


def test_a_reranker_must_drop_something():
    with pytest.raises(ValidationError, match="lower keep"):
        Config(top_k=5, reranker=Reranker(keep=5))


def test_a_python_without_source_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(corpus.sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(InputError, match="found 0 docstrings"):
        corpus.docstrings.__wrapped__()


def test_only_the_study_is_built_on_demand():
    assert not hasattr(demo, "studies")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """What the command prints for the whole demo."""
    folder = tmp_path_factory.mktemp("demo")
    command = ["-m", "fairtrial", "run", "fairtrial.demo:study"]
    done = subprocess.run(
        [sys.executable, *command, "--json"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_command_proves_a_saving(tasks, charges, result):
    assert result["verdict"] == "pass"

    # Running every task shows whether the proof told the truth.
    baseline, tokens = quality(Config(), tasks), sum(charges)
    charges.clear()
    assert quality(Config(**result["candidate"]), tasks) > baseline - 0.05
    assert sum(charges) < 0.7 * tokens
