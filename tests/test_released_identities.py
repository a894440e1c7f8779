"""An agent that refers to fairtrial's own objects keeps the identity that the release gave it.

Such an object counts by the name of its class, even a private one, and a record also by its
fields. If a rename or a new field moves one of these addresses, users pay for their runs again.
"""

import json
import platform
from pathlib import Path

import pytest
import released_agents
import released_steps

import fairtrial as ft
from fairtrial.identity import identify

RELEASED = json.loads((Path(__file__).parent / "vectors" / "identities.json").read_text())


@pytest.mark.slow
def test_no_released_identity_has_moved(tmp_path):
    current = released_agents.addresses(identify, str(tmp_path / "store"))
    assert current.keys() == RELEASED.keys()
    moved = [name for name, address in RELEASED.items() if current[name] != address]
    # The demo's steps declare Python's version as their own, and the vectors were made on this one.
    assert moved == ([] if platform.python_version() == "3.11.7" else ["the demo's agent"])


def test_steps_on_our_own_values_keep_their_released_keys_and_results(tmp_path):
    released = json.loads((Path(__file__).parent / "vectors" / "steps.json").read_text())
    assert len(released) == len(released_steps.VALUES)
    assert released_steps.stored_steps(str(tmp_path)) == released


def test_an_added_field_counts_once_it_is_set():
    outcomes = [ft.Outcome(quality=1, scores=scores) for scores in ({}, {"tone": 1}, {"tone": 0})]
    agents = map(released_agents.agent_that_uses, outcomes)
    assert len({identify(agent).address for agent in agents}) == 3
