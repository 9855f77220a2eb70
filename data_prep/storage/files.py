"""Resolves paths, directories and globs to input files, and reads them through archives and compression."""

import bz2
import fnmatch
import glob
import gzip
import hashlib
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from stichos.data_prep.errors import InputError, SkippedFile, SkipReason

MAX_FILE_BYTES = 2**30
# Limits decompression bombs; real corpora compress about 10:1. Outputs below the byte threshold are exempt.
MAX_EXPANSION_RATIO = 200
_UNCHECKED_EXPANSION_BYTES = 2**26
BLOCK_BYTES = 2**20

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", *(f".tar{suffix}" for suffix in _DECOMPRESSORS))
_DOCUMENTATION_STEMS = {"readme", "license", "licence", "copying", "changelog"}


class InputFile(NamedTuple):
    path: Path
    """For an archive member, the archive appears as a directory in the path."""
    content: bytes
    is_explicit: bool = True
    """Whether the user listed this exact file, in which case a read error is fatal."""


@dataclass(frozen=True)
class FileSet:
    """The files that one entry of `data.corpus` or `data.treebank` resolves to."""

    name: str
    paths: list[Path]
    suffixes: Collection[str]
    is_explicit: bool = False
    unsupported_paths: Collection[Path] = ()
    member_pattern: str = "*"
    """Archive members that do not match this glob are ignored."""

    @property
    def unsupported_files(self) -> list[SkippedFile]:
        return list(map(self._make_unsupported_record, self.unsupported_paths))

    def read_files(self) -> Iterator[InputFile | SkippedFile]:
        """Archives are read in memory and never extracted to disk."""
        for path in self.paths:
            try:
                if is_archive(path):
                    yield from self._read_archive(path)
                else:
                    yield InputFile(path, read_file(path), self.is_explicit)
            except InputError as error:
                if self.is_explicit:
                    raise
                yield SkippedFile(str(path), SkipReason.UNREADABLE, str(error))

    def _read_archive(self, archive: Path) -> Iterator[InputFile | SkippedFile]:
        with _convert_read_errors(archive):
            packed_size, unpacked_size = archive.stat().st_size, 0
            for name, size, open_member in _iterate_members(archive):
                unpacked_size += size
                _check_expansion(archive, packed_size, unpacked_size)
                if _is_ignored(PurePath(name)) or not fnmatch.fnmatch(name, self.member_pattern) or not open_member:
                    continue
                path = archive / name.lstrip("/")
                if get_format_suffix(path) not in self.suffixes:
                    yield self._make_unsupported_record(path)
                    continue
                try:
                    check_unpacked_size(path, size, size)
                    with _convert_read_errors(path):
                        content = read_stream(path, open_member(), size)
                except InputError as error:
                    yield SkippedFile(str(path), SkipReason.UNREADABLE, str(error))
                    continue
                unpacked_size += len(content) - size
                yield InputFile(path, content, is_explicit=False)

    def _make_unsupported_record(self, path: Path) -> SkippedFile:
        message = f"{path} is none of {', '.join(self.suffixes)}. Convert it."
        return SkippedFile(str(path), SkipReason.OTHER_FORMAT, message)


def strip_compression_suffix(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path


def get_format_suffix(path: PurePath) -> str:
    return strip_compression_suffix(path).suffix.lower()


def is_archive(path: PurePath) -> bool:
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES)


def _is_ignored(path: PurePath) -> bool:
    is_hidden = any(part != ".." and part.startswith(".") for part in path.parts)
    return is_hidden or strip_compression_suffix(path).stem.lower() in _DOCUMENTATION_STEMS


