import csv
import io
import json
import random
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paired_runs import Reading, table_of
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods.betting_1.gains import unit_values
from fairtrial.proof.table import ArmRuns, PairedTable
from fairtrial.readers import read_tasks, text

HEADER = ("system", "task", "quality", "cost_usd", "latency_ms")
RUNS = [
    (system, f"{n:03}", float(n % 5 > 0), round(price * (1 + n % 4), 4), 1500 + n)
    for n in range(150)
    for system, price in (("große", 1.234), ("small", 0.25))
]


def rows(runs=RUNS):
    return [dict(zip(HEADER, each, strict=True)) for each in runs]


def judged(source, **options):
    found = ft.compare(source, **{"baseline": "große", "minimize": "cost_usd"} | options)
    return found.model_dump(exclude={"notes"})


def codes(found):
    return [each.code for each in found.reasons]


def sheet(header=HEADER, cell=lambda place, value: value, delimiter=",", above=""):
    out = io.StringIO()
    body = ([cell(*each) for each in enumerate(run)] for run in RUNS)
    csv.writer(out, delimiter=delimiter).writerows([header, *body])
    return above + out.getvalue()


def german(place, value):
    return str(value).replace(".", ",") if place > 1 else value


def dressed(place, value):
    forms = {2: lambda: f"{value:.0%}", 3: lambda: f"${value}", 4: lambda: value / 1000}
    return forms[place]() if place in forms else value


