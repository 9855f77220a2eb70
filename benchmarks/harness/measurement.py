"""Timers, subprocesses and temporary directories."""

import gc
import multiprocessing
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SPAWN_CONTEXT = multiprocessing.get_context("spawn")
STICHOS_COMMAND = (sys.executable, "-m", "stichos")


@contextmanager
def open_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="stichos-bench-") as name:
        yield Path(name)


def run_in_subprocess[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Call `function` in a new process, so that earlier allocations do not affect the measurement."""
    with ProcessPoolExecutor(1, SPAWN_CONTEXT) as pool:
        return pool.submit(function, *args).result()


def time_call[Result](function: Callable[..., Result], *args: Any, **kwargs: Any) -> tuple[float, Result]:
    """Return the elapsed seconds and the result of one call."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start_time, result


def measure_median_seconds(function: Callable[[], object]) -> float:
    """Time five calls of `function`, with garbage collection enabled."""
    return statistics.median(timeit.repeat(function, "gc.enable()", repeat=5, number=1, globals={"gc": gc}))
