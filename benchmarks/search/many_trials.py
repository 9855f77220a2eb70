"""Measure the driver's memory, CPU time and disk usage over 200 tiny trials, and time suggestions and snapshots."""

import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness.measurement import STICHOS_COMMAND, measure_median_seconds, open_temporary_directory
from benchmarks.harness.synthetic_data import write_synthetic_data
from stichos.cluster.environment import disable_telemetry
from stichos.search.config.loader import load_config
from stichos.search.state.records import RunRecord, RunStatus, Stage, format_run_name
from stichos.search.tuning.searcher import TrialSearcher
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.runtime.snapshot import load_snapshot

TRIAL_COUNT, REPORTED_TRIAL_COUNTS = 200, (20, 50, 100, 150, 195)
SEARCH_NAME = "many-trials"
SEARCH_OVERRIDES = [
    f"name={SEARCH_NAME}",
    "data.treebank=null",
    f"search.trials={TRIAL_COUNT}",
    "search.minutes=null",
    "search.budget.tokens=10000",
    "search.prune_after=0.25",
    "search.space.hidden_size={quniform: [32, 64, 16]}",
    "final.budget.tokens=1000",
    "final.workers=1",
]
HISTORY_LENGTHS = (200, 2000)
SNAPSHOT_MODEL_SIZES = ((3, 192), (6, 768))


def measure_disk_megabytes(*paths: Path) -> float:
    byte_count = 0
    for file in (file for path in paths for file in [path, *path.rglob("*")]):
        with suppress(FileNotFoundError):
            byte_count += file.stat().st_size
    return byte_count / 1e6


def monitor_search(output_directory: Path) -> None:
    command = [*STICHOS_COMMAND, "search", f"output={output_directory}", *SEARCH_OVERRIDES]
    directory, completed_count, report_count, peak_weights_mb = output_directory / SEARCH_NAME, 0, 0, 0.0
    print("Trials  Reports  Driver MB  Driver CPU s  Peak weights MB  Journal MB  MLflow MB")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        driver = psutil.Process(process.pid)
        for line in process.stderr or []:
            if not line.startswith("  trial-") or "done 0%" in line:
                continue
            report_count += 1
            with suppress(FileNotFoundError):
                weights_mb = measure_disk_megabytes(directory / "checkpoints", directory / "snapshots")
                peak_weights_mb = max(peak_weights_mb, weights_mb)
            if " running" not in line and (completed_count := completed_count + 1) in REPORTED_TRIAL_COUNTS:
                driver_mb, cpu_seconds = driver.memory_info().rss / 1e6, sum(driver.cpu_times()[:2])
                journal_mb = measure_disk_megabytes(directory / "journal")
                mlflow_mb = measure_disk_megabytes(output_directory / "mlflow.db")
                print(
                    f"{completed_count:6}  {report_count:7}  {driver_mb:9.0f}  {cpu_seconds:12.1f}  "
                    f"{peak_weights_mb:15.1f}  {journal_mb:10.2f}  {mlflow_mb:9.2f}",
                    flush=True,
                )
    if process.returncode or completed_count != TRIAL_COUNT:
        sys.exit(f"The search exited with status {process.returncode} after {completed_count}/{TRIAL_COUNT} trials.")


def time_suggestions() -> None:
    config = load_config(["greek-cpu", "data.corpus=unused", "minutes=null", "search.trials=9999"])
    searcher = TrialSearcher(config, {}, failure_loss=20)
    samples = [searcher.suggest(str(index))["params"] for index in range(50)]

    def suggest_trial(records: dict[str, RunRecord]) -> None:
        TrialSearcher(config, records, failure_loss=20).suggest("next")

    for history_length in HISTORY_LENGTHS:
        records = {}
        for number in range(1, history_length + 1):
            name, params = format_run_name(Stage.TRIAL, number), samples[number % len(samples)]
            records[name] = RunRecord(name, Stage.TRIAL, params, status=RunStatus.FINISHED, best_score=number)
        seconds = measure_median_seconds(partial(suggest_trial, records))
        print(f"One suggestion after {history_length} trials: {seconds * 1000:.0f} ms")


def time_snapshots(directory: Path) -> None:
    data = write_synthetic_data(directory / "data", 4096, 1000, 25)
    for layer_count, hidden_size in SNAPSHOT_MODEL_SIZES:
        config = PretrainConfig(num_hidden_layers=layer_count, hidden_size=hidden_size, batch_size=4, init="normal")
        checkpoint, snapshot_file = directory / f"model-{hidden_size}", directory / f"snapshot-{hidden_size}"
        job = PretrainJob(config, data, Budget(tokens=1), checkpoint, config.max_length, snapshot=snapshot_file)
        list(run_pretraining(job))
        snapshot = load_snapshot(snapshot_file)
        assert snapshot
        seconds = measure_median_seconds(partial(snapshot.save_file, snapshot_file))
        print(
            f"{layer_count} × {hidden_size}: checkpoint {measure_disk_megabytes(checkpoint):.0f} MB, "
            f"snapshot {measure_disk_megabytes(snapshot_file):.0f} MB, written in {seconds:.2f} s"
        )


def main() -> None:
    disable_telemetry()
    with open_temporary_directory() as directory:
        monitor_search(directory / "runs")
        time_suggestions()
        time_snapshots(directory)


if __name__ == "__main__":
    main()
