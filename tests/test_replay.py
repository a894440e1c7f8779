"""Replay decides whether the code has changed: no stale pass, and no proof lost for nothing."""

import asyncio
import functools
import json
import random
import threading
import time
import uuid
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import openai
import pytest
from fake_model import KEY
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.engine.replay.varying import TextChanges
from fairtrial.store import Store


class Config(BaseModel):
    small: bool = False


class Outside:
    """What no identity sees: a prompt as if from a file, and counts of what really ran."""

    def __init__(self):
        self.prompt = lambda config, task: "Be GOOD."
        self.result = lambda reply: float(reply == "right")
        self.paid = []
        self.agent_calls = 0


OUTSIDE = ContextVar("outside", default=Outside())  # noqa: B039


@pytest.fixture
def outside():
    OUTSIDE.get().__init__()
    return OUTSIDE.get()


def bill(prompt, small):
    OUTSIDE.get().paid.append(prompt)
    ft.charge(cost_usd=0.001 if small else 0.01)
    return "wrong" if "BROKEN" in prompt else "right"


@ft.step
def ask(prompt, small):
    return bill(prompt, small)


def agent(config, task):
    outside = OUTSIDE.get()
    outside.agent_calls += 1
    return outside.result(ask(f"{outside.prompt(config, task)} Task {task}", config.small))


def logging_agent(config, task):
    repr(task)
    return agent(config, task)


def charging_agent(config, task):
    return float(bill("GOOD", config.small) == "right")


def edited_charging_agent(config, task):
    repr(task)
    return charging_agent(config, task)


def study(store, act=agent, **options):
    defaults = {
        "baseline": Config(),
        "tasks": range(12),
        "held_out": list(range(12, 42)),
        "margin": 0.2,
        "budget": ft.Budget(usd=50),
        "name": "s",
    }
    return ft.Study(act, store=store, **defaults | options)


def passed(store, act=agent, **options):
    result = study(store, act, **options).run()
    assert result.verdict == "pass"
    OUTSIDE.get().paid.clear()
    return result


def messages(summary):
    return {reason.code: reason.message for reason in summary.reasons}


def stored_text(store):
    with Store(store) as opened:
        rows = [row.body for row in opened.rows("s")]
        return "".join(rows + [result.body for result in opened.results()])


# A change that identity does not see


@pytest.mark.slow
def test_a_resume_replays_a_few_runs_and_pays_for_nothing(tmp_path, outside):
    first = passed(tmp_path)
    head = study(tmp_path).verify().head
    outside.agent_calls = 0
    again = study(tmp_path).run()
    check = again.summary.replay
    assert (again.verdict, again.summary.stale, check.outcome) == ("pass", False, "same")
    assert outside.agent_calls == check.replayed == 18 < check.recorded
    assert (again.spent, again.summary.reuse) == (first.spent, first.summary.reuse)
    assert outside.paid == [] and study(tmp_path).verify().head == head
    assert study(tmp_path).status().replay == check and outside.agent_calls == 18


@pytest.mark.slow
def test_a_changed_request_is_an_edit_and_undoing_it_restores_the_proof(tmp_path, outside):
    first = passed(tmp_path)
    outside.prompt = lambda config, task: "Be BROKEN."
    assert not study(tmp_path).status().stale
    report = study(tmp_path).report(tmp_path / "report.md").read_text(encoding="utf-8")
    summary = study(tmp_path).status()
    assert summary.stale and outside.paid == [] and "a change of behaviour" in report
    assert "Be GOOD. Task" in summary.replay.difference
    assert "Be BROKEN. Task" in messages(summary)["behaviour_changed"]
    assert study(tmp_path).run().verdict != "pass"

    outside.__init__()
    again = study(tmp_path).run()
    assert (again.verdict, again.summary.proposal) == ("pass", first.summary.proposal)
    assert outside.paid == [] and study(tmp_path).verify().ok


