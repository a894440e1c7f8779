"""The commands that take a pass to production."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import (
    DEFAULT_STUDY,
    JsonOption,
    KeyOption,
    ReferenceOption,
    ReplayOption,
    ReviewerOption,
    StoreOption,
    StudyOrNameArgument,
)

app = typer.Typer()
canary = typer.Typer(
    help="Try an approved change on a share of users.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(canary, name="canary")


@app.command()
def approve(
    study: StudyOrNameArgument = DEFAULT_STUDY,
    yes: Annotated[bool | None, typer.Option("--yes/--no", help="The decision.")] = None,
    scope: Annotated[list[str] | None, typer.Option(help="Where it may run; repeat it.")] = None,
    days: Annotated[float, typer.Option(help="How long the approval is valid.")] = 30,
    harmless: Annotated[
        bool, typer.Option("--harmless", help="Sign that what changed since the proof is harmless.")
    ] = False,
    reviewer: ReviewerOption = None,
    reference: ReferenceOption = None,
    key: KeyOption = None,
    make_key: Annotated[
        bool, typer.Option("--make-key", help="Make the key if it is not there.")
    ] = False,
    store: StoreOption = None,
    replay: ReplayOption = None,
    json: JsonOption = False,
) -> None:
    """Show a change that passed or has a safe share, and record a signed yes or no."""
    import fairtrial.cli.rollout_actions as actions

    with actions.command_output(json) as output:
        desk = actions.open_desk(study, store, submit=True, replay=replay)
        signing = actions.SigningOptions(
            key=key, make_key=make_key, reviewer=reviewer, reference=reference
        )
        actions.approve(
            output, desk, signing, yes=yes, scopes=scope or [], days=days, harmless=harmless
        )


@canary.command()
def start(
    study: StudyOrNameArgument = DEFAULT_STUDY,
    *,
    trust: Annotated[list[Path], typer.Option(help="A trusted public key's file; repeat it.")],
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Assess the evidence again, check the approval, and start."""
    import fairtrial.cli.rollout_actions as actions

    with actions.command_output(json) as output:
        actions.show_canary(output, actions.open_desk(study, store).start(trust=trust))


@canary.command()
def status(
    study: StudyOrNameArgument = DEFAULT_STUDY, store: StoreOption = None, json: JsonOption = False
) -> None:
    """Say where the canary stands."""
    import fairtrial.cli.rollout_actions as actions

    with actions.command_output(json) as output:
        actions.status(output, actions.open_desk(study, store))


@canary.command()
def stop(
    study: StudyOrNameArgument = DEFAULT_STUDY, store: StoreOption = None, json: JsonOption = False
) -> None:
    """Roll the canary back, for good."""
    import fairtrial.cli.rollout_actions as actions

    with actions.command_output(json) as output:
        actions.stop(output, actions.open_desk(study, store))


@app.command()
def adopt(
    study: StudyOrNameArgument = DEFAULT_STUDY,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the latest adoption back.")] = False,
    share: Annotated[
        float | None, typer.Option(help="Adopt for this share of users, at most the safe share.")
    ] = None,
    trust: Annotated[
        list[Path] | None,
        typer.Option(help="With --share, another approver's public key."),
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Then write the signed adoptions as JSON.")
    ] = None,
    write_only: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write that file, and change nothing.")
    ] = None,
    reviewer: ReviewerOption = None,
    reference: ReferenceOption = None,
    key: KeyOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Serve a candidate to all users once its canary has passed, or to its safe share."""
    import fairtrial.cli.rollout_actions as actions

    with actions.command_output(json) as output:
        desk = actions.open_desk(study, store)
        actions.check_adopt_options(
            desk, undo=undo, share=share, write=write, write_only=write_only
        )
        signing = actions.SigningOptions(key=key, reviewer=reviewer, reference=reference)
        if undo:
            actions.undo(output, desk)
        elif share is not None:
            actions.adopt_share(output, desk, signing, share, trust=trust, confirmed=yes)
        elif write_only is None:
            actions.adopt(output, desk, signing, confirmed=yes)
        if file := write or write_only:
            actions.write_adoptions(output, desk, file)
