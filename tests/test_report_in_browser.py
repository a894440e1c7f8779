"""The page in real Chromium, offline, as a reviewer uses it."""

import shutil
from contextlib import contextmanager

import pytest
import support_desk
from playwright.sync_api import expect, sync_playwright

import fairtrial as ft
from fairtrial.search import Shortlist

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH"),
    pytest.mark.slow,
]

# An address in it is a file that does not exist, so a page that obeyed it would reach nothing.
MARKUP = "=1+1 </pre></noscript><script>alert(1)</script><img src=x><a href='x'>\"{{ 7*7 }}\x1b"
AS_SHOWN = MARKUP.replace("\x1b", "\\x1b")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCREENS = [(1200, "light"), (1200, "dark"), (360, "light"), (360, "dark")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@contextmanager
def opened(browser, file, width=1200, scheme="light", *, fragment="", scripts=True):
    """The page, which must ask for nothing but its own file, and log nothing."""
    context = browser.new_context(
        viewport={"width": width, "height": 800},
        color_scheme=scheme,
        offline=True,
        java_script_enabled=scripts,
    )
    page, events = context.new_page(), []
    for kind in ("console", "pageerror", "dialog", "request"):
        page.on(kind, lambda event: events.append(event))
    page.goto(file.as_uri() + fragment)
    yield page, events
    assert {getattr(event, "url", str(event)) for event in events} == {file.as_uri()}
    context.close()


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Of 260 tasks, 41 are worse, 10 better, 5 missing and 3 flaky. Cost grows with the number."""

    def quality(system, number, repetition):
        if system == "old":
            return 0 if 50 <= number < 60 else repetition if 70 <= number < 73 else 1
        if 60 <= number < 65:
            return None
        return 0 if number < 41 else repetition if 70 <= number < 73 else 1

    runs = [
        {
            "system": system,
            "task": f"t{number:03}",
            "repetition": repetition,
            "region": MARKUP[:40] if number % 4 == 0 else "north",
            "quality": quality(system, number, repetition),
            "cost": price * (number + 1),
            "tokens": 5,
            "latency_ms": 1000 - number,
            "output": f"{MARKUP} It is {'ripe' if system == 'old' else 'green'} & fruit{number}.",
            "feedback": f"remark{number}" if system != "old" else "",
        }
        for system, price in (("old", 0.002), (MARKUP, 0.001))
        for number in range(260)
        for repetition in range(2)
    ]
    comparison = ft.compare(runs, baseline="old", minimize="cost", slices="region")
    return comparison.report(tmp_path_factory.mktemp("compared") / "page.html")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    configs = [{"model": "medium", "top_k": top_k} for top_k in range(1, 13)]
    configs += [{"model": "small", "top_k": top_k, "prompt": MARKUP} for top_k in range(1, 7)]
    study = support_desk.study(
        tmp_path_factory.mktemp("searched"),
        name="<b>support",
        tasks=support_desk.tasks(160, text=MARKUP),
        experts=[Shortlist(configs)],
        margin=0.15,
    )
    study.run()
    return study.report()


def numbers(page):
    return [int(text) for text in page.locator(".task:visible .number").all_inner_texts()]


@pytest.mark.parametrize(("width", "scheme"), SCREENS[::3])
def test_tasks_are_filtered_sorted_and_opened_by_mouse(browser, compared, width, scheme):
    with opened(browser, compared, width, scheme) as (page, _):
        assert numbers(page) == list(range(1, 42))  # every loss, with nothing pressed
        for name, first, count in (("better", 51, 10), ("missing", 61, 5), ("flaky", 71, 3)):
            page.get_by_role("radio", name=f"{name} {count}").click()
            assert numbers(page) == list(range(first, first + count))
        page.get_by_role("radio", name="worse").click()
        page.get_by_label("Slice", exact=True).select_option(index=1)
        assert numbers(page) == list(range(1, 42, 4))
        page.get_by_role("link", name="region=north").click()
        assert page.get_by_role("status").inner_text() == "Showing 41 of 195."

        page.get_by_label("Sort by").select_option(label="By the candidate's latency")
        assert numbers(page)[:3] == [260, 259, 258]
        assert "741 ms → 741 ms" in page.locator(".task summary").first.inner_text()
        page.get_by_label("reversed").check()
        assert numbers(page)[:3] == [2, 3, 4]
        page.get_by_role("button", name="Show more").click()
        assert len(numbers(page)) == 195

        # This task is far down the file, and its text is split by a mark.
        for wanted in ("GREEN & fruit257", "remark257"):
            page.get_by_label("Search the tasks").fill(wanted)
            assert numbers(page) == [258]
        page.locator(".task summary").first.click()
        old, new = (page.locator(f".task .of-{arm}").first for arm in ("baseline", "candidate"))
        assert old.locator("mark").all_inner_texts() == ["ripe"]
        assert new.locator("pre").all_inner_texts() == [
            f"{AS_SHOWN} It is green & fruit257.",
            "remark257",
        ]
        is_side_by_side = old.bounding_box()["y"] == new.bounding_box()["y"]
        assert is_side_by_side == (width > 600)
        page.get_by_label("Search the tasks").fill("Baseline")  # a label, and not the user's text
        assert page.get_by_role("status").inner_text() == "No task matches."


@pytest.mark.parametrize(("width", "scheme"), SCREENS[1:3])
def test_the_same_by_keyboard_alone(browser, compared, width, scheme):
    with opened(browser, compared, width, scheme) as (page, _):

        def tab_to(selector):
            for _ in range(30):
                page.keyboard.press("Tab")
                if page.evaluate("name => document.activeElement.matches(name)", selector):
                    return
            pytest.fail(f"Tab does not reach {selector}")

        tab_to("[name=tag]")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowRight")
        assert numbers(page) == list(range(51, 61))
        tab_to("[name=search]")
        page.keyboard.type("fruit5\n")
        tab_to("[name=sort]")
        page.keyboard.type("By change in cost")
        assert numbers(page) == list(range(60, 50, -1))
        tab_to(".task summary")
        output = page.locator(".task .of-candidate pre").first
        expect(output).to_be_hidden()
        page.keyboard.press("Enter")
        expect(output).to_be_visible()
        expect(output).to_contain_text("fruit59")


def test_a_heading_sorts_and_a_link_opens_its_task(browser, compared):
    with opened(browser, compared, fragment="#task-250") as (page, _):
        expect(page.locator("#task-250 pre").first).to_be_in_viewport()
        for first in (260, 1):
            page.locator(".heading").get_by_role("button", name="Cost").click()
            assert numbers(page)[0] == first


def test_configs_sort_and_are_linked_to_the_chart(browser, searched):
    with opened(browser, searched) as (page, _):
        configs = page.locator("#configs")
        rows = configs.locator("tbody tr:visible")
        names = configs.locator("thead th").all_inner_texts()

        def column(name):
            return rows.locator(f"td:nth-child({names.index(name) + 1})").all_inner_texts()

        assert rows.count() == 15 and column("Config")[:2] == ["baseline", "candidate"]
        hidden = configs.locator("tbody tr[hidden]").last.get_attribute("id")
        configs.locator(f"svg a[href='#{hidden}']").dispatch_event("click")
        expect(page.locator(f"#{hidden}:target")).to_be_in_viewport()
        configs.locator("svg a:has(circle.baseline)").click()
        assert page.locator("tr:target td").first.inner_text() == "baseline"
        rows.nth(1).hover()
        assert configs.locator(".lit circle").get_attribute("class") == "pick"

        configs.get_by_role("button", name="Show all 19").click()
        configs.get_by_role("button", name="top_k").click()
        top_ks = list(map(int, column("top_k")))
        assert top_ks == sorted(top_ks) and len(top_ks) == 19
        page.keyboard.press("Enter")
        assert list(map(int, column("top_k"))) == top_ks[::-1]


@pytest.mark.parametrize("name", ["compared", "searched"])
def test_users_text_stays_text_and_fits_every_screen(browser, request, name):
    colours = set()
    with opened(browser, request.getfixturevalue(name)) as (page, _):
        page.get_by_label("reversed").check()  # which builds tasks from the end of the file
        page.get_by_label("open all").check()
        assert AS_SHOWN in page.locator(".task").first.inner_text()
        assert page.locator("script").count() == 1 and not page.locator("img, h1 b, p b b").count()
        assert not page.locator("a:not([href^='#'])").count()
        for width, scheme in SCREENS:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".cards svg").first.bounding_box()["width"] > 250
            colours.add(page.locator("h1").evaluate("h1 => getComputedStyle(h1).color"))
    assert len(colours) == 2


def test_the_policy_refuses_any_other_script_and_any_request(browser, compared):
    with opened(browser, compared) as (page, events):
        refused = page.evaluate("""() => new Promise(resolve => {
            const refused = [];
            addEventListener("securitypolicyviolation", event => {
                if (refused.push(event.effectiveDirective) === 2) resolve(refused.sort());
            });
            const script = document.createElement("script");
            script.textContent = "document.title = 'ran'";
            document.body.append(script);
            fetch(location.href).catch(() => {});
        })""")
        assert refused == ["connect-src", "script-src-elem"] and page.title() != "ran"
        events[:] = [event for event in events if hasattr(event, "url")]


def test_without_scripts_every_task_still_opens(browser, compared):
    with opened(browser, compared, scripts=False) as (page, _):
        assert len(numbers(page)) == 260
        expect(page.locator("form")).to_be_hidden()
        page.locator("#task-260 summary").first.click()
        assert f"{AS_SHOWN} It is green & fruit259." in page.locator("#task-260").inner_text()
        assert not page.locator("img").count()
