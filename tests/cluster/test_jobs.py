"""`ray job submit` against a real head."""

import shutil
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.search.config.loader import load_config
from tests.support.data import format_as_tei, write_file
from tests.support.heads import list_ray_resources, start_head, submit_job
from tests.support.processes import (
    BIN,
    MonitoredProcess,
    list_listening_hosts,
    list_process_tree,
    read_process_titles,
    run_command,
    wait_until,
)
from tests.support.searches import SHORT_FINAL, list_mlflow_runs, read_summary


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with start_head(tmp_path_factory.mktemp("head")) as head:
        yield head


def has_process(head, *names):
    return any(name in title for title in read_process_titles(head.process).values() for name in names)


def test_job_stop_releases_workers_and_marks_runs_interrupted(head, toy, tmp_path, copy_empty_store):
    copy_empty_store(head.checkout / "runs")
    overrides = ["name=job", "search.workers_per_trial=2", "search.budget.minutes=5", "search.prune_after=0.1"]
    command = ["submit", "--submission-id", "long", "--", "python", "search/run.py", toy.config, *overrides]
    with MonitoredProcess(BIN / "ray", "job", *command, cwd=tmp_path, env=head.environment) as job:
        job.wait_for_line("trial-001 running")
        wait_until(lambda: has_process(head, "RayTrainWorker"))
        start_time = time.monotonic()
        run_command(BIN / "ray", "job", "stop", "long", env=head.environment)
        assert time.monotonic() - start_time < 20
    log = run_command(BIN / "ray", "job", "logs", "long", env=head.environment).stdout
    assert "Stopping the search; the same command with name=job resumes it" in log
    assert "Final training" not in log
    assert {run.data.tags["outcome"] for run in list_mlflow_runs(head.checkout / "runs")} == {"interrupted"}
    wait_until(lambda: {group["state"] for group in list_ray_resources(head, "placement_groups")} == {"REMOVED"}, 30)
    wait_until(lambda: not has_process(head, "RayTrainWorker", "TrainController", "Trainable", "ReportChannel"), 30)


def test_uploaded_job_writes_to_home_directory(head, toy, tmp_path, copy_empty_store):
    upload = shutil.copytree(head.checkout, tmp_path / "upload", symlinks=True, ignore=shutil.ignore_patterns("runs"))
    shutil.copytree(toy.texts, upload / "texts")
    database = copy_empty_store(head.home / "stichos" / "runs")
    overrides = ["name=job", "data.corpus=texts", "search.trials=1", "tagger.epochs=1", *SHORT_FINAL]
    result = submit_job(head, "--working-dir", ".", "--", "python", "search/run.py", toy.config, *overrides, cwd=upload)
    assert result.returncode == 0, result.stdout + result.stderr
    assert read_summary(database.parent / "job")["mlflow"]["tracking_uri"] == f"sqlite:///{database}"
    assert (database.parent / "job" / "tagger" / "model.safetensors").is_file()


def test_job_reads_corpus_files_in_cluster_tasks(head, toy, tmp_path, copy_empty_store):
    for file in toy.texts.iterdir():
        xml = format_as_tei(file.read_text("utf-8"), header="<p>-</p>" * 400_000)
        write_file(tmp_path / "texts" / f"{file.stem}.xml", xml)
    output, corpus = copy_empty_store(tmp_path / "job").parent, f"data.corpus={tmp_path / 'texts'}"
    command = ["--", "stichos", "prepare", toy.config, f"output={output}"]
    result = submit_job(head, *command, corpus, cwd=tmp_path)
    assert "distributing the files over" in result.stdout, result.stdout + result.stderr
    local = prepare_data(DataInputs.from_config(load_config([str(toy.config), corpus]).data), tmp_path / "local")
    assert next(output.glob(".data/*/train.arrow")).read_bytes() == local.train_path.read_bytes()

    invalid = write_file(tmp_path / "invalid.xml", "<TEI>")
    result = submit_job(head, *command, f"data.corpus=[{tmp_path / 'texts'},{invalid}]", cwd=tmp_path)
    assert f"error: {invalid}, line 1" in result.stdout
    assert "Traceback" not in result.stdout


def test_head_binds_loopback_requires_token_and_disables_telemetry(head):
    assert {"127.0.0.1"} <= list_listening_hosts(head.process) <= {"127.0.0.1", "::1"}
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{head.address}/api/jobs/")
    (raylet,) = (process for process in list_process_tree(head.process) if process.name() == "raylet")
    assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert Path(raylet.environ()["HOME"], "ray_bootstrap_config.yaml").is_file()
