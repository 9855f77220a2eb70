"""Compare training tokens/s with the baseline, at equal architecture, batches, mask rate and dropout.

Each variant runs in its own process. The processes alternate, so drift in the machine's speed affects all equally.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from transformers import TrainerCallback

from benchmarks.baselines.trainer import BaselineTrainer
from benchmarks.harness.measurement import SPAWN_CONTEXT, open_temporary_directory
from benchmarks.harness.synthetic_data import write_synthetic_data
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.runtime.devices import DTYPES, retain_freed_memory, select_device, select_precision

VOCAB_SIZE = 30_522
_THESIS_SETTINGS: dict[str, Any] = {"max_length": 512, "batch_size": 4, "mask_prob": 0.15, "learning_rate": 1e-4}
CASE_SETTINGS = {
    "4x256": _THESIS_SETTINGS | {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4},
    "6x768": _THESIS_SETTINGS | {"num_hidden_layers": 6, "hidden_size": 768, "num_attention_heads": 12},
}
STEPS_PER_ROUND = {"4x256": 6, "6x768": 1}
WARMUP_ROUNDS, MEASURED_ROUNDS = 2, 5

# A variant trains the job, and calls the callback with its tokens/s after each round.
RoundCallback = Callable[[float], None]
Variant = Callable[[PretrainJob, RoundCallback], None]


def train_stichos(job: PretrainJob, on_round_end: RoundCallback, **overrides: Any) -> None:
    for report in run_pretraining(replace(job, config=job.config.model_copy(update=overrides))):
        on_round_end(report.metrics["tokens_per_second"])


def train_baseline(job: PretrainJob, on_round_end: RoundCallback, attention: str) -> None:
    class ThroughputCallback(TrainerCallback):
        start_tokens, start_time = 0, time.monotonic()

        def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            if control.should_evaluate:
                control.should_evaluate = False
                _synchronize_device()
                on_round_end((trainer.budget.token_count - self.start_tokens) / (time.monotonic() - self.start_time))
                self.start_tokens, self.start_time = trainer.budget.token_count, time.monotonic()

    trainer = BaselineTrainer(job, attention, torch_compile=True, use_attention_mask=False)
    trainer.add_callback(ThroughputCallback())
    trainer.train()


def train_baseline_with_tuned_malloc(job: PretrainJob, on_round_end: RoundCallback) -> None:
    retain_freed_memory()
    train_baseline(job, on_round_end, "eager")


def build_baseline_variants(*attentions: str) -> dict[str, Variant]:
    return {f"Baseline, {name}, compiled": partial(train_baseline, attention=name) for name in attentions}


BASELINE_VARIANTS = build_baseline_variants("sdpa", "eager")
# These use the baseline's optimizer, so that a step does the same work in both implementations.
ADAMW_VARIANTS: dict[str, Variant] = {
    "Stichos, AdamW, compiled": partial(train_stichos, optimizer="adamw", compile=True),
    "Stichos, AdamW": partial(train_stichos, optimizer="adamw", compile=False),
}
MUON_VARIANTS: dict[str, Variant] = {"Stichos, Muon": partial(train_stichos, optimizer="muon", compile=False)}
# Excluded from the speedup, and skipped at 6x768, where the other five processes already use 16 GB.
MALLOC_VARIANTS: dict[str, Variant] = {"Baseline, tuned malloc": train_baseline_with_tuned_malloc}


def _synchronize_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def _run_variant(variant: Variant, job: PretrainJob, connection: Connection) -> None:
    def send_result_and_wait(tokens_per_second: float) -> None:
        connection.send(tokens_per_second)
        connection.recv()

    variant(job, send_result_and_wait)


def measure_peak_flops() -> float:
    """Return the highest FLOP/s of a large matrix multiplication in the training precision."""
    device = select_device()
    size = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(size, size, device=device).to(DTYPES[select_precision("auto", device)])
    durations = []
    for _ in range(5):
        _synchronize_device()
        start_time = time.perf_counter()
        matrix @ matrix
        _synchronize_device()
        durations.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(durations)


def count_flops_per_token(config: PretrainConfig) -> float:
    """Count the matrix multiplications of Stichos's forward and backward passes. The baseline performs more."""
    hidden_size, layer_count = config.hidden_size, config.num_hidden_layers
    per_token = (12 * layer_count - 9) * hidden_size**2 + 2 * layer_count * config.max_length * hidden_size
    per_target = 10 * hidden_size**2 + VOCAB_SIZE * hidden_size
    return 6 * (per_token + config.mask_prob * per_target)


def measure_throughputs(config: PretrainConfig, steps_per_round: int, variants: dict[str, Variant]) -> dict[str, float]:
    """Print and return the median tokens/s of each variant, on sequences without padding."""
    round_count, sequence_tokens = WARMUP_ROUNDS + MEASURED_ROUNDS, config.max_length - 2
    with open_temporary_directory() as directory, ExitStack() as stack:
        data = write_synthetic_data(directory / "data", VOCAB_SIZE, 1024, sequence_tokens)
        budget = Budget(tokens=round_count * steps_per_round * config.batch_size * sequence_tokens)
        connections = {}
        for name, variant in variants.items():
            job = PretrainJob(config, data, budget, directory / name, config.max_length, evaluations=round_count)
            connections[name], child_connection = SPAWN_CONTEXT.Pipe()
            process = SPAWN_CONTEXT.Process(target=_run_variant, args=(variant, job, child_connection))
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            child_connection.close()
        for connection in connections.values():  # The first round includes compilation, and runs concurrently.
            connection.recv()
        samples: dict[str, list[float]] = {name: [] for name in connections}
        peak_samples = []
        for _ in range(round_count - 1):
            peak_samples.append(measure_peak_flops())
            for name, connection in connections.items():
                connection.send(None)
                samples[name].append(connection.recv())
        for connection in connections.values():
            connection.send(None)
        for child in SPAWN_CONTEXT.active_children():  # `terminate` would print warnings after the JSON line.
            child.join(timeout=60)

    throughputs = {name: statistics.median(values[-MEASURED_ROUNDS:]) for name, values in samples.items()}
    peak_flops = statistics.median(peak_samples)
    print(f"{config.num_hidden_layers} × {config.hidden_size}; peak {peak_flops / 1e9:,.0f} GFLOP/s")
    for name, throughput in throughputs.items():
        utilization = throughput * count_flops_per_token(config) / peak_flops
        suffix = f", {utilization:.0%} of peak" if name in ADAMW_VARIANTS | MUON_VARIANTS else ""
        print(f"  {name:<26} {throughput:>10,.0f} tokens/s{suffix}", flush=True)
    return throughputs


def compute_speedup(throughputs: dict[str, float]) -> float:
    """Compare the fastest AdamW variant of Stichos with the fastest baseline variant."""
    baseline_throughput = max(value for name, value in throughputs.items() if name in BASELINE_VARIANTS)
    return max(value for name, value in throughputs.items() if name in ADAMW_VARIANTS) / baseline_throughput


def measure_speedups() -> dict[str, float]:
    speedups = {}
    for case, settings in CASE_SETTINGS.items():
        variants = BASELINE_VARIANTS | ADAMW_VARIANTS | MUON_VARIANTS | (MALLOC_VARIANTS if case == "4x256" else {})
        throughputs = measure_throughputs(PretrainConfig(**settings), STEPS_PER_ROUND[case], variants)
        speedups[case] = compute_speedup(throughputs)
    return speedups
