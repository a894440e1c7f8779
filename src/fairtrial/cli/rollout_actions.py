"""What the commands of a rollout call, ask and show."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import typer
from rich.text import Text

from fairtrial.cli.output import VERDICT_STATUS, CommandOutput, command_output
from fairtrial.cli.prompts import ask, confirm
from fairtrial.core.errors import InputError
from fairtrial.report.sources.approval import approval_report
from fairtrial.report.terminal.results import canary_view, report_view, share_view
from fairtrial.rollout import Desk, ShareStatus, Status, make_key
from fairtrial.rollout.adoption_file import check_destination
from fairtrial.rollout.canary_terms import unsigned_changes
from fairtrial.rollout.keys import NeedsPassphrase
from fairtrial.rollout.log import canary_id
from fairtrial.rollout.proofs import is_approvable
from fairtrial.rollout.share_terms import share_text
from fairtrial.store import ROLLOUT, existing_store

__all__ = ["command_output"]  # so that a command needs only one late import

T = TypeVar("T")
_PASSPHRASE_VARIABLE = "FAIRTRIAL_PASSPHRASE"
_STAGE_STATUS = {
    "rolled_back": VERDICT_STATUS["fail"],
    "inconclusive": VERDICT_STATUS["inconclusive"],
}


@dataclass(kw_only=True)
class SigningOptions:
    """What the command line gave for a signature. The rest is asked for when it is needed."""

    key: Path | None
    reviewer: str | None
    reference: str | None
    make_key: bool = False
    passphrase: str | None = field(default_factory=lambda: os.environ.get(_PASSPHRASE_VARIABLE))

    def sign(self, output: CommandOutput, decide: Callable[..., T]) -> T:
        """Calls `decide`, a method of the desk, with the key and the reviewer's details."""
        reviewer = self.reviewer or ask("Your name", option="--reviewer")
        reference = self.reference or ask("The review's reference", option="--reference")
        key = self._key_file(output)
        decide = partial(decide, key=key, reviewer=reviewer, reference=reference)
        try:
            return decide(passphrase=self.passphrase)
        except NeedsPassphrase:
            return decide(passphrase=ask("Passphrase", option=_PASSPHRASE_VARIABLE, hidden=True))

    @property
    def key_path(self) -> Path:
        return self.key or Path(typer.get_app_dir("fairtrial")) / "approver"

    def _key_file(self, output: CommandOutput) -> Path:
        key = self.key_path
        if key.expanduser().exists():
            return key
        remedy = "--key FILE, or --make-key to make one"
        if not self.make_key and not confirm(f"There is no key at {key}. Make one?", option=remedy):
            raise InputError(f"Nothing was signed. Give {remedy}.")
        public_key = make_key(key, passphrase=self.passphrase)
        notice = f"Made {key}: keep it secret. Services are to trust {public_key}."
        output.stderr.print(Text(notice))
        return key


def open_desk(
    target: str, store: str | None, *, submit: bool = False, replay: bool | None = None
) -> Desk:
    """The desk of the study that `target` names. `submit` puts its latest pass up for approval.

    With a store, a study's name is enough. None of its code is loaded then.
    """
    if store is not None and not Path(target).exists():
        desk = _desk_by_name(target, store)
        if desk is not None:
            if submit:
                desk.submit_latest()
            return desk

    from fairtrial.cli.loading import load_study  # a stop by name should not wait for SciPy

    study = load_study(target, store=store, replay=replay)
    if submit:
        summary = study.recheck(everything=True)
        if summary.stale and not summary.doubts:
            message = f"{study.name} has changed since its verdict. Run it again first."
            if summary.replay and summary.replay.outcome == "changed":
                message += f" In a replay, {summary.replay.difference}."
            raise InputError(message)
        has_earned_traffic = summary.verdict == "pass" or summary.safe_share > 0
        if summary.doubts and summary.assessment:
            # A pass or a share that is in doubt is not shown, but a reviewer may sign for it.
            has_earned_traffic = is_approvable(summary.assessment)
        if not has_earned_traffic:
            raise InputError(
                f"{study.name} has no pass to approve, and no safe share. `fairtrial status` says "
                "why."
            )
        study.desk().submit(*study.evidence())
    return study.desk()


