"""Opens a finished search without training, and updates the paths that a move invalidated."""

import copy
import logging

from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, parse_location, write_json
from stichos.search.config.schema import Config
from stichos.search.layout import MLM_EXPORT
from stichos.search.results.summary import Summary, read_summary
from stichos.search.stages.data import load_search_data, resize_vocabulary
from stichos.search.stages.repair import repair_finished_search
from stichos.search.state.search_directory import SearchDirectory
from stichos.search.state.tracking_uri import get_default_uri

logger = logging.getLogger("stichos")


def reopen_search(
    directory: SearchDirectory, config: Config, inputs: DataInputs, start_model: Location | None
) -> Summary:
    from stichos.search.tracking.relocation import relocate_default_store

    relocate_default_store(config.output)
    layout, state = directory.layout, directory.state
    stored_summary = read_summary(layout.summary)
    summary = copy.deepcopy(stored_summary)
    if summary["mlflow"]["tracking_uri"] == get_default_uri(parse_location(summary["folder"]).parent):
        summary["mlflow"]["tracking_uri"] = get_default_uri(config.output)
    summary["name"], summary["folder"] = layout.root.name, str(layout.root)
    if state.needs_repair or state.directory != str(layout.root):
        directory.save_changes(config)
    if not (training_index := TrainingIndex(layout.mlm)).has_ngram_hashes:
        try:
            run = directory.get_exported_run(MLM_EXPORT)
            inputs = resize_vocabulary(inputs, (run.params if run else {}).get("vocab_size", config.data.vocab_size))
            training_index.write_index(load_search_data(directory, config, inputs)[0], start_model)
        except InputError as error:
            logger.warning("Cannot record the training text of %s: %s", layout.mlm, error)
    is_repaired = state.needs_repair and repair_finished_search(directory, inputs.treebank, summary)
    if summary != stored_summary:
        write_json(layout.summary, summary)
    if is_repaired:
        state.needs_repair = False
        directory.save_state()
    return summary
