"""The manual's examples run, and its links lead somewhere. A block marked `skip` is a fragment."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from fairtrial.execution.code import import_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page(page, tmp_path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        titles = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else ()
        assert file.exists(), target
        assert not anchor or anchor in {
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        }, anchor
    for fragment in blocks(page, "python skip"):
        compile(fragment, page.name, "exec")
    if page.stem != "tutorial":
        (file := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
        import_file(f"example_{page.stem}", file)


@pytest.mark.slow
def test_the_tutorial(tmp_path, python):
    page = ROOT / "docs/tutorial.md"
    for name, code in zip(("study.py", "serve.py"), blocks(page, "python"), strict=True):
        (tmp_path / name).write_text(code)
    for program, *arguments in map(shlex.split, "".join(blocks(page, "sh")).splitlines()):
        command = [python, *["-m", program] * (program != "python"), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "is adopted and served" in done.stdout


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    places = (ROOT, ROOT / "src/fairtrial")
    assert len(paths) > 30
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []
