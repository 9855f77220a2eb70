"""Resolves a pretrained model from a directory, a bucket URI or a Hugging Face Hub id. Imports torch lazily."""

import hashlib
import json
import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from stichos.data_prep.config import Language
from stichos.data_prep.errors import DamagedFileError, InputError
from stichos.data_prep.languages import are_languages_compatible
from stichos.data_prep.storage.files import hash_file
from stichos.data_prep.storage.paths import Location, list_directory, parse_location, read_json, write_bytes, write_json
from stichos.trainables.config import MODEL_FILES

_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# Excludes pickles and code.
_ALLOW_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]

logger = logging.getLogger("stichos")


def is_hub_id(name: str) -> bool:
    """An existing local path takes precedence."""
    return bool(_HUB_ID_PATTERN.fullmatch(name)) and not Path(name).exists()


@dataclass(frozen=True)
class ModelSource:
    name: str
    directory: Location
    config_json: dict[str, Any]

    @classmethod
    def from_address(cls, address: str | os.PathLike[str] | Location) -> Self:
        directory = (
            _download_model(address) if isinstance(address, str) and is_hub_id(address) else parse_location(address)
        )
        name = address if isinstance(address, str) else str(directory)
        if not (directory / "config.json").is_file():
            raise InputError(f"{name} has no config.json. Pass a model directory or a Hugging Face Hub id.")
        try:
            source = cls(name, directory, dict(read_json(directory / "config.json")))
        except (DamagedFileError, ValueError, TypeError):
            raise InputError(f"{name} is damaged: config.json is not a JSON object. Restore it from a copy.") from None
        if not (source.language or isinstance(directory, Path)):
            raise InputError(f"{name} is not a Stichos model, so it cannot be loaded from a bucket. Download it.")
        return source

    @property
    def language(self) -> Language | None:
        """None for an external model."""
        return self.config_json.get("stichos", {}).get("language")

    @property
    def is_native_tagger(self) -> bool:
        return bool(self.language) and "RobertaForTokenClassification" in self.config_json.get("architectures", [])

    @cached_property
    def digest(self) -> str:
        paths = [path for path in list_directory(self.directory) if any(map(Path(path.name).match, _ALLOW_PATTERNS))]
        digests = [
            hash_file(path) if isinstance(path, Path) else hashlib.sha256(path.read_bytes()).hexdigest()
            for path in paths
        ]
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]

    def list_files(self) -> dict[str, Location]:
        """Return the files that `export_checkpoint` copies for a Stichos model, by output name."""
        from stichos.data_prep.dataset.training_index import NGRAMS_FILE, TrainingIndex

        ngram_file = TrainingIndex(self.directory).find_ngrams_file() if self.language else None
        return {name: self.directory / name for name in MODEL_FILES} | ({NGRAMS_FILE: ngram_file} if ngram_file else {})

    def check_language(self, language: Language) -> None:
        if self.language and not are_languages_compatible(self.language, language):
            raise InputError(f"{self.name} is a model for the language {self.language}, not {language}. Use another.")

    def export_checkpoint(self, language: Language, output_directory: Location) -> None:
        """Copy a Stichos model, or convert an external one."""
        if self.language:
            from stichos.trainables.models.checkpoint import Checkpoint

            Checkpoint.from_directory(self.directory)  # Validate first, so that a damaged model is never cached.
            for name, path in self.list_files().items():
                write_bytes(output_directory / name, path.read_bytes())
            if self.language != language:  # One of the two is `other`. A tagger inherits the copy's language.
                metadata = self.config_json["stichos"] | {"language": language}
                write_json(output_directory / "config.json", self.config_json | {"stichos": metadata})
        else:
            from stichos.trainables.models.huggingface import convert_model

            assert isinstance(self.directory, Path)
            logger.info("Model: converting %s", self.name)
            convert_model(self.name, self.directory, language, output_directory)


def _download_model(hub_id: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import snapshot_download

    logger.info("Model: fetching %s from the Hugging Face Hub", hub_id)
    try:
        return Path(snapshot_download(hub_id, allow_patterns=_ALLOW_PATTERNS, ignore_patterns=["*/*"]))
    except Exception as error:  # The errors of huggingface_hub and of its HTTP client have no common base class.
        raise InputError(
            f"{hub_id} is not a directory, and the download from the Hugging Face Hub failed ({type(error).__name__}). "
            "Check the model id and the network connection."
        ) from error
