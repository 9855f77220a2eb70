"""Searches that build on known settings or on an earlier search, and the other objectives. In the test process."""

import json
import shutil

import pytest
from safetensors.numpy import load_file

from stichos.data_prep.errors import InputError
from stichos.search.results.console import format_summary
from tests.support.searches import TRIALS_ONLY, read_summary, read_trials, run_search_in_process


@pytest.fixture
def run_search(toy, tmp_path, copy_empty_store):
    copy_empty_store(tmp_path)

    def run_toy_search(*overrides, **options):
        return run_search_in_process(toy.config, "name=it", f"output={tmp_path}", *overrides, **options)

    return run_toy_search


def test_summary_has_intervals_and_the_exported_parameter_count(stored_search):
    summary = read_summary(stored_search.directory)
    best, tagger = summary["best"], summary["tagger"]
    weights = load_file(stored_search.directory / "mlm" / "model.safetensors")
    assert best["parameter_count"] == sum(tensor.size for tensor in weights.values())
    for name in ("val_loss", "word_loss"):
        low, high = best[f"{name}_interval"]
        assert low < best[name] < high
    assert tagger["accuracy_interval"][0] < tagger["accuracy"] <= tagger["accuracy_interval"][1] + 1e-9
    assert "per word" in format_summary(summary) and "Twice the time" in format_summary(summary)


def test_initial_trials_run_first_even_outside_the_space(run_search, tmp_path):
    queue = "search.initial_trials=[{hidden_size: 30, learning_rate: 2e-2}, {batch_size: 4}, {mask_prob: 0.2}]"
    run_search(queue, "search.budget.tokens=500", *TRIALS_ONLY)
    first, second, third = read_trials(tmp_path / "it")
    assert (first["hidden_size"], first["learning_rate"], second["batch_size"], third["mask_prob"]) == (
        30,
        2e-2,
        4,
        0.2,
    )
    assert second["hidden_size"] in (51, 63)


def test_warm_start_reuses_trials_and_the_best_checkpoint(run_search, stored_search, tmp_path):
    earlier = shutil.copytree(stored_search.directory, tmp_path / "earlier")
    wider = ["search.space.learning_rate={loguniform: [1e-6, 5e-3]}", "search.initial_trials=[{learning_rate: 1e-6}]"]
    overrides = [f"search.warm_start={earlier}", *wider, "search.trials=1", "final.budget.tokens=1000"]
    summary = run_search(*overrides, "tagger.epochs=1")
    *imported, new = read_trials(tmp_path / "it")
    assert [trial["val_loss"] for trial in imported] == [trial["val_loss"] for trial in read_trials(earlier)]
    assert new["learning_rate"] == 1e-6 and summary["best"]["trial"] == read_summary(earlier)["best"]["trial"]
    shutil.rmtree(earlier)
    assert run_search(*overrides, "tagger.epochs=1") == summary


def test_warm_start_with_another_budget_retrains_the_best_setting(run_search, stored_search, tmp_path):
    run_search(
        f"search.warm_start={stored_search.directory}", "search.trials=1", "search.budget.tokens=500", *TRIALS_ONLY
    )
    (trial,) = read_trials(tmp_path / "it")
    assert read_summary(stored_search.directory)["best"]["params"].items() <= trial.items()


def test_warm_start_does_not_overwrite_a_searchs_own_trials(stored_search, tmp_path):
    directory = shutil.copytree(stored_search.output, tmp_path / "copy") / "first"
    with pytest.raises(InputError, match="has trials already"):
        run_search_in_process(directory / "config.yaml", "name=first", f"search.warm_start={stored_search.directory}")


def test_warm_start_needs_a_search_directory(run_search, tmp_path):
    with pytest.raises(InputError, match=r"search\.warm_start: .* is not a search directory"):
        run_search(f"search.warm_start={tmp_path / 'missing'}")


