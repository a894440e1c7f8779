"""How slices and further scores read in the terminal, in Markdown and on the page."""

import html
import re
from dataclasses import replace
from typing import Literal

import pytest
from markdown_it import MarkdownIt
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.report.html.page import render_page
from fairtrial.report.markdown import render_markdown
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.results import report_view

MARKUP = "<b>x</b> **y** [a](b) | [red]z"


class Choice(BaseModel):
    model: Literal["large", "small"] = "large"


def agent(config, task):
    is_small = config.model == "small"
    return ft.Outcome(
        quality=float(not (is_small and task["language"] == MARKUP)),
        scores={"faithful": 0.9, "polite": 0.6 if is_small else 0.8},
        cost_usd=0.004 if is_small else 0.01,
    )


def language(number):
    if number % 12 == 0:
        return MARKUP
    return "Welsh" if number % 50 == 1 else "English"


def study_of(store, **options):
    study = ft.Study(
        agent,
        baseline=Choice(),
        tasks=[{"n": number, "language": language(number)} for number in range(300)],
        held_out=0.8,
        margin=0.2,
        margins={"faithful": 0.2},
        budget=ft.Budget(usd=50),
        store=store,
        name="s",
        **options,
    )
    study.run()
    return study


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("passed"))


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("blocked"), slices="language")


def visible_lines(markup):
    """The text that a browser would show, with a line for each block or row of a table."""
    markup = re.sub(r"<(style|script|title|svg).*?</\1>", "", markup, flags=re.DOTALL)
    markup = re.sub(r"</(t[dh]|dt)>\n?", " ", markup)
    markup = re.sub(r"</(h\d|dd|p|tr|li)>", "\n", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def shown(report, view):
    """The lines of a view, from its headline on."""
    if view == "terminal":
        lines = report_view(report).plain.splitlines()
        return [" ".join(line.split()) for line in lines if line]
    if view == "markdown":
        return visible_lines(MarkdownIt().enable("table").render(render_markdown(report)))
    return visible_lines(render_page(report))[1:]


every_view = pytest.mark.parametrize("view", ["terminal", "markdown", "page"])


@every_view
def test_harm_is_named_once_right_under_the_headline_of_a_pass(passed, view):
    lines = shown(summary_report(passed.status()), view)
    assert lines[0].startswith("PASS")
    assert re.match(rf"Harm:? Where language is {re.escape(MARKUP)}, quality is proven", lines[1])
    assert 'slices=["language"]' in lines[1]
    assert sum("Where language is" in line for line in lines) == 1


@every_view
def test_a_blocked_pass_says_why_once_and_what_to_do(blocked, view):
    lines = shown(summary_report(blocked.status()), view)
    assert lines[0].startswith("INCONCLUSIVE")
    assert "a slice is proven harmed" in lines[0]
    assert MARKUP in lines[1]
    assert lines[1].endswith("That blocks a pass.")
    assert sum("Where language is" in line for line in lines) == 1
    assert any("mend the candidate" in line for line in lines)


@pytest.mark.parametrize("view", ["markdown", "page"])
def test_a_small_slice_is_said_to_be_too_small(passed, view):
    lines = shown(summary_report(passed.status()), view)
    assert any("Welsh" in line and "too small to tell" in line for line in lines)


@every_view
def test_a_score_is_shown_whether_or_not_it_is_claimed(passed, view):
    text = "\n".join(shown(summary_report(passed.status()), view)).replace("→", "->").lower()
    assert "faithful" in text.splitlines()[0]
    assert "polite" not in text.splitlines()[0]
    assert re.search(r"polite.*\n?.*80.0% -> 60.0%", text)
    assert re.search(r"faithful.*\n?.*90.0% -> 90.0%", text)


@pytest.mark.parametrize("view", ["markdown", "page"])
def test_the_table_has_each_slice_on_each_claimed_score_and_the_worst_first(passed, view):
    lines = shown(summary_report(passed.status()), view)
    rows = [line for line in lines if line.startswith("language=")]
    assert len(rows) == 6
    assert rows[0].startswith(f"language={MARKUP} ")
    assert rows[0].endswith("proven harmed")
    assert ["(faithful)" in row for row in rows] == [False] * 3 + [True] * 3


def test_many_harmed_slices_are_all_named_in_a_few_lines(passed):
    report = summary_report(passed.status())
    (harmed,) = report.proof.harmed_slices
    slices = [
        harmed.model_copy(update={"value": f"v{number}", "difference": -number / 10})
        for number in range(3, 10)
    ]
    lines = shown(replace(report, proof=replace(report.proof, slices=slices)), "terminal")
    named = [re.findall(r"v\d", line) for line in lines[1:5]]
    assert named == [["v9"], ["v8"], ["v7"], ["v6", "v5", "v4", "v3"]]


@pytest.mark.slow
def test_the_pages_list_of_checks_marks_the_slices_as_unmet(blocked):
    lines = visible_lines(blocked.report().read_text())
    assert any("The slices of named fields" in line and "NO" in line for line in lines)
