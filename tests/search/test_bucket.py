"""A local S3 server, with MLflow as an HTTP server."""

import json
import os
import sys
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest
from mlflow import MlflowClient

from stichos import Tagger, load_search
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage import bucket
from stichos.data_prep.storage.paths import list_directory, parse_location, write_bytes
from stichos.search.results.report import rebuild_report
from stichos.search.results.status import list_searches, read_search
from stichos.search.state import locking
from stichos.search.state.locking import lock_search_directory
from stichos.search.tracking.bucket_import import import_bucket_searches
from tests.support.processes import (
    find_free_port,
    list_listening_hosts,
    make_user_environment,
    run_in_background,
    run_stichos,
    wait_until,
)
from tests.support.searches import fetch_curves, fetch_search_runs, read_summary, read_trials, start_search

pytestmark = pytest.mark.integration


@pytest.fixture
def output(tmp_path, monkeypatch):
    address = f"http://127.0.0.1:{find_free_port()}"
    variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1", "ENDPOINT_URL": address}
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bucket._get_filesystem.cache_clear()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", address.rpartition(":")[2]]
    with run_in_background(*command, log=tmp_path / "s3.log") as server:
        wait_until(lambda: list_listening_hosts(server))
        urllib.request.urlopen(urllib.request.Request(f"{address}/texts", method="PUT")).close()
        yield parse_location("s3://texts/my runs")


@contextmanager
def start_mlflow_server(directory, port):
    script = f"from stichos.dashboards.mlflow.server import run_server; run_server('sqlite:///mlflow.db', {port})"
    with run_in_background(sys.executable, "-c", script, log=directory / "mlflow.log", cwd=directory) as server:
        wait_until(lambda: list_listening_hosts(server))
        yield


def test_bucket_search_survives_mlflow_outage(output, toy, tmp_path, copy_empty_store):
    copy_empty_store(tmp_path)
    port, directory = find_free_port(), output / "it"
    environment = make_user_environment(tmp_path / "home", MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}")
    overrides = ["name=it", f"output={output}", "search.trials=4", "final.workers=1", "final.budget.tokens=2e4"]
    options = {"cwd": tmp_path, "env": environment}
    with ExitStack() as stack:
        with start_mlflow_server(tmp_path, port):
            search = stack.enter_context(start_search(toy.config, *overrides, **options))
            search.wait_for_line("Starting Ray")
            assert "in use by a running search" in run_stichos("search", toy.config, *overrides, **options).stderr
            search.wait_for_line("trial-00. running")
        search.wait_for_line("MLflow has failed")
        search.wait_for_line("Tagger: fine-tuning")
        stack.enter_context(start_mlflow_server(tmp_path, port))
        assert search.wait_for_exit() == 0
        assert "MLflow is up to date again" in search.log

        client, parent, _ = fetch_search_runs(directory)
        assert parent.info.status == "FINISHED"
        assert len(client.list_artifacts(parent.info.run_id)) == 5
        record = read_summary(directory)["mlflow"]
        assert record["comparison"].startswith(f"http://127.0.0.1:{port}/#/experiments/{parent.info.experiment_id}/")
        assert int(client.get_model_version_by_alias(record["models"]["tagger"]["name"], "best").version) == 1
        assert len(client.search_runs([parent.info.experiment_id])) == 7
        curves = fetch_curves(directory, "train_loss")
        for name, status, curve in curves:
            points = json.loads((directory / "journal" / f"{name}.json").read_bytes())["points"]
            expected = [(tokens, metrics["train_loss"]) for _, tokens, _, metrics in points if "train_loss" in metrics]
            assert curve == expected != [] and status != "RUNNING"
        assert all(client.get_run(row["run_id"]).data.tags["run"] == row["trial"] for row in read_trials(directory))

    assert load_search(f"{output}/it").trials == read_trials(directory)
    assert Tagger(f"{output}/it/tagger").evaluate(toy.treebank / "toy-test.conllu")["accuracy"] > 0.9
    assert [path.name for path in list_directory(directory / "checkpoints")] == [
        read_summary(directory)["best"]["trial"]
    ]
    assert not (directory / "snapshots").exists()
    assert rebuild_report(directory, tmp_path / "copy.html").read_bytes() == (directory / "report.html").read_bytes()
    requests = (tmp_path / "s3.log").read_text().splitlines()
    assert sum("GET" in line and "train.arrow" in line for line in requests) == 1

    for _ in range(2):
        client = MlflowClient(import_bucket_searches(output))
        runs = client.search_runs([client.get_experiment_by_name("stichos").experiment_id])
        assert sorted(run.info.run_name for run in runs) == sorted(["it", *(f"{name} (it)" for name, _, _ in curves)])
    parent_id = next(run.info.run_id for run in runs if run.info.run_name == "it")
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent_id)]


def test_lease_expires_only_without_renewal(output, monkeypatch):
    monkeypatch.setattr(locking, "_LEASE_RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(locking, "_LEASE_EXPIRY_SECONDS", 3)
    write_bytes(output / "it" / ".lock" / "dead", b"7")
    assert [overview.status for overview in list_searches(output)] == ["dead"]
    assert [lease.name for lease in list_directory(output / "it" / ".lock")] == ["dead"]
    with lock_search_directory(output, "it") as layout:
        assert read_search(layout.root).overview.status == "running"
        with pytest.raises(InputError, match="in use"), lock_search_directory(output, "it"):
            pass
        assert len(list_directory(layout.lock)) == 1
    assert list_directory(layout.lock) == []
    with pytest.raises(InputError, match=r"cannot write s3://mistyped/it.*Check the bucket's name"):
        lock_search_directory(parse_location("s3://mistyped"), "it").__enter__()
