import fcntl
import shlex
import shutil
import threading
from dataclasses import replace

import pytest

from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_config
from stichos.search.results.status import list_searches, read_search
from stichos.search.state.locking import lock_directory
from stichos.search.state.records import RunRecord, RunStatus, Stage
from tests.support.data import write_file
from tests.support.state import STATE_FIXTURES, make_trial, open_search


@pytest.fixture
def create_search(toy, tmp_path):
    def write_search(name="it", status=RunStatus.RUNNING):
        directory, config = open_search(load_config([str(toy.config), f"name={name}", f"output={tmp_path}"]))
        directory.save_changes(config)
        directory.journal.save_record(replace(make_trial(1, "finished", 2.5), word_loss=4))
        directory.journal.save_record(replace(make_trial(2, "running", 3), progress=0.25, word_loss=5))
        directory.journal.save_record(RunRecord(Stage.SEARCH, Stage.SEARCH, {}, status=status))
        return directory.layout.root

    return write_search


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


@pytest.mark.parametrize(
    ("recorded", "expected"), [("running", "dead"), ("interrupted", "stopped"), ("failed", "failed")]
)
def test_unlocked_search_reports_its_end_and_resume_command(create_search, recorded, expected):
    path = create_search("my search", RunStatus(recorded))
    overview = read_search(path).overview
    assert (overview.status, overview.stage, overview.progress) == (expected, "trial", {"trial-002": 0.25})
    assert (overview.trials, overview.val_loss, overview.word_loss) == ({"finished": 1, "interrupted": 1}, 2.5, 4)
    resumed, _ = open_search(load_config(shlex.split(overview.resume_command)[2:]))
    assert (resumed.layout.root, len(resumed.journal.records)) == (path, 3)


def test_only_a_held_lock_means_running(create_search, tmp_path):
    path = create_search()
    with lock_directory(path, "a test"):
        overview = read_search(path).overview
        assert (overview.status, overview.trials["running"], overview.resume_command) == ("running", 1, None)
    (path / ".lock").touch()
    times = list_modification_times(tmp_path)
    assert [overview.status for overview in list_searches(tmp_path)] == ["dead"]
    assert list_modification_times(tmp_path) == times


def test_search_in_data_stage_is_running(tmp_path):
    with lock_directory(tmp_path / "new", "a test"):
        assert [(overview.status, overview.stage) for overview in list_searches(tmp_path)] == [("running", "data")]


def test_starting_search_waits_for_a_lock_probe(tmp_path):
    with write_file(tmp_path / "it" / ".lock", "").open() as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        assert read_search(tmp_path / "it").overview.status == "dead"
        threading.Timer(0.2, probe.close).start()
        with lock_directory(tmp_path / "it", "a test"):
            assert read_search(tmp_path / "it").overview.status == "running"


def test_unreadable_directories_do_not_hide_searches(create_search, tmp_path):
    create_search("intact")
    write_file(create_search("damaged") / "journal" / "trial-001.json", "{")
    write_file(tmp_path / "foreign" / "state.json", "[1]")
    write_file(tmp_path / "newer" / "state.json", '{"format_version": 99}')
    write_file(tmp_path / "notes" / "a.txt", "")
    write_file(tmp_path / "mlflow.db", "")
    overviews = {overview.name: overview for overview in list_searches(tmp_path)}
    statuses = {name: overview.status for name, overview in overviews.items()}
    assert statuses == {"intact": "dead"} | dict.fromkeys(["damaged", "foreign", "newer"], "unreadable")
    assert "trial-001.json is damaged" in overviews["damaged"].message
    with pytest.raises(InputError, match="is not a search directory"):
        read_search(tmp_path / "notes")


@pytest.mark.parametrize("file", sorted(STATE_FIXTURES.iterdir()), ids=lambda file: file.stem)
def test_earlier_formats_are_read_without_migrating_them(file, tmp_path):
    shutil.copy(file, tmp_path / "state.json")
    times = list_modification_times(tmp_path)
    overview = read_search(tmp_path).overview
    assert overview.status == "dead" and overview.max_trials and overview.updated
    assert list_modification_times(tmp_path) == times
