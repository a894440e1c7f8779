"""Proofs on unlabelled inputs: ties, a judge, and people who label through a sheet."""

import json
import re

import openpyxl
import pytest
from recorded_runs import codes
from typer.testing import CliRunner
from unlabelled_study import (
    Config,
    agent,
    answered,
    build,
    inputs,
    judge,
    labelled,
    quality,
    read_sheet,
    right,
    score,
    write_sheet,
)

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.core.tasks import distinct_tasks
from fairtrial.core.unlabelled import split_inputs
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.plan import plan_view
from fairtrial.report.terminal.results import report_view
from fairtrial.rollout.keys import make_key
from fairtrial.search import Shortlist
from fairtrial.store import Journal, Store

SMALL = Config(model="small")


def shown(summary):
    return " ".join(report_view(summary_report(summary)).plain.split())


def awaiting(tmp_path, candidate=SMALL):
    study = build(tmp_path / "store")
    result = study.prove(candidate)
    study.export_labels(tmp_path / "pairs.csv")
    return study, result, answered(read_sheet(tmp_path / "pairs.csv"))


def labels_in(tmp_path):
    with Store(tmp_path / "store") as store:
        entries = [entry.event for entry in Journal(store, "doubling").read()]
    return [event for event in entries if event["kind"] == "labelled"]


def never_called(task, output):
    raise SystemError("An unlabelled input was scored")


def test_ties_alone_can_pass_and_show_no_mean(tmp_path):
    study = build(tmp_path, score=never_called)
    result = study.prove(Config(model="twin"))
    assert (result.verdict, result.finding.pairs.labelled) == ("pass", 0)
    assert result.finding.quality.baseline is None and result.finding.quality.candidate is None
    assert result.loss_bound <= 0.1 and "change in quality" in shown(result.summary)
    assert study.verify().verdict == "pass"


@pytest.mark.slow
def test_people_label_a_sheet_to_a_pass_and_an_approval(tmp_path):
    study, result, rows = awaiting(tmp_path)
    assert result.verdict == "inconclusive" and "labels_needed" in codes(result)
    assert len(rows) == result.finding.pairs.awaiting == 40
    assert 0.15 < result.loss_bound < 0.5 and result.finding.quality.difference is None
    assert study.prove().spent.runs == result.spent.runs

    # Either arm comes first, and no view has an output or a run of the proof.
    candidate_first = [row["first"].startswith("'") for row in rows]
    assert 8 < sum(candidate_first) < 32
    assert read_sheet(study.report(tmp_path / "runs.csv")) == []
    with pytest.raises(ft.InputError, match="must be blind"):
        study.explain(config="baseline")
    views = study.report(tmp_path / "report.html").read_text() + study.status().model_dump_json()
    assert not any(max(row["first"], row["second"], key=len)[1:] in views for row in rows)

    imported = study.import_labels(write_sheet(tmp_path / "done.csv", rows), reviewer="reviewer")
    assert (imported.recorded, imported.summary.verdict) == (40, "pass")
    assert imported.summary.spent.runs == result.spent.runs
    assert {label["reviewer"] for label in labels_in(tmp_path)} == {"reviewer"}
    assert study.verify().verdict == "pass"
    assert read_sheet(study.report(tmp_path / "runs.csv"))
    assert study.explain(config="baseline").run.output
    desk, key = study.desk(), tmp_path / "key"
    make_key(key)
    desk.submit(*study.evidence())
    release, _ = desk.review()
    signed = desk.approve(release, yes=True, key=key, reviewer="r", reference="1", scopes=["eu"])
    assert signed.decision.release.candidate.config == {"model": "small"}
    assert desk.start(trust=f"{key}.pub").stage == "running"

    # The pass has shown the arms, so a label that changes now counts for nothing.
    flipped = [row | {"right": "both" if row["right"] != "both" else "neither"} for row in rows]
    changed = study.import_labels(write_sheet(tmp_path / "changed.csv", flipped))
    assert changed.summary.verdict == "inconclusive" and "not counted" in changed.notes[0]
    assert changed.summary.finding.pairs.labelled == 0
    assert study.verify().ok
    # The signature was on the labels as they were.
    assert desk.status().stage == "rolled_back"
    with pytest.raises(ft.InputError, match="A label has been changed"):
        desk.start(trust=f"{key}.pub")


