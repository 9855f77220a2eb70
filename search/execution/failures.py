"""Distinguishes worker failures from bugs, and decides whether a run is retried."""

import logging
import time
from typing import Any

from ray.exceptions import RayActorError

from stichos.cluster.capacity import count_dead_nodes
from stichos.data_prep.errors import InputError
from stichos.search.execution.recorder import Recorder
from stichos.search.state.records import RunRecord, Stage, StopReason
from stichos.trainables.job import Failure, Report
from stichos.trainables.runtime.devices import is_out_of_memory
from stichos.trainables.runtime.distributed import is_connection_error

# Ray's memory monitor also kills other trials on the node, so one failure does not identify the cause.
_MAX_ATTEMPTS = 3
_MAX_STARTUP_FAILURES, _STARTUP_TIMEOUT_SECONDS = 10, 120

logger = logging.getLogger("stichos")


class WorkerDiedError(Exception):
    """A Ray Train worker died."""


class WorkerStartupError(Exception):
    """Ray Train could not start its workers. It does not report whether one of them died."""


class PlacementTimeoutError(Exception):
    """Ray Train timed out after waiting 60 s for its placement group."""


def is_worker_failure(error: BaseException) -> bool:
    if isinstance(error, RayActorError):
        return not error.actor_init_failed
    is_train_failure = isinstance(error, WorkerDiedError | WorkerStartupError)
    return is_train_failure or is_connection_error(error) or is_out_of_memory(error)


class WorkerFailureHandler:
    """Fails a run after `_MAX_ATTEMPTS` worker failures with no report and no node failure between them."""

    def __init__(self) -> None:
        self._failure_states: dict[str, list[tuple[int, int]]] = {}
        self._startup_failure_times: list[float] = []

    def start_attempt(self, recorder: Recorder, name: str, params: dict[str, Any]) -> None:
        self._startup_failure_times.clear()
        recorder.start_attempt(name, params)

    def handle_error(self, recorder: Recorder, name: str, error: BaseException) -> None:
        """Re-raise `error` unless it is a worker failure. The run then stays open for a retry, or fails."""
        if not is_worker_failure(error):
            raise error
        if not (run := recorder.get_active_run(name)):
            self._count_startup_failure(error)
        elif reason := self._count_run_failure(run, error):
            recorder.record_report(name, Report(run.tokens, run.progress).to_failure(reason))
        else:
            recorder.abort_attempt(name)
            logger.info("  %s lost a worker, and will resume from its last snapshot", name)

    def _count_startup_failure(self, error: BaseException) -> None:
        """A worker that dies before its run starts, such as on a node without free memory, does not fail the run."""
        times = self._startup_failure_times
        times.append(time.monotonic())
        if (
            len(times) >= _MAX_STARTUP_FAILURES
            and (elapsed_seconds := times[-1] - times[0]) >= _STARTUP_TIMEOUT_SECONDS
        ):
            cause = "the node is out of memory" if is_out_of_memory(error) else type(error).__name__
            raise InputError(
                f"{len(times)} workers failed at startup in {elapsed_seconds:.0f} s: {cause}. "
                "Check Ray's logs, and run the same command again."
            )

    def _count_run_failure(self, run: RunRecord, error: BaseException) -> str | None:
        """Return the reason if `run` has failed. Raises if the cause may be the cluster and not the run's settings."""
        states = self._failure_states.setdefault(run.name, [])
        states.append((run.tokens, count_dead_nodes()))
        if states.count(states[-1]) < _MAX_ATTEMPTS:
            return None
        if is_out_of_memory(error):
            return Failure.OUT_OF_MEMORY
        if isinstance(error, WorkerStartupError) or is_connection_error(error):
            raise error
        if run.stage != Stage.TRIAL:
            raise InputError(
                f"the worker of {run.name} died {_MAX_ATTEMPTS} times at {run.tokens:,} tokens, possibly killed by "
                "the kernel for memory. Check the nodes, and run the same command again."
            ) from error
        return StopReason.WORKER_CRASHES
