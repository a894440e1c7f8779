"""Which edits move an implementation's key, and which must not."""

import importlib
import json
import linecache
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from fairtrial.core.errors import InputError
from fairtrial.identity import Identity, identify, identify_methods

HEADER = """\
from __future__ import annotations
import collections, dataclasses, enum, functools, heapq, os, random, re, string, threading, types
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple
import numpy as np
from pydantic import BaseModel, Field, PrivateAttr, SecretStr
from pydantic import computed_field, field_validator, model_validator
"""

HELPERS = """
TOP_K = 3
UNUSED = 10
COUNT = 0
def find(x): return x + 100
def other(x): return x + 200
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a project into a folder of its own, and import its study afresh."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folders = []

    def forget():
        for name in [n for n in sys.modules if n.partition(".")[0] in ("study", "helpers", "kit")]:
            del sys.modules[name]

    def load(source, helpers=HELPERS, *, header=HEADER, **files):
        folder = tmp_path / f"project{len(folders)}"
        folders.append(folder)
        files |= {"study.py": header + dedent(source), "helpers.py": dedent(helpers)}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        forget()
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("study")

    yield load
    forget()


def moved(before, after):
    labels = {*before.parts, *after.parts}
    changed = {each for each in labels if before.parts.get(each) != after.parts.get(each)}
    assert bool(changed) == (before.address != after.address)
    return changed


@pytest.fixture
def edit(load):
    """The labels that move when each «old|new» in a project goes from old to new."""

    def side(text, index):
        first, *rest = text.split("«")
        pairs = (each.split("»") for each in rest)
        return first + "".join(choice.split("|")[index] + tail for choice, tail in pairs)

    def edit(source, helpers=HELPERS, *, of=lambda study: identify(study.agent), **options):
        assert "«" in source + helpers
        return moved(*(of(load(side(source, i), side(helpers, i), **options)) for i in (0, 1)))

    return edit


@pytest.mark.parametrize(
    "source",
    [
        "def agent(x):\n  «|# why\n  »return x",
        "def agent(x):\n  «|'''Says why.'''\n  »return x",
        "«|\n\n\n»def agent(x): return «[x,'a']|[\n  (x),\n  \"a\",\n]»",
        "def agent(x«|: int»)«| -> str»:\n  y«|: int» = x\n  return y",
        "def other(): return «1|2»\nK = «1|2»\ndef agent(x): return x",
        "class A: k = «1|2»\ndef agent(x):\n  def f(y: A):\n    '«a|b»'\n  return f",
        "f, agent = (lambda x: x + «1|2»), (lambda x: x + 5)",
        "class A:\n  '«a|b»'\n  n«|: int» = 1\ndef agent(): return A",
        "S = {«'a', 'b'|'b', 'a'»}\ndef agent(): return S",
        "S = types.SimpleNamespace(k=1, workers=«1|8»)\ndef agent(): return S.k",
        "K = «1|2»\ndef agent(x):\n  K = x\n  return lambda: K",
        "M = enum.Enum('M', '«a|a b»')\ndef agent(): return M.a",
        "P = Path(__file__).parent / 'a'; S = str(P)«|;»\ndef agent(): return P, S, __file__",
        "K = SecretStr('«a|b»')\ndef agent(): return K",
    ],
)
def test_an_edit_that_changes_nothing_moves_nothing(edit, source):
    assert edit(source, header=HEADER.partition("\n")[2]) == set()


CODE = {
    "def agent(x): return x «+|-» 1": "function agent",
    "def agent(x): return «1|1.0»": "function agent",
    "def agent(x): return f'{x:«3|4»} a'": "function agent",
    "«|async »def agent(x): return x": "function agent",
    "K = «1|2»\ndef agent(x, k=K): return k": "function agent",
    "def agent(x, *, k=«1|2»): return k": "function agent",
    "from «math|cmath» import sqrt\ndef agent(x): return sqrt(x)": "constant sqrt",
    "from numpy import «sin|cos» as f\ndef agent(x): return f(x)": "constant f",
    "def agent():\n  class A(BaseModel):\n    n: «int|str»\n  return A": "function agent",
    "def g(): return «1|2»\ndef f(): return g()\ndef agent(): return f()": "function g",
    "def g(n): return agent(n - «1|2»)\ndef agent(n): return n and g(n)": "function g",
    "K = «1|2»\ndef agent(xs): return [lambda: K for x in xs]": "constant K",
    "K = «1|2»\ndef agent():\n  class A:\n    k = K": "constant K",
    "f, agent = (lambda x: x + 5), (lambda x: lambda: x + «1|2»)": "function <lambda>",
    "def make(k): return lambda: k\nagent = make(«1|2»)": "constant k",
    "def m(k): return lambda: k\na, b = m(1), m(«2|3»)\ndef agent(): a(), b()": "constant k (2)",
    "@functools.lru_cache\ndef f(): return «1|2»\ndef agent(): return f()": "function f",
    "def d(f): return lambda: f()\n@d\ndef agent(): return «1|2»": "function agent",
    "def f(k): return k\nagent = functools.partial(f, k=«1|2»)": "entry point",
    "def f(k): return k\ng = functools.partial(f, «1|2»)\ndef agent(): g()": "constant g",
    "class A:\n  def __call__(s): return s.k\nagent = A(); agent.k = «1|2»": "entry point",
    "class A:\n  def go(s): return s.k\na = A(); a.k = «1|2»; agent = a.go": "entry point",
    "class A:\n  def f(s): «1|2»+s\nclass B(A): pass\nb = B()\ndef agent(): b.f()": "function A.f",
    "class A:\n  @property\n  def p(s): return «1|2»\ndef agent(): A().p": "function A.p",
    "class A:\n  @staticmethod\n  def p(): return «1|2»\ndef agent(): A.p()": "function A.p",
    "class A: k = «1|2»\ndef agent(): return A.k": "class A",
    "@dataclasses.dataclass\nclass A: k: int = «1|2»\ndef agent(): A()": "fields of A",
    "class A(NamedTuple): k: int = «1|2»\ndef agent(): A()": "fields of A",
    "class A(BaseModel): k: int = Field(description='«a|b»')\ndef agent(f): f(A)": "fields of A",
    "class A(BaseModel): k: Literal['a'«|, 'b'»]\ndef agent(f): f(A)": "fields of A",
    "class A(BaseModel): k: str = Field(pattern='«a|b»')\ndef agent(f): f(A)": "fields of A",
    "M = enum.Enum('M', '«a|a b»')\ndef agent(): return list(M)": "members of M",
    "def f(): return «1|2»\nT = {'f': f}\ndef agent(n): return T[n]()": "function f",
    "def f(): return «1|2»\ndef agent(n): return globals()[n]()": "function f",
    "def f(): '«a|b»'\ndef agent(): return f.__doc__": "docstrings",
    "def f(x): return «1|2»\ng = np.vectorize(f)\ndef agent(): g(1)": "function f",
    "import contextlib\n@contextlib.contextmanager\ndef f(): yield «1|2»\n"
    "def agent(): f()": "function f",
    "@functools.singledispatch\ndef f(x): ...\n@f.register(int)\ndef g(x): return «1|2»\n"
    "def agent(): f(1)": "function g",
}


@pytest.mark.parametrize("source", CODE)
def test_an_edit_moves_the_part_that_was_edited(edit, source):
    assert edit(source) == {CODE[source]}


@pytest.mark.parametrize(
    "value",
    [
        "«1|True»",
        "«'1'|1»",
        "«[1]|(1,)»",
        "«b'a'|b'b'»",
        "«0.0|float('nan')»",
        "10**5000 + «1|2»",
        "{'a': [{'b': «1|2»}]}",
        "{«'a': 1, 'b': 2|'b': 2, 'a': 1»}",
        "{frozenset({«1|2»}), 'a', None}",
        "re.compile('a', «0|re.I»)",
        "re.compile('«a|b»').sub",
        "string.Template('«a|b» $x')",
        "Path(__file__).parent / '«a|b».txt'",
        "Path('/srv/«a|b»')",
        "np.arange(6).reshape(«2, 3|3, 2»)",
        "np.array([[1, 2], [«3|4», 5]]).T",
        "np.array(['a', «None|1»], dtype=object)",
        "np.array([(1, «2|3»)], dtype='i1,f8')",
        "np.ma.array([1, 2], mask=[0, «0|1»])",
        "np.datetime64('«2020|2021»')",
        "__import__('scipy.sparse').sparse.csr_array([[0, «1|2»]])",
        "__import__('datetime').date(«2020|2021», 1, 1)",
        "collections.Counter('«ab|aa»')",
        "collections.UserDict(a=«1|2»)",
        "types.MappingProxyType({'a': «1|2»})",
        "[{'n': n, 'tags': ['a', n == «70|71»]} for n in range(100)]",
        "{str(n): n == «70|71» for n in range(100)}",
        "Point(«1|2»)",
        "Model(k=«1|2»)",
        "Text('«a|b»')",
        "Level.«LOW|HIGH»",
        "functools.reduce(lambda rest, _: [rest], range(3000), «1|2»)",
    ],
)
def test_constants_count_by_content(edit, value):
    source = f"""
        @dataclasses.dataclass(slots=True)
        class Point: x: int
        class Model(BaseModel): k: int
        class Text(str): pass
        class Level(enum.IntEnum): LOW = 1; HIGH = 2
        K = {value}
        def agent(): return K
    """
    assert edit(source) == {"constant K"}
    assert edit(re.sub(r"«(.*)\|.*»", r"«\1|\1»", source)) == set()


@pytest.mark.parametrize(
    "source",
    [
        "import helpers\ndef agent(): return helpers.find(helpers.TOP_K)",
        "from helpers import find, TOP_K\ndef agent(): return find(TOP_K)",
        "def agent():\n  import helpers as h\n  return [h.find(h.TOP_K) for _ in 'a']",
        "def agent():\n  from helpers import find as f, TOP_K\n  return f(TOP_K)",
        "import helpers\ndef agent():\n  helpers.COUNT += 1\n  helpers.find(helpers.TOP_K)",
        "def agent():\n  import kit.a.b as b\n  return b.go()",
    ],
)
def test_only_what_is_used_of_another_module_counts(edit, source):
    files = {
        "kit/__init__.py": "",
        "kit/a/b.py": "def go():\n  from ..c import find, TOP_K\n  return find(TOP_K)",
        "kit/c.py": "from helpers import *",
    }
    helpers = HELPERS
    for old in ("3", "10\n", "100", "200"):
        helpers = helpers.replace(f" {old}", f" «{old}|7{old}»", 1)
    assert edit(source, helpers, **files) == {"constant TOP_K", "function find"}


def test_a_module_used_as_a_value_counts_whole(edit):
    source = "import helpers\ndef agent(name): return getattr(helpers, name)(1)"
    assert edit(source, HELPERS.replace("200", "«200|201»")) == {"function other"}


def test_a_library_imported_in_the_body_is_not_imported(load):
    study = load("def agent():\n  import this, no_such_module\n  return this.s, no_such_module")
    assert identify(study.agent).opaque == ("module no_such_module",)
    assert "this" not in sys.modules


def test_functions_that_call_each_other_have_different_keys(load):
    study = load("def f(): return g()\ndef g(): return f()")
    assert moved(identify(study.f), identify(study.g)) == {"entry point"}


def test_an_installed_agent_owns_its_package_but_no_other(edit, monkeypatch):
    def of(study):
        site = Path(study.__file__).parent / "site-packages"
        (site / "kit/tools.py").write_text(f"def f(): return {study.OWN}")
        (site / "kit_other.py").write_text(f"def g(): return {study.OWN}")
        monkeypatch.syspath_prepend(site)
        monkeypatch.delitem(sys.modules, "kit_other", raising=False)
        return identify(importlib.import_module("kit").agent)

    worker_spec = "from kit.tools import f\nfrom kit_other import g\ndef agent(): return f(), g()"
    assert edit("OWN = «1|2»", of=of, **{"site-packages/kit/__init__.py": worker_spec}) == {
        "function f"
    }


def test_a_file_edited_after_import_does_not_lend_old_code_its_key(load):
    old, new = "def agent(): return 'old'", "def agent(): return 'new'"
    loaded = load(old)
    Path(loaded.__file__).write_text(HEADER + new)
    assert identify(loaded.agent).address != identify(load(new).agent).address

    loaded = load(old)
    Path(loaded.__file__).write_text(f"# moved down\n{HEADER}{old}")
    assert identify(loaded.agent).address == identify(load(old).agent).address


def typed_in(source, file="<string>"):
    names = {}
    exec(compile(dedent(source), file, "exec"), names)
    return identify(names["agent"])


def test_code_without_a_source_file_counts_by_its_bytecode():
    source = """
        K = 1
        class A:
            def f(self, x):
                try: return x in {"a", "b"}
                except KeyError: return 7
        def agent(x):
            return A().f(x) + K
    """
    before = typed_in(source)
    assert moved(before, typed_in(source.replace("1", "2"))) == {"constant K"}
    assert moved(before, typed_in(source.replace("7", "8"))) == {"function A.f"}
    assert moved(before, typed_in(source.replace("+", "-"))) == {"function agent"}
    noted = source.replace("(x):", "(x):\n            'Says why.'\n            # and how\n")
    assert moved(before, typed_in("\n\n" + noted)) == set()


def test_a_notebook_cell_has_the_key_of_the_same_code_in_a_file(load, monkeypatch):
    cell = "K = 2\ndef agent(x):\n    return x * K\n"
    entry = (len(cell), None, cell.splitlines(keepends=True), "<cell-3>")
    monkeypatch.setitem(linecache.cache, "<cell-3>", entry)
    assert typed_in(cell, "<cell-3>") == identify(load(cell).agent)


STATEFUL = [
    "calls = []\ndef agent(): calls.append(1)",
    "calls = []\nnote = calls.append\ndef agent(): note(1)",
    "calls = []\ndef agent():\n  log = calls\n  log += [1]",
    "calls = []\ndef note(to): to.append(1)\ndef agent(): note(to=calls)",
    "calls = []\ndef agent(): [calls.append(n) for n in (1, 2) if n]",
    "N = 0\ndef agent():\n  global N\n  N += 1",
    "N = [0]\ndef agent():\n  with threading.Lock(): N[0] += 1",
    "N = 0\ndef agent():\n  global N\n  try: 1 / 0\n  except Exception: N += 1",
    "import helpers\ndef agent(): helpers.COUNT += 1",
    "def agent():\n  import helpers\n  helpers.COUNT += 1",
    "def make():\n  n = 0\n  def f():\n    nonlocal n\n    n += 1\n  return f\nagent = make()",
    "def agent(): agent.n += 1\nagent.n = 0",
    "def agent(memo={}): memo[len(memo)] = 1",
    "class A:\n  n = 0\n  def __call__(s): s.n += 1\nagent = A()",
    "class A:\n  n = 0\n  def go(s): type(s).n += 1\nagent = A().go",
    "class A:\n  n = 0\n  def __init__(s): A.n += 1\ndef agent(): A()",
    "class A:\n  def __init__(s): s.log = []\n  def f(s): s.log.append(1)\n"
    "class B(A):\n  def f(s): super().f()\nT = {'b': B()}\n"
    "def agent():\n  for name, tool in T.items(): tool.f()",
    "class A:\n  n = 0\n  def f(s): s.n += 1\nT = [A()]\ndef agent(): [t.f() for t in T]",
    "class A:\n  @functools.cached_property\n  def p(s): return [1]\na = A()\ndef agent(): a.p",
    "class A:\n  i = None\n  @property\n  def p(s): s.i = [1]\na = A()\ndef agent(): a.p",
    "class A(BaseModel):\n  _n: int = 0\n  def f(s): s._n += 1\na = A()\ndef agent(): a.f()",
    "MEMO = {}\ndef agent(x='a'): MEMO[x] = 1",
    "MEMO = collections.defaultdict(list)\ndef agent(x='a'): MEMO[x].append(1)",
    "SEEN = collections.Counter()\ndef agent(): SEEN.update('ab')",
    "HEAP = []\ndef agent(): heapq.heappush(HEAP, 1)",
    "INDEX = None\ndef agent():\n  global INDEX\n  INDEX = INDEX or {'a': 1}",
    "RNG = random.Random(0)\ndef agent(): RNG.random()",
    "RNG = np.random.default_rng(0)\ndef agent(): RNG.random()",
    "calls = []\n@functools.cache\ndef f(): calls.append(1)\nasync def g(): f()\n"
    "def agent(): __import__('asyncio').run(g())",
]


@pytest.mark.parametrize("source", STATEFUL)
def test_running_an_agent_does_not_move_its_key(load, source):
    agent = load(source).agent
    before = identify(agent)
    agent()
    assert identify(agent) == before


@pytest.mark.parametrize(
    "source",
    [
        "K = ['«a|b»']\ndef agent():\n  mine = list(K)\n  mine.append(1)",
        "K = [['«a|b»']]\ndef agent():\n  mine = K[:]\n  mine.append(1)",
        "K = ['«a|b»']\ndef agent():\n  mine = K\n  mine = mine + [1]\n  mine.append(1)",
        "K = ['«a|b»']\ndef agent(x):\n  out = []\n  out.append(K)\n  out.extend(K); x[K[0]] = K",
        "K = ['«a|b»']\ndef f(xs):\n  xs = xs.copy()\n  xs.append(1)\ndef agent(): f(K)",
        "K = ['«a|b»']\ndef agent(c):\n  x = []\n  if c:\n    x = K\n    return x\n  x.append(1)",
        "K = '«a|b»'\ndef agent():\n  text = K\n  text += 'c'",
        "K = []\ndef setup(): K.append(«1|2»)\nsetup()\ndef agent(): return K",
        "K = {'calls': 0, 'model': '«a|b»'}\ndef agent(): K['calls'] += 1",
        "K = {'log': [], 'model': '«a|b»'}\ndef agent(): K['log'].append(1)",
        "K = [1, «2|3»]\ndef agent(): random.shuffle(K)",
        "K = collections.defaultdict(list, a=[«1|2»])\ndef agent(x): return K[x]",
        "class A:\n  n = 0\n  def f(s): s.n += 1\nK = A(); K.k = «1|2»\ndef agent(): K.f()",
        "class A:\n  def add(s, d): s.d = d\n  def get(s): return s.d\nK = A(); K.add(«1|2»)\n"
        "def agent(seen):\n  seen.add(K.get())\n  A().add(0)",
        "class A:\n  def __init__(s, k): s.k = k\nK = A(«1|2»)\ndef agent(): return K, A(0)",
    ],
)
def test_what_is_only_read_still_counts_beside_what_is_written(edit, source):
    assert edit(source) == {"constant K"}


def test_state_and_opaque_objects_are_listed_and_crash_nothing(load):
    study = load("""
        import sqlite3, unittest.mock
        class Hostile:
            def __getattribute__(self, name): raise RuntimeError(name)
            def __eq__(self, other): raise RuntimeError
            __repr__ = __hash__ = None
        lock, db, hostile, mock = (
            threading.Lock(), sqlite3.connect(":memory:"), Hostile(), unittest.mock.MagicMock()
        )
        rows, calls, loop = (n for n in "ab"), [], []
        loop.append(loop)
        def agent(): calls.append([lock, db, hostile, hostile.x, mock, rows, loop])
    """)
    found = identify(study.agent, skip=lambda each: each == 1)
    study.db.close()
    expected = {"constant db", "constant lock", "constant mock", "constant rows", "variable calls"}
    assert set(found.opaque) - {"constant hostile"} == expected
    assert next(study.rows) == "a"


def test_a_client_counts_by_its_base_url_alone(edit):
    source = """
        client = threading.Event()
        client.base_url, client.requests = "http://127.0.0.1/{}", {}
        def agent(): return client.chat
    """
    assert edit(source.format("«a|b»", 0)) == {"constant client"}
    assert edit(source.format("a", "«0|9»")) == set()


def test_large_constants_are_hashed_whole_and_quickly(load):
    study = load("""
        ARRAY = np.zeros(12_500_000)
        WORDS = [str(n) for n in range(500_000)]
        def agent(): return ARRAY, WORDS
    """)
    started = time.process_time()
    before = identify(study.agent)
    assert time.process_time() - started < 2
    study.ARRAY[7_000_001], study.WORDS[300_001] = np.pi, ""
    assert moved(before, identify(study.agent)) == {"constant ARRAY", "constant WORDS"}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("SERVICE_API_KEY", ("sk-first-0123456789", "sk-second-0123456789"), set()),
        ("SERVICE_MODEL", ("first-0123456789", "second-0123456789"), {"constant K", "constant H"}),
        ("SORT_KEY", ("name", "date"), {"constant K", "constant H"}),
    ],
)
def test_rotating_a_secret_moves_nothing(load, monkeypatch, name, values, expected):
    found = []
    for value in values:
        monkeypatch.setenv(name, value)
        source = f"K = os.environ[{name!r}]\nH = ['Bearer ' + K] * 50\ndef agent(): return K, H"
        found.append(identify(load(source).agent))
    assert moved(*found) == expected


def test_skipped_objects_are_left_out(edit):
    source = "class S: pass\nstudy = S(); study.n = «1|2»\ndef agent(): return study.n, [study]"
    assert edit(source) == {"constant study", "constant study.n"}
    assert edit(source, of=lambda m: identify(m.agent, skip=lambda x: x is m.study)) == set()


SPACE = """
    class Model(enum.Enum):
        SMALL = "small"
        #member
        @property
        def price(self): return 11
    class Search(BaseModel):
        depth: int = Field(2, le=5)
        def width(self): return self.depth * 22
    class Config(BaseModel):
        RATE: ClassVar[int] = 33
        model: Model = Model.SMALL
        style: Literal["a", "b"] = "a"
        search: Search | None = None
        _limit: int = PrivateAttr(0)
        #field
        @computed_field
        @property
        def cost(self) -> int: return self.model.price * self.RATE * 44
        @field_validator("style")
        @classmethod
        def allowed(cls, style): return style if style != "z" else 55
        @model_validator(mode="after")
        def fill(self):
            self._limit = 66
            return self
    def agent(config: Config, task):
        assert isinstance(config, Config) and isinstance(config.search, Search)
        return Model(config.model) is Model.SMALL
    def unannotated(settings, task): return agent(settings, task)
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("#member", "LARGE = 'large'", set()),
        ("#field", "extra: enum.Enum('Extra', 'a b') | None = None", set()),
        ('"a", "b"', '"a", "b", "c"', set()),
        ("2, le=5", "3, le=9", set()),
        ("55", "56", set()),
        ("11", "12", {"function Model.price"}),
        ("22", "23", {"function Search.width"}),
        ("33", "34", {"class Config"}),
        ("44", "45", {"function Config.cost"}),
        ("66", "67", {"function Config.fill"}),
    ],
)
def test_a_space_counts_by_its_methods_and_not_by_its_options(load, old, new, expected):
    found = [
        [identify_methods(m.Config), identify(m.agent), identify(m.unannotated, space=m.Config)]
        for m in map(load, (SPACE, SPACE.replace(old, new)))
    ]
    assert list(map(moved, *found)) == [expected] * 3


