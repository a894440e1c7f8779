"""Live progress: the spend, the leader and the time left. It is shown only on a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fairtrial.engine.progress import Progress, Watcher
from fairtrial.report import words
from fairtrial.report.changes import describe_changes, field_changes

_BAR_WIDTH = 20


class _StageStart(NamedTuple):
    """When a stage was first seen, and how far along it was: a resumed one is not at zero."""

    time: float
    fraction: float


@contextmanager
def live_progress(console: Console) -> Iterator[Watcher | None]:
    """Gives a watcher that keeps a progress display current, or None if nobody would see it."""
    if not console.is_terminal:
        yield None
        return
    starts: dict[str, _StageStart] = {}

    def watch(progress: Progress) -> None:
        start = starts.setdefault(progress.stage, _StageStart(time.monotonic(), progress.fraction))
        live.update(progress_view(progress, _seconds_left(start, progress)), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield watch


def progress_view(progress: Progress, seconds_left: float | None) -> Text:
    bar = ("#" * round(_BAR_WIDTH * progress.fraction)).ljust(_BAR_WIDTH)
    status = f"{progress.stage.capitalize():<7}[{bar}] spent {words.money_and_runs(progress.spent)}"
    if seconds_left is not None:
        status += f", at most about {words.duration(seconds_left)} left"

    if progress.stage == "proof":
        detail = f"{progress.units:,} held-out units done"
    elif progress.stage == "check":
        detail = f"{progress.units:,} pairs of runs done"
    elif progress.leader and progress.baseline is not None:
        changes = describe_changes(field_changes(progress.baseline, progress.leader))
        detail = f"leader of {progress.tried} tried: {changes}"
    else:
        detail = f"no leader among {progress.tried} tried"

    lines = [status, f"       {detail}"]
    if progress.stopping:
        lines.append("Stopping once the runs in flight end. Ctrl-C again abandons them.")
    return Text("\n".join(lines), overflow="ellipsis", no_wrap=True)


def _seconds_left(start: _StageStart, progress: Progress) -> float | None:
    fraction_done = progress.fraction - start.fraction
    if fraction_done <= 0:
        return None
    elapsed = time.monotonic() - start.time
    return elapsed / fraction_done * (1 - progress.fraction)
