"""`check --against`, in real git repositories."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checked_repository import FILES, Repository, reason_codes, worse
from fake_model import KEY, SMALL_CALL
from warm_start import forking_command

import fairtrial as ft
from fairtrial.engine.revisions import arms
from fairtrial.engine.revisions.checkout import check_out
from fairtrial.engine.revisions.guards import (
    WorkingTreeGuard,
    check_no_installed_copy,
    check_no_workspace_link,
)

LARGE = list(range(12, 20))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture(scope="module")
def arm_command():
    if sys.platform != "linux":  # elsewhere a fork is unsafe, or there is none
        yield arms._ARM_COMMAND
        return
    with forking_command() as command:
        yield command


@pytest.fixture
def warm_start(arm_command, monkeypatch):
    """Spares each process its imports. The tests of a script and of a program do without."""
    monkeypatch.setattr(arms, "_ARM_COMMAND", arm_command)


@pytest.fixture
def checkout_of(tmp_path):
    def make(repository):
        (tmp_path / "temporary").mkdir()
        return check_out(repository.root, "main", tmp_path / "temporary")

    return make


@pytest.mark.slow
@pytest.mark.usefixtures("warm_start")
def test_ten_successive_changes_with_one_store(repository):
    def checked(verdict, named=()):
        status, result = repository.check(against="HEAD")
        assert (status, result.get("verdict")) == ({"pass": 0, "fail": 1}[verdict], verdict), result
        assert worse(result) == list(named)
        repository.commit()
        return result

    repository.edit("helper.py", "def add", "# Adds.\ndef add")
    result = checked("pass")
    assert repository.calls("retrieve") == repository.calls("generate") == result["pairs"]

    repository.write({"prompt.txt": "Add small numbers."})
    result = checked("fail", LARGE)
    assert (
        1.8 * repository.calls("retrieve") < repository.calls("generate") == result["spent"]["runs"]
    )

    repository.write({"prompt.txt": "Add all the numbers."})
    result = checked("pass")
    assert sum(task["status"] == "better" for task in result["tasks"]) == len(LARGE)

    repository.edit("helper.py", "a + b", "min(a, 11) + b")
    checked("fail", LARGE)

    # Under its own scorer, the baseline would be ahead by 30 points.
    repository.edit("scoring.py", "float(output", 'float(task["a"] >= 6 and output')
    result = checked("pass")
    assert result["baseline"]["quality"] == result["candidate"]["quality"] == pytest.approx(0.3)

    repository.write({name: FILES[name] for name in ("scoring.py", "helper.py")})
    checked("pass")

    # The baseline's scorer would give every new answer 0.
    repository.edit("agent.py", "str(add(a, b))", 'f"= {add(a, b)}"')
    repository.edit("scoring.py", "output ==", 'output.removeprefix("= ") ==')
    checked("pass")

    repository.edit("study.py", "baseline=Config()", "baseline=Config(largest=12)")
    result = checked("fail", LARGE)
    assert (result["baseline"]["config"], result["candidate"]["config"]) == (
        {"largest": 100},
        {"largest": 12},
    )

    setting = "import os\nos.environ.setdefault('OFFSET', '%s')\n"
    repository.write(
        {"helper.py": setting % 0 + "add = lambda a, b: a + b + int(os.getenv('OFFSET'))"}
    )
    repository.write({"tasks.jsonl": FILES["tasks.jsonl"] + '{"a": 1, "b": 1}\n'})
    assert len(checked("pass")["tasks"]) == 21

    # The baseline must not inherit the value that loading the working tree has set.
    repository.edit("helper.py", setting % 0, setting % 5)
    checked("fail", [0, 1, *range(1, 12)])

    verified = json.loads(repository.python("-m", "fairtrial", "verify", "--json").stdout)
    assert sorted(verified["studies"][0]["checks"].values()) == ["fail"] * 4 + ["pass"] * 6


PACKAGE = {
    ".gitignore": FILES[".gitignore"],
    "src/shop/__init__.py": "",
    "src/shop/prompt.txt": "Be kind.",
    "src/shop/agent.py": """
        import os
        from dataclasses import dataclass
        from pathlib import Path

        import openai

        client = openai.OpenAI()

        @dataclass
        class Reply:
            text: str

        def ask(text):
            messages = [{"role": "user", "content": text}]
            reply = client.chat.completions.create(model="small", messages=messages, max_tokens=12)
            return reply.choices[0].message.content

        def agent(config, task):
            ask(f"Classify {task}")
            return Reply(ask(Path(__file__).with_name("prompt.txt").read_text()))
    """,
    "evaluate.py": """
        import json
        from pydantic import BaseModel

        import fairtrial as ft
        from shop.agent import agent

        class Config(BaseModel):
            pass

        study = ft.Study(
            agent, score=lambda task, reply: float("kind" in reply.text), baseline=Config(),
            tasks=list(range(20)), metered=True, budget=ft.Budget(usd=1),
            prices={"small": ft.Price(input=1, output=4, cache_read=0.1)},
        )
        print(json.dumps(study.check(against="main", deterministic=True).to_json()))
    """,
}
# How setuptools makes an install editable, where a path would not do.
EDITABLE_FINDER = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, {file!r})

sys.meta_path.append(Finder)
"""


