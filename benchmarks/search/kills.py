"""Kill a search's driver or a worker at 20 random times, and compare the results with an uninterrupted search."""

import argparse
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq
from mlflow import MlflowClient

from benchmarks.harness.measurement import STICHOS_COMMAND, open_temporary_directory
from stichos.cluster.environment import disable_telemetry
from stichos.data_prep.storage.paths import read_json
from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage
from stichos.search.state.tracking_uri import get_default_uri

KILL_COUNT = 20
WORKER_KILL_PROBABILITY = 0.3
SEARCH_NAME = "kills"
# The demo, serial and with token budgets, so that it is deterministic.
SEARCH_OVERRIDES = [
    f"name={SEARCH_NAME}",
    "search.trials=8",
    "search.minutes=null",
    "search.concurrent_trials=1",
    "search.budget.tokens=150000",
    "pretrain.hidden_dropout_prob=0.1",
    "final.budget.tokens=800000",
    "tagger.epochs=4",
]
_WORKER_TITLE = re.compile("ray::(RayTrainWorker|.*Trainable)")
_REPORT_LINE = re.compile(r"(\S+) (?:running|finished|pruned).* done ([1-9]\d*)%")
_POLL_INTERVAL_SECONDS = 0.2


class SearchProcess:
    def __init__(self, output_directory: Path) -> None:
        self._output_directory, self._log_file = output_directory, output_directory.with_suffix(".log")
        self._search_directory = output_directory / SEARCH_NAME
        self._driver = self._start_driver()

    def _start_driver(self) -> subprocess.Popen[bytes]:
        command = [*STICHOS_COMMAND, "search", f"output={self._output_directory}", *SEARCH_OVERRIDES]
        with self._log_file.open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def is_running(self) -> bool:
        return self._driver.poll() is None

    def count_reports(self) -> int:
        return len(set(_REPORT_LINE.findall(self._log_file.read_text())))

    def get_current_stage(self) -> str:
        journal = Journal(self._search_directory / "journal")
        journal.load_records()
        latest_run = max(journal.records.values(), key=lambda record: record.started, default=None)
        return "startup" if not latest_run or latest_run.stage == Stage.SEARCH else latest_run.stage

    def kill_worker(self) -> bool:
        """Wait for a worker process and kill it. Return False if the search exits first."""
        while self.is_running:
            with suppress(psutil.Error):
                for process in psutil.Process(self._driver.pid).children(recursive=True):
                    if _WORKER_TITLE.match(" ".join(process.cmdline())):
                        process.kill()
                        return True
            time.sleep(_POLL_INTERVAL_SECONDS)
        return False

    def kill_and_restart_driver(self) -> None:
        self._driver.kill()
        self._driver.wait()
        self._driver = self._start_driver()

    def wait_for_results(self) -> dict[str, Any]:
        if self._driver.wait():
            sys.exit(self._log_file.read_text())
        directory, client = self._search_directory, MlflowClient(get_default_uri(self._output_directory))
        summary = read_json(directory / "summary.json")
        runs = client.search_runs([client.get_run(summary["mlflow"]["run_id"]).info.experiment_id])
        return {
            "trials": pq.read_table(directory / "trials.parquet").drop_columns(["seconds", "run_id"]).to_pylist(),
            "scores": (summary["best"], summary["tagger"]["accuracy"]),
            "weights": [(directory / kind / "model.safetensors").read_bytes() for kind in ("mlm", "tagger")],
            "MLflow runs": sorted((run.info.run_name, run.info.status) for run in runs),
            "MLflow metrics": sorted(
                (run.info.run_name, metric, point.step, point.value)
                for run in runs
                for metric in ("val_loss", "dev_accuracy")
                for point in client.get_metric_history(run.info.run_id, metric)
            ),
            "files": sorted(str(path.relative_to(directory)) for path in directory.rglob("*")),
        }


def record_report_times(search: SearchProcess) -> tuple[list[float], float]:
    """Return 0 followed by the elapsed seconds at each report, and the total duration of `search`."""
    start_time, report_times = time.monotonic(), [0.0]
    while search.is_running:
        report_times += [time.monotonic() - start_time] * (search.count_reports() + 1 - len(report_times))
        time.sleep(_POLL_INTERVAL_SECONDS)
    return report_times, time.monotonic() - start_time


def inject_kills(search: SearchProcess, report_times: list[float], rng: random.Random) -> Counter[str]:
    """Return the kill count by stage and process type. `report_times` are those of the uninterrupted search."""
    kill_counts = Counter[str]()
    for kill_time in sorted(rng.uniform(0, report_times[-1]) for _ in range(KILL_COUNT)):
        # Restarts shift the timeline, so `kill_time` is converted to a delay after the preceding report.
        report_count = sum(report_time <= kill_time for report_time in report_times) - 1
        while search.is_running and search.count_reports() < report_count:
            time.sleep(_POLL_INTERVAL_SECONDS)
        time.sleep(kill_time - report_times[report_count])
        if search.is_running:
            stage = search.get_current_stage()
            if rng.random() < WORKER_KILL_PROBABILITY and search.kill_worker():
                kill_counts[f"{stage}, worker"] += 1
            else:
                search.kill_and_restart_driver()
                kill_counts[f"{stage}, driver"] += 1
    return kill_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=0, help="The seed of the kill times.")
    rng = random.Random(parser.parse_args().seed)
    disable_telemetry()
    with open_temporary_directory() as directory:
        reference_search = SearchProcess(directory / "reference")
        report_times, reference_seconds = record_report_times(reference_search)
        search, start_time = SearchProcess(directory / "killed"), time.monotonic()
        kill_counts = inject_kills(search, report_times, rng)
        actual, expected = search.wait_for_results(), reference_search.wait_for_results()
        print(f"{kill_counts.total()} kills: {dict(kill_counts)}")
        print(f"{time.monotonic() - start_time:.0f} s with kills, {reference_seconds:.0f} s without")
        for name in expected:
            print(f"{name}: {'identical' if actual[name] == expected[name] else 'DIFFERENT'}")
        sys.exit(actual != expected)


if __name__ == "__main__":
    main()
