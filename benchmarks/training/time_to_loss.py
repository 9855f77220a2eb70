"""Measure Stichos's time to the validation loss that the baseline reaches in 20 minutes, on Greek and on Latin."""

import math
from dataclasses import replace

from transformers import AutoModelForMaskedLM

from benchmarks.baselines.trainer import BaselineTrainer, compute_validation_loss
from benchmarks.harness.corpora import prepare_tesserae
from benchmarks.harness.measurement import open_temporary_directory, run_in_subprocess, time_call
from stichos.data_prep.config import Language
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining

LANGUAGES: dict[str, Language] = {"greek": "grc", "latin": "la"}
BASELINE_SECONDS = 20 * 60
# docs/performance.md describes how the baseline's settings were tuned.
_SHARED_CONFIG = PretrainConfig(num_hidden_layers=2, hidden_size=128, max_length=32, batch_size=64)
BASELINE_CONFIG = _SHARED_CONFIG.model_copy(update={"learning_rate": 1.5e-3, "warmup_steps": 200})
STICHOS_CONFIG = _SHARED_CONFIG.model_copy(update={"learning_rate": 1.6e-3, "intermediate_size": 256})
# These constants only select the budgets to try. The result is always a measured time.
_INITIAL_BUDGET_SECONDS, _BUDGET_MARGIN = 100.0, 1.06
_NATS_PER_DOUBLING, _TOLERANCE_NATS = 0.18, 0.03
_MAX_ATTEMPTS_IF_REACHED = 3


def train_baseline(job: PretrainJob) -> tuple[float, int]:
    """Return the lowest validation loss and the token count."""
    trainer = BaselineTrainer(job, attention="eager", torch_compile=True)
    trainer.train()
    print("  Baseline losses:", *(f"{loss:.3f}" for loss in trainer.validation_losses), flush=True)
    return min(trainer.validation_losses), trainer.budget.token_count


def train_stichos(job: PretrainJob) -> tuple[float, int, float]:
    """Return the checkpoint's loss, the token count, and the seconds including initialization and saving."""
    seconds, reports = time_call(lambda: list(run_pretraining(job)))
    loss = compute_validation_loss(AutoModelForMaskedLM.from_pretrained(job.checkpoint), job)
    return loss, reports[-1].tokens, seconds


def measure_seconds_to_loss(target_loss: float, job: PretrainJob) -> float:
    """Return the duration of the shortest run that reached `target_loss`, or infinity.

    The learning rate decays over the budget, so each budget needs a separate run.
    """
    budget_seconds, attempt_count, min_seconds = _INITIAL_BUDGET_SECONDS, 0, math.inf
    while budget_seconds < BASELINE_SECONDS and (attempt_count < _MAX_ATTEMPTS_IF_REACHED or math.isinf(min_seconds)):
        budget = Budget(minutes=budget_seconds / 60)
        loss, token_count, seconds = run_in_subprocess(train_stichos, replace(job, budget=budget))
        print(f"  Stichos  {seconds:>6.1f} s, {token_count:>10,} tokens: loss {loss:.3f}", flush=True)
        if loss <= target_loss:
            min_seconds = min(min_seconds, seconds)
            if loss > target_loss - _TOLERANCE_NATS:
                break
        budget_seconds *= _BUDGET_MARGIN * 2 ** ((loss - target_loss) / _NATS_PER_DOUBLING)
        attempt_count += 1
    return min_seconds


def measure_speedups() -> dict[str, float]:
    speedups = {}
    for case, language in LANGUAGES.items():
        with open_temporary_directory() as directory:
            print(case, flush=True)
            data, budget = prepare_tesserae(language, directory), Budget(minutes=BASELINE_SECONDS / 60)
            length = _SHARED_CONFIG.max_length
            job = PretrainJob(BASELINE_CONFIG, data, budget, directory / "model", length, is_final=True)
            loss, token_count = run_in_subprocess(train_baseline, job)
            print(f"  Baseline {BASELINE_SECONDS:>6.1f} s, {token_count:>10,} tokens: loss {loss:.3f}", flush=True)
            seconds = measure_seconds_to_loss(loss, replace(job, config=STICHOS_CONFIG, evaluations=1))
            speedups[case] = BASELINE_SECONDS / seconds
    return speedups
