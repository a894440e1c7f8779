"""A run's own randomness, which is the same for every config."""

import secrets

from fairtrial.core.draws import ALGORITHM, Coordinate, Stream, uniform
from fairtrial.core.errors import InputError
from fairtrial.metering.context import Attempt, SeedSource, current


def draw(name: Coordinate, *more: Coordinate) -> float:
    """A uniform in [0, 1) keyed by the task, the repetition and `name`, but not by the config.

    Every config therefore meets the same luck. Outside a study it is plain random.
    """
    attempt = _drawing("ft.draw")
    if attempt is None or attempt.stream is None:
        return secrets.randbits(53) / 2**53
    return uniform(attempt.stream, "agent", attempt.task, attempt.repetition, name, *more)


def draw_seed(name: Coordinate, *more: Coordinate) -> int:
    """`draw` as an integer below 2**31, for a model call's `seed`."""
    return int(draw(name, *more) * 2**31)


def repetition() -> int:
    """Which repetition of its task the current run is, from 0. Outside a study it is 0."""
    attempt = _drawing("ft.repetition", keyed_by=(SeedSource.EXTERNAL, SeedSource.EXECUTOR))
    return attempt.repetition if attempt else 0


def stream() -> Stream:
    """The study's stream, for `keyed_uniform`. Outside a study it is a random one."""
    attempt = _drawing("ft.stream", keyed_by=(SeedSource.KEYED, SeedSource.EXECUTOR))
    return (attempt and attempt.stream) or (ALGORITHM, "fairtrial", 0, secrets.randbits(53))


def _drawing(what: str, keyed_by: tuple[SeedSource, ...] = ()) -> Attempt | None:
    """The current run. Enclosing steps now depend on its luck, unless already `keyed_by` it."""
    if (frame := current()) is None:
        return None
    if frame.seed in (SeedSource.NONE, SeedSource.PARAM):
        frame.attempt.fail(
            InputError(
                f"The step {frame.name} has seed={frame.seed.name}, so other tasks share its "
                f"result, but it calls {what}(). Pass the value in as an argument, or declare "
                "seed=ft.SeedSource.KEYED."
            )
        )
    for each in frame.outwards():
        each.drew |= each.seed not in keyed_by
    return frame.attempt