def test_the_defaults_of_a_space_count_for_an_agent_that_builds_a_config(edit):
    source = "class C(BaseModel): k: int = Field({})\ndef agent(config: C): return C().k"
    assert edit(source.format("«1|2»")) == {"defaults of C"}
    assert edit(source.format("1, le=«5|6»")) == set()


def test_declared_files_count_by_content(load, tmp_path, monkeypatch):
    def of(**files):
        study = load("def agent(): pass", **{"prompts.txt": "a", "docs/x/1.md": "b", **files})
        docs = Path(study.__file__).parent / "docs"
        return identify(study.agent, files=["prompts.txt", docs])

    before = of()
    assert moved(before, of(**{"docs/__pycache__/x": "", "other.txt": ""})) == set()
    assert moved(before, of(**{"prompts.txt": "c"})) == {"file prompts.txt"}
    assert moved(before, of(**{"docs/x/1.md": "c"})) == {"file docs"}
    assert moved(before, of(**{"docs/2.md": ""})) == {"file docs"}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("what open() would read")
    assert moved(before, of()) == {"file prompts.txt"}


def test_a_version_and_packages_are_shown_as_they_are():
    found = identify(len, version="2", packages=["NumPy"])
    assert (found.parts["version"], found.parts["package numpy"]) == ("2", np.__version__)
    assert Identity(dict(found.parts)).address == found.address != identify(len).address


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": ["absent.txt"]}, r"'absent.txt', but there is nothing at .*Correct the path"),
        ({"files": [3]}, r"files is \[3\], but it must be a list of names"),
        ({"packages": ["no-such-package"]}, r"'no-such-package'.*is installed.*Install it"),
        ({"version": ["2"]}, r"version is \['2'\], but it must be text"),
    ],
)
def test_a_wrong_declaration_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        identify(len, **options)


