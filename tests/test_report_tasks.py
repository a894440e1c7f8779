"""What the page and `explain` show of each task, and what they must not."""

import copy
import gzip
import html
import json
import re
import shutil
from pathlib import Path

import pytest
import released_store
import support_desk
import unlabelled_study
from pydantic import BaseModel
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.audit.paired_runs import proof_pairs
from fairtrial.cli import app
from fairtrial.core.outcome import Run
from fairtrial.report import files
from fairtrial.report.details.tasks import Measure
from fairtrial.report.html.page import render_page
from fairtrial.report.sources.tasks import PageSize
from fairtrial.report.terminal.explanation import explanation_view
from fairtrial.store import Journal, Store, StoredResult, events
from fairtrial.store.history import History, each_run

QUALITY = Measure("quality", is_score=True)


@pytest.fixture
def model_of(monkeypatch, tmp_path):
    """Writes a result's page, and gives the read model that it was written from with its text."""
    written, write = [], files.write_report
    monkeypatch.setattr(
        files, "write_report", lambda *given: written.append(given[0]) or write(*given)
    )

    def model_and_text(result):
        file = result.report(tmp_path / "page.html")
        return written[-1], visible(file.read_text())

    return model_and_text


def visible(page):
    body = page.partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", re.sub("</?mark>", "", body))).split())


class Choice(BaseModel):
    small: bool = False


def uneven(config, task):
    """Tasks 0 to 2 get worse, 3 better, 4 only less faithful, 5 is flaky, and 6 and 7 crash."""
    number = task["number"]
    ft.charge(cost_usd=0.001 if config.small else 0.01)
    if number == (6 if config.small else 7):
        raise ValueError(f"no answer to {number}")
    quality = {0: not config.small, 1: not config.small, 2: not config.small, 3: config.small}
    quality[5] = ft.repetition()
    return ft.Outcome(
        quality=float(quality.get(number, 1)),
        scores={"faithful": 0.5 if number == 4 and config.small else 1},
        output=f"answer-{number}-" + "long " * 30 * (number == 0),
        feedback=f"feedback-{number}-",
    )


def uneven_study(store, count=30, **options):
    tasks = [{"number": number, "text": f"task-{number}-"} for number in range(count)]
    usual = {"budget": ft.Budget(usd=50), "margins": {"faithful": 0.1}, "name": "s"}
    return ft.Study(uneven, baseline=Choice(), tasks=tasks, store=store, **usual | options)


def test_a_proofs_tasks_are_classed_as_the_test_took_them(tmp_path, model_of):
    study = uneven_study(tmp_path, repetitions=2, keep_text=100)
    result = study.prove({"small": True})
    report, text = model_of(study)
    rows = {int(row.title.split()[0]): row for row in report.tasks.rows}
    tags = {number: row.tags for number, row in rows.items() if row.tags != ["same"]}
    assert tags == {
        **{number: ["worse"] for number in (0, 1, 2, 4, 6)},
        3: ["better"],
        5: ["same", "flaky"],
        7: ["missing"],  # a crash of the baseline is no credit to the candidate
    }
    assert list(rows)[4] == 4 and len(rows) == 30  # the smallest loss is the last
    known = [row for row in rows.values() if row.change != "missing"]
    mean = sum(row.candidate[QUALITY] for row in known) / len(known)
    assert mean == pytest.approx(result.finding.quality.candidate)
    for shown in ("ValueError: no answer to 6", "counts as missing", "feedback-2-"):
        assert shown in text
    assert "Cut: these are the first 100 of 159 characters." in text
    assert "The search" not in text and "Every config" not in text and "What mattered" not in text


@pytest.mark.slow
def test_the_growth_ends_at_the_verdicts_own_figures(tmp_path, model_of):
    study = support_desk.study(tmp_path, tasks=support_desk.tasks(60), guardrails={"tokens": 0.1})
    study.prove({"model": "medium"})
    check = study.check(candidate={"model": "small"})
    compared = ft.compare(study.report(tmp_path / "runs.csv"), baseline="baseline", minimize="cost")
    reports = [model_of(study)[0], model_of(check)[0], compared._page(PageSize(0, 0))]
    assert [len(report.growth) for report in reports] == [3, 2, 2]
    for growth in (growth for report in reports for growth in report.growth):
        claim, first, last = growth.claim, growth.intervals[0], growth.intervals[-1]
        assert (last.low, last.high) == pytest.approx((claim.low, claim.high))
        assert growth.differences[-1][1] == pytest.approx(claim.difference)
        assert first.units < last.units and len(growth.differences) > 10


