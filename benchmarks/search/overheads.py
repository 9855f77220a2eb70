"""Measure a search's time outside training steps, the speedup from a second worker, and a worker's memory."""

import statistics
from pathlib import Path

import psutil

from benchmarks.harness.corpora import prepare_tesserae
from benchmarks.harness.measurement import open_temporary_directory, run_in_subprocess
from benchmarks.harness.synthetic_data import write_synthetic_data
from stichos.cluster.environment import disable_telemetry
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.search.layout import DATA_CACHE_DIRECTORY
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining

WORKER_COUNT = 2
SEARCH_SETTINGS = {"trials": 6, "concurrent_trials": WORKER_COUNT, "budget": {"minutes": 0.5}, "prune_after": 0.25}
SENTENCE_LENGTH, SENTENCE_COUNTS = 25, (600_000, 6_000_000)


def measure_search_overheads(output_directory: Path, final_workers: int) -> None:
    # MLflow and Ray are imported lazily, so that the subprocess of `measure_worker_memory` does not load them.
    from benchmarks.harness.timed_search import run_timed_search

    print(f"With final.workers={final_workers}:")
    final_settings = {"budget": {"tokens": 1000}, "workers": final_workers}
    _, runs = run_timed_search(output_directory, {"search": SEARCH_SETTINGS, "final": final_settings})
    *trials, final_run = runs
    end_times = sorted(trial.evaluations[-1].end_seconds for trial in trials)
    first_step_times = sorted(trial.first_step_seconds for trial in trials)
    # A worker is allocated from the start of its first trial to the end of its last.
    allocated_seconds = sum(end_times[-WORKER_COUNT:]) - sum(trial.start_seconds for trial in trials[:WORKER_COUNT])
    evaluations = [evaluation for trial in trials for evaluation in trial.evaluations]
    training_seconds = sum(evaluation.training_seconds for evaluation in evaluations)
    evaluation_seconds = statistics.median(evaluation.evaluation_seconds for evaluation in evaluations)
    delays = [start - end for end, start in zip(end_times, first_step_times[WORKER_COUNT:], strict=False)]
    final_delay = final_run.first_step_seconds - end_times[-1]
    print(f"From the command to the first step: {first_step_times[0]:.1f} s")
    print(f"Worker time in training steps: {training_seconds / allocated_seconds:.1%}")
    print(f"Between trials: median {statistics.median(delays):.2f} s, maximum {max(delays):.2f} s")
    print(f"One evaluation with its checkpoint: {evaluation_seconds:.2f} s")
    print(f"From the last trial to the final training's first step: {final_delay:.1f} s", flush=True)


def measure_worker_scaling(data: PreparedData, directory: Path) -> None:
    from stichos.search.execution.connection import connect_to_ray
    from stichos.search.execution.placement import Placement
    from stichos.search.execution.train_launcher import pretrain_on_workers

    config = PretrainConfig()
    job = PretrainJob(config, data, Budget(tokens=210_000), directory / "model", config.max_length, evaluations=3)
    throughputs = []
    with connect_to_ray():
        for worker_count in (1, WORKER_COUNT):
            _warmup_report, *reports = pretrain_on_workers(job, Placement(worker_count, cpus=1, gpus=0))
            throughputs.append(statistics.harmonic_mean([report.metrics["tokens_per_second"] for report in reports]))
            print(f"Ray Train, worker_count={worker_count}: {throughputs[-1]:,.0f} tokens/s")
    print(f"Speedup from {WORKER_COUNT} workers: {throughputs[1] / throughputs[0]:.2f}", flush=True)


def measure_worker_memory(data: PreparedData) -> tuple[int, int]:
    """Return the peak private bytes, and the bytes of memory-mapped files, which are shared and evictable."""
    config = PretrainConfig(num_hidden_layers=2, hidden_size=128)
    job = PretrainJob(config, data, Budget(tokens=200_000), data.directory / "model", config.max_length)
    samples = [psutil.Process().memory_info() for _ in run_pretraining(job)]
    return max(sample.rss - sample.shared for sample in samples), samples[-1].shared


def measure_memory_scaling(directory: Path) -> None:
    for sentence_count in SENTENCE_COUNTS:
        data = write_synthetic_data(directory / str(sentence_count), 4096, sentence_count, SENTENCE_LENGTH)
        private_bytes, mapped_bytes = run_in_subprocess(measure_worker_memory, data)
        token_count = data.manifest.train_tokens
        print(f"{token_count:>11,} tokens: {private_bytes / 1e6:.0f} MB private, {mapped_bytes / 1e6:.0f} MB mapped")


def main() -> None:
    disable_telemetry()
    with open_temporary_directory() as directory:
        data = prepare_tesserae("grc", directory / DATA_CACHE_DIRECTORY)
        for final_workers in (WORKER_COUNT, 1):
            measure_search_overheads(directory, final_workers)
        measure_worker_scaling(data, directory)
        measure_memory_scaling(directory)


if __name__ == "__main__":
    main()