def test_vocabulary_search_compares_word_loss_and_then_tagger_accuracy(run_search, tmp_path):
    grid = ["search.method=grid", "search.space={vocab_size: {choice: [300, 500]}}", "pretrain.hidden_size=32"]
    overrides = [*grid, "final.budget.tokens=2000", "tagger.epochs=1", "search.objective=tagger_accuracy"]
    summary, directory = run_search(*overrides), tmp_path / "it"
    small, large = trials = read_trials(directory)
    # Short tokens are easier to predict one at a time, but a word has more of them.
    assert small["word_loss"] / small["val_loss"] > large["word_loss"] / large["val_loss"] > 1
    records = [json.loads(file.read_bytes()) for file in sorted((directory / "journal").glob("candidate*"))]
    accuracies = {record["source"]: record["best"] for record in records}
    assert len(accuracies) == 2 and accuracies[summary["best"]["trial"]] == max(accuracies.values())
    winner = next(trial for trial in trials if trial["trial"] == summary["best"]["trial"])
    vocab_size = json.loads((directory / "mlm" / "config.json").read_bytes())["vocab_size"]
    assert vocab_size == summary["data"]["vocab_size"] and (vocab_size == 300) == (winner is small)
    assert "dev accuracy" in (directory / "report.html").read_text()


def test_train_is_continued_by_a_higher_budget_and_gains_a_tagger(run_search, tmp_path):
    fixed = ["pretrain.hidden_size=32", "pretrain.num_hidden_layers=1", "pretrain.batch_size=8", "tagger.epochs=1"]
    first = run_search(*fixed, "data.treebank=null", "final.budget.tokens=3000", is_search=False)
    assert first["searched"] == [] and first["tagger"] is None and first["final"]["tokens"] < 3300
    with pytest.raises(InputError, match=r"differs in final\.budget\.tokens"):
        run_search(*fixed, "data.treebank=null", "final.budget.tokens=2000", is_search=False)

    with pytest.raises(InputError, match=r"final\.budget\.epochs=0\.001 is used up"):
        run_search(*fixed, "data.treebank=null", "final.budget.epochs=0.001", is_search=False)

    second = run_search(*fixed, "data.treebank=null", "final.budget.tokens=12000", is_search=False)
    assert 12000 <= second["final"]["tokens"] < 12300 and second["best"]["val_loss"] < first["best"]["val_loss"]
    weights = (tmp_path / "it" / "mlm" / "model.safetensors").read_bytes()

    third = run_search(*fixed, "final.budget.tokens=12000", is_search=False)
    assert third["tagger"]["source"] == "final-2" and third["data"] == second["data"]
    assert (tmp_path / "it" / "mlm" / "model.safetensors").read_bytes() == weights
    assert run_search(*fixed, "final.budget.tokens=12000", is_search=False) == third


def test_start_from_own_model_keeps_the_recipe(run_search, stored_search):
    start = [
        f"start_from={stored_search.directory / 'mlm'}",
        "search.space={batch_size: 8}",
        "search.budget.tokens=300",
    ]
    params = run_search(*start, *TRIALS_ONLY)["best"]["params"]
    assert (params["optimizer"], params["mask_prob"], params["hidden_dropout_prob"]) == ("muon", 0.3, 0)


def test_trial_that_runs_out_of_time_is_not_pruned(run_search, tmp_path):
    summary = run_search("search.minutes=1e-6", *TRIALS_ONLY)
    assert summary["trials"] == {"finished": 0, "pruned": 0, "failed": 0, "out of time": 1}
    assert read_trials(tmp_path / "it")[0]["status"] == "out of time"


def test_overfitting_is_recognized(run_search, toy, tmp_path):
    small_corpus = [f"data.corpus={toy.texts / 'work0.txt'}", "data.validation_share=0.5", "data.treebank=null"]
    fixed = [
        "pretrain.hidden_size=64",
        "pretrain.num_hidden_layers=2",
        "pretrain.learning_rate=5e-3",
        "pretrain.batch_size=8",
    ]
    summary = run_search(*small_corpus, *fixed, "final.budget.epochs=80", is_search=False)
    assert summary["final"]["is_overfitted"] and summary["final"]["doubled_time_loss_reduction"] == 0
    assert "overfitted" in format_summary(summary) and "overfitted" in (tmp_path / "it" / "report.html").read_text()
