import asyncio
import csv
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from simulated import agent, study

import fairtrial as ft
from fairtrial.report.sources.comparison import comparison_report
from fairtrial.report.terminal.results import report_view
from fairtrial.rollout import make_key

NASTY = "=1+1 <img src=x onerror=alert(1)></pre> \x1b[31m **bold** [a](http://b) | @team `x`"


def act(config, task):
    slip = config.model != "large" and task["n"] % 70 == 0
    return ft.Outcome(quality=0 if slip else agent(config, task), output=NASTY)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    made = study(folder, act, tasks=[{"n": n, "text": NASTY} for n in range(700)], margin=0.08)

    async def in_a_notebook():
        return made.run()

    assert "<svg" in asyncio.run(in_a_notebook())._repr_html_()
    desk, public = made.desk(), make_key(folder / "key")
    desk.submit(*made.evidence())
    desk.approve(
        desk.review()[0], yes=True, key=folder / "key", reviewer="r", reference="r", scopes=[NASTY]
    )
    desk.start(trust=public)
    return made


@pytest.fixture(scope="module")
def compared():
    runs = [
        {
            "system": system,
            "task": f"{NASTY}{n}",
            "quality": n > wrong,
            "cost": cost,
            "output": NASTY,
        }
        for system, wrong, cost in (("old", 0, 2), (NASTY, 1, 1))
        for n in range(200)
    ]
    return ft.compare(runs, baseline="old", minimize="cost")


@pytest.mark.slow
def test_a_studys_page_has_the_panels_that_have_something_to_say(made):
    titles = re.findall("<h2>(.*)</h2>", made.report().read_text())
    assert titles == [
        "Tasks",
        "The evidence as it grew",
        "What mattered",
        "Every config",
        "The search",
        "Checks",
        "Canary",
    ]


def test_users_text_stays_text_in_markdown_and_on_the_terminal(compared, tmp_path):
    written = compared.report(tmp_path / "summary.md").read_text()
    html = MarkdownIt().enable("table").render(written)
    assert "**bold** [a](http://b) | @team `x`" in html and "<table>" in html
    assert not re.search("<img|<a |<strong>bold|\x1b", html)
    assert "\x1b" not in report_view(comparison_report(compared)).plain


def test_runs_export_as_text_and_compare_reads_them_back(made, tmp_path):
    file = made.report(tmp_path / "runs.csv")
    with file.open(encoding="utf-8-sig", newline="") as stream:
        rows = [*csv.DictReader(stream)]
    frame = made.to_frame()
    assert len(rows) == len(frame) and frame.output[0] == NASTY
    assert rows[0]["output"].startswith("'=1+1 <img") and "\x1b" not in rows[0]["output"]
    proof = ft.compare(frame[frame.split == "held_out"], baseline="baseline", minimize="cost_usd")
    assert proof.candidate.cost_usd == pytest.approx(
        made.status().finding.metric.candidate, rel=0.1
    )
    assert len(
        ft.compare(
            file,
            baseline="baseline",
            columns={"quality": "quality"},
            candidate=proof.candidate.name,
        ).losses
    )


@pytest.mark.slow
def test_a_cell_is_highlighted_for_its_kind_and_not_for_its_text(tmp_path):
    runs = [
        {"system": system, "task": task, "quality": quality}
        for system, quality in (("NO", 1), ("fail", 1), ("broken", 0))
        for task in range(200)
    ]
    page = ft.compare(runs, baseline="NO").report(tmp_path / "page.html").read_text()
    assert re.findall('>([^<]*)</a></td><td class="no">([^<]*)', page) == [("broken", "fail")]
    assert page.count('<td class="no">') == 1


@pytest.mark.slow
def test_a_comparison_is_reported_without_loading_a_study_or_the_terminal():
    code = """if True:
        import sys, fairtrial as ft
        runs = [{"system": name, "task": n, "quality": 1} for name in "ab" for n in range(99)]
        compared = ft.compare(runs, baseline="a")
        assert "jinja2" not in sys.modules and "<svg" in compared._repr_html_()
        heavy = {"rich", "scipy", "fairtrial.engine.setup", "fairtrial.rollout", "fairtrial.store"}
        print(sorted(heavy & set(sys.modules)))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
