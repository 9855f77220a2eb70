"""Runs the `stichos search` command, and reads the timestamps of its evaluations from MLflow."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient

from benchmarks.harness.corpora import build_tesserae_config
from benchmarks.harness.measurement import STICHOS_COMMAND
from stichos.search.results.summary import Summary


@dataclass(frozen=True)
class TimedEvaluation:
    end_seconds: float
    """Measured from the start of the command."""
    loss: float
    training_seconds: float
    """The time in training steps since the previous evaluation."""
    evaluation_seconds: float


@dataclass(frozen=True)
class TimedRun:
    stage: str
    start_seconds: float
    evaluations: list[TimedEvaluation]

    @property
    def first_step_seconds(self) -> float:
        first = self.evaluations[0]
        return first.end_seconds - first.evaluation_seconds - first.training_seconds


def run_timed_search(output_directory: Path, settings: dict[str, Any]) -> tuple[Summary, list[TimedRun]]:
    """Search on Tesserae Greek. Return the summary, and the runs in order of start time."""
    config_file = output_directory / "timed.yaml"
    data_settings = build_tesserae_config("grc").model_dump(include={"corpus", "language"})
    config_file.write_text(yaml.safe_dump({"output": str(output_directory), "data": data_settings} | settings))
    start_time = time.time()
    result = subprocess.run([*STICHOS_COMMAND, "search", config_file, "--json"], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    summary = json.loads(result.stdout)
    client = MlflowClient(summary["mlflow"]["tracking_uri"])
    parent = client.get_run(summary["mlflow"]["run_id"]).info
    runs = [
        TimedRun(
            child.data.tags["stage"],
            child.info.start_time / 1000 - start_time,
            _fetch_evaluations(client, child.info.run_id, start_time),
        )
        for child in client.search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")
    ]
    return summary, sorted(runs, key=lambda run: run.start_seconds)


def _fetch_evaluations(client: MlflowClient, run_id: str, start_time: float) -> list[TimedEvaluation]:
    histories = (
        sorted(client.get_metric_history(run_id, name), key=lambda metric: metric.step)
        for name in ("val_loss", "tokens_per_second", "evaluation_seconds")
    )
    evaluations, previous_tokens = [], 0
    for loss, throughput, duration in zip(*histories, strict=True):
        end_seconds = loss.timestamp / 1000 - start_time
        training_seconds = (loss.step - previous_tokens) / throughput.value
        evaluations.append(TimedEvaluation(end_seconds, loss.value, training_seconds, duration.value))
        previous_tokens = loss.step
    return evaluations
