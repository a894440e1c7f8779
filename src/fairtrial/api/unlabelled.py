"""Checks `held_out=ft.Unlabelled(...)`, and refuses the options that cannot go with it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from fairtrial.api.options import checked_function
from fairtrial.core.checks import whole
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.labels import ScoreSource
from fairtrial.core.unlabelled import Unlabelled
from fairtrial.engine.setup import Setup

_FEWEST_LABELS = 10


def checked_unlabelled(source: Unlabelled, goal: Goal, *, has_scorer: bool) -> Unlabelled:
    """`source`, with a `scored_by` that names every score which the goal claims."""
    whole("labels", source.labels, low=_FEWEST_LABELS)
    if source.same is not None:
        checked_function("same", source.same, "first", "second")
    if source.judge is not None:
        checked_function("judge", source.judge, "task", "first", "second")
    scored_by = _checked_scored_by(source.scored_by)
    if not has_scorer and source.judge is None:  # then only the agent can give a score
        for score in goal.margins:
            scored_by.setdefault(score, "agent")
    if undeclared := sorted(goal.margins.keys() - scored_by.keys()):
        raise InputError(
            f"margins names {undeclared[0]!r}, but nothing says who gives that score on an "
            f"unlabelled input. Give ft.Unlabelled scored_by={{{undeclared[0]!r}: ...}} with "
            '"agent" if the agent reports it, "scorer" if score= can give it without a label, or '
            '"judge". People\'s labels give only quality.'
        )
    for score, giver in scored_by.items():
        _check_can_give(source, score, giver, goal, has_scorer=has_scorer)
    return replace(source, scored_by=dict(sorted(scored_by.items())))


def _checked_scored_by(given: object) -> dict[str, ScoreSource]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(score, str) and giver in get_args(ScoreSource) for score, giver in given.items()
    ):
        raise InputError(
            f'scored_by is {given!r:.80}, but it must give each score "agent", "scorer" or '
            '"judge", as in {"faithful": "judge"}.'
        )
    return dict(given)


def _check_can_give(
    source: Unlabelled, score: str, giver: ScoreSource, goal: Goal, *, has_scorer: bool
) -> None:
    if score not in goal.margins:
        raise InputError(
            f"scored_by names {score!r}, which has no margin, so nothing would test it. Give the "
            f"study margins={{{score!r}: 0.05}}, or leave it out."
        )
    if giver == "scorer" and not has_scorer:
        raise InputError(f"scored_by has the scorer give {score!r}. Give the study score=.")
    if giver == "judge" and source.judge is None:
        raise InputError(f"scored_by has the judge give {score!r}. Give ft.Unlabelled a judge=.")
    if giver == "judge" and source.same is not None:
        raise InputError(
            f"same= cannot be combined with the judge's score {score!r}. Outputs that it joins "
            "never reach the judge, and may have the same quality and yet differ in that score. "
            "Leave same= out, or have the scorer give the score on every run."
        )


def check_suits_unlabelled(setup: Setup) -> None:
    if setup.inputs is None:
        return
    conflicts = [
        (setup.thresholds.strict, "strict thresholds", "a tie has no known quality"),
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
