"""Exactly which steps run again after each kind of edit, what `explain` says, and pins."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import pytest

import fairtrial as ft
from fairtrial.report.terminal.explanation import explanation_view
from fairtrial.steps import keying, keys

SOURCE = '''
from pathlib import Path
from typing import Literal
from pydantic import BaseModel
import fairtrial as ft

HERE = Path(__file__).parent
SUFFIX = "?"

class Config(BaseModel):
    model: Literal["small", "large"] = "large"

class Reply(BaseModel):
    text: str

def log(*words):
    with open(HERE / "log", "a") as file:
        print(*words, file=file)

def tidy(text):
    return text.strip()

def unrelated():
    return 1

@ft.step(seed=ft.SeedSource.NONE, files=["corpus.txt"])
def retrieve(question, depth):
    """Finds passages."""
    log("retrieve")
    passages = (HERE / "corpus.txt").read_text().split() + list((HERE / "hidden").read_text())
    return [tidy(each) for each in passages[:depth]]

@ft.step(seed=ft.SeedSource.NONE, platform=True)
def embed(question):
    log("embed")
    return len(question)

@ft.step(version="1", packages=["pretend-sdk"])
def answer(config: Config, question, passages):
    log("answer", config.model)
    ft.charge(cost_usd={"large": 0.02}.get(config.model, 0.01))
    return Reply(text=" ".join([question + SUFFIX, *passages]))

def agent(config, task):
    embed(task["q"])
    return answer(config, task["q"], retrieve(task["q"], 5))

def score(task, output):
    return float(isinstance(output, Reply))

TASKS = [{"q": f"q{n}"} for n in range(4)]
study = ft.Study(agent, score=score, baseline=Config(), tasks=TASKS, held_out=0,
                 budget=ft.Budget(usd=100))
'''
ANSWERS = {"answer large", "answer small"}


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "pretend_sdk-1.dist-info").mkdir()
        self.write("pretend_sdk-1.dist-info/METADATA", "Name: pretend-sdk\nVersion: 1.0\n")
        self.write("study.py", SOURCE)
        self.write("corpus.txt", "a b c")
        self.write("hidden", "")

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def edit(self, old, new, name="study.py"):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    @property
    def study(self):
        return runpy.run_path(str(self.folder / "study.py"))["study"]

    def steps_run(self):
        self.write("log", "")
        self.study.search()
        return set((self.folder / "log").read_text().splitlines())

    @property
    def pins(self):
        return (self.folder / "study.pins.json").read_bytes()


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "one").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "one")
    return Project(tmp_path / "one")


METADATA = "pretend_sdk-1.dist-info/METADATA"
EDITS = {
    "a new scorer": (("float(isinstance", "0.9 * float(isinstance"), set(), None),
    "a comment": (('    log("retrieve")', "\n    # a note\n    log( 'retrieve' )"), set(), None),
    "a docstring": (("Finds passages", "Looks"), set(), None),
    "an unrelated function": (("return 1", "return 2"), set(), None),
    "reordered tasks": (("range(4)", "reversed(range(4))"), set(), None),
    "an argument, same output": (('"], 5)', '"], 4)'), {"retrieve"}, "argument depth changed"),
    "an argument, new output": (('"], 5)', '"], 2)'), {"retrieve", *ANSWERS}, "argument passages"),
    "a helper": (("text.strip()", "text.rstrip()"), {"retrieve"}, "function tidy changed"),
    "a constant": (('SUFFIX = "?"', 'SUFFIX = "!"'), ANSWERS, "constant SUFFIX changed"),
    "a data file": (("c", "d", "corpus.txt"), {"retrieve", *ANSWERS}, "file corpus.txt changed"),
    "a dependency": (("1.0", "2.0", METADATA), ANSWERS, "pretend-sdk changed from 1.0 to 2.0"),
    "a version": (('version="1"', 'version="2"'), ANSWERS, "answer changed from 1 to 2"),
    "a new option": (('"small", ', '"small", "tiny", '), {"answer tiny"}, "argument config"),
}


@pytest.mark.parametrize("name", EDITS)
def test_only_what_an_edit_touches_runs_again(project, name):
    edit, expected, why = EDITS[name]
    assert project.steps_run() == {"retrieve", "embed", *ANSWERS}
    project.edit(*edit)
    assert project.steps_run() == expected
    if why:
        configs = {each.config["model"]: each.id for each in project.study.status().standings}
        shown = explanation_view(project.study.explain(config=configs.get("tiny"))).plain
        assert why in shown and "hit" in shown and "external" in shown and "$0.0" in shown


@pytest.mark.slow
def test_keys_agree_across_processes_folders_and_hash_seeds(project, tmp_path):
    project.steps_run()
    moved = shutil.move(project.folder, tmp_path / "two")
    (moved / "log").write_text("")
    script = SOURCE.replace("float(isinstance", "0.5 * float(isinstance")
    (moved / "study.py").write_text(script + "print(study.search().baseline.quality)")
    env = os.environ | {"PYTHONHASHSEED": "123"}
    done = subprocess.check_output([sys.executable, moved / "study.py"], env=env, text=True)
    assert (done, (moved / "log").read_text()) == ("0.5\n", "")


@pytest.fixture
def on(monkeypatch):
    def switch(platform):
        for module in (keys, keying):
            monkeypatch.setattr(module, "fingerprint", lambda: platform)

    return switch


def test_pins_are_rewritten_byte_for_byte_and_catch_a_stale_key(project):
    assert project.study.pin().steps == 9
    first = project.pins
    project.edit("Finds passages", "Looks")
    assert project.study.pin(check=True).ok and project.study.pin().written
    assert project.pins == first
    project.edit("text.strip()", "text.rstrip()")
    problems = project.study.pin(check=True).problems
    assert len(problems) == 3 and all("retrieve#1" in p and "stale key" in p for p in problems)
    assert project.pins == first
    assert project.study.pin().written and project.study.pin(check=True).ok


def test_a_moved_output_fails_the_check_and_is_pinned_only_if_meant(project):
    project.study.pin()
    first = project.pins
    project.write("hidden", "x")
    assert any("another output" in each for each in project.study.pin(check=True).problems)
    assert not project.study.pin().ok and project.pins == first
    assert project.study.pin(accept=True).written and project.study.pin(check=True).ok


def test_other_platforms_keep_their_outputs_and_get_derived_keys(project, on):
    on("moon")
    project.study.pin()
    on("mars")
    assert "no pins" in project.study.pin(check=True).problems[0]
    project.study.pin()
    before = json.loads(project.pins)["platforms"]
    differ = {label[9:] for label, pin in before["moon"].items() if pin != before["mars"][label]}
    assert differ == {"embed#1"}

    project.edit("len(question)", "len(question) + 1")
    assert any("on moon has a stale key" in p for p in project.study.pin(check=True).problems)
    project.study.pin(accept=True)
    after = json.loads(project.pins)["platforms"]["moon"]
    assert [p["output"] for p in after.values()] == [p["output"] for p in before["moon"].values()]
    on("moon")  # where the derived keys prove right, and the outputs have yet to be accepted
    problems = project.study.pin(check=True).problems
    assert len(problems) == 3 and all("another output" in each for each in problems)


def test_pinning_refuses_other_dependencies_and_a_key_it_cannot_derive(project):
    project.study.pin()
    first = project.pins
    project.edit("1.0", "2.0", METADATA)
    assert "pretend-sdk 2.0 is installed" in project.study.pin(accept=True).problems[0]
    assert project.pins == first and project.study.pin(reset=True).written
    project.edit("    embed(task", "    global SUFFIX\n    SUFFIX += '?'\n    embed(task")
    assert "not the one that it ran under" in project.study.pin(accept=True).problems[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pin_file_saved_on_windows_reads_alike(project, encoding):
    project.study.pin()
    text = project.pins.decode().replace("\n", "\r\n")
    (project.folder / "study.pins.json").write_bytes(text.encode(encoding))
    assert project.study.pin(check=True).ok
    project.write("study.pins.json", "<<<<<<< HEAD")
    with pytest.raises(ft.InputError, match="cannot be read as pins"):
        project.study.pin()


def test_a_library_that_lists_the_packages_ties_no_step_to_them(project):
    scan = '    log("embed")\n    [found.name for found in importlib.metadata.distributions()]'
    project.edit('    log("embed")', scan)
    project.edit("from pathlib", "import importlib.metadata\nfrom pathlib")
    project.steps_run()
    project.edit("1.0", "2.0", METADATA)
    assert project.steps_run() == ANSWERS
