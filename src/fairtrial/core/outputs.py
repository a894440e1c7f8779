"""Standard output and error that outlive their reader.

When a terminal is closed or the end of a pipe exits, each later write raises. An agent's `print`
would then crash its run, and the config would be blamed. Libraries that meet the error exit with
status 1, which here means a failed proof. So in fairtrial's own processes such output is dropped.
"""

import errno
import io
import sys
from typing import Any, TextIO


class _ForgivingFile(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = self.isatty()

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            terminal_is_closed = self._is_terminal and error.errno == errno.EIO
            if terminal_is_closed or error.errno == errno.EPIPE:
                return len(data)
            raise  # such as a full disk, where somebody does want the output


def drop_unread_output() -> None:
    """Replace `sys.stdout` and `sys.stderr` with streams that do not raise once nobody reads."""
    if sys.platform != "win32":  # whose console is no plain file
        sys.stdout = _forgiving(sys.stdout)
        sys.stderr = _forgiving(sys.stderr)


def _forgiving(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.flush()
    file = _ForgivingFile(stream.fileno())
    return io.TextIOWrapper(
        file if stream.write_through else io.BufferedWriter(file),  # as under `python -u`
        encoding=stream.encoding,
        errors=stream.errors,
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )
