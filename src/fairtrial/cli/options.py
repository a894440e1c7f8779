"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.core.errors import InputError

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

SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="A change to the baseline; repeatable."),
]
CandidateOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A JSON object of such changes.")
]
MinimizeOption = Annotated[
    str | None, typer.Option(metavar="METRIC", help="A metric that must be proven lower.")
]
MarginsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="SCORE=LOSS", help="Claim a further score, as in faithful=0.05."),
]
SlicesOption = Annotated[
    list[str] | None,
    typer.Option("--slice", metavar="FIELD", help="Harm in one of its slices blocks a pass."),
]
StudyReportsOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Write .html, .md or the runs as .csv; repeatable."),
]

KeyOption = Annotated[
    Path | None, typer.Option(envvar="FAIRTRIAL_KEY", help="An OpenSSH Ed25519 private key.")
]
ReviewerOption = Annotated[str | None, typer.Option(help="Who decides.")]
ReferenceOption = Annotated[
    str | None, typer.Option(help="The review, such as a ticket or a link.")
]


def margins_by_score(assignments: list[str] | None) -> dict[str, float] | None:
    """Reads each `--margins SCORE=LOSS`. A wrong name or amount is refused later."""
    if not assignments:
        return None
    margins: dict[str, float] = {}
    for assignment in assignments:
        name, _, loss = assignment.rpartition("=")
        try:
            margin = float(loss)
        except ValueError:
            name = ""
        if not name or name in margins:
            raise InputError(
                f"--margins is {assignment!r}. Give it once for each score, with the loss that is "
                "allowed, as in --margins faithful=0.05."
            )
        margins[name] = margin
    return margins
