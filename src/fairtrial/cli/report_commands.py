"""The commands that judge recorded results, and that write reports."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import (
    DEFAULT_STUDY,
    JsonOption,
    MarginsOption,
    MinimizeOption,
    ReplayOption,
    SlicesOption,
    StoreOption,
    margins_by_score,
)

app = typer.Typer()


@app.command()
def compare(
    files: Annotated[list[str], typer.Argument(help="One with several systems, or one for each.")],
    baseline: Annotated[str | None, typer.Option(help="By default the first file's.")] = None,
    candidate: Annotated[str | None, typer.Option(help="By default every other system.")] = None,
    minimize: MinimizeOption = None,
    margin: Annotated[float, typer.Option(help="The loss of quality allowed.")] = 0.05,
    margins: MarginsOption = None,
    slices: SlicesOption = None,
    alpha: Annotated[float, typer.Option(help="The greatest chance of a wrong pass.")] = 0.05,
    bound: Annotated[float | None, typer.Option(help="The most that one run counts for.")] = None,
    group_by: Annotated[str | None, typer.Option(help="A column that groups tasks.")] = None,
    planned: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The tasks expected in the end. Allows looks as the file grows."
        ),
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=NAME", help="Such as quality=f1.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help='The decimal mark, "." or ",".')] = None,
    scale: Annotated[float, typer.Option(help="The highest possible score.")] = 1,
    grade: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD=SCORE", help="Such as Refusal=0, or Skipped=missing."),
    ] = None,
    better: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=lower", help="Whether a score is better lower or higher."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of the files, such as cp1250.")] = None,
    ties: Annotated[
        bool, typer.Option("--ties", help="Equal outputs tie, and need no score.")
    ] = False,
    report: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Write .html or .md; repeatable.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Say whether recorded results prove that you can switch."""
    import fairtrial.cli.report_actions as actions

    with actions.command_output(json) as output:
        comparison = actions.compare(
            files,
            baseline=baseline,
            candidate=candidate,
            minimize=minimize,
            margin=margin,
            margins=margins_by_score(margins),
            slices=slices,
            alpha=alpha,
            bound=bound,
            group_by=group_by,
            planned=planned,
            columns=_columns_by_role(column or []),
            decimal=decimal,
            scale=scale,
            grades=actions.scores_by_grade(grade or []),
            better=actions.directions_by_column(better or []),
            encoding=encoding,
            ties=ties,
        )
        actions.show_comparison(output, comparison, files=report or ())


@app.command()
def report(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study, or a file saved from `compare --json`.")
    ] = DEFAULT_STUDY,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A page (.html), summary (.md) or runs (.csv)."),
    ] = None,
    store: StoreOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Write one offline page that you can send to your team."""
    import fairtrial.cli.report_actions as actions

    with actions.command_output(json) as output:
        actions.report(output, study, store=store, file=out, replay=replay)


def _columns_by_role(assignments: list[str]) -> dict[str, str]:
    """Reads each `--column ROLE=NAME`. `compare` itself refuses a wrong role or name."""
    columns = {}
    for assignment in assignments:
        role, _, name = assignment.partition("=")
        columns[role] = name
    return columns
