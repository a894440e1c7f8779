"""A real git repository with a small agent, for the tests of `check --against`."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.execution.code import imported_files

SOURCE = str(Path(ft.__file__).parents[1])

# The agent adds two numbers. Its prompt and its helper each decide which tasks it gets right.
FILES = {
    ".gitignore": ".fairtrial/\n__pycache__/\n.env\n",
    "prompt.txt": "Add the numbers.\n",
    "helper.py": """
        def add(a, b):
            return a + b
    """,
    "scoring.py": """
        def score(task, output):
            return float(output == str(task["a"] + task["b"]))
    """,
    "agent.py": """
        import os
        from pathlib import Path

        import fairtrial as ft
        from helper import add

        def note(what):
            with open(os.environ["CALLS"], "a") as calls:
                calls.write(what + "\\n")

        @ft.step
        def retrieve(task):
            note("retrieve")
            ft.charge(cost_usd=0.001)
            return task["a"], task["b"]

        @ft.step
        def generate(a, b):
            note("generate")
            ft.charge(cost_usd=0.01)
            if "small" in Path("prompt.txt").read_text() and a >= 12:
                return "too large"
            return str(add(a, b))

        def agent(config, task):
            return generate(*retrieve(task)) if task["a"] < config.largest else "refused"
    """,
    "study.py": """
        from pydantic import BaseModel

        import fairtrial as ft
        from agent import agent
        from scoring import score

        class Config(BaseModel):
            largest: int = 100

        study = ft.Study(
            agent, score=score, baseline=Config(), tasks="tasks.jsonl", margin=0.1,
            budget=ft.Budget(runs=1000),
        )
    """,
    "tasks.jsonl": "".join(json.dumps({"a": a, "b": 7}) + "\n" for a in range(20)),
}


class Repository:
    def __init__(self, folder, files=FILES):
        self.root = folder / "project"
        self.calls_file = folder / "calls.txt"
        self.root.mkdir()
        self.git("init", "-q", "-b", "main")
        self.write(files)
        self.commit()

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True).stdout

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A change")

    def variables(self):
        self.calls_file.write_text("")
        return {"CALLS": str(self.calls_file), "PYTHONPATH": SOURCE}

    def python(self, *arguments, path=()):
        variables = os.environ | self.variables()
        variables["PYTHONPATH"] = os.pathsep.join([SOURCE, *map(str, path)])
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=self.root, env=variables, capture_output=True, text=True)

    def check(self, *arguments, against="main"):
        """The command's exit status and JSON. It runs in this process, and leaves it as it was."""
        with (
            contextlib.chdir(self.root),
            mock.patch.dict(os.environ, self.variables()),
            mock.patch.dict(imported_files),
            mock.patch.object(sys, "path", list(sys.path)),
            mock.patch.object(sys, "dont_write_bytecode", True),
        ):
            importlib.invalidate_caches()
            done = CliRunner().invoke(app, ["check", "--against", against, "--json", *arguments])
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(self.root.parent)):
                del sys.modules[name]
        return done.exit_code, json.loads(done.stdout)

    def refusal(self, *arguments, **options):
        """The error of a check that must be refused before anything is paid."""
        status, document = self.check(*arguments, **options)
        assert status == 2 and not self.calls_file.read_text(), document
        return document["error"]

    def calls(self, what):
        return self.calls_file.read_text().split().count(what)


def worse(result):
    """The first number of each task that is named as worse."""
    return sorted(json.loads(t["task"])["a"] for t in result["tasks"] if t["status"] == "worse")


def reason_codes(result):
    return [reason["code"] for reason in result["reasons"]]
