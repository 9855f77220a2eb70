import threading
import time

import psutil
import pytest

from stichos.trainables.runtime import threads
from tests.support.processes import wait_until


def test_contention_monitor_holds_surplus_threads_only_under_contention(monkeypatch):
    def count_extra_threads():
        return sum("_hold_surplus_threads" in thread.name for thread in threading.enumerate())

    threads.start_contention_monitor()
    if "contention monitor" not in (thread.name for thread in threading.enumerate()):
        pytest.skip("torch does not use libgomp here")
    monkeypatch.setattr(threads, "_read_wait_seconds", lambda: 1e-9)
    time.sleep(2 * threads._POLL_SECONDS)
    wait_until(lambda: not count_extra_threads())
    time.sleep(0.1)
    initial_thread_count = psutil.Process().num_threads()
    monkeypatch.setattr(threads, "_read_wait_seconds", time.monotonic)
    wait_until(lambda: psutil.Process().num_threads() > initial_thread_count + len(psutil.Process().cpu_affinity()), 20)
    monkeypatch.setattr(threads, "_read_wait_seconds", lambda: 1e-9)
    wait_until(lambda: psutil.Process().num_threads() <= initial_thread_count, 20)
    assert count_extra_threads() == 0
