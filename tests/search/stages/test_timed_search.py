"""Searches within `minutes`, in the test process."""

import json
import math
import re
import shutil
from contextlib import contextmanager

import pytest

from stichos.data_prep.errors import InputError
from stichos.search.execution.recorder import Recorder
from stichos.search.results.console import format_summary
from tests.support.searches import (
    fetch_search_runs,
    preview_search_in_process,
    read_summary,
    read_trials,
    run_search_in_process,
)

# The token limits end training within seconds, however fast the machine is.
SHORT = ["minutes=30", "search.trials=3", "search.budget.tokens=6000", "final.budget.tokens=12000", "tagger.epochs=1"]
SMALL_SPACE = ["pretrain.num_hidden_layers=2", "search.space.hidden_size={quniform: [32, 64, 32]}"]
SMALL_SPACE += ["search.space.batch_size={loguniform: [8, 16]}"]


@pytest.fixture(scope="module")
def timed_search(toy, build_once, copy_empty_store):
    arguments = ["auto", f"data.corpus={toy.texts}", *SHORT, *SMALL_SPACE]

    def run_search(output):
        run_search_in_process(*arguments, "name=it", f"output={copy_empty_store(output).parent}")

    return arguments, build_once("timed", run_search) / "it"


@pytest.fixture
def rerun_copy(timed_search, tmp_path):
    arguments, directory = timed_search
    output = shutil.copytree(directory.parent, tmp_path / "runs")
    return lambda *overrides: run_search_in_process(*arguments, "name=it", f"output={output}", *overrides)


def read_record(directory, name):
    return json.loads((directory / "journal" / f"{name}.json").read_bytes())


def test_winner_has_the_lowest_predicted_loss(timed_search):
    _, directory = timed_search
    best, trials = read_summary(directory)["best"], read_trials(directory)
    winner = min(trials, key=lambda trial: trial["predicted_loss"])
    assert len(trials) == 3 and (best["trial"], best["predicted_loss"]) == (winner["trial"], winner["predicted_loss"])
    assert f"The search predicted <b>{best['predicted_loss']:.2f}" in (directory / "report.html").read_text()
    assert sum("predicted_loss" in run.data.metrics for run in fetch_search_runs(directory)[2]) == 3


def test_final_training_gets_less_than_the_remaining_time(timed_search):
    _, directory = timed_search
    params = read_record(directory, "final")["params"]
    assert params["limit.tokens"] == 12000 and 25 < params["limit.minutes"] < 30


def test_stored_config_leaves_planned_keys_unset(timed_search):
    config = (timed_search[1] / "config.yaml").read_text()
    assert "minutes: 30" in config and "cpus_per_worker" not in config


def test_higher_minutes_continues_the_exported_model(rerun_copy, tmp_path):
    before = rerun_copy()
    with pytest.raises(InputError, match="differs in minutes"):
        rerun_copy("minutes=20")
    # At 60 minutes, a new search would choose another vocabulary.
    after = rerun_copy("minutes=60", "final.budget.tokens=40000")
    assert read_record(tmp_path / "runs" / "it", "final-2")["source"] == "final"
    assert after["best"]["val_loss"] < before["best"]["val_loss"] and after["trials"] == before["trials"]
    assert after["final"]["tokens"] == pytest.approx(40000, abs=1500)
    assert rerun_copy("minutes=60", "final.budget.tokens=40000") == after


@contextmanager
def interrupt_final_training(monkeypatch):
    """Stop the search after its final training's first report."""
    record_report = Recorder.record_report

    def record_and_interrupt(recorder, name, *arguments):
        record_report(recorder, name, *arguments)
        if name.startswith("final"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "record_report", record_and_interrupt)
        yield


def test_raised_budget_can_be_taken_back(rerun_copy, tmp_path, monkeypatch):
    before = rerun_copy()
    with interrupt_final_training(monkeypatch):
        rerun_copy("minutes=6000", "final.budget.tokens=40000")
    assert rerun_copy()["best"] == before["best"]
    assert read_record(tmp_path / "runs" / "it", "final-2")["status"] == "interrupted"


def test_interrupted_final_training_keeps_its_schedule(rerun_copy, tmp_path, monkeypatch):
    directory, overrides = tmp_path / "runs" / "next", ["name=next", "search.trials=1"]
    with interrupt_final_training(monkeypatch):
        rerun_copy(*overrides)
    interrupted = read_record(directory, "final")
    rerun_copy(*overrides, "minutes=31")
    resumed = read_record(directory, "final")
    assert (resumed["status"], resumed["params"]) == ("finished", interrupted["params"])
    assert resumed["points"][0] == interrupted["points"][0] and read_record(directory, "final-2")["source"] == "final"


def test_warm_start_predicts_again_for_the_new_budget(timed_search, rerun_copy, tmp_path):
    directory = timed_search[1]
    rerun_copy("name=next", f"search.warm_start={directory}", "search.trials=1", "final.budget.tokens=3000")
    earlier, trials = read_trials(directory), read_trials(tmp_path / "runs" / "next")
    assert [trial["val_loss"] for trial in trials[:3]] == [trial["val_loss"] for trial in earlier] and len(trials) == 4
    assert all(new["predicted_loss"] > old["predicted_loss"] for new, old in zip(trials, earlier, strict=False))


def test_too_short_a_time_is_refused_before_anything_is_stored(rerun_copy, tmp_path):
    with pytest.raises(InputError, match=r"minutes=0.1 is too short") as error:
        rerun_copy("name=short", "minutes=0.1")
    assert float(re.search(r"Set minutes=([\d.]+) or more", str(error.value))[1]) > 0.25
    assert not (tmp_path / "runs" / "short").exists()


def test_train_uses_the_prior_for_unset_settings(toy, tmp_path, copy_empty_store):
    arguments = ["auto", f"data.corpus={toy.texts}", f"output={copy_empty_store(tmp_path).parent}", "name=it"]
    arguments += ["final.budget.tokens=3000", *SMALL_SPACE]
    summary = run_search_in_process(*arguments, is_search=False)
    assert summary["trials"]["finished"] == len(read_trials(tmp_path / "it")) == 1
    assert summary["best"]["params"]["hidden_size"] in (32, 64) and "Winner" not in format_summary(summary)


@pytest.mark.parametrize("minutes", [10, None])
def test_plan_reports_costs_and_creates_no_search(toy, tmp_path, minutes):
    source = ["auto", f"data.corpus={toy.texts}", "minutes=10"] if minutes else [toy.config]
    preview = preview_search_in_process(*source, f"data.treebank={toy.treebank}", f"output={tmp_path}")
    stages = preview["stage_seconds"]
    assert list(stages) == ["startup", "trials", "final", "export", "tagger", "report"]
    assert all(0 < seconds < math.inf for seconds in stages.values())
    smallest, largest = preview["parameter_count_range"]
    assert smallest <= preview["parameter_count"] <= largest
    assert sum(stages.values()) == pytest.approx(600) if minutes else preview["tokens"] == 60000
    assert [path.name for path in tmp_path.iterdir()] == [".data"]
