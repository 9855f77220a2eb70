"""Checkpoint retention, and the reconciliation of a config with a stored search."""

import shutil

import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import remove_path
from stichos.search.config.loader import load_config
from stichos.search.state.records import Stage
from tests.support.data import write_file
from tests.support.state import make_finished_run, make_trial, open_search, write_model_files


@pytest.fixture
def reopen(toy, tmp_path):
    arguments = [str(toy.config), "name=it", f"output={tmp_path}", "search.trials=4"]
    return lambda *overrides: open_search(load_config([*arguments, *overrides]))


@pytest.fixture
def create_search(reopen):
    def write_search(*records, has_searched=False):
        directory, config = reopen()
        directory.state.has_searched = has_searched
        directory.save_changes(config)
        for record in records:
            write_model_files(directory.layout.get_checkpoint(record.name), record.name)
            write_file(directory.layout.get_snapshot(record.name), "")
            directory.journal.save_record(record)
        return directory

    return write_search


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_retention_keeps_best_and_running_trials(create_search):
    outcomes = [("pruned", 3), ("finished", 2), ("failed", 1), ("running", 5)]
    directory = create_search(*(make_trial(number, *outcome) for number, outcome in enumerate(outcomes, 1)))
    directory.delete_stale_checkpoints()
    assert list_names(directory.layout.checkpoints) == ["trial-002", "trial-004"]
    assert list_names(directory.layout.snapshots) == ["trial-004"]


def test_retention_keeps_final_checkpoint_until_export(create_search):
    final = make_finished_run(Stage.FINAL, source="trial-001")
    directory = create_search(make_trial(1, "finished", 2), final)
    directory.delete_stale_checkpoints()
    directory.export_model(final, "mlm")
    assert (directory.layout.mlm / "model.safetensors").read_text() == "final"
    assert list_names(directory.layout.checkpoints) == ["trial-001"]


def test_retention_keeps_best_tagger_until_export(create_search):
    scores = {"tagger": 0.8, "tagger-2": 0.9, "tagger-3": 0.7}
    directory = create_search(*(make_finished_run(Stage.TAGGER, name, score) for name, score in scores.items()))
    directory.delete_stale_checkpoints()
    assert list_names(directory.layout.checkpoints) == ["tagger-2"]
    directory.export_model(directory.journal.records["tagger-2"], "tagger")
    assert list_names(directory.layout.checkpoints) == []


def test_incomplete_grid_is_extended_by_a_new_time_limit(toy, tmp_path):
    def open_grid(*overrides):
        arguments = ["greek-cpu", f"data.corpus={toy.texts}", "name=it", f"output={tmp_path}", "search.method=grid"]
        return open_search(load_config([*arguments, "search.space={batch_size: {choice: [4, 8]}}", *overrides]))

    assert (open_grid()[1].search.minutes, open_grid()[1].search.prune_after) == (None, 1)
    directory, config = open_grid("search.minutes=1")
    directory.state.has_searched = True
    directory.save_changes(config)
    directory.journal.save_record(make_trial(1, "finished", 2))
    assert open_grid("search.minutes=1")[0].state.has_searched
    assert not open_grid()[0].state.has_searched


def test_new_language_model_unlocks_tagger_settings(create_search, reopen):
    final, tagger = make_finished_run(Stage.FINAL), make_finished_run(Stage.TAGGER)
    directory = create_search(make_trial(1, "finished", 2), final, tagger)
    directory.export_model(final, "mlm")
    directory.export_model(tagger, "tagger")
    with pytest.raises(InputError, match=r"differs in tagger\.epochs"):
        reopen("tagger.epochs=1")
    directory.export_model(directory.best_trial, "mlm")
    assert reopen("tagger.epochs=1")[1].tagger.epochs == 1


@pytest.mark.parametrize("status", ["finished", "running"])
def test_config_change_is_rejected_after_trained_trials(create_search, reopen, status):
    create_search(make_trial(1, status, 2), make_trial(2, "running", None))
    for override in ("seed=1", "search.trials=1"):
        with pytest.raises(InputError, match=f"differs in {override.partition('=')[0]}"):
            reopen(override)
    assert len(reopen("search.trials=2", "search.concurrent_trials=5", "search.minutes=3")[0].journal.records) == 2


