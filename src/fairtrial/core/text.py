"""Outputs and errors as text that is safe to store: short, valid and without credentials."""

import os
import re
import traceback
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import pydantic_core

LONGEST = 4000
_KEY_SHAPES = re.compile(r"\bsk-[\w*-]{12,}|(?<=Bearer )[\w.~+/=-]{12,}")
_SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_PACKAGE_FOLDER = str(Path(__file__).parents[1])

_known_secrets: set[str] = set()


def register_secret(secret: str) -> None:
    """Keep a credential out of all text that is stored from now on."""
    if len(secret) >= 12 and any(map(str.isdigit, secret)):  # not a placeholder like "anything"
        _known_secrets.add(secret)


def without_known_secrets(text: str) -> str:
    """`text` without the credentials that were given to `register_secret`."""
    for secret in tuple(_known_secrets):  # a copy, since another thread may add one
        text = text.replace(secret, "[secret]")
    return text


def stored_text(value: object) -> str | None:
    """`value` as at most `LONGEST` characters."""
    if value is None:
        return None
    text = without_known_secrets(_as_text(value))
    if len(text) > LONGEST:
        text = text[: LONGEST - 1] + "…"
    return _valid_and_without_keys(text)


def whole_text(value: object) -> str:
    """`value` as `stored_text` gives it, but at any length."""
    return _valid_and_without_keys(without_known_secrets(_as_text(value)))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return pydantic_core.to_json(value, fallback=_type_of).decode()
    except Exception:  # circular, or a serializer of the user's raised
        return _type_of(value)


def _valid_and_without_keys(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a lone surrogate is not valid UTF-8
    if "sk-" not in text and "Bearer " not in text:  # far quicker than the pattern's own search
        return text
    return _KEY_SHAPES.sub("[secret]", text)


def masked(text: str) -> str:
    """`text` at its full length, valid and without anything that is known or shaped as a secret."""
    return _valid_and_without_keys(without_environment_secrets(without_known_secrets(text)))


def error_text(error: BaseException) -> str:
    """An error and the line that raised it, without credentials."""
    described = traceback.TracebackException(type(error), error, None)
    described.__notes__ = []  # frameworks add them, and they would come after the message
    *_, last_line = described.format_exception_only()
    text = last_line.strip().removeprefix("fairtrial.core.errors.")
    return f"{stored_text(without_environment_secrets(text))}{_user_location(error)}"


def error_without_message(error: BaseException) -> str:
    """An error's class and the line that raised it. Its message may quote a task or an output."""
    return f"{type(error).__name__}{_user_location(error)}"


def without_environment_secrets(text: str) -> str:
    """`text` without the value of any environment variable that is named like a credential."""
    # This runs for every model call, and the raw variables are far quicker to list than to decode.
    raw_variables = getattr(os.environ, "_data", os.environ)
    for secret in _environment_secrets(tuple(raw_variables.items())):
        text = text.replace(secret, "[secret]")
    return text


@lru_cache(maxsize=1)
def _environment_secrets(_raw_variables: object) -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if name.upper().endswith(_SECRET_ENDINGS) and len(value) >= 8
    ]


def _user_location(error: BaseException) -> str:
    """The innermost line of the user's code in the traceback, or nothing if there is none."""
    location = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if "site-packages" not in file and not file.startswith(_PACKAGE_FOLDER):
            location = f" ({Path(file).name}, line {line})"
    return location


def _type_of(value: object) -> str:
    return f"<{type(value).__name__}>"


def utc_time(unix_seconds: float) -> str:
    return f"{datetime.fromtimestamp(unix_seconds, UTC):%Y-%m-%d %H:%M} UTC"
