"""An agent that refers to fairtrial's own objects keeps the identity that the release gave it.

Such an object counts by the name of its class, even a private one, and a record also by its
fields. If a rename or a new field moves one of these addresses, users pay for their runs again.
"""

import json
from pathlib import Path

import released_agents

from fairtrial.identity import identify

RELEASED = json.loads((Path(__file__).parent / "vectors" / "identities.json").read_text())


def test_no_released_identity_has_moved(tmp_path):
    current = released_agents.addresses(identify, str(tmp_path / "store"))
    assert current.keys() == RELEASED.keys()
    moved = [name for name, address in RELEASED.items() if current[name] != address]
    assert moved == []
