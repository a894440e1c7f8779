"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.core.version import VERSION

app = typer.Typer(
    help="Find a better configuration of an AI agent, and prove it on held-out tasks.",
    epilog="Exit status: 0 pass, 1 fail, 2 wrong usage or input, 3 inconclusive, "
    "4 the study could not go on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Target = Annotated[str, typer.Argument(metavar="STUDY", help="study.py, or module:attribute.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Runs at a time.")]
Executor = Annotated[
    str | None, typer.Option(help="threads, processes, or a Dask scheduler's address.")
]
Place = Annotated[str | None, typer.Option(metavar="PLACE", help="A folder or a database URL.")]
Resume = Annotated[
    str | None,
    typer.Option(
        metavar="POLICY", help="auto reuses, require executes no step, forbid reuses none."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
DEFAULT = "study.py"


def _version(asked: bool) -> None:
    if asked:
        print(f"fairtrial {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(workers: Workers = None, store: Place = None, json: Json = False) -> None:
    """Tune and prove a real search pipeline, with no key and no network."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.demo(output, workers, store)


@app.command()
def init(
    path: Annotated[Path, typer.Argument(help="The file or folder to write to.")] = Path(DEFAULT),
    json: Json = False,
) -> None:
    """Write a study.py that runs as it stands."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.init(output, path)


@app.command()
def plan(
    study: Target = DEFAULT, workers: Workers = None, store: Place = None, json: Json = False
) -> None:
    """Say what the budget buys and how likely a proof is. Spends nothing."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.plan(output, actions.load(study, workers=workers, store=store))


@app.command()
def run(
    study: Target = DEFAULT,
    workers: Workers = None,
    store: Place = None,
    executor: Executor = None,
    resume: Resume = None,
    json: Json = False,
) -> None:
    """Search for a better config, then prove it. Run it again to resume."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.run(
            output,
            actions.load(study, workers=workers, store=store, executor=executor, resume=resume),
        )


@app.command()
def search(
    study: Target = DEFAULT,
    workers: Workers = None,
    store: Place = None,
    executor: Executor = None,
    resume: Resume = None,
    json: Json = False,
) -> None:
    """Search only, and leave the held-out tasks unseen."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.search(
            output,
            actions.load(study, workers=workers, store=store, executor=executor, resume=resume),
        )


@app.command()
def prove(
    study: Target = DEFAULT,
    workers: Workers = None,
    store: Place = None,
    executor: Executor = None,
    resume: Resume = None,
    json: Json = False,
) -> None:
    """Prove the pick of a finished search on held-out tasks."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.prove(
            output,
            actions.load(study, workers=workers, store=store, executor=executor, resume=resume),
        )


@app.command()
def status(
    study: Target = DEFAULT, workers: Workers = None, store: Place = None, json: Json = False
) -> None:
    """Say where a study stands, even while it runs."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.status(output, actions.load(study, workers=workers, store=store))


@app.command()
def explain(
    study: Target = DEFAULT,
    config: Annotated[str | None, typer.Option(help="baseline, best, or a config's id.")] = None,
    task: Annotated[int, typer.Option(help="Which search task, from 1.")] = 1,
    repetition: Annotated[int, typer.Option(help="Which repetition, from 0.")] = 0,
    store: Place = None,
    json: Json = False,
) -> None:
    """Show one run's steps, and why each that ran was not reused."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        loaded = actions.load(study, store=store)
        actions.explain(output, loaded, config=config, task=task, repetition=repetition)


@app.command()
def verify(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study, a store or an exported file.")
    ] = DEFAULT,
    store: Place = None,
    json: Json = False,
) -> None:
    """Check the record, and derive the decisions and the verdict again."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.verify(output, study, store)


@app.command()
def export(
    study: Target = DEFAULT,
    *,
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    store: Place = None,
    json: Json = False,
) -> None:
    """Write a study's record to one file that verifies on any machine."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.export(output, actions.load(study, store=store), out)


@app.command()
def pin(
    study: Target = DEFAULT,
    file: Annotated[Path | None, typer.Option(help="By default NAME.pins.json.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare, and write nothing.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Changed outputs are meant.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Start the file anew.")] = False,
    json: Json = False,
) -> None:
    """Record each step's key and output on a few tasks, to guard refactors."""
    from fairtrial.cli import actions

    with actions.command(json) as output:
        actions.pin(output, actions.load(study), file, check=check, accept=accept, reset=reset)
