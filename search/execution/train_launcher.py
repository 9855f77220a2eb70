"""Runs data-parallel pretraining under Ray Train, with the same generator interface as `run_pretraining`."""

import tempfile
import threading
import uuid
from collections.abc import Generator
from concurrent import futures
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.exceptions import RayActorError
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed

from stichos.cluster.ray_compat import is_train_health_check_failure, is_train_startup_timeout
from stichos.cluster.session import is_on_loopback
from stichos.search.execution.failures import PlacementTimeoutError, WorkerDiedError, WorkerStartupError
from stichos.search.execution.file_store import FileStoreConfig
from stichos.search.execution.placement import Placement
from stichos.search.execution.report_channel import ReportChannel
from stichos.search.execution.system_metrics import add_system_metrics
from stichos.search.execution.tcp_store import TcpStoreConfig
from stichos.trainables.job import Failure, PretrainJob, Report
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.runtime.devices import is_out_of_memory
from stichos.trainables.runtime.distributed import DistributedContext, is_connection_error

# Ray's type hints describe Train V1.
_train_v2: Any = train


def pretrain_on_workers(job: PretrainJob, placement: Placement) -> Generator[Report, None, None]:
    """The workers block at each report, so closing the generator stops them and releases their resources.

    Killing the run instead, as Tune does with a pruned trial, would leak its placement group.
    """
    local_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    channel: Any = ray.remote(num_cpus=0, label_selector=local_node)(ReportChannel).remote()
    with ExitStack() as stack:
        stack.callback(ray.kill, channel)
        storage = stack.enter_context(tempfile.TemporaryDirectory(prefix="stichos-train-", ignore_cleanup_errors=True))
        store_file = Path(storage) / "store" if is_on_loopback() else None
        torch_config: Any = FileStoreConfig() if store_file else TcpStoreConfig()
        trainer = TorchTrainer(
            lambda: _run_worker(job, placement, channel, store_file),
            torch_config=torch_config,
            scaling_config=train.ScalingConfig(
                num_workers=placement.worker_count,
                use_gpu=bool(placement.gpus),
                resources_per_worker=placement.worker_resources,
                placement_strategy=placement.strategy,
            ),
            run_config=train.RunConfig(
                name=f"train-{uuid.uuid4().hex}",
                storage_path=storage,
                # The caller restarts a failed run, with a new channel and the workers available at that time.
                failure_config=_train_v2.FailureConfig(max_preemption_failures=0, controller_failure_limit=0),
            ),
        )
        fit_future, report = _fit_in_background(trainer), Report(tokens=0, progress=0.0)
        try:
            while not report.is_last:
                report = _receive_report(channel, fit_future, report)
                yield report
                channel.send_decision.remote(True)
        except GeneratorExit:
            channel.send_decision.remote(False)
        futures.wait([fit_future])


def _receive_report(channel: Any, fit_future: futures.Future[Any], previous: Report) -> Report:
    report_future = channel.receive_report.remote().future()
    futures.wait([report_future, fit_future], return_when=futures.FIRST_COMPLETED)
    if report_future.done():
        if report_future.exception():
            raise WorkerDiedError(str(report_future.exception()))
        return report_future.result()
    error: Any = fit_future.exception() or RuntimeError("Ray Train ended before the last report")
    if isinstance(error, _train_v2.ControllerError):
        is_timeout = is_train_startup_timeout(error.controller_failure)
        raise (PlacementTimeoutError if is_timeout else WorkerStartupError)(str(error))
    worker_errors = list(getattr(error, "worker_failures", {}).values())
    crashes = list(filter(is_train_health_check_failure, worker_errors))
    if crashes or isinstance(error, _train_v2.PreemptionError | RayActorError):
        raise WorkerDiedError(str([*crashes, error][0]))
    if any(map(is_out_of_memory, worker_errors)):
        return previous.to_failure(Failure.OUT_OF_MEMORY)
    if not worker_errors:
        raise error
    # One worker's error breaks the connections of the others, so prefer the original.
    raise min(worker_errors, key=is_connection_error) from error


def _fit_in_background(trainer: TorchTrainer) -> futures.Future[Any]:
    fit_future: futures.Future[Any] = futures.Future()

    def run_trainer() -> None:
        try:
            fit_future.set_result(trainer.fit())
        except BaseException as error:
            fit_future.set_exception(error)

    # An executor's non-daemon threads would block the exit after Ctrl-C.
    threading.Thread(target=run_trainer, daemon=True).start()
    return fit_future


def _run_worker(job: PretrainJob, placement: Placement, channel: Any, store_file: Path | None) -> None:
    placement.apply_resource_limits()
    if store_file:
        distributed.init_process_group(
            "nccl" if placement.gpus else "gloo",
            timeout=timedelta(seconds=TorchConfig().timeout_s),
            store=distributed.FileStore(str(store_file), placement.worker_count),
            rank=train.get_context().get_world_rank(),
            world_size=placement.worker_count,
        )
    context = DistributedContext()
    for report in add_system_metrics(run_pretraining(job, context)):
        should_continue = context.rank == 0 and ray.get(channel.send_report.remote(report))
        if not context.broadcast_scalar(should_continue):
            break
