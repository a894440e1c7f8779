"""`Study.check` on two configs of one agent."""

import asyncio
import json
from typing import Literal
from xml.etree import ElementTree

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.store import CHECK, Journal, Store


class Config(BaseModel):
    change: str = ""


class Searchable(BaseModel):
    change: Literal["", "nothing", "broken"] = ""


def agent(config, task):
    """Tasks 0 to 4 are flaky. The change "broken" breaks tasks 10 to 15, and mends task 19."""
    number = task["number"]
    ft.charge(cost_usd={"dear": 0.02, "cheap": 0.005}.get(config.change, 0.01))
    if number < 5:
        return "right" if ft.draw("luck", config.change) < 0.5 else "unlucky"
    if config.change == "broken":
        return "<b>|wrong\x1b" if 10 <= number < 16 else "right"
    return "hard" if number == 19 else "right"


def steady_agent(config, task):
    broken = {"one": 1, "two": 2, "five": 5}.get(config.change, 0)
    return "wrong" if task["number"] < broken else "right"


def score(task, output):
    return float(output == "right")


def numbered(count):
    return [{"number": n, "language": "de" if n < 5 else "en"} for n in range(count)]


@pytest.fixture
def study(tmp_path):
    def make(agent=agent, **options):
        usual = {
            "baseline": Config(),
            "tasks": numbered(20),
            "score": score,
            "margin": 0.1,
            "budget": ft.Budget(runs=2000),
            "store": tmp_path / "store",
        }
        return ft.Study(agent, **usual | options)

    return make


def numbers(tasks):
    return sorted(json.loads(task.task)["number"] for task in tasks)


def codes(result):
    return [reason.code for reason in result.reasons]


def decided(result):
    return result.verdict, result.pairs, result.finding, [task.status for task in result.tasks]


def test_an_unchanged_agent_passes_on_twenty_tasks(study):
    result = study().check(candidate={"change": "nothing"})
    assert result and result.verdict == "pass"
    assert str(result).startswith("PASS: on these 20 tasks, the candidate loses no more than 10")
    assert not result.worse and not result.better
    assert result.flaky and set(numbers(result.flaky)) <= set(range(5))
    pairs_on = {json.loads(task.task)["number"]: task.pairs for task in result.tasks}
    assert sum(pairs_on[n] for n in range(5)) / 5 > sum(pairs_on[n] for n in range(5, 20)) / 15


def test_it_names_the_tasks_that_changed_apart_from_the_flaky_ones(study):
    result = study().check(candidate=Config(change="broken"))
    assert not result and result.verdict == "fail" and result.regressed
    assert (numbers(result.worse), numbers(result.better)) == (list(range(10, 16)), [19])
    assert set(numbers(result.flaky)) <= set(range(5))
    outputs = {(task.baseline_output, task.candidate_output) for task in result.worse}
    assert outputs == {("right", "<b>|wrong\x1b")}


def test_each_check_has_fresh_runs_and_a_budget_of_its_own(study):
    checked = study(budget=ft.Budget(runs=100))
    results = [checked.check(candidate={"change": "nothing"}) for _ in range(3)]
    assert all(40 <= result.spent.runs == 2 * result.pairs <= 100 for result in results)
    assert len({result.finding.quality.evidence for result in results}) == 3
    assert ["checked_before" in codes(result) for result in results] == [False, True, True]
    assert checked.status().spent.runs == 0


def test_a_check_cannot_be_approved(study):
    checked = study()
    assert checked.check(candidate={"change": "nothing"})
    assert checked.status().verdict is None
    with pytest.raises(ft.InputError):
        checked.evidence()
    with pytest.raises(ft.InputError):
        checked.desk().review()


@pytest.mark.slow
def test_workers_an_interruption_and_a_raised_budget_change_no_decision(study, tmp_path):
    change = {"change": "broken"}
    whole = study(store=tmp_path / "whole").check(candidate=change)
    parallel = study(store=tmp_path / "parallel", workers=5).check(candidate=change)
    assert decided(parallel) == decided(whole)

    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study().check(candidate=change, watch=interrupt)
    short = study().check(candidate=change, budget=ft.Budget(runs=44))
    assert (short.verdict, codes(short)) == ("inconclusive", ["suite_budget_spent"])
    resumed = study().check(candidate=change)
    assert decided(resumed) == decided(whole) and resumed.id == short.id
    assert resumed.spent.runs <= whole.spent.runs + 1  # the one that was abandoned
    assert study().verify().checks == {resumed.id: "fail"}


def test_a_budget_that_ends_within_the_first_sweep(study):
    checked = study(guardrails={"cost_usd": 0.2}, slices=["language"])
    first = checked.check(candidate={"change": "nothing"}, budget=ft.Budget(runs=40))
    short = checked.check(candidate={"change": "nothing"}, budget=ft.Budget(usd=0.1))
    assert (short.verdict, short.pairs) == ("inconclusive", 5) and short.id != first.id
    assert short.finding.guardrails["cost_usd"].high == pytest.approx(0.012)
    assert sum(effect.units for effect in short.finding.slices) == 5
    assert checked.verify().ok


