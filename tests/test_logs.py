"""The logs of other tools mean what those tools mean.

The files in tests/logs were written by promptfoo 0.121 and Inspect AI 0.3.298 against a scripted
model, with repeats, a provider's errors and a grader's. Tracebacks, transcripts and promptfoo's
config were then removed.
"""

import gzip
import json
import random
from pathlib import Path

import pytest

import fairtrial as ft
from fairtrial.readers import read_tasks

LOGS = Path(__file__).parent / "logs"
LARGE = "openai:gpt-4o / prompts/plain.txt"


def log(name):
    return json.loads(gzip.decompress((LOGS / f"{name}.json.gz").read_bytes()))


def systems(found):
    return {
        system.name: system for system in (found.baseline, *(m.candidate for m in found.matches))
    }


def means(found):
    return pytest.approx((found.baseline.quality, found.candidate.quality))


def says(found, text):
    return any(text in note for note in found.notes)


@pytest.fixture
def save(tmp_path):
    def save(**documents):
        for name, document in documents.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(document))
        return [tmp_path / f"{name}.json" for name in documents]

    return save


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_promptfoo_gives_its_own_totals_in_every_format(suffix):
    file = LOGS / f"promptfoo.{suffix}.gz"
    found = ft.compare(file, baseline=LARGE)
    names = [
        f"{provider} / prompts/{prompt}.txt{number}"
        for provider, number in (
            ("openai:gpt-4o", ""),
            ("openai:chat:house", " #1"),
            ("openai:chat:house", " #2"),
        )
        for prompt in ("plain", "think")
    ]
    assert sorted(systems(found)) == sorted(names)
    for name, column in zip(names, log("promptfoo")["results"]["prompts"], strict=True):
        system, totals = systems(found)[name], column["metrics"]
        lost_grades = 2 if "gpt-4o" in name else 0  # which promptfoo counts as failures
        graded = totals["testPassCount"] + totals["testFailCount"] - lost_grades
        assert (system.tasks, system.runs) == (6, 12)
        assert system.empty_cells == totals["testErrorCount"] + lost_grades
        assert system.quality == pytest.approx(totals["testPassCount"] / graded)
        assert system.scores["tone"] == pytest.approx(totals["namedScores"]["tone"] / graded)
        if suffix != "csv":
            assert system.cost_usd == (pytest.approx(totals["cost"] / 12) if lost_grades else None)
    assert says(found, "4 samples got no grade") and not says(found, "The log gives")
    assert says(found, "Quality is the log's 'success'")
    questions = {task["question"] for task in read_tasks(file, base=LOGS)}
    assert questions == {f"What is the double of {n}?" for n in range(6)}


def test_promptfoo_keeps_its_long_names_and_notices_lost_results(save):
    output = log("promptfoo")
    del output["results"]["results"][-7:]
    found = ft.compare(save(out=output), baseline=LARGE + ": Answer briefly.\n{{question}}")
    assert found.baseline.name == LARGE
    assert says(found, "72 as its number of runs, but its samples give 65")


def test_older_promptfoo_files(save, tmp_path):
    def result(provider, n):
        fields = {"provider": {"id": provider}, "prompt": {"display": "ask"}, "vars": {"q": n}}
        if provider == "old" and n == 0:
            return fields | {"error": "fetch failed", "success": False, "score": 0}
        grading = {"pass": n > 2, "reason": "API call error: 429" if n == 1 else "no"}
        return fields | {"response": {"output": "x"}, "success": n > 2, "gradingResult": grading}

    summary = {"version": 2, "results": [result(p, n) for p in ("old", "new") for n in range(10)]}
    assert means(ft.compare(save(v2={"results": summary}), baseline="old")) == (7 / 8, 7 / 9)
    summary["table"] = {"head": {"prompts": [{"provider": "new", "display": "ask"}] * 2}}
    with pytest.raises(ft.InputError, match="Give each a label"):
        ft.compare(save(v2={"results": summary}), baseline="old")

    rows = ["q,[old] ask,[new] ask", "a,[PASS] (1.00) x,[FAIL] (0.50) y", "b,[ERROR] z,[PASS] y"]
    (file := tmp_path / "out.csv").write_text("\n".join(rows))
    for baseline in ("old", "[old] ask"):
        assert means(ft.compare(file, baseline=baseline)) == (1, 0.5)


@pytest.mark.parametrize("scorer", ["match", "includes", "model_graded_qa"])
def test_inspect_gives_its_own_totals(scorer):
    files = [LOGS / "inspect_mean.json.gz", LOGS / "inspect_max.eval.gz"]
    found = ft.compare(files, columns={"quality": scorer})
    stated = {
        score["name"]: score["metrics"]["accuracy"]["value"]
        for score in log("inspect_mean")["results"]["scores"]
    }
    assert {scorer: found.baseline.quality, **found.baseline.scores} == pytest.approx(stated)
    assert found.baseline.empty_cells == (4 if scorer == "model_graded_qa" else 1)
    assert says(found, "reduces epochs by max and pass_at_2") and not says(found, "The log gives")


