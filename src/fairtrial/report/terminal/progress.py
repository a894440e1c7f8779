"""Live progress: the spend, the leader or the effect so far, the workers and the time left."""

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
_SECONDS_BETWEEN_LINES = 30  # where the output is piped, as in CI


class _StageStart(NamedTuple):
    """When a stage was first seen, and how far along it was: a resumed one is not at zero."""

    time: float
    fraction: float


@contextmanager
def live_progress(console: Console) -> Iterator[Watcher]:
    """Gives a watcher that keeps a display current on a terminal, and otherwise prints lines."""
    starts: dict[str, _StageStart] = {}
    printed_at = time.monotonic()

    def seconds_left(progress: Progress) -> float | None:
        start = starts.setdefault(progress.stage, _StageStart(time.monotonic(), progress.fraction))
        return _seconds_left(start, progress)

    def print_line(progress: Progress) -> None:
        nonlocal printed_at
        left = seconds_left(progress)
        if time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            console.print(Text(progress_line(progress, left)), soft_wrap=True)

    def update_display(progress: Progress) -> None:
        live.update(progress_view(progress, seconds_left(progress)), refresh=True)

    if not console.is_terminal:
        yield print_line
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield update_display


def progress_view(progress: Progress, seconds_left: float | None) -> Text:
    bar = ("#" * round(_BAR_WIDTH * progress.fraction)).ljust(_BAR_WIDTH)
    lines = [
        f"{progress.stage.capitalize():<7}[{bar}] {_spend_and_time(progress, seconds_left)}",
        f"       {_standing(progress)}",
    ]
    if progress.workers > 1:
        lines.append(f"       {_workers(progress)}")
    if progress.stopping:
        lines.append("Stopping once the runs in flight end. Ctrl-C again abandons them.")
    return Text("\n".join(lines), overflow="ellipsis", no_wrap=True)


def progress_line(progress: Progress, seconds_left: float | None) -> str:
    parts = [_spend_and_time(progress, seconds_left), _standing(progress)]
    if progress.workers > 1:
        parts.append(_workers(progress))
    if progress.stopping:
        parts.append("stopping once the runs in flight end")
    return f"{progress.stage.capitalize()} {progress.fraction:.0%}: {'; '.join(parts)}"


def _spend_and_time(progress: Progress, seconds_left: float | None) -> str:
    spent = f"spent {words.money_and_runs(progress.spent)}"
    if seconds_left is None:
        return spent
    return f"{spent}, at most about {words.duration(seconds_left)} left"


def _workers(progress: Progress) -> str:
    return f"{progress.workers} workers, {progress.busy:.0%} busy"


def _standing(progress: Progress) -> str:
    if progress.stage == "proof":
        return _effect_so_far(progress)
    if progress.stage == "check":
        return f"{progress.units:,} pairs of runs done"
    if progress.leader and progress.baseline is not None:
        changes = describe_changes(field_changes(progress.baseline, progress.leader))
        return f"leader of {progress.tried} tried: {changes}"
    return f"no leader among {progress.tried} tried"


def _effect_so_far(progress: Progress) -> str:
    done = f"{progress.units:,} held-out tasks or groups done"
    effects = []
    if progress.quality_change is not None:
        effects.append(f"quality {100 * progress.quality_change:+.1f} points")
    if progress.metric is not None and progress.metric_change is not None:
        effects.append(f"{words.metric_name(progress.metric)} {progress.metric_change:+.0%}")
    if not effects:
        return done
    return f"{done}; so far: {', '.join(effects)}"


def _seconds_left(start: _StageStart, progress: Progress) -> float | None:
    fraction_done = progress.fraction - start.fraction
    if fraction_done <= 0:
        return None
    elapsed = time.monotonic() - start.time
    return elapsed / fraction_done * (1 - progress.fraction)
