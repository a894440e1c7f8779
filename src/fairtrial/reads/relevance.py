"""Says which reads bear on what an agent does, and which only on the machine that it runs on.

A read that is left out here can hide an edit. One that is wrongly kept makes a verdict doubtful on
every other machine. The user's own code is given the benefit of the doubt, and libraries less so,
because they consult dozens of variables about terminals, proxies and caches.
"""

import os
import re
import sys
from functools import lru_cache

from fairtrial.reads.places import owner_of

_MACHINE_SETTING = re.compile(
    r"_|PATH|PATHEXT|(OLD)?PWD|HOME|HOMEDRIVE|HOMEPATH|USER|USERNAME|USERPROFILE|LOGNAME|LNAME"
    r"|HOST|HOSTNAME|COMPUTERNAME|SHELL|SHLVL|COMSPEC|SYSTEMROOT|(LOCAL)?APPDATA|DISPLAY|EDITOR"
    r"|PAGER|TMP|TMPDIR|TEMP|LANG|LANGUAGE|TZ|COLUMNS|LINES|COLORTERM|(NO|FORCE)_COLOR|TERM"
    r"|CI|BUILD_(ID|NUMBER|URL)|VIRTUAL_ENV|NETRC|\w*PROXY|\w*LOG_?LEVEL|\w*_NUM_THREADS"
    r"|\w*_CA_BUNDLE|\w*_VISIBLE_DEVICES|(DY)?LD_\w+|PYTHON\w+"
    r"|(LC|XDG|SSH|SSL|TERM|CI|GITHUB|GITLAB|RUNNER|CIRCLE|BUILDKITE|JENKINS|SLURM|KUBERNETES"
    r"|CONDA|UV|PIP|PYTEST|COVERAGE|FAIRTRIAL|DASK)_\w+"
)
_LIBRARY_SETTING = re.compile(
    r"(^|_)(DIR|HOME|CACHE|LOG|LOGS|LOGGING|DEBUG|VERBOSE|VERBOSITY|COLOR|COLORS|TTY|PROGRESS"
    r"|TELEMETRY|TRACING|TRACE|OTEL|LOGFIRE|LANGSMITH|LANGFUSE|SENTRY|WANDB|THREADS|PARALLELISM"
    r"|CERT|OFFLINE|WARNINGS|BANNER|JUPYTER|TQDM|ORG|PROJECT|PROFILE)(_|$)|^SSL"
)

_SYSTEM_FOLDERS = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/opt/homebrew", "/proc", "/run"),
    *("/sbin", "/sys", "/usr", "/var/run", "/Library", "/System", "/private/etc", "C:\\Windows"),
    *(sys.prefix, sys.base_prefix),
    *(os.path.expanduser(f"~/{folder}") for folder in ("Library", "AppData")),
)
_SYSTEM_PREFIXES = tuple(os.path.join(os.path.normpath(folder), "") for folder in _SYSTEM_FOLDERS)
_HOME_SETTINGS = os.path.join(os.path.expanduser("~"), ".")
_TOOL_FOLDERS = frozenset({"__pycache__", ".git", ".fairtrial", ".cache", ".venv"})
_CREDENTIAL_FILE = re.compile(
    r"(^|/)(\.?secrets?/|\.netrc$|\.pgpass$|id_(rsa|ecdsa|ed25519)$|[^/]*\.(pem|key|p12|pfx)$"
    r"|[^/]*(credentials|service.account)[^/]*$)",
    re.IGNORECASE,
)
# Any library that looks for plugins reads that of every package, wherever it is installed.
_PACKAGE_METADATA = re.compile(r"\.(dist|egg)-info([/\\]|$)")
_STATE_FILE = re.compile(r"(^|/)(\w*cache|logs?)/|cache(\.\w+)?$|\.(log|lock|pid)$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def variable_matters(name: str, *, by_library: bool) -> bool:
    name = name.upper()
    if _MACHINE_SETTING.fullmatch(name):
        return False
    return not (by_library and _LIBRARY_SETTING.search(name))


@lru_cache(maxsize=16384)
def file_name(path: str, project: str) -> str | None:
    """The name under which a file is recorded, or None if it is not.

    It is relative within the project, so that it holds in every checkout.
    """
    if owner_of(path) != "user" or _PACKAGE_METADATA.search(path):
        return None
    inside = os.path.join(project, "")
    if path == project:
        return "."
    if path.startswith(inside) and os.path.dirname(project) != project:
        name = path.removeprefix(inside).replace(os.sep, "/")
    elif path.startswith((*_SYSTEM_PREFIXES, _HOME_SETTINGS)):
        return None
    else:
        name = path.replace(os.sep, "/")
    if not _TOOL_FOLDERS.isdisjoint(name.split("/")) or _CREDENTIAL_FILE.search(name):
        return None
    return name


def is_named_as_state(name: str) -> bool:
    """Whether a file is named like a cache or a log, which may be written as the process exits."""
    return bool(_STATE_FILE.search(name))
