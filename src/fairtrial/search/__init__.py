"""Which configs to try on which tasks. Pure: values in, decisions out."""

from fairtrial.core.allocation import Allocation, Suggestion, allocate
from fairtrial.search.experts.builtin import (
    Crossover,
    Mutation,
    Shortlist,
    SpaceFilling,
    default_experts,
)
from fairtrial.search.experts.forest import ForestExpert
from fairtrial.search.experts.seam import Brief, Call, Example, Expert, Failure, Idea, Standing
from fairtrial.search.experts.worked_examples import WorkedExamples

__all__ = [
    "Allocation",
    "Brief",
    "Call",
    "Crossover",
    "Example",
    "Expert",
    "Failure",
    "ForestExpert",
    "Idea",
    "Mutation",
    "Shortlist",
    "SpaceFilling",
    "Standing",
    "Suggestion",
    "WorkedExamples",
    "allocate",
    "default_experts",
]
