"""Batching and a parallel `map`, on local processes or on a pool that a cluster provides."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

# With fewer tasks, starting workers takes longer than it saves.
_MIN_PARALLEL_TASKS = 3
_MAX_LOCAL_WORKERS = 8


class WorkerPool(NamedTuple):
    submit: Callable[[Callable[[Any], Any], Any], Future[Any]]
    worker_count: int


WorkerPoolFactory = Callable[[], AbstractContextManager[WorkerPool]]


@contextmanager
def open_process_pool() -> Iterator[WorkerPool]:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    worker_count = min(core_count, _MAX_LOCAL_WORKERS)
    # A fork would copy locks held by threads that do not exist in the child.
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        yield WorkerPool(pool.submit, worker_count)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def open_thread_pool() -> Iterator[WorkerPool]:
    """For library calls: spawned processes would rerun a user's script that has no `__main__` guard."""
    with ThreadPoolExecutor(1) as pool:
        yield WorkerPool(pool.submit, 1)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent exits or is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], open_pool: WorkerPoolFactory
) -> Iterator[Result]:
    """Like `map`, with at most two pending items per worker, which bounds memory."""
    remaining = iter(items)
    first_items = deque(itertools.islice(remaining, _MIN_PARALLEL_TASKS))
    if len(first_items) < _MIN_PARALLEL_TASKS:
        yield from map(function, first_items)
        return
    with open_pool() as pool:
        pending = deque(pool.submit(function, first_items.popleft()) for _ in range(_MIN_PARALLEL_TASKS))
        for item in remaining:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * pool.worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def batch_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], min_size: float
) -> Iterator[list[Item]]:
    """Every batch except the last has a total size of at least `min_size`."""
    batch, batch_size = [], 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if batch_size >= min_size:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch
