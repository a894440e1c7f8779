"""The manual's examples run and print what it quotes, and its links lead somewhere.

The word after a code fence says how a block is tested:

- `python`: a page's blocks run as one module. In a guide each is a file, named in its first line.
- `python skip`: a fragment, which must compile.
- `python agent`: a guide's real agent, which takes the stand-in's place against a loopback server.
- `console`: in a guide, commands after `$ `, each with its output, where `...` stands for any text.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from fake_model import KEY

from fairtrial.execution.code import import_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = [
    ROOT / f"docs/{name}.md"
    for name in ("find-a-config", "switch-config", "check-a-change", "compare-results", "roll-out")
]
EXIT_STATUSES = {"FAIL:": 1, "INCONCLUSIVE:": 3}
DURATION = re.compile(r"\b\d[\d.]* (ms|s|min)\b")
PLAIN_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall("^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def save_files(guide, folder):
    for code in blocks(guide, "python"):
        name = code.splitlines()[0].removeprefix("# ")
        (folder / name).write_text(code)


def commands(guide):
    """Each command of a guide, with the output that is quoted for it."""
    session = "".join(blocks(guide, "console"))
    return [entry.split("\n", 1) for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]


def run(command, folder, python=sys.executable, **variables):
    programs = f'python() {{ {shlex.quote(python)} "$@"; }}; '
    programs += 'fairtrial() { python -m fairtrial "$@"; }; '
    return subprocess.run(
        ["sh", "-c", programs + command],
        cwd=folder,
        env=os.environ | PLAIN_GIT | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def is_quoted(quoted, printed):
    """Whether `quoted` is all of `printed`, but for line breaks, durations and elisions."""

    def plain(text):
        return DURATION.sub("some time", " ".join(text.split()))

    pieces = [re.escape(piece.strip()) for piece in plain(quoted).split("...")]
    return re.fullmatch(".*".join(pieces), plain(printed)) is not None


def test_a_quotation_may_differ_only_in_line_breaks_durations_and_elisions():
    printed = "PASS: it saves 75%.\n\n  Effect  -2.5 points\n  Spent   160 runs and 3 s\n"
    assert is_quoted("PASS: it saves\n75%.\n...\n  Spent 160 runs and 1 s", printed)
    assert not is_quoted("PASS: it saves 76%.\n...", printed)
    assert not is_quoted("PASS: it saves 75%.", printed)
    assert not is_quoted("...\n  Spent 161 runs and 3 s", printed)
    assert not is_quoted("", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page(page, tmp_path):
    for fragment in blocks(page, "python skip"):
        compile(fragment, page.name, "exec")
    if page not in GUIDES:
        (file := tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
        import_file(f"example_{page.stem}", file)


def follow(guide, folder, python):
    save_files(guide, folder)
    assert commands(guide)
    for command, quoted in commands(guide):
        done = run(command, folder, python)
        assert is_quoted(quoted, done.stdout), f"$ {command}\n{done.stdout}{done.stderr}"
        statuses = [status for word, status in EXIT_STATUSES.items() if word in quoted]
        assert done.returncode == max(statuses, default=0), f"$ {command}\n{done.stderr}"


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_quotes(guide, tmp_path):
    follow(guide, tmp_path, sys.executable)


@pytest.mark.slow
def test_the_rollout_guide_needs_no_extras_on_the_newest_python(tmp_path, newest_python):
    follow(ROOT / "docs/roll-out.md", tmp_path, newest_python)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "file", "command"),
    [
        ("find-a-config", "study.py", "fairtrial run"),
        ("switch-config", "study.py", "fairtrial prove --set model=gpt-4o-mini"),
        (
            "check-a-change",
            "router.py",
            "git init -q && git add . && git commit -qm . && sed -i s/Answer/Say/ router.py"
            " && fairtrial check --against HEAD --deterministic",
        ),
    ],
    ids=["find", "switch", "check"],
)
def test_a_guides_real_agent_is_metered(name, file, command, tmp_path, server):
    guide = ROOT / f"docs/{name}.md"
    save_files(guide, tmp_path)
    (agent,) = blocks(guide, "python agent")
    stand_in = re.compile(r"^def agent.*?^    return [^\n]*\n", re.DOTALL | re.MULTILINE)
    (tmp_path / file).write_text(stand_in.sub(lambda _: agent, (tmp_path / file).read_text()))
    server.answer = lambda body: "billing"
    done = run(
        f"{command} --json", tmp_path, OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY=KEY
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert server.requests
    assert json.loads(done.stdout)["spent"]["usd"] > 0


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    places = (ROOT, ROOT / "src/fairtrial")
    assert len(paths) > 30
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []
