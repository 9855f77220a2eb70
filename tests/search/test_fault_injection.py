"""Searches whose real processes are killed, interrupted or run out of memory or disk."""

import json
import mmap
import os
import re
import signal
import sys

import psutil
import pytest
import torch

from stichos.search.execution.recorder import Recorder
from tests.support.processes import list_process_tree, list_surviving_processes, make_user_environment, run_stichos
from tests.support.searches import (
    SHORT_FINAL,
    TRIALS_ONLY,
    assert_same_models,
    fetch_curves,
    fetch_search_runs,
    list_mlflow_runs,
    read_deterministic_trials,
    read_summary,
    read_trials,
    run_search_in_process,
    start_search,
)

pytestmark = pytest.mark.integration

TUNE_ACTOR_TITLE = "ray::.*Trainable"
GIB = 2**30
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def options(tmp_path, copy_empty_store):
    copy_empty_store(tmp_path / "runs")
    return {"cwd": tmp_path, "env": make_user_environment(tmp_path / "home")}


@requires_linux
def test_faults_in_every_stage_do_not_change_results(ray_search, options, tmp_path):
    reference, directory, attempts = ray_search.directory, tmp_path / "runs" / "it", []

    def start_attempt():
        attempts.append(start_search(reference / "config.yaml", "name=it", "output=runs", **options))
        return attempts[-1]

    with start_attempt() as search:
        search.wait_for_line("Data: looking for repeats")
        search.kill_driver()
    with start_attempt() as search:
        search.wait_for_line("trial-003 running")
        search.find_worker(TUNE_ACTOR_TITLE).kill()
        search.wait_for_line("lost a worker")
        search.wait_for_line("trial-005 running: done")
        search.kill_driver()
    with start_attempt() as search:
        search.wait_for_line("trial-00. (finished|pruned)")
        # The file size limit simulates a full disk: the worker's next snapshot is truncated.
        search.find_worker(TUNE_ACTOR_TITLE).rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
        assert search.wait_for_exit() == 2
        assert re.fullmatch(r"error: cannot write to .*safetensors: File too large\. .*", search.log.splitlines()[-1])
    with start_attempt() as search:
        search.wait_for_line("final running: done 17%")
        search.find_worker("RayTrainWorker").kill()
        search.wait_for_line("final lost a worker")
        search.wait_for_line("final running: done 67%")
        search.kill_driver()
        assert (directory / "snapshots" / "final" / "snapshot.safetensors").exists()
    with start_attempt() as search:
        search.wait_for_line("tagger running: done 25%")
        search.kill_driver()
    with start_attempt() as search:
        assert search.wait_for_exit() == 0

    assert read_deterministic_trials(directory) == read_deterministic_trials(reference)
    assert read_summary(directory)["best"] == read_summary(reference)["best"]
    assert_same_models(directory, reference)
    for metric in ("val_loss", "train_loss"):
        assert fetch_curves(directory, metric) == fetch_curves(reference, metric)
    assert len(list_mlflow_runs(directory.parent)) == 11
    assert fetch_search_runs(directory)[1].info.status == "FINISHED"
    log = "".join(attempt.log for attempt in attempts)
    for match in re.finditer(r"(\S+) (finished|pruned)", log):
        assert f"{match[1]} running" not in log[match.end() :]
    assert {path.name for path in directory.iterdir()} == {path.name for path in reference.iterdir()}
    assert not list(directory.rglob(".*"))


def test_time_limit_ends_trials_and_sigint_stops_final_training(toy, options, tmp_path):
    limits = ["search.trials=1000", "search.minutes=0.1", "search.budget.tokens=1e9", "final.budget.minutes=0.2"]
    arguments, directory = [toy.config, "name=it", *limits], tmp_path / "runs" / "it"
    with start_search(*arguments, **options, start_new_session=True) as search:
        search.wait_for_line("Starting Ray")
        assert "in use by a running search" in run_stichos("search", *arguments, **options).stderr
        search.wait_for_line("final running: done [1-9]")
        descendants = list_process_tree(search.process)[1:]
        os.killpg(search.process.pid, signal.SIGINT)
        assert search.process.wait(30) == search.wait_for_exit() == 130
        assert list_surviving_processes(descendants) == []
    assert "Stopping the search; the same command with name=it resumes it" in search.log
    assert "Tagger" not in search.log and "Traceback" not in search.log
    assert "RUNNING" not in {run.info.status for run in list_mlflow_runs(directory.parent)}
    assert '"status">Stopped' in (directory / "report.html").read_text()
    trials = read_trials(directory)
    assert {trial["reason"] for trial in trials} == {"search.minutes ran out"}

    # The settings of unfinished stages may change.
    run_search_in_process(*arguments, f"output={directory.parent}", *SHORT_FINAL, "tagger.epochs=1")
    assert read_trials(directory) == trials
    _, parent, children = fetch_search_runs(directory)
    assert parent.info.status == "FINISHED"
    outcomes = [run.data.tags["outcome"] for run in children if run.data.tags["stage"] == "final"]
    assert sorted(outcomes) == ["finished", "interrupted"]


