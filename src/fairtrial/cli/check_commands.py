"""The command that checks a change against a revision or another config."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import (
    DEFAULT_STUDY,
    CandidateOption,
    ExecutorOption,
    JsonOption,
    MarginsOption,
    MinimizeOption,
    SettingsOption,
    SlicesOption,
    StoreOption,
    StudyArgument,
    WorkersOption,
    margins_by_score,
)

app = typer.Typer()


@app.command()
def check(
    study: StudyArgument = DEFAULT_STUDY,
    against: Annotated[
        str | None, typer.Option(metavar="REF", help="The git revision that is the baseline.")
    ] = None,
    settings: SettingsOption = None,
    candidate: CandidateOption = None,
    minimize: MinimizeOption = None,
    margin: Annotated[
        float | None, typer.Option(help="The loss of quality allowed; by default the study's.")
    ] = None,
    margins: MarginsOption = None,
    slices: SlicesOption = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="The agent is, so one sweep decides.")
    ] = False,
    usd: Annotated[float | None, typer.Option(help="A budget in place of the study's.")] = None,
    runs: Annotated[int | None, typer.Option(help="Likewise, in runs.")] = None,
    allow_inconclusive: Annotated[
        bool,
        typer.Option("--allow-inconclusive", help="Exit with 0 unless a regression is proven."),
    ] = False,
    report: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Write .md, .html or JUnit .xml; repeatable."),
    ] = None,
    workers: WorkersOption = None,
    store: StoreOption = None,
    executor: ExecutorOption = None,
    json: JsonOption = False,
) -> None:
    """Say whether a change broke anything on the study's tasks. Run it again to resume."""
    import fairtrial.cli.check_actions as actions

    with actions.command_output(json) as output:
        actions.check_report_names(report or [])
        actions.check_executor(executor, against)
        loaded = actions.load_study(study, workers=workers, store=store, executor=executor)
        result = actions.check(
            output,
            loaded,
            against=against,
            settings=settings or (),
            file=candidate,
            minimize=minimize,
            margin=margin,
            margins=margins_by_score(margins),
            slices=slices or None,
            deterministic=deterministic,
            usd=usd,
            runs=runs,
        )
        actions.show_check(output, result, report or [], allow_inconclusive=allow_inconclusive)
