"""A path in an S3 or Google Cloud Storage bucket, with the subset of `Path` methods that Stichos uses."""

import logging
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from stichos.data_prep.errors import StorageError

_URI_OPTIONS = {
    # Writes a small file in one request instead of three.
    "s3": "allow_delayed_open=true",
    # By default Google's client retries for 15 minutes, even without credentials.
    "gs": "retry_limit_seconds=30",
}
SCHEMES = tuple(_URI_OPTIONS)

RETRY_TIMEOUT_SECONDS = 600
# If a bucket has never responded, a wrong address is more likely than an outage.
_FIRST_CONTACT_TIMEOUT_SECONDS = 20
_INITIAL_DELAY_SECONDS, _MAX_DELAY_SECONDS = 1, 20
# Arrow raises a plain OSError whose message contains the error type of the AWS or Google client.
_TRANSIENT_ERROR = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION|REQUEST_TIMEOUT)\b"
    r"|AWS Error UNKNOWN \(HTTP status (408|429|5\d\d)"
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)\b"
)

_reachable_buckets: set[tuple[str, str]] = set()
logger = logging.getLogger("stichos")


@dataclass(frozen=True)
class BucketPath:
    scheme: str
    key: PurePosixPath
    """The first component is the bucket name."""
    is_retry_enabled: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parent(self) -> "BucketPath":
        return replace(self, key=self.key.parent)

    def exists(self) -> bool:
        return self._get_file_type() != "NotFound"

    def is_dir(self) -> bool:
        return self._get_file_type() == "Directory"

    def is_file(self) -> bool:
        return self._get_file_type() == "File"

    def iterdir(self) -> list["BucketPath"]:
        from pyarrow.fs import FileSelector

        # Only a recursive listing includes the directories of a Google bucket.
        selector = FileSelector(str(self.key), allow_not_found=True, recursive=True)
        infos = self._send_request("list", lambda filesystem: filesystem.get_file_info(selector))
        relative_parts = (PurePosixPath(info.path).relative_to(self.key).parts for info in infos)
        return [self / name for name in {parts[0] for parts in relative_parts if parts}]

    def read_bytes(self) -> bytes:
        def read_object(filesystem: Any) -> bytes:
            with filesystem.open_input_file(str(self.key)) as file:
                return file.read()

        return self._send_request("read", read_object)

    def write_bytes(self, content: bytes) -> None:
        """Atomic: the object becomes visible when its stream is closed."""

        def write_object(filesystem: Any) -> None:
            with filesystem.open_output_stream(str(self.key), compression=None) as stream:
                stream.write(content)

        # On the main thread, KeyboardInterrupt could close the stream early and store an empty object.
        with ThreadPoolExecutor(1) as executor:
            self._send_request("write", lambda filesystem: executor.submit(write_object, filesystem).result())

    def remove_tree(self) -> None:
        is_directory = self.is_dir()

        def delete_object(filesystem: Any) -> None:
            with suppress(FileNotFoundError):
                (filesystem.delete_dir if is_directory else filesystem.delete_file)(str(self.key))

        self._send_request("delete", delete_object)

    def mark_bucket_reachable(self) -> None:
        """Treat connection errors as an outage, not a wrong address: another process has reached this bucket."""
        _reachable_buckets.add(self._bucket)

    @property
    def _bucket(self) -> tuple[str, str]:
        return self.scheme, self.key.parts[0]

    def _get_file_type(self) -> str:
        return self._send_request("read", lambda filesystem: filesystem.get_file_info(str(self.key)).type.name)

    def _send_request[Result](self, action: str, send: Callable[[Any], Result]) -> Result:
        """Transient errors are retried with exponential backoff."""
        timeout = RETRY_TIMEOUT_SECONDS if self._bucket in _reachable_buckets else _FIRST_CONTACT_TIMEOUT_SECONDS
        start_time, delay = time.monotonic(), _INITIAL_DELAY_SECONDS
        while True:
            try:
                result = send(_get_filesystem(*self._bucket))
            except OSError as error:
                elapsed = time.monotonic() - start_time
                if not _TRANSIENT_ERROR.search(str(error)):
                    remedy = "Check the bucket's name, and this machine's credentials."
                    raise StorageError(f"cannot {action} {self}: {error}. {remedy}") from error
                if not self.is_retry_enabled or elapsed >= timeout:
                    if self.is_retry_enabled:
                        _reachable_buckets.discard(self._bucket)  # Shutdown then uses the short timeout.
                    remedy = "Check the network and the service, and run the same command again."
                    raise StorageError(f"cannot {action} {self} after {elapsed:.0f} s: {error}. {remedy}") from error
                if delay == _INITIAL_DELAY_SECONDS:
                    logger.info("Cannot %s %s at present. Retrying for up to %d s.", action, self, timeout)
                time.sleep(random.uniform(delay / 2, delay))
                delay = min(2 * delay, _MAX_DELAY_SECONDS)
            else:
                _reachable_buckets.add(self._bucket)
                return result


@cache
def _get_filesystem(scheme: str, bucket: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"{scheme}://{bucket}?{_URI_OPTIONS[scheme]}")[0]
