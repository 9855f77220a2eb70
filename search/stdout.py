"""A standard output stream that raises StorageError when a write fails."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

from stichos.data_prep.errors import StorageError


class _RawStdout(io.FileIO):
    has_failed = False

    def write(self, content: Any, /) -> int:
        if self.has_failed:  # The interpreter flushes again at exit.
            return len(content)
        try:
            return super().write(content)
        except BrokenPipeError:
            self.has_failed = True
            raise  # Normal after `| head`. Typer exits without a message.
        except OSError as error:
            self.has_failed = True
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(f"cannot write to standard output: {cause}. Redirect it elsewhere.") from error


def open_stdout() -> io.TextIOWrapper:
    """Open standard output as UTF-8, which CoNLL-U and JSON require in every locale."""
    raw = _RawStdout(sys.stdout.fileno(), "w", closefd=False) if sys.stdout else _RawStdout(os.devnull, "w")
    is_line_buffered = raw.isatty() or bool(os.environ.get("PYTHONUNBUFFERED"))
    return io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=is_line_buffered)


def flush_stdout() -> None:
    with suppress(BrokenPipeError):
        sys.stdout.flush()