def approve(
    output: CommandOutput,
    desk: Desk,
    signing: SigningOptions,
    *,
    yes: bool | None,
    scopes: list[str],
    days: float,
    harmless: bool = False,
) -> None:
    release, assessment = desk.review()
    changes = desk.changes()
    output.show_always(report_view(approval_report(release, assessment, changes)))
    if not desk._sees_code:
        unchecked = "The study's code was not loaded, so edits since its last run are unchecked."
        output.show_always(Text(f"\n{unchecked} Name its file to check them."))
    if changes and yes is not False and not harmless:
        raise unsigned_changes(changes)
    if yes is None:
        yes = confirm("\nApprove it?", option="--yes or --no")
    if not scopes:
        scopes = ask("Scopes, with commas between", option="--scope").split(",")
    decide = partial(desk.approve, release, yes=yes, scopes=scopes, days=days, harmless=changes)
    signed = signing.sign(output, decide)
    output.document = signed.to_json()

    if not yes:
        output.show(Text("\nRecorded a signed no. No canary will start."))
        return
    canary = desk.status()
    if canary is not None and canary_id(canary.release) == canary_id(release):
        next_step = f"Its one canary is {canary.stage} already."
    else:
        public_key = shlex.quote(f"{signing.key_path.expanduser()}.pub")
        next_step = f"Next: `fairtrial canary start --trust {public_key}`."
    if release.safe_share is not None:
        next_step += f" `fairtrial adopt --share {share_text(release)}` serves its share of users."
    output.show(Text(f"\nRecorded a signed yes. {next_step}"))


def status(output: CommandOutput, desk: Desk) -> None:
    canary = desk.status()
    if canary is None:
        output.document = {"study": desk.study, "stage": None}
        output.show(Text("No canary has been started. After `approve`, run `canary start`."))
    else:
        show_canary(output, canary)
        output.exit_status = _STAGE_STATUS.get(canary.stage, 0)
    _add_share(output, desk.share())


def stop(output: CommandOutput, desk: Desk) -> None:
    canary = desk.stop()
    show_canary(output, canary)
    if canary.release.safe_share is not None:
        _add_share(output, desk.share())


def _add_share(output: CommandOutput, share: ShareStatus | None) -> None:
    if share is not None:
        output.document = {**output.document, "share": share.to_json()}
        output.show(Text("\n") + share_view(share))


def check_adopt_options(
    desk: Desk, *, undo: bool, share: float | None, write: Path | None, write_only: Path | None
) -> None:
    """Refuses before anything is signed or undone."""
    if undo and share is not None:
        raise InputError("--undo takes the latest adoption back, so it takes no --share.")
    if write_only and (undo or share is not None or write):
        raise InputError("--write-only changes nothing. With --share or --undo, use --write alone.")
    if file := write or write_only:
        check_destination(file, study=desk.study)


def adopt(output: CommandOutput, desk: Desk, signing: SigningOptions, *, confirmed: bool) -> None:
    if not confirmed:
        output.show_always(canary_view(desk.adoptable()))
        if not confirm("\nServe it to all users of these scopes?", option="--yes"):
            raise InputError("Nothing was adopted.")
    desk.adoptable()  # raises if there is nothing to adopt, before anyone is asked to sign
    show_canary(output, signing.sign(output, desk.adopt))


def adopt_share(
    output: CommandOutput,
    desk: Desk,
    signing: SigningOptions,
    share: float,
    *,
    trust: list[Path] | None,
    confirmed: bool,
) -> None:
    approval = desk.shareable(share)  # raises before anyone is asked to sign
    if not confirmed:
        output.show_always(report_view(approval_report(*desk.review())))
        users = f"{100 * share:g}% of the users of {', '.join(approval.scopes)}"
        if not confirm(f"\nServe it to {users}?", option="--yes"):
            raise InputError("Nothing was adopted.")
    _show_share(output, signing.sign(output, partial(desk.adopt_share, share, trust=trust)))


def undo(output: CommandOutput, desk: Desk) -> None:
    undone = desk.undo()
    if isinstance(undone, ShareStatus):
        _show_share(output, undone)
    else:
        show_canary(output, undone)
        output.show(Text("\nIf services load a file of adoptions, write and ship it again."))


def write_adoptions(output: CommandOutput, desk: Desk, file: Path) -> None:
    desk.write_adoptions(file)
    output.document = {**(output.document or {"study": desk.study}), "file": str(file)}
    output.show(Text(f"Wrote the adoptions in force to {file}."))


def _show_share(output: CommandOutput, share: ShareStatus) -> None:
    output.document = share.to_json()
    output.show(share_view(share))


def show_canary(output: CommandOutput, canary: Status) -> None:
    output.document = canary.to_json()
    output.show(canary_view(canary))


def _desk_by_name(name: str, location: str) -> Desk | None:
    """None if the store has nothing under `name`, and it could be a file or a module."""
    with existing_store(location) as store:
        has_rollout = next(store.rows(name + ROLLOUT), None) is not None
        studies = store.studies()
    if has_rollout or name in studies:
        return Desk(location, study=name)
    if any(separator in name for separator in ":./"):
        return None
    raise InputError(
        f"This store has no study {name!r}. It has {studies}. Check the name, or name the "
        "study's file."
    )
