"""Says whose a file is: Python's, a library's, fairtrial's or the user's."""

import os
import sys
from functools import lru_cache
from types import FrameType
from typing import Literal

Owner = Literal["python", "library", "fairtrial", "user"]

FAIRTRIAL_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STDLIB_FOLDER = os.path.dirname(os.__file__) + os.sep
# These stand between a thread and its work, which is no more fairtrial's for that.
_THREAD_WRAPPERS = os.path.join(
    FAIRTRIAL_FOLDER, "integrations", "metering", "patches", "threads.py"
)
# A launcher such as `pytest` or `fairtrial` is a script in the environment.
_LAUNCHERS = tuple(os.path.join(sys.prefix, folder, "") for folder in ("bin", "Scripts"))


@lru_cache(maxsize=16384)
def owner_of(file: str) -> Owner:
    """The owner of a file, or of the name that stands for one in a code object."""
    if file.startswith("<frozen") or file == _THREAD_WRAPPERS:
        return "python"
    if file.startswith(FAIRTRIAL_FOLDER):
        return "fairtrial"
    if "site-packages" in file or "dist-packages" in file or file.startswith(_LAUNCHERS):
        return "library"
    if file.startswith(_STDLIB_FOLDER):
        return "python"
    return "user"


def caller_of(frame: FrameType) -> FrameType:
    """The innermost frame outside the standard library, which acts only on others' behalf."""
    while frame.f_back is not None and owner_of(frame.f_code.co_filename) == "python":
        frame = frame.f_back
    return frame
