"""Measures a worker's CPU and memory use. MLflow's system monitor would measure the driver instead."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import psutil
from torch import cuda

from stichos.trainables.job import Report


def add_system_metrics(reports: Generator[Report, None, None]) -> Generator[Report, None, None]:
    process = psutil.Process()
    process.cpu_percent()  # Each call returns the mean since the previous call.
    with closing(reports):
        for report in reports:
            yield replace(report, metrics=report.metrics | _measure_usage(process)) if report.metrics else report


def _measure_usage(process: psutil.Process) -> dict[str, float]:
    metrics = {
        "system/worker_cpu_percentage": process.cpu_percent(),
        "system/worker_memory_megabytes": round(process.memory_info().rss / 1e6),
        "system/system_memory_usage_percentage": psutil.virtual_memory().percent,
    }
    if cuda.is_initialized():
        metrics["system/worker_gpu_memory_megabytes"] = round(cuda.memory_reserved() / 1e6)
    return metrics
