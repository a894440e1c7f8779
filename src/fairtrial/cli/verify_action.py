"""What `fairtrial verify` calls, and what it shows.

It is apart from the other commands on a study, because checking a store needs none of the code
that runs one, and importing that takes over 20 MB.
"""

from pathlib import Path

from fairtrial.audit import verifying
from fairtrial.cli.output import VERDICT_STATUS, CommandOutput, command_output
from fairtrial.core.errors import InputError
from fairtrial.report.terminal.audit import verification_view
from fairtrial.store import CHECK, existing_store, store_exists

__all__ = ["command_output"]  # so that the command needs only one late import


def verify(output: CommandOutput, target: str, store: str | None) -> None:
    if _is_store(target):
        verifications = _verify_store(target)
    else:
        from fairtrial.cli.loading import load_study

        verifications = [load_study(target, store=store).verify()]
    ok = all(verification.ok for verification in verifications)
    studies = [verification.to_json() for verification in verifications]
    output.document = {"ok": ok, "studies": studies}
    if not ok:
        output.exit_status = VERDICT_STATUS["fail"]
    for verification in verifications:
        output.show(verification_view(verification))


def _is_store(target: str) -> bool:
    """Whether `target` is a store or an exported study, and not code."""
    path = Path(target)
    if path.is_file():
        with path.open("rb") as file:
            is_binary = b"\0" in file.read(100)
        return is_binary and path.suffix != ".py"
    return "://" in target or (path.is_dir() and store_exists(path))


def _verify_store(location: str) -> list[verifying.Verification]:
    with existing_store(location) as store:
        checked = {journal.partition(CHECK)[0] for journal in store.check_journals()}
        names = sorted({*store.studies(), *checked})
        verifications = [verifying.verify(store, name) for name in names]
    if not verifications:
        raise InputError(f"{store} holds no study. Name a store that a study has run in.")
    return verifications
