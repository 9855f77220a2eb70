"""The data stage: resolves the inputs and builds the shards, on the cluster if there is one."""

import logging
from dataclasses import replace
from typing import Any

from stichos.cluster.environment import has_cluster_address
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.dataset.statistics import CorpusStatistics, format_statistics, read_statistics
from stichos.data_prep.errors import InputError, log_skipped_files
from stichos.data_prep.parallel import WorkerPoolFactory, open_process_pool
from stichos.data_prep.storage.paths import Location, read_json
from stichos.search.config.loader import apply_native_recipe
from stichos.search.config.schema import Config, flatten_dict
from stichos.search.layout import DATA_CACHE_DIRECTORY
from stichos.search.state.records import RunStatus
from stichos.search.state.search_directory import SearchDirectory
from stichos.search.state.search_state import DATA_DIGESTS_KEY
from stichos.search.tracking.parent_run import build_parent_record
from stichos.trainables.config import get_source_model_type
from stichos.trainables.models.source import ModelSource

logger = logging.getLogger("stichos")


def resolve_inputs(config: Config) -> tuple[Config, DataInputs, Location | None]:
    """With `start_from`, also apply that model's architecture and tokenizer, and return its cached copy."""
    inputs = DataInputs.from_config(config.data, config.tagger.label)
    if not config.start_from:
        return config, inputs, None
    model, language = ModelSource.from_address(config.start_from), config.data.language
    model.check_language(language)
    if model.is_native_tagger:
        raise InputError(f"start_from={model.name} is a tagger. Pass a search's mlm directory.")
    if model.language and not get_source_model_type(model.config_json):
        config = apply_native_recipe(config)
    cached = config.output / DATA_CACHE_DIRECTORY / f"model-{language}-{model.digest}"
    if not all((cached / name).is_file() for name in model.list_files()):
        model.export_checkpoint(language, cached)
    inputs = replace(inputs, tokenizer_json=(cached / "tokenizer.json").read_bytes().decode())
    return config.apply_architecture(read_json(cached / "config.json")), inputs, cached


def run_data_stage(
    directory: SearchDirectory, config: Config, inputs: DataInputs
) -> tuple[dict[int, PreparedData], CorpusStatistics | None]:
    """Return the data by the searched `vocab_size`, or under 0, and the statistics of the largest vocabulary."""
    data, statistics = load_search_data(directory, config, inputs)
    if statistics:
        logger.info("%s\n", format_statistics(statistics))
    cache, sizes = config.output / DATA_CACHE_DIRECTORY, sorted(config.searched_vocab_sizes)
    datasets = {
        size: prepare_data(resize_vocabulary(inputs, size), cache, _select_worker_pool()) for size in sizes[:-1]
    }
    return datasets | {max(sizes, default=0): data}, statistics


def resize_vocabulary(inputs: DataInputs, vocab_size: int) -> DataInputs:
    return inputs.replace_config(inputs.config.model_copy(update={"vocab_size": vocab_size}))


def load_search_data(
    directory: SearchDirectory, config: Config, inputs: DataInputs
) -> tuple[PreparedData, CorpusStatistics | None]:
    """Return the shards that the search started with, since its checkpoints have their tokenizer."""
    if directory.state.data_recipe > 1:
        return _build_data(config, inputs)
    # Preprocessing version 1 cannot be rebuilt, and has no corpus statistics.
    data = PreparedData(config.output / DATA_CACHE_DIRECTORY / directory.state.settings[DATA_DIGESTS_KEY][0])
    if not data.directory.exists():
        raise InputError(
            f"{directory.layout.root} was started on {data.directory}, which is missing and cannot be rebuilt. "
            "Restore that directory, or choose another name."
        )
    return data, None


def run_standalone_data_stage(config: Config) -> tuple[CorpusStatistics, dict[str, Any]]:
    """Build the data and log it as its own MLflow run. Also returns the locations of the data and the run."""
    config, inputs, _ = resolve_inputs(config)
    data, statistics = _build_data(config, inputs)

    from stichos.search.tracking.exporter import MlflowExporter
    from stichos.search.tracking.store import MlflowStore

    params = flatten_dict(config.to_stored_dict()["data"], "data.")
    record = build_parent_record(f"prepare-{config.name or statistics.fingerprint}", params, data, statistics)
    record = replace(record, status=RunStatus.FINISHED, tags=record.tags | {"stage": "prepare"})
    exporter = MlflowExporter(MlflowStore(config.output), record.key)
    exporter.export_records(record)
    mlflow = {"tracking_uri": exporter.store.uri, "run_id": exporter.get_run_id(record)}
    return statistics, {"folder": str(data.directory), "mlflow": mlflow}


def _build_data(config: Config, inputs: DataInputs) -> tuple[PreparedData, CorpusStatistics]:
    data = prepare_data(inputs, config.output / DATA_CACHE_DIRECTORY, _select_worker_pool())
    statistics = read_statistics(data, inputs)
    log_skipped_files(statistics.skipped_files)
    return data, statistics


def _select_worker_pool() -> WorkerPoolFactory:
    if not has_cluster_address():
        return open_process_pool
    from stichos.search.execution.connection import open_cluster_pool

    return open_cluster_pool
