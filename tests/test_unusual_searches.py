"""Whole searches with groups, and with a baseline that costs nothing."""

import pytest
from simulated import Config, study

import fairtrial as ft
from fairtrial.search import Shortlist


@pytest.mark.slow
def test_a_search_of_groups_runs_only_the_whole_groups_that_it_took(tmp_path):
    grouped = [{"n": n, "user": n // 4} for n in range(200)]
    experts = [Shortlist([{"model": "medium"}, {"model": "small"}])]
    made = study(tmp_path, tasks=grouped, experts=experts, group_by="user", margin=0.2)
    assert made.run().verdict == "pass" and made.verify().ok
    protocol = made.evidence()[0].protocol
    assert (len(protocol.search_tasks), len(protocol.held_out)) == (20, 45)


def local_or_hosted(config, task):
    ft.charge(cost_usd={"small": 0, "medium": 0.004, "large": 0.05}[config.model])
    return float(ft.draw("difficulty") < (0.4 if config.model == "small" else 0.9))


@pytest.mark.slow
def test_a_baseline_that_is_free_does_not_put_every_config_above_the_ceiling(tmp_path):
    made = study(
        tmp_path,
        local_or_hosted,
        baseline=Config(model="small"),
        experts=[Shortlist([{"model": "large"}, {"model": "medium"}])],
        maximize="quality",
        ceiling={"cost_usd": 0.01},
    )
    assert made.search().best.model == "medium"