def test_an_edit_to_one_arm_pays_only_for_that_arm(tmp_path, outside):
    study(tmp_path).search()
    outside.paid.clear()
    outside.prompt = lambda config, task: "Be BROKEN." if config.small else "Be GOOD."
    assert study(tmp_path).search().best == Config()
    assert outside.paid and all("BROKEN" in prompt for prompt in outside.paid)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda reply: 0.5, "the quality was 1 and is now 0.5"),
        (lambda reply: 1 / 0, "is now crashed ZeroDivisionError"),
        (lambda reply: float(ask("more", True) == reply), "that the recorded run did not make"),
        (lambda reply: ft.Outcome(quality=1, cost_usd=9), "cost_usd"),
        (lambda reply: ft.Outcome(quality=1, scores={"tone": 1}), "the score tone"),
    ],
)
def test_another_result_or_call_is_an_edit(tmp_path, outside, result, words):
    passed(tmp_path)
    outside.result = result
    summary = study(tmp_path).recheck()
    assert summary.stale and words in summary.replay.difference and outside.paid == []


def test_a_call_that_is_left_out_is_an_edit(tmp_path, outside):
    outside.result = lambda reply: float(ask("Check it.", True) == reply)
    passed(tmp_path)
    outside.result = lambda reply: 1.0
    assert "leaves out a call of the step ask" in study(tmp_path).recheck().replay.difference


def test_replaying_everything_finds_an_edit_to_one_task(tmp_path, outside):
    passed(tmp_path)
    outside.prompt = lambda config, task: "Be BROKEN." if task == 7 else "Be GOOD."
    assert study(tmp_path).recheck(everything=True).stale


@pytest.mark.slow
def test_runs_under_another_name_are_checked_too(tmp_path, outside):
    study(tmp_path).search()
    outside.prompt = lambda config, task: "Be BROKEN." if config.small else "Be GOOD."
    found = study(tmp_path, name="second").search()
    assert found.best == Config() and found.summary.replay.outcome == "changed"
    assert study(tmp_path, name="third").search().summary.reuse.runs > 0


def test_the_check_can_be_turned_off_and_the_result_says_so(tmp_path, outside):
    passed(tmp_path)
    outside.agent_calls = 0
    assert "replay_off" in messages(study(tmp_path, replay=False).run().summary)
    assert outside.agent_calls == 0
    with pytest.raises(ft.InputError, match="True or False"):
        study(tmp_path, replay="no")


def test_a_store_without_the_requests_says_which_call_differs(tmp_path, outside):
    passed(tmp_path, replay=False)
    assert "GOOD" not in stored_text(tmp_path)
    outside.prompt = lambda config, task: "Be BROKEN."
    summary = study(tmp_path).recheck()
    assert summary.stale and "the step ask differs from the recorded" in summary.replay.difference


