"""The commands that run and inspect a study."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import (
    DEFAULT_STUDY,
    CandidateOption,
    ExecutorOption,
    JsonOption,
    ReplayOption,
    ResumeOption,
    SettingsOption,
    StoreOption,
    StudyArgument,
    StudyReportsOption,
    WorkersOption,
)

app = typer.Typer()


@app.command()
def demo(
    workers: WorkersOption = None, store: StoreOption = None, json: JsonOption = False
) -> None:
    """Tune and prove a real search pipeline, with no key and no network."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.demo(output, workers, store)


@app.command()
def init(
    path: Annotated[Path, typer.Argument(help="The file or folder to write to.")] = Path(
        DEFAULT_STUDY
    ),
    json: JsonOption = False,
) -> None:
    """Write a study.py that runs as it stands."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.init(output, path)


@app.command()
def plan(
    study: StudyArgument = DEFAULT_STUDY,
    workers: WorkersOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Say what the budget buys and how likely a proof is. Spends nothing."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.plan(output, actions.load_study(study, workers=workers, store=store))


@app.command()
def run(
    study: StudyArgument = DEFAULT_STUDY,
    report: StudyReportsOption = None,
    workers: WorkersOption = None,
    store: StoreOption = None,
    executor: ExecutorOption = None,
    resume: ResumeOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Search for a better config, then prove it. Run it again to resume."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        loaded = actions.load_study(
            study, workers=workers, store=store, executor=executor, resume=resume, replay=replay
        )
        actions.run(output, loaded, report or ())


@app.command()
def search(
    study: StudyArgument = DEFAULT_STUDY,
    workers: WorkersOption = None,
    store: StoreOption = None,
    executor: ExecutorOption = None,
    resume: ResumeOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Search only, and leave the held-out tasks unseen."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        loaded = actions.load_study(
            study, workers=workers, store=store, executor=executor, resume=resume, replay=replay
        )
        actions.search(output, loaded)


@app.command()
def prove(
    study: StudyArgument = DEFAULT_STUDY,
    settings: SettingsOption = None,
    candidate: CandidateOption = None,
    report: StudyReportsOption = None,
    workers: WorkersOption = None,
    store: StoreOption = None,
    executor: ExecutorOption = None,
    resume: ResumeOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Prove a candidate that you name, or the pick of a finished search, on unseen tasks."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        loaded = actions.load_study(
            study, workers=workers, store=store, executor=executor, resume=resume, replay=replay
        )
        actions.prove(output, loaded, settings or (), candidate, report or ())


@app.command()
def label(
    study: StudyArgument = DEFAULT_STUDY,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv or .xlsx sheet to fill in.")
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read a sheet's answers.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(help="Who gives the labels.")] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Say, blind, which of two differing outputs is right, for a proof on unlabelled inputs."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.label(output, actions.load_study(study, store=store), export, sheet, reviewer)


@app.command()
def status(
    study: StudyArgument = DEFAULT_STUDY,
    workers: WorkersOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Say where a study stands, even while it runs."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.status(output, actions.load_study(study, workers=workers, store=store))


@app.command()
def harmless(
    study: StudyArgument = DEFAULT_STUDY,
    *,
    reviewer: Annotated[str, typer.Option(help="Who says so.")],
    reason: Annotated[str, typer.Option(help="Why the edit changes no result.")],
    store: StoreOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Declare an edit harmless that replay cannot judge, and keep the earlier runs."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        loaded = actions.load_study(study, store=store, replay=replay)
        actions.harmless(output, loaded, reviewer=reviewer, reason=reason)


@app.command()
def explain(
    study: StudyArgument = DEFAULT_STUDY,
    config: Annotated[str | None, typer.Option(help="baseline, best, or a config's id.")] = None,
    task: Annotated[str, typer.Option(help="A number from 1, or an id from the report.")] = "1",
    proof: Annotated[bool, typer.Option("--proof", help="A task of the latest proof.")] = False,
    check: Annotated[bool, typer.Option("--check", help="A task of the latest check.")] = False,
    repetition: Annotated[int, typer.Option(help="Which repetition, from 0.")] = 0,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Show a search run's steps, or a task of a proof or a check under both arms."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        loaded = actions.load_study(study, store=store)
        actions.explain(
            output,
            loaded,
            config=config,
            task=task,
            repetition=repetition,
            proof=proof,
            check=check,
        )


@app.command()
def verify(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study, a store or an exported file.")
    ] = DEFAULT_STUDY,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Check the record, and derive the decisions and the verdict again."""
    import fairtrial.cli.verify_action as actions

    with actions.command_output(json) as output:
        actions.verify(output, study, store)


@app.command()
def export(
    study: StudyArgument = DEFAULT_STUDY,
    *,
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Write a study's record to one file that verifies on any machine."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.export(output, actions.load_study(study, store=store), out)


@app.command()
def pin(
    study: StudyArgument = DEFAULT_STUDY,
    file: Annotated[Path | None, typer.Option(help="By default NAME.pins.json.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare, and write nothing.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Changed outputs are meant.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Start the file anew.")] = False,
    json: JsonOption = False,
) -> None:
    """Record each step's key and output on a few tasks, to guard refactors."""
    import fairtrial.cli.study_actions as actions

    with actions.command_output(json) as output:
        actions.pin(
            output, actions.load_study(study), file, check=check, accept=accept, reset=reset
        )
