"""Restricts a directory to one driver: a file lock on a disk, and a renewed lease in a bucket."""

import fcntl
import itertools
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from stichos.data_prep.errors import InputError, StorageError
from stichos.data_prep.storage.bucket import BucketPath
from stichos.data_prep.storage.paths import Location, list_directory, make_write_error, remove_path
from stichos.search.layout import LOCK_FILE, SearchLayout
from stichos.search.state.tracking_uri import ARTIFACTS_DIRECTORY, DATABASE_FILE

_LEASE_RENEWAL_SECONDS = 2.0
_LEASE_EXPIRY_SECONDS = 15.0
_PROBE_TIMEOUT_SECONDS = 30.0

logger = logging.getLogger("stichos")


@contextmanager
def lock_search_directory(output: Location, name: str | None) -> Iterator[SearchLayout]:
    """Lock `output`/`name`, or a new directory if `name` is None. A directory that stays empty is removed."""
    if name in (DATABASE_FILE, ARTIFACTS_DIRECTORY):
        raise InputError(f"name={name} is reserved for MLflow's store. Choose another name.")
    try:
        layout = SearchLayout(output / (name or _reserve_new_name(output)))
    except OSError as error:
        raise InputError(f"output: {make_write_error(error.filename, error)}") from None
    with lock_directory(layout.root, "a running search"):
        yield layout


@contextmanager
def lock_directory(directory: Location, holder: str) -> Iterator[None]:
    """Lock `directory` without blocking. `holder` describes the other process in the error."""
    lock = directory / LOCK_FILE
    with ExitStack() as stack:
        try:
            stack.enter_context(_hold_file_lock(lock) if isinstance(lock, Path) else _hold_lease(lock))
        except Timeout:
            raise InputError(f"{directory} is in use by {holder}. Wait for it, or choose another name.") from None
        except OSError as error:
            raise InputError(f"output: {make_write_error(error.filename, error)}") from None
        yield


def is_directory_locked(directory: Location) -> bool:
    """Whether a live process holds the lock. Nothing is written. A killed driver's lease takes 15 s to rule out."""
    lock = directory / LOCK_FILE
    if isinstance(lock, Path):
        return _is_file_locked(lock)
    if not (initial_counts := _read_renewal_counts(list_directory(lock))):
        return False
    logger.info("Waiting up to %.0f seconds for a renewal of the lease on %s", _LEASE_EXPIRY_SECONDS, directory)
    deadline = time.monotonic() + _LEASE_EXPIRY_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_LEASE_RENEWAL_SECONDS / 4)
        counts = _read_renewal_counts(list_directory(lock))
        if not counts or any(count > initial_counts.get(lease, -1) for lease, count in counts.items()):
            return bool(counts)
    return False


def _is_file_locked(file: Path) -> bool:
    """The probe takes a shared lock, so neither another probe nor a starting driver mistakes it for a driver."""
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except PermissionError:
        raise
    except OSError:  # The lock is held, or the file system lacks flock and the file itself is the lock.
        return True
    return False


def _acquire_file_lock(lock: BaseFileLock) -> AbstractContextManager[object]:
    """Raise Timeout at once if a driver holds `lock`, but wait for `is_directory_locked` to release it."""
    deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    while True:
        try:
            return lock.acquire()
        except Timeout:
            if _is_file_locked(Path(lock.lock_file)) or time.monotonic() > deadline:
                raise
        time.sleep(random.uniform(0, 0.02))


def _reserve_new_name(output: Location) -> str:
    timestamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    if isinstance(output, BucketPath):
        return f"{timestamp}-{secrets.token_hex(2)}"
    output.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        name = timestamp if attempt == 1 else f"{timestamp}-{attempt}"
        with suppress(FileExistsError):
            (output / name).mkdir()
            break
    return name


@contextmanager
def _hold_file_lock(file: Path) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with _acquire_file_lock(FileLock(file, blocking=False)):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)
            with suppress(OSError):
                file.parent.rmdir()


@contextmanager
def _hold_lease(directory: BucketPath) -> Iterator[None]:
    """Write a lease object in `directory`. The lease is acquired if a listing then shows no other."""
    lease = directory / secrets.token_hex(8)
    while True:
        lease.write_bytes(b"0")
        if not (other_leases := [entry for entry in list_directory(directory) if entry != lease]):
            break
        remove_path(lease)
        _wait_for_lease_expiry(other_leases)
    # The renewal loop is its own retry, and storage retries would delay the exit.
    lease, stop_event = replace(lease, is_retry_enabled=False), threading.Event()
    renewal_thread = threading.Thread(target=_renew_lease, args=(lease, stop_event), daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        renewal_thread.join()
        with suppress(StorageError):
            remove_path(lease)


def _wait_for_lease_expiry(leases: list[Location]) -> None:
    """Raise Timeout if one of `leases` is renewed. Renewals are counters, so clock skew does not matter."""
    logger.info("Waiting up to %.0f seconds for another search's lease on this name", _LEASE_EXPIRY_SECONDS)
    initial_counts, deadline = _read_renewal_counts(leases), time.monotonic() + _LEASE_EXPIRY_SECONDS
    while time.monotonic() < deadline:
        time.sleep(random.uniform(0.2, 1))  # Random backoff prevents repeated lease collisions.
        counts = _read_renewal_counts(leases)
        if any(count > initial_counts.get(lease, 0) for lease, count in counts.items()):
            raise Timeout(str(leases[0]))
        if not counts:
            return
    for lease in leases:
        remove_path(lease)


def _read_renewal_counts(leases: list[Location]) -> dict[Location, int]:
    counts = {}
    for lease in leases:
        try:
            counts[lease] = int(lease.read_bytes())
        except StorageError:
            if lease.exists():
                raise
    return counts


def _renew_lease(lease: BucketPath, stop_event: threading.Event) -> None:
    for count in itertools.count(1):
        if stop_event.wait(_LEASE_RENEWAL_SECONDS):
            return
        with suppress(StorageError):
            if not lease.exists():
                logger.error("error: the lease on %s expired, and another search acquired it.", lease.parent.parent)
                os._exit(2)  # Cleanup handlers would write to the other search's journal.
            lease.write_bytes(str(count).encode())
