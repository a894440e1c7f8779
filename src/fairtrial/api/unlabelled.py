"""Checks `held_out=ft.Unlabelled(...)`, and refuses the options that cannot go with it."""

from fairtrial.api.options import checked_function
from fairtrial.core.checks import whole
from fairtrial.core.errors import InputError
from fairtrial.core.unlabelled import Unlabelled
from fairtrial.engine.setup import Setup

_FEWEST_LABELS = 10


def check_unlabelled(source: Unlabelled) -> None:
    whole("labels", source.labels, low=_FEWEST_LABELS)
    if source.same is not None:
        checked_function("same", source.same, "first", "second")
    if source.judge is not None:
        checked_function("judge", source.judge, "task", "first", "second")


def check_suits_unlabelled(setup: Setup) -> None:
    if setup.inputs is None:
        return
    no_mean = "a tie has no known score"
    conflicts = [
        (setup.goal.margins, "margins=", "a label says nothing of further scores"),
        (setup.goal.slices, "slices=", no_mean),
        (setup.thresholds.strict, "strict thresholds", no_mean),
        (setup.thresholds.shadow, "shadow=True", "only two outputs are compared"),
        (setup.shortlist > 1, "shortlist=", "each candidate would need labels of its own"),
        (
            setup.repetitions > 1 or setup.auto_repetitions,
            "repetitions=",
            "a new input tells more than a second run, for the same label",
        ),
    ]
    for is_set, option, cause in conflicts:
        if is_set:
            raise InputError(
                f"Unlabelled inputs cannot be combined with {option}, because {cause}. Leave that "
                "out, or hold out labelled tasks."
            )
    if setup.score is None and setup.tasks.search:
        raise InputError(
            "With unlabelled inputs the agent must return its output, and so cannot score itself. "
            "Move the scoring of the labelled tasks to score=."
        )