@pytest.mark.slow
def test_labels_that_fail_a_proof_end_the_share_that_it_had_earned(tmp_path):
    study = build(tmp_path / "store", ft.Unlabelled(inputs(), labels=120), margin=0.2)
    share = study.prove(Config(model="poor")).safe_share
    desk, key = study.desk(), tmp_path / "key"
    make_key(key)
    desk.submit(*study.evidence())
    signing = {"key": key, "reviewer": "r", "reference": "1"}
    desk.approve(desk.review()[0], yes=True, scopes=["eu"], **signing)
    assert desk.adopt_share(share, **signing).stage == "shared"

    study.export_labels(tmp_path / "pairs.csv")
    sheet = write_sheet(tmp_path / "done.csv", answered(read_sheet(tmp_path / "pairs.csv")))
    assert study.import_labels(sheet).summary.verdict == "fail"
    assert desk.share().stage != "shared"


@pytest.mark.slow
def test_a_poor_candidate_fails_and_skipping_its_losses_gives_no_pass(tmp_path):
    study, _, rows = awaiting(tmp_path, Config(model="poor"))
    kind = [row | {"right": "skip"} if row["right"] != "neither" else row for row in rows]
    summary = study.import_labels(write_sheet(tmp_path / "kind.csv", kind)).summary
    assert (summary.verdict, summary.safe_share) == ("inconclusive", 0)
    assert summary.finding.pairs.unknown > 30
    assert study.import_labels(write_sheet(tmp_path / "all.csv", rows)).summary.verdict == "fail"


@pytest.mark.slow
def test_a_disordered_sheet_loses_nothing_and_miscounts_nothing(tmp_path):
    study, _, rows = awaiting(tmp_path)
    other = "both" if rows[2]["right"] != "both" else "neither"
    sheet = [
        rows[0] | {"right": f" {rows[0]['right'].upper()} ", "reviewer": "one"},
        rows[1],
        rows[1],
        rows[1] | {"right": "skip"},
        rows[2],
        rows[2] | {"right": other},
        rows[3] | {"right": "left"},
        rows[4] | {"pair": "p000"},
        *(row | {"right": ""} for row in rows[5:]),
    ][::-1]
    file = write_sheet(tmp_path / "half.csv", sheet)
    imported = study.import_labels(file, reviewer="two")
    assert imported.recorded == imported.summary.finding.pairs.labelled == 2
    assert len(imported.notes) == 3 and rows[2]["pair"] in imported.notes[2]
    assert sorted(label["reviewer"] for label in labels_in(tmp_path)) == ["one", "two"]
    assert study.import_labels(file).recorded == 0
    with pytest.raises(ft.InputError, match="Name a new file"):
        study.export_labels(file)

    assert study.export_labels(tmp_path / "rest.xlsx") == 38
    workbook = openpyxl.load_workbook(tmp_path / "rest.xlsx")
    for _, task, first, second, answer, _ in workbook.active.iter_rows(min_row=2):
        assert first.data_type == second.data_type == "s"
        answer.value = right(json.loads(task.value), first.value, second.value)
    workbook.save(tmp_path / "rest.xlsx")
    assert study.import_labels(tmp_path / "rest.xlsx").summary.verdict == "pass"


