"""The revision that a check is against, and what a reader must know of how it was run."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.outcome import Run
from fairtrial.core.records.changes import WRITTEN
from fairtrial.core.records.proposal import Arm
from fairtrial.engine.revisions.checkout import Checkout, check_out, is_state, repository_of
from fairtrial.engine.revisions.guards import A_SUBPROCESS, check_no_workspace_link
from fairtrial.engine.revisions.loading import StudyHome, with_variable
from fairtrial.engine.setup import Setup
from fairtrial.reads import hooks
from fairtrial.reads.digests import ABSENT, SCRIPT_SUFFIXES
from fairtrial.reads.inputs import bare
from fairtrial.reads.places import owner_of

# Files that Python reads itself, where the read is seen. Native code may read any other kind.
_SEEN_SUFFIXES = (
    ".py",
    ".txt",
    ".md",
    ".rst",
    ".j2",
    ".jinja",
    ".jinja2",
    ".prompt",
    ".yaml",
    ".yml",
)
_DEPENDENCY_FILES = (
    "requirements",
    "uv.lock",
    "poetry.lock",
    "Pipfile",
    "package-lock",
    "yarn.lock",
)
_ENVIRONMENT_NAMES = (".", "venv", "env", "node_modules")


@dataclasses.dataclass(frozen=True)
class Revision:
    """A baseline that has been checked out, and where the study is found in it."""

    checkout: Checkout
    home: StudyHome
    adoptions: Sequence[tuple[str, Arm]]
    named_baseline: str  # the id of the config that the study names, before any adoption

    @property
    def may_share_steps(self) -> bool:
        """Whether a step that depends on the change is sure to be seen doing so."""
        differing = self.checkout.changed | self.checkout.added
        return all(name.endswith(_SEEN_SUFFIXES) for name in differing)

    def doubts(self, runs: Iterable[Run], digests: dict[str, str]) -> Iterator[Reason]:
        """Why these runs may not be of the two versions. `digests` are from before the runs."""
        checkout = self.checkout
        reads = {
            (run.config, bare(key), digest) for run in runs for key, digest in run.reads.items()
        }
        used = {key for arm, key, digest in reads if arm == "candidate" and digest != WRITTEN}
        for name in sorted({name for name, _ in checkout.digests().items() ^ digests.items()}):
            # A file that is neither code nor read is the agent's own output, or has no bearing.
            if name.endswith(SCRIPT_SUFFIXES) or f"file:{name}" in used or A_SUBPROCESS in used:
                yield Reason.of(
                    "working_tree_edited",
                    f"{name} changed while the check ran, so its runs may be of two versions.",
                    "Run the check again. If the agent writes that file, have git ignore it.",
                )
                break
        for arm, key, digest in sorted(reads):
            kind, _, name = key.partition(":")
            if (arm, digest) != ("baseline", ABSENT) or kind not in ("file", "folder"):
                continue
            only_candidate_has = (checkout.root / name).exists() and not (
                checkout.copy / name
            ).exists()
            is_in_change = any(Path(added).is_relative_to(name) for added in checkout.added)
            if only_candidate_has and not (is_in_change or is_state(name)):
                yield Reason.of(
                    "baseline_lacks_file",
                    f"The baseline looked in vain for {name}, which the candidate has and git does "
                    "not track. It may have done worse than it does in production.",
                    "If the file is part of the change, `git add` it. If both arms need it, have "
                    "git ignore it, outside any folder of builds or caches.",
                )
                break

    def remarks(self, setup: Setup) -> Iterator[Reason]:
        """What the two arms have in common, although the user may think that it was tested."""
        checkout = self.checkout
        differing = sorted(checkout.changed | checkout.added)
        if not differing:
            message = f"No tracked file of the working tree differs from {checkout.ref}."
            yield Reason.of("nothing_changed", message)
        if self.home.file.relative_to(checkout.root).as_posix() not in checkout.files:
            yield Reason.of(
                "study_not_in_revision",
                f"{checkout.ref} has no {self.home.file.name}, so the working tree's was used with "
                "that revision's other files.",
            )
        if locks := [name for name in differing if Path(name).name.startswith(_DEPENDENCY_FILES)]:
            yield Reason.of(
                "packages_shared",
                f"{locks[0]} has changed, but both arms ran with the packages that are installed "
                "now. A change of their versions was not tested.",
            )
        shared = [
            name
            for name in checkout.linked
            if not Path(name).name.startswith(_ENVIRONMENT_NAMES) and not name.endswith("-info")
        ]
        if shared:
            more = f" and {len(shared) - 3:,} more" if len(shared) > 3 else ""
            yield Reason.of(
                "ignored_files_shared",
                f"Git ignores {', '.join(shared[:3])}{more}, so both arms had the working tree's. "
                "A change there was not tested.",
            )
        if setup.score is None:
            yield Reason.of(
                "agent_scores_itself",
                "The study has no score=, so each revision's agent judged its own runs.",
            )


@contextmanager
def checked_out(
    setup: Setup, home: StudyHome | None, ref: str, adoptions: Sequence[tuple[str, Arm]]
) -> Iterator[Revision]:
    """The revision `ref` of the repository that holds the study, for as long as the block runs."""
    if home is None or owner_of(str(home.file)) != "user":
        raise InputError(
            "The study's agent cannot be found at another revision, because the study was not "
            "made while a file of yours was imported. Put `study = ft.Study(...)` at the top level "
            "of a file in the repository, and import it from there."
        )
    root = repository_of(home.file.parent)
    if root is None or not home.file.is_relative_to(root):
        raise InputError(
            f"{home.file} is in no git repository, so there is no revision {ref!r} to check "
            "against. Keep the study in the agent's repository, or compare two configs with --set."
        )
    with tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True) as temporary:
        checkout = check_out(root, ref, Path(temporary))
        check_no_workspace_link(checkout)
        study_file = checkout.copy / home.file.relative_to(root)
        if not study_file.exists():
            _lend_study(home.file, checkout)
        yield Revision(checkout, with_variable(home, setup), adoptions, setup.space.baseline_id)


def _lend_study(file: Path, checkout: Checkout) -> None:
    """Give a revision from before the study was written the study's file, and its tasks."""
    for lent in (file, *(Path(path).resolve() for path in hooks.tasks_files)):
        if lent.is_file() and lent.is_relative_to(checkout.root):
            target = checkout.copy / lent.relative_to(checkout.root)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(lent, target)
