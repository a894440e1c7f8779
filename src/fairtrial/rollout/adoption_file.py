"""The adoptions in force as one JSON file, which a service can verify and serve with no store.

It holds the signed decisions as the journal does, and no unsigned copy of a config: a reader in
another language then sees the very values that the signature covers.
"""

import json
import os
from pathlib import Path
from typing import Literal, Self

from fairtrial.core.errors import InputError
from fairtrial.core.record import Options
from fairtrial.rollout.decisions import Signed
from fairtrial.rollout.keys import File
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.shares import signed_share


class AdoptionFile(Options):
    """A study's full adoptions, oldest first, and its adoption for a share of users if any."""

    format: Literal[1]
    study: str
    adoptions: tuple[Signed, ...]
    share: Signed | None

    _released_fields = "format study adoptions share"

    @classmethod
    def of(cls, log: RolloutLog) -> Self:
        share = log.share.in_force
        if share is not None and not signed_share(share, log.study, trusted=None):
            share = None
        adoptions = tuple(log.adoptions(trusted=None))
        return cls(format=1, study=log.study, adoptions=adoptions, share=share)

    @classmethod
    def read(cls, file: File, *, study: str) -> Self:
        """Parses the file of `study`. Its signatures are checked by whoever serves it."""
        try:
            content = cls(**json.loads(Path(file).expanduser().read_bytes()))
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        except (InputError, ValueError, TypeError):
            raise InputError(
                f"{file} is not a file of adoptions, or is damaged, or is from a later fairtrial."
            ) from None
        if content.study != study:
            raise InputError(f"{file} holds the adoptions of {content.study!r}, not {study!r}.")
        return content

    def write(self, file: File) -> None:
        """Replaces `file` in one step, so that a service which starts never reads half of it."""
        check_destination(file, study=self.study)
        path = Path(file).expanduser().resolve()
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        text = json.dumps(self.addressed_content(keep_none=True), indent=2)
        try:
            partial.write_text(f"{text}\n", "ascii")
            partial.replace(path)
        except OSError as error:
            raise InputError(
                f"{file} was not written: {error.strerror}. Mend that, and run "
                "`fairtrial adopt --write-only FILE`."
            ) from None


def check_destination(file: File, *, study: str) -> None:
    """Refuses a path that is in no folder, or that holds anything but this study's adoptions."""
    path = Path(file).expanduser()
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for {path.name}. Make it first.")
    if path.exists() and (path.is_dir() or path.stat().st_size):
        try:
            AdoptionFile.read(file, study=study)
        except InputError as error:
            raise InputError(f"{error} It was left as it is. Name a new file.") from None