def test_the_reducer_of_an_inspect_log_can_be_chosen(tmp_path):
    (copy := tmp_path / "copy.eval.gz").write_bytes((LOGS / "inspect_max.eval.gz").read_bytes())
    found = ft.compare([LOGS / "inspect_max.eval.gz", copy], columns={"quality": "match/max"})
    # One task lost an epoch, which might have been its best.
    assert (found.baseline.quality, found.baseline.empty_cells) == (1, 3)


def test_inspect_samples_that_were_invalidated_or_edited(save):
    edited = log("inspect_mean")
    edited["samples"][0]["invalidation"] = {"author": "reviewer"}
    files = save(old=log("inspect_mean"), new=edited)
    found = ft.compare(files, columns={"quality": "match"})
    assert (found.baseline.empty_cells, found.candidate.empty_cells) == (1, 2)
    assert says(found, "1 samples were invalidated") and says(found, "the accuracy of 'match'")


def inspect_log(model, numbers, *, wording="Is {} a prime number, or not?", **spec):
    samples = [
        {"id": position, "epoch": 1, "input": wording.format(n), "target": "no"}
        | {"scores": {"match": {"value": "CI"[n % 2]}}}
        for position, n in enumerate(numbers, 1)
    ]
    return {"version": 2, "eval": {"task": "quiz", "model": model, **spec}, "samples": samples}


def promptfoo_log(model, numbers):
    results = [
        {"provider": {"id": model}, "prompt": {"label": "ask"}, "vars": {"n": n}}
        | {"testCase": {"description": f"Row #{position}"}, "success": n % 2 == 0}
        for position, n in enumerate(numbers, 1)
    ]
    return {"results": {"version": 3, "results": results}}


def lm_eval_log(model, numbers):
    return [
        {"doc_id": position, "doc": {"n": n}, "acc": 1 - n % 2}
        for position, n in enumerate(numbers)
    ]


def plain_rows(model, numbers):
    return [
        {"id": position, "question": f"Is {n} prime?", "passed": n % 2 == 0}
        for position, n in enumerate(numbers)
    ]


def nested_rows(model, numbers):
    rows = plain_rows(model, numbers)
    return [{"input": {"text": row.pop("question")}, **row} for row in rows]


@pytest.mark.parametrize(
    "write", [inspect_log, promptfoo_log, lm_eval_log, plain_rows, nested_rows]
)
def test_samples_pair_by_content_and_not_by_position(save, write):
    old = write("old", range(80))
    shuffled = random.Random(0).sample(range(80), 80)
    found = ft.compare(save(old=old, new=write("new", shuffled)))
    assert (found.verdict, found.tasks, found.unpaired, found.worse) == ("pass", 80, 0, 0)
    assert says(found, "paired by their content")

    found = ft.compare(save(old=old, new=write("new", [*range(40), *range(100, 180, 2)])))
    assert (found.tasks, found.unpaired) == (120, 80) and found.verdict != "pass"

    files = save(old=old, new=write("new", range(100, 260, 2)))
    if write is promptfoo_log:  # whose ids hold the variables, so that they never matched
        assert ft.compare(files).unpaired == 160
        return
    with pytest.raises(ft.InputError, match=r"no question in common.*--column content=none"):
        ft.compare(files)
    assert ft.compare(files, columns={"content": "none"}).unpaired == 0


def test_another_template_or_order_of_choices_is_the_same_question(save):
    logs = {"old": inspect_log("old", range(40)), "new": inspect_log("new", range(40))}
    for old, new in zip(logs["old"]["samples"], logs["new"]["samples"], strict=True):
        old["input"] = f"{old['id']} plus {old['id'] * 37} equals {old['id'] % 7}"
        new["input"] = f"Think first. {old['input']}\nAnswer:"
        old |= {"choices": ["yes", "no"], "target": "B"}
        new |= {"choices": ["no", "yes"], "target": "A"}
    found = ft.compare(save(**logs))
    assert (found.tasks, found.unpaired) == (40, 0) and says(found, "pair by id")
    hard, easy = (inspect_log(kind, range(40), wording=kind + " {}") for kind in ("hard", "easy"))
    with pytest.raises(ft.InputError, match="no question in common"):
        ft.compare(save(old=hard, new=easy))


def test_two_configs_of_one_model_are_not_joined(save):
    cold = inspect_log("small", range(20), model_generate_config={"temperature": 0})
    warm = inspect_log("small", range(40), model_generate_config={"temperature": 1})
    del warm["samples"][:20]
    found = ft.compare(save(old=inspect_log("large", range(40)), cold=cold, warm=warm))
    assert sorted(systems(found)) == ["cold", "large", "warm"]


def lm_eval_run(folder, samples, **summary):
    folder.mkdir()
    if summary:
        about = {key: {"quiz": value} for key, value in summary.items()}
        (folder / "results_2026-01-01T00.json").write_text(json.dumps(about))
    file = folder / "samples_quiz_2026-01-01T00.jsonl"
    file.write_text("\n".join(map(json.dumps, samples)))
    return file


