import csv
import gzip
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import InputError
from fairtrial.core.tasks import split_tasks
from fairtrial.readers import read_tasks
from fairtrial.readers.delimited import parse_table

TASKS = [
    {"id": "007", "question": 'Où est le "café", alors?', "answer": "1.50"},
    {"id": "8", "question": "Two\nlines; or\tmore", "answer": ""},
]


def table(delimiter=",", rows=None):
    out = io.StringIO()
    rows = rows or [list(TASKS[0]), *(task.values() for task in TASKS)]
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return out.getvalue()


CSV = table()
LINES = "".join(json.dumps(task, ensure_ascii=False) + "\n" for task in TASKS)
ARRAY = json.dumps(TASKS, ensure_ascii=False, indent=1)


@pytest.fixture
def read(tmp_path):
    def read(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_tasks(name, base=tmp_path)

    return read


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_any_encoding_and_line_end_gives_the_same_tasks(read, encoding):
    for name, text in {"t.csv": CSV, "t.jsonl": LINES, "t.json": ARRAY}.items():
        for end in ("\n", "\r\n", "\r", "\r\r\n"):
            assert read(name, text.replace("\n", end).encode(encoding)) == TASKS


SAVED = {
    "semicolons.csv": table(";"),
    "tabs.tsv": table("\t"),
    "tabs.CSV": table("\t"),
    "unicode-text.txt": table("\t"),
    "declared.csv": "sep=:\n" + table(":"),
    "title.csv": "Tasks\n" + CSV,
    "padded-title.csv": "Support questions;;\n;;\n" + table(";"),
    "title-with-comma.csv": "Questions, March 2024\nExported by,Jane\n\n" + CSV,
    "blank-rows.csv": "\n\n" + CSV.replace("\n8", "\n,,\n \n8") + "\n,,\n",
    "blank-columns.csv": table(
        ",", [["", *row, "", ""] for row in (TASKS[0], *(task.values() for task in TASKS))]
    ),
    "spaced-header.csv": CSV.replace("id,question,answer", " id , question,answer\xa0"),
    "spaced-cells.csv": 'id, question, answer\n007, "Où est le ""café"", alors?", 1.50\n'
    '8, "Two\nlines; or\tmore", \n',
    "spaced-unless-quoted.csv": 'id, question, answer\n007,"Où est le ""café"", alors?", 1.50\n'
    '8,"Two\nlines; or\tmore",\n',
    "fenced.csv": f"```csv\n{CSV}```\n",
    "lines.json": LINES,
    "array.jsonl": ARRAY,
    "joined.jsonl": "\n" + LINES.replace("}\n", "}\n\n\ufeff", 1).rstrip(),
    "indented.jsonl": "\n".join(json.dumps(task, indent=2) for task in TASKS),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(read, name):
    assert read(name, SAVED[name]) == TASKS


@pytest.mark.parametrize("top", ["", "Tasks\n\n", "My tasks, 2024\n\n", "# Exported: today\n"])
def test_one_column_keeps_its_commas_and_quotes(read, top):
    text = 'question\nParis, France\nred,green\n"Hi" she said\n\n"a, ""b""\nc"\na;b\n'
    cells = ["Paris, France", "red,green", '"Hi" she said', 'a, "b"\nc', "a;b"]
    assert read("t.csv", top + text) == [{"question": cell} for cell in cells]


@pytest.mark.parametrize(
    ("name", "text", "tasks"),
    [
        ("t.csv", "city\nParis, FR\nRome, IT\n", [{"city": "Paris, FR"}, {"city": "Rome, IT"}]),
        ("t.csv", "a;b\n1,5;2,5\n", [{"a": "1,5", "b": "2,5"}]),
        ("t.csv", "a,b\n x ,TRUE\n", [{"a": " x ", "b": "TRUE"}]),
        ("t.csv", "a, b\n1, x\n2,y\n", [{"a": "1", "b": " x"}, {"a": "2", "b": "y"}]),
        ("t.csv", "op,n\nmax,1\nsum,2\n", [{"op": "max", "n": "1"}, {"op": "sum", "n": "2"}]),
        ("t.csv", ",a\n0,x\n", [{"unnamed": "0", "a": "x"}]),
        ("t.tsv", 'a\tb\n"Hi" she said\t5"\n', [{"a": '"Hi" she said', "b": '5"'}]),
        ("t.jsonl", '"a\u2028b\x85c"\n[1]\n7\nnull\n', ["a\u2028b\x85c", [1], 7, None]),
        ("t.jsonl", '{"a": 1}', [{"a": 1}]),
    ],
)
def test_nothing_is_dropped_or_retyped(read, name, text, tasks):
    assert read(name, text) == tasks


@pytest.mark.parametrize("title", ["Tasks", "tasks", "Tasks\nExported today", "Export"])
def test_a_title_right_above_the_header(read, title):
    assert read("t.csv", f"{title}\ncity,label\nRome,1\n") == [{"city": "Rome", "label": "1"}]
    assert read("t.csv", f"{title}\nquestion\nWhy\n") == [{"question": "Why"}]


def test_a_very_long_cell_leaves_the_csv_modules_limit_alone(read):
    limit, cell = csv.field_size_limit(), "word, " * 100_000
    assert read("t.csv", f'a,b\n"{cell}",1\n') == [{"a": cell, "b": "1"}]
    assert csv.field_size_limit() == limit


CELL = st.text('ab1 ,;\t|"\n\u2028é', max_size=6)


@given(st.lists(st.tuples(CELL, CELL, CELL), max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(rows, delimiter):
    parsed = parse_table(table(delimiter, [("x", "y", "z"), *rows]), Path("t.csv"))
    assert [*parsed.columns] == ["x", "y", "z"]
    assert [*zip(*parsed.columns.values(), strict=True)] == [r for r in rows if "".join(r).strip()]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", CSV + "9,a,b,c\n", r"t.csv, line 5: the row has 4 cell\(s\).* double quotes"),
        ("t.csv", "Title\n\n" + CSV + "9,a\n", r"line 7: the row has 2 .* on line 3 has 3"),
        ("t.csv", "a,b\nx,y,z\nu,v,w\n", "line 2: the row has 3"),
        ("t.csv", "a,b, a\n1,2,3\n", "line 1: columns 1 and 3 are both named 'a'"),
        ("t.csv", "a,,b\n1,2,3\n", "line 1: column 2 has data but no name"),
        ("t.csv", 'a,b\n1,2\n"3,4\n5,6\n', "line 3: a cell opens a double quote"),
        ("t.csv", CSV + CSV, "line 5: the header is repeated"),
        ("t.csv", "colours\nred,green\nblue,pink\n", "line 2: .* may be a header under a title"),
        ("t.csv", "Who is it?\nWhat is it?\n", "line 1: 'Who is it.' may be a task's own text"),
        ("t.txt", "first prompt\nsecond prompt\n", "may be a task's own text"),
        ("t.csv", LINES, "holds JSON, not a table"),
        ("t.csv", "a,b\n", "holds no tasks"),
        ("t.csv", ",,\n,,\n", "only blank rows"),
        ("t.csv", "question\n\nred,green\n\nblue,pink\n", "line 3: .* header under a title"),
        ("t.csv", "id,text,n\n1,a,2\n2,b,3\nTotal,,5\n", "line 4: .* a row of totals"),
        ("t.csv", "id,time\n,(ms)\n1,20\n", "line 2: .* units"),
        ("t.txt", "| id | text |\n|---|:-:|\n| 1 | a |\n", "line 2: .* a rule under the header"),
        ("t.jsonl", " \n", "holds no tasks"),
        ("t.csv", "a,b\né,1\n".encode() + b"\xe9,2\n", "encoding cannot be told"),
        ("t.csv", "a,b\né,1\n".encode("utf-16") + b"\xe9", "not .*utf-16|zero byte"),
        ("t.csv", "sentence\nHi there\nyes,correct\nno,wrong\n", "line 3: .* under a title"),
        ("t.csv", "review\ngood,text\nbad,film\n", "line 2: .* under a title"),
        ("t.csv", 'a,b\n"1\n1",2\n' + "1,2\n" * 600 + "3\n", "line 604: the row has 1"),
        ("t.jsonl", '{"a": 1}\n\n' * 3000 + '{"a": 1, "a": 2}', "line 6001: .* key 'a' twice"),
        ("t.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "'t.json#train'"),
        ("t.yaml", "- a: 1\n  a: 2\n", "line 2: not valid YAML"),
        ("t.yaml", "- !!python/object:os.getcwd {}", "not valid YAML"),
        ("t.yaml", "&self [*self]", "holds itself"),
        ("t.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "damaged or cut short"),
        ("t.parquet", b"PAR1\x15 and no more", "no whole Parquet file"),
        ("t.jsonl", '{"a": 1}\n{"a": 2\n{"a": 3}\n', "line 2: not valid JSON at column 8"),
        ("t.jsonl", '{"a": 1}\n\n{"a": 2},\n', "line 3: ',' follows a complete JSON value"),
        ("t.jsonl", "007\n", "line 1: '07' follows"),
        ("t.jsonl", '{}\n{"a": {"b": 1, "b": 2}}\n', "line 2: .* key 'b' twice"),
        ("t.json", '[\n{"a": 1},\n{"a": 1, "a": 2}\n]', "line 3: .* key 'a' twice"),
        pytest.param("t.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("t.json", '{"eval": {}, "samples": []}', "keys 'eval', 'samples'.* not an array"),
        ("t.xlsx", b"PK\3\4", "no whole Excel workbook"),
        ("t.csv", b"PK\3\4", "Excel workbook"),
        ("t.eval", b"PK\3\4", "Inspect AI log"),
    ],
)
def test_a_bad_file_is_explained(read, name, data, message):
    with pytest.raises(InputError, match=message):
        read(name, data)


def test_a_task_has_one_id_in_a_list_and_in_any_file(read):
    tasks = [*TASKS, *read("t.jsonl", LINES), *read("t.json", ARRAY), *read("t.csv", CSV)]
    assert split_tasks(tasks, held_out=0, group_by=None).duplicates == 6


def test_a_path_is_tried_beside_the_study_and_then_in_the_working_folder(tmp_path, monkeypatch):
    base = tmp_path / "study"
    base.mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"nothing at .*study.t.json or .*t.json"):
        read_tasks("t.json", base=base)
    (tmp_path / "t.json").write_text('["working"]')
    assert read_tasks("t.json", base=base) == ["working"]
    (base / "t.json").write_text('["beside"]')
    assert read_tasks(Path("t.json"), base=base) == ["beside"]
    with pytest.raises(InputError, match="is a folder"):
        read_tasks(base, base=base)


def test_iterables_and_frames_give_their_rows():
    assert read_tasks(iter(TASKS), base=Path()) == TASKS
    assert read_tasks(SimpleNamespace(to_dicts=lambda: TASKS), base=Path()) == TASKS


def test_a_pandas_frame_keeps_a_named_index():
    frame = pytest.importorskip("pandas").DataFrame(TASKS)
    assert read_tasks(frame, base=Path()) == TASKS
    assert read_tasks(frame.set_index("id"), base=Path()) == TASKS
    with pytest.raises(InputError, match="several columns named 'id'"):
        read_tasks(frame[["id", "id"]], base=Path())


@pytest.mark.parametrize("source", [None, 7, b"t.csv", {"train": TASKS}, io.StringIO(LINES)])
def test_what_is_no_list_of_tasks_is_refused(source):
    with pytest.raises(InputError, match="must be a file's path, a list"):
        read_tasks(source, base=Path())