def reading_agent(config, task):
    with open(task["file"]) as prompt:  # noqa: PTH123
        return prompt.read() if config.change else "right"


def test_a_check_does_not_go_on_after_a_file_that_it_read_has_changed(study, tmp_path):
    prompt = tmp_path / "prompt.txt"
    checked = study(reading_agent, tasks=[{"number": n, "file": str(prompt)} for n in range(20)])
    prompt.write_text("right")
    first = checked.check(candidate={"change": "reads"}, budget=ft.Budget(runs=60))
    prompt.write_text("wrong")
    second = checked.check(candidate={"change": "reads"})
    assert (first.verdict, second.verdict) == ("inconclusive", "fail")
    assert second.candidate.quality == 0


@pytest.mark.parametrize(
    ("change", "verdict", "worse"),
    [("nothing", "pass", 0), ("one", "pass", 1), ("two", "inconclusive", 2), ("five", "fail", 5)],
)
def test_one_sweep_decides_a_deterministic_agent(study, change, verdict, worse):
    result = study(steady_agent).check(candidate={"change": change}, deterministic=True)
    assert (result.verdict, result.exact, result.pairs) == (verdict, True, 20 + 5)
    assert numbers(result.worse) == list(range(worse))


def test_an_agent_that_is_not_deterministic_is_caught(study):
    result = study().check(candidate={"change": "nothing"}, deterministic=True)
    assert "not_deterministic" in codes(result) and not result.exact and result.pairs > 25


@pytest.mark.parametrize(
    ("change", "options", "verdict"),
    [
        ("nothing", {}, "pass"),
        ("dear", {}, "fail"),
        ("cheap", {"minimize": "cost_usd"}, "pass"),
        ("nothing", {"minimize": "tokens"}, "inconclusive"),
    ],
)
def test_guardrails_and_a_claimed_saving(study, change, options, verdict):
    checked = study(guardrails={"cost_usd": 0.2}, tasks=numbered(19)[5:])
    result = checked.check(candidate={"change": change}, **options)
    assert result.verdict == verdict and result.pairs < 100
    assert result.baseline.metrics["cost_usd"] == pytest.approx(0.01)
    assert ("suite_metric_unmeasured" in codes(result)) == (verdict == "inconclusive")
    assert ("lowers cost by about 50%" in str(result)) == (change == "cheap")


def test_a_further_score_is_claimed_and_its_tasks_are_named(study):
    def two_scores(task, output):
        return ft.Outcome(quality=1.0, scores={"polite": float(output == "right")})

    checked = study(steady_agent, score=two_scores, margins={"polite": 0.05})
    result = checked.check(candidate={"change": "five"})
    assert result.verdict == "fail" and result.finding.scores["polite"].status == "refuted"
    assert numbers(result.worse) == list(range(5))
    assert {task.score for task in result.worse} == {"polite"}


def test_harm_to_a_named_slice_blocks_a_pass(study):
    options = {"tasks": numbered(100), "margin": 0.15}
    assert study(steady_agent, **options).check(candidate={"change": "five"})
    result = study(steady_agent, slices=["language"], **options).check(candidate={"change": "five"})
    assert result.verdict == "inconclusive" and result.regressed
    assert [effect.value for effect in result.finding.slices if effect.status == "harmed"] == ["de"]


def unreliable_agent(config, task):
    arm = "candidate" if config.change else "baseline"
    if task["trouble"] == f"{arm} crashes":
        raise ValueError("no such table")
    if task["trouble"] == f"{arm} has an outage":
        raise ft.Retry(after=0)
    return "right" if task["trouble"] == "none" or "crashes" not in task["trouble"] else "wrong"


@pytest.mark.parametrize(
    ("trouble", "options", "verdict"),
    [
        ("candidate has an outage", {}, "inconclusive"),
        ("baseline crashes", {}, "inconclusive"),
        ("baseline crashes", {"fail_on": ValueError}, "pass"),
    ],
)
def test_missing_runs_bring_about_no_verdict(study, trouble, options, verdict):
    tasks = [{"number": n, "trouble": trouble if n < 4 else "none"} for n in range(20)]
    checked = study(unreliable_agent, tasks=tasks, retries=0, **options)
    result = checked.check(candidate={"change": "yes"}, budget=ft.Budget(runs=300))
    assert result.verdict == verdict
    assert ("suite_runs_missing" in codes(result)) == (verdict == "inconclusive")


def test_a_baseline_that_cannot_run_stops_the_check_early(study):
    tasks = [{"number": n, "trouble": "baseline crashes"} for n in range(50)]
    with pytest.raises(ft.StudyError, match=r"10 of the baseline's 10 runs.*no such table"):
        study(unreliable_agent, tasks=tasks).check(candidate={"change": "yes"})


async def hanging_agent(config, task):
    if config.change and task["number"] == 0:
        await asyncio.sleep(10)
    return ft.Outcome(output="right", latency_ms=1)


