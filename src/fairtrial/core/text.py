"""Outputs and errors as text that is safe to store."""

import os
import re
import traceback
from pathlib import Path

import pydantic_core

LONGEST = 4000
_KEY_SHAPES = re.compile(r"\bsk-[\w*-]{12,}|(?<=Bearer )[\w.~+/=-]{12,}")
_SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD")


_hidden: set[str] = set()


def hide(secret: str) -> None:
    """Keep a credential out of all text that is stored from now on."""
    if len(secret) >= 12 and any(map(str.isdigit, secret)):  # not a placeholder like "anything"
        _hidden.add(secret)


def unsecret(text: str) -> str:
    for secret in tuple(_hidden):
        text = text.replace(secret, "[secret]")
    return text


def stored_text(value: object) -> str | None:
    """`value` as at most `LONGEST` characters."""
    if value is None:
        return None
    if not isinstance(value, str):
        try:
            value = pydantic_core.to_json(value, fallback=_type_of).decode()
        except Exception:  # circular, or a serializer of the user's raised
            value = _type_of(value)
    value = unsecret(value)
    text = value if len(value) <= LONGEST else value[: LONGEST - 1] + "…"
    return _KEY_SHAPES.sub("[secret]", text.encode(errors="backslashreplace").decode())


def error_text(error: BaseException) -> str:
    """An error and the line that raised it, without credentials."""
    text = traceback.format_exception_only(error)[-1].strip().removeprefix("fairtrial.core.errors.")
    for name, secret in os.environ.items():
        if name.upper().endswith(_SECRET_ENDINGS) and len(secret) >= 8:
            text = text.replace(secret, "[secret]")
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    package = str(Path(__file__).parents[1])
    own = [
        f" ({Path(code.co_filename).name}, line {line})"
        for code, line in frames
        if "site-packages" not in code.co_filename and not code.co_filename.startswith(package)
    ]
    return f"{stored_text(text)}{own[-1] if own else ''}"


def _type_of(value: object) -> str:
    return f"<{type(value).__name__}>"