@pytest.fixture
def loopback(server, monkeypatch):
    server.answer = lambda body: body["messages"][0]["content"]
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


@pytest.mark.slow
def test_a_script_with_a_metered_agent_in_an_editable_install(tmp_path, loopback):
    repository = Repository(tmp_path, PACKAGE)
    package = repository.root / "src/shop/__init__.py"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(EDITABLE_FINDER.format(file=str(package)))
    repository.write({"src/shop/prompt.txt": "Be rude."})
    repository.edit("src/shop/agent.py", "text: str", "text: str\n    sources: tuple = ()")

    done = repository.python("evaluate.py", path=[tmp_path / "site"])
    result = json.loads(done.stdout or "{}")
    assert result.get("verdict") == "fail", done.stderr
    assert result["tasks"][0]["baseline_output"] == '{"text":"Be kind.","sources":[]}'
    assert len(loopback.requests) == 3 * result["pairs"]  # the arms share the first call
    assert result["spent"]["usd"] == pytest.approx(len(loopback.requests) * SMALL_CALL)
    assert result["baseline"]["metrics"]["cost_usd"] == pytest.approx(2 * SMALL_CALL)


@pytest.mark.slow
def test_a_program_and_a_study_that_the_revision_lacks(tmp_path, loopback):
    program = """
        import json, sys
        from helper import add
        task = json.load(sys.stdin)["task"]
        print(json.dumps(str(add(task["a"], task["b"]))))
    """
    files = {name: FILES[name] for name in (".gitignore", "helper.py", "scoring.py")}
    repository = Repository(tmp_path, files | {"agent.py": program})
    command = f"agent = ft.Command([{sys.executable!r}, '-S', 'agent.py'])"
    repository.write({"study.py": FILES["study.py"].replace("from agent import agent", command)})
    repository.write({"tasks.jsonl": '{"a": 1, "b": 7}\n{"a": 0, "b": 0}\n'})
    repository.edit("helper.py", "a + b", "a - b")

    status, result = repository.check("--deterministic")
    assert (status, worse(result)) == (1, [1])
    assert "study_not_in_revision" in reason_codes(result)


