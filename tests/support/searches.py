"""Starts searches, and reads their results."""

import itertools
import json
from contextlib import closing, nullcontext

import pyarrow as pa
import pyarrow.parquet as pq
from mlflow import MlflowClient
from ray.tune.schedulers import TrialScheduler

from stichos.search.config.loader import load_config
from stichos.search.execution.placement import plan_resources
from stichos.search.pipeline import run_search
from stichos.search.stages.preview import preview_search
from tests.support.processes import BIN, MonitoredProcess

SHORT_FINAL = ["final.workers=1", "final.budget.tokens=1000"]
TRIALS_ONLY = [*SHORT_FINAL, "data.treebank=null"]
_NODES = [{"CPU": 1}]


class InProcessLauncher:
    """Runs real training without a Ray cluster."""

    def plan_search(self, config, sentinel_file):
        return plan_resources(config, _NODES, sentinel_file), "cpu"

    def wait_for_workers(self, make_placement):
        return make_placement(_NODES)

    def call_on_worker(self, function, placement):
        return function()

    def run_trials(self, runner, searcher, pruner, max_concurrent, recorder, start_final_training):
        for trial_id in map(str, itertools.count()):
            if (suggestion := searcher.suggest(trial_id)) == searcher.FINISHED:
                if attempt := start_final_training():
                    self.run_attempt(attempt)
                return
            name = suggestion["name"]
            recorder.start_attempt(name, suggestion["params"])
            with closing(runner.generate_reports(suggestion)) as reports:
                for report in reports:
                    result = runner.build_result(report)
                    is_pruned = not report.is_last and pruner.decide_pruning(name, result) == TrialScheduler.STOP
                    recorder.record_report(name, report, is_pruned)
                    if is_pruned:
                        break
            searcher.on_trial_complete(trial_id)

    def run_attempt(self, attempt):
        run, runner, recorder = attempt
        recorder.start_attempt(run.name, run.params)
        for report in runner.generate_reports({}):
            recorder.record_report(run.name, report)


def run_search_in_process(*arguments, is_search=True):
    """Take the arguments of `stichos search`, and return the summary."""
    return run_search(load_config(list(map(str, arguments)), is_search), lambda: nullcontext(InProcessLauncher()))


def preview_search_in_process(*arguments):
    return preview_search(load_config(list(map(str, arguments))), lambda: nullcontext(InProcessLauncher()))


def start_search(*arguments, **options):
    return MonitoredProcess(BIN / "stichos", "search", *arguments, **options)


def read_summary(directory):
    return json.loads((directory / "summary.json").read_bytes())


def read_trials(directory):
    return pq.read_table(pa.BufferReader((directory / "trials.parquet").read_bytes())).to_pylist()


def read_deterministic_trials(directory):
    return [row | {"seconds": 0, "run_id": ""} for row in read_trials(directory)]


def assert_same_models(directory, other_directory):
    for kind in ("mlm", "tagger"):
        assert len({(path / kind / "model.safetensors").read_bytes() for path in (directory, other_directory)}) == 1


def list_mlflow_runs(output):
    client = MlflowClient(f"sqlite:///{output / 'mlflow.db'}")
    return client.search_runs([client.get_experiment_by_name("stichos").experiment_id])


def fetch_search_runs(directory):
    """Return the client, the parent run and its children."""
    record = read_summary(directory)["mlflow"]
    client = MlflowClient(record["tracking_uri"])
    parent = client.get_run(record["run_id"])
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{record['run_id']}'")
    return client, parent, children


def fetch_curves(directory, metric):
    """Return each child run's name, status and points in MLflow."""
    client, _, children = fetch_search_runs(directory)
    return sorted(
        (
            run.data.tags["run"],
            run.info.status,
            sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, metric)),
        )
        for run in children
    )
