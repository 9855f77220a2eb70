"""Format and preprocessing versions, and every rule that exists only for data from earlier versions."""

from collections.abc import Iterable
from pathlib import Path

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.files import FileSet, get_format_suffix, is_archive

# Increment when the same files and settings would produce different shards, so that caches are rebuilt.
# A stored search keeps the version that it started with.
PREPROCESSING_VERSION = 3


def check_format_version(path: object, stored_version: int, supported_version: int) -> None:
    """Raise InputError if `path` was written in a newer format than this release supports."""
    if stored_version > supported_version:
        raise InputError(
            f"{path} was made by a newer Stichos: its format version is {stored_version}, and this release supports "
            f"up to {supported_version}. Upgrade to open it."
        )


def has_letter_matching(preprocessing_version: int) -> bool:
    """Versions 1 and 2 matched held-out text by whole words only."""
    return preprocessing_version >= 3


def get_fingerprint_version(preprocessing_version: int, has_treebank: bool) -> int:
    """Version 3 changed only treebank matching, so data without a treebank keeps its cache and model name."""
    return 2 if preprocessing_version == 3 and not has_treebank else preprocessing_version


def list_version_1_paths(sources: Iterable[FileSet]) -> list[Path]:
    """Version 1 read only explicitly listed files, archives and plain text."""
    return [
        path
        for source in sources
        for path in source.paths
        if source.is_explicit or is_archive(path) or get_format_suffix(path) in (".txt", ".tess")
    ]
