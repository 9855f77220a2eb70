"""The corpora and treebanks under STICHOS_TEST_DATA."""

import os
import sys
from pathlib import Path

from stichos.data_prep.config import DataConfig, Language
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData


def get_data_directory() -> Path:
    if not os.environ.get("STICHOS_TEST_DATA"):
        sys.exit("Set STICHOS_TEST_DATA to a directory with corpora/ and treebanks/. See docs/performance.md.")
    return Path(os.environ["STICHOS_TEST_DATA"]).resolve()


def get_corpus_path(name: str) -> Path:
    return get_data_directory() / "corpora" / f"{name}.tar.xz"


def get_treebank_path(name: str) -> Path:
    return get_data_directory() / "treebanks" / name


def build_tesserae_config(language: Language) -> DataConfig:
    path = get_corpus_path("tesserae-latin" if language == "la" else "tesserae-greek")
    return DataConfig(corpus=[str(path)], language=language)


def prepare_tesserae(language: Language, cache_directory: Path) -> PreparedData:
    return prepare_data(DataInputs.from_config(build_tesserae_config(language)), cache_directory)
