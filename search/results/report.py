"""Builds report.html from a search directory, at any point of the search."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import yaml

from stichos.dashboards.intervals import compute_half_width, compute_loss_interval
from stichos.dashboards.mlflow.saved_view import get_local_url
from stichos.dashboards.report.data import Evaluation, Outcome, ReportData, Run, Setting, Table
from stichos.dashboards.report.render import REPORT_SIGNATURE, render_report
from stichos.data_prep.dataset.statistics import CorpusStatistics, build_statistics_tables
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, check_file_replaceable, list_directory, read_json, write_text
from stichos.search.config.space import Dimension, get_short_name
from stichos.search.layout import MLM_EXPORT, TAGGER_EXPORT, SearchLayout
from stichos.search.results.diagnostics import count_trial_parameters, diagnose_training
from stichos.search.results.range_suggestions import suggest_ranges
from stichos.search.results.summary import has_learned_from_context
from stichos.search.results.ties import list_tied_trials
from stichos.search.state.records import (
    COMPARISON_LINK_TAG,
    RunRecord,
    RunStatus,
    Stage,
    describe_devices,
    list_stage_runs,
    resolve_display_statuses,
)
from stichos.search.state.search_directory import SearchDirectory


def rebuild_report(path: Location, target: Location | None) -> Location:
    """Write the report of the search at `path`. It takes no lock, so the search may be running."""
    layout = SearchLayout(path)
    if not layout.state.is_file():
        searches = [child for child in list_directory(path) if SearchLayout(child).state.is_file()]
        raise InputError(f"{path} is not a search directory. Pass one such as {[*searches[-1:], 'runs/NAME'][0]}.")
    if target and target != layout.report:
        check_file_replaceable(target, REPORT_SIGNATURE.encode(), "--output")
    try:
        report_data = load_report_data(SearchDirectory(layout))
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or incomplete ({cause}). Copy the whole directory again.") from error
    write_text(target or layout.report, render_report(report_data))
    return target or layout.report


def write_report(directory: SearchDirectory) -> str:
    html = render_report(load_report_data(directory))
    write_text(directory.layout.report, html)
    return html


@contextmanager
def write_report_on_error(directory: SearchDirectory) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(Exception):  # A report error must not hide the error that stopped the search.
            write_report(directory)
        raise


def load_report_data(directory: SearchDirectory) -> ReportData:
    layout = directory.layout
    # Validating it as a Config would apply today's defaults to a search from an earlier release.
    config = yaml.safe_load(layout.config.read_bytes())
    space = {name: Dimension.model_validate(values) for name, values in config["search"]["space"].items()}
    space = {name: dimension for name, dimension in space.items() if dimension.value_count > 1}
    search = directory.journal.records.get(Stage.SEARCH, RunRecord(Stage.SEARCH, Stage.SEARCH, {}))
    status = RunStatus.FINISHED if directory.is_finished else search.status
    # If the search failed, its open runs were interrupted and did not fail themselves.
    parent = search if search.is_running else replace(search, status=RunStatus.INTERRUPTED)
    records = resolve_display_statuses(directory.journal.records, parent)
    runs = {
        name: _convert_record(record, directory, config["search"]["workers_per_trial"])
        for name, record in records.items()
    }
    for candidate in list_stage_runs(records, Stage.CANDIDATE):
        runs[str(candidate.source)] = replace(runs[str(candidate.source)], dev_accuracy=candidate.best_score)
    trials, candidates, finals, taggers = (
        [runs[record.name] for record in list_stage_runs(records, stage)]
        for stage in (Stage.TRIAL, Stage.CANDIDATE, Stage.FINAL, Stage.TAGGER)
    )
    best = directory.find_best_model(is_finished=status == RunStatus.FINISHED)
    loss, scores = (best.run.best_score, best.run.scores or {}) if best else (None, {})
    unigram_loss = scores.get("unigram_loss") or _find_unigram_loss(search, layout)
    diagnostics = diagnose_training(directory, best) if best and status == RunStatus.FINISHED else None
    scored = [trial for trial in trials if trial.is_scored]
    varied_space = {name: space[name] for name in space if len({trial.params.get(name) for trial in scored}) > 1}
    model, tagger = map(directory.get_exported_run, (MLM_EXPORT, TAGGER_EXPORT))
    corpus_tables = []
    if layout.corpus_statistics.exists():
        corpus_tables = build_statistics_tables(CorpusStatistics.from_file(layout.corpus_statistics))
    link = search.tags.get(COMPARISON_LINK_TAG, "")
    return ReportData(
        name=layout.root.name,
        outcome=Outcome(status),
        updated=max(record.updated for record in records.values()),
        language=config["data"]["language"].replace("other", ""),
        settings=[Setting(name, get_short_name(name), _is_logarithmic(dimension)) for name, dimension in space.items()],
        trials=trials,
        best_trial=runs[best.trial.name] if best else None,
        final=runs[best.final.name] if best and best.final else None,
        later_runs=candidates + finals + taggers,
        loss=loss,
        loss_interval=compute_loss_interval(loss, best.run.group_losses.get("val_loss", [])) if best and loss else None,
        word_loss=(word_loss := scores.get("word_loss")),
        word_loss_interval=word_loss and compute_loss_interval(word_loss, scores["word_group_losses"]),
        tied_trials=list_tied_trials(directory.journal, best.trial) if best else [],
        diagnostics=diagnostics,
        unigram_loss=unigram_loss,
        has_learned=has_learned_from_context(loss, unigram_loss) if loss is not None and unigram_loss else None,
        range_suggestions=suggest_ranges(
            varied_space, best.trial.params, bool(diagnostics and diagnostics.is_overfitted)
        )
        if best
        else [],
        mlm_analysis=model.scores if model else None,
        has_treebank=bool(config["data"]["treebank"]),
        tagger_scores=tagger.scores if tagger else None,
        corpus_tables=[Table(*table) for table in corpus_tables],
        comparison_link=link if link.startswith(("http://", "https://")) else None,
        is_link_local=link.startswith(get_local_url()),
        device=describe_devices(records),
    )


def _find_unigram_loss(search: RunRecord, layout: SearchLayout) -> float | None:
    losses = (point.metrics["unigram_loss"] for point in search.points if "unigram_loss" in point.metrics)
    return next(losses, None) or (read_json(layout.summary).get("unigram_loss") if layout.summary.exists() else None)


def _is_logarithmic(dimension: Dimension) -> bool:
    values = dimension.choice or []
    are_positive_floats = len(values) > 2 and all(isinstance(value, float) and value > 0 for value in values)
    return bool(dimension.loguniform) or (are_positive_floats and max(values) > 10 * min(values))


def _convert_record(record: RunRecord, directory: SearchDirectory, workers_per_trial: int) -> Run:
    is_out_of_time = not record.progress  # Search state 1 stored no reason.
    return Run(
        name=record.name,
        outcome=Outcome.OUT_OF_TIME if record.status == RunStatus.PRUNED and is_out_of_time else Outcome(record.status),
        params=record.params,
        reason=record.reason,
        loss=record.best_score,
        tokens=record.tokens,
        progress=record.progress,
        seconds=record.seconds,
        stage_seconds=record.stage_seconds,
        worker_count=workers_per_trial if record.stage == Stage.TRIAL else record.params.get("workers", 1),
        curve=[Evaluation(point.tokens, point.metrics) for point in record.points],
        parameter_count=count_trial_parameters(directory, record) if record.stage == Stage.TRIAL else None,
        word_loss=record.word_loss,
        predicted_loss=record.predicted_loss,
        score_margin=compute_half_width(record.group_losses.get("word_loss" if record.word_loss else "val_loss", [])),
    )