@pytest.mark.parametrize(
    ("overrides", "has_searched", "expected_count"), [([], False, 1), (["seed=1"], False, 0), ([], True, 0)]
)
def test_search_without_trained_trials_is_reset(create_search, reopen, overrides, has_searched, expected_count):
    create_search(make_trial(1, "failed", None), has_searched=has_searched)
    directory, config = reopen(*overrides)
    directory.save_changes(config)
    assert len(reopen(*overrides)[0].journal.records) == expected_count


@pytest.mark.parametrize("overrides", [[], ["seed=1"]])
def test_retention_keeps_user_files(create_search, reopen, overrides):
    layout = create_search(make_trial(1, "failed", None)).layout
    names = ["checkpoints/mine/model.safetensors", "checkpoints/trial-001/notes.txt", "snapshots/a", "journal/a.txt"]
    user_files = [write_file(layout.root / name, "mine") for name in names]
    directory, config = reopen(*overrides)
    directory.save_changes(config)
    assert all(file.exists() for file in user_files)
    assert not (layout.get_checkpoint("trial-001") / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("deleted", "expected"), [("tagger", {"tagger"}), ("mlm/model.safetensors", {"final", "tagger"})]
)
def test_deleted_model_reopens_its_stages(create_search, reopen, deleted, expected):
    final, tagger = make_finished_run(Stage.FINAL), make_finished_run(Stage.TAGGER)
    directory = create_search(make_trial(1, "finished", 2), final, tagger, has_searched=True)
    directory.state.is_complete = True
    directory.export_model(final, "mlm")
    directory.export_model(tagger, "tagger")
    write_file(directory.layout.summary, "{}")
    assert reopen()[0].is_finished
    remove_path(directory.layout.root / deleted)
    reopened = reopen()[0]
    assert not reopened.is_finished
    assert {name for name, record in reopened.journal.records.items() if record.is_model_lost} == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("state.json", '{"format_version": 6, "id', r"state\.json is damaged \(Unterminated"),
        ("state.json", "", r"state\.json is damaged"),
        ("state.json", '{"terraform_version": 4}', "not written by Stichos"),
        ("state.json", "[1]", "not written by Stichos"),
        ("state.json", '{"format_version": 1}', r"state\.json is damaged"),
        ("state.json", '{"format_version": 99}', "newer Stichos"),
        ("state.json", '{"format_version": 6, "settings": {}, "exports": 3}', r"damaged \(exports: "),
        ("state.json", '{"format_version": 6, "settings": {}, "exports": {"mlm": "final"}}', r"final\.json is missing"),
        ("journal/trial-001.json", '{"name": "tri', r"trial-001\.json is damaged"),
        ("journal/trial-001.json", '{"name": "trial-001"}', r"trial-001\.json is damaged \(stage: "),
        ("journal/trial-001.json", '{"name": "a", "stage": "trial", "params": {}, "status": "x"}', r"\(status: "),
    ],
)
def test_invalid_stored_file_is_named_and_unchanged(create_search, reopen, name, content, message):
    file = write_file(create_search(make_trial(1, "finished", 2)).layout.root / name, content)
    with pytest.raises(InputError, match=message):
        reopen()
    assert file.read_text() == content


def test_copy_gets_new_id_only_in_the_same_store(create_search, reopen, tmp_path, monkeypatch):
    original, other_output = create_search(make_trial(1, "finished", 2)), f"output={tmp_path / 'other'}"
    for path in ("sibling", "other/it"):
        shutil.copytree(original.layout.root, tmp_path / path)
    assert reopen("name=sibling")[0].state.id != original.state.id
    assert reopen(other_output)[0].state.id == original.state.id
    shutil.copytree(original.layout.root, tmp_path / "other" / "sibling")
    assert reopen(other_output, "name=sibling")[0].state.id != original.state.id
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    assert reopen(other_output)[0].state.id != original.state.id == reopen()[0].state.id
