"""The last stage: writes the summary, the model cards and the report, and registers the models."""

import logging
import time
from dataclasses import replace

from stichos.data_prep.storage.paths import format_json, write_json
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.layout import MLM_EXPORT, TAGGER_EXPORT
from stichos.search.results.model_cards import write_search_cards
from stichos.search.results.report import write_report
from stichos.search.results.summary import (
    RegisteredModel,
    Summary,
    build_summary,
    get_parent_metrics,
    write_trials_table,
)
from stichos.search.stages.context import SearchContext
from stichos.search.stages.repair import add_notes_to_card, repair_model_versions
from stichos.search.state.records import MetricPoint, RunStatus, Stage
from stichos.search.tracking.registry import ModelExport, register_models

_MLFLOW_TIMEOUT_SECONDS = 60

logger = logging.getLogger("stichos")


def finalize_search(context: SearchContext, treebank: Treebank | None) -> Summary:
    """If MLflow is unavailable, the search stays incomplete, and the same command completes it later."""
    directory, layout, tracker, exporter = context.directory, context.layout, context.tracker, context.tracker.exporter
    is_exported = tracker.flush()
    if not is_exported:
        logger.info("Waiting up to %d seconds for MLflow", _MLFLOW_TIMEOUT_SECONDS)
        is_exported = tracker.flush(_MLFLOW_TIMEOUT_SECONDS)
    write_trials_table(directory, exporter.get_run_id)
    mlm = directory.get_exported_run(MLM_EXPORT)
    assert mlm
    data = context.get_data(mlm.params)
    summary = build_summary(directory, context.config, data, exporter.store.uri, exporter.get_run_id)
    write_search_cards(layout, context.config, summary, treebank, directory.get_exported_run(TAGGER_EXPORT))
    if directory.state.needs_repair and summary["tagger"]:
        add_notes_to_card(layout.tagger, summary["tagger"])

    models: dict[str, RegisteredModel] = {}

    def register_exports() -> None:
        models.update(register_models(exporter, _list_exports(context, treebank)))
        if directory.state.needs_repair:
            models.update(repair_model_versions(exporter.store.client, directory, models))

    is_exported = is_exported and tracker.try_request(register_exports)
    summary["mlflow"].update({"comparison": exporter.comparison_link, "models": models})
    write_json(layout.summary, summary)

    search = context.journal.records[Stage.SEARCH]
    context.journal.save_record(
        replace(
            search,
            status=RunStatus.FINISHED,
            updated=time.time(),
            device=summary["device"],
            points=(*search.points, MetricPoint(time.time(), 0, 1.0, get_parent_metrics(summary))),
            files=search.files | {layout.summary.name: format_json(summary)},
        )
    )
    html = write_report(directory)
    directory.state.is_complete = (
        is_exported
        and tracker.flush(_MLFLOW_TIMEOUT_SECONDS)
        and tracker.try_request(lambda: exporter.log_file(search, layout.report.name, html))
    )
    if directory.state.is_complete:
        directory.state.needs_repair = False
    else:
        logger.warning("The MLflow export is incomplete. When MLflow is available, run the same command again.")
    directory.save_state()
    return summary


def _list_exports(context: SearchContext, treebank: Treebank | None) -> list[ModelExport]:
    config, layout = context.config, context.layout
    mlm, tagger = map(context.directory.get_exported_run, (MLM_EXPORT, TAGGER_EXPORT))
    assert mlm
    exports = [ModelExport.from_language_model(layout.mlm, mlm, context.get_data(mlm.params), config.validation_length)]
    if treebank and tagger:
        language, label = config.data.language, config.tagger.label
        exports.append(ModelExport.from_tagger(layout.tagger, tagger, treebank, language, label))
    return exports
