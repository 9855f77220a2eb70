"""Repairs the results of a search from 0.8.0 or earlier. Format conversions are in `stichos.migrations`.

Those releases exported files from which the training text can be rebuilt, and did not score taggers on raw text or
against the dev baseline. MLflow and torch are imported only when a search needs them.
"""

import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from stichos.data_prep.dataset.training_index import NGRAMS_FILE, WORDS_FILE, TrainingIndex, write_table
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, copy_files, format_json, remove_path, write_bytes
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.schema import Config
from stichos.search.layout import MLM_EXPORT, MODEL_CARD_FILE, TAGGER_EXPORT, SearchLayout
from stichos.search.results.summary import (
    RegisteredModel,
    Summary,
    get_parent_metrics,
    get_summary_scores,
    read_summary,
)
from stichos.search.results.tagger_scores import has_test_scores, score_tagger
from stichos.search.state.locking import lock_search_directory
from stichos.search.state.records import MetricPoint, Stage
from stichos.search.state.search_directory import SearchDirectory

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_CARD_REPLACEMENT = (
    b"the two Parquet files have the training text's\n"
    b"word counts and hashes of its phrases. The model works without them",
    b"`training-words.parquet` has the training text's\nword counts. The model works without it",
)

logger = logging.getLogger("stichos")


def redact_stored_search(config: Config) -> None:
    """Runs before the inputs are validated, so that it also works when the corpus is missing."""
    if not config.name or not (layout := SearchLayout(config.output / config.name)).state.is_file():
        return
    if needs_redaction(layout.mlm):
        with lock_search_directory(config.output, config.name):
            directory = SearchDirectory(layout)
            redact_training_text(layout.mlm)
            if layout.summary.exists():
                _repair_mlflow_record(directory, read_summary(layout.summary))


def needs_redaction(mlm_directory: Location) -> bool:
    """Whether the directory contains n-gram hashes, or a word list in order of first occurrence."""
    index = TrainingIndex(mlm_directory)
    return (mlm_directory / NGRAMS_FILE).is_file() or (
        index.has_word_counts and b"order" not in index.word_counts.schema.metadata
    )


def redact_training_text(mlm_directory: Location) -> None:
    """Sort the word list, and move the n-gram hashes to the parent directory. Safe to repeat after a crash."""
    index, hashes_file = TrainingIndex(mlm_directory), mlm_directory / NGRAMS_FILE
    if index.has_word_counts:
        metadata = {"fingerprint": index.word_counts.schema.metadata[b"fingerprint"].decode()}
        if concordance := index.read_concordance():
            index.write_concordance(concordance.sort_forms(), metadata)
        index.write_word_counts(
            index.word_counts["word"].combine_chunks(), index.word_counts["count"].to_numpy(), metadata
        )
    if (card := mlm_directory / MODEL_CARD_FILE).is_file():
        write_bytes(card, card.read_bytes().replace(*_CARD_REPLACEMENT))
    if hashes_file.is_file():
        write_bytes(mlm_directory.parent / NGRAMS_FILE, hashes_file.read_bytes())
        remove_path(hashes_file)
    logger.info("Removed the data in %s from which its training text could be rebuilt", mlm_directory)


def repair_finished_search(directory: SearchDirectory, treebank: Treebank | None, summary: Summary) -> bool:
    """Rescore the tagger, and update `summary` in place. Returns False if MLflow could not be updated."""
    from stichos.search.results.report import write_report

    layout, journal, tagger = directory.layout, directory.journal, directory.get_exported_run(TAGGER_EXPORT)
    summary.setdefault("device", None)
    if tagger and treebank:
        if not has_test_scores(tagger):
            logger.info("Scoring %s on raw text", layout.tagger)
            tagger = journal.save_record(score_tagger(tagger, layout.tagger, treebank, layout.mlm, "cpu"))
        summary["tagger"] = scores = (summary["tagger"] or {}) | get_summary_scores(tagger)
        add_notes_to_card(layout.tagger, scores)
        search, metrics = journal.records[Stage.SEARCH], get_parent_metrics(summary)
        if not search.points or search.points[-1].metrics != metrics:
            journal.save_record(replace(search, points=(*search.points, MetricPoint(time.time(), 0, 1.0, metrics))))
    return _repair_mlflow_record(directory, summary, write_report(directory))


