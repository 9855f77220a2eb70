from types import SimpleNamespace

import pytest

from stichos.data_prep.errors import InputError
from stichos.search.execution import failures
from stichos.search.execution.failures import WorkerDiedError, WorkerFailureHandler, WorkerStartupError
from stichos.search.execution.placement import Placement
from stichos.search.execution.progress import ProgressDisplay
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.runners import TrialRunner
from stichos.search.layout import SearchLayout
from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage, StopReason
from stichos.trainables.job import Report


@pytest.fixture
def cluster(monkeypatch):
    cluster = SimpleNamespace(dead_node_count=0)
    monkeypatch.setattr(failures, "count_dead_nodes", lambda: cluster.dead_node_count)
    return cluster


@pytest.fixture
def handler():
    return WorkerFailureHandler()


def create_recorder(directory, stage=Stage.TRIAL):
    journal = Journal(directory)
    return journal, Recorder(journal, stage, ProgressDisplay([], "loss", None), lambda: None)


def fail_attempt(handler, recorder, error):
    handler.start_attempt(recorder, "it", {})
    handler.handle_error(recorder, "it", error)


def test_startup_failures_stop_search_without_failing_a_trial(handler, tmp_path, monkeypatch):
    journal, recorder = create_recorder(tmp_path)
    for _ in range(20):
        handler.handle_error(recorder, "it", MemoryError())
    monkeypatch.setattr(failures, "_STARTUP_TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match=r"21 workers failed at startup .* the node is out of memory"):
        handler.handle_error(recorder, "it", MemoryError())
    assert not journal.records


def test_report_or_node_failure_resets_failure_count(handler, cluster, tmp_path):
    journal, recorder = create_recorder(tmp_path)
    for cluster.dead_node_count in (1, 2, 3, 3):
        fail_attempt(handler, recorder, WorkerDiedError())
    recorder.record_report("it", Report(10, 0.1, {"best_val_loss": 5}))
    for _ in range(2):
        fail_attempt(handler, recorder, WorkerDiedError())
    assert journal.records["it"].is_running
    fail_attempt(handler, recorder, WorkerDiedError())
    assert (journal.records["it"].status, journal.records["it"].reason) == ("failed", "its worker kept dying")


@pytest.mark.parametrize(
    ("stage", "error_type", "expected"),
    [(Stage.TRIAL, WorkerStartupError, WorkerStartupError), (Stage.FINAL, WorkerDiedError, InputError)],
)
def test_cluster_failure_raises_and_keeps_run_resumable(handler, cluster, tmp_path, stage, error_type, expected):
    journal, recorder = create_recorder(tmp_path, stage)
    for _ in range(2):
        fail_attempt(handler, recorder, error_type())
    with pytest.raises(expected):
        fail_attempt(handler, recorder, error_type())
    assert journal.records["it"].is_running


def test_runner_trains_only_first_trial_after_deadline(make_job, tmp_path):
    (journal, recorder), job = create_recorder(tmp_path / "journal"), make_job()
    runner = TrialRunner(job, Placement(1, 1, 0), SearchLayout(tmp_path))
    for name in ("trial-001", "trial-002"):
        recorder.start_attempt(name, {})
        for report in runner.generate_reports({"name": name, "params": job.config.model_dump(), "deadline": 0}):
            recorder.record_report(name, report)
    outcomes = [(trial.reason, trial.has_succeeded) for trial in journal.list_runs(Stage.TRIAL)]
    assert outcomes == [(StopReason.OUT_OF_TIME, True), (StopReason.OUT_OF_TIME, False)]
