"""Measure the time of `stichos search` to the best loss that `Trainer.hyperparameter_search` finds in 30 minutes."""

import math
import time
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.hyperopt import HyperOptSearch
from transformers import AutoModelForMaskedLM

import benchmarks
from benchmarks.baselines.trainer import BaselineTrainer, compute_validation_loss
from benchmarks.harness.corpora import prepare_tesserae
from benchmarks.harness.measurement import open_temporary_directory
from benchmarks.harness.timed_search import run_timed_search
from stichos.cluster.session import open_ray_session
from stichos.search.execution.connection import PACKAGE_DIRECTORY
from stichos.search.layout import DATA_CACHE_DIRECTORY, MLM_EXPORT
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.job import PretrainJob

BASELINE_SECONDS = 30 * 60
# The baseline leaves the unigram plateau earliest on short sequences, and only in long trials.
MAX_LENGTH, BASELINE_TRIAL_MINUTES = 16, 9.5
SPACE: dict[str, dict[str, list[Any]]] = {
    "num_hidden_layers": {"choice": [2, 3, 4]},
    "num_attention_heads": {"choice": [2, 4]},
    "hidden_size": {"choice": [128, 160, 192]},
    "batch_size": {"choice": [64, 96, 128]},
    "learning_rate": {"loguniform": [5e-4, 2e-3]},
    "weight_decay": {"loguniform": [1e-3, 1e-1]},
}
STICHOS_SETTINGS = {
    "pretrain": {"max_length": MAX_LENGTH},
    "search": {"trials": 12, "minutes": 1, "budget": {"minutes": 0.4}, "space": SPACE},
    "final": {"budget": {"minutes": 1.5}},
}


def build_baseline_space() -> dict[str, Any]:
    space = {
        name: tune.choice(dimension["choice"]) if "choice" in dimension else tune.loguniform(*dimension["loguniform"])
        for name, dimension in SPACE.items()
    }
    space["per_device_train_batch_size"] = space.pop("batch_size")
    return space


def run_baseline_search(job: PretrainJob, budget_seconds: float) -> float:
    """Return the lowest loss of any trial. Trials are not compiled, because that takes more time than it saves."""
    deadline, space = time.monotonic() + budget_seconds, build_baseline_space()
    with open_ray_session([PACKAGE_DIRECTORY, Path(benchmarks.__file__).parent], {"OMP_NUM_THREADS": "1"}):
        best_run: Any = BaselineTrainer(job, attention="eager").hyperparameter_search(
            hp_space=lambda _: build_baseline_space(),
            compute_objective=lambda metrics: metrics["eval_loss"],
            n_trials=1000,
            backend="ray",
            metric="objective",
            mode="min",
            search_alg=HyperOptSearch(n_initial_points=4, random_state_seed=0),
            scheduler=ASHAScheduler("rung", max_t=job.evaluations, grace_period=2, reduction_factor=2),
            max_concurrent_trials=2,
            reuse_actors=True,
            time_budget_s=deadline - time.monotonic(),
            storage_path=str(job.checkpoint),
            verbose=0,
        )
    min_loss = math.inf
    for trial in best_run.run_summary.trials:
        if "objective" in trial.metric_analysis:
            loss, rung = trial.metric_analysis["objective"]["min"], trial.last_result["rung"]
            params = " ".join(f"{trial.config[name]:.3g}" for name in space)
            print(f"  Baseline trial {params}: loss {loss:.3f}, {rung}/{job.evaluations} evaluations", flush=True)
            min_loss = min(min_loss, loss)
    return min_loss


def measure_stichos_curve(job: PretrainJob, output_directory: Path) -> list[tuple[float, float, str]]:
    """Return the seconds, loss and stage of every evaluation of a search, in chronological order."""
    summary, runs = run_timed_search(output_directory, STICHOS_SETTINGS)
    model = AutoModelForMaskedLM.from_pretrained(Path(summary["folder"]) / MLM_EXPORT)
    # The search computes its own losses. Add their difference from the baseline's evaluation on the exported model.
    offset = abs(compute_validation_loss(model, job) - summary["best"]["val_loss"])
    curve = sorted((point.end_seconds, point.loss + offset, run.stage) for run in runs for point in run.evaluations)
    print(
        f"  Stichos's final loss: {summary['best']['val_loss']:.3f}; the baseline's evaluation differs by {offset:.4f}"
    )
    print("  Stichos's losses:", ", ".join(f"{loss:.2f} at {seconds:.0f} s" for seconds, loss, _ in curve), flush=True)
    return curve


def measure_speedups() -> dict[str, float]:
    with open_temporary_directory() as directory:
        data = prepare_tesserae("grc", directory / DATA_CACHE_DIRECTORY)
        config = PretrainConfig(max_length=MAX_LENGTH, warmup_steps=200)
        job = PretrainJob(config, data, Budget(minutes=BASELINE_TRIAL_MINUTES), directory / "baseline", MAX_LENGTH)
        curve = measure_stichos_curve(job, directory)
        target_loss = run_baseline_search(job, BASELINE_SECONDS)
    seconds, loss, stage = next((point for point in curve if point[1] <= target_loss), (math.inf, math.nan, "none"))
    print(f"  Best baseline loss: {target_loss:.3f}. Stichos: {loss:.3f} after {seconds:.0f} s, stage {stage}.")
    return {"greek": BASELINE_SECONDS / seconds}