def test_a_timeout_counts_at_its_full_length_in_a_claim_on_latency(study):
    checked = study(hanging_agent, timeout=0.05, margin=0.5, guardrails={"latency_ms": 0.5})
    result = checked.check(candidate={"change": "hangs"}, budget=ft.Budget(runs=160))
    assert result.finding.quality.status == "proven" and result.verdict != "pass"
    assert result.candidate.metrics["latency_ms"] > 3


@ft.step
def sampled(number):
    ft.charge(cost_usd=0.01)
    return "right" if ft.draw("sample") < 0.5 else "wrong"


def stepped_agent(config, task):
    return sampled(task["number"])


def test_the_arms_share_steps_and_later_checks_do_not(study):
    checked = study(stepped_agent)
    for _ in range(2):
        result = checked.check(candidate={"change": "nothing"})
        assert result.verdict == "pass" and result.pairs < 60
        assert result.spent.usd == pytest.approx(0.01 * result.pairs)
    timed = checked.check(
        candidate={"change": "nothing"}, minimize="latency_ms", budget=ft.Budget(runs=40)
    )
    assert timed.spent.usd == pytest.approx(0.01 * 40)


def test_a_searching_study_keeps_its_held_out_tasks(study, tmp_path):
    checked = study(baseline=Searchable(), tasks=numbered(60))
    result = checked.check(candidate={"change": "nothing"})
    searched = {task.id for task in checked._setup.tasks.search}
    assert {task.id for task in result.tasks} == searched and len(searched) < 60
    assert f"on these {len(searched)} tasks" in str(result) and "held_out_spared" in codes(result)
    with Store(tmp_path / "store") as store:
        assert {look.subject for look in store.looks()} == searched


def test_its_tasks_count_as_seen(study):
    checked = study(steady_agent, tasks=numbered(100), minimize=False)
    assert len(checked.check(candidate={"change": "nothing"}).tasks) == 100
    proof = checked.prove({"change": "nothing"})
    assert proof.verdict == "inconclusive" and proof.spent.runs == 0


@pytest.mark.slow
def test_verify_derives_the_verdict_again(study, tmp_path):
    result = study().check(candidate={"change": "broken"})
    study().export(tmp_path / "export.db")
    done = CliRunner().invoke(app, ["verify", str(tmp_path / "export.db"), "--json"])
    assert json.loads(done.stdout)["studies"][0]["checks"] == {result.id: "fail"}

    with Store(tmp_path / "store") as store:
        (name,) = store.check_journals()
        forged = Journal(store, f"{study().name}{CHECK}forged")
        for entry in Journal(store, name).read():
            if entry.event["kind"] == "check_concluded":
                entry.event["assessment"]["verdict"] = "pass"
            forged.append(entry.event)
        forged.commit()
    assert "runs give 'fail', and not 'pass'" in study().verify().difference


def test_reports_keep_text_as_text(study, tmp_path):
    result = study().check(candidate={"change": "broken"})
    markdown = result.report(tmp_path / "check.md").read_text()
    assert markdown.startswith("### FAIL: on these 20 tasks") and r"\<b>\|wrong" in markdown
    page = result.report(tmp_path / "check.html").read_text()
    assert "&lt;b&gt;|wrong" in page and "6 are proven worse" in page
    suite = ElementTree.parse(result.report(tmp_path / "check.xml")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("22", "8")
    assert "<b>|wrong" in "".join(suite.itertext())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs something to compare"),
        ({"against": 3}, "must name a revision"),
        ({"candidate": {"change": ""}}, "nothing to check"),
        ({"candidate": {"change": "x"}, "budget": ft.Budget(runs=39)}, "40 runs at the least"),
        ({"candidate": {"change": "x"}, "margin": 5}, "0.05 is five points"),
        ({"against": "main"}, "agent cannot be found"),
    ],
)
def test_wrong_options_are_refused(study, options, cause):
    with pytest.raises(ft.InputError, match=cause):
        study().check(**options)


@pytest.mark.parametrize(
    ("arguments", "status", "failures"),
    [
        ("--set change=nothing", 0, 0),
        ("--set change=broken --allow-inconclusive", 1, 8),
        ("--set change=nothing --runs 40", 3, 1),
        ("--set change=nothing --runs 40 --allow-inconclusive", 0, 0),
    ],
)
def test_the_command(tmp_path, arguments, status, failures):
    file = tmp_path / "checked_study.py"
    file.write_text(
        "import fairtrial as ft\nfrom test_check import Config, agent, numbered, score\n"
        "study = ft.Study(agent, score=score, baseline=Config(), tasks=numbered(20), margin=0.1,"
        " budget=ft.Budget(runs=2000))\n"
    )
    command = ["check", str(file), *arguments.split(), "--report", str(tmp_path / "junit.xml")]
    done = CliRunner().invoke(app, command)
    assert done.exit_code == status and "on these 20 tasks" in done.stdout
    assert "Means for a run, with no test: " in done.stdout
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == str(failures)
