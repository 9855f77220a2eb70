"""Disables OpenMP spin-waiting while other processes compete for the cores.

An OpenMP thread spins for milliseconds at each barrier, which is 10% faster than sleeping on an idle machine. Under
contention, every operation then costs a time slice. libgomp reads GOMP_SPINCOUNT only once, but documents that it
spins very little while it has more threads than CPUs. So surplus sleeping threads disable spinning, and the number
of working threads, which affects rounding, never changes.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

_POLL_SECONDS = 0.25
# The run-queue wait time of this process's threads, as a fraction of wall time.
_MAX_UNCONTENDED_WAIT_FRACTION = 0.2
_MIN_UNCONTENDED_POLLS = 4
_THREADS_DIRECTORY = Path("/proc/self/task")


@cache
def start_contention_monitor() -> None:
    """A no-op unless torch uses libgomp on Linux."""
    run_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if run_team and _THREADS_DIRECTORY.is_dir():
        threading.Thread(target=_monitor_contention, args=(run_team,), name="contention monitor", daemon=True).start()


def _monitor_contention(run_team: Any) -> None:
    release_event: threading.Event | None = None
    uncontended_poll_count, wait_seconds = 0, _read_wait_seconds()
    while True:
        start_time = time.monotonic()
        time.sleep(_POLL_SECONDS)
        previous_wait_seconds, wait_seconds = wait_seconds, _read_wait_seconds()
        max_wait_seconds = _MAX_UNCONTENDED_WAIT_FRACTION * (time.monotonic() - start_time)
        # If the kernel reports no wait time, assume contention.
        is_uncontended = wait_seconds > 0 and wait_seconds - previous_wait_seconds < max_wait_seconds
        uncontended_poll_count = uncontended_poll_count + 1 if is_uncontended else 0
        if not release_event and not is_uncontended:
            release_event = threading.Event()
            threading.Thread(target=_hold_surplus_threads, args=(run_team, release_event), daemon=True).start()
        elif release_event and uncontended_poll_count >= _MIN_UNCONTENDED_POLLS:
            release_event.set()
            release_event = None


def _hold_surplus_threads(run_team: Any, release_event: threading.Event) -> None:
    """libgomp keeps a team's threads asleep until the thread that started the team exits."""
    no_op = ctypes.CDLL(None).getpid
    run_team(no_op, None, len(os.sched_getaffinity(0)) + 1, 0)
    release_event.wait()


def _read_wait_seconds() -> float:
    nanoseconds = 0
    for thread_directory in _THREADS_DIRECTORY.iterdir():
        with suppress(OSError):  # The thread has exited, or the kernel has no schedstat.
            nanoseconds += int((thread_directory / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9