def test_a_declaration_joins_whatever_refers_to_it(edit, load):
    source = """
        @functools.cache
        def find(): return 1
        find.__fairtrial_declared__ = dict(version="1", files=[], packages=[], seed="NONE")
        TOOLS = [find]
        def agent(): return TOOLS
    """
    assert edit(source.replace('"1"', '"«1|2»"')) == {"version of find"}
    assert edit(source.replace("NONE", "«NONE|KEYED»")) == {"declaration of find"}
    assert edit(source.replace("return 1", "return «1|2»")) == {"function find"}
    with pytest.raises(InputError, match=r"absent\.txt"):
        identify(load(source.replace("files=[]", "files=['absent.txt']")).agent)


PORTABLE = """
    import json, helpers
    from fairtrial.identity import identify, identify_methods
    class Kind(enum.StrEnum): A = "a"; B = "b"
    class Row(NamedTuple): n: int = 1
    class Answer(BaseModel):
        kind: Kind | None = Field(None, description="Which.")
        rows: list[Row] = []
        def first(self): return self.rows[0]
    @dataclasses.dataclass(frozen=True)
    class Tool:
        name: str
        run: object = None
    def times(k): return lambda x: x * k
    WORDS = {"a", "b", "c", "d", Kind.B}
    TOOLS = {Tool(name, times(name)) for name in "abcd"}
    WEIGHTS = {word: len(word) for word in {str(n) for n in range(99)}}
    DATA, calls = Path(__file__).parent / "data", []
    async def agent(x, *, sep=" "):
        calls.append([w for w in WORDS if w in {"a", "b", "c"}])
        class Local:
            def f(self): return super().f(), __name__
        try: return f"{x!r:>{helpers.TOP_K}}{sep}" "{}", WEIGHTS, TOOLS, Answer, Path(DATA)
        finally: helpers.find(lambda: (a := 1, x and a))
    if __name__ == "__main__":
        print(json.dumps([identify(agent).parts, identify_methods(Answer).parts]))
"""


@pytest.mark.slow
def test_keys_agree_across_processes_folders_hash_seeds_and_module_names(load):
    study = load(PORTABLE)
    expected = [identify(study.agent).parts, identify_methods(study.Answer).parts]
    children = [
        subprocess.Popen(
            [sys.executable, load(PORTABLE).__file__],
            env={**os.environ, "PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in ("1", "2")
    ]
    assert [json.loads(child.communicate()[0]) for child in children] == [expected] * 2
