"""Every proof ends with a bound on the loss, and with the share of traffic that it makes safe."""

import pytest
from own_runner import Case

import fairtrial as ft


def rows(tasks=150, *, wins=7, losses=9, cost=0.5):
    for task in range(tasks):
        old = float(not losses <= task < losses + wins)
        new = float(task >= losses)
        yield {"system": "old", "task": f"t{task}", "quality": old, "cost_usd": 1.0}
        yield {"system": "new", "task": f"t{task}", "quality": new, "cost_usd": cost}


def compared(results, **options):
    return ft.compare(list(results), baseline="old", minimize="cost_usd", **options)


def test_an_open_comparison_earns_the_margin_over_its_bound():
    result = compared(rows(losses=11))
    assert result.verdict == "inconclusive"
    assert 0.05 < result.loss_bound < 0.1
    assert result.safe_share == result.finding.safe_share == 0.05 / result.loss_bound
    assert result.to_json()["safe_share"] == result.safe_share


def test_a_pass_has_all_traffic_and_a_bound_within_the_margin():
    result = compared(rows(losses=2))
    assert (result.verdict, result.safe_share) == ("pass", 1)
    assert result.loss_bound <= 0.05


@pytest.mark.parametrize(
    ("results", "options"),
    [
        pytest.param({"losses": 11, "cost": 1.0}, {}, id="no saving"),
        pytest.param({"losses": 9}, {"margin": 0.015}, id="beyond three margins"),
        pytest.param({"losses": 60}, {}, id="refuted"),
    ],
)
def test_a_bound_can_come_with_no_share(results, options):
    result = compared(rows(**results), **options)
    assert result.loss_bound > result.goal.margin
    assert result.safe_share == 0


def test_a_check_that_withholds_a_pass_withholds_the_share():
    case = Case(method="betting/2", tasks=40)
    assert 0 < case.assess().finding.safe_share < 1

    case.runs.append(case.runs[0])  # which the schedule does not allow
    finding = case.assess().finding
    assert finding.loss_bound > 0.05
    assert finding.safe_share == 0


def test_the_first_method_gives_no_bound():
    finding = Case(method="betting/1").assess().finding
    assert (finding.verdict, finding.loss_bound, finding.safe_share) == ("pass", None, 0)
