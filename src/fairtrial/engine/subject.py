"""The addresses that say what a study is about, and so which stored work still applies to it.

There are three, each covering the one before:

- the *system* is all that determines a run besides its config, task and limits. While it stands,
  stored runs are reused.
- the *question* adds the baseline, the goal and the rules of evidence. While it stands, so does a
  proof.
- the *design* adds the space and the experts. While it stands, so does a search.

Each hashes an explicit list, which is frozen. A new option may enter an address only when a user
sets it, as `timeout` does below, so that a study which does not set it keeps its addresses.
"""

import math
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.limits import Limits
from fairtrial.engine.setup import Setup
from fairtrial.identity import identify_methods
from fairtrial.search.experts.builtin import Shortlist
from fairtrial.search.experts.seam import Expert
from fairtrial.steps.keys import PLATFORM_PART, fingerprint
from fairtrial.store.events import Subject


def subject_of(setup: Setup, restarts: int) -> Subject:
    """The study's addresses, read from its code as it is at this moment.

    `restarts` counts the times that the study has set its earlier runs aside.
    """
    system = _system_address(setup, restarts)
    limits = (_limits_address(setup, setup.baseline_limits), _limits_address(setup, setup.limits))
    question = address(
        "question",
        [
            system,
            setup.baseline,
            limits,
            setup.goal.addressed_content(keep_none=True),
            setup.repetitions,
            setup.group_by,
            setup.real_failures,
            setup.proof_shares_steps,
            setup.thresholds.address_as("thresholds"),
            setup.synthetic,
            setup.cache_condition,
        ],
    )
    experts = [_describe_expert(setup, expert) for expert in setup.experts]
    return Subject(
        system=system,
        baseline=setup.space.baseline_id,
        limits=limits,
        question=question,
        design=address("design", [question, setup.space.describe(), experts]),
    )


def _system_address(setup: Setup, restarts: int) -> str:
    identities = setup.code.identities()
    depends_on_platform = any(PLATFORM_PART in identity.parts for identity in identities)
    config_methods = identify_methods(setup.space.model)
    content: dict[str, Any] = {
        "code": [identity.address for identity in (*identities, config_methods)],
        "platform": fingerprint() if depends_on_platform else None,
        "stream": setup.stream,
        "restart": [setup.name, restarts] if restarts else None,
    }
    if math.isfinite(setup.timeout):
        content["timeout"] = setup.timeout
    return address("system", content)


def _limits_address(setup: Setup, limits: object) -> str | None:
    if limits is None:
        return None
    if isinstance(limits, Limits):
        return address("limits", limits.to_json())
    return setup.code.identity(limits).address


def _describe_expert(setup: Setup, expert: Expert) -> object:
    listed = expert.check(setup.space) if isinstance(expert, Shortlist) else None
    return [expert.name, listed, str(getattr(expert, "model", ""))]
