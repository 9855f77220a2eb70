"""summary.json and trials.parquet."""

import io
from collections import Counter
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from stichos.dashboards.intervals import Interval, compute_accuracy_interval, compute_loss_interval
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.storage.paths import Location, read_json, write_bytes
from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.layout import TAGGER_EXPORT
from stichos.search.planning.cost import count_parameters
from stichos.search.results.diagnostics import count_trial_parameters, diagnose_training
from stichos.search.results.ties import list_tied_trials
from stichos.search.state.records import RunRecord, RunStatus, Stage, describe_devices
from stichos.search.state.search_directory import SearchDirectory
from stichos.search.state.validation import validate_stored_content

FORMAT_VERSION = 1
# Masking leaves 10% of the targets unchanged. Copying them lowers the loss by about this much without any context.
_CONTEXT_FREE_GAIN = 0.6

GetRunId = Callable[[RunRecord], str | None]


class RegisteredModel(TypedDict):
    name: str
    version: int
    is_best: bool


class _MlflowSummary(TypedDict):
    tracking_uri: str
    run_id: str | None
    comparison: NotRequired[str | None]
    models: NotRequired[dict[str, RegisteredModel]]


class _BestSummary(TypedDict):
    trial: str
    params: Params
    val_loss: float
    search_val_loss: float
    val_loss_interval: NotRequired[Interval | None]
    word_loss: NotRequired[float]
    word_loss_interval: NotRequired[Interval | None]
    predicted_loss: NotRequired[float | None]
    parameter_count: NotRequired[int]
    tied_trials: NotRequired[list[str]]


class _FinalSummary(TypedDict):
    status: str
    reason: str | None
    tokens: int
    epochs: NotRequired[float]
    is_overfitted: NotRequired[bool]
    doubled_time_loss_reduction: NotRequired[float | None]


class Summary(TypedDict):
    """The content of summary.json. Keys marked NotRequired were added within format 1."""

    format_version: int
    name: str
    folder: str
    device: NotRequired[str | None]
    searched: list[str]
    unigram_loss: float
    learned_from_context: bool
    best: _BestSummary
    trials: dict[str, int]
    final: NotRequired[_FinalSummary]
    tagger: dict[str, Any] | None
    data: dict[str, Any]
    mlflow: _MlflowSummary


def has_learned_from_context(loss: float, unigram_loss: float) -> bool:
    return loss < unigram_loss - _CONTEXT_FREE_GAIN


def get_summary_scores(tagger: RunRecord) -> dict[str, Any]:
    """Return the scores without the sample sentences, which only the report shows."""
    return {name: value for name, value in (tagger.scores or {}).items() if name != "samples"}


def build_trial_row(directory: SearchDirectory, trial: RunRecord, run_id: str | None) -> dict[str, Any]:
    return {
        "trial": trial.name,
        "val_loss": trial.best_score,
        "parameter_count": count_trial_parameters(directory, trial),
        "status": str(trial.status),
        **{key: getattr(trial, key) for key in ("word_loss", "predicted_loss", "reason", "tokens", "seconds")},
        "run_id": run_id,
        **trial.params,
    }


def write_trials_table(directory: SearchDirectory, get_run_id: GetRunId) -> None:
    rows = [build_trial_row(directory, trial, get_run_id(trial)) for trial in directory.journal.list_runs(Stage.TRIAL)]
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, metadata={"format_version": str(FORMAT_VERSION)}), buffer)
    write_bytes(directory.layout.trials, buffer.getvalue())


def build_summary(
    directory: SearchDirectory,
    config: Config,
    data: PreparedData,
    tracking_uri: str,
    get_run_id: GetRunId,
) -> Summary:
    journal, best = directory.journal, directory.find_best_model(is_finished=True)
    assert best and best.final and best.run.scores and best.run.best_score and best.trial.best_score
    loss, scores, diagnostics = best.run.best_score, best.run.scores, diagnose_training(directory, best)
    assert diagnostics
    unigram_loss = scores["unigram_loss"]
    status_counts = Counter(trial.status for trial in journal.list_runs(Stage.TRIAL))
    tagger_summary: dict[str, Any] | None = None
    if tagger := directory.get_exported_run(TAGGER_EXPORT):
        tagger_summary = get_summary_scores(tagger) | {"dev_accuracy": tagger.best_score, "params": tagger.params}
        tagger_summary |= {"source": tagger.source, "run_id": get_run_id(tagger)}
        tagger_summary["accuracy_interval"] = compute_accuracy_interval(
            tagger_summary["accuracy"], tagger_summary["words"]
        )
    return {
        "format_version": FORMAT_VERSION,
        "name": directory.layout.root.name,
        "folder": str(directory.layout.root),
        "device": describe_devices(journal.records),
        "searched": list(config.search.space),
        "unigram_loss": unigram_loss,
        "learned_from_context": has_learned_from_context(loss, unigram_loss),
        "best": {
            "trial": best.trial.name,
            "params": best.trial.params,
            "val_loss": loss,
            "search_val_loss": best.trial.best_score,
            "val_loss_interval": compute_loss_interval(loss, best.run.group_losses.get("val_loss", [])),
            "word_loss": scores["word_loss"],
            "word_loss_interval": compute_loss_interval(scores["word_loss"], scores["word_group_losses"]),
            "predicted_loss": best.trial.predicted_loss,
            "parameter_count": count_parameters(config.resolve_params(best.trial.params), data.manifest.vocab_size),
            "tied_trials": list_tied_trials(journal, best.trial),
        },
        "trials": {
            status.value: status_counts[status] for status in (RunStatus.FINISHED, RunStatus.PRUNED, RunStatus.FAILED)
        }
        | ({RunStatus.TIMED_OUT.value: count} if (count := status_counts[RunStatus.TIMED_OUT]) else {}),
        "final": {
            "status": str(best.final.status),
            "reason": best.final.reason,
            "tokens": diagnostics.tokens,
            "epochs": diagnostics.epochs,
            "is_overfitted": diagnostics.is_overfitted,
            "doubled_time_loss_reduction": diagnostics.doubled_time_loss_reduction,
        },
        "tagger": tagger_summary,
        "data": data.manifest.to_dict(),
        "mlflow": {"tracking_uri": tracking_uri, "run_id": get_run_id(journal.records[Stage.SEARCH])},
    }


def get_parent_metrics(summary: Summary) -> dict[str, float]:
    metrics = {"best_val_loss": summary["best"]["val_loss"]}
    if word_loss := summary["best"].get("word_loss"):
        metrics["word_loss"] = word_loss
    if scores := summary["tagger"]:
        metrics |= {name: scores[name] for name in ("dev_accuracy", "dev_raw_accuracy")}
        metrics |= {"test_accuracy": scores["accuracy"], "test_raw_accuracy": scores["raw_accuracy"]}
    return metrics


def read_summary(file: Location) -> Summary:
    remedy = "Delete it, and the same command writes it again"
    content = read_json(file, remedy)
    validate_stored_content(Summary, content, file, remedy)
    return content  # The validated copy would drop keys that the user added.
