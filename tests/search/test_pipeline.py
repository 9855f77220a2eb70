"""Complete searches from the command line, on real Ray and MLflow."""

import json
import os

import pyarrow.parquet as pq
import pytest

from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.training_index import WORDS_FILE
from stichos.search.config.loader import load_config
from tests.support.data import read_files, write_file
from tests.support.processes import make_user_environment, run_stichos
from tests.support.searches import TRIALS_ONLY, fetch_search_runs, read_deterministic_trials, read_summary, read_trials


@pytest.fixture
def run_search(toy, tmp_path):
    def run_search_command(*overrides, **variables):
        environment = make_user_environment(tmp_path / "home", **variables)
        return run_stichos("search", toy.config, "name=it", *overrides, cwd=tmp_path, env=environment)

    return run_search_command


def test_search_trains_accurate_model_and_tagger(ray_search, toy):
    summary = read_summary(ray_search.directory)
    assert summary["best"]["val_loss"] < summary["best"]["search_val_loss"]
    assert summary["best"]["val_loss"] < summary["unigram_loss"] - 1
    assert summary["tagger"]["accuracy"] > 0.95
    test_file = toy.treebank / "toy-test.conllu"
    result = run_stichos("evaluate", "--model", ray_search.directory / "tagger", test_file, "--json")
    keys = "label", "accuracy", "upos_accuracy", "raw_accuracy", "words", "by_tag"
    assert json.loads(result.stdout) == {key: summary["tagger"][key] for key in keys}
    for expected in (
        summary["best"]["trial"],
        "unigram loss",
        "most frequent tag",
        "on raw text",
        "Device: cpu",
        "/NOUN",
        "stichos ui",
        "2 Ray Train",
        "report.html",
        summary["mlflow"]["comparison"],
        f"models:/{summary['mlflow']['models']['tagger']['name']}@best",
    ):
        assert expected in ray_search.log


def test_best_trial_is_exported_with_resolved_size(ray_search):
    directory = ray_search.directory
    summary, trials = read_summary(directory), read_trials(directory)
    best = min(trials, key=lambda trial: trial["val_loss"])
    assert summary["best"]["trial"] == best["trial"]
    assert len(trials) == sum(summary["trials"].values()) == 8
    assert {trial["hidden_size"] for trial in trials} <= {51, 63}
    assert json.loads((directory / "mlm" / "config.json").read_bytes())["hidden_size"] == best["hidden_size"]
    assert [path.name for path in (directory / "checkpoints").iterdir()] == [best["trial"]]


def test_mlflow_records_every_run(ray_search):
    directory = ray_search.directory
    summary, trials = read_summary(directory), read_trials(directory)
    client, parent, children = fetch_search_runs(directory)
    runs = {run.data.tags["run"]: run for run in children}
    assert len(children) == 10
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["unigram_loss"] == summary["unigram_loss"]
    assert parent.data.tags["data.fingerprint"] == summary["data"]["fingerprint"]
    assert parent.data.tags["version.torch"][0].isdigit()
    artifacts = {artifact.path for artifact in client.list_artifacts(parent.info.run_id)}
    assert artifacts == {"config.yaml", "corpus.json", "corpus.txt", "report.html", "summary.json"}
    statistics = json.loads((directory / "corpus.json").read_bytes())
    assert parent.data.metrics["corpus/words"] == statistics["total"]["words"] > 0

    assert {trial["status"] for trial in trials} == {"finished", "pruned"}
    for trial in trials:
        run, is_pruned, first = runs[trial["trial"]], trial["status"] == "pruned", runs["trial-001"].data
        assert (run.data.tags["outcome"], run.info.status) == (trial["status"], "KILLED" if is_pruned else "FINISHED")
        assert run.data.params["hidden_size"] == str(trial["hidden_size"])
        assert run.info.run_name == f"{trial['trial']} (first)"
        assert run.data.metrics["tokens_per_second"] > 0
        assert run.data.metrics["system/worker_memory_megabytes"] > 100
        assert (run.data.params.keys(), run.data.metrics.keys()) == (first.params.keys(), first.metrics.keys())
        curve = client.get_metric_history(run.info.run_id, "val_loss")
        assert (len(curve) < 3) == is_pruned
        assert max(point.step for point in curve) == trial["tokens"]

    assert all(runs[name].data.metrics["system/worker_cpu_percentage"] > 0 for name in ("final", "tagger"))
    assert runs["final"].data.tags["source.run_id"] == runs[summary["best"]["trial"]].info.run_id
    assert runs["tagger"].data.tags["source.run_id"] == runs["final"].info.run_id
    assert runs["tagger"].data.tags["source.checkpoint"] == str(directory / "mlm")
    assert runs["tagger"].data.metrics["test_f1/NOUN"] == summary["tagger"]["by_tag"]["NOUN"]["f1"]


