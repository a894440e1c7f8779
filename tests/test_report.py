import asyncio
import csv
import re
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from simulated import agent, study

import fairtrial as ft
from fairtrial.report.sources.comparison import comparison_report
from fairtrial.report.terminal.results import report_view
from fairtrial.rollout import make_key

NASTY = "=1+1 <img src=x onerror=alert(1)></pre> \x1b[31m **bold** [a](http://b) | @team `x`"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
@pytest.mark.slow
def test_the_pages_draw_offline_at_any_width_with_users_text_as_text(made, compared, tmp_path):
    pages = {made.report(): 4, compared.report(tmp_path / "compared.html"): 3}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for file, charts in pages.items():
            inks = set()
            for width, scheme in ((1200, "light"), (360, "dark")):
                size, events = {"width": width, "height": 800}, []
                page = browser.new_page(viewport=size, color_scheme=scheme, offline=True)
                for kind in ("console", "pageerror", "dialog", "request"):
                    page.on(kind, lambda event, seen=events: seen.append(event))
                page.goto(file.as_uri())
                assert [each.url for each in events] == [file.as_uri()]
                assert page.inner_text("h1").startswith("PASS") and not page.locator("img").count()
                assert "<img src=x onerror=alert(1)></pre> \\x1b[31m" in page.inner_text(
                    "pre >> nth=1"
                )
                boxes = page.evaluate(
                    "[...document.querySelectorAll('svg')].map(e => e.getBBox().width)"
                )
                assert len(boxes) == charts and min(boxes) > 200
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                inks.add(page.evaluate("getComputedStyle(document.querySelector('h1')).color"))
            assert len(inks) == 2
        browser.close()


def test_a_studys_page_has_every_panel(made):
    titles = re.findall("<h2>(.*)</h2>", made.report().read_text())
    assert titles == [
        "Quality against cost",
        "Tasks that got worse",
        "Checks",
        "The search",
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


def test_a_cell_is_highlighted_for_its_kind_and_not_for_its_text(tmp_path):
    runs = [
        {"system": system, "task": task, "quality": quality}
        for system, quality in (("NO", 1), ("fail", 1), ("broken", 0))
        for task in range(200)
    ]
    page = ft.compare(runs, baseline="NO").report(tmp_path / "page.html").read_text()
    assert re.findall('>([^<]*)</td><td class="no">([^<]*)', page) == [("broken", "fail")]
    assert page.count('<td class="no">') == 1


def test_a_comparison_is_reported_without_loading_a_study_or_the_terminal():
    code = """if True:
        import sys, fairtrial as ft
        runs = [{"system": name, "task": n, "quality": 1} for name in "ab" for n in range(99)]
        assert "<svg" in ft.compare(runs, baseline="a")._repr_html_()
        heavy = {"rich", "scipy", "fairtrial.engine.setup", "fairtrial.rollout", "fairtrial.store"}
        print(sorted(heavy & set(sys.modules)))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
