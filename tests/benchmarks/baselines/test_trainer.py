"""A baseline that failed to learn, or was evaluated differently, would inflate the reported speedups."""

from dataclasses import replace

import pytest
from transformers import AutoModelForMaskedLM

from benchmarks.baselines.trainer import DECAY_FRACTION, BaselineTrainer, compute_validation_loss
from stichos.trainables.mlm.pretrain import run_pretraining


def test_compute_validation_loss_matches_pretraining_report(make_job):
    job = make_job(evaluations=1)
    (report,) = run_pretraining(job)
    loss = compute_validation_loss(AutoModelForMaskedLM.from_pretrained(job.checkpoint), job)
    assert loss == pytest.approx(report.metrics["val_loss"], abs=1e-4)


def test_baseline_trainer_matches_pretraining_losses_with_equal_settings(make_job, monkeypatch):
    monkeypatch.setattr("stichos.trainables.optim.lr_scheduler._DECAY_FRACTION", DECAY_FRACTION)
    job = replace(make_job(tokens=8000, init="normal", optimizer="adamw"), is_final=True)
    trainer = BaselineTrainer(job)
    trainer.train()
    reports = list(run_pretraining(job))
    assert trainer.budget.token_count == reports[-1].tokens
    assert trainer.validation_losses == pytest.approx([report.metrics["val_loss"] for report in reports], abs=0.1)
