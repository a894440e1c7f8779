"""Recognises text that names a database, and shows it without its password.

Users do not always escape a password, so it may hold any character, and no parser can be trusted
to find its end. All that could belong to one is hidden instead.
"""

import re

_KEYWORDS = (
    "host|hostaddr|port|dbname|user|password|passfile|service|sslmode|server|database|uid|pwd"
)
_KEYWORD_FORM = re.compile(rf"^\s*({_KEYWORDS})\s*=|[\s;?&]\w*(password|pwd)\s*=", re.IGNORECASE)
# A URL that a `Path` has robbed of a slash, or user:password@host, which is not C:\ or C:/.
_BROKEN_URL = re.compile(
    r"(^|[/\\])postgres(ql)?(\+\w+)?:|^(?!\w:[/\\])[^/\\:]+:.*@", re.IGNORECASE | re.DOTALL
)
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.:-]*)://(?P<rest>.*)", re.DOTALL)


def url_scheme(text: str) -> str | None:
    """What comes before `://`, if `text` is a URL."""
    url = _URL.fullmatch(text)
    return url["scheme"] if url else None


def is_connection_string(text: str) -> bool:
    """Whether `text` looks like a database's URL or libpq's `key=value` form, whole or damaged."""
    return "://" in text or any(form.search(text) for form in (_KEYWORD_FORM, _BROKEN_URL))


def without_password(text: str) -> str:
    """`text` as a message may show it. A path comes back as it is."""
    url = _URL.fullmatch(text)
    if url is None:
        return "***" if is_connection_string(text) else text
    scheme, rest = url["scheme"], url["rest"]
    # The query is left out, since any of its parameters may be a password.
    address, _, query = rest.partition("?")
    user = re.split("[:;= ]", address, maxsplit=1)[0]
    if "@" in query:  # the question mark may be part of a password
        return f"{scheme}://{user}***"
    credentials, _, server = address.rpartition("@")
    if re.search(r":(?!\d+([/,]|$))[^\]]*$|[;= ]", server):  # no port follows the colon
        return f"{scheme}://{user}***"
    if ":" in credentials:
        return f"{scheme}://{user}:***@{server}"
    return f"{scheme}://{address}"
