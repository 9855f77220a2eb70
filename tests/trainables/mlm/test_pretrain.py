import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM

from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.tokenization.tokenizer import MASK_ID, PAD_ID
from stichos.trainables.config import Budget
from stichos.trainables.data.batches import load_validation_batch
from stichos.trainables.data.token_statistics import compute_unigram_loss
from stichos.trainables.mlm import pretrain
from stichos.trainables.mlm.loss import MaskedLmLoss
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.models.checkpoint import Checkpoint


def get_val_losses(job):
    return [report.metrics["val_loss"] for report in run_pretraining(job)]


def test_validation_loss_is_independent_of_training_config(make_job):
    frozen = {"learning_rate": 1e-12, "tokens": 300, "evaluations": 1, "max_position_embeddings": 66}
    other = make_job(**frozen, mask_prob=0.5, batch_size=3, max_length=64, hidden_dropout_prob=0.5)
    assert get_val_losses(other) == pytest.approx(get_val_losses(make_job(**frozen)), abs=1e-5)


@pytest.mark.integration
def test_neighbour_init_beats_unigram_loss_on_real_greek(make_job, tmp_path):
    data = prepare_data(DataInputs.from_config(DataConfig(corpus=["sblgnt"], vocab_size=1024)), tmp_path)
    settings = {
        "tokens": 100_000,
        "evaluations": 1,
        "batch_size": 24,
        "learning_rate": 2e-3,
        "precision": "auto",
    }
    neighbour, normal = (
        get_val_losses(replace(make_job(**settings, init=init, hidden_size=96), data=data))[0]
        for init in ("neighbour", "normal")
    )
    assert neighbour < compute_unigram_loss(data, 32) - 1.5
    assert neighbour < normal - 1


def test_pretraining_is_deterministic_and_invariant_to_micro_batch_size(make_job):
    baseline = get_val_losses(make_job())
    assert get_val_losses(make_job()) == baseline
    assert get_val_losses(make_job(micro_batch_size=3)) == pytest.approx(baseline, abs=1e-4)
    assert get_val_losses(replace(make_job(), seed=1)) != baseline


def test_pretraining_keeps_best_finite_checkpoint(make_job, monkeypatch):
    scripted_values = iter([3.0, 2.0, 2.5, math.nan])
    monkeypatch.setattr(pretrain, "compute_token_loss", lambda *_: (next(scripted_values), []))
    job = make_job(evaluations=8)
    reports, saved_weights = [], []
    for report in run_pretraining(job):
        reports.append(report)
        saved_weights.append((job.checkpoint / "model.safetensors").read_bytes())
    assert saved_weights[0] != saved_weights[1] == saved_weights[2] == saved_weights[3]
    assert reports[2].metrics["best_val_loss"] == 2.0
    assert (reports[3].failure, reports[3].is_last) == ("diverged", True)


def test_pretraining_reports_divergence(make_job):
    job = make_job(learning_rate=1e30)
    assert [report.failure for report in run_pretraining(job)] == ["diverged"]
    assert not list(job.checkpoint.iterdir())


def test_pretraining_reports_out_of_memory(make_job):
    assert [report.failure for report in run_pretraining(make_job(intermediate_size=2**50))] == ["out of memory"]


def test_pretraining_halves_micro_batch_after_out_of_memory(make_job, monkeypatch):
    baseline, accumulate_gradients, calls = (
        get_val_losses(make_job()),
        MaskedLmLoss.accumulate_gradients,
        itertools.count(),
    )

    def accumulate_with_memory_limit(loss, batch, **options):
        # The third call fails after the second has accumulated its gradient.
        if len(batch) > 4 or next(calls) == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return accumulate_gradients(loss, batch, **options)

    monkeypatch.setattr(MaskedLmLoss, "accumulate_gradients", accumulate_with_memory_limit)
    assert get_val_losses(make_job()) == pytest.approx(baseline, abs=1e-4)


def test_pretraining_skips_expensive_evaluations_between_rungs(make_job, monkeypatch):
    job = replace(make_job(evaluations=8), rungs=(2, 4))
    assert [math.floor(report.progress * 8) for report in run_pretraining(job)] == [2, 4, 8]
    monkeypatch.setattr(pretrain, "_MIN_TRAINED_PER_VALIDATED_TOKEN", 0.5)
    assert len(list(run_pretraining(replace(job, budget=Budget(tokens=15_000), evaluations=2, rungs=())))) == 2


