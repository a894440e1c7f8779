"""A study's version and files reach its external steps, and its plan says what else to declare."""

import json
import logging
import random
import threading

import pytest
from versioned_study import EXECUTED, Config, agent, study

from fairtrial.report.terminal.plan import plan_view


@pytest.mark.parametrize("change", [{"version": "2"}, {"prompt": "Be brief."}, {"version": None}])
def test_a_declared_change_runs_external_steps_again_and_keeps_pure_ones(tmp_path, change):
    study(tmp_path).search()
    EXECUTED.clear()
    study(tmp_path, timeout=100).search()
    assert not EXECUTED
    study(tmp_path, **change).search()
    assert EXECUTED.keys() == {"ask"}


@pytest.mark.slow
def test_a_new_version_sends_metered_requests_again(tmp_path, server):
    client = server.client()

    def metered_agent(config, task):
        messages = [{"role": "user", "content": str(task)}]
        client.chat.completions.create(model=config.model, messages=messages, max_tokens=10)
        return 1.0

    def requests(**changes):
        server.requests.clear()
        study(tmp_path, agent=metered_agent, **changes).search()
        return len(server.requests)

    first = requests()
    assert first > 0
    assert requests(timeout=100) == 0
    assert requests(version="2") == first


def test_the_plan_lists_what_is_not_part_of_the_identity(tmp_path):
    generator, lock, log, seen = random.Random(1), threading.Lock(), logging.getLogger("a"), []

    def busy_agent(config: Config, task):
        import no_such_module

        with lock:
            seen.append(task)
            log.debug("asked")
        return generator.random() + no_such_module.BONUS

    plan = study(tmp_path, agent=busy_agent).plan()
    listed = json.loads(plan.model_dump_json())["outside_identity"]
    assert [(item["name"], item["kind"], item["type"]) for item in listed] == [
        ("no_such_module", "import", None),
        ("generator", "object", "random.Random"),
        ("seen", "state", None),
    ]
    text = " ".join(plan_view(plan).plain.split())
    assert "generator (Random). When one changes, change version=" in text
    assert "Runs are reused despite a change in what these library objects hold" in text


def test_the_plan_is_silent_about_an_agent_that_is_covered_whole(tmp_path):
    plan = study(tmp_path, agent=lambda config, task: 1.0).plan()
    assert plan.outside_identity == ()
    assert "Runs are reused despite" not in plan_view(plan).plain


def test_the_plan_looks_inside_steps(tmp_path):
    assert [item.name for item in study(tmp_path, agent).plan().outside_identity] == ["EXECUTED"]
