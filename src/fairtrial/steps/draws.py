"""A run's own randomness, which is the same for every config.

A step that reads it returns something that its key may not determine. Each read therefore marks
the steps under way, and their entries then serve only runs that would make the same draws.
"""

import secrets

from fairtrial.core.draws import ALGORITHM, Coordinate, Stream, uniform
from fairtrial.core.errors import InputError
from fairtrial.metering.context import Attempt, SeedSource, current


def draw(name: Coordinate, *more: Coordinate) -> float:
    """A uniform in [0, 1) keyed by the task, the repetition and `name`, but not by the config.

    Every config therefore gets the same numbers. Outside a study it is an ordinary random one.
    """
    attempt = _note_draw("ft.draw")
    if attempt is None or attempt.stream is None:
        return secrets.randbits(53) / 2**53
    return uniform(attempt.stream, "agent", attempt.task, attempt.repetition, name, *more)


def draw_seed(name: Coordinate, *more: Coordinate) -> int:
    """`draw` as an integer below 2**31, for a model call's `seed`."""
    return int(draw(name, *more) * 2**31)


def repetition() -> int:
    """Which repetition of its task the current run is, from 0. Outside a study it is 0."""
    attempt = _note_draw("ft.repetition", keyed_by=(SeedSource.EXTERNAL, SeedSource.EXECUTOR))
    return attempt.repetition if attempt else 0


def stream() -> Stream:
    """The study's stream, for `keyed_uniform`. Outside a study it is a random one."""
    attempt = _note_draw("ft.stream", keyed_by=(SeedSource.KEYED, SeedSource.EXECUTOR))
    if attempt is None or attempt.stream is None:
        return (ALGORITHM, "fairtrial", 0, secrets.randbits(53))
    return attempt.stream


def _note_draw(function: str, keyed_by: tuple[SeedSource, ...] = ()) -> Attempt | None:
    """Mark the steps under way as depending on the run's draws, and return the attempt.

    A step whose seed source is in `keyed_by` has the value in its key already, and is not marked.
    """
    frame = current()
    if frame is None:
        return None
    if frame.seed in (SeedSource.NONE, SeedSource.PARAM):
        frame.attempt.fail(
            InputError(
                f"The step {frame.name} has seed={frame.seed.name}, so other tasks share its "
                f"result, but it calls {function}(). Pass the value in as an argument, or declare "
                "seed=ft.SeedSource.KEYED."
            )
        )
    for enclosing in frame.stack():
        if enclosing.seed not in keyed_by:
            enclosing.depends_on_draws = True
    return frame.attempt