@pytest.mark.slow
def test_cost_is_broken_down_by_step_and_by_model(tmp_path, server, model_of):
    client = server.client()

    def ask(model, text):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(model=model, messages=messages, max_tokens=20)

    @ft.step
    def look_up(text):
        with ft.tool():
            ft.charge(cost_usd=0.002)
        return text

    @ft.step
    def draft(text, model):
        ask(model, look_up(text))
        return text

    def agent(config, task):
        ft.charge(cost_usd=0.0005)
        ask("small", f"route {task}")
        return draft(str(task), "medium" if config.small else "large")

    def score(task, output):
        ask("small", f"judge {output}")
        return 1

    options = {"tasks": range(30), "budget": ft.Budget(usd=9), "replay": False, "store": tmp_path}
    study = ft.Study(agent, score=score, baseline=Choice(), **options)
    effect = study.prove({"small": True}).finding.metric
    report, text = model_of(study)
    call = 104 / 1e6  # of the small model; the others cost 4 and 10 times as much

    def amounts(shares):
        return {share.name: pytest.approx((share.baseline, share.candidate)) for share in shares}

    assert amounts(report.spend.by_step) == {
        "look_up": (0.002, 0.002),
        "draft": (10 * call, 4 * call),
        "model calls outside any step": (call, call),
        None: (0.0005, 0.0005),
    }
    assert amounts(report.spend.by_model) == {
        "large": (10 * call, 0),
        "medium": (0, 4 * call),
        "small": (call, call),
        None: (0.0025, 0.0025),
    }
    assert sum(share.candidate for share in report.spend.by_step) == pytest.approx(effect.candidate)
    assert report.spend.scorer.baseline == pytest.approx(call)
    trace = report.tasks.rows[0].detail.pairs[0].candidate.trace
    assert [(line.depth, line.name, line.model, line.role) for line in trace] == [
        (0, "model call", "small", "agent"),
        (0, "draft", None, "agent"),
        (1, "look_up", None, "agent"),
        (2, "tool call", None, "agent"),
        (1, "model call", "medium", "agent"),
        (0, "model call", "small", "scorer"),
    ]
    assert trace[1].seconds >= trace[4].seconds > 0 and "model call to medium" in text


def runs_of(count, lost):
    return [
        {"system": system, "task": f"t{n:03}", "quality": quality, "output": f"{system} {n} " * 20}
        for n in range(count)
        for system, quality in (("old", 1), ("new", 1 - n / 1000 if n in lost else 1))
    ]


@pytest.mark.slow
def test_past_its_size_a_page_keeps_every_loss_first_and_says_what_it_lacks():
    compared = ft.compare(runs_of(300, lost=range(250, 280)), baseline="old")
    report = compared._page(PageSize(tasks=100, characters=320 * 40))
    assert [row.number for row in report.tasks.rows[:30]] == list(range(280, 250, -1))
    with_text = sum(row.detail is not None for row in report.tasks.rows)
    assert 40 <= with_text < 60
    text = visible(render_page(report))
    assert "leaves out 200, of which none got worse" in text
    assert f"only the figures of {100 - with_text} tasks" in text and "none of those" in text
    text = visible(render_page(compared._page(PageSize(tasks=20, characters=324 * 5))))
    assert "leaves out 280, of which 10 got worse" in text and "15 of those got worse" in text


def test_a_saved_result_equals_its_original_and_says_what_its_page_lacks(tmp_path):
    compared = ft.compare(runs_of(100, lost=range(1, 42)), baseline="old")
    saved = ft.Comparison.model_validate_json(compared.model_dump_json())
    assert saved == compared == copy.deepcopy(compared)
    text = visible(saved.report(tmp_path / "saved.html").read_text())
    assert "worse on 41" in text and "only its 20 largest losses" in text and "new 41 new" in text

    study = uneven_study(tmp_path / "store", budget=ft.Budget(runs=120))
    check = study.check(candidate={"small": True})
    shutil.rmtree(tmp_path / "store")
    assert "answer-1-" in check.report(tmp_path / "check.html").read_text()


