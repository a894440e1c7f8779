"""Which configs to try on which tasks. Pure: values in, decisions out."""

from fairtrial.search.allocation import Allocation, Suggestion, allocate
from fairtrial.search.builtin_experts import (
    Crossover,
    Mutation,
    Shortlist,
    SpaceFilling,
    default_experts,
)
from fairtrial.search.experts import Brief, Expert, Failure, Idea, Standing
from fairtrial.search.forest_expert import ForestExpert

__all__ = [
    "Allocation",
    "Brief",
    "Crossover",
    "Expert",
    "Failure",
    "ForestExpert",
    "Idea",
    "Mutation",
    "Shortlist",
    "SpaceFilling",
    "Standing",
    "Suggestion",
    "allocate",
    "default_experts",
]
