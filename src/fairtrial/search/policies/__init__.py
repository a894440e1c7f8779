"""The policies that decide a search's rounds, by the name that the journal records.

A change to a policy's rules needs a new name. The old policy need not be kept: a search that it
finished stands, and one that it left unfinished starts anew and reuses every stored run.
"""

from fairtrial.search.policies.race.policy import RacePolicy
from fairtrial.search.policies.seam import Policy

POLICIES: dict[str, type[Policy]] = {"race/1": RacePolicy}
DEFAULT_POLICY = "race/1"


def default_policy() -> type[Policy]:
    """The policy under which searches are run."""
    return POLICIES[DEFAULT_POLICY]
