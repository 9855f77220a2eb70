"""A directory of prepared data: a tokenizer, the shards, a manifest and statistics."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from stichos.data_prep.config import Language, StoredModel
from stichos.data_prep.errors import make_damaged_file_error
from stichos.data_prep.storage import paths
from stichos.data_prep.storage.bucket import BucketPath
from stichos.data_prep.storage.paths import Location

DATASET_FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
_TOKENIZER_FILE = "tokenizer.json"


class Manifest(StoredModel):
    """The content of manifest.json."""

    format_version: int = DATASET_FORMAT_VERSION
    fingerprint: str
    language: Language
    vocab_size: int
    train_tokens: int
    validation_tokens: int
    works: int
    train_words: int
    validation_words: int
    words_dropped_for_tagger: int
    words_dropped_for_validation: int
    validation_works: list[str]
    author_tokens: int | None = None


@dataclass(frozen=True)
class PreparedData:
    directory: Location

    @property
    def train_path(self) -> Path:
        return self._local_directory / "train.arrow"

    @property
    def validation_path(self) -> Path:
        return self._local_directory / "validation.arrow"

    @property
    def author_path(self) -> Path:
        """The author's subset of the training shard. Exists only if `manifest.author_tokens` is set."""
        return self._local_directory / "author.arrow"

    @property
    def tokenizer_path(self) -> Path:
        return self._local_directory / _TOKENIZER_FILE

    @property
    def statistics_path(self) -> Location:
        """Does not exist for preprocessing version 1."""
        return self.directory / "corpus.json"

    @cached_property
    def manifest(self) -> Manifest:
        path, remedy = self.directory / MANIFEST_FILE, f"Delete {self.directory}, which is then prepared again"
        try:
            return Manifest.model_validate(paths.read_json(path, remedy))
        except ValidationError as error:
            raise make_damaged_file_error(path, error, remedy) from error

    @property
    def is_complete(self) -> bool:
        return (self.directory / MANIFEST_FILE).exists()

    @property
    def _local_directory(self) -> Path:
        return self.directory if isinstance(self.directory, Path) else _download_directory(self.directory)

    @contextmanager
    def acquire_build_lock(self) -> Iterator[None]:
        """Block while another process builds `directory`. Buckets have no lock: both builds give the same result."""
        with ExitStack() as stack:
            if isinstance(self.directory, Path):
                try:
                    self.directory.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(self.directory.with_name(f".{self.directory.name}.lock")))
                except OSError as error:
                    raise paths.make_write_error(self.directory.parent, error) from error
                paths.remove_temporary_files(self.directory.parent, f".{self.directory.name}.*")
            yield

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory whose files move to `directory` on success. The manifest is uploaded last."""
        if isinstance(self.directory, Path):
            with paths.open_atomic_path(self.directory) as temporary_directory:
                temporary_directory.mkdir()
                yield temporary_directory
            return
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
            for file in sorted(paths.list_directory(Path(name)), key=lambda file: file.name == MANIFEST_FILE):
                paths.write_bytes(self.directory / file.name, file.read_bytes())


@cache
def _download_directory(directory: BucketPath) -> Path:
    """Download once per node. The copy is keyed by content, since the bucket's data may have been rebuilt."""
    import pooch

    digest = hashlib.sha256(b"".join((directory / name).read_bytes() for name in (MANIFEST_FILE, _TOKENIZER_FILE)))
    local_directory = Path(pooch.os_cache("stichos")) / "shards" / digest.hexdigest()[:16]
    local_data = PreparedData(local_directory)
    with local_data.acquire_build_lock():
        if not local_data.is_complete:
            with local_data.stage_files() as temporary_directory:
                paths.copy_directory(directory, temporary_directory)
    return local_directory
