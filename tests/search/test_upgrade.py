"""Release 0.8.0 runs a real search, which the current code then opens, resumes and extends."""

import json
import os
import shutil
import sys
from contextlib import suppress
from types import SimpleNamespace

import mlflow
import psutil
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

import stichos
from stichos.data_prep.dataset.training_index import NGRAMS_FILE, WORDS_FILE, TrainingIndex
from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_config
from stichos.search.pipeline import run_search
from stichos.search.stages.repair import needs_redaction, redact_training_text
from tests.support.data import read_files
from tests.support.processes import (
    MonitoredProcess,
    extract_release,
    list_process_tree,
    make_user_environment,
    run_command,
    run_stichos,
)
from tests.support.searches import assert_same_models, list_mlflow_runs, read_summary, run_search_in_process

# The learning rate keeps the tagger below the baseline.
OVERRIDES = ["name=old", "search.trials=1", "search.budget.tokens=3e4", "final.budget.tokens=3e4"]
OVERRIDES += ["tagger.epochs=3", "tagger.learning_rate=1e-9"]
INTERRUPTED_RUNS = ["trial-001", "final", "tagger"]
PREDICT_SCRIPT = "import mlflow, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict('ὁ [MASK] ἐν').guesses[0])"

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("upgrade")]


def copy_while_suspended(process, source, target):
    """The copy has the files that SIGKILL at this moment would leave."""
    processes = list_process_tree(process)
    for member in processes:
        with suppress(psutil.NoSuchProcess):
            member.suspend()
    shutil.copytree(source, target)
    for member in processes:
        with suppress(psutil.NoSuchProcess):
            member.resume()


