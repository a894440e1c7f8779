"""A changed text is a diff in every view."""

import html
import re

import pytest
import support_desk
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support_desk import ADDED_RULE, LONGER_PROMPT, PROMPT

from fairtrial.report.changes import FieldChange, describe_change
from fairtrial.report.differences import line_diff, word_differences
from fairtrial.report.sources.approval import approval_report
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.results import report_view
from fairtrial.report.wording.changes import change_facts, plain_lines

texts = st.text("ab c\n.\t語", max_size=40)


def proven(store, prompt):
    study = support_desk.study(store, tasks=support_desk.tasks(60), margin=0.25)
    assert study.prove({"model": "medium", "prompt": prompt}).verdict == "pass"
    return study


def approval_screen(study):
    desk = study.desk()
    desk.submit(*study.evidence())
    return report_view(approval_report(*desk.review())).plain


def changed_lines(view):
    lines = (line.strip() for line in view.splitlines())
    return [line for line in lines if line.startswith(("+ ", "- ")) and not line.startswith("- **")]


def test_every_view_shows_the_added_rule_and_not_the_whole_prompt(tmp_path):
    study = proven(tmp_path, LONGER_PROMPT)
    page = html.unescape(re.sub("</?(mark|span)[^>]*>", "", study.report().read_text()))
    views = [
        report_view(summary_report(study.status())).plain,
        approval_screen(study),
        study.report(tmp_path / "summary.md").read_text(),
        "\n".join(
            re.sub(r"^(.)", r"\1 ", line)
            for line in re.findall('"(?:added|removed)">(.*)</div>', page)
        ),
        str(study.check(candidate={"prompt": LONGER_PROMPT}, deterministic=True)),
    ]
    for view in views:
        assert changed_lines(view) == [f"+ {ADDED_RULE}", "- Be brief.", "+ Be brief and kind."]
        assert "You are the support agent" not in view


@pytest.mark.slow
def test_a_long_diff_is_abridged_except_for_whoever_signs_it(tmp_path):
    rules = [f"```\n@team <b>rule</b> {number}\x1b" for number in range(900)]
    study = proven(tmp_path, "\n".join([PROMPT, *rules]))
    assert "rule</b> 899\\x1b" in approval_screen(study)
    terminal = report_view(summary_report(study.status())).plain
    markdown = study.report(tmp_path / "summary.md").read_text()
    for view in (terminal, markdown):
        assert "rule</b> 0" in view and "899" not in view and "more characters" in view
    rendered = MarkdownIt().render(markdown)
    assert rendered.count("<pre>") == 1 and "<b>" not in rendered and len(markdown) < 65_536


def test_an_edit_in_the_middle_of_one_long_line_comes_into_view():
    filler = "Answer with care. " * 200
    change = FieldChange("prompt", filler + filler, f"{filler}Cite a source. {filler}")
    _, added = change.diff()
    assert "Cite a source." in added.text and len(added.text) < 400
    assert describe_change(change) == 'prompt: gains "Cite a source."'


@pytest.mark.parametrize(
    ("new", "shown"),
    [("a b \nc", "␣"), ("a\tb\nc", "⇥"), ("a b\nc\u200b", "\\u200b"), ("a b\r\nc", "\\r")],
)
def test_a_change_that_has_no_ink_is_spelt_out(new, shown):
    (added,) = (line for line in line_diff("a b\nc", new) if line.kind == "added")
    assert [span.text for span in added.spans if span.differs] == [shown]


@pytest.mark.parametrize("hidden", ["\u200b", "\U000e0041", "\U000e0100", "\u3164", "\u00a0x"])
@pytest.mark.parametrize("old", ["Be brief", "Be brief\nand kind"])
def test_an_invisible_character_is_spelt_out_in_a_value_of_any_length(old, hidden):
    change = FieldChange("prompt", old, old + hidden)
    (fact,) = change_facts([change])
    assert ascii(hidden)[1:-1] in "".join(plain_lines(fact))
    assert hidden not in describe_change(change)


def test_a_change_of_spacing_in_a_short_value_is_a_diff():
    (fact,) = change_facts([FieldChange("separator", "a b", "a  b")])
    assert plain_lines(fact)[1:] == ["  - a␣b", "  + a␣␣b"]


def test_a_long_list_is_a_diff_too():
    examples = [{"question": f"Question {number}?", "answer": number} for number in range(9)]
    edited = [*examples[:8], examples[8] | {"answer": 80}]
    changed = [
        line.text.strip()
        for line in FieldChange("shots", examples, edited).diff()
        if line.sign != " "
    ]
    assert changed == ['"answer": 8', '"answer": 80']


@given(texts, texts)
def test_marks_cover_every_difference_and_lose_no_text(old, new):
    old_spans, new_spans = word_differences(old, new)
    assert ["".join(span.text for span in spans) for spans in (old_spans, new_spans)] == [old, new]
    unmarked = [
        "".join(span.text for span in spans if not span.differs) for spans in (old_spans, new_spans)
    ]
    assert unmarked[0] == unmarked[1]
    assert any(line.sign != " " for line in line_diff(old, new)) == (old != new)
