import itertools
import json
import shutil
from dataclasses import replace

import pytest
import torch

from stichos import Tagger
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.trainables.config import TaggerConfig
from stichos.trainables.job import FinetuneJob
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.tagging import finetune
from stichos.trainables.tagging.finetune import run_finetuning


def test_finetuning_keeps_best_dev_epoch(toy, mlm, tmp_path, monkeypatch):
    scripted_values = iter([0.5, 0.9, 0.7])
    monkeypatch.setattr(finetune, "compute_accuracy", lambda *_: next(scripted_values))
    treebank = load_treebank([str(toy.treebank)], "grc")
    job = FinetuneJob(TaggerConfig(epochs=3), treebank.train[:20], treebank.dev, mlm, tmp_path)
    saved_weights = [(tmp_path / "model.safetensors").read_bytes() for _ in run_finetuning(job)]
    assert saved_weights[0] != saved_weights[1] == saved_weights[2]


def test_latin_tagger_stores_treebank_enclitics(mlm, tmp_path):
    latin = shutil.copytree(mlm, tmp_path / "mlm")
    (latin / "config.json").write_text((mlm / "config.json").read_text().replace('"grc"', '"la"'))
    train = [TaggedSentence(["terra", "que"], ["NOUN", "CCONJ"])]
    list(run_finetuning(FinetuneJob(TaggerConfig(epochs=1), train, train, latin, tmp_path)))

    def get_forms():
        return [word.form for word in next(Tagger(tmp_path).tag("atque uirumque"))]

    assert get_forms() == ["atque", "uirum", "que"]
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["stichos"] = {"format_version": 1, "language": "la"}  # Model format 1, from release 0.1.
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert get_forms() == ["atque", "uirumque"]


def test_early_stopping_finishes_resumed_run(toy, mlm, tmp_path, monkeypatch):
    scripted_values = iter([0.5, 0.9, 0.7, 0.9])
    monkeypatch.setattr(finetune, "compute_accuracy", lambda *_: next(scripted_values))
    treebank, config = load_treebank([str(toy.treebank)], "grc"), TaggerConfig(epochs=9, patience=2)
    job = FinetuneJob(config, treebank.train[:20], treebank.dev, mlm, tmp_path, snapshot=tmp_path / "snapshot")
    first = list(itertools.islice(run_finetuning(job), 3))
    _, last = run_finetuning(job)
    assert [(report.progress, report.is_last) for report in (first[-1], last)] == [(3 / 9, False), (1, True)]
    assert list(run_finetuning(job)) == [last]


@pytest.mark.parametrize("train_embeddings", [False, True])
def test_finetuning_updates_embeddings_only_with_train_embeddings(toy, mlm, tmp_path, train_embeddings):
    treebank = load_treebank([str(toy.treebank)], "grc")
    config = TaggerConfig(epochs=1, affixes=False, paradigms=False, train_embeddings=train_embeddings)
    list(run_finetuning(FinetuneJob(config, treebank.train[:20], treebank.dev, mlm, tmp_path)))
    before, after = (Checkpoint.from_directory(directory).weights for directory in (mlm, tmp_path))
    changed_keys = {name for name in before.keys() & after.keys() if not torch.equal(before[name], after[name])}
    assert changed_keys and any("word_embeddings" in name for name in changed_keys) == train_embeddings


def test_self_training_changes_later_epochs_and_preserves_accuracy(toy, toy_data, mlm, tmp_path):
    treebank = load_treebank([str(toy.treebank)], "grc")

    def get_metrics(ratio):
        config = TaggerConfig(epochs=4, batch_size=4, self_training=ratio)
        job = FinetuneJob(config, treebank.train, treebank.dev, mlm, tmp_path, corpus=toy_data)
        return [report.metrics for report in run_finetuning(job)]

    supervised, self_trained = get_metrics(0), get_metrics(1)
    pairs = zip(supervised, self_trained, strict=True)
    assert [first["train_loss"] == second["train_loss"] for first, second in pairs] == [True, True, False, False]
    assert self_trained[-1]["dev_accuracy"] > 0.95


def test_time_limit_ends_an_epoch_early(toy, mlm, tmp_path):
    treebank = load_treebank([str(toy.treebank)], "grc")
    job = FinetuneJob(TaggerConfig(epochs=2, batch_size=8), treebank.train, treebank.dev, mlm, tmp_path)
    first_epoch = next(run_finetuning(job))
    (report,) = run_finetuning(replace(job, time_limit_seconds=1e-6))
    assert report.is_last and report.progress == 1 and 0 < report.tokens < first_epoch.tokens / 4
