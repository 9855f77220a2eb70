"""Starts Ray, and imports torch while the driver waits for Ray's processes."""

import importlib
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stichos.search.execution.connection import connect_to_ray

if TYPE_CHECKING:
    from stichos.search.execution.launcher import Launcher

_TUNE_VARIABLES = {
    # The journal replaces Tune's logs and experiment checkpoints, and the recorder replaces its console output.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",
    # With Tune's handler, an interrupted search would return as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The final training runs in the same experiment as the trials, and has no objective.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}

logger = logging.getLogger("stichos")


@contextmanager
def open_ray_launcher() -> "Iterator[Launcher]":
    os.environ.update(_TUNE_VARIABLES)
    logger.info("Starting Ray and MLflow")
    threading.Thread(target=importlib.import_module, args=("torch",), daemon=True).start()
    with connect_to_ray():
        from stichos.search.execution.ray_launcher import RayLauncher

        yield RayLauncher()