@pytest.mark.slow
def test_a_metered_request_is_shown_without_its_secrets(tmp_path, outside, server, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token-of-the-shop")
    client = server.client()

    def metered(config, task):
        prompt = f"{KEY} a-token-of-the-shop {OUTSIDE.get().prompt(config, task)} {task}"
        model = "small" if config.small else "large"
        client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return 1.0

    study(tmp_path, metered).search()
    server.requests.clear()
    outside.prompt = lambda config, task: "Be BROKEN."
    summary = study(tmp_path, metered).recheck()
    assert summary.stale and "[secret] Be BROKEN" in summary.replay.difference
    assert server.requests == []
    assert KEY not in stored_text(tmp_path) and "a-token-of" not in stored_text(tmp_path)


# What is never replayed


@pytest.mark.slow
def test_an_agent_that_pays_outside_its_steps_is_not_called(tmp_path, outside):
    def mixed(config, task):
        bill("outside every step", True)
        return agent(config, task)

    for name, act in (("charging", charging_agent), ("mixed", mixed)):
        passed(tmp_path / name, act)
        assert study(tmp_path / name, act).run().summary.replay is None
        assert outside.paid == []


@pytest.mark.slow
def test_a_scorer_that_charges_is_not_called_but_the_agent_is_checked(tmp_path, outside):
    def judge(task, output):
        bill("judge", True)
        return output

    passed(tmp_path, score=judge)
    assert study(tmp_path, score=judge).recheck().replay.outcome == "same"
    assert study(tmp_path, logging_agent, score=judge).recheck().stale
    outside.result = lambda reply: 0.0
    assert study(tmp_path, score=judge).recheck().stale and outside.paid == []


def test_a_miss_ends_the_run_before_any_fallback(tmp_path, outside):
    def falling_back(config, task):
        try:
            return agent(config, task)
        except Exception:
            return float(bill("fallback", True) == "right")

    passed(tmp_path, falling_back)
    outside.prompt = lambda config, task: "Be BROKEN."
    assert study(tmp_path, falling_back).recheck().stale and outside.paid == []


def test_a_marked_call_that_is_new_is_never_made(tmp_path, outside):
    def with_marked_call(reply):
        with ft.model_call():
            outside.paid.append("marked")

    passed(tmp_path)
    outside.result = with_marked_call
    assert study(tmp_path).recheck().stale and outside.paid == []


@pytest.mark.slow
@pytest.mark.parametrize("has_requests", [True, False])
def test_a_client_that_is_not_metered_sends_nothing(tmp_path, outside, server, has_requests):
    passed(tmp_path, replay=has_requests)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="placeholder")
    outside.result = lambda reply: client.chat.completions.create(model="small", messages=[])
    assert study(tmp_path).recheck().stale == has_requests
    assert study(tmp_path, logging_agent).recheck().stale and server.requests == []


@pytest.mark.slow
def test_a_replay_that_hangs_is_ended_by_the_timeout(tmp_path, outside):
    passed(tmp_path, timeout=1)
    released = threading.Event()
    outside.result = lambda reply: float(released.wait())
    try:
        assert "out of time" in study(tmp_path, timeout=1).recheck().replay.difference
    finally:
        released.set()


@ft.step
async def ask_async(prompt, small):
    return bill(prompt, small)


async def async_agent(config, task):
    prompt = OUTSIDE.get().prompt(config, task)
    replies = await asyncio.gather(
        *(ask_async(f"{prompt} {n % 2}", config.small) for n in range(3))
    )
    return float(set(replies) == {"right"})


@pytest.mark.slow
@pytest.mark.parametrize(("act", "executor"), [(async_agent, "threads"), (agent, "processes")])
def test_async_agents_and_worker_processes_are_checked(tmp_path, outside, act, executor):
    study(tmp_path, act, executor=executor).search()
    assert study(tmp_path, act, executor=executor).search().summary.replay.outcome == "same"
    outside.prompt = lambda config, task: "Be BROKEN."
    assert "GOOD" in study(tmp_path, act, executor=executor).recheck().replay.difference


@pytest.mark.slow
def test_an_agent_that_gave_up_on_a_slow_call_is_replayed_at_its_pace(tmp_path, outside):
    @ft.step
    async def slow(small):
        await asyncio.sleep(0.3)
        return bill("slow", small)

    async def impatient(config, task):
        call = asyncio.ensure_future(slow(config.small))
        done, _ = await asyncio.wait([call], timeout=0.03)
        await call
        return ft.Outcome(quality=1.0, output="in time" if done else "late")

    options = {"tasks": range(1), "held_out": 0}
    study(tmp_path, impatient, **options).search()
    assert study(tmp_path, impatient, **options).recheck().replay.outcome == "same"


@pytest.mark.parametrize("same_process", [True, False])
def test_an_index_that_the_first_run_builds_is_no_edit(tmp_path, outside, same_process):
    build_index = functools.cache(lambda: ask("Build the index.", True))
    outside.prompt = lambda config, task: build_index()
    passed(tmp_path)
    if not same_process:
        build_index.cache_clear()
    summary = study(tmp_path).recheck(everything=True)
    assert (summary.stale, summary.replay.outcome, outside.paid) == (False, "same", [])


# Harmless edits