@requires_linux
def test_repeated_memory_monitor_kills_fail_the_trial(toy, options, tmp_path):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    used_bytes, total_bytes = get_used_memory(), get_system_memory()
    if total_bytes - used_bytes < 15 * GIB:
        pytest.skip("needs 15 GiB of free memory")
    # The margin is large, because other tests run concurrently.
    options["env"]["RAY_memory_usage_threshold"] = str((used_bytes + 6 * GIB) / total_bytes)
    overrides = ["name=it", "search.concurrent_trials=1", "search.budget.tokens=3e4", *TRIALS_ONLY]
    with start_search(toy.config, *overrides, **options) as search:
        for outcome in ("lost a worker", "lost a worker", "failed"):
            search.wait_for_line("trial-001 running")
            actor, allocations = search.find_worker(TUNE_ACTOR_TITLE), []
            actor.suspend()  # It must not report before the memory is allocated.
            while len(allocations) < 40 and list_surviving_processes([actor], seconds=0):
                allocations.append(mmap.mmap(-1, GIB // 4, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
            search.wait_for_line(f"trial-001 {outcome}")
            allocations.clear()
        assert search.wait_for_exit() == 0
    outcomes = [(trial["status"], trial["reason"]) for trial in read_trials(tmp_path / "runs" / "it")]
    assert outcomes == [("failed", "out of memory"), ("finished", None)]


def test_concurrent_searches_share_output_and_extension_matches(toy, tmp_path, monkeypatch, copy_empty_store):
    """Both searches create the data cache and the MLflow store. One also falls back from an unusable GPU."""
    short, long = tmp_path / "runs" / "short", tmp_path / "runs" / "long"
    arguments = [toy.config, f"output={short.parent}", "search.concurrent_trials=1", *SHORT_FINAL, "tagger.epochs=1"]
    without_gpu = make_user_environment(tmp_path / "home", RAY_OVERRIDE_RESOURCES='{"GPU": 0}')
    with_gpu = without_gpu | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'} if not torch.cuda.is_available() else without_gpu
    with (
        start_search(*arguments, "name=short", "search.trials=2", env=with_gpu) as short_search,
        start_search(*arguments, "name=long", "search.trials=6", env=without_gpu) as long_search,
    ):
        assert (short_search.wait_for_exit(), long_search.wait_for_exit()) == (0, 0)
    assert (short_search.log + long_search.log).count("Data: reading the corpus") == 1
    assert ("Planning for CPUs" in short_search.log or torch.cuda.is_available()) and "Device   cpu" in short_search.log
    _, parent, children = fetch_search_runs(short)
    assert {run.data.tags["device"] for run in (parent, *children)} == {read_summary(short)["device"]} == {"cpu"}
    first_trials, first_best = read_trials(short), read_summary(short)["best"]["trial"]

    result = run_stichos("search", *arguments, "name=short", "search.trials=6", "--json", env=without_gpu)
    assert json.loads(result.stdout)["best"] == read_summary(long)["best"], result.stderr
    assert read_summary(long)["best"]["trial"] != first_best, "the test needs a seed with a later best trial"
    assert read_trials(short)[:2] == first_trials
    assert read_deterministic_trials(short) == read_deterministic_trials(long)
    assert_same_models(short, long)
    assert len(list((short / "checkpoints").iterdir())) == 1
    for directory in (short, long):
        assert (directory / "tagger" / "README.md").exists()
        assert read_summary(directory)["mlflow"]["models"].keys() == {"mlm", "tagger"}
    assert len(list_mlflow_runs(short.parent)) == (1 + 6 + 2) + (1 + 6 + 4)

    # Simulate a kill between the last trial's end and the state update, and switch to an empty MLflow store.
    state = json.loads((long / "state.json").read_bytes())
    (long / "state.json").write_text(json.dumps(state | {"has_searched": False, "is_complete": False}))
    curves = fetch_curves(long, "train_loss")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy_empty_store(tmp_path / 'new')}")
    monkeypatch.setattr(Recorder, "start_attempt", lambda *arguments: pytest.fail("a run was started"))
    run_search_in_process(*arguments, "name=long", "search.trials=6")
    assert fetch_curves(long, "train_loss") == curves
