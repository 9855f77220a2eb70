"""The stages' logic, in complete searches that run in the test process."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from stichos.data_prep.dataset.training_index import CONCORDANCE_FILE, NGRAMS_FILE, WORDS_FILE
from stichos.data_prep.errors import InputError
from stichos.search.results.console import format_summary
from tests.support.data import read_files, write_file
from tests.support.searches import (
    TRIALS_ONLY,
    assert_same_models,
    fetch_search_runs,
    read_summary,
    read_trials,
    run_search_in_process,
)


@pytest.fixture
def run_search(toy, tmp_path, copy_empty_store):
    copy_empty_store(tmp_path)
    return lambda *overrides: run_search_in_process(toy.config, "name=it", f"output={tmp_path}", *overrides)


@pytest.fixture
def search_copy(stored_search, tmp_path):
    """A copy of the stored search's output. The original must not change."""
    original_files = read_files(stored_search.output)
    yield shutil.copytree(stored_search.output, tmp_path / "copy") / "first"
    assert read_files(stored_search.output) == original_files


def reopen_search(directory, *overrides):
    return run_search_in_process(directory / "config.yaml", f"name={directory.name}", *overrides)


def test_reopen_restores_missing_training_index(search_copy):
    files = [search_copy / "mlm" / WORDS_FILE, search_copy / NGRAMS_FILE, search_copy / CONCORDANCE_FILE]
    expected = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    reopen_search(search_copy)
    assert [file.read_bytes() for file in files] == expected


@pytest.mark.parametrize("deleted", ["tagger", "mlm"])
def test_deleted_model_is_retrained_and_user_files_remain(stored_search, search_copy, deleted):
    shutil.rmtree(search_copy / deleted)
    user_files = [write_file(search_copy / parent / "mine" / "notes.txt", "mine") for parent in ("checkpoints", "mlm")]
    assert reopen_search(search_copy)["folder"] == str(search_copy)
    assert_same_models(search_copy, stored_search.directory)
    assert all((search_copy / kind / "README.md").exists() for kind in ("mlm", "tagger"))
    assert read_trials(search_copy) == read_trials(stored_search.directory)
    assert all(file.exists() for file in user_files)


def test_missing_best_checkpoint_is_named_in_error(search_copy):
    for name in ("mlm", "checkpoints"):
        shutil.rmtree(search_copy / name)
    with pytest.raises(InputError, match=r"checkpoints/trial-00\d is missing"):
        reopen_search(search_copy)


def test_grid_search_from_bert_with_tagger_search(run_search, bert, tmp_path):
    grid = ["search.method=grid", "search.space={learning_rate: {choice: [1e-9, 3e-3]}}", "search.prune_after=1"]
    taggers = ["tagger.trials=2", "tagger.space={learning_rate: 1e-9}"]
    summary, directory = run_search(f"start_from={bert}", *grid, *taggers, "final.budget.tokens=1000"), tmp_path / "it"
    untrained, trained = read_trials(directory)
    assert [(row["learning_rate"], row["hidden_size"]) for row in (untrained, trained)] == [(1e-9, 32), (3e-3, 32)]
    assert trained["val_loss"] < untrained["val_loss"]
    original, continued = (load_file(model / "model.safetensors") for model in (bert, directory / "mlm"))
    key = "encoder.layer.0.intermediate.dense.weight"
    assert np.corrcoef(original[f"bert.{key}"].ravel(), continued[f"roberta.{key}"].ravel())[0, 1] > 0.8
    assert "WordPiece" in (directory / "tagger" / "tokenizer.json").read_text()

    assert summary["tagger"]["params"]["learning_rate"] == 3e-3 and summary["tagger"]["accuracy"] > 0.9
    assert "Part of the pretraining text is unknown" in format_summary(summary)
    assert sum(run.data.tags["stage"] == "tagger" for run in fetch_search_runs(directory)[2]) == 2
    assert sorted(path.name for path in (directory / "checkpoints").iterdir()) == ["trial-002"]
    files = read_files(directory)
    assert reopen_search(directory) == read_summary(directory) and read_files(directory) == files


def test_diverged_trials_are_marked_and_avoided(run_search, tmp_path):
    rates = "search.space.learning_rate={choice: [1e-7, 1e30]}"
    summary = run_search(rates, "search.trials=15", "search.budget.tokens=1000", *TRIALS_ONLY)
    directory = tmp_path / "it"
    trials, runs = read_trials(directory), fetch_search_runs(directory)[2]
    assert all((trial["status"] == "failed") == (trial["learning_rate"] > 1) for trial in trials)
    assert sum(trial["status"] == "failed" for trial in trials[5:]) <= 2
    assert {run.data.tags["reason"] for run in runs if run.info.status == "FAILED"} == {"diverged"}
    assert all("best_val_loss" in run.data.metrics for run in runs)
    assert summary["best"]["params"]["learning_rate"] == 1e-7
    assert "learned nothing from context" in (directory / "report.html").read_text()
    assert "learned nothing from context" in format_summary(summary)


def test_single_point_space_trains_one_trial(run_search, tmp_path):
    summary = run_search("search.space={hidden_size: 48}", "search.trials=4", "search.budget.tokens=1000", *TRIALS_ONLY)
    assert len(read_trials(tmp_path / "it")) == 1 and "Winner" not in format_summary(summary)