def test_a_judge_is_spend_and_not_cost_and_can_be_checked(tmp_path):
    study = build(tmp_path / "store", ft.Unlabelled(inputs(), judge=judge), workers=3)
    result = study.prove(SMALL)
    assert result.verdict == "pass" and "judged" in codes(result)
    assert result.finding.metric.uncapped_candidate == pytest.approx(0.002)
    assert result.spent.usd > 0.5 * result.finding.pairs.labelled > 0
    assert study.verify().verdict == "pass"

    study.export_labels(tmp_path / "sample.csv")
    rows = answered(read_sheet(tmp_path / "sample.csv"))
    seen = {row["output"] for row in read_sheet(study.report(tmp_path / "runs.csv"))}
    assert seen and not any(
        row[side] in seen - {"0"} for row in rows for side in ("first", "second")
    )
    # This person finds fault with one answer of the candidate that the judge let through.
    row = next(row for row in rows if row["right"] == "both")
    row["right"] = "second" if row["first"].startswith("'") else "first"
    summary = study.import_labels(write_sheet(tmp_path / "done.csv", rows)).summary
    assert summary.verdict == "pass"
    assert f"better in {len(rows) - 1} (" in shown(summary)
    assert "favours the candidate" in shown(summary)


def test_a_judge_that_fails_or_skips_gives_no_pass(tmp_path):
    def broken(task, first, second):
        raise ValueError("no verdict in the reply")

    def kind(task, first, second):
        return (1, 1) if quality(task, first) == quality(task, second) else None

    with pytest.raises(ft.StudyError, match="judge failed on 5 pairs"):
        build(tmp_path / "a", ft.Unlabelled(inputs(), judge=broken)).prove(SMALL)
    study = build(tmp_path / "b", ft.Unlabelled(inputs(80), judge=kind))
    result = study.prove(Config(model="poor"))
    assert result.verdict == "inconclusive" and result.finding.pairs.unknown > 15
    assert study.verify().ok


def test_outputs_are_compared_whole(tmp_path):
    def long_winded(config, task):
        return "x" * 5000 + agent(config, task)

    study = build(tmp_path, ft.Unlabelled(inputs(60)), agent=long_winded)
    assert study.prove(Config(model="poor")).finding.pairs.awaiting > 15


def test_an_agent_that_always_says_the_same_does_not_pass(tmp_path):
    def apologetic(config, task):
        agent(config, task)
        return "Sorry, try again."

    result = build(tmp_path, ft.Unlabelled(inputs(70)), agent=apologetic).prove(SMALL)
    assert (result.verdict, result.safe_share) == ("inconclusive", 0)
    assert "outputs_constant" in codes(result)


def without_sign(first, second):
    return first.lstrip("+") == second.lstrip("+")


@pytest.mark.slow
def test_search_takes_every_labelled_task_and_same_saves_labels(tmp_path):
    logs = [*inputs(), *inputs(5), *({"number": task["number"]} for task in labelled(7))]
    options = {"tasks": labelled(), "score": score, "experts": [Shortlist([SMALL])]}
    study = build(tmp_path, ft.Unlabelled(logs, same=without_sign), **options)
    result = study.run()
    assert result.verdict == "pass" and result.finding.pairs.labelled == 0
    assert "Left out: 5 repeats, and 7 that are also labelled tasks" in shown(result.summary)
    assert study.verify().verdict == "pass"


@pytest.mark.parametrize("fault", ["scorer", "same"])
def test_labelled_runs_that_belie_a_tie_stop_the_proof(tmp_path, fault):
    class Calls:
        count = 0

    def unsteady(task, output):
        Calls.count += 1
        return score(task, output) * (1 - Calls.count % 7 / 100)

    held_out = ft.Unlabelled(inputs(), same=(lambda a, b: True) if fault == "same" else None)
    options = {"tasks": labelled(), "experts": [Shortlist([SMALL])]}
    study = build(tmp_path, held_out, score=unsteady if fault == "scorer" else score, **options)
    result = study.run()
    assert result.candidate is None and "ties_unsafe" in codes(result)
    assert ("same= joins" in result.reasons[0].message) == (fault == "same")