SAVED = {
    "clean.csv": sheet().encode(),
    "german.csv": sheet(cell=german, delimiter=";", above="Ergebnisse vom Montag\n\n").encode(
        "cp1252"
    ),
    "wide.tsv": sheet(delimiter="\t").encode("utf-16"),
    "dressed.csv": sheet((" Model", "Task ID", "SCORE", "Cost ($)", "latency_s"), dressed).encode(
        "utf-8-sig"
    ),
    "words.csv": sheet(
        ("model", "id", "passed", "cost", "latencyMs"),
        lambda p, v: ("FALSE", "pass")[int(v)] if p == 2 else v,
    ).encode(),
    "thousands.csv": sheet(cell=lambda place, v: f"{v:,}" if place == 4 else v).encode(),
    "array.json": json.dumps(rows()).encode(),
    "wrapped.json": json.dumps({"made": "today", "runs": rows()}, indent=1).encode(),
    "lines.jsonl": "\r\n".join(map(json.dumps, rows())).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_rows(tmp_path, name):
    (file := tmp_path / name).write_bytes(SAVED[name])
    assert judged(file) == judged(rows()) and judged(file)["verdict"] == "pass"


@pytest.mark.slow
def test_a_workbook_a_frame_and_a_file_for_each_system(tmp_path):
    book = openpyxl.Workbook()
    for each in (["Results of Monday"], [], HEADER, *((*r[:2], bool(r[2]), *r[3:]) for r in RUNS)):
        book.active.append([None, *each])
    book.save(file := tmp_path / "runs.xlsx")
    assert judged(file) == judged(pd.DataFrame(rows())) == judged(rows())
    assert read_tasks(file, base=tmp_path)[14]["task"] == "007"
    book.create_sheet("Notes").append(["hello"])
    book.save(file)
    assert "not the few lines on ['Notes']" in ft.compare(file, baseline="große").notes[1]
    book["Notes"].append(["another", "table"])
    book.save(file)
    with pytest.raises(ft.InputError, match=r"runs\.xlsx#Sheet"):
        judged(file)
    assert judged(f"{file}#Sheet") == judged(rows())
    for name, own in pd.DataFrame(rows()).groupby("system"):
        own.drop(columns="system").to_csv(tmp_path / f"{name}.csv", index=False)
    assert judged([tmp_path / "große.csv", tmp_path / "small.csv"], baseline=None) == judged(rows())


@pytest.mark.parametrize(
    ("content", "message", "settled"),
    [
        (
            "model;id;score;tokens\na;1;1;1,234\nb;1;1;9",
            "row 2, column 'tokens'.*--decimal",
            {"decimal": ","},
        ),
        (
            "model,id,score,passed\na,1,1,1\nb,1,1,1",
            "--column 'quality=score'",
            {"columns": {"quality": "passed"}},
        ),
        ("model,id,score\na,1,1\nb,1,85", "row 3, column 'score'.*--scale", {"scale": 100}),
        ("model,id,f1\na,1,1\nb,1,1", "--column quality=NAME", {"columns": {"quality": "F1"}}),
        ("model,id,score\na,1,1\nb,1,good", "row 3, column 'score': 'good' is not a number", None),
        ("model,id,score\na,1,1\nb,,1", "row 3, column 'id': it is empty", None),
        ("model,id,score,cost\na,1,1,$1\nb,1,1,€1", "another currency", None),
        (
            "model,id,score,epoch\na,1,1,0\na,1,1,0",
            "row 2 has this system, task and repetition",
            None,
        ),
    ],
)
def test_what_is_ambiguous_names_its_place_and_the_option(tmp_path, content, message, settled):
    (file := tmp_path / "runs.csv").write_text(content)
    with pytest.raises(ft.InputError, match=rf"runs\.csv.*{message}"):
        ft.compare(file, baseline="a")
    assert not settled or ft.compare(file, baseline="a", **settled).tasks == 1


@pytest.mark.slow
@given(st.randoms())
def test_row_order_changes_nothing(shuffler):
    runs = [
        (s, t, q * (n % 3) / 2, c / (1 + n), ms) for s, t, q, c, ms in RUNS[:60] for n in range(3)
    ]
    assert judged(rows(shuffler.sample(runs, len(runs)))) == judged(rows(runs))


def test_unpaired_tasks_and_empty_cells_are_missing_runs():
    runs = [(s, t, None if (s, t) == ("small", "001") else q, *more) for s, t, q, *more in RUNS]
    found = ft.compare(rows(runs[:-1][1:]), baseline="große")
    assert (found.tasks, found.unpaired, found.candidate.empty_cells) == (150, 2, 1)
    assert dict(found.finding.missing) == {"baseline": 1, "candidate": 2}
    hidden = [each for each in RUNS if each[0] == "große" or int(each[1]) % 5]  # its failures
    assert ft.compare(rows(hidden), baseline="große").verdict == "pass"  # where both fail
    ones = [(s, t, 1.0, *more) for s, t, _, *more in hidden]
    assert ft.compare(rows(ones), baseline="große").verdict == "inconclusive"


def test_a_metric_is_claimed_only_on_request_and_a_bound_spares_the_first_fifth():
    dearer = {"baseline": "small", "candidate": "große"}
    assert ft.compare(rows(), **dearer).verdict == "pass"
    assert codes(ft.compare(rows(), **dearer, minimize="Cost"))[0] == "cost_regression"
    few = rows(RUNS[:30])
    skipping, bound = (
        ft.compare(few, baseline="große", minimize="cost", bound=b) for b in (None, 5)
    )
    assert skipping.finding.metric.low < bound.finding.metric.low
    assert "held_out_sample_too_small" in codes(bound)
    blank = [(*each[:3], None if each[0] == "small" else 1, 1) for each in RUNS]
    assert (
        codes(ft.compare(rows(blank), baseline="große", minimize="cost"))[0]
        == "cost_evidence_missing"
    )


def test_groups_are_the_unit_only_on_request():
    grouped = [each | {"group": int(each["task"]) // 10} for each in rows()]
    assert judged(grouped)["verdict"] == "pass"
    assert judged(grouped, group_by="group")["finding"]["units"] == 15


@pytest.mark.slow
def test_many_systems_at_the_margin_rarely_give_any_pass():
    def any_passes(seed):
        rng = random.Random(seed)
        runs = [("base", t, 1, 1, 1) for t in range(200)]
        runs += [(f"s{n}", t, rng.random() > 0.05, 1, 1) for n in range(12) for t in range(200)]
        return ft.compare(rows(runs), baseline="base").verdict == "pass"

    assert sum(map(any_passes, range(60))) <= 7  # 3 at the limit


VALUE = st.none() | st.sampled_from([0.0, 0.25, 1.0])


@given(st.lists(st.tuples(VALUE, VALUE, VALUE, VALUE), min_size=1, max_size=6))
def test_recorded_runs_give_the_unit_values_of_a_study(table):
    goal = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
    terms = Terms(goal=goal, baseline_bound=2, candidate_bound=0.5, planned=9)
    columns, tasks = np.array(table, dtype=float).T, np.arange(len(table))

    def arm(quality, cost):
        late = np.zeros(len(table), dtype=bool)
        scores, metrics = {"quality": quality}, {"cost_usd": cost}
        return ArmRuns(pair=tasks, scores=scores, metrics=metrics, late=late)

    recorded = PairedTable(
        baseline=arm(*columns[:2]),
        candidate=arm(*columns[2:]),
        task_of_pair=tasks,
        unit_of_task=np.zeros_like(tasks),
        exact_sums=False,
    )
    study = table_of(terms, [[[(Reading(*row[:2]), Reading(*row[2:]))] for row in table]])
    ours, theirs = (unit_values(claims_of(terms), source) for source in (recorded, study))
    assert ours.settled == theirs.settled == (not np.isnan(columns).any())
    for name, values in ours.by_claim.items():
        for kind in ("capped", "uncapped"):
            gains, expected = getattr(values, kind), getattr(theirs.by_claim[name], kind)
            assert np.allclose([gains.worst, gains.best], [expected.worst, expected.best])
            assert np.allclose(gains.known, expected.known)


def test_the_means_of_ai_agents_that_matter(shared):
    plain = "simple/gpt-4-turbo-2024-04-09"
    found = ft.compare(shared / "data/humaneval_agents_5runs.csv", baseline=plain)
    means = {each.candidate.name: round(100 * each.candidate.quality, 1) for each in found.matches}
    assert round(100 * found.baseline.quality, 1) == 89.6
    assert means["simple_incr_temp/gpt-4-turbo-0409-5step"] == 93.2
    assert means["ldb/gpt-4-turbo-2024-04-09+gpt-4-turbo-2024-04-09"] == 93.3


def test_real_logs_of_other_tools(shared, tmp_path):
    def twice(pattern, **options):
        (file,) = (shared / "formats").glob(pattern)
        (copy := tmp_path / f"copy{file.suffix}").write_bytes(file.read_bytes())
        return ft.compare([file, copy], **options), read_tasks(file, base=tmp_path)

    found, tasks = twice("inspect/*.eval")
    assert (found.tasks, found.baseline.runs, found.baseline.quality, len(tasks)) == (2, 4, 0.75, 2)
    assert "'cancelled'" in twice("inspect/*.json")[0].notes[0]
    found, _ = twice("promptfoo/*.json")
    assert (found.baseline.quality, found.baseline.cost_usd, found.baseline.tokens) == (
        0,
        8.1e-6,
        24,
    )
    assert (
        round(twice("promptfoo/*.json", columns={"quality": "score"})[0].baseline.quality, 2)
        == 0.82
    )
    found, tasks = twice("lm-eval/samples*")
    assert "Qwen3" in found.baseline.name and found.tasks == len(tasks) and "problem" in tasks[0]
    with pytest.raises(ft.InputError, match="--log_samples"):
        ft.compare(next((shared / "formats").glob("lm-eval/results*")))


@pytest.mark.slow
def test_logs_that_the_current_inspect_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import includes, match
    from inspect_ai.solver import generate, solver

    @solver
    def fragile():
        async def solve(state, generate):
            assert state.sample_id != "003"
            return state

        return solve

    def answer(*_):
        made = ModelOutput.from_content("mockllm/model", "yes")
        made.usage = ModelUsage(input_tokens=3, output_tokens=1, total_tokens=4)
        return made

    def log(name, scorer, solver=(), **options):
        samples = [Sample("Well?", target="yes" if n else "no", id=f"{n:03}") for n in range(4)]
        task = Task(samples, solver=[*solver, generate()], scorer=scorer, epochs=2, name=name)
        model = get_model("mockllm/model", custom_outputs=answer)
        where = {"log_dir": str(tmp_path / name), "display": "none", "fail_on_error": False}
        return eval(task, model=model, **where, **options)[0].location

    whole = log("whole", match())
    broken = log("broken", [match(), includes()], [fragile()], log_format="json")
    with pytest.raises(ft.InputError, match=r"\['match', 'includes'\]"):
        ft.compare([whole, broken])
    found = ft.compare([whole, broken], columns={"quality": "match"})
    assert (found.tasks, found.baseline.runs, found.baseline.quality) == (4, 8, 0.75)
    assert found.finding.missing.candidate == 2 and "2 samples ended in an error" in found.notes[1]
    with pytest.raises(ft.InputError, match="no scored sample"):
        ft.compare([whole, log("unscored", None)])


def test_what_is_too_large_or_too_deep_is_refused(tmp_path, monkeypatch):
    (deep := tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(ft.InputError, match="nested too deeply"):
        ft.compare(deep)
    monkeypatch.setattr(text, "MOST_BYTES", 50_000)
    with zipfile.ZipFile(packed := tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", "0" * 60_000)
    for file in (deep, packed):
        with pytest.raises(ft.InputError, match="at most"):
            ft.compare(file)


def test_the_command(tmp_path):
    (file := tmp_path / "runs.csv").write_bytes(SAVED["clean.csv"])

    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)])

    done = run("compare", file, "--baseline", "große", "--candidate", "small", "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["verdict"], found["tasks"]) == (0, "pass", 150)
    assert (found["baseline"]["quality"], round(found["candidate"]["cost_usd"], 2)) == (0.8, 0.62)
    (saved := tmp_path / "saved.json").write_text(done.stdout)
    assert run("report", saved).exit_code == 0 and "PASS" in saved.with_suffix(".html").read_text()
    assert run("compare", file, "--baseline", "small", "--minimize", "cost").exit_code == 1
    typo = run("compare", file, "--baseline", "smal")
    assert typo.exit_code == 2 and "'small'" in typo.stderr


def saved(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.csv").write_text(content)
    return [folder / f"{name}.csv" for name in files]


@pytest.mark.parametrize(
    ("old", "new", "options", "means"),
    [
        ("id,Accuracy %\n1,0.9", "id,Accuracy %\n1,30", {}, (0.9, 0.3)),
        ("id,score\n1,90%", "id,score\n1,30", {"scale": 100}, (0.9, 0.3)),
        ("id,score\n1,0.9", "id,score\n1,30", {"scale": 100}, (0.9, 0.3)),
        (
            "id,score,cost\n1,1,1.125",
            "id;score;cost\n1;1;2,250",
            {"decimal": ",", "minimize": "cost"},
            (1.125, 2.25),
        ),
        (
            "id,score,latency_ms,time_s\n1,1,9,2",
            "id,score,latency_ms,time_s\n1,1,3,60",
            {"minimize": "time_s"},
            (2000, 60_000),
        ),
        (
            "id,score,wait\n1,1,9",
            "id,score,wait\n1,1,3",
            {"minimize": "latency_s", "columns": {"latency_s": "wait"}},
            (9000, 3000),
        ),
    ],
)
def test_no_unit_is_mistaken(tmp_path, old, new, options, means):
    found = ft.compare(saved(tmp_path, old=old, new=new), **options)
    name = found.goal.minimize or "quality"
    assert (getattr(found.baseline, name), getattr(found.candidate, name)) == means


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("id,passed\n1,1", "id,quality,passed\n1,1,0", {}, "the same measure"),
        (
            "id,score,cost (¥)\n1,1,9",
            "id,score,cost ($)\n1,1,1",
            {"minimize": "cost"},
            "same measure",
        ),
        ("id,trial,score\n1,1,1\n2,2,1", "id,score\n1,1", {}, "numbered the rows"),
        ("id\tscore\ttokens\n1\t1\t1.200", "id,score\n1,1", {}, "--decimal"),
        ("id,score\n1,1", "id,score\n1,1", {"columns": {"qualty": "score"}}, "no role"),
    ],
)
def test_what_would_compare_unlike_things_is_refused(tmp_path, old, new, options, message):
    with pytest.raises(ft.InputError, match=message):
        ft.compare(saved(tmp_path, old=old, new=new), **options)
