"""Formats the result of `stichos search` and `stichos finetune` for the terminal."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from stichos.dashboards.advice import advise_on_time, describe_ties
from stichos.dashboards.formatting import format_accuracy_interval, format_count, format_estimate
from stichos.dashboards.tagger_notes import describe_failure, describe_overlap, describe_raw_score
from stichos.data_prep.storage.paths import parse_location
from stichos.search.config.space import Params, format_params
from stichos.search.layout import SearchLayout
from stichos.search.results.summary import RegisteredModel, Summary
from stichos.search.state.records import RunStatus
from stichos.search.state.tracking_uri import is_server_uri

_Rows = list[tuple[str, str]]


def format_summary(summary: Summary) -> str:
    best, tagger, mlflow, directory = (
        summary["best"],
        summary["tagger"],
        summary["mlflow"],
        parse_location(summary["folder"]),
    )
    settings = format_settings(best["params"], summary["searched"])
    settings += [f"{format_count(best['parameter_count'])} parameters"] if "parameter_count" in best else []
    loss = format_estimate(best["val_loss"], best.get("val_loss_interval"))
    rows = [
        ("Device", summary.get("device") or "not recorded"),
        ("Trials", ", ".join(f"{count} {status}" for status, count in summary["trials"].items())),
        ("Winner" if sum(summary["trials"].values()) > 1 else "Trial", ", ".join([best["trial"], *settings])),
    ]
    if tied := best.get("tied_trials"):
        rows.append(("", describe_ties(tied)))
    rows.append(("Loss", f"{loss} on held-out text, against a unigram loss of {summary['unigram_loss']:.2f}"))
    if "word_loss" in best:
        rows.append(("", f"{format_estimate(best['word_loss'], best.get('word_loss_interval'))} per word"))
    if (final := summary.get("final")) and "epochs" in final:
        rows.append(("", advise_on_time(final["epochs"], final["is_overfitted"], final["doubled_time_loss_reduction"])))
    if final and final["status"] == RunStatus.FAILED:
        rows.append(("", f"The final training failed ({final['reason']}). This is the best model before the failure."))
    if not summary["learned_from_context"]:
        rows.append(("", "The model has learned nothing from context. Give it more text or more time."))
    if tagger:
        rows += [*_list_tagger_rows(tagger), ("", " ".join(f"{word}/{tag}" for word, tag in tagger["example"]))]
    else:
        rows.append(("Tagger", "none, since data.treebank is not set"))
    for index, model in enumerate(mlflow.get("models", {}).values()):
        rows.append(("" if index else "Models", _format_model_uri(model)))
    rows.append(("Results", str(directory)))
    if (report := SearchLayout(directory).report).exists():
        rows.append(("Report", str(report)))
    ui_command = f"{_find_executable()} ui --output {shlex.quote(str(directory.parent))}"
    rows.append(("MLflow", mlflow["tracking_uri"] if is_server_uri(mlflow["tracking_uri"]) else ui_command))
    if link := mlflow.get("comparison"):
        rows.append(("Compare", link))
    return format_rows(rows)


def format_finetune_result(result: dict[str, Any]) -> str:
    rows = [("Device", result["device"]), *_list_tagger_rows(result)]
    rows += [("Model", _format_model_uri(result["registered"]))] if result["registered"] else []
    return format_rows([*rows, ("Results", result["folder"])])


def format_settings(params: Params, settings: list[str]) -> list[str]:
    return [f"{name} {value}" for name, value in format_params(params, settings).items()]


def format_rows(rows: _Rows) -> str:
    return "\n".join(f"{label:<8} {text}" for label, text in rows)


def _list_tagger_rows(scores: dict[str, Any]) -> _Rows:
    label = scores.get("label", "upos")
    label_note = "" if label == "upos" else f" in {label.upper()} ({scores['upos_accuracy']:.2%} in UPOS)"
    score = (
        f"{scores['accuracy']:.2%} of {scores['words']:,} test words{label_note}, "
        f"against {scores['baseline_accuracy']:.2%} for the most frequent tag; {describe_raw_score(scores)}"
    )
    interval = f"The 95% interval is {format_accuracy_interval(scores)}."
    return [
        ("Tagger", score),
        ("", interval),
        *(("", note) for note in (describe_failure(scores), describe_overlap(scores)) if note),
    ]


def _format_model_uri(model: RegisteredModel) -> str:
    if model["is_best"]:
        return f"models:/{model['name']}@best (version {model['version']})"
    return f"models:/{model['name']}/{model['version']}, which does not take @best"


def _find_executable() -> str:
    """`make run` does not activate the virtual environment, so `stichos` may not be on PATH."""
    return "stichos" if shutil.which("stichos") else shlex.quote(str(Path(sys.executable).with_name("stichos")))
