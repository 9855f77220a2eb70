"""The Ray launcher: Tune runs trials and single-worker jobs, and Train runs multi-worker jobs."""

import logging
import time
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from stichos.cluster.capacity import list_live_nodes, list_potential_nodes, run_on_worker_nodes, wait_for_resources
from stichos.cluster.environment import has_cluster_address
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location
from stichos.search.config.schema import Config
from stichos.search.execution.connection import unwrap_input_errors
from stichos.search.execution.failures import PlacementTimeoutError, WorkerFailureHandler
from stichos.search.execution.placement import Nodes, Placement, ResourcePlan, find_node_gpu_fault, plan_resources
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.runners import Attempt, TrialRunner
from stichos.search.execution.train_launcher import pretrain_on_workers
from stichos.search.execution.tune_launcher import RecorderCallback, run_tuner
from stichos.search.tuning.scheduler import Pruner
from stichos.search.tuning.searcher import TrialSearcher
from stichos.trainables.job import PretrainJob
from stichos.trainables.runtime.devices import describe_device, select_device

_FIRST_POLL_SECONDS, _POLL_SECONDS = 2, 10
# After this, placements use the live nodes only: a cloud may supply fewer machines than the autoscaler's limit.
_SCALE_UP_TIMEOUT_SECONDS = 10 * 60

logger = logging.getLogger("stichos")


class RayLauncher:
    def __init__(self) -> None:
        self._failure_handler = WorkerFailureHandler()

    def plan_search(self, config: Config, sentinel_file: Location | None) -> tuple[ResourcePlan, str]:
        plan, device = self._plan_for_usable_device(config, sentinel_file)
        if has_cluster_address():
            run_on_worker_nodes(plan.trial.check_output_access)
        return plan, device

    def _plan_for_usable_device(self, config: Config, sentinel_file: Location | None) -> tuple[ResourcePlan, str]:
        """Fall back to CPUs if the GPUs are unusable and `search.gpus_per_worker` is unset."""
        nodes = list_potential_nodes()
        plan = plan_resources(config, nodes, sentinel_file)
        if not plan.trial.gpus:
            return plan, "cpu"
        self.wait_for_workers(lambda nodes: plan.trial)
        probe: Any = ray.remote(num_cpus=0, num_gpus=plan.trial.gpus)(_probe_gpu)
        device, fault = ray.get(probe.remote())
        if not fault:
            return plan, device
        if config.search.gpus_per_worker:
            raise plan.trial.make_gpu_error(fault)
        logger.warning("Planning for CPUs, since %s.", fault)
        try:
            return plan_resources(config, [node | {"GPU": 0} for node in nodes], sentinel_file), "cpu"
        except InputError as error:
            raise InputError(f"the GPUs are unusable, and {error}") from None

    def wait_for_workers(self, make_placement: Callable[[Nodes], Placement]) -> Placement:
        if not has_cluster_address():
            return make_placement(list_live_nodes())
        deadline, logged_placement = time.monotonic() + _SCALE_UP_TIMEOUT_SECONDS, None
        while True:
            placement = make_placement(list_potential_nodes() if time.monotonic() < deadline else list_live_nodes())
            bundles = [placement.worker_resources] * placement.worker_count
            if wait_for_resources(
                bundles, placement.strategy, _POLL_SECONDS if logged_placement else _FIRST_POLL_SECONDS
            ):
                return placement
            if placement != logged_placement:
                logger.info("Waiting for nodes: %s. `ray status` lists the pending nodes.", placement)
                logged_placement = placement

    def call_on_worker[Result](self, function: Callable[[], Result], placement: Placement) -> Result:
        def call_with_limits() -> Result:
            placement.apply_resource_limits()
            return function()

        # The driver has the same CPUs, and has imported torch already.
        if not (has_cluster_address() or placement.gpus):
            return call_with_limits()
        task: Any = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus)(call_with_limits)
        with unwrap_input_errors():
            return ray.get(task.remote())

    def run_trials(
        self,
        runner: TrialRunner,
        searcher: TrialSearcher,
        pruner: Pruner,
        max_concurrent: int,
        recorder: Recorder,
        start_final_training: Callable[[], Attempt | None],
    ) -> None:
        callback = RecorderCallback(recorder, self._failure_handler, start_final_training)
        searcher.suggest_final_trial = callback.suggest_final_trial
        tune_config = tune.TuneConfig(
            search_alg=searcher,
            scheduler=pruner,
            num_samples=-1,
            max_concurrent_trials=max_concurrent,
            reuse_actors=True,
        )
        run_tuner(runner, callback, tune_config)

    def run_attempt(self, attempt: Attempt) -> None:
        run, runner, recorder = attempt
        if not isinstance(runner.job, PretrainJob) or runner.placement.worker_count == 1:
            trial_config = {"name": run.name, "params": run.params}
            run_tuner(runner, RecorderCallback(recorder, self._failure_handler), tune.TuneConfig(), trial_config)
            return
        self._failure_handler.start_attempt(recorder, run.name, run.params)
        try:
            for report in pretrain_on_workers(runner.job, runner.placement):
                recorder.record_report(run.name, report)
        except PlacementTimeoutError:
            pass  # The caller waits for workers again.
        except Exception as error:
            self._failure_handler.handle_error(recorder, run.name, error)


def _probe_gpu() -> tuple[str, str | None]:
    fault = find_node_gpu_fault()
    return "cpu" if fault else describe_device(select_device("cuda")), fault
