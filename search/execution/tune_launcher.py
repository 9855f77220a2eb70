"""Runs report generators as Ray Tune trials, and forwards Tune's events to the driver's recorder."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ray import tune

from stichos.cluster.ray_compat import HEAD_NODE_RESOURCE, load_trial_error, tolerate_memory_monitor_errors
from stichos.search.execution.failures import WorkerFailureHandler
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.runners import Attempt, JobRunner, TrialRunner
from stichos.trainables.job import Report

# A trial config with this key replaces the runner of its actor.
_RUNNER_KEY = "runner"
# The actor of a multi-worker trial only waits for Ray Train's controller, which starts on the same node. Reserving a
# CPU would starve the workers. It runs on the head, because a preempted controller can leak its placement group.
_TRAIN_DRIVER_RESOURCES = {HEAD_NODE_RESOURCE: 0.001, "memory": 2.0**30}


def run_tuner(
    runner: TrialRunner | JobRunner,
    callback: "RecorderCallback",
    tune_config: tune.TuneConfig,
    trial_config: dict[str, Any] | None = None,
) -> None:
    """Run the searcher's trials, or the single `trial_config`. Any error but a worker failure stops all trials."""
    placement = runner.placement
    resources = placement.worker_resources if placement.worker_count == 1 else _TRAIN_DRIVER_RESOURCES
    trainable = tune.with_parameters(_RunnerTrainable, runner=runner)
    logging.getLogger("ray.tune.tune").disabled = True  # It logs every restarted trial as an error.
    with (
        tempfile.TemporaryDirectory(prefix="stichos-tune-", ignore_cleanup_errors=True) as storage_path,
        tolerate_memory_monitor_errors(),
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            param_space=trial_config,
            tune_config=tune_config,
            run_config=tune.RunConfig(
                storage_path=storage_path,
                callbacks=[callback],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        except Exception:
            if not callback.first_error:
                raise
    if callback.first_error:
        raise callback.first_error


class _RunnerTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any], runner: TrialRunner | JobRunner) -> None:  # type: ignore[override]
        self._runner = runner
        self._start_run(config)

    def _start_run(self, config: dict[str, Any]) -> None:
        self._runner = config.get(_RUNNER_KEY, self._runner)
        self._reports = self._runner.generate_reports(config)

    def step(self) -> dict[str, Any]:
        report = next(self._reports)
        return {"report": asdict(report), "done": report.is_last, **self._runner.build_result(report)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._reports.close()
        self._start_run(new_config)
        return True

    def cleanup(self) -> None:
        self._reports.close()


class RecorderCallback(tune.Callback):
    def __init__(
        self,
        recorder: Recorder,
        failure_handler: WorkerFailureHandler,
        start_final_training: Callable[[], Attempt | None] = lambda: None,
    ) -> None:
        self._start_final_training = start_final_training
        self._recorder, self._failure_handler = recorder, failure_handler
        self.first_error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks and its searcher, and the recorder references a database connection.

    def suggest_final_trial(self) -> dict[str, Any] | None:
        """Return the trial config of the attempt that follows the trials, once. Later events go to its recorder."""
        start_final_training, self._start_final_training = self._start_final_training, lambda: None
        with self._capture_error():
            if not (attempt := start_final_training()):
                return None
        self._recorder = attempt.recorder
        return {"name": attempt.run.name, "params": attempt.run.params, _RUNNER_KEY: attempt.runner}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with self._capture_error():
            self._failure_handler.start_attempt(self._recorder, trial.config["name"], trial.config["params"])

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        with self._capture_error():
            self._recorder.record_report(trial.config["name"], Report(**result["report"]), is_pruned=result["done"])

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with self._capture_error():
            self._failure_handler.handle_error(self._recorder, trial.config["name"], load_trial_error(trial))

    @contextmanager
    def _capture_error(self) -> Iterator[None]:
        """Keep the original exception, which Tune would convert to a string."""
        try:
            yield
        except Exception as error:
            self.first_error = self.first_error or error
            raise
