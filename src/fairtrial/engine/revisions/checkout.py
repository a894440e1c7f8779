"""Copies a git revision to a temporary folder, and says how the working tree differs from it.

Git is given an index of its own, so the repository's index, working tree and list of worktrees are
never written. Ignored files are in no revision. Those that look like data or settings are linked
into the copy. Builds, caches and logs are not, since they may hold the working tree's behaviour.
"""

import filecmp
import hashlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.reads.digests import ABSENT, SCRIPT_SUFFIXES
from fairtrial.reads.relevance import is_named_as_state

_STORE_FOLDER = ".fairtrial"
_BUILD_FOLDERS = frozenset({"bin", "build", "dist", "out", "target", ".next", _STORE_FOLDER})
_BUILT_SUFFIXES = (
    ".so",
    ".pyd",
    ".dll",
    ".dylib",
    ".jar",
    ".class",
    ".wasm",
    ".js",
    ".mjs",
    ".cjs",
)
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Checkout:
    """Names are relative to both `root` and `copy`, with forward slashes."""

    ref: str
    commit: str
    tree: str  # the address of the commit's content
    root: Path  # of the working tree
    copy: Path
    files: tuple[str, ...]  # of the revision
    linked: tuple[str, ...]  # ignored files and folders, which both arms share

    @cached_property
    def changed(self) -> frozenset[str]:
        """The revision's files that the working tree has changed or deleted."""
        return self._changed_now()

    @cached_property
    def added(self) -> frozenset[str]:
        """The working tree's new files. One that git does not track yet counts if it is code."""
        tracked = _listed(self.root, "--cached")
        untracked = _listed(self.root, "--others", "--exclude-standard")
        names = {*tracked, *(name for name in untracked if name.endswith(SCRIPT_SUFFIXES))}
        return frozenset(name for name in names - set(self.files) if (self.root / name).is_file())

    def digests(self) -> dict[str, str]:
        """Of each file that differs from the revision's at this moment, but logs and caches."""
        return {
            name: _digest(self.root / name)
            for name in sorted(self._changed_now() | self.added)
            if not is_named_as_state(name)
        }

    def _changed_now(self) -> frozenset[str]:
        names = (name for name in self.files if _STORE_FOLDER not in name.split("/"))
        return frozenset(name for name in names if not _is_same(self.root / name, self.copy / name))


def repository_of(folder: Path) -> Path | None:
    """The root of the working tree that holds `folder`."""
    root = _git(folder, "rev-parse", "--show-toplevel", may_fail=True)
    return Path(root).resolve() if root else None


def check_out(root: Path, ref: str, temporary: Path) -> Checkout:
    """Copy the revision `ref` into the empty folder `temporary`."""
    commit = _commit_of(root, ref)
    copy = temporary.resolve() / "revision" / root.name
    files = tuple(_write_files(root, commit, copy, index=temporary / "index"))
    # Code that looks upward for the project's root must stop here.
    (copy / ".git").mkdir()
    linked = []
    for name in _shared_names(root):
        if not os.path.lexists(copy / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).symlink_to(root / name, target_is_directory=(root / name).is_dir())
            linked.append(name)
    tree = _git(root, "rev-parse", f"{commit}^{{tree}}")
    return Checkout(ref, commit, tree, root, copy, files, tuple(linked))


def _commit_of(root: Path, ref: str) -> str:
    def resolved(name: str) -> str:
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return _git(root, *arguments, may_fail=True)

    if commit := resolved(ref):
        return commit
    problem = f"Git knows no revision {ref!r} in {root}."
    if resolved(f"origin/{ref}"):
        raise InputError(f"{problem} It does know origin/{ref}: check against that.")
    if _git(root, "rev-parse", "--is-shallow-repository") == "true":
        raise InputError(
            f"{problem} This is a shallow clone, which may lack it. Fetch it, as with "
            "`git fetch --unshallow` or `git fetch origin BRANCH:BRANCH`; in GitHub Actions, give "
            "actions/checkout `fetch-depth: 0`."
        )
    raise InputError(
        f"{problem} Name a branch, a tag or a commit, such as main or HEAD~1, or run `git fetch`."
    )


def _write_files(repository: Path, commit: str, copy: Path, *, index: Path) -> Iterator[str]:
    """Write a commit's files, with those of its submodules that are in use, and name them."""
    copy.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    _git(repository, "read-tree", commit, index=index)
    _git(repository, "checkout-index", "--all", f"--prefix={copy.as_posix()}/", index=index)
    for entry in _listed(repository, "--stage", index=index):
        details, _, name = entry.partition("\t")
        mode, content, _ = details.split()
        if mode != _SUBMODULE_MODE:
            yield name
        elif (repository / name / ".git").exists():
            inner = _write_files(repository / name, content, copy / name, index=index)
            yield from (f"{name}/{inner_name}" for inner_name in inner)


def _shared_names(root: Path) -> Iterator[str]:
    """The ignored files and folders that the baseline may use too."""
    entries = _listed(root, "--others", "--ignored", "--exclude-standard", "--directory")
    for entry in entries:
        name = entry.rstrip("/")
        # Git also lists a folder that is not ignored itself, if all that it holds is.
        holds_entries = entry.endswith("/") and any(
            other.startswith(entry) and other != entry for other in entries
        )
        is_built = not _BUILD_FOLDERS.isdisjoint(name.split("/")) or name.endswith(_BUILT_SUFFIXES)
        if not (holds_entries or is_built or is_state(name)):
            yield name


def is_state(name: str) -> bool:
    """Whether an untracked file or folder is named like a cache or a log."""
    is_cache = "cache" in name.rpartition("/")[2].lower()
    return is_cache or is_named_as_state(name) or is_named_as_state(f"{name}/")


def _listed(repository: Path, *options: str, index: Path | None = None) -> list[str]:
    listing = _git(repository, "ls-files", "-z", *options, index=index)
    return [name for name in listing.split("\0") if name]


def _git(folder: Path, *arguments: str, index: Path | None = None, may_fail: bool = False) -> str:
    """What git prints. With `may_fail`, a failure prints nothing."""
    # A git hook sets these for its own repository and index.
    of_a_hook = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in of_a_hook}
    if index is not None:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    try:
        done = subprocess.run(
            ["git", *settings, *arguments], cwd=folder, env=environment, capture_output=True
        )
    except FileNotFoundError:
        raise InputError("A check against a revision needs git. Install it.") from None
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode == 0:
        return os.fsdecode(done.stdout).removesuffix("\n")
    if may_fail and "dubious ownership" not in complaint:
        return ""
    raise InputError(
        f"`git {arguments[0]}` failed in {folder}: {complaint:.600}\nMend that, or fetch what it "
        "lacks, and run the check again."
    )


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() and second.is_symlink():
        return first.readlink() == second.readlink()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _digest(path: Path) -> str:
    if not path.is_file():
        return ABSENT
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
