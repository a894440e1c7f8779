"""Shapes, formats and encodings of files, as results and as tasks."""

import gzip
import json
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from ruamel.yaml import YAML
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.readers import read_tasks, text
from fairtrial.readers.json_values import parse_json

ROWS = [
    {"system": system, "task": f"{n:03}", "quality": int(n % 5 > worse), "cost_usd": cost}
    for system, worse, cost in (("large", 0, 0.5), ("small", 1, 0.25))
    for n in range(40)
]
POLISH = "question\n" + "Czy most nad Wisłą jest już otwarty dla pieszych?\n" * 3


def means(found):
    return pytest.approx((found.baseline.quality, found.candidate.quality))


def says(found, words):
    return any(words in note for note in found.notes)


def as_json(document):
    return lambda file: file.write_text(json.dumps(document))


WRITERS = {
    "rows.jsonl.gz": lambda file: pd.DataFrame(ROWS).to_json(file, orient="records", lines=True),
    "rows.parquet": lambda file: pd.DataFrame(ROWS, index=[7, 3] * 40).to_parquet(file),
    "rows.yaml": lambda file: YAML().dump({"tests": ROWS}, file),
    "wrapped.json": as_json({"about": "a quiz", "tags": ["x"], "none": [], "examples": ROWS}),
    "nested.json": as_json({"data": {"rows": ROWS}}),
    "columns.json": as_json(pd.DataFrame(ROWS).to_dict("list")),
    "splits.json#test": as_json({"train": ROWS[:3], "test": ROWS}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_shape_serves_for_results_and_for_tasks(tmp_path, name):
    WRITERS[name](tmp_path / name.partition("#")[0])
    assert read_tasks(name, base=tmp_path) == ROWS
    assert means(ft.compare(tmp_path / name, baseline="large")) == (0.8, 0.6)


def test_compressed_files_are_named_as_the_plain_ones_are(tmp_path):
    for name, rows in pd.DataFrame(ROWS).groupby("system"):
        rows.drop(columns="system").to_csv(tmp_path / f"{name}.tsv.gz", sep="\t", index=False)
    found = ft.compare(sorted(tmp_path.iterdir()))
    assert (found.baseline.name, means(found)) == ("large", (0.8, 0.6))


def test_yaml_keeps_words_as_text(tmp_path):
    (tmp_path / "t.yml").write_text("- {country: no, time: 12:30}\n")
    assert read_tasks("t.yml", base=tmp_path) == [{"country": "no", "time": "12:30"}]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    WRITERS["rows.parquet"](tmp_path / "rows.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ft.InputError, match=r"fairtrial\[parquet\]"):
        read_tasks("rows.parquet", base=tmp_path)


def test_small_files_that_unpack_to_too_much_are_refused(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a\n" * 60_000))
    pd.DataFrame({"a": ["word " * 200] * 200}).to_parquet(tmp_path / "t.parquet")
    levels = [f"- &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(12)]
    (tmp_path / "t.yaml").write_text("\n".join(["- &l0 text", *levels]))
    monkeypatch.setattr(text, "MOST_BYTES", 100_000)
    for name in ("t.csv.gz", "t.parquet", "t.yaml"):
        with pytest.raises(ft.InputError, match="at most"):
            read_tasks(name, base=tmp_path)


def test_a_code_page_is_named_and_can_be_overruled(tmp_path, caplog):
    (file := tmp_path / "t.csv").write_bytes(POLISH.encode("cp1250"))
    assert "Wisłą" in read_tasks(file, base=tmp_path)[0]["question"]
    assert "encoding cp1250" in caplog.text and "encoding=" in caplog.text
    caplog.clear()
    assert "Wis³¹" in read_tasks(file, base=tmp_path, encoding="cp1252")[0]["question"]
    assert not caplog.text

    class Config(BaseModel):
        terse: bool = False

    for encoding, message in (("utf-8", "line 2: .* not utf-8"), ("rot13", "names no encoding")):
        with pytest.raises(ft.InputError, match=message):
            ft.Study(lambda config, task: 1, baseline=Config(), tasks=file, encoding=encoding)


@pytest.mark.parametrize("cell", ["£5", "naïve", "perché è così", "½ cup", "Größe", "it\u2019s"])
@pytest.mark.parametrize("rows", [1, 60])
def test_windows_1252_is_never_read_as_another_code_page(tmp_path, cell, rows):
    lines = "".join(f"{n},{cell},no\n" for n in range(rows))
    (file := tmp_path / "t.csv").write_bytes(f"id,question,answer\n{lines}".encode("cp1252"))
    try:
        tasks = read_tasks(file, base=tmp_path)
    except ft.InputError as error:
        assert 'encoding="cp1252"' in str(error)
        tasks = read_tasks(file, base=tmp_path, encoding="cp1252")
    assert tasks[0]["question"] == cell


@pytest.mark.parametrize(
    "cell",
    ["\x1b[31mred\x1b[0m", "~{abcd~}", "+AGE-", "<meta charset=koi8-r> é", "a" * 300_000 + "é"],
    ids=range(5),
)
def test_utf_8_is_never_read_as_anything_else(tmp_path, caplog, cell):
    (file := tmp_path / "t.csv").write_bytes(f"question\n{cell}\n".encode())
    assert read_tasks(file, base=tmp_path) == [{"question": cell}] and not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "report"),
    [
        ("t.csv", "My tasks\n\nid,question\n1,a\n", "skipped as a title: 'My tasks'"),
        ("t.csv", "```\nid,question\n1,a\n```", "code fence"),
        ("t.json", '{"about": "x", "rows": [{"id": "1", "question": "a"}]}', "keys ['about']"),
    ],
)
def test_what_is_skipped_is_reported(tmp_path, caplog, name, content, report):
    (tmp_path / name).write_text(content)
    assert read_tasks(name, base=tmp_path) == [{"id": "1", "question": "a"}]
    assert report in caplog.text


def test_a_formulas_error_is_no_empty_cell(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in ([], ["model", "id", "score"], ["a", 1, 1], ["b", 1, "#DIV/0!"], ["b", 2, "=1+0"]):
        book.active.append([None, *row])
    book.save(file := tmp_path / "runs.xlsx")
    assert read_tasks(file, base=tmp_path)[1]["score"] == "#DIV/0!"
    assert "#DIV/0! in D4" in caplog.text and "never calculated" in caplog.text
    assert ft.compare(file, baseline="a").candidate.empty_cells == 2


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(st.lists(JSON_VALUES, max_size=4), st.booleans())
def test_json_lines_are_what_the_json_module_reads(values, escaped):
    lines = [json.dumps(value, ensure_ascii=escaped) for value in values]
    expected = [(2 * number + 1, json.loads(line)) for number, line in enumerate(lines)]
    assert repr(list(parse_json("\n\n".join(lines), "t.jsonl"))) == repr(expected)


def test_one_column_a_system(tmp_path):
    rows = [
        {"question": f"q{n}", "large": n % 5 > 0, "large mini": n % 5 > 1, "difficulty": n % 2}
        | {"large_cost": 0.5, "cost large mini": 0.25, "gold": 1}
        for n in range(40)
    ]
    found = ft.compare(rows, baseline="large", minimize="cost")
    assert [match.candidate.name for match in found.matches] == ["large mini"]
    assert (means(found), found.candidate.cost_usd) == ((0.8, 0.6), 0.25)
    with pytest.raises(ft.InputError, match="name one with --baseline"):
        ft.compare(rows)
    scored = [
        {"id": n, "old_score": 5, "new_score": 4, "old_tone": 5, "new_tone": 3} for n in range(9)
    ]
    found = ft.compare(scored, baseline="old", scale=5, margins={"tone": 0.1})
    assert (means(found), found.candidate.scores) == ((1, 0.8), {"tone": pytest.approx(0.6)})


def test_runs_keyed_by_their_task(tmp_path):
    for name, solved in (("old", 3), ("new", 1)):
        as_json({f"bug-{n}": {"resolved": n < solved} for n in range(4)})(tmp_path / f"{name}.json")
    assert means(ft.compare([tmp_path / "old.json", tmp_path / "new.json"])) == (0.75, 0.25)


def test_the_metrics_of_ragas(tmp_path):
    header = "user_input,retrieved_contexts,response,faithfulness,context_recall,noise_sensitivity"
    files = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for file, recall in zip(files, (0.75, 0.5), strict=True):
        rows = (f"q{n},\"['a', 'b']\",text,{'' if n == 0 else 1},{recall},0.25" for n in range(9))
        file.write_text("\n".join([header, *rows]))
    with pytest.raises(ft.InputError, match=r"'faithfulness'.*--column"):
        ft.compare(files)
    found = ft.compare(files, columns={"quality": "faithfulness"})
    assert (found.candidate.empty_cells, found.candidate.scores) == (1, {"context_recall": 0.5})
    assert says(found, "'noise_sensitivity' is not shown: it may be better when lower")


def test_grades_in_words(tmp_path):
    words = {1: ["Correct Answer"] * 2, 0: ["Refusal", "skipped"]}
    rows = [row | {"quality": words[row["quality"]][int(row["task"]) % 2]} for row in ROWS]
    pd.DataFrame(rows).to_csv(file := tmp_path / "runs.csv", index=False)
    with pytest.raises(ft.InputError, match=r"\['Refusal', 'Correct Answer', 'skipped'\].*--grade"):
        ft.compare(file, baseline="large")
    flags = ["--grade=correct answer=1", "--grade=Refusal=0", "--grade=Skipped=missing", "--json"]
    done = CliRunner().invoke(app, ["compare", str(file), "--baseline=large", *flags])
    baseline = json.loads(done.stdout)["baseline"]
    assert (baseline["quality"], baseline["empty_cells"]) == (pytest.approx(32 / 36), 4)
    grades = {"Correct Answer": 5, "Refusal": 1, "skipped": 1}
    assert means(ft.compare(file, baseline="large", grades=grades, scale=5)) == (0.84, 0.68)
    with pytest.raises(ft.InputError, match="from 0 to 1"):
        ft.compare(file, baseline="large", grades=grades)


@pytest.mark.parametrize("column", ["error_rate", "Toxicity", "wer", "is_hallucinated"])
def test_a_column_that_may_be_better_when_lower_is_asked_about(column):
    rows = [row | {column: 1 - row["quality"]} for row in ROWS]
    for options in ({"columns": {"quality": column}}, {"margins": {column: 0.1}}):
        with pytest.raises(ft.InputError, match=f"--better '{column}=lower'"):
            ft.compare(rows, baseline="large", **options)
    for direction, expected in (("lower", (0.8, 0.6)), ("higher", (0.2, 0.4))):
        options = {"columns": {"quality": column}, "better": {column: direction}}
        assert means(ft.compare(rows, baseline="large", **options)) == expected
    with pytest.raises(ft.InputError, match="neither the quality nor"):
        ft.compare(rows, baseline="large", better={"typo": "lower"})


@pytest.mark.parametrize(
    ("column", "message", "is_outage"),
    [
        ("error", "RateLimitError: slow down", True),
        ("Error Message", "Error code: 529", True),
        ("http_status", 503, True),
        ("output", "openai.APIConnectionError: Connection error.", True),
        ("error", "KeyError: 'answer'", False),
        ("error", "expected 429, got 7", False),
        ("error", "Timed out", False),
        ("output", "A rate limit gives error 429", False),
    ],
)
def test_an_outage_is_no_wrong_answer(column, message, is_outage):
    rows = [row | {column: message if row["system"] == "large" else None} for row in ROWS]
    found = ft.compare(rows, baseline="large")
    assert found.baseline.empty_cells == (8 if is_outage else 0)
    assert says(found, "rate limit or an outage") == is_outage


@pytest.mark.parametrize("rival", ["score_exact", "predicted", "prediction"])
def test_a_column_of_right_answers_is_not_taken_for_the_quality(rival):
    rows = [
        {"model": row["system"], "id": row["task"], "correct": "yes" if n % 4 else "no"}
        | {rival: "yes" if row["quality"] else "no"}
        for n, row in enumerate(ROWS)
    ]
    with pytest.raises(ft.InputError, match="may hold the expected answer"):
        ft.compare(rows, baseline="large")
    assert means(ft.compare(rows, baseline="large", columns={"quality": rival})) == (0.8, 0.6)
    results = [row | {"correct": row[rival]} for row in rows]
    assert says(ft.compare(results, baseline="large"), "Quality is the column 'correct'")


def test_a_system_that_is_spelled_in_two_ways():
    rows = [row | {"system": "LARGE."} if n < 9 else row for n, row in enumerate(ROWS)]
    found = ft.compare(rows, baseline="large")
    assert (len(found.matches), found.baseline.runs) == (1, 40) and says(found, "'LARGE.' was read")
    twins = [row | {"system": row["system"].replace("small", "Large")} for row in ROWS]
    assert means(ft.compare(twins, baseline="large")) == (0.8, 0.6)


def test_the_grades_of_the_quality_do_not_turn_a_further_score_round():
    rows = [row | {"quality": "no", "score.safe": "yes"} for row in ROWS]
    found = ft.compare(rows, baseline="large", grades={"yes": 0, "no": 1})
    assert (found.baseline.quality, found.baseline.scores) == (1, {"safe": 1})