@pytest.mark.slow
def test_a_harmless_edit_keeps_the_proof_and_is_shown_at_approval(tmp_path, outside):
    first = passed(tmp_path)
    edited = study(tmp_path, logging_agent)
    assert edited.status().stale
    again = edited.run()
    check = again.summary.replay
    assert (again.verdict, again.summary.proposal) == ("pass", first.summary.proposal)
    assert (check.outcome, check.complete, check.replayed) == ("harmless", True, first.spent.runs)
    assert outside.paid == [] and not edited.status().stale and edited.verify().ok
    assert "edit_harmless" in messages(edited.run().summary)
    edited.desk().submit(*edited.evidence())
    assert "edit_harmless" in messages(edited.desk().review()[1])
    assert "edit_harmless" not in messages(study(tmp_path).run().summary)


def test_a_run_that_was_tried_again_does_not_keep_an_edit_from_being_harmless(tmp_path, outside):
    outages = [ft.Retry(after=0)]

    def once_down(reply):
        if outages:
            raise outages.pop()
        return 1.0

    outside.result = once_down
    passed(tmp_path)
    assert study(tmp_path, logging_agent).recheck().replay.outcome == "harmless"


def test_an_edit_to_one_recorded_run_is_not_harmless(tmp_path, outside):
    def edited(config, task):
        return agent(config, task) * (task != 7 or not config.small)

    passed(tmp_path)
    summary = study(tmp_path, edited).recheck()
    assert summary.stale and "the quality was 1 and is now 0" in summary.replay.difference


@pytest.mark.parametrize("option", [{"version": "2"}, {"seed": 1}, {"timeout": 60}])
def test_a_new_version_seed_or_timeout_is_never_carried_over(tmp_path, outside, option):
    passed(tmp_path)
    assert study(tmp_path, logging_agent, **option).recheck().stale


@pytest.mark.slow
def test_a_latency_claim_is_not_carried_over(tmp_path, outside):
    def timed(config, task):
        return ft.Outcome(quality=agent(config, task), latency_ms=1 if config.small else 100)

    def edited(config, task):
        return timed(config, task)

    passed(tmp_path, timed, minimize="latency_ms")
    summary = study(tmp_path, edited, minimize="latency_ms").recheck()
    assert summary.stale and "latency_not_carried_over" in messages(summary)
    again = study(tmp_path, edited, minimize="latency_ms").run()
    assert again.verdict == "inconclusive" and "held_out_reused" in messages(again.summary)
    assert study(tmp_path, edited, minimize="latency_ms").search().summary.reuse.runs > 0


def test_undoing_a_harmless_edit_checks_every_run_made_since(tmp_path, outside):
    def edited(config, task):
        return agent(config, task) * (task != 100)

    study(tmp_path).search()
    more = {"tasks": [*range(12), 100]}
    assert study(tmp_path, edited, **more).search().summary.replay.outcome == "harmless"
    assert study(tmp_path, **more).recheck().replay.outcome == "changed"


@pytest.mark.slow
def test_an_edit_that_cannot_be_replayed_can_be_declared_harmless(tmp_path, outside):
    first = passed(tmp_path, charging_agent)
    edited = study(tmp_path, edited_charging_agent)
    assert "fairtrial harmless" in messages(edited.run().summary)["edit_not_replayable"]
    with pytest.raises(ft.InputError, match="must say why"):
        edited.declare_harmless(reviewer="reviewer", reason=" ")
    edited.declare_harmless(reviewer="reviewer", reason="a log line")
    again = edited.run()
    assert (again.verdict, again.summary.proposal) == ("pass", first.summary.proposal)
    assert outside.paid == [] and edited.verify().ok
    edited.desk().submit(*edited.evidence())
    note = messages(edited.desk().review()[1])["edit_declared_harmless"]
    assert "reviewer declared the edit harmless (a log line)" in note


@pytest.mark.slow
def test_an_edit_inside_a_step_needs_a_declaration_that_covers_no_later_edit(tmp_path, outside):
    def with_step(note):
        @ft.step
        def ask(prompt, small):
            repr(note)
            return bill(prompt, small)

        return lambda config, task: float(ask("GOOD", config.small) == "right")

    passed(tmp_path, with_step("first"))
    edited = study(tmp_path, with_step("second"))
    assert "the code of the step ask differs" in edited.recheck().replay.difference
    assert not edited.declare_harmless(reviewer="reviewer", reason="a log line").stale
    assert edited.run().verdict == "pass" and outside.paid == []
    assert study(tmp_path, with_step("third")).recheck().stale