def add_notes_to_card(tagger_directory: Location, scores: dict[str, Any]) -> None:
    """Insert the new scores instead of rewriting the card, which may have the user's edits."""
    from stichos.dashboards.model_card import render_tagger_notes

    if (card := tagger_directory / MODEL_CARD_FILE).is_file() and b"raw text" not in (content := card.read_bytes()):
        heading, notes = b"## Scores\n\n", render_tagger_notes(scores).encode()
        write_bytes(
            card, content.replace(heading, heading + notes, 1) if heading in content else content + b"\n" + notes
        )


def _repair_mlflow_record(directory: SearchDirectory, summary: Summary, report_html: str | None = None) -> bool:
    """Repair the registered models, and update `summary`. With `report_html`, also export it and the new scores."""
    if not (models := summary["mlflow"].get("models")):
        return True

    from stichos.search.tracking.exporter import MlflowExporter
    from stichos.search.tracking.store import MlflowStore

    layout, records, store = directory.layout, directory.journal.records, None
    try:
        store = MlflowStore(layout.root.parent)
        repaired = repair_model_versions(store.client, directory, models)
        if repaired.keys() != models.keys():
            raise InputError(f"They are not in {store.uri}. Set MLFLOW_TRACKING_URI to the store that has them.")
        summary["mlflow"]["models"] = repaired
        exporter = MlflowExporter(store, directory.state.id)
        exporter.fetch_remote_runs(records)
        if report_html and exporter.get_run_id(search := records[Stage.SEARCH]):
            exporter.export_records(*records.values())
            exporter.log_file(search, layout.summary.name, format_json(summary))
            exporter.log_file(search, layout.report.name, report_html)
    except Exception as error:
        cause = store.describe_error(error) if store else error
        logger.warning("The search's registered models are not repaired yet, so run this command again. %s", cause)
        return False
    return True


def repair_model_versions(
    client: "MlflowClient", directory: SearchDirectory, models: dict[str, RegisteredModel]
) -> dict[str, RegisteredModel]:
    """Repair every version that this search registered. Returns the entries of `models` that the store has."""
    from stichos.search.tracking.exporter import get_record_key
    from stichos.search.tracking.registry import build_score_tags, list_versions, update_best_alias

    # Matched by record key, because a moved search may have new MLflow run ids.
    records_by_key = {record.key: record for record in directory.journal.records.values()}
    layout, repaired = directory.layout, {}
    for kind, model in models.items():
        for version in list_versions(client, model["name"]):
            run = client.get_run(version.run_id) if version.run_id else None
            if not run or not (record := records_by_key.get(get_record_key(run))):
                continue
            if kind == MLM_EXPORT:
                _overwrite_model_files(client, run, f"{kind}/{NGRAMS_FILE}", partial(_write_redacted_files, layout.mlm))
            elif record is directory.get_exported_run(kind):
                for key, value in build_score_tags(kind, record).items():
                    client.set_model_version_tag(version.name, version.version, key, value)
                if (layout.tagger / MODEL_CARD_FILE).is_file():
                    _overwrite_model_files(client, run, f"{kind}/{MODEL_CARD_FILE}", partial(_copy_card, layout.tagger))
            if int(version.version) == model["version"]:
                repaired[kind] = update_best_alias(client, kind, version)
    return repaired


def _copy_card(source: Location, target: Path) -> None:
    copy_files(source, target, [MODEL_CARD_FILE])


def _write_redacted_files(mlm_directory: Location, target: Path) -> None:
    """The hashes are emptied: the model's bundled code requires the file, and some artifact stores cannot delete."""
    copy_files(mlm_directory, target, [WORDS_FILE])
    write_table(target / NGRAMS_FILE, {}, {"hash": np.empty(0, np.int32)})


def _overwrite_model_files(client: "MlflowClient", run: "Run", path: str, write_files: Callable[[Path], None]) -> None:
    """Update each model of `run` whose data has `path`. The run is used because SQL stores omit `model_id`."""
    file = PurePosixPath("data") / path
    for output in run.outputs.model_outputs if run.outputs else []:
        if str(file) in (info.path for info in client.list_logged_model_artifacts(output.model_id, str(file.parent))):
            with tempfile.TemporaryDirectory(prefix="stichos-model-") as staging_directory:
                write_files(Path(staging_directory) / file.parent)
                client.log_model_artifacts(output.model_id, staging_directory)
