"""An inconclusive result says what it does show, and what each way forward costs."""

import math
import re

import pytest
from pydantic import BaseModel
from recorded_runs import compare, two_systems
from recorded_runs import text as text_of

import fairtrial as ft


class Choice(BaseModel):
    small: bool = False


def compared(tasks, *, losses, wins=(), cost=0.004):
    rows = two_systems(
        tasks,
        old=lambda n: {"quality": float(n not in wins), "cost_usd": 0.01},
        new=lambda n: {"quality": float(n not in losses), "cost_usd": cost},
    )
    return compare(rows, minimize="cost_usd")


def test_a_comparison_that_misses_the_margin_offers_a_share_and_prices_more_tasks():
    found = compared(100, losses=range(0, 100, 20), wins=range(1, 81, 20))
    assert found.verdict == "inconclusive" and 0 < found.safe_share < 1
    text = text_of(found)
    assert "lowers cost by about 60%, and loses at most" in text

    bound = float(re.search(r"loses at most ([\d.]+) points", text)[1])
    assert 0 <= bound - 100 * found.loss_bound < 0.1 + 1e-9
    share = math.floor(100 * found.safe_share + 1e-9)
    assert f"misses your margin of 5; serving it to {share}% of traffic keeps within it" in text
    overall = float(re.search(r"lowers cost by about (\d+)% overall", text)[1])
    assert overall == pytest.approx(60 * found.safe_share, abs=0.51)
    assert "Users who get it may lose all of that" in text

    fresh = 100 + found.finding.units_needed
    assert f"roughly {fresh:,} fresh tasks" in text
    assert f"about ${fresh * 0.014:,.2f}, for {2 * fresh:,} runs" in text


def test_no_share_is_offered_while_another_claim_is_open():
    found = compared(100, losses=range(0, 100, 20), wins=range(1, 81, 20), cost=0.01)
    text = text_of(found)
    assert found.verdict == "inconclusive" and found.safe_share == 0
    assert "That misses your margin of 5. Not proven: lower cost." in text
    assert "traffic" not in text and "lowers cost" not in text


def test_proven_quality_is_said_to_be_within_the_margin():
    text = text_of(compared(200, losses=(), cost=0.01))
    assert "That is within your margin of 5. Not proven: lower cost." in text


def test_a_pass_gives_its_bound_too():
    found = compared(200, losses=())
    assert found.verdict == "pass"
    assert "With 95% confidence, the candidate loses at most" in text_of(found)
    assert "share" not in text_of(found)


@pytest.mark.slow
@pytest.mark.parametrize("view", ["report.md", "report.html"])
def test_a_study_gives_the_share_and_the_price_in_every_view(tmp_path, view):
    def agent(config, task):
        is_wrong = task >= 20 and task % 25 == config.small
        return ft.Outcome(quality=float(not is_wrong), cost_usd=0.004 if config.small else 0.01)

    study = ft.Study(
        agent,
        baseline=Choice(),
        tasks=range(20),
        held_out=list(range(20, 90)),
        budget=ft.Budget(usd=50),
        store=tmp_path,
    )
    result = study.run()
    assert result.verdict == "inconclusive" and 0 < result.safe_share < 1

    needed, spend = result.finding.units_needed, study.status().spend_needed
    assert spend.runs == 2 * needed and spend.usd == pytest.approx(0.014 * needed)
    text = study.report(tmp_path / view).read_text().replace("\\", "")
    assert "of traffic keeps within it" in text
    assert f"The price is about ${spend.usd:,.2f}" in text
    assert f"fairtrial adopt --share {math.floor(100 * result.safe_share) / 100:g}" in text
    assert "fairtrial canary start" in text and "up to 20,000 users" in text
