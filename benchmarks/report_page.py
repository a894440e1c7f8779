"""How soon a page with 10,000 tasks and outputs of 2 kB can be used, in Chromium.

uv run python benchmarks/report_page.py

The peer is a plain HTML table of the same outputs, with no marks, traces or controls.
"""

import html
import os
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from pydantic import BaseModel

import fairtrial as ft

TASKS, OUTPUT_CHARACTERS, OPENINGS = 10_000, 2000, 3
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
WORDS = ["".join(random.Random(n).choices("etaoinshrdlu", k=2 + n % 8)) for n in range(3000)]


class Config(BaseModel):
    small: bool = False


def output(number, small):
    """The arms differ in one word of twenty, which gives each output about 15 marks."""
    words = random.Random(number).choices(WORDS, k=OUTPUT_CHARACTERS // 5)
    draws = random.Random(-number)
    if small:
        words = [draws.choice(WORDS) if draws.random() < 0.05 else word for word in words]
    return " ".join(words)[:OUTPUT_CHARACTERS]


@ft.step
def answer(number, small):
    with ft.model_call() as call:
        call.report(cost_usd=0.001 if small else 0.003, tokens=500)
    return number


def agent(config, task):
    answer(task["number"], config.small)
    # The loss equals the margin, so the proof stays open to its last task.
    quality = float(not config.small or task["number"] % 20 > 0)
    text = output(task["number"], config.small)
    return ft.Outcome(quality=quality, output=text, feedback="It follows the rubric.")


def seconds_to(page, action):
    """Until the result is painted: by the clock, and in CPU time of the page's main thread."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    began = time.perf_counter()
    action()
    page.evaluate(PAINTED)
    elapsed = time.perf_counter() - began
    metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    return elapsed, metrics["TaskDuration"]


def opening_time(browser, file):
    times = []
    for _ in range(OPENINGS):
        page = browser.new_page(offline=True)
        times.append(seconds_to(page, lambda page=page: page.goto(file.as_uri(), timeout=0)))
        page.close()
    return [statistics.median(column) for column in zip(*times, strict=True)]


def measure(file, units):
    plain = file.with_name("plain.html")
    cells = ((html.escape(output(n, False)), html.escape(output(n, True))) for n in range(units))
    plain.write_text("<table>" + "".join(f"<tr><td>{old}<td>{new}" for old, new in cells))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        elapsed, cpu = opening_time(browser, file)
        print(f"opens in {elapsed:.2f} s, {cpu:.2f} s of CPU", flush=True)
        page = browser.new_page(offline=True)
        page.set_default_timeout(0)
        page.goto(file.as_uri())
        assert not page.locator(".left-out").count()
        actions = {
            "filter": lambda: page.check("[name=tag][value=same]"),
            "sort": lambda: page.select_option("[name=sort]", "1 change"),
            "first search": lambda: page.fill("[name=search]", output(units // 2, False)[:30]),
            "next search": lambda: page.fill("[name=search]", output(units // 3, False)[:30]),
        }
        for name, action in actions.items():
            print(
                "{}: {:.2f} s, {:.2f} s of CPU".format(name, *seconds_to(page, action)), flush=True
            )
        page.close()
        page = browser.new_page(offline=True)
        peer, peer_cpu = seconds_to(page, lambda: page.goto(plain.as_uri(), timeout=0))
        print(f"beside a plain table: {elapsed / peer:.2f} times, {cpu / peer_cpu:.2f} in CPU")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main(folder):
    tasks = [{"number": n, "question": output(n + TASKS, False)[:200]} for n in range(TASKS)]
    study = ft.Study(
        agent, baseline=Config(), tasks=tasks, budget=ft.Budget(usd=99), replay=False, store=folder
    )
    units = study.prove({"small": True}).finding.units
    began = time.process_time()
    file = study.report()
    writing = time.process_time() - began
    megabytes = file.stat().st_size / 1e6
    print(f"{units:,} tasks: {megabytes:.0f} MB, written in {writing:.0f} s of CPU")
    measure(file, units)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
