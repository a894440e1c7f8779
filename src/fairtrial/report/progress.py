"""Live progress: spend, the leader and the time left. Quiet unless it is on a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fairtrial.engine.progress import Progress, Watcher
from fairtrial.report import words

_BAR = 20


@contextmanager
def live_progress(console: Console) -> Iterator[Watcher | None]:
    if not console.is_terminal:
        yield None
        return
    starts: dict[str, tuple[float, float]] = {}

    def watch(progress: Progress) -> None:
        began, before = starts.setdefault(progress.stage, (time.monotonic(), progress.fraction))
        done = progress.fraction - before
        left = (time.monotonic() - began) / done * (1 - progress.fraction) if done > 0 else None
        live.update(progress_view(progress, left), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield watch


def progress_view(progress: Progress, seconds_left: float | None) -> Text:
    filled = round(_BAR * progress.fraction)
    left = "" if seconds_left is None else f", at most about {words.duration(seconds_left)} left"
    lines = [
        f"{progress.stage.capitalize():<7}[{'#' * filled:<{_BAR}}] "
        f"spent {words.money_and_runs(progress.spent)}{left}"
    ]
    if progress.stage == "proof":
        lines.append(f"       {progress.units:,} held-out units done")
    elif (leader := progress.leader) and progress.baseline is not None:
        change = ", ".join(words.changes(progress.baseline, leader))
        lines.append(f"       leader of {progress.tried} tried: {change}")
    else:
        lines.append(f"       no leader among {progress.tried} tried")
    if progress.stopping:
        lines.append("Stopping once the runs in flight end. Ctrl-C again abandons them.")
    return Text("\n".join(lines), overflow="ellipsis", no_wrap=True)