@pytest.mark.parametrize(
    ("minutes", "setting", "compile_count"), [(1, None, 0), (600, None, 1), (600, False, 0), (1, True, 1)]
)
def test_pretraining_compiles_automatically_only_for_long_runs(make_job, monkeypatch, minutes, setting, compile_count):
    calls = []
    monkeypatch.setattr(pretrain, "compile_layers", calls.append)
    monkeypatch.setattr("stichos.trainables.models.compilation._has_compiler", lambda device: True)
    monkeypatch.setattr(pretrain, "_TIMING_STEPS", (1, 2))
    job = replace(make_job(compile=setting), budget=Budget(minutes=minutes), evaluations=minutes * 300)
    next(itertools.islice(run_pretraining(job), 1, None))
    assert len(calls) == compile_count


def test_missing_compiler_fails_only_with_explicit_compile(make_job, monkeypatch):
    job = replace(make_job(num_hidden_layers=1), device="cpu")
    eager_losses = get_val_losses(job)
    monkeypatch.setattr("stichos.trainables.models.compilation._BREAK_EVEN_SECONDS", {"cpu": 0})
    monkeypatch.setattr(pretrain, "_TIMING_STEPS", (1, 2))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    monkeypatch.setattr("torch._inductor.config.fx_graph_cache", False)
    assert get_val_losses(job) == eager_losses
    with pytest.raises(RuntimeError, match="no-such-compiler"):
        get_val_losses(replace(job, config=job.config.model_copy(update={"compile": True})))


def test_fp16_recovers_from_overflow(make_job, monkeypatch):
    monkeypatch.setattr("stichos.trainables.optim.engine._INITIAL_LOSS_SCALE", 2.0**26)
    first, *_, last = get_val_losses(
        make_job(precision="fp16", hidden_size=32, num_hidden_layers=1, tokens=8000, evaluations=8)
    )
    assert last < first - 0.3


def test_pretraining_stops_at_each_budget_limit(make_job, toy_data):
    def get_last_report(budget, **overrides):
        return list(run_pretraining(replace(make_job(), budget=budget, **overrides)))[-1]

    assert 0 <= get_last_report(Budget(epochs=0.25)).tokens - toy_data.manifest.train_tokens / 4 < 8 * 30
    assert get_last_report(Budget(minutes=0.005, tokens=10**12)).progress == 1
    timed_out = get_last_report(Budget(tokens=10**12), deadline=0)
    assert timed_out.is_last
    assert timed_out.progress < 1


def test_pretraining_loads_start_from_weights(make_job, mlm):
    job = replace(make_job(tokens=300, learning_rate=1e-9), start_from=mlm)
    list(run_pretraining(job))
    torch.testing.assert_close(
        Checkpoint.from_directory(job.checkpoint).weights, Checkpoint.from_directory(mlm).weights
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_matches_fp32_loss(make_job, precision):
    assert get_val_losses(make_job(precision=precision)) == pytest.approx(get_val_losses(make_job()), abs=0.05)


def test_thesis_objective_matches_transformers_loss_on_all_positions(make_job, toy_data):
    job = make_job(tokens=20000, evaluations=1, objective="thesis", learning_rate=3e-3, mask_prob=0.15)
    (report,) = run_pretraining(job)
    batch = load_validation_batch(toy_data, 32)
    ids, labels = (
        torch.from_numpy(np.where(batch.labels < 0, batch.input_ids, values)) for values in (MASK_ID, batch.labels)
    )
    positions = torch.arange(2, 34).expand_as(ids)  # transformers gives all padding the same position id.
    reference = AutoModelForMaskedLM.from_pretrained(job.checkpoint)
    expected = reference(input_ids=ids, attention_mask=ids != PAD_ID, position_ids=positions, labels=labels).loss
    assert report.metrics["thesis_loss_all"] == pytest.approx(expected.item(), rel=1e-4)
    assert report.metrics["thesis_loss_all"] < report.metrics["thesis_loss_masked"] / 2