def test_a_comparison_of_logs_shows_the_graders_reasons(tmp_path):
    logs = Path(__file__).with_name("logs")
    log = json.loads(gzip.decompress((logs / "inspect_mean.json.gz").read_bytes()))
    for name in ("old", "new"):
        for sample in log["samples"]:
            for score in sample["scores"].values():
                score["explanation"] = f"the {name} reason"
        (tmp_path / f"{name}.json").write_text(json.dumps(log))
    compared = ft.compare(
        [tmp_path / "old.json", tmp_path / "new.json"], columns={"quality": "match"}
    )
    text = visible(compared.report(tmp_path / "r.html").read_text())
    assert "the old reason" in text and "the new reason" in text and "target: " in text


def test_a_released_store_shows_its_tasks_and_its_steps(tmp_path, model_of):
    study = released_store.unpack(tmp_path).passed
    report, _ = model_of(study)
    assert report.tasks.total == 2 * study.status().finding.units and report.mattered
    assert all(row.detail.pairs[0].candidate.trace for row in report.tasks.rows)
    assert study.explain(phase="proof").arms[1].run.keep_text is None


def all_views(study, tmp_path):
    views = [study.report(tmp_path / name).read_text() for name in ("r.html", "r.md", "r.csv")]
    status = study.status()
    return visible(views[0]) + "".join(views) + status.model_dump_json() + status._repr_html_()


def test_no_view_reveals_a_held_out_task_that_is_still_unseen(tmp_path):
    study = uneven_study(tmp_path, count=200, margin=0.3, margins=None)
    assert study.prove({"small": True}).verdict == "pass"
    tasks = {
        task.id: task.content["number"]
        for task in study._setup.proof_tasks(both_sides=True).values()
    }

    # A worker has run one more task ahead of need, and the store and the journal have its runs.
    with Store(tmp_path) as store:
        journal = Journal(store, "s")
        history = History.read(journal)
        proof = history.proof
        drawn = [task for event in proof.drawn for task in event.tasks]
        (ahead,) = proof.units[len(drawn)].tasks
        example = next(each_run(store, proof.results.items()))
        (keys,) = proof_pairs(proof, proof.frozen.proposal.candidates[0], ahead)
        fields = dict(example) | {"task": ahead, "output": f"answer-{tasks[ahead]}-"}
        results = {key: StoredResult.of(Run(**fields | {"key": key}).to_json()) for key in keys}
        for result in results.values():
            journal.keep(result)
        addresses = tuple((key, result.address) for key, result in results.items())
        worked = events.Worked(
            course=proof.frozen.course, seconds=history.seconds, results=addresses
        )
        journal.append(worked.to_json())
        journal.commit()

    views = all_views(study, tmp_path)
    shown = {int(number) for number in re.findall(r"(?:task|answer|feedback)-(\d+)-", views)}
    assert len(shown) >= 20 and shown <= {tasks[task] for task in drawn} and len(drawn) < 150
    for task in (ahead[:8], len(drawn) + 1):
        with pytest.raises(ft.InputError):
            study.explain(task=task, phase="proof")


def test_the_note_on_near_copies_quotes_no_unseen_task(tmp_path):
    held_out = [
        {"question": f"What is secret number {n // 2} of the vault?", "id": n} for n in range(80)
    ]
    study = ft.Study(
        uneven,
        baseline=Choice(),
        tasks=[{"question": "Other?", "id": 99}],
        held_out=held_out,
        store=tmp_path,
        budget=ft.Budget(usd=9),
    )
    plan = study.plan().model_dump_json()
    assert "near-copies" in plan and "vault" not in plan


@pytest.mark.slow
def test_no_view_reveals_the_arms_of_a_pair_that_awaits_its_label(tmp_path, model_of):
    study = unlabelled_study.build(tmp_path)
    study.prove({"model": "small"})
    study.export_labels(tmp_path / "sheet.csv")
    rows = unlabelled_study.answered(unlabelled_study.read_sheet(tmp_path / "sheet.csv"))

    def revealed():
        views = all_views(study, tmp_path)
        outputs = (max(row["first"], row["second"], key=len).lstrip("'") for row in rows)
        return [output in views for output in outputs]

    assert not any(revealed()) and "Labels must be blind" in model_of(study)[1]
    study.import_labels(unlabelled_study.write_sheet(tmp_path / "few.csv", rows[:5]), reviewer="a")
    assert not any(revealed()) and not model_of(study)[0].growth

    # The proof passes early, with a pair before that point and one after it still to label.
    sheet = unlabelled_study.write_sheet(tmp_path / "most.csv", [*rows[:6], *rows[7:-1]])
    assert study.import_labels(sheet, reviewer="a").summary.verdict == "pass"
    shown = revealed()
    assert all(shown[:6]) and not shown[6] and shown[7] and not shown[-1]
    report, _ = model_of(study)
    assert report.tasks.blind == 1 and report.tasks.counts["missing"] == 0
    (hidden,) = set(range(1, report.tasks.total + 2)) - {row.number for row in report.tasks.rows}
    with pytest.raises(ft.InputError, match="must be blind"):
        study.explain(task=hidden)


