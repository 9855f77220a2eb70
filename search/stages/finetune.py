"""`stichos finetune`: the tagger stage on its own, in the calling process."""

import logging
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError, log_skipped_files
from stichos.data_prep.storage.paths import (
    Location,
    copy_directory,
    list_directory,
    read_json,
    resolve_location,
    write_json,
)
from stichos.data_prep.text.noise import guess_language
from stichos.data_prep.treebanks.loading import Treebank, load_treebank
from stichos.search.config.schema import FinetuneConfig
from stichos.search.execution.recorder import open_recorder
from stichos.search.layout import LOCK_FILE, SCORES_FILE, SearchLayout
from stichos.search.results.model_cards import write_standalone_card
from stichos.search.results.summary import RegisteredModel, get_summary_scores
from stichos.search.results.tagger_scores import score_tagger
from stichos.search.state.journal import Journal
from stichos.search.state.locking import lock_directory
from stichos.search.state.records import RunRecord, RunStatus, Stage, format_run_name
from stichos.search.state.retention import delete_stale_checkpoints
from stichos.search.state.search_state import SearchState
from stichos.search.tuning.tagger_search import TaggerSearch
from stichos.trainables.config import TaggerConfig
from stichos.trainables.job import FinetuneJob
from stichos.trainables.models.source import ModelSource

if TYPE_CHECKING:
    from stichos.search.tracking.registry import ModelExport

SCORES_FORMAT_VERSION = 1

logger = logging.getLogger("stichos")


def run_finetune(
    model_name: str,
    treebank_entries: list[str],
    language: Language | None,
    config: FinetuneConfig,
    output: Location,
    runs_directory: Location,
    device: str = "auto",
) -> dict[str, Any]:
    """Write a tagger to `output`, and log it in the MLflow store of `runs_directory`. Returns its scores."""
    _require_empty_directory(output)
    if ratio := config.tagger.self_training or config.tagger.space.get("self_training"):
        raise InputError(f"tagger.self_training needs a corpus, and is {ratio}. Use `stichos search`, or unset it.")
    model = ModelSource.from_address(model_name)
    language = language or model.language
    treebank = load_treebank(treebank_entries, language or "other", config.tagger.label)
    assert treebank
    log_skipped_files(treebank.skipped_files)
    if not language:
        language = guess_language([word for sentence in treebank.train for word in sentence.words])
        logger.info("Detected the language %s. Pass --language to override it.", language)
    model.check_language(language)

    with lock_directory(output, "another command"), tempfile.TemporaryDirectory(prefix="stichos-finetune-") as root:
        _require_empty_directory(output)
        layout, device = SearchLayout(Path(root)), _resolve_device(device)
        model.export_checkpoint(language, layout.mlm)
        journal = Journal(layout.journal)
        params = {"model": model_name, "treebank": treebank_entries, "language": language, "seed": config.seed}
        tags = {"search": f"finetune-{output.name}", "stage": "finetune"}
        journal.save_record(RunRecord(Stage.SEARCH, Stage.SEARCH, params, tags))
        best = _search_taggers(config, treebank, layout, journal, device)
        checkpoint = layout.get_checkpoint(best.name)
        best = journal.save_record(score_tagger(best, checkpoint, treebank, _find_language_model(model), device))
        result = {"format_version": SCORES_FORMAT_VERSION, **get_summary_scores(best), "device": best.device}
        result |= {"params": best.params, "model": model_name, "language": language}
        result["treebanks"] = [counts.to_dict() for counts in treebank.counts]
        copy_directory(checkpoint, output)
        write_json(output / SCORES_FILE, result)
        write_standalone_card(output, best, treebank_entries, treebank, language, model_name, config.seed)

    from stichos.search.tracking.registry import ModelExport

    export = ModelExport.from_tagger(output, best, treebank, language, config.tagger.label)
    registered = _export_to_mlflow(journal, export, resolve_location(runs_directory))
    return result | {"folder": str(output), "registered": registered}


def _require_empty_directory(output: Location) -> None:
    if output.is_file() or any(entry.name != LOCK_FILE for entry in list_directory(output)):
        raise InputError(f"--output {output} is not empty. Pass a new directory.")


def _resolve_device(name: str) -> str:
    from stichos.trainables.runtime.devices import describe_device, select_device

    device = select_device(name)
    logger.info("Device: %s", describe_device(device))
    return str(device)


def _find_language_model(model: ModelSource) -> Location:
    """For a search's tagger/, the pretraining text is recorded with the sibling mlm/."""
    directory = resolve_location(model.directory)
    layout = SearchLayout(directory.parent)
    return layout.mlm if directory == layout.tagger and layout.state.is_file() else model.directory


def _search_taggers(
    config: FinetuneConfig, treebank: Treebank, layout: SearchLayout, journal: Journal, device: str
) -> RunRecord:
    from stichos.search.execution.system_metrics import add_system_metrics
    from stichos.trainables.tagging.finetune import run_finetuning

    search = TaggerSearch(config, read_json(layout.mlm / "config.json"), treebank)
    logger.info("Tagger: fine-tuning on %s sentences", f"{len(treebank.train):,}")
    on_run_end = partial(delete_stale_checkpoints, layout, journal, SearchState())
    with open_recorder(journal, Stage.TAGGER, list(search.space), on_run_end) as recorder:

        def train_tagger(tagger_config: TaggerConfig) -> RunRecord:
            name = format_run_name(Stage.TAGGER, len(journal.list_runs(Stage.TAGGER)) + 1)
            recorder.start_attempt(name, tagger_config.model_dump())
            checkpoint = layout.get_checkpoint(name)
            job = FinetuneJob(tagger_config, treebank.train, treebank.dev, layout.mlm, checkpoint, config.seed, device)
            for report in add_system_metrics(run_finetuning(job)):
                recorder.record_report(name, report)
            return journal.records[name]

        return search.run_trials(train_tagger)


def _export_to_mlflow(journal: Journal, export: "ModelExport", runs_directory: Location) -> RegisteredModel | None:
    from stichos.search.tracking.exporter import MlflowExporter
    from stichos.search.tracking.registry import register_models
    from stichos.search.tracking.store import MlflowStore

    parent = journal.records[Stage.SEARCH]
    parent = replace(parent, status=RunStatus.FINISHED, updated=time.time(), device=export.run.device)
    store = None
    try:
        store = MlflowStore(runs_directory)
        exporter = MlflowExporter(store, parent.key)
        exporter.export_records(parent, *journal.list_runs(Stage.TAGGER))
        return register_models(exporter, [export]).get(export.kind)
    except Exception as error:
        cause = store.describe_error(error) if store else error
        logger.warning("The tagger is saved, but not recorded in MLflow: %s", cause)
        return None