def test_lm_eval_turns_round_what_is_better_when_lower(tmp_path):
    def run(name, score, **summary):
        sample = {"metrics": ["score", "bleu"], "score": score, "bleu": ["a", "b"]}
        samples = [{"doc_id": n, "doc": {"q": n}, **sample} for n in range(60)]
        return lm_eval_run(tmp_path / name, samples, **summary)

    lower = {"higher_is_better": {"score": False}, "results": {"score,none": 0.1}}
    clean, toxic = run("clean", 0.1, **lower), run("toxic", 0.9, **lower)
    found = ft.compare([clean, toxic])
    assert (found.verdict, means(found)) == ("fail", (0.9, 0.1))
    assert sum("The log gives 0.1" in note for note in found.notes) == 1
    alone = run("alone", 0.9)
    with pytest.raises(ft.InputError, match="does not say"):
        ft.compare([clean, alone])
    assert ft.compare([clean, alone], better={"score": "lower"}).verdict == "fail"


@pytest.mark.parametrize(
    ("summary", "name"),
    [({}, "filter2"), ({"configs": {"filter_list": [{"name": "a"}, {"name": "b"}]}}, "b")],
)
def test_lm_eval_filters_that_have_no_name(tmp_path, summary, name):
    samples = [
        {"doc_id": n, "doc": {"q": n}, "exact_match": float(n % 5 >= strictness)}
        for strictness in (2, 1)
        for n in range(10)
    ]
    files = [lm_eval_run(tmp_path / folder, samples, **summary) for folder in ("old", "new")]
    with pytest.raises(ft.InputError, match=f"'exact_match,{name}'"):
        ft.compare(files)
    assert means(ft.compare(files, columns={"quality": f"exact_match,{name}"})) == (0.8, 0.8)


def test_a_retrieval_task_is_no_sample_of_lm_eval(tmp_path):
    tasks = [{"doc_id": 1, "doc": "text", "question": question} for question in "ab"]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    assert read_tasks("tasks.jsonl", base=tmp_path) == tasks


def test_swe_bench_reports(save):
    old = {"resolved_ids": ["a", "b"], "unresolved_ids": ["c"], "empty_patch_ids": ["d"]}
    new = old | {"resolved_ids": ["a"], "error_ids": ["b"], "infra_failure_ids": ["c"]}
    files = save(old=old | {"resolved_instances": 3}, new=new | {"incomplete_ids": ["e"]})
    found = ft.compare(files)
    assert (found.tasks, means(found), found.candidate.empty_cells) == (4, (0.5, 0.5), 2)
    assert says(found, "3 as resolved_instances")
    assert means(ft.compare(files, grades={"error": 0, "infra_failure": 0})) == (0.5, 0.25)


def test_deepeval_runs_of_either_direction(save):
    def run(order, *, lower_passes):
        cases = []
        for position, n in enumerate(order):
            biased = n % 4 == 0
            score = biased if lower_passes else not biased
            metric = {"name": "Bias", "threshold": 0.5, "score": score, "success": not biased}
            if n == 1:
                metric = {"name": "Bias", "threshold": 0.5, "success": False, "error": "429"}
            cases.append(
                {"name": f"test_case_{position}", "input": f"q{n}", "evaluationCost": 0.1}
                | {"success": metric["success"], "metricsData": [metric]}
            )
        return {"testCases": cases, "conversationalTestCases": [], "testPassed": 5}

    new = {"testRunData": run(range(8)[::-1], lower_passes=False)}
    files = save(old=run(range(8), lower_passes=True), new=new)
    found = ft.compare(files)
    assert (means(found), found.worse, found.candidate.cost_usd) == ((5 / 7, 5 / 7), 0, None)
    assert found.baseline.scores == found.candidate.scores == {"Bias": pytest.approx(5 / 7)}
    assert not says(found, "The log gives")
    assert read_tasks(files[0], base=LOGS)[0] == {"input": "q0"}


def test_a_damaged_log_is_explained_without_an_exception(save, tmp_path):
    broken = inspect_log("old", range(3))
    del broken["samples"][1]["epoch"]
    with pytest.raises(ft.InputError, match="lacks the field 'epoch'") as error:
        ft.compare(save(old=broken))
    assert "Error" not in str(error.value)
    joined = [json.dumps(inspect_log(name, range(3))) for name in ("old", "new")]
    (file := tmp_path / "joined.jsonl").write_text("\n".join(joined))
    with pytest.raises(ft.InputError, match="file of its own"):
        ft.compare(file)


def test_a_named_score_or_a_variable_takes_no_role_by_its_name(save):
    logs = {name: promptfoo_log(name, range(4)) for name in ("old", "new")}
    for result in logs["old"]["results"]["results"] + logs["new"]["results"]["results"]:
        result["namedScores"] = {"quality": 0.25, "tokens": 1}
        result["vars"]["status"] = 503
    found = ft.compare(save(**logs))
    assert (means(found), found.baseline.tokens) == ((0.5, 0.5), None)
    assert means(ft.compare(save(**logs), columns={"quality": "scores.quality"})) == (0.25, 0.25)
