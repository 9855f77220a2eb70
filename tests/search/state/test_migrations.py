"""Search states from earlier releases."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient

from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_config
from stichos.search.pipeline import run_search
from stichos.search.stages.data import load_search_data
from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage
from tests.support.data import format_as_conllu, format_as_perseus_xml, format_as_text, generate_sentences, write_file
from tests.support.searches import list_mlflow_runs, read_summary, read_trials, run_search_in_process
from tests.support.state import STATE_FIXTURES, make_trial, open_search, write_model_files

ARGUMENTS = ["data.corpus=texts", "data.treebank=tb", "name=old"]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The config of the fixtures' searches. The directory has the state of release 0.1."""
    monkeypatch.chdir(tmp_path)
    write_file(Path("texts/a.txt"), format_as_text(generate_sentences(300, 0)))
    for seed, name in enumerate(("train", "test"), start=1):
        write_file(Path(f"tb/{name}.conllu"), format_as_conllu(generate_sentences(20, seed)))
    for ignored_file in ("texts/b.xml", "tb/source.xml"):
        write_file(Path(ignored_file), format_as_perseus_xml(generate_sentences(1, 3)))
    Path("runs/old").mkdir(parents=True)
    shutil.copy(STATE_FIXTURES / "state-0.1.json", "runs/old/state.json")
    return load_config(["greek-cpu", *ARGUMENTS])


def open_search_twice(config, release=None):
    """Yield the search before and after its state is saved in the current format."""
    if release:
        shutil.copy(STATE_FIXTURES / f"state-{release}.json", "runs/old/state.json")
        Journal(config.output / "old" / "journal").save_record(make_trial(1, "finished", 2))
    for _ in range(2):
        directory, reconciled = open_search(config)
        yield directory, reconciled
        directory.save_changes(reconciled)


def test_format_1_finished_search_is_recognized(config):
    write_file(Path("runs/old/summary.json"), "{}")
    for name in ("mlm", "tagger"):
        write_model_files(Path("runs/old") / name)
    assert open_search(config)[0].is_finished
    write_file(Path("texts/a.txt"), "ἄλλο.")
    with pytest.raises(InputError, match="differs in the data's content"):
        run_search(config)


def test_format_1_search_resumes_on_its_original_shards(config):
    with pytest.raises(InputError, match=r"started on .*655ddb614610add3, which is missing"):
        run_search(config)
    shards = config.output / ".data" / "655ddb614610add3"
    shards.mkdir(parents=True)
    directory, _ = open_search(config)
    assert load_search_data(directory, config, inputs=None)[0].directory == shards
    assert directory.state.has_searched and directory.best_trial.name == "trial-001"


def test_format_1_search_keeps_its_defaults(config):
    for _, reconciled in open_search_twice(config):
        assert (reconciled.pretrain.optimizer, reconciled.pretrain.warmup_steps) == ("adamw", 150)
    with pytest.raises(InputError, match=r"differs in pretrain\.optimizer\."):
        run_search(load_config(["runs/old/config.yaml", "name=old", "pretrain.optimizer=muon"]))


def test_format_1_extension_keeps_runs_and_models(toy, mlm, tagger, tmp_path, copy_empty_store):
    output, state = tmp_path / "runs", json.loads((STATE_FIXTURES / "state-0.3.json").read_bytes())
    directory, stages = output / "old", state["stages"]
    # The new trial becomes the best one, but its final training is worse than the stored one.
    for trial in stages["search"]:
        trial["best"] += 10
    stages["final"]["entry"]["best"] = 0.01
    text = json.dumps(state)
    models = {source: shutil.copytree(source, directory / name) for name, source in (("mlm", mlm), ("tagger", tagger))}
    write_file(directory / "summary.json", "{}")
    client = MlflowClient(f"sqlite:///{copy_empty_store(output)}")
    experiment, tags = client.create_experiment("stichos", (output / "mlartifacts").as_uri()), {}
    for run in ({"run_id": state["mlflow_run_id"]}, *stages["search"], stages["final"]["entry"], stages["tagger"]):
        run_id = client.create_run(experiment, tags=tags).info.run_id
        text, tags = text.replace(run["run_id"], run_id), tags or {"mlflow.parentRunId": run_id}
    write_file(directory / "state.json", text)

    run_search_in_process(toy.config, "name=old", f"output={output}", "search.trials=9", "final.workers=1")
    stages, summary = json.loads(text)["stages"], read_summary(directory)
    *old_trials, new_trial = read_trials(directory)
    expected = [(trial["best"], trial["run_id"]) for trial in stages["search"]]
    assert [(trial["val_loss"], trial["run_id"]) for trial in old_trials] == expected
    assert new_trial["val_loss"] < summary["best"]["search_val_loss"]
    assert summary["best"]["val_loss"] == 0.01
    assert all(summary["tagger"][key] == stages["tagger"][key] for key in ("words", "dev_accuracy", "run_id", "source"))
    assert all(len({(path / "model.safetensors").read_bytes() for path in pair}) == 1 for pair in models.items())
    assert summary["mlflow"]["models"].keys() == {"mlm", "tagger"}
    assert "Scores by tag" in (directory / "report.html").read_text()
    assert len(list_mlflow_runs(output)) == 11 + 2


def test_format_2_search_keeps_its_preset(config):
    for _, reconciled in open_search_twice(config, "0.4"):
        assert (reconciled.data.vocab_size, reconciled.search.minutes, reconciled.tagger.epochs) == (4096, 3.5, 8)
        assert reconciled.search.space["num_attention_heads"].choice == [4, 6]
    write_file(Path("tb/train.conllu"), format_as_conllu(generate_sentences(20, 9)))
    with pytest.raises(InputError, match="differs in the data's content"):
        open_search(config)


def test_format_3_search_keeps_its_preset_and_tagger_settings(config):
    for _, reconciled in open_search_twice(config, "0.5"):
        pretrain, tagger = reconciled.pretrain, reconciled.tagger
        assert reconciled.data.vocab_size == 24_000 and not (pretrain.affixes or pretrain.sampled_softmax)
        assert tagger.train_embeddings and tagger.token_dropout == tagger.affix_dropout == 0


def test_format_4_search_resumes_with_the_same_data(config):
    for directory, reconciled in open_search_twice(config, "0.7"):
        assert reconciled == load_config(["greek-cpu", *ARGUMENTS, "minutes=null"]) and directory.best_trial
    with pytest.raises(InputError, match=r"differs in data\.author"):
        open_search(load_config(["runs/old/config.yaml", "name=old", "data.author=a.*"]))


def test_trial_that_was_stored_as_pruned_for_time_is_out_of_time(tmp_path):
    journal = Journal(tmp_path)
    for number, reason in enumerate(("search.minutes ran out", "behind the other trials"), start=1):
        journal.save_record(replace(make_trial(number, "pruned", 2), reason=reason))
    journal.load_records()
    assert [trial.status for trial in journal.list_runs(Stage.TRIAL)] == ["out of time", "pruned"]