@pytest.mark.slow
def test_a_declaration_is_refused_if_a_replay_shows_a_change(tmp_path, outside):
    passed(tmp_path)
    outside.prompt = lambda config, task: "Be BROKEN."
    with pytest.raises(ft.InputError, match=r"not harmless.*BROKEN"):
        study(tmp_path, logging_agent).declare_harmless(reviewer="reviewer", reason="a log line")
    assert study(tmp_path).recheck().stale
    with pytest.raises(ft.InputError, match="no runs of earlier code"):
        study(tmp_path).declare_harmless(reviewer="reviewer", reason="a log line")


def a_proven_task(store, outside):
    """Runs the study to a pass, and returns one of the held-out tasks that this took."""
    assert study(store).run().verdict == "pass"
    return int(outside.paid[-1].split()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("prompt", ["Be GOOD.", "Be BROKEN."])
def test_a_proof_whose_tasks_were_away_during_an_edit_is_replayed_later(tmp_path, outside, prompt):
    proven = a_proven_task(tmp_path, outside)
    outside.prompt = lambda config, task: prompt if task == proven else "Be GOOD."
    without = study(tmp_path, logging_agent, held_out=sorted(set(range(12, 42)) - {proven}))
    assert without.recheck().replay.outcome == "harmless"
    assert study(tmp_path, logging_agent).status().stale
    assert study(tmp_path, logging_agent).recheck().stale == ("BROKEN" in prompt)
    assert study(tmp_path, logging_agent).status().stale == ("BROKEN" in prompt)


@pytest.mark.slow
def test_the_desk_replays_every_run_before_a_yes(tmp_path, outside):
    proven = a_proven_task(tmp_path, outside)
    outside.prompt = lambda config, task: "Be BROKEN." if task == proven else "Be GOOD."
    desk = study(tmp_path).desk()
    desk.submit(*study(tmp_path).evidence())
    signer = {"key": tmp_path / "key", "reviewer": "reviewer", "reference": "1", "scopes": ["all"]}
    with pytest.raises(ft.InputError, match="the behaviour of the agent"):
        desk.approve(desk.review()[0], yes=True, **signer)


# Agents that differ on every run

DICE = random.Random(0)
LONG = "words_" * 6000  # more than the store keeps of a request


@pytest.mark.slow
@pytest.mark.parametrize(
    "volatile",
    [uuid.uuid4, time.time, random.SystemRandom().random, lambda: datetime.now(UTC).isoformat()],
    ids=["uuid", "epoch", "random", "timestamp"],
)
def test_volatile_text_is_told_once_and_hides_no_edit(tmp_path, outside, volatile):
    outside.prompt = lambda config, task: f"Request {volatile()}. Be GOOD."
    passed(tmp_path)
    second, third = study(tmp_path).run(), study(tmp_path).run()
    assert "Request " in messages(second.summary)["runs_vary"]
    assert "runs_vary" not in messages(third.summary)
    assert (third.verdict, third.summary.stale, outside.paid) == ("pass", False, [])
    assert study(tmp_path, logging_agent).run().verdict == "pass" and outside.paid == []

    outside.prompt = lambda config, task: f"Request {volatile()}. Be BROKEN."
    summary = study(tmp_path).recheck()
    assert summary.stale and "GOOD" in summary.replay.difference


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%A, %B %d, %Y", "%d/%m/%Y %H:%M", "%d %b"])
def test_the_date_of_the_day_is_no_edit(tmp_path, outside, form):
    today = datetime.now(UTC)
    outside.prompt = lambda config, task: f"Today is {today:{form}}."
    passed(tmp_path)
    today += timedelta(days=40, minutes=7)
    summary = study(tmp_path).recheck()
    assert not summary.stale and "runs_vary" in messages(summary)


def test_another_date_is_an_edit_unless_it_moves_again(tmp_path, outside):
    outcomes = []
    for day in (11, 12, 13):
        outside.prompt = lambda config, task, day=day: f"Refunds end on 2019-03-{day}."
        check = study(tmp_path).search().summary.replay
        outcomes.append(check and (check.outcome, bool(check.varies)))
    assert outcomes == [None, ("changed", False), ("same", True)]
    assert "dates and ids" in messages(study(tmp_path).recheck())["replay_incomplete"]


def test_a_random_result_is_no_edit_but_every_result_says_it_is_unchecked(tmp_path, outside):
    generator = random.Random(0)
    outside.result = lambda reply: 1 - generator.random() / 100
    passed(tmp_path)
    for _ in range(2):
        summary = study(tmp_path).run().summary
        assert not summary.stale and "the quality" in messages(summary)["replay_incomplete"]
    assert outside.paid == [] and study(tmp_path, logging_agent).recheck().stale
    outside.prompt = lambda config, task: "Be BROKEN."
    assert study(tmp_path).recheck().stale


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda: "Be GOOD.", lambda: f"Be {DICE.choice(['GOOD', 'BROKEN'])}."),
        (lambda: "Be GOOD.", lambda: f"Be {DICE.choice(['SILLY', 'BROKEN'])}."),
        (lambda: "Take 5.", lambda: f"Take {DICE.randrange(9)}."),
        (lambda: f"{LONG} {uuid.uuid4()} GOOD", lambda: f"{LONG} {uuid.uuid4()} BROKEN"),
    ],
    ids=["sometimes", "always", "number", "after the cut"],
)
def test_an_edit_does_not_hide_in_text_that_is_set_aside(tmp_path, outside, before, after):
    outside.prompt = lambda config, task: before() if task == 13 else "Be GOOD."
    passed(tmp_path, tasks=range(2), held_out=list(range(2, 22)), margin=0.5)
    outside.prompt = lambda config, task: after() if task == 13 else "Be GOOD."
    edited = study(tmp_path, logging_agent, tasks=range(2), held_out=list(range(2, 22)), margin=0.5)
    assert edited.recheck().stale and outside.paid == []


