"""The commands that judge recorded results, and that write reports."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.commands import DEFAULT, Json, Place, app


@app.command()
def compare(
    files: Annotated[list[str], typer.Argument(help="One with several systems, or one for each.")],
    baseline: Annotated[str | None, typer.Option(help="By default the first file's.")] = None,
    candidate: Annotated[str | None, typer.Option(help="By default every other system.")] = None,
    minimize: Annotated[
        str | None, typer.Option(help="A metric that must be proven lower.")
    ] = None,
    margin: Annotated[float, typer.Option(help="The loss of quality allowed.")] = 0.05,
    alpha: Annotated[float, typer.Option(help="The greatest chance of a wrong pass.")] = 0.05,
    bound: Annotated[float | None, typer.Option(help="The most that one run counts for.")] = None,
    group_by: Annotated[str | None, typer.Option(help="A column that groups tasks.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=NAME", help="Such as quality=f1.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help='The decimal mark, "." or ",".')] = None,
    scale: Annotated[float, typer.Option(help="The highest possible score.")] = 1,
    report: Annotated[Path | None, typer.Option(help="Write a report: .html or .md.")] = None,
    json: Json = False,
) -> None:
    """Say whether recorded results prove that you can switch."""
    from fairtrial.api import comparing
    from fairtrial.cli import output
    from fairtrial.report.of_comparison import comparison_view

    with output.command(json) as out:
        found = comparing.compare(
            files,
            baseline=baseline,
            candidate=candidate,
            minimize=minimize,
            margin=margin,
            alpha=alpha,
            bound=bound,
            group_by=group_by,
            columns=dict(each.partition("=")[::2] for each in column or ()),
            decimal=decimal,
            scale=scale,
        )
        out.document, out.status = found.to_json(), output.EXIT[found.verdict]
        out.show(comparison_view(found))
        if report:
            out.point_to(found.report(report))


@app.command()
def report(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study, or a file saved from `compare --json`.")
    ] = DEFAULT,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A page (.html), summary (.md) or runs (.csv)."),
    ] = None,
    store: Place = None,
    json: Json = False,
) -> None:
    """Write one offline page that you can send to your team."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.report(output, study, store, out)
