"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_STUDY = "study.py"

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help="study.py, or module:attribute.")
]
StudyOrNameArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help="study.py, module:attribute, or with --store a name.")
]

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON document and nothing else.")
]
StoreOption = Annotated[
    str | None, typer.Option(metavar="PLACE", help="A folder or a database URL.")
]
WorkersOption = Annotated[int | None, typer.Option(metavar="N", help="Runs at a time.")]
ExecutorOption = Annotated[
    str | None, typer.Option(help="threads, processes, or a Dask scheduler's address.")
]
ResumeOption = Annotated[
    str | None,
    typer.Option(
        metavar="POLICY", help="auto reuses, require executes no step, forbid reuses none."
    ),
]
ReplayOption = Annotated[
    bool | None,
    typer.Option("--replay/--no-replay", help="Check the code against its recorded runs first."),
]

KeyOption = Annotated[
    Path | None, typer.Option(envvar="FAIRTRIAL_KEY", help="An OpenSSH Ed25519 private key.")
]
ReviewerOption = Annotated[str | None, typer.Option(help="Who decides.")]
ReferenceOption = Annotated[
    str | None, typer.Option(help="The review, such as a ticket or a link.")
]
