"""One line of a trust file, in the formats of OpenSSH.

A key may stand alone, as in a .pub file, or follow principals and options, as in allowed_signers
(ssh-keygen(1)), authorized_keys and known_hosts (sshd(8)). Some options take trust away, so a line
that names a key need not vouch for it.
"""

import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

NAMESPACE = "fairtrial"
PUBLIC_KEY = re.compile(r"(?<!\S)ssh-ed25519[ \t]+([A-Za-z0-9+/=]{68})(?!\S)")

# Quotes keep the commas and spaces of an option's value together.
_OPTION = re.compile(r'([^\s,="]+)(?:=(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class KeyLine(NamedTuple):
    key: str
    refusal: str | None  # why the line gives no trust, worded to follow "the key"
    revokes: bool  # it also takes away the trust that other lines give


def parse_line(line: str, *, now: float) -> KeyLine | None:
    """Returns the Ed25519 key of a line, or None if it is a comment or has no such key."""
    match = PUBLIC_KEY.search(line)
    if match is None or line.strip().startswith("#"):
        return None
    key = f"ssh-ed25519 {match[1]}"
    options = [
        (name.lower(), quoted or bare)
        for name, quoted, bare in _OPTION.findall(line[: match.start()])
    ]
    if any(name == "@revoked" for name, _ in options):
        return KeyLine(key, "is revoked", revokes=True)
    refusals = (_refusal(name, value, now) for name, value in options)
    return KeyLine(key, next(filter(None, refusals), None), revokes=False)


def _refusal(option: str, value: str, now: float) -> str | None:
    if option in ("cert-authority", "@cert-authority"):
        return "is a certificate authority, which signs keys and not approvals"
    if option == "namespaces" and not _allows_our_namespace(value):
        return f"is for the namespaces {value!r}, which do not include {NAMESPACE!r}"
    if option not in ("valid-after", "valid-before", "expiry-time"):
        return None
    try:
        moment = _timestamp(value)
    except (KeyError, ValueError, OverflowError, OSError):
        return f"has {option}={value!r}, which is not a time of the form YYYYMMDD[HHMM[SS]][Z]"
    if option == "valid-after" and now < moment:
        return f"is not valid until {value}"
    if option != "valid-after" and now > moment:
        return f"expired at {value}"
    return None


def _allows_our_namespace(pattern_list: str) -> bool:
    patterns = [pattern.strip() for pattern in pattern_list.split(",")]
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    if any(fnmatchcase(NAMESPACE, pattern) for pattern in excluded):
        return False
    return any(fnmatchcase(NAMESPACE, pattern) for pattern in patterns)


def _timestamp(text: str) -> float:
    """Reads a time as OpenSSH does: it is local unless it ends in Z or UTC."""
    digits = text.upper().removesuffix("Z").removesuffix("UTC")
    moment = datetime.strptime(digits, _TIME_FORMATS[len(digits)])
    if len(digits) < len(text):
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp()
