import json
import shutil
import sys
import urllib.error
import urllib.request
from dataclasses import replace
from importlib.metadata import packages_distributions

import grimp
import mlflow
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from stichos import LanguageModel, Tagger
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.search.state.records import RunRecord, Stage
from stichos.search.tracking.pyfunc_model import REQUIREMENTS
from stichos.search.tracking.registry import ModelExport, register_model
from tests.support.data import format_as_text, generate_sentences
from tests.support.processes import (
    BIN,
    find_free_port,
    list_listening_hosts,
    make_user_environment,
    run_in_background,
    wait_until,
)
from tests.support.searches import read_summary

TEXTS = [format_as_text(generate_sentences(count, seed=count)) for count in (1, 3)]


@pytest.fixture
def summary(stored_search):
    return read_summary(stored_search.directory)


def get_model_uri(summary, kind):
    return f"models:/{summary['mlflow']['models'][kind]['name']}@best"


@pytest.fixture
def load_model(summary, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", summary["mlflow"]["tracking_uri"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda kind: mlflow.pyfunc.load_model(get_model_uri(summary, kind))


def test_registered_tagger_tags_raw_text(stored_search, load_model):
    model, tagger = load_model("tagger"), Tagger(stored_search.directory / "tagger")
    table = model.predict(TEXTS)
    assert list(table) == model.metadata.get_output_schema().input_names()
    for text, words, conllu in zip(TEXTS, table.words, table.conllu, strict=True):
        expected = [(word.form, word.upos) for sentence in tagger.tag(text) for word in sentence]
        assert [(word["form"], word["upos"]) for word in words] == expected
        assert conllu.count("# text = ") == text.count(".")
    with pytest.raises(MlflowException, match=r"text 2\b.* not a string"):
        model.predict(["ὁ", None])


def test_registered_language_model_matches_transformers(stored_search, load_model):
    from transformers import pipeline

    model, text = load_model("mlm"), TEXTS[0].replace("ἐν", "<mask>", 1)
    reference = pipeline("fill-mask", model=str(stored_search.directory / "mlm"))(text)[0]
    short, long = model.predict([text.replace("<mask>", "[MASK]"), f"{TEXTS[1] * 50} {text} {TEXTS[1] * 50}"]).guesses
    assert short[0]["text"] == reference["token_str"].strip() == long[0]["text"] == "ἐν"
    native = LanguageModel(stored_search.directory / "mlm").fill(text)[0]
    assert short[0] == {"gap": 1, "text": "ἐν", "log_prob": pytest.approx(native["log_prob"], abs=1e-4)}
    with pytest.raises(MlflowException, match="text 1: the passage has no gap"):
        model.predict("ὁ")


@pytest.mark.integration
def test_mlflow_serves_tagger_from_bundled_code(summary, tmp_path):
    def request_predictions(texts):
        body, headers = json.dumps({"inputs": texts}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)["predictions"]

    port, uri = find_free_port(), summary["mlflow"]["tracking_uri"]
    environment = make_user_environment(tmp_path / "home", MLFLOW_TRACKING_URI=uri, MLFLOW_DISABLE_TELEMETRY="true")
    command = ["models", "serve", "-m", get_model_uri(summary, "tagger"), "--env-manager", "local", "--port", port]
    with run_in_background(BIN / "mlflow", *command, log=tmp_path / "log", cwd=tmp_path, env=environment) as process:
        wait_until(lambda: list_listening_hosts(process) or process.poll() is not None)
        first, _ = request_predictions(TEXTS)
        assert [word["upos"] for word in first["words"]] == [*(tag for _, tag in generate_sentences(1, 1)[0]), "PUNCT"]
        with pytest.raises(urllib.error.HTTPError, match="400") as raised:
            request_predictions(["arma virumque cano"])
        assert "not in Greek letters" in raised.value.read().decode()


def test_model_bundles_or_requires_serving_imports_and_no_launch_files(stored_search):
    graph = grimp.build_graph("stichos", include_external_packages=True, cache_dir=None)
    modules, code = graph.find_upstream_modules("stichos.serving"), next(stored_search.output.rglob("code"))
    paths = [code / name.replace(".", "/") for name in modules if name.startswith("stichos")]
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").is_file())] == []
    assert {file.suffix for file in code.rglob("*") if file.is_file()} <= {".py", ".pyc", ".typed"}
    imported = {name.partition(".")[0] for name in modules}
    libraries, providers = imported - sys.stdlib_module_names - {"stichos"}, packages_distributions()
    assert "torch" in libraries
    assert [name for name in libraries if not set(REQUIREMENTS) & set(providers.get(name, []))] == []


@pytest.fixture
def client(stored_search, tmp_path):
    """A client of a copy of the stored search's database."""
    return MlflowClient(f"sqlite:///{shutil.copy(stored_search.output / 'mlflow.db', tmp_path)}")


@pytest.fixture
def add_version(client, tmp_path, monkeypatch):
    """Returns a function that registers a model without its files."""
    experiment = client.create_experiment("other", tmp_path.as_uri())
    monkeypatch.setattr("stichos.search.tracking.registry.save_pyfunc_model", lambda *arguments: None)

    def register_version(export, score, run_id=None, **scores):
        export = replace(export, run=replace(export.run, best_score=score, scores=scores))
        return register_model(client, run_id or client.create_run(experiment).info.run_id, export)

    return register_version


@pytest.fixture
def treebank(toy):
    return load_treebank([str(toy.treebank)], "grc")


def make_tagger_export(treebank):
    return ModelExport.from_tagger(None, RunRecord("tagger", Stage.TAGGER, {}), treebank, "grc", "upos")


def test_alias_moves_only_to_better_score_on_same_dev_set(summary, client, add_version, treebank):
    models, export = summary["mlflow"]["models"], make_tagger_export(treebank)
    assert make_tagger_export(replace(treebank, train=[], test=[])).name == models["tagger"]["name"]
    other = make_tagger_export(replace(treebank, dev=treebank.dev[1:]))
    is_best = [add_version(other, score)["is_best"] for score in (0.8, 0.7, 0.8, 0.9, 0.85)]
    assert is_best == [True, False, False, True, False]
    assert int(client.get_model_version_by_alias(other.name, "best").version) == 4
    assert client.get_model_version_by_alias(export.name, "best").run_id == summary["tagger"]["run_id"]
    assert add_version(export, 1, summary["tagger"]["run_id"]) == models["tagger"]

    mlm, loss = replace(other, kind="mlm", name=models["mlm"]["name"]), summary["best"]["val_loss"]
    assert [add_version(mlm, score)["is_best"] for score in (loss + 1, loss, loss - 1)] == [False, False, True]


def test_alias_handles_race_and_keeps_user_version(client, add_version, treebank, tmp_path, monkeypatch):
    export, set_alias = make_tagger_export(replace(treebank, dev=[])), client.set_registered_model_alias

    def set_alias_after_concurrent_search(*arguments):
        monkeypatch.setattr(client, "set_registered_model_alias", set_alias)
        assert add_version(export, 0.9)["is_best"]
        set_alias(*arguments)

    monkeypatch.setattr(client, "set_registered_model_alias", set_alias_after_concurrent_search)
    assert not add_version(export, 0.8)["is_best"]
    assert int(client.get_model_version_by_alias(export.name, "best").version) == 2
    set_alias(export.name, "best", client.create_model_version(export.name, tmp_path.as_uri()).version)
    assert not add_version(export, 1.0)["is_best"]


def test_alias_skips_tagger_below_baseline(client, add_version, treebank):
    export = make_tagger_export(replace(treebank, dev=[]))
    assert not add_version(export, 0.9, below_baseline=True)["is_best"]
    assert client.get_registered_model(export.name).aliases == {}
    assert add_version(export, 0.8)["is_best"]


def test_alias_is_removed_from_untagged_version_below_new_baseline(client, add_version, treebank):
    export = make_tagger_export(replace(treebank, dev=[]))
    assert add_version(export, 0.3)["is_best"]
    add_version(export, 0.6, below_baseline=True, dev_baseline_accuracy=0.9)
    assert client.get_registered_model(export.name).aliases == {}
