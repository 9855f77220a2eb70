"""Packages an exported model as an MLflow pyfunc model, which `stichos.serving` loads."""

import os
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array, Object, Property

from stichos.data_prep.dataset.training_index import WORDS_FILE
from stichos.data_prep.storage.paths import Location, copy_files
from stichos.search.layout import MLM_EXPORT, MODEL_CARD_FILE, PACKAGE_DIRECTORY, SCORES_FILE, TAGGER_EXPORT
from stichos.trainables.config import MODEL_FILES

# Other files in an export belong to the user, and may be private.
_PACKAGED_FILES = (*MODEL_FILES, MODEL_CARD_FILE, SCORES_FILE, WORDS_FILE)
# Serving does not need these, and cluster/ may have the user's addresses and account names.
_UNBUNDLED_NAMES = ("cli", "cluster", "dashboards", "search", "__main__.py", "__pycache__")
REQUIREMENTS = (
    "betacode",
    "filelock",
    "huggingface_hub",
    "lxml",
    "mlflow",
    "numpy",
    "pandas",
    "pooch",
    "py-sblgnt",
    "pyarrow",
    "pycountry",
    "pydantic",
    "regex",
    "requests",
    "safetensors",
    "scikit-learn",
    "scipy",
    "tokenizers",
    "torch",
    "transformers",
)


def _build_array_type(**fields: DataType) -> Array:
    return Array(Object([Property(name, data_type) for name, data_type in fields.items()]))


_WORDS_TYPE = _build_array_type(form=DataType.string, upos=DataType.string, confidence=DataType.double)
_GUESSES_TYPE = _build_array_type(gap=DataType.long, text=DataType.string, log_prob=DataType.double)
_OUTPUT_SCHEMAS = {
    MLM_EXPORT: Schema([ColSpec(_GUESSES_TYPE, "guesses")]),
    TAGGER_EXPORT: Schema([ColSpec(_WORDS_TYPE, "words"), ColSpec(DataType.string, "conllu")]),
}


def save_pyfunc_model(export_directory: Location, target: Path, model: Model) -> None:
    """`model.metadata["kind"]` must be `mlm` or `tagger`."""
    os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"  # MLflow would add the uv.lock in the user's working directory.
    with tempfile.TemporaryDirectory(prefix="stichos-model-") as staging_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        kind = (model.metadata or {})["kind"]
        data_path = Path(staging_directory) / kind
        copy_files(
            export_directory, data_path, [name for name in _PACKAGED_FILES if (export_directory / name).is_file()]
        )
        code_path = Path(staging_directory) / "stichos"
        shutil.copytree(PACKAGE_DIRECTORY, code_path, ignore=shutil.ignore_patterns(*_UNBUNDLED_NAMES))
        pyfunc.save_model(
            target,
            loader_module="stichos.serving",
            data_path=str(data_path),
            # Bundled, because pip would resolve a `stichos` requirement to a name that this project does not own.
            code_paths=[str(code_path)],
            mlflow_model=model,
            signature=ModelSignature(Schema([ColSpec(DataType.string)]), _OUTPUT_SCHEMAS[kind]),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
        )