@pytest.mark.parametrize(
    "options",
    [
        {"thresholds": "strict"},
        {"repetitions": 2},
        {"repetitions": "auto"},
        {"shortlist": 2},
        {"tasks": labelled()},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_cannot_be_combined_is_refused_at_once(tmp_path, options):
    with pytest.raises(ft.InputError, match=r"[Uu]nlabelled inputs"):
        build(tmp_path, ft.Unlabelled(inputs(30)), **options)


@pytest.mark.slow
def test_the_plan_counts_labels_from_search(tmp_path):
    options = {"tasks": labelled(), "score": score, "experts": [Shortlist([SMALL])]}
    study = build(tmp_path, **options)
    assert study.plan().unlabelled.measured_tasks == 0
    study.search()
    plan = study.plan()
    outlook = plan.unlabelled
    assert outlook.measured_tasks >= 10 and 0 < outlook.differing_share < 0.5
    assert outlook.usd == pytest.approx(0.012 * outlook.inputs, rel=0.15)
    assert f"{outlook.labels} labels" in " ".join(plan_view(plan).plain.split())


def test_an_open_proof_on_labelled_tasks_prices_unlabelled_inputs(tmp_path):
    study = build(tmp_path, 0.5, tasks=labelled(45), score=score, margin=0.05)
    result = study.prove(SMALL)
    assert result.verdict == "inconclusive"
    assert re.search(r"Unlabelled.* \d+ inputs, \d+ labels and \$", shown(result.summary))


def test_a_long_log_that_grows_keeps_its_proof(tmp_path, monkeypatch):
    monkeypatch.setattr("fairtrial.core.unlabelled.POOL", 60)
    monkeypatch.setattr("fairtrial.engine.unlabelled.inputs.POOL", 60)
    first = build(tmp_path, ft.Unlabelled(inputs(200))).prove(Config(model="twin"))
    grown = build(tmp_path, ft.Unlabelled(inputs(2000)))
    again = grown.prove(Config(model="twin"))
    assert (again.verdict, again.spent.runs) == ("pass", first.spent.runs)
    assert not grown.status().stale
    assert grown.prove(SMALL).finding.units >= 60  # new inputs, though the first pool is spent


@pytest.mark.slow
def test_a_proof_that_labels_leave_open_gathers_more(tmp_path):
    held_out = ft.Unlabelled(inputs(), labels=10)
    short = build(tmp_path / "store", held_out, budget=ft.Budget(runs=70)).prove(SMALL)
    assert "budget_spent" in codes(short) and short.finding.pairs.awaiting < 10
    study = build(tmp_path / "store", held_out)
    assert study.prove().finding.pairs.awaiting == 10
    study.export_labels(tmp_path / "pairs.csv")
    rows = [row | {"right": "skip"} for row in read_sheet(tmp_path / "pairs.csv")]
    summary = study.import_labels(write_sheet(tmp_path / "done.csv", rows)).summary
    assert summary.verdict == "inconclusive" and "labels_needed" not in codes(summary)
    pairs = study.prove().finding.pairs
    assert (pairs.unknown, pairs.awaiting) == (10, 5)
    assert study.verify().ok


def test_a_crash_is_no_tie_and_groups_are_units(tmp_path):
    def fragile(config, task):
        if task["number"] % 4 == 0 and config.model == "twin":
            raise ValueError("no answer")
        return agent(config, task)

    logs = [task | {"user": task["number"] // 3} for task in inputs(180)]
    study = build(tmp_path, ft.Unlabelled(logs), agent=fragile, group_by="user")
    result = study.prove(Config(model="twin"))
    assert (result.verdict, result.safe_share) == ("inconclusive", 0)
    assert result.finding.units == 61 and result.finding.pairs.unknown == 45
    assert study.verify().ok


@pytest.mark.slow
def test_a_judge_runs_in_worker_processes(tmp_path):
    study = build(tmp_path, ft.Unlabelled(inputs(), judge=judge), executor="processes")
    result = study.prove(SMALL)
    assert result.verdict == "pass" and result.finding.pairs.labelled


@pytest.mark.parametrize(
    "odd", [1, 2.0, float("nan"), {"\0": 0}, [0, {"\0": 0}, 0], ',{"\0":0},', {1: "é"}, (1, [True])]
)
@pytest.mark.parametrize("group_by", [None, "user"])
def test_inputs_have_the_ids_and_units_that_tasks_would(odd, group_by):
    users = [1, "1", True, 1.0, 2]
    logs = [{"user": user, "chat": [{"text": text}]} for user in users for text in (odd, "a")]
    tasks, log = split_inputs((), logs, ft.Unlabelled(logs), group_by)
    expected = distinct_tasks(logs, "task", group_by)
    assert [(task.id, task.unit) for task in tasks.held_out] == [(t.id, t.unit) for t in expected]
    assert log.repeats == len(logs) - len(expected)


def test_an_input_with_no_id_is_named(tmp_path):
    with pytest.raises(ft.InputError, match="Unlabelled input 31, "):
        build(tmp_path, ft.Unlabelled([*inputs(30), {"number": object()}]))


@pytest.mark.parametrize("empty", ["", None, float("nan")])
def test_a_labelled_task_is_found_in_a_log_whose_label_column_is_empty(empty):
    logs = [task | {"answer": empty} for task in (*labelled(7), *inputs(30))]
    tasks, log = split_inputs(labelled(), logs, ft.Unlabelled(logs), None)
    assert (log.in_search, len(tasks.held_out)) == (7, 30)


def test_same_cannot_join_outputs_whose_difference_is_masked(tmp_path):
    def stock_code(config, task):
        agent(config, task)
        return f"sk-000000000000-{config.model} for {task['number']}"

    held_out = ft.Unlabelled(inputs(60), same=without_sign, labels=10)
    result = build(tmp_path, held_out, agent=stock_code).prove(SMALL)
    assert (result.verdict, result.finding.pairs.ties) == ("inconclusive", 0)


def test_labels_of_a_session_that_was_killed_verify_and_count_with_no_budget_left(tmp_path):
    study = build(tmp_path, budget=ft.Budget(runs=70))
    before = study.prove(SMALL)
    with study._labelling() as labelling:
        first, second, *_ = labelling.open_pairs()
        labelling.record([(first.id, "both", "reviewer"), (second.id, "skip", "reviewer")])
    assert study.verify().ok
    after = build(tmp_path, budget=ft.Budget(runs=10))._take_labels()
    assert after.finding.pairs.total == before.finding.pairs.total
    assert (after.finding.pairs.labelled, after.spent.runs) == (1, before.spent.runs)
    assert study.verify().ok


def test_nobody_is_asked_to_label_a_proof_that_is_stale(tmp_path, monkeypatch):
    def exported(**options):
        study = build(tmp_path / "store", ft.Unlabelled(inputs(80), labels=10), **options)
        monkeypatch.setattr("fairtrial.cli.study_actions.load_study", lambda *_, **__: study)
        return CliRunner().invoke(app, ["label", "--export", str(tmp_path / "pairs.csv")])

    build(tmp_path / "store", ft.Unlabelled(inputs(80), labels=10)).prove(Config(model="poor"))
    assert "has changed" in exported(version="2").output
    assert not (tmp_path / "pairs.csv").exists()
    assert exported().exit_code == 0


def test_an_import_does_not_pay_for_a_run_that_was_missing(tmp_path):
    def unreachable(config, task):
        if task["number"] % 9 == 0:
            raise ConnectionError("no route")
        return agent(config, task)

    held_out = ft.Unlabelled(inputs(80), labels=10)
    options = {"agent": unreachable, "retry_on": ConnectionError, "retries": 0}
    study = build(tmp_path / "store", held_out, **options)
    before = study.prove(Config(model="poor"))
    study.export_labels(tmp_path / "pairs.csv")
    rows = answered(read_sheet(tmp_path / "pairs.csv"))[:2]
    after = study.import_labels(write_sheet(tmp_path / "done.csv", rows)).summary
    assert after.finding.pairs.unknown == before.finding.pairs.unknown > 0
    assert (after.finding.pairs.labelled, after.spent.runs) == (2, before.spent.runs)
    assert study.verify().ok
