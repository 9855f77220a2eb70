"""Operations on local and bucket paths. All file writes are atomic."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from stichos.data_prep.errors import InputError, StorageError, make_damaged_file_error
from stichos.data_prep.storage.bucket import SCHEMES, BucketPath

Location = Path | BucketPath

_TEMPORARY_NAME = re.compile(r"\..+\.[0-9a-f]{32}")
_BUCKET_AND_KEY = re.compile(r"[\w.-]+(/[^?]*)?")


def parse_location(address: str | os.PathLike[str] | Location) -> Location:
    if isinstance(address, BucketPath):
        return address
    scheme, separator, key = os.fspath(address).partition("://")
    if not separator:
        return Path(address)
    # The message omits `address`, which may contain a password.
    if scheme.lower() not in SCHEMES or not _BUCKET_AND_KEY.fullmatch(key):
        raise InputError(
            f"this {scheme}:// address is not a directory, s3://BUCKET/PATH or gs://BUCKET/PATH. "
            "Give credentials and options in the environment."
        )
    return BucketPath(scheme.lower(), PurePosixPath(key))


def resolve_location(location: Location) -> Location:
    """Make a local path absolute, and follow its symbolic links."""
    return location.resolve() if isinstance(location, Path) else location


@contextmanager
def open_atomic_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a flat directory, and rename it to `target` on success.

    A file replaces an existing file. A directory never replaces a non-empty directory.
    """
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            # Without fsync, a power failure could persist the rename but not the content.
            for file in temporary_path.iterdir() if temporary_path.is_dir() else [temporary_path]:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            temporary_path.replace(target)
        finally:
            remove_path(temporary_path)
    except OSError as error:
        raise make_write_error(target, error) from error


def make_write_error(target: Path, error: OSError) -> StorageError:
    cause = os.strerror(error.errno) if error.errno else error
    return StorageError(f"cannot write to {target}: {cause}. Free disk space, or choose another output directory.")


def check_directory_writable(directory: Location) -> None:
    """Raise StorageError early, before a long computation whose result goes to `directory`."""
    probe = directory / f".probe.{uuid.uuid4().hex}"
    write_bytes(probe, b"")
    remove_path(probe)


def check_file_replaceable(file: Location, signature: bytes, option: str) -> None:
    """Raise InputError unless `file` is absent, empty, or contains the `signature` that the same command writes."""
    if not file.exists():
        return
    try:
        is_replaceable = file.is_file() and (not (content := file.read_bytes()) or signature in content)
    except OSError:
        is_replaceable = False
    if not is_replaceable:
        raise InputError(f"{option}: {file} exists, and this command did not write it. Remove it, or name a new file.")


def list_directory(directory: Location) -> list[Location]:
    """Sorted by name, without temporary files. Empty if `directory` does not exist."""
    paths = directory.iterdir() if isinstance(directory, BucketPath) or directory.is_dir() else []
    return sorted((path for path in paths if not _TEMPORARY_NAME.fullmatch(path.name)), key=lambda path: path.name)


def remove_path(location: Location) -> None:
    """Remove a file or a directory tree, if it exists."""
    if isinstance(location, BucketPath):
        location.remove_tree()
    elif location.is_dir():
        shutil.rmtree(location)
    else:
        location.unlink(missing_ok=True)


def remove_files(directory: Location, names: Iterable[str]) -> None:
    """Remove the files in `names`, and `directory` if it becomes empty. Other files belong to the user."""
    if not directory.is_dir():
        return
    existing_names = {path.name for path in list_directory(directory)}
    owned_names = existing_names.intersection(names)
    for path in [directory] if owned_names == existing_names else [directory / name for name in owned_names]:
        remove_path(path)


def remove_temporary_files(directory: Location, pattern: str = "**/.*") -> None:
    """Remove temporary files left by a killed process. No other process may be writing to `directory`."""
    for path in list(directory.glob(pattern)) if isinstance(directory, Path) else []:
        if _TEMPORARY_NAME.fullmatch(path.name):
            remove_path(path)


def copy_directory(source: Location, target: Location) -> None:
    """Copy a flat directory. Existing files in `target` are replaced atomically."""
    copy_files(source, target, [file.name for file in list_directory(source)])


def copy_files(source: Location, target: Location, names: Iterable[str]) -> None:
    for name in names:
        write_bytes(target / name, (source / name).read_bytes())


def write_bytes(target: Location, content: bytes) -> None:
    if isinstance(target, BucketPath):
        target.write_bytes(content)
        return
    with open_atomic_path(target) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(target: Location, text: str) -> None:
    write_bytes(target, text.encode(errors="backslashreplace"))  # `text` may contain a non-UTF-8 file name.


def format_json(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(target: Location, content: object) -> None:
    write_text(target, format_json(content))


def read_json(path: Location, remedy: str = "Restore it from a copy") -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise make_damaged_file_error(path, error, remedy) from error
