import json
import signal

import conllu
import pytest
from mlflow import MlflowClient

from stichos import Tagger
from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_finetune_config
from stichos.search.results.console import format_finetune_result
from stichos.search.stages.finetune import run_finetune
from stichos.trainables.models.source import ModelSource, is_hub_id
from tests.support.data import add_morphology, format_as_conllu, generate_sentences, write_file
from tests.support.processes import BIN, MonitoredProcess, make_user_environment, run_stichos


@pytest.fixture
def treebank(tmp_path):
    """A treebank without a dev file."""
    for seed, (split, count) in enumerate([("train", 300), ("test", 20)]):
        text = add_morphology(format_as_conllu(generate_sentences(count, seed)))
        write_file(tmp_path / "tb" / f"{split}.conllu", text)
    return tmp_path / "tb"


@pytest.mark.integration
def test_finetune_command_searches_bert_tagger_for_features(bert, treebank, tmp_path, copy_empty_store):
    from transformers import pipeline

    client = MlflowClient(f"sqlite:///{copy_empty_store(tmp_path / 'runs')}")
    settings = ["tagger.label=feats", "tagger.epochs=5", "tagger.batch_size=4", "tagger.learning_rate=1e-7"]
    settings += ["tagger.trials=3", "tagger.space.learning_rate={loguniform: [3e-3, 1e-2]}"]
    options = ["--model", bert, "--treebank", treebank, "--output", "out", "--json"]
    process = run_stichos("finetune", *options, *settings, cwd=tmp_path, env=make_user_environment(tmp_path / "home"))
    assert process.returncode == 0, process.stderr
    result, output = json.loads(process.stdout), tmp_path / "out"
    assert (result["label"], result["language"], result["treebanks"][0]["dev"]) == ("feats", "grc", 30)
    assert result["accuracy"] > 0.95
    assert json.loads((output / "scores.json").read_bytes()).items() <= result.items()

    tagger, text = Tagger(output), " ".join(word for word, _ in generate_sentences(1, 7)[0])
    assert tagger.evaluate(treebank / "test.conllu")["accuracy"] == result["accuracy"]
    (sentence,) = conllu.parse("".join(tagger.conllu(text + ".")))
    assert [(word["upos"], word["feats"]) for word in (sentence[0], sentence[4], sentence[-1])] == [
        ("DET", None),
        ("NOUN", {"Case": "Dat", "Number": "Sing"}),
        ("PUNCT", None),
    ]
    assert pipeline("token-classification", model=str(output))(text)[-1]["entity"] == "NOUN|Case=Dat|Number=Sing"

    assert "-feats-" in result["registered"]["name"]
    version = client.get_model_version_by_alias(result["registered"]["name"], "best")
    assert version.tags["dev_accuracy"] == str(result["dev_accuracy"])
    card = (output / "README.md").read_text()
    assert f"starts from the model {bert.name}," in card and str(tmp_path.parent) not in card
    runs = client.search_runs([client.get_experiment_by_name("stichos").experiment_id], "tags.stage = 'tagger'")
    ranked = sorted((run.data for run in runs), key=lambda data: data.metrics["best_dev_accuracy"])
    assert [float(data.params["learning_rate"]) > 1e-3 for data in ranked] == [False, True, True]
    assert ranked[-1].metrics["best_dev_accuracy"] == result["dev_accuracy"]
    assert [data.metrics["test_accuracy"] for data in ranked if "test_accuracy" in data.metrics] == [result["accuracy"]]


def test_finetune_rejects_invalid_input_before_training(mlm, toy, treebank, tmp_path):
    def assert_rejected(message, model=mlm, data=treebank, language=None, output=tmp_path / "out", settings=()):
        with pytest.raises(InputError, match=message):
            run_finetune(str(model), [str(data)], language, load_finetune_config(list(settings)), output, tmp_path)

    assert_rejected("is not empty", output=treebank)
    assert_rejected("cannot write", output=treebank / "test.conllu" / "out")
    assert_rejected(r"has no config\.json", model=treebank)
    assert_rejected("a model for the language grc", language="other")
    assert_rejected("lacks the column XPOS", data=toy.treebank, settings=["tagger.label=xpos"])
    assert_rejected(r"Did you mean tagger\.epochs", settings=["epochs=3"])
    assert_rejected("self_training needs a corpus", settings=["tagger.self_training=1"])
    assert not (tmp_path / "out").exists()


def test_hub_is_queried_only_for_names_that_are_not_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    names = ["bowphs/GreBerta", "roberta-base", "runs", "./a", "/a/b", "a/b/mlm", "s3://a"]
    assert [name for name in names if is_hub_id(name)] == names[:2]
    with pytest.raises(InputError, match="download from the Hugging Face Hub failed"):
        ModelSource.from_address("nobody/nothing")  # The tests set HF_HUB_OFFLINE.


@pytest.mark.integration
def test_finetune_locks_output_and_cleans_up_on_interrupt(mlm, treebank, tmp_path):
    output = tmp_path / "out"
    options = ["--model", mlm, "--treebank", treebank, "--output", output, "tagger.epochs=1000"]
    with MonitoredProcess(BIN / "stichos", "finetune", *options, cwd=tmp_path) as first:
        first.wait_for_line("tagger running")
        with pytest.raises(InputError, match="out is in use by another command"):
            run_finetune(str(mlm), [str(treebank)], None, load_finetune_config([]), output, tmp_path)
        first.process.send_signal(signal.SIGINT)
        assert first.wait_for_exit() == 130
    assert "Stopping the fine-tuning" in first.log and "Traceback" not in first.log
    assert not output.exists()


def test_finetune_reports_baseline_failure_and_pretraining_overlap(recorded_mlm, tmp_path, copy_empty_store):
    copy_empty_store(tmp_path)
    write_file(tmp_path / "tb" / "train.conllu", format_as_conllu(generate_sentences(100, 50)))
    test_sentences = [generate_sentences(1, seed)[0] for seed in range(12)]
    write_file(tmp_path / "tb" / "test.conllu", format_as_conllu(test_sentences))
    config, output = load_finetune_config(["tagger.epochs=1", "tagger.learning_rate=1e-9"]), tmp_path / "out"
    result = run_finetune(str(recorded_mlm), [str(tmp_path / "tb")], None, config, output, tmp_path)
    seen_count = result["pretraining_overlap"]["seen_sentences"]
    assert seen_count >= 9 and result["below_baseline"] and not result["registered"]["is_best"]
    for text in (format_finetune_result(result), (output / "README.md").read_text()):
        assert "The tagger is a failure" in text and f"pretrained on {seen_count} of the 12 test sentences" in text
        assert f"{result['raw_accuracy']:.2%}" in text
