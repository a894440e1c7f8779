"""The commands that take a pass to production."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.commands import DEFAULT, Json, Place, app

Named = Annotated[
    str, typer.Argument(metavar="STUDY", help="study.py, module:attribute, or with --store a name.")
]
Key = Annotated[
    Path | None, typer.Option(envvar="FAIRTRIAL_KEY", help="An OpenSSH Ed25519 private key.")
]
MakeKey = Annotated[bool, typer.Option("--make-key", help="Make the key if it is not there.")]
Reviewer = Annotated[str | None, typer.Option(help="Who decides.")]
Reference = Annotated[str | None, typer.Option(help="The review, such as a ticket or a link.")]

canary = typer.Typer(
    help="Try an approved change on a share of users.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(canary, name="canary")


@app.command()
def approve(
    study: Named = DEFAULT,
    yes: Annotated[bool | None, typer.Option("--yes/--no", help="The decision.")] = None,
    scope: Annotated[list[str] | None, typer.Option(help="Where it may run; repeat it.")] = None,
    days: Annotated[float, typer.Option(help="How long the approval is valid.")] = 30,
    reviewer: Reviewer = None,
    reference: Reference = None,
    key: Key = None,
    make_key: MakeKey = False,
    store: Place = None,
    json: Json = False,
) -> None:
    """Show a change that passed, and record a signed yes or no."""
    from fairtrial.cli import output
    from fairtrial.cli import rollout_actions as actions

    with output.command(json) as out:
        desk = actions.desk_of(study, store, submitting=True)
        signer = actions.Signer(key, make_key, reviewer, reference)
        actions.approve(out, desk, signer, yes, scope or [], days)


@canary.command()
def start(
    study: Named = DEFAULT,
    *,
    trust: Annotated[list[Path], typer.Option(help="A trusted public key's file; repeat it.")],
    store: Place = None,
    json: Json = False,
) -> None:
    """Assess the evidence again, check the approval, and start."""
    from fairtrial.cli import output
    from fairtrial.cli import rollout_actions as actions

    with output.command(json) as out:
        actions.show(out, actions.desk_of(study, store).start(trust=trust))


@canary.command()
def status(study: Named = DEFAULT, store: Place = None, json: Json = False) -> None:
    """Say where the canary stands."""
    from fairtrial.cli import output
    from fairtrial.cli import rollout_actions as actions

    with output.command(json) as out:
        actions.status(out, actions.desk_of(study, store))


@canary.command()
def stop(study: Named = DEFAULT, store: Place = None, json: Json = False) -> None:
    """Roll the canary back, for good."""
    from fairtrial.cli import output
    from fairtrial.cli import rollout_actions as actions

    with output.command(json) as out:
        actions.show(out, actions.desk_of(study, store).stop())


@app.command()
def adopt(
    study: Named = DEFAULT,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the latest adoption back.")] = False,
    reviewer: Reviewer = None,
    reference: Reference = None,
    key: Key = None,
    store: Place = None,
    json: Json = False,
) -> None:
    """Make a candidate whose canary passed the served config, and the next baseline."""
    from fairtrial.cli import output
    from fairtrial.cli import rollout_actions as actions

    with output.command(json) as out:
        desk = actions.desk_of(study, store)
        if undo:
            actions.show(out, desk.undo())
        else:
            actions.adopt(out, desk, actions.Signer(key, False, reviewer, reference), yes)