@given(st.text(), st.text())
def test_texts_have_changes_exactly_if_they_differ(recorded, replayed):
    changes = TextChanges(recorded, replayed)
    changes.drop_unstable([replayed])
    assert bool(changes.changes) == (recorded != replayed)


# The commands

STUDY_FILE = """
from pathlib import Path
import pydantic, fairtrial as ft

class Config(pydantic.BaseModel):
    small: bool = False

@ft.step
def ask(prompt, small):
    ft.charge(cost_usd=0.001 if small else 0.01)
    return 1.0

def agent(config, task):
    return ask(Path("prompt.txt").read_text(), config.small)

study = ft.Study(agent, baseline=Config(), tasks=range(12), held_out=list(range(12, 42)),
                 margin=0.2, budget=ft.Budget(usd=50))
"""


@pytest.mark.slow
def test_the_commands_check_declare_and_refuse(tmp_path, monkeypatch):
    def call(line):
        return CliRunner().invoke(app, line.split())

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "study.py").write_text(STUDY_FILE)
    (tmp_path / "prompt.txt").write_text("Be GOOD.")
    assert call("run").exit_code == call("run").exit_code == 0
    assert "Last checked on" in call("status").stdout
    assert "replay_off" in call("run --no-replay --json").stdout

    (tmp_path / "study.py").write_text(STUDY_FILE.replace("return 1.0", "return 2 / 2"))
    declared = json.loads(call("harmless --reviewer reviewer --reason tidier --json").stdout)
    assert (declared["stale"], declared["replay"]["reason"]) == (False, "tidier")

    (tmp_path / "prompt.txt").write_text("Be BROKEN.")
    refused = call("approve --yes --json")
    assert refused.exit_code == 2 and "BROKEN" in json.loads(refused.stdout)["error"]
    assert json.loads(call("status --json").stdout)["stale"]