def test_a_judges_sample_stays_hidden_until_it_is_labelled(tmp_path, model_of):
    inputs = ft.Unlabelled(unlabelled_study.inputs(200), judge=unlabelled_study.judge)
    study = unlabelled_study.build(tmp_path, inputs, margin=0.2)
    assert study.prove({"model": "poor"}).verdict == "fail"
    study.export_labels(tmp_path / "sheet.csv")
    sample = unlabelled_study.read_sheet(tmp_path / "sheet.csv")
    report, text = model_of(study)
    assert report.tasks.blind == len(sample) > 20 and "may hold every loss" in text
    assert not any(f"number: {json.loads(row['input'])['number']}" in text for row in sample)
    labels = unlabelled_study.write_sheet(tmp_path / "done.csv", unlabelled_study.answered(sample))
    study.import_labels(labels, reviewer="a")
    report, _ = model_of(study)
    assert report.tasks.blind == 0 and report.tasks.counts["worse"] > 10 and report.growth


def test_a_comparison_with_ties_hides_the_pairs_that_lack_a_score(tmp_path):
    runs = [
        {
            "system": system,
            "task": n,
            "quality": None,
            "output": f"unscored {system}" if n < 3 else f"tie {n}",
        }
        for n in range(50)
        for system in ("old", "new")
    ]
    text = visible(
        ft.compare(runs, baseline="old", ties=True).report(tmp_path / "r.html").read_text()
    )
    assert "tie 7" in text and "unscored old" not in text and "Not shown: 3 inputs" in text


STUDY_FILE = """
import support_desk
study = support_desk.study("store", tasks=support_desk.tasks(70), margin=0.25, held_out=0.6)
"""


@pytest.mark.slow
def test_explain_shows_any_task_of_a_proof_or_a_check_under_both_arms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.py").write_text(STUDY_FILE)

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, [*arguments, "--store", str(tmp_path / "store")])
        assert done.exit_code == status, done.output
        return done.output

    run("prove", "--set", "model=medium")
    assert "has no check to explain" in run("explain", "--check", status=2)
    run("check", "--set", "model=small", "--margin", "0.01", "--report", "check.html", status=1)
    for phase, page in (("proof", "store/support.html"), ("check", "check.html")):
        commands = re.findall("<code>fairtrial (explain.*)</code>", (tmp_path / page).read_text())
        shown = run(*commands[0].split())
        assert f"of the latest {phase}" in shown and "About order" in shown
        for text in ("Baseline", "We are sorry", "Candidate", "Sorry about that", "retrieve"):
            assert text in shown
    assert "The policy gives" in shown  # the check's first task is its greatest loss

    second = json.loads(run("explain", "--task", "2", "--json"))
    assert [arm["config"]["model"] for arm in second["arms"]] == ["large", "medium"]
    assert json.loads(run("explain", "--task", second["run"]["task"][:8], "--json")) == second
    assert "Name an earlier task" in run("explain", "--check", "--task", "999", status=2)
    assert "starts with 'xyz'" in run("explain", "--task", "xyz", status=2)
    assert "Give one of them" in run("explain", "--proof", "--check", status=2)


def test_explain_says_where_an_output_was_cut(tmp_path):
    study = uneven_study(tmp_path, keep_text=5)
    study.prove({"small": True})
    assert re.search(
        r"\[Cut: the run kept 5 of \d+ characters", explanation_view(study.explain()).plain
    )


@pytest.mark.parametrize("differ", [False, True])
def test_outputs_that_differ_only_past_the_cut_are_said_to_differ(tmp_path, model_of, differ):
    def agent(config, task):
        output = f"The answer is {differ and config.small}"
        return ft.Outcome(quality=1, cost_usd=0.001 if config.small else 0.01, output=output)

    options = {"tasks": range(3), "held_out": 0, "keep_text": 8, "budget": ft.Budget(usd=1)}
    study = ft.Study(agent, baseline=Choice(), store=tmp_path, **options)
    _, page = model_of(study.check(candidate={"small": True}, deterministic=True))
    for view in (page, explanation_view(study.explain()).plain):
        assert ("The outputs differ, in a part that is not shown." in view) == differ
