"""What the commands of a rollout call, ask and show."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import typer
from rich.text import Text

from fairtrial.cli.output import EXIT, Output
from fairtrial.core.errors import InputError
from fairtrial.report.rollout import canary_view, review_view
from fairtrial.rollout import Desk, Status, make_key
from fairtrial.rollout.keys import NeedsPassphrase
from fairtrial.store import ROLLOUT, existing_store

T = TypeVar("T")
_STATUS = {"rolled_back": EXIT["fail"], "inconclusive": EXIT["inconclusive"]}


@dataclass
class Signer:
    """What is not given is asked for, on a terminal."""

    key: Path | None
    make: bool
    reviewer: str | None
    reference: str | None
    passphrase: str | None = field(default_factory=lambda: os.environ.get("FAIRTRIAL_PASSPHRASE"))

    def sign(self, output: Output, act: Callable[..., T]) -> T:
        words = {
            "reviewer": self.reviewer or _ask("Your name", "--reviewer"),
            "reference": self.reference or _ask("The review's reference", "--reference"),
        }
        act = partial(act, key=self._key(output), **words)
        try:
            return act(passphrase=self.passphrase)
        except NeedsPassphrase:
            return act(passphrase=_ask("Passphrase", "FAIRTRIAL_PASSPHRASE", hidden=True))

    def _key(self, output: Output) -> Path:
        key = self.key or Path(typer.get_app_dir("fairtrial")) / "approver"
        if not key.expanduser().exists():
            way = "--key FILE, or --make-key to make one"
            if not (self.make or _confirm(f"There is no key at {key}. Make one?", way)):
                raise InputError(f"Nothing was signed. Give {way}.")
            public = make_key(key, passphrase=self.passphrase)
            output.aside.print(Text(f"Made {key}: keep it secret. Services are to trust {public}."))
        return key


def desk_of(target: str, place: str | None, *, submitting: bool = False) -> Desk:
    """With a store, a study's name is enough, and none of its code is loaded."""
    if place is not None and not Path(target).exists():
        with existing_store(place) as store:
            named, names = next(store.rows(target + ROLLOUT), None) is not None, store.studies()
        if named:
            return Desk(place, study=target)
        if not set(target) & set(":./"):
            raise InputError(
                f"Nothing of {target!r} is up for approval in this store, which has {names}. Check "
                "the name, or name the study's file."
            )
    from fairtrial.cli.loading import load  # a stop by name should not wait for SciPy to load

    study = load(target, store=place)
    if submitting:
        if (summary := study.status()).stale:
            raise InputError(f"{study.name} has changed since its verdict. Run it again first.")
        if summary.verdict != "pass":
            raise InputError(f"{study.name} has no pass to approve. `fairtrial status` says why.")
        study.desk().submit(*study.evidence())
    return study.desk()


def approve(
    output: Output, desk: Desk, signer: Signer, yes: bool | None, scopes: list[str], days: float
) -> None:
    release, found = desk.review()
    output.tell(review_view(release, found))
    yes = _confirm("\nApprove it?", "--yes or --no") if yes is None else yes
    scopes = scopes or _ask("Scopes, with commas between", "--scope").split(",")
    signed = signer.sign(output, partial(desk.approve, release, yes=yes, scopes=scopes, days=days))
    output.document = signed.to_json()
    then = "Next: `fairtrial canary start --trust KEY.pub`." if yes else "No canary will start."
    if yes and (canary := desk.status()) and canary.release.proposal == release.proposal:
        then = f"Its one canary is {canary.stage} already."
    output.show(Text(f"\nRecorded a signed {'yes' if yes else 'no'}. {then}"))


def status(output: Output, desk: Desk) -> None:
    if (found := desk.status()) is None:
        output.document = {"study": desk.study, "stage": None}
        output.show(Text("No canary has been started. After `approve`, run `canary start`."))
    else:
        show(output, found)
        output.status = _STATUS.get(found.stage, 0)


def adopt(output: Output, desk: Desk, signer: Signer, yes: bool) -> None:
    if not yes:
        output.tell(canary_view(desk.adoptable()))
        if not _confirm("\nServe it to all users of these scopes?", "--yes"):
            raise InputError("Nothing was adopted.")
    desk.adoptable()
    show(output, signer.sign(output, desk.adopt))


def show(output: Output, found: Status) -> None:
    output.document = found.to_json()
    output.show(canary_view(found))


def _ask(question: str, instead: str, *, hidden: bool = False) -> str:
    try:
        return str(typer.prompt(question, err=True, hide_input=hidden))
    except typer.Abort:
        print(file=sys.stderr)
        raise InputError(f"There was no answer, so nothing was signed. Give {instead}.") from None


def _confirm(question: str, instead: str) -> bool:
    while (answer := _ask(f"{question} (yes or no)", instead).lower()) not in (
        "y",
        "yes",
        "n",
        "no",
    ):
        pass
    return answer.startswith("y")