def find_files(entry: str, suffixes: Collection[str]) -> FileSet:
    """Resolve a path, directory or glob to a sorted set of files and archives."""
    path = Path(entry)
    name = path.name or entry
    if path.exists() and not path.is_dir():
        return FileSet(name, [path], suffixes, is_explicit=True)
    # A directory name may contain brackets, so `entry` is a glob only if no such path exists.
    matches = [path] if path.exists() else sorted(map(Path, glob.iglob(entry, recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{entry}: no such file or directory. Check the path.")
    visited: set[str] = set()
    found = {file for match in matches for file in _walk_directory(match, visited)}
    found |= {match for match in matches if not match.is_dir() and not _is_ignored(PurePath(match.name))}
    paths = sorted(file for file in found if get_format_suffix(file) in suffixes or is_archive(file))
    if not paths:
        raise InputError(f"{entry} contains no file of these types: {', '.join(suffixes)}. Check the path.")
    return FileSet(name, paths, suffixes, unsupported_paths=sorted(found.difference(paths)))


def _is_output_directory(directory: Path, file_names: Collection[str]) -> bool:
    """A search may store its results and MLflow artifacts inside its own corpus directory."""
    return {"state.json", "config.yaml"} <= set(file_names) or directory.name == "mlartifacts"


def _walk_directory(directory: Path, visited: set[str]) -> Iterator[Path]:
    """Yield every file that is not ignored, following symbolic links to directories once."""
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        if _is_output_directory(Path(parent), file_names) or (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
        else:
            visited.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            yield from (Path(parent, name) for name in file_names if not _is_ignored(PurePath(name)))


def _iterate_members(archive: Path) -> Iterator[tuple[str, int, Callable[[], Any] | None]]:
    """Yield each member's name, size and opener. The opener is None for a directory or link."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            for info in zip_file.infolist():
                yield info.filename, info.file_size, None if info.is_dir() else partial(zip_file.open, info)
    else:
        with tarfile.open(archive) as tar_file:
            for member in tar_file:
                yield member.name, member.size, partial(tar_file.extractfile, member) if member.isfile() else None


def read_file(path: Path) -> bytes:
    with _convert_read_errors(path), path.open("rb") as stream:
        size = path.stat().st_size
        check_unpacked_size(path, size, size)
        return read_stream(path, stream, size)


def hash_file(path: Path) -> str:
    """The SHA-256 digest, or "" if `path` cannot be opened; reading the file reports that error later."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return ""


def read_stream(path: PurePath, stream: IO[bytes], packed_size: int = 0) -> bytes:
    blocks, size = [], 0
    for block in read_blocks(path, stream):
        blocks.append(block)
        size += len(block)
        check_unpacked_size(path, size if strip_compression_suffix(path) == path else packed_size, size)
    return b"".join(blocks)


def read_blocks(path: PurePath, stream: IO[bytes]) -> Iterator[bytes]:
    if decompress := _DECOMPRESSORS.get(path.suffix.lower()):
        stream = decompress(stream)
    return iter(partial(stream.read, BLOCK_BYTES), b"")


def stream_file(path: Path) -> Iterator[bytes]:
    """Yield decompressed blocks. MAX_FILE_BYTES does not apply."""
    with _convert_read_errors(path), path.open("rb") as stream:
        yield from read_blocks(path, stream)


def check_unpacked_size(path: PurePath, packed_size: int, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} contains more than {MAX_FILE_BYTES:,} bytes. Split it into smaller files.")
    _check_expansion(path, packed_size, size)


def _check_expansion(path: PurePath, packed_size: int, size: int) -> None:
    if size > max(_UNCHECKED_EXPANSION_BYTES, packed_size * MAX_EXPANSION_RATIO):
        raise InputError(f"{path} expands to over {MAX_EXPANSION_RATIO} times its size. If it is valid, extract it.")


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    format_errors = (EOFError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
    try:
        yield
    except (OSError, *format_errors) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{path} cannot be read: {cause}. Check the path, and that the file is complete.") from error


def decode_text(
    content: bytes, name: object, encoding: str = "utf-8", hint: str = "Save it as UTF-8.", first_line: int = 1
) -> str:
    """Decode `content`, remove byte-order marks and convert line endings to LF. `hint` ends an error message."""
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{name}, line {line}: the bytes are not {encoding}. {hint}") from None
    if "\0" in text:
        raise InputError(f"{name} has NUL characters, so it is not {encoding} text. {hint}")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
