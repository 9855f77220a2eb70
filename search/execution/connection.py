"""The search's connection to Ray."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayTaskError

from stichos.cluster.capacity import list_live_nodes
from stichos.cluster.session import open_ray_session
from stichos.data_prep.errors import InputError
from stichos.data_prep.parallel import WorkerPool, open_process_pool
from stichos.search.layout import PACKAGE_DIRECTORY

_WORKER_VARIABLES = {
    # Ray Train's default polls for finished workers every 2 s.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Saves one process per run. A preempted worker is handled like any other worker failure.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # At Ray's default of 15, a worker gets 3% of a contended core.
    "RAY_worker_niceness": "0",
}

logger = logging.getLogger("stichos")


@contextmanager
def connect_to_ray() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(open_ray_session([PACKAGE_DIRECTORY], _WORKER_VARIABLES))
        except (ConnectionError, AuthenticationError) as error:
            raise InputError(f"RAY_ADDRESS: {error} Unset it to run on this machine only.") from error
        yield


@contextmanager
def open_cluster_pool() -> Iterator[WorkerPool]:
    """Yield a pool of one Ray task per CPU. Files are sent as bytes, so only the driver needs access to them."""
    with connect_to_ray():
        cpu_count = int(sum(node.get("CPU", 0) for node in list_live_nodes()))
        if not cpu_count:
            with open_process_pool() as pool:
                yield pool
            return
        logger.info("Data: distributing the files over %d cores of the cluster", cpu_count)
        task: Any = ray.remote(lambda function, item: function(item)).options(name="read corpus files")
        with unwrap_input_errors():
            yield WorkerPool(lambda function, item: task.remote(function, item).future(), cpu_count)


@contextmanager
def unwrap_input_errors() -> Iterator[None]:
    """Re-raise a task's InputError without Ray's wrapper, so that the command prints it as one line."""
    try:
        yield
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, InputError) else error from None
