"""Every use of Ray's private APIs. tests/cluster/test_ray_compat.py checks them against the installed Ray.

Imports are local, because each caller needs only one of Ray's libraries.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.exceptions import RayActorError, RayTaskError

# Ray gives 1.0 of this resource to the head node.
HEAD_NODE_RESOURCE = "node:__internal_head__"


@contextmanager
def tolerate_memory_monitor_errors() -> Iterator[None]:
    """Make Tune treat an actor that Ray's memory monitor kills as a failed trial. Unpatched, Tune's loop raises."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.tune.experiment import Trial

    original_handler, original_getter = RayActorManager._actor_task_failed, Trial._get_default_result_or_future

    def handle_task_failure(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        original_handler(manager, tracked_actor_task, exception)

    def discard_default_result(trial: Trial) -> None:
        # Fetching the host name from a killed actor would raise the same error.
        trial._default_result_or_future = None

    def install_methods(handler: Any, getter: Any) -> None:
        RayActorManager._actor_task_failed = handler  # type: ignore[method-assign]
        Trial._get_default_result_or_future = getter  # type: ignore[method-assign]

    install_methods(handle_task_failure, discard_default_result)
    try:
        yield
    finally:
        install_methods(original_handler, original_getter)


def load_trial_error(trial: Any) -> BaseException:
    """Return the error of a failed Tune `trial`. A callback receives only the files that it was written to."""
    if not trial.pickled_error_file:
        return RuntimeError(Path(trial.error_file).read_text())
    error = cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
    if isinstance(error, RayTaskError):
        error.cause.add_note(str(error))
        return error.cause
    return error


def replace_hyperopt_history(searcher: Any, history: Any, rng: Any) -> None:
    """Make a `HyperOptSearch` draw its next suggestion from `history`, a `hyperopt.Trials`, with `rng`."""
    searcher._hpopt_trials, searcher.rstate = history, rng
    searcher._live_trial_mapping.clear()


def get_torch_backend_class() -> Any:
    from ray.train.torch.config import _TorchBackend

    return _TorchBackend


def is_train_startup_timeout(error: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(error, WorkerGroupStartupTimeoutError)


def is_train_health_check_failure(error: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    return isinstance(error, WorkerHealthCheckFailedError)


def fetch_kuberay_autoscaling_config(cluster_name: str, namespace: str) -> dict[str, Any]:
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return AutoscalingConfigProducer(cluster_name, namespace)()