def test_local_search_binds_loopback_and_writes_no_ray_files_to_home(ray_search):
    assert ray_search.hosts
    assert ray_search.hosts <= {"127.0.0.1", "::1"}
    assert not list(ray_search.home.rglob("*ray*"))


def test_workers_inherit_driver_priority(ray_search):
    assert ray_search.worker_niceness == {os.nice(0)}


def test_exports_contain_only_sorted_corpus_words(ray_search):
    files = [*(ray_search.directory / "mlm").glob("*.parquet"), *(ray_search.output / "mlartifacts").rglob("*.parquet")]
    assert [file.name for file in files] == [WORDS_FILE] * 2
    for file in files:
        words = pq.read_table(file)["word"].to_pylist()
        assert words == sorted(words)


def test_ray_trials_match_in_process_trials(ray_search, stored_search):
    assert read_deterministic_trials(ray_search.directory) == read_deterministic_trials(stored_search.directory)


def test_rerun_does_not_modify_finished_search(ray_search):
    files = read_files(ray_search.directory)
    result = run_stichos(*ray_search.arguments, "--json", **ray_search.options)
    assert json.loads(result.stdout) == read_summary(ray_search.directory)
    result = run_stichos(*ray_search.arguments, "seed=1", "pretrain.mask_prob=0.2", **ray_search.options)
    assert result.returncode == 2
    assert "differs in pretrain.mask_prob, seed" in result.stderr
    assert read_files(ray_search.directory) == files


@pytest.mark.integration
def test_search_continues_after_pruned_and_out_of_memory_multi_worker_trials(run_search, tmp_path, copy_empty_store):
    """Each trial needs both CPUs, so the next run starts only if the placement group was released."""
    space = f"search.space={{learning_rate: {{choice: [3e-3, 1e-7]}}, intermediate_size: {{choice: [256, {2**50}]}}}}"
    model = ["pretrain.num_hidden_layers=1", "pretrain.hidden_size=48", "pretrain.batch_size=8"]
    overrides = ["search.workers_per_trial=2", "search.trials=3", "seed=11", "search.concurrent_trials=1"]
    uri = f"sqlite:///{copy_empty_store(tmp_path / 'elsewhere')}"
    result = run_search(space, *model, *overrides, *TRIALS_ONLY, MLFLOW_TRACKING_URI=uri)
    assert result.returncode == 0, result.stderr
    directory = tmp_path / "runs" / "it"
    first, second, third = read_trials(directory)
    assert (first["learning_rate"], second["learning_rate"]) == (3e-3, 1e-7), "the test needs a seed with this order"
    assert (first["status"], second["status"]) == ("finished", "pruned")
    assert (third["status"], third["reason"]) == ("failed", "out of memory")
    assert read_summary(directory)["mlflow"]["tracking_uri"] == uri
    assert not (tmp_path / "runs" / "mlflow.db").exists()


@pytest.mark.integration
def test_trial_error_stops_search_with_original_traceback(run_search, toy, tmp_path, copy_empty_store):
    inputs, output = DataInputs.from_config(load_config([str(toy.config)]).data), tmp_path / "runs"
    copy_empty_store(output)
    prepare_data(inputs, output / ".data").tokenizer_path.write_bytes(b"damaged")
    result = run_search("search.trials=50")
    assert result.returncode == 1
    assert "expected value at line 1" in result.stderr.splitlines()[-1] and "in _create_trainer" in result.stderr
    assert "trial-005" not in result.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.corpus=nowhere", "nowhere: no such file"),
        ("data.corpus=empty.txt", "contains no words"),
        ("data.treebank=invalid", "train.conllu, line 1"),
    ],
)
def test_invalid_input_exits_2_without_creating_search(run_search, tmp_path, override, message):
    write_file(tmp_path / "empty.txt", "")
    write_file(tmp_path / "invalid" / "train.conllu", "1\tλόγος\n")
    result = run_search(override)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "runs" / "it").exists()


def test_search_rejects_unrelated_directory(run_search, tmp_path):
    notes = write_file(tmp_path / "runs" / "it" / "scratch" / "notes.txt", "mine")
    assert "is not a search" in run_search().stderr
    assert notes.read_text() == "mine"
