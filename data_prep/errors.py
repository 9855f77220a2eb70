"""Errors caused by user input rather than by bugs, and the record of a skipped file."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

_MAX_LISTED_FILES = 20


class InputError(Exception):
    """Invalid user input. The message names the file or key, the cause and the remedy."""


class StorageError(InputError):
    """A disk or bucket operation failed. Previously stored data is intact."""


class DamagedFileError(InputError):
    """A stored file is truncated or is not in the expected format."""


class SkipReason(StrEnum):
    """The values are stored in corpus.json. The order is the priority in `make_no_usable_text_error`."""

    UNREADABLE = "unreadable"
    OTHER_LANGUAGE = "other language"
    TRANSLATION = "translation"
    NO_TEXT = "no text"
    METADATA = "metadata"
    OTHER_FORMAT = "other format"
    NOT_FOR_TRAINING = "not for training"


@dataclass(frozen=True)
class SkippedFile:
    file: str
    reason: SkipReason
    message: str
    """The user-facing explanation, which includes the file name."""


class NotCorpusTextError(InputError):
    """The file is valid but is not corpus text, so it is skipped even if the user listed it explicitly."""

    def __init__(self, reason: SkipReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@contextmanager
def add_text_number_to_errors(index: int) -> Iterator[None]:
    """Prefix an InputError's message with the 1-based number of the text at `index`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"text {index + 1}: {error}") from None


def make_damaged_file_error(path: object, cause: object, remedy: str = "Restore it from a copy") -> DamagedFileError:
    first_line = str(cause).partition("\n")[0]
    return DamagedFileError(f"{path} is damaged ({first_line}). {remedy}.")


def make_no_usable_text_error(key: str, skipped_files: Sequence[SkippedFile]) -> InputError:
    """The message quotes the skipped file that the user most likely expected to be read."""
    if not skipped_files:
        return InputError(f"{key} contains no words. Check that its files are not empty.")
    most_relevant = min(skipped_files, key=lambda file: list(SkipReason).index(file.reason))
    others = f" (and {len(skipped_files) - 1:,} more files were skipped)" if len(skipped_files) > 1 else ""
    return InputError(f"{key} has no usable text{others}: {most_relevant.message}")


def format_skipped_files(files: Sequence[SkippedFile], max_listed: int | None = _MAX_LISTED_FILES) -> Iterator[str]:
    """Yield one line per unexpectedly skipped file, up to `max_listed`, then the counts by reason."""
    expected_reasons = (SkipReason.METADATA, SkipReason.OTHER_FORMAT, SkipReason.TRANSLATION)
    unexpected = [file for file in files if file.reason not in expected_reasons]
    for file in sorted(unexpected, key=lambda file: file.reason != SkipReason.UNREADABLE)[:max_listed]:
        yield f"Left out: {file.message}"
    if counts := Counter(file.reason for file in files):
        yield "Files left out: " + ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())


def log_skipped_files(files: Sequence[SkippedFile]) -> None:
    for line in format_skipped_files(files):
        logging.getLogger("stichos").info("%s", line)