@pytest.fixture(scope="module")
def release(toy, tmp_path_factory, copy_empty_store):
    root = tmp_path_factory.mktemp("upgrade")
    script, output = extract_release(root) / "search" / "run.py", copy_empty_store(root / "runs").parent
    # With one CPU, it uses the same thread counts as the in-process launcher, so the weights are comparable.
    environment = make_user_environment(root / "home", RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    with MonitoredProcess(sys.executable, script, toy.config, *OVERRIDES, cwd=root, env=environment) as search:
        for name in INTERRUPTED_RUNS:
            search.wait_for_line(f"{name} running: done [1-9]")
            copy_while_suspended(search.process, output, root / name)
        assert search.wait_for_exit() == 0
    assert (output / "old" / "mlm" / NGRAMS_FILE).exists()
    return SimpleNamespace(root=root, output=output, arguments=[toy.config, *OVERRIDES], environment=environment)


@pytest.fixture
def output(release, tmp_path):
    """A copy of the finished search's output. The original must not change."""
    original_files = read_files(release.output)
    yield shutil.copytree(release.output, tmp_path / "other runs")
    assert read_files(release.output) == original_files


def count_registered_ngrams(output):
    return [pq.read_table(file).num_rows for file in (output / "mlartifacts").rglob(NGRAMS_FILE)]


def assert_is_repaired(output):
    directory, summary = output / "old", read_summary(output / "old")
    assert not (directory / "mlm" / NGRAMS_FILE).exists() and TrainingIndex(directory / "mlm").has_ngram_hashes
    for file in output.rglob(WORDS_FILE):
        words = pq.read_table(file)["word"].to_pylist()
        assert words == sorted(words)
    assert summary["folder"] == str(directory) and str(output) in summary["mlflow"]["tracking_uri"]
    assert all(run.info.artifact_uri.startswith(output.as_uri()) for run in list_mlflow_runs(output))


@pytest.mark.parametrize("interrupted_run", INTERRUPTED_RUNS)
def test_killed_search_resumes_to_same_models_and_extends(release, interrupted_run):
    output = release.root / interrupted_run
    assert json.loads((output / "old" / "journal" / f"{interrupted_run}.json").read_bytes())["status"] == "running"
    assert stichos.load_search(output / "old").status == "dead"
    assert stichos.load_search(release.output / "old").summary == read_summary(release.output / "old")
    assert (output / "old" / "snapshots" / interrupted_run / "snapshot.safetensors").exists()
    run_search_in_process(*release.arguments, f"output={output}")
    assert_same_models(output / "old", release.output / "old")
    assert [run.info.status for run in list_mlflow_runs(output)] == ["FINISHED"] * 4
    assert_is_repaired(output)
    summary = run_search_in_process(*release.arguments, f"output={output}", "search.trials=2")
    assert sum(summary["trials"].values()) == 2


def test_finished_search_is_repaired_on_open(release, output):
    card = output / "old" / "tagger" / "README.md"
    card.write_text(card.read_text() + "My note.\n")
    shutil.rmtree(output / ".data")
    result = run_stichos("search", *release.arguments, f"output={output}", env=release.environment)
    assert result.returncode == 0, result.stderr
    assert_is_repaired(output)
    assert count_registered_ngrams(output) == [0]
    for text in (result.stdout, card.read_text(), (output / "old" / "report.html").read_text()):
        assert "raw text" in text and "The tagger is a failure" in text
    assert card.read_text().endswith("My note.\n")
    record = read_summary(output / "old")["mlflow"]
    assert not record["models"]["tagger"]["is_best"]
    assert MlflowClient(record["tracking_uri"]).get_registered_model(record["models"]["tagger"]["name"]).aliases == {}

    # This process has not imported stichos, so the model runs on its bundled 0.8.0 code.
    model_uri = f"models:/{record['models']['mlm']['name']}@best"
    hidden = release.output.rename(release.output.with_name("hidden"))
    try:
        environment = os.environ | {"MLFLOW_TRACKING_URI": record["tracking_uri"]}
        result = run_command(sys.executable, "-c", PREDICT_SCRIPT, model_uri, cwd=output, env=environment)
    finally:
        hidden.rename(release.output)
    assert "log_prob" in result.stdout, result.stderr


def test_registered_models_predict_after_current_package_is_imported(release, monkeypatch):
    record = read_summary(release.output / "old")["mlflow"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", record["tracking_uri"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    mlm, tagger = (
        mlflow.pyfunc.load_model(f"models:/{record['models'][kind]['name']}/1") for kind in ("mlm", "tagger")
    )
    expected_guess = stichos.LanguageModel(release.output / "old" / "mlm").fill("ὁ [MASK] ἐν")[0]
    assert mlm.predict("ὁ [MASK] ἐν").guesses[0][0]["text"] == expected_guess["text"]
    assert tagger.predict("ὁ ἐν").conllu[0] == "".join(stichos.Tagger(release.output / "old" / "tagger").conllu("ὁ ἐν"))
    assert sys.modules["stichos"] is stichos and "trainables" not in sys.modules


def test_copy_is_extended_from_stored_config_on_original_data(release, output):
    shutil.rmtree(output / ".data")
    run_search_in_process(output / "old" / "config.yaml", "name=old", "search.trials=2")
    assert_is_repaired(output)
    assert count_registered_ngrams(output) == [0]
    old, new = (read_summary(path / "old") for path in (release.output, output))
    assert new["data"] == old["data"] and sum(new["trials"].values()) == 2
    assert json.loads((output / "old" / "state.json").read_bytes())["needs_repair"] is False


def test_interrupted_redaction_resumes_with_same_phrase_counts(output, monkeypatch):
    model = output / "old" / "mlm"
    expected = TrainingIndex(model).read_concordance().count_phrase(["καί", "ὁ"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrainingIndex, "write_word_counts", lambda *arguments: 1 / 0)
        redact_training_text(model)
    assert TrainingIndex(model).read_concordance() is None
    redact_training_text(model)
    assert TrainingIndex(model).read_concordance().count_phrase(["καί", "ὁ"]) == expected > 0


def test_redaction_sorts_words_without_ngram_file(output):
    (output / "old" / "mlm" / NGRAMS_FILE).unlink()
    assert needs_redaction(output / "old" / "mlm")
    redact_training_text(output / "old" / "mlm")
    assert not needs_redaction(output / "old" / "mlm")


def test_redaction_runs_when_corpus_is_missing(output):
    with pytest.raises(InputError, match="nowhere"):
        run_search(load_config([str(output / "old" / "config.yaml"), "name=old", "data.corpus=nowhere"]))
    assert not needs_redaction(output / "old" / "mlm")
    assert count_registered_ngrams(output) == [0]


def test_repair_stays_pending_when_store_lacks_the_models(output, copy_empty_store):
    copy_empty_store(output)
    run_search(load_config([str(output / "old" / "config.yaml"), "name=old"]))
    assert json.loads((output / "old" / "state.json").read_bytes())["needs_repair"]
