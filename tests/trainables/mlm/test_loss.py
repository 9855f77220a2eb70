from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM

from benchmarks.baselines.trainer import compute_validation_loss
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import PAD_ID
from stichos.trainables.data.batches import IGNORE_INDEX, MaskedDataset
from stichos.trainables.data.token_statistics import compute_unigram_probs
from stichos.trainables.mlm.loss import CandidateSampler, MaskedLmLoss
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.checkpoint import Checkpoint, get_huggingface_keys, save_checkpoint
from stichos.trainables.models.compilation import compile_layers
from stichos.trainables.models.kernels import compute_gpu_attention
from stichos.trainables.models.roberta import MaskedLanguageModel
from stichos.trainables.optim.engine import TrainingEngine


@pytest.fixture(autouse=True)
def small_candidate_sets(monkeypatch):
    monkeypatch.setattr("stichos.trainables.mlm.loss._SIZE_MULTIPLE", 32)


def test_candidate_sampler_includes_targets_with_unbiased_inclusion_probs():
    probs, rng = 1 / np.arange(1, 1001), np.random.default_rng(0)
    probs /= probs.sum()
    sampler, weighted_counts = CandidateSampler(probs, 60), np.zeros(1000)
    for targets in rng.choice(1000, (2000, 60), p=probs):
        tokens, log_inclusion_probs = sampler.sample_candidates(targets, rng)
        assert set(targets) <= set(tokens) and len(tokens) == 128
        weighted_counts[tokens] += np.exp(-log_inclusion_probs) / 2000
    assert weighted_counts.reshape(10, 100).mean(1) == pytest.approx(1, abs=0.04)
    assert CandidateSampler(probs, 300).sample_candidates(targets, rng) is None


def test_sampled_softmax_gradient_matches_autograd(mlm, toy_data):
    checkpoint = Checkpoint.from_directory(mlm)
    model, vocab_size = MaskedLanguageModel(checkpoint.config), checkpoint.config.vocab_size
    checkpoint.load_weights(model)
    model.affixes = AffixEmbedding.from_vocabulary(checkpoint.text_settings.tokenizer, checkpoint.config.hidden_size)
    model.affixes.vectors.data[1:].normal_(std=0.1)
    batch = next(MaskedDataset(Shard.from_file(toy_data.train_path), 32, vocab_size).iterate_batches(8, 0.3, (0,)))
    candidates = CandidateSampler(compute_unigram_probs(toy_data.train_path, vocab_size), 60).sample_candidates(
        batch.targets, np.random.default_rng(0)
    )
    engine = TrainingEngine(model, "fp32", 0, 1)
    MaskedLmLoss(model, engine).accumulate_gradients(batch, 1, candidates)
    gradient = engine.get_flat_gradient()

    engine.zero_grad()
    ids, target_indices, targets = map(torch.from_numpy, batch.loss_inputs)
    assert (targets == IGNORE_INDEX).any()
    correction = torch.full((vocab_size,), torch.inf)
    correction[candidates.token_ids] = torch.from_numpy(candidates.log_inclusion_probs)
    F.cross_entropy(model(ids, target_indices) - correction, targets, reduction="sum").backward()
    assert (gradient - engine.get_flat_gradient()).norm() < 1e-4 * gradient.norm()


@pytest.mark.parametrize(
    ("activation", "precision", "path"),
    [
        *((activation, "fp32", "eager") for activation in ("gelu", "gelu_new", "relu", "silu")),
        ("gelu", "bf16", "eager"),
        ("gelu", "fp16", "eager"),
        ("gelu", "fp32", "gpu_attention"),
        ("gelu", "fp16", "gpu_attention"),
        ("gelu", "bf16", "compiled"),
    ],
)
def test_loss_and_gradients_match_transformers(mlm, toy_data, tmp_path, monkeypatch, activation, precision, path):
    tolerance = 1e-4 if precision == "fp32" else 0.05
    monkeypatch.setattr("stichos.trainables.optim.engine._INITIAL_LOSS_SCALE", 1024.0)
    checkpoint = Checkpoint.from_directory(mlm)
    native = MaskedLanguageModel(replace(checkpoint.config, hidden_act=activation))
    checkpoint.load_weights(native)
    save_checkpoint(native, checkpoint.text_settings, tmp_path)
    reference = AutoModelForMaskedLM.from_pretrained(tmp_path)
    batch = next(
        MaskedDataset(Shard.from_file(toy_data.train_path), 32, checkpoint.config.vocab_size).iterate_batches(
            8, 0.3, (0,)
        )
    )
    assert (batch.input_ids == PAD_ID).any()
    if path == "gpu_attention":
        monkeypatch.setattr("stichos.trainables.models.roberta.compute_attention", compute_gpu_attention)
    elif path == "compiled":
        # The traced graphs, without C++ code generation, which takes a minute.
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
        compile_layers(native)

    target_count = len(batch.targets)
    criterion = MaskedLmLoss(native, TrainingEngine(native, precision, 0, 1))
    loss = criterion.accumulate_gradients(batch, 1 / target_count) / target_count
    ids = torch.from_numpy(batch.input_ids)
    expected = reference(input_ids=ids, attention_mask=ids != PAD_ID, labels=torch.from_numpy(batch.labels)).loss
    expected.backward()

    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    for name, weight in native.named_parameters():
        gradient = torch.cat([reference.get_parameter(key).grad for key in get_huggingface_keys(name)])
        assert (weight.grad / (1024 if precision == "fp16" else 1) - gradient).norm() <= tolerance * gradient.norm(), (
            name
        )


def test_sampled_softmax_with_affixes_matches_baseline_loss_and_exports(make_job):
    baseline, job = make_job(tokens=20_000), make_job(tokens=20_000, affixes=True, sampled_softmax=True)
    expected, actual = (list(run_pretraining(variant))[-1].metrics for variant in (baseline, job))
    assert expected["val_loss"] != actual["val_loss"] < expected["val_loss"] + 0.1
    reference, loading_info = AutoModelForMaskedLM.from_pretrained(job.checkpoint, output_loading_info=True)
    assert not any(loading_info.values())
    assert compute_validation_loss(reference, job) == pytest.approx(actual["best_val_loss"], abs=1e-4)

    continued = replace(make_job(tokens=200, affixes=True), start_from=job.checkpoint)
    assert next(run_pretraining(continued)).metrics["val_loss"] == pytest.approx(actual["best_val_loss"], abs=0.1)