HIDDEN_READS = """
import functools, importlib, os, subprocess, sys
from pathlib import Path

import fairtrial as ft

HERE = Path(__file__).parent
AT_IMPORT = (HERE / "prompts/0.txt").read_text()
PLUGINS = {}
importlib.import_module("plug" + "in").register(PLUGINS)

@functools.cache
def cached():
    return (HERE / "prompts/1.txt").read_text()

@ft.step
def constant(task):
    return AT_IMPORT

@ft.step
def kept(task):
    return cached()

@ft.step(seed=ft.SeedSource.NONE)
def pure():
    return Path("prompts/2.txt").read_text()

@ft.step
def program(task):
    return subprocess.check_output(["sh", "-c", "cat prompts/3.*"], text=True)

@ft.step
def imported(task):
    return importlib.import_module("la" + "zy").WORD

@ft.step
def registered(task):
    return PLUGINS["word"]()

@ft.step
def by_variable(task):
    return Path(os.environ["PROMPTS"], "credentials_help.txt").read_text()

def agent(config, task):
    steps = [constant, kept, lambda _: pure(), program, imported, registered, by_variable]
    return steps[task["a"] % 7](task)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("warm_start")
def test_no_step_is_shared_that_the_change_touched(tmp_path, monkeypatch):
    touched = {f"prompts/{name}.txt": "good" for name in (0, 1, 2, 3, "credentials_help")}
    touched["lazy.py"] = "WORD = 'good'"
    touched["plugin.py"] = "def register(plugins):\n    plugins['word'] = lambda: 'good'"
    scoring = "def score(task, output):\n    return float(output == 'good')"
    files = FILES | touched | {"agent.py": HIDDEN_READS, "scoring.py": scoring}
    repository = Repository(tmp_path, files)
    monkeypatch.setenv("PROMPTS", str(repository.root / "prompts"))
    for name in touched:
        repository.edit(name, "good", "poor")
    _, result = repository.check("--deterministic")
    assert worse(result) == list(range(20)), result


@pytest.mark.slow
@pytest.mark.usefixtures("warm_start")
def test_an_edit_meanwhile_and_a_file_that_the_baseline_lacks_withhold_a_pass(repository):
    repository.edit("agent.py", "< config.largest", '< 100 * os.path.exists("index.txt")')
    repository.commit()
    edit = f"open({str(repository.root / 'helper.py')!r}, 'a').write('#')"
    repository.edit("scoring.py", "    return", f"    {edit}\n    return")
    repository.write({"index.txt": "untracked"})
    status, result = repository.check("--deterministic")
    assert (status, reason_codes(result)) == (3, ["working_tree_edited", "baseline_lacks_file"])


@pytest.mark.slow
@pytest.mark.usefixtures("warm_start")
def test_the_baseline_is_not_judged_by_a_file_that_the_candidate_wrote(tmp_path):
    agent = (
        "def agent(config, task):\n    with open('answer', 'w') as file:\n        file.write('1')"
    )
    scoring = "def score(task, output):\n    return float(open('answer').read())"
    repository = Repository(tmp_path, FILES | {"agent.py": agent, "scoring.py": scoring})
    repository.edit("agent.py", "'1'", "'0'")
    assert "judged by the candidate's work" in repository.refusal()


@pytest.mark.slow
@pytest.mark.usefixtures("warm_start")
def test_the_working_tree_and_the_index_are_left_alone(repository):
    def state():
        files = [file for file in repository.root.rglob("*") if ".fairtrial" not in file.parts]
        return {file: file.read_bytes() for file in files if file.is_file()}

    repository.write({"prompt.txt": "Add them."})
    repository.git("add", "prompt.txt")
    repository.write({"prompt.txt": "Add small numbers.", "notes.txt": "untracked"})
    before = state()
    _, short = repository.check("--runs", "40", "--margin", "0.35", "--workers", "2")
    assert state() == before
    assert short["finding"]["quality"]["difference"] == pytest.approx(-0.4)
    assert "suite_budget_spent" in reason_codes(short)

    _, longer = repository.check("--runs", "60", "--margin", "0.35")
    assert (longer["id"], longer["pairs"]) == (short["id"], 30)
    assert repository.calls("generate") == 20


@pytest.mark.slow
def test_a_revision_that_git_does_not_know(repository, tmp_path):
    assert "Name a branch, a tag or a commit" in repository.refusal(against="mian")
    assert "knows no revision" in repository.refusal(against="--output=x")
    repository.commit()
    repository.git("branch", "release")
    clone = tmp_path / "clone"
    repository.git(
        "clone", "-q", "--depth=1", "--no-single-branch", repository.root.as_uri(), clone
    )
    repository.root = clone
    assert "fetch-depth: 0" in repository.refusal(against="HEAD~1")
    assert "does know origin/release" in repository.refusal(against="release")
    shutil.rmtree(clone / ".git")
    assert "in no git repository" in repository.refusal()
    assert "for JUnit in .xml" in repository.refusal("--report", "check.txt")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old_file", "error"),
    [
        ({"helper.py": "import a_lost_package"}, r"(?s)cannot be imported at main.*a_lost_package"),
        ({"study.py": "study = None"}, "agent cannot be found at main"),
    ],
)
@pytest.mark.usefixtures("warm_start")
def test_a_revision_that_does_not_load(tmp_path, old_file, error):
    repository = Repository(tmp_path, FILES | old_file)
    repository.write(FILES)
    assert re.search(error, repository.refusal())


def test_the_copy_has_submodules_and_ignored_data_but_no_ignored_builds(tmp_path, checkout_of):
    (tmp_path / "inner").mkdir()
    inner = Repository(tmp_path / "inner", {"prompt.txt": "old"})
    ignored = ["data/corpus.json", "dist/agent.js", "fast.so", "llm_cache/reply", "src/.env"]
    repository = Repository(
        tmp_path,
        {
            ".gitignore": "data/\ndist/\n*.so\nllm_cache/\n.env\n",
            ".gitattributes": "evals export-ignore\n",
            "evals/study.py": "",
            **dict.fromkeys(ignored, "ignored"),
        },
    )
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", inner.root, "prompts")
    repository.commit()
    repository.write({"prompts/prompt.txt": "new", "new.py": "", "notes.txt": ""})

    checkout = checkout_of(repository)
    assert (checkout.copy / "prompts/prompt.txt").read_text() == "old"
    assert (checkout.copy / "evals/study.py").exists()
    assert checkout.linked == ("data", "src/.env")
    assert (checkout.changed, checkout.added) == ({"prompts/prompt.txt"}, {"new.py"})


def test_the_baseline_may_not_use_the_working_tree_s_changes(repository, checkout_of):
    repository.write({"prompt.txt": "changed"})
    checkout = checkout_of(repository)
    prompt, script = repository.root / "prompt.txt", repository.root / "agent.py"
    guard = WorkingTreeGuard(checkout)
    guard("open", (script, "r", os.O_RDONLY))
    guard("open", (checkout.copy / "prompt.txt", "r", os.O_RDONLY))
    guard("subprocess.Popen", ("node", ["node", "agent.py"], checkout.copy, None))
    assert guard.fault is None
    for event in (
        ("open", (prompt, "r", os.O_RDONLY)),
        ("subprocess.Popen", ("python", ["python", script], None, None)),
        ("subprocess.Popen", ("python", ["python", "agent.py"], repository.root, None)),
        ("os.system", (f"cat {prompt}",)),
    ):
        with pytest.raises(ft.InputError, match="compared with itself"):
            guard(*event)
    guard.task_text = repr({"file": str(prompt)})
    guard("open", (prompt, "r", os.O_RDONLY))


def test_an_installed_copy_of_a_changed_package_is_refused(tmp_path, checkout_of, monkeypatch):
    package = {"src/own_tools/__init__.py": "", "src/own_tools/search.py": "K = 8"}
    repository = Repository(tmp_path, package | {".gitignore": "node_modules/"})
    shutil.copytree(repository.root / "src", tmp_path / "site-packages")
    (repository.root / "node_modules").mkdir()
    (repository.root / "node_modules/own").symlink_to(repository.root / "src")
    repository.edit("src/own_tools/search.py", "8", "1")
    checkout = checkout_of(repository)
    check_no_installed_copy(checkout)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    with pytest.raises(ft.InputError, match="pip install -e"):
        check_no_installed_copy(checkout)
    with pytest.raises(ft.InputError, match="node_modules/own"):
        check_no_workspace_link(checkout)


def test_the_workflow_in_the_manual(tmp_path):
    actionlint = os.environ.get("FAIRTRIAL_TEST_ACTIONLINT") or shutil.which("actionlint")
    if actionlint is None:
        pytest.skip("actionlint is not installed")
    page = (Path(__file__).parents[1] / "docs/check-a-change.md").read_text()
    (workflow,) = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "check.yml").write_text(workflow)
    done = subprocess.run([actionlint, tmp_path / "check.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
