"""The inputs of data preparation, and the fingerprint that is the cache key of its output."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from stichos.data_prep.config import DataConfig, Label
from stichos.data_prep.corpus.author import matches_any_pattern
from stichos.data_prep.corpus.overlap import HeldOutText
from stichos.data_prep.dataset.prepared import DATASET_FORMAT_VERSION
from stichos.data_prep.readers.dispatch import CORPUS_SUFFIXES
from stichos.data_prep.readers.sources import resolve_source
from stichos.data_prep.storage.files import FileSet, hash_file
from stichos.data_prep.treebanks.loading import Treebank, load_treebank
from stichos.data_prep.versions import PREPROCESSING_VERSION, get_fingerprint_version, list_version_1_paths


@dataclass(frozen=True)
class DataInputs:
    config: DataConfig
    sources: list[FileSet]
    treebank: Treebank | None
    tokenizer_json: str | None = None
    """A serialized tokenizer to use instead of training one."""
    preprocessing_version: int = PREPROCESSING_VERSION
    excludes_treebank: bool = True
    """False if the treebank was added after pretraining, so that its dev and test text may be in the shards."""

    @classmethod
    def from_config(cls, config: DataConfig, label: Label = "upos") -> "DataInputs":
        sources = [resolve_source(entry, CORPUS_SUFFIXES) for entry in config.corpus]
        return cls(config, sources, load_treebank(config.treebank, config.language, label))

    def replace_config(self, config: DataConfig) -> "DataInputs":
        """Returns `self` if `config` is unchanged, since a copy would hash the corpus again."""
        return self if config == self.config else replace(self, config=config)

    def replace_preprocessing_version(self, preprocessing_version: int, label: Label) -> "DataInputs":
        """Reload the inputs as an earlier release read them, to resume a search that it started."""
        if preprocessing_version == self.preprocessing_version:
            return self
        treebank = load_treebank(self.config.treebank, self.config.language, label, preprocessing_version)
        return replace(self, treebank=treebank, preprocessing_version=preprocessing_version)

    @property
    def held_out(self) -> HeldOutText:
        sentences = self.treebank.dev + self.treebank.test if self.treebank and self.excludes_treebank else []
        return HeldOutText(sentences, self.preprocessing_version)

    def compute_fingerprint(self) -> str:
        version = get_fingerprint_version(
            self.preprocessing_version, has_treebank=bool(self.treebank) and self.excludes_treebank
        )
        settings = self.config.model_dump(exclude={"corpus", "treebank", "author", "author_sentences"})
        if patterns := self.config.author:
            is_author_file = [matches_any_pattern(path, patterns) for source in self.sources for path in source.paths]
            settings["author"] = [patterns, is_author_file, self.config.author_sentences]
        contents: object = [
            [source.member_pattern, self._list_digests(source.paths), _list_directory_ids(source.paths)]
            for source in self.sources
        ]
        if self.tokenizer_json:
            settings["tokenizer"] = self.tokenizer_json
        if version == 1:
            del settings["deduplicate"]
            contents = self._list_digests(list_version_1_paths(self.sources))
        held_out = [" ".join(words) for words in self.held_out.list_segmentations()]
        identity = json.dumps([DATASET_FORMAT_VERSION, version, settings, contents, held_out])
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def _list_digests(self, paths: list[Path]) -> list[tuple[str, str]]:
        """File names are included because they select the reader and the split. Directories are not."""
        return sorted({(path.name, self._file_digests[path]) for path in paths})

    @cached_property
    def _file_digests(self) -> dict[Path, str]:
        return {path: hash_file(path) for source in self.sources for path in source.paths}


def _list_directory_ids(paths: list[Path]) -> list[int]:
    """Encodes which files share a directory, since only such files can be parts of one work."""
    directory_ids: dict[Path, int] = {}
    return [directory_ids.setdefault(path.parent, len(directory_ids)) for path in paths]
